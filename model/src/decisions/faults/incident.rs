//! Incidents: failures that share a time and a rack, a conductor or a boot file.
//!
//! An incident has one ticket. Its nodes are not held and not chosen, and it counts against none of them. They leave
//! it as they recover, and it closes itself when the last has left.

use std::time::Duration;

use ironlease_types::hardware::Bmc;
use ironlease_types::{Cause, Evidence, Hint, Id, Timestamp, Unknown, after, is_from_the_future};

use super::judgement::Case;
use super::repair::lift_holds;
use super::trial::MANY_WITNESSES;
use crate::cache::Fleet;
use crate::decisions::node::{agent_image, bmc_is_silent, names_agent_image};
use crate::decisions::reconcile::{Ended, Next, Reconciled};
use crate::records::{
    BootFiles, Common, Facet, Goal, HoldKind, Incident, Kind, Node, Subject, Tag, Ticket, TicketEvent,
};
use crate::transaction::Draft;

const PROBE_PERIOD: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_hours(24);
/// How many BMCs of a failure domain, or of a conductor group, are read to tell whether it is dark.
const SAMPLE: usize = 5;
/// Failures share a time if they lie this close together. A silent boot takes most of it to show twice.
const SAME_TIME: Duration = Duration::from_hours(1);
/// In a larger domain a few failures at one time may well be chance.
const LARGEST_DOMAIN: usize = 100;

/// Some of the BMCs that have something in common with a node's.
pub struct Neighbours {
    pub shared: Common,
    pub bmcs: Vec<Bmc>,
}

/// How to tell whether an incident is over. Each names a node.
#[derive(Clone, Debug, PartialEq)]
pub enum IncidentProbe {
    Neighbours(Id<Node>),
    AgentImage(Id<Node>),
}

impl Common {
    /// The evidence for an incident, from that of one of its nodes.
    pub(super) fn explain(&self, evidence: &Evidence) -> Evidence {
        let what = match self {
            _ if evidence.cause == Cause::AgentImageMissing => return evidence.clone(),
            Self::Cap | Self::ConductorGroup => "Many nodes of the conductor group fail alike".to_owned(),
            Self::Domain { key, name } => format!("Several nodes in the {key} {name} fail alike"),
            Self::Conductor { name, .. } => format!(
                "The conductor {name} cannot reach BMCs that its peers do, and has handed its nodes on"
            ),
            Self::BootFile(url) => format!("The agent from {url} starts on none of several machines"),
        };
        Evidence::new(Cause::ManyHostsFailing, format!("{what}. For one: {evidence}"))
    }
}

impl Node {
    /// The cause of its automatic hold.
    fn held_for(&self, fleet: &Fleet) -> Option<Cause> {
        let hold = self.automatic_hold()?;
        let ticket = hold.ticket().and_then(|id| fleet.get(id));
        Some(hold.suspicion().map(|it| &it.evidence).or(ticket.map(|it| &it.evidence))?.cause)
    }

    fn is_newly_held(&self, now: Timestamp) -> bool {
        self.automatic_hold().is_some_and(|hold| after(hold.since, SAME_TIME) > now)
    }

    /// Its failure domains, each with its nodes, the smallest first.
    fn domains(&self, fleet: &Fleet) -> Vec<(Common, Vec<Id<Node>>)> {
        let (pool, group) = (&fleet.pool, &self.settings.conductor_group);
        let named =
            pool.failure_domains.iter().zip(pool.domain_names_in(&self.settings.properties)).enumerate();
        let domains = named.filter_map(|(column, (key, name))| {
            let nodes = pool.nodes_in(group, column, name.as_ref()?);
            Some((Common::Domain { key: key.clone(), name: name? }, nodes))
        });
        let mut domains: Vec<_> = domains.collect();
        domains.sort_by_key(|(_, nodes)| nodes.len());
        domains
    }

    /// A sample of each of its failure domains and of its conductor group, the smallest first. The larger ones leave
    /// the smallest out, so that one dark rack does not darken them.
    pub fn neighbours(&self, fleet: &Fleet, now: Timestamp) -> Vec<Neighbours> {
        let mut scopes = self.domains(fleet);
        scopes.push((Common::ConductorGroup, fleet.tagged(&Tag::InGroup(self.quarantine_id())).collect()));
        let mut left_out = std::collections::BTreeSet::from([self.id]);
        let mut sample = |(shared, ids): (Common, Vec<Id<Node>>)| {
            let is_fit = |node: &&Node| match node.held_for(fleet) {
                // One that has been held for long may have been unplugged for its repair.
                Some(cause) => !bmc_is_silent(cause) && !node.has_operator_hold() && node.is_newly_held(now),
                None => node.is_polled(),
            };
            let others: Vec<_> = ids.iter().filter(|id| !left_out.contains(id)).collect();
            // Evenly spread, since nodes that were enrolled together stand together.
            let parts = others.chunks(others.len().div_ceil(SAMPLE).max(1));
            let chosen = parts.filter_map(|part| part.iter().filter_map(|id| fleet.get(**id)).find(is_fit));
            let bmcs: Vec<_> = chosen.map(Node::bmc).collect();
            if left_out.len() == 1 && bmcs.len() + 1 >= MANY_WITNESSES {
                left_out.extend(ids);
            }
            (bmcs.len() + 1 >= MANY_WITNESSES).then_some(Neighbours { shared, bmcs })
        };
        scopes.into_iter().filter_map(&mut sample).collect()
    }

    /// Its agent's image, if incidents can be stored.
    pub(super) fn boot_file(&self, draft: &Draft) -> Option<Common> {
        let (files, _) =
            agent_image(draft.policy, self, &Goal::Deploy).ok().filter(|_| draft.fleet.is_read_by_all(3))?;
        Some(Common::BootFile(match files {
            BootFiles::Iso(iso) => iso.to_string(),
            BootFiles::Kernel { kernel, ramdisk } => format!("{kernel} and {ramdisk}"),
        }))
    }

    /// What it shares with an incident that is under way around it, and whose nodes fail in this way.
    pub fn ongoing_incident(&self, fleet: &Fleet, cause: Cause) -> Option<Common> {
        let (pool, group) = (&fleet.pool, &self.settings.conductor_group);
        let is_around = |shared: &Common| match shared {
            Common::ConductorGroup => true,
            Common::Domain { key, name } => {
                let mut own =
                    pool.failure_domains.iter().zip(pool.domain_names_in(&self.settings.properties));
                own.any(|(own_key, own_name)| own_key == key && own_name.as_ref() == Some(name))
            }
            Common::Cap | Common::Conductor { .. } | Common::BootFile(_) => false,
        };
        let tickets =
            fleet.listed::<Ticket>(&Tag::Pending(Kind::Ticket)).filter(|it| it.conductor_group == *group);
        let mut incidents = tickets.filter_map(Ticket::open_incident).filter(|it| !it.has_recovered);
        let found = incidents.find(|it| {
            it.shared.key(group, it.cause) == it.shared.key(group, cause) && is_around(&it.shared)
        });
        found.map(|incident| incident.shared.clone())
    }

    /// What its failure has in common with others. `is_explained` if something other than the host is known to be wrong.
    pub(super) fn shares(&self, draft: &Draft, case: &Case, is_explained: bool) -> Option<Common> {
        let cause = case.evidence.cause;
        let is_of_file = cause == Cause::AgentImageMissing || (is_explained && cause.is_of_agents_boot());
        let file = || self.boot_file(draft).filter(|_| is_of_file && !self.is_occupied());
        let dark = case.probed.dark.clone().filter(|_| draft.fleet.is_read_by_all(3));
        self.ongoing_incident(draft.fleet, cause).or(dark).or_else(file)
    }

    /// Opens an incident in place of this node's ticket if enough of its neighbours have just failed alike, and takes
    /// them into it. Returns the incident's evidence.
    pub(super) fn gather_neighbours(
        &mut self,
        draft: &mut Draft,
        kind: HoldKind,
        evidence: &Evidence,
    ) -> Option<Evidence> {
        let (fleet, cause, now) = (draft.fleet, evidence.cause, draft.now);
        // A switch or a power feed can cause these. What is out of reach has had its neighbours probed.
        // Only with an agent can a check tell that a silent machine has recovered.
        let may_be_shared = cause == Cause::PowerOnFailed
            || (cause.is_suspected() && cause != Cause::AgentStepFailed && names_agent_image(draft, self));
        if !may_be_shared || !fleet.is_read_by_all(3) {
            return None;
        }
        let alike: Vec<_> = fleet
            .listed::<Node>(&Facet::Faulty.tag(""))
            .filter(|other| other.id != self.id && (other.work.is_none() || other.is_rechecked()))
            .filter(|other| other.held_for(fleet) == Some(cause) && other.is_newly_held(now))
            .map(|other| other.id)
            .collect();
        let (shared, others) = self.domains(fleet).into_iter().find_map(|(shared, nodes)| {
            let others: Vec<_> = alike.iter().filter(|id| nodes.contains(id)).take(SAMPLE).collect();
            (others.len() + 1 >= MANY_WITNESSES && nodes.len() <= LARGEST_DOMAIN).then_some((shared, others))
        })?;
        let explained = shared.explain(evidence);
        self.join_incident(draft, kind, cause, shared, &explained);
        for mut other in others.into_iter().filter_map(|id| draft.get(*id)).collect::<Vec<_>>() {
            let Some(hold) = other.automatic_hold().cloned() else { continue };
            hold.ticket().into_iter().for_each(|_| _ = other.ticket_times.pop());
            other.give_way();
            lift_holds(draft, &mut other, "It is part of an incident.", |it| it.kind() != HoldKind::Operator);
            other.resume_later(hold.kind());
            (other.remedied_at, other.cooling) = (None, self.cooling.clone());
            other.cooling.iter_mut().for_each(|cooling| cooling.kind = hold.kind());
            draft.put(other);
        }
        self.remedied_at = None;
        Some(explained)
    }

    pub(super) fn join_incident(
        &mut self,
        draft: &mut Draft,
        kind: HoldKind,
        cause: Cause,
        shared: Common,
        evidence: &Evidence,
    ) {
        let is_probed = Incident::is_probed(&shared, cause);
        let incident = self.open_incident(draft, cause, shared, evidence);
        // The longer it has lasted, the less often its machines are started for a check.
        let lasted = draft.fleet.get(incident).map_or(Duration::ZERO, |ticket| ticket.age(draft.now));
        let pause = if is_probed {
            draft.policy.suspect_for
        } else {
            lasted.min(LONGEST_PAUSE).max(draft.policy.cool_off)
        };
        self.cool_off(draft, kind, cause, None, Some(incident)).until = after(draft.now, pause);
    }

    /// Finds the open incident, which is then not over after all, or opens one.
    pub(super) fn open_incident(
        &self,
        draft: &mut Draft,
        cause: Cause,
        shared: Common,
        evidence: &Evidence,
    ) -> Id<Ticket> {
        let group = &self.settings.conductor_group;
        let found = draft.fleet.table::<Ticket>().with("incident", &shared.key(group, cause));
        let probe_at = Incident::is_probed(&shared, cause).then(|| after(draft.now, PROBE_PERIOD));
        let incident = Incident {
            shared,
            cause,
            witness: self.id,
            probe_at,
            has_recovered: false,
            unknown: Unknown::new(),
        };
        match found {
            None => Ticket::open_for_incident(
                draft,
                group,
                incident,
                Hint::new(evidence, None, draft.now),
                evidence.clone(),
            ),
            Some(ticket) => {
                if ticket.open_incident().is_some_and(|it| it.has_recovered) {
                    draft.put(Ticket { incident: Some(Box::new(incident)), ..ticket.clone() });
                }
                ticket.id
            }
        }
    }

    /// For a node that has recovered. Where no probe can tell, that is the sign for the others.
    pub(super) fn leave_incident(&mut self, draft: &mut Draft) {
        let ticket = self.cooling.take().and_then(|cooling| draft.fleet.get(cooling.incident?));
        let is_news = |it: &Incident| it.probe_at.is_none() && !it.has_recovered && it.shared != Common::Cap;
        if let Some(mut ticket) = ticket.filter(|ticket| ticket.open_incident().is_some_and(is_news)).cloned()
        {
            ticket.incident.iter_mut().for_each(|incident| incident.has_recovered = true);
            draft.put(ticket);
        }
    }
}

impl Incident {
    /// Whether something cheaper than a machine's boot can show that it is over.
    fn is_probed(shared: &Common, cause: Cause) -> bool {
        matches!(shared, Common::Conductor { .. })
            || cause.is_out_of_reach()
            || cause == Cause::AgentImageMissing
    }

    fn is_over(&self, ticket: Id<Ticket>, fleet: &Fleet) -> bool {
        match self.shared {
            Common::Conductor { incarnation, .. } => {
                self.has_recovered || fleet.incarnation(incarnation).is_none()
            }
            _ => fleet.count(&Tag::InIncident(ticket)) == 0,
        }
    }
}

impl Ticket {
    fn age(&self, now: Timestamp) -> Duration {
        Duration::try_from(now.duration_since(self.opened_at)).unwrap_or_default()
    }
}

impl Reconciled for Ticket {
    type Effect = IncidentProbe;
    /// Whether the probe found all well.
    type Outcome = bool;
    const SUBJECT: fn(Id<Self>) -> Subject = Subject::Ticket;

    fn next(&self, fleet: &Fleet, now: Timestamp) -> Next<IncidentProbe> {
        let Some(incident) = self.open_incident() else { return Next::Idle };
        if incident.is_over(self.id, fleet) {
            return Next::Decide;
        }
        let node = fleet.tagged(&Tag::InIncident(self.id)).next().unwrap_or(incident.witness);
        match incident.probe_at.filter(|_| !incident.has_recovered) {
            None => Next::Idle,
            Some(time) if now < time && !is_from_the_future(time, now) => Next::At(time),
            Some(_) if matches!(incident.shared, Common::BootFile(_)) => {
                Next::perform(self.id.uuid(), 1, "probe", IncidentProbe::AgentImage(node))
            }
            Some(_) => Next::perform(self.id.uuid(), 1, "probe", IncidentProbe::Neighbours(node)),
        }
    }

    fn step(mut self, draft: &mut Draft, ended: Option<Ended<Self>>) {
        let lasted = self.age(draft.now);
        match (ended, &mut self.incident) {
            (Some(ended), Some(incident)) => {
                // The longer it has lasted, the less often it is probed.
                let pause = (lasted / 20).clamp(PROBE_PERIOD, 6 * PROBE_PERIOD);
                (incident.has_recovered, incident.probe_at) =
                    (ended == Ok(true), Some(after(draft.now, pause)));
                draft.put(self);
            }
            _ => Self::record(draft, self.id, TicketEvent::Resolved, Some("It is over.".into())),
        }
    }

    /// Its nodes are then checked when their time is up.
    fn give_up(mut self, draft: &mut Draft, _: Evidence) {
        self.incident.iter_mut().for_each(|incident| incident.probe_at = None);
        draft.put(self);
    }
}

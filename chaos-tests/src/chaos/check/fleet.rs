//! Invariants 5 to 9 and 11 at every revision, and that no deploy fails for a conductor's death alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ironlease_model::{Key, Kind};
use ironlease_types::{Cause, Fault};

use super::{Findings, Rule};
use crate::chaos::history::{Answer, Call, Commit, History};
use crate::chaos::records::{Node, Record, State};
use crate::chaos::workload::Operation;

/// What a missing or bad image brings about.
const OF_THE_IMAGE: [Cause; 3] = [Cause::ImageNotFound, Cause::ImageInvalid, Cause::InstanceInfoInvalid];
/// A request that was given up can take effect this much later: pauses and cuts may follow one another.
const LATEST_EFFECT: Duration = Duration::from_secs(30);
/// A conductor may be this slow to notice that a fault has ended.
const AFTERMATH: Duration = Duration::from_secs(2);

pub(super) fn check_state(state: &State, commit: &Commit, findings: &mut Findings) {
    let mut add =
        |rule, detail| findings.add(rule, commit.at, format!("at revision {} {detail}", state.revision));
    let touches = |kinds: &[Kind]| {
        commit.changes.iter().any(|(key, _)| Key::parse(key).is_some_and(|key| kinds.contains(&key.kind)))
    };
    if touches(&[Kind::Node, Kind::Instance, Kind::Ticket]) {
        let (mut claims, mut holds) = (BTreeSet::new(), BTreeSet::new());
        for (uuid, node) in state.nodes() {
            claims.extend(node.instance.map(|instance| (instance, uuid)));
            holds.extend(
                node.automatic_holds.iter().flatten().chain(&node.tickets).map(|ticket| (*ticket, uuid)),
            );
            if node.has_failed_deploy() && node.hint.is_none() {
                add(Rule::FailureWithoutHint, format!("{} is in deploy failed with no hint", node.name));
            }
            if node.automatic_holds.len() > 1 {
                add(Rule::HoldsAndTicketsDiffer, format!("{} has several automatic holds", node.name));
            }
        }
        let placed = state.all(Kind::Instance).filter_map(|(uuid, record)| match record {
            Record::Instance { node, .. } => Some((uuid, (*node)?)),
            _ => None,
        });
        for (instance, node) in claims.symmetric_difference(&placed.collect()) {
            add(
                Rule::DoubleAssignment,
                format!("only one of instance {instance} and node {node} names the other"),
            );
        }
        let tickets = state.all(Kind::Ticket).filter_map(|(uuid, record)| match record {
            Record::OpenTicket { node, .. } => Some((uuid, (*node)?)),
            _ => None,
        });
        for (ticket, node) in holds.symmetric_difference(&tickets.collect()) {
            add(
                Rule::HoldsAndTicketsDiffer,
                format!("ticket {ticket} and the holds of node {node} disagree"),
            );
        }
    }
    if touches(&[Kind::Vif]) {
        let mut taken = BTreeSet::new();
        for (_, record) in state.all(Kind::Vif) {
            let Record::Vif { network, addresses, .. } = record else { continue };
            for address in addresses.iter().filter(|address| !taken.insert((network, *address))) {
                add(Rule::SharedAddress, format!("{address} has two holders"));
            }
        }
    }
    if touches(&[Kind::Group, Kind::Instance, Kind::Turn]) {
        for (uuid, record) in state.all(Kind::Group).chain(state.all(Kind::Rollout)) {
            let members = || state.all(Kind::Instance).filter(|(_, it)| it.stack() == Some(uuid)).count();
            let running = || {
                state
                    .all(Kind::Turn)
                    .filter(|(_, it)| matches!(it, Record::RunningTurn(of) if *of == uuid))
                    .count()
            };
            match record {
                Record::Group { name, members: Some(count) } if members() != *count => {
                    add(Rule::PartOfGroup, format!("{name} has {} members in place of {count}", members()))
                }
                Record::Rollout { name, batch, .. } if running() > *batch => {
                    add(Rule::MoreThanBatch, format!("{name} works on {} machines at once", running()))
                }
                _ => {}
            }
        }
    }
    let deleted =
        commit.changes.iter().filter(|(_, new)| new.is_none()).filter_map(|(key, _)| Key::parse(key));
    for stack in deleted.filter(|key| matches!(key.kind, Kind::Stack | Kind::Group)) {
        for (key, _) in state.records.iter().filter(|(_, (_, record))| record.stack() == Some(stack.uuid)) {
            add(Rule::Leak, format!("{key} has outlived its stack or group"));
        }
    }
}

/// Judges each change against what it replaced.
pub(super) struct Transitions<'a> {
    history: &'a History,
    /// When each node's latest operation began.
    began: BTreeMap<&'a str, Duration>,
}

impl<'a> Transitions<'a> {
    pub fn new(history: &'a History) -> Self {
        Self { history, began: BTreeMap::new() }
    }

    pub fn check(&mut self, before: &State, commit: &'a Commit, findings: &mut Findings) {
        let mut add =
            |rule, detail| findings.add(rule, commit.at, format!("in revision {} {detail}", commit.revision));
        for (key, new) in &commit.changes {
            match (before.get(key), new.as_deref()) {
                (Some(Record::Node(old)), Some(Record::Node(new))) => {
                    if let Some((rule, what)) = self.misstep(old, new, commit.at) {
                        add(rule, format!("{} {what}", new.name));
                    }
                    if new.work.as_ref().map(|work| work.id) != old.work.as_ref().map(|work| work.id) {
                        self.began.insert(&new.name, commit.at);
                    }
                }
                (None, Some(Record::OpenTicket { confirms: Some(host), .. }))
                    if !self.was_broken(host, commit.at)
                        && !self.was_cut_off_alone(before, host, commit.at) =>
                {
                    add(Rule::HealthyHostConfirmed, format!("{host} got a ticket, and has had no fault"));
                }
                (Some(Record::Instance { name, stack: None, .. } | Record::Stack { name, .. }), None)
                    if !self.was_deleted(key, name, commit.at) =>
                {
                    add(Rule::BystanderHarmed, format!("{name} went, though nobody had asked for that"));
                }
                _ => {}
            }
        }
    }

    fn misstep(&self, old: &Node, new: &Node, at: Duration) -> Option<(Rule, String)> {
        if old.in_maintenance() && new.instance.is_some() && new.instance != old.instance {
            return Some((Rule::HeldNodeChosen, "was given to an instance while in maintenance".into()));
        }
        let hint = new.hint.as_ref()?;
        if new.automatic_holds.len() > old.automatic_holds.len()
            && hint.fault == Fault::Client
            && !self.was_reported(&new.name, at)
        {
            return Some((Rule::HeldForClientFault, format!("was held for {}", hint.cause)));
        }
        if old.has_failed_deploy() || !new.has_failed_deploy() {
            return None;
        }
        let is_held =
            new.automatic_holds.iter().any(|ticket| ticket.is_some() || !old.automatic_holds.is_empty());
        if hint.fault == Fault::Host
            && hint.is_confirmed
            && !is_held
            && !new.is_cooling
            && !new.awaits_remedies
        {
            return Some((Rule::HoldsAndTicketsDiffer, format!("got no hold and ticket for {}", hint.cause)));
        }
        let began = self.began.get(&*new.name).copied().unwrap_or_default();
        let is_explained = (OF_THE_IMAGE.contains(&hint.cause) && !old.image.starts_with("good"))
            || (hint.cause == Cause::Aborted && self.was_aborted(old, began, at))
            || self.history.faults.iter().any(|episode| {
                episode.began <= at
                    && began <= episode.ended + AFTERMATH
                    && episode.fault.may_cause(hint.cause, episode.target == new.name)
            });
        (!is_explained)
            .then(|| (Rule::NeedlessFailure, format!("failed with {}, which no fault explains", hint.cause)))
    }

    fn was_reported(&self, host: &str, at: Duration) -> bool {
        self.calls(Duration::ZERO, at).any(|call| call.operation == Operation::Report && call.subject == host)
    }

    fn was_broken(&self, host: &str, at: Duration) -> bool {
        self.history.faults.iter().any(|episode| episode.target == host && episode.began <= at)
    }

    /// Without two neighbours to ask, a network that is dark to every conductor cannot be told from a dead BMC.
    fn was_cut_off_alone(&self, state: &State, host: &str, at: Duration) -> bool {
        let is_neighbour = |node: &Node| {
            node.name != host && self.history.methods.contains_key(&node.name) && !node.in_maintenance()
        };
        let is_cut = |member: &str| {
            self.history.faults.iter().any(|episode| {
                episode.fault == crate::chaos::Fault::CutBmcs
                    && episode.target == member
                    && (episode.began..episode.ended + LATEST_EFFECT).contains(&at)
            })
        };
        state.nodes().filter(|(_, node)| is_neighbour(node)).count() < 2
            && state
                .all(Kind::Member)
                .any(|(_, it)| matches!(it, Record::Member(member) if is_cut(&member.name)))
    }

    /// The calls that can have taken effect between these times.
    fn calls(&self, from: Duration, until: Duration) -> impl Iterator<Item = &Call> {
        self.history.calls.iter().filter(move |call| {
            let lateness = if call.answer == Answer::Done { Duration::ZERO } else { LATEST_EFFECT };
            call.answer != Answer::Refused && call.began <= until && from <= call.ended + lateness
        })
    }

    /// Names are used again, so a delete counts only if it can have met this record.
    fn was_deleted(&self, key: &str, name: &str, at: Duration) -> bool {
        let uuid = Key::parse(key).map(|key| key.uuid);
        let made = self.history.calls.iter().find(|call| call.made == uuid);
        self.calls(made.map_or(Duration::ZERO, |call| call.began), at).any(|call| {
            matches!(call.operation, Operation::DeleteInstance | Operation::DeleteStack)
                && call.subject == name
        })
    }

    /// An instance's deploy is aborted some steps after the call, or when its stack rolls back.
    fn was_aborted(&self, node: &Node, began: Duration, at: Duration) -> bool {
        use Operation::*;
        self.calls(began.saturating_sub(LATEST_EFFECT), at).any(|call| match call.operation {
            BreakReservation | Undeploy => call.subject == node.name,
            DeleteInstance | DeleteStack | CreateStack | UpdateStack | Restore | CreateGroup
            | DeleteGroup => node.instance.is_some(),
            _ => false,
        })
    }
}

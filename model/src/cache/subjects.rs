//! Which subjects have work, and which of them a change concerns.

use std::time::Duration;

use ironlease_types::{Id, Timestamp, after};
use uuid::Uuid;

use super::Fleet;
use crate::records::{
    Claim, Common, Incident, Key, Kind, Node, Record, Rollout, RunPhase, Stack, StackTag, Subject, Tag,
    Ticket, Turn,
};

const DISMISSAL_RETRY_PAUSE: Duration = Duration::from_mins(10);

impl Fleet {
    /// Every subject that may have something to do.
    pub fn pending(&self) -> impl Iterator<Item = Subject> {
        let tagged = Kind::ALL.iter().flat_map(|&kind| {
            let ids = self.tagged::<()>(&Tag::Pending(kind));
            ids.filter_map(move |id| Subject::of(Key { kind, uuid: id.uuid() }))
        });
        let served = self.tagged.range(Tag::ServedFrom("".into())..).map_while(|(tag, _)| match tag {
            Tag::ServedFrom(url) => Some((tag, url)),
            _ => None,
        });
        let unserved =
            served.filter(|(_, url)| !self.is_served_at(url)).flat_map(|(tag, _)| self.tagged(tag));
        let idling = self.listed(&Tag::HasIdleAgent).filter(|node| self.time_to_dismiss(node).is_some());
        tagged.chain(unserved.chain(idling.map(Node::id)).map(Subject::Node))
    }

    /// When its idle agent has waited long enough. A hold never changes a machine's power.
    pub(crate) fn time_to_dismiss(&self, node: &Node) -> Option<Timestamp> {
        let agent = node.idle_agent.as_ref()?.agent.as_ref()?;
        let time = match agent.dismissed_at {
            Some(last_try) => after(last_try, DISMISSAL_RETRY_PAUSE),
            None if node.has_fast_track(self.idle_agents) => return None,
            None => after(node.state_changed_at?, self.idle_agents.stay_for),
        };
        node.is_in_service().then_some(time)
    }

    /// Whether no live conductor has the address that its virtual drives read from.
    pub(crate) fn is_unserved(&self, node: &Node) -> bool {
        node.served_from.as_ref().is_some_and(|url| !self.is_served_at(url))
    }

    /// The W3C `traceparent` of the request that a record's work goes back to.
    pub fn trace<T: Record>(&self, id: Id<T>) -> Option<&str> {
        self.table().stored(id)?.context.trace.as_deref()
    }

    pub fn is_pending(&self, subject: Subject) -> bool {
        let is_due = |node| self.is_unserved(node) || self.time_to_dismiss(node).is_some();
        self.is_tagged(subject.key(), &Tag::Pending(subject.key().kind))
            || matches!(subject, Subject::Node(id) if self.get(id).is_some_and(is_due))
    }

    /// The subjects whose next move may differ now that this record has changed, beyond those that the
    /// record itself names.
    pub fn concerned_by(&self, key: Key) -> Vec<Subject> {
        let followers = |uuid| self.tagged(&Tag::Follows(uuid)).map(Subject::Resource);
        let mut subjects: Vec<_> = Subject::of(key).into_iter().collect();
        match key.kind {
            Kind::Member => subjects.extend(self.pending()),
            Kind::Trial => subjects.extend(self.tagged(&Tag::Awaits(Id::new(key.uuid))).map(Subject::Node)),
            Kind::Ticket => {
                let id = Id::<Ticket>::new(key.uuid);
                match self.get(id).map(|ticket| (ticket.is_open(), ticket.incident.as_deref())) {
                    // Nodes may have changed their owners.
                    Some((_, Some(Incident { shared: Common::Conductor { .. }, .. }))) => {
                        subjects.extend(self.pending())
                    }
                    Some((true, Some(Incident { has_recovered: false, .. }))) => {}
                    _ => subjects.extend(self.tagged(&Tag::InIncident(id)).map(Subject::Node)),
                }
            }
            Kind::Instance | Kind::Resource | Kind::Vif => subjects.extend(followers(key.uuid)),
            Kind::Rollout if self.get::<Rollout>(Id::new(key.uuid)).is_none() => {
                subjects.extend(followers(key.uuid))
            }
            Kind::Turn => subjects
                .extend(self.get::<Turn>(Id::new(key.uuid)).into_iter().flat_map(|it| followers(it.target))),
            Kind::Group => {
                subjects.extend(self.tagged(&Tag::Reserving(Id::new(key.uuid))).map(Subject::Instance));
                subjects.extend(self.tagged(&Tag::Pending(Kind::Group)).map(Subject::Group));
            }
            Kind::Stack => {
                let id = Id::<Stack>::new(key.uuid);
                subjects.extend(self.get(id).into_iter().flat_map(|stack| stack.ready_resources(self)));
                subjects.extend(self.tagged(&Tag::Stack(id, StackTag::Rollout)).map(Subject::Rollout));
            }
            Kind::Node => {
                if let Some(Claim::Instance(instance)) =
                    self.get::<Node>(Id::new(key.uuid)).and_then(|node| node.claim)
                {
                    subjects.extend(followers(instance.uuid()).chain([Subject::Instance(instance)]));
                }
            }
            _ => {}
        }
        if matches!(key.kind, Kind::Node | Kind::Instance | Kind::Resource) {
            subjects.extend(self.running_turn(key.uuid).map(|turn| Subject::Rollout(turn.rollout)));
        }
        subjects
    }

    /// That of the rollout which is working on this node, instance or resource.
    pub(crate) fn running_turn(&self, target: Uuid) -> Option<&Turn> {
        let is_possible = self.count(&Tag::Pending(Kind::Rollout)) > 0;
        is_possible.then(|| self.table().with(Turn::TARGET, &target.to_string())).flatten()
    }
}

impl Stack {
    /// The resources that its present phase lets act.
    pub(crate) fn ready_resources(&self, fleet: &Fleet) -> Vec<Subject> {
        let tag = match self.run.map(|run| run.phase) {
            Some(RunPhase::Build) => StackTag::Unsettled,
            Some(RunPhase::Clean(rank)) => StackTag::Leftover(rank),
            _ => return Vec::new(),
        };
        fleet.tagged(&self.tag(tag)).map(Subject::Resource).collect()
    }
}

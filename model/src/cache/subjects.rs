//! Which subjects have work, and which of them a change concerns.

use ironlease_types::Id;

use super::Fleet;
use crate::records::{Claim, Key, Kind, Node, Record, RunPhase, Stack, StackTag, Subject, Tag};

impl Fleet {
    /// Every subject that may have something to do.
    pub fn pending(&self) -> impl Iterator<Item = Subject> {
        Kind::ALL.iter().flat_map(|&kind| {
            let ids = self.tagged::<()>(&Tag::Pending(kind));
            ids.filter_map(move |id| Subject::of(Key { kind, uuid: id.uuid() }))
        })
    }

    /// The W3C `traceparent` of the request that a record's work goes back to.
    pub fn trace<T: Record>(&self, id: Id<T>) -> Option<&str> {
        self.table().stored(id)?.context.trace.as_deref()
    }

    pub fn is_pending(&self, subject: Subject) -> bool {
        self.is_tagged(subject.key(), &Tag::Pending(subject.key().kind))
    }

    /// The subjects whose next move may differ now that this record has changed, beyond those that the
    /// record itself names.
    pub fn concerned_by(&self, key: Key) -> Vec<Subject> {
        let followers = |uuid| self.tagged(&Tag::Follows(uuid)).map(Subject::Resource);
        let mut subjects: Vec<_> = Subject::of(key).into_iter().collect();
        match key.kind {
            Kind::Member => subjects.extend(self.pending()),
            Kind::Trial => subjects.extend(self.tagged(&Tag::Awaits(Id::new(key.uuid))).map(Subject::Node)),
            Kind::Instance | Kind::Resource => subjects.extend(followers(key.uuid)),
            Kind::Stack => subjects.extend(
                self.get::<Stack>(Id::new(key.uuid))
                    .into_iter()
                    .flat_map(|stack| stack.ready_resources(self)),
            ),
            Kind::Node => {
                if let Some(Claim::Instance(instance)) =
                    self.get::<Node>(Id::new(key.uuid)).and_then(|node| node.claim)
                {
                    subjects.extend(followers(instance.uuid()).chain([Subject::Instance(instance)]));
                }
            }
            _ => {}
        }
        subjects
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

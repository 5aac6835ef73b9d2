//! Which trace a record belongs to. It is stored with the record, so that it outlives a conductor.

use std::any::Any;

use crate::node::Node;
use crate::subject::Subject;
use crate::{Fleet, Id, Record};

impl Subject {
    /// The W3C `traceparent` of the request that its work goes back to.
    pub fn trace(self, fleet: &Fleet) -> Option<&str> {
        fn of<T: Record>(fleet: &Fleet, id: Id<T>) -> Option<&str> {
            fleet.table().stored(id)?.context.trace.as_deref()
        }
        match self {
            Self::Node(id) => of(fleet, id),
            Self::Instance(id) => of(fleet, id),
            Self::Allocation(id) => of(fleet, id),
            Self::Stack(id) => of(fleet, id),
            Self::Resource(id) => of(fleet, id),
            Self::Snapshot(id) => of(fleet, id),
            Self::Upload(id) => of(fleet, id),
        }
    }
}

/// An operation stays in the trace that started it, whatever else writes to its node meanwhile.
pub(crate) fn keeps_its_trace<T: Record>(old: Option<&T>, new: Option<&T>) -> bool {
    let operation = |record: &T| Some((record as &dyn Any).downcast_ref::<Node>()?.work.as_ref()?.id);
    old.and_then(operation).is_some_and(|running| new.and_then(operation) == Some(running))
}

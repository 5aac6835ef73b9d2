//! What follows from a node's record.

use ironlease_types::{Refusal, RefusalKind};

use crate::cache::Fleet;
use crate::records::{Node, Port, Subject, Tag};

impl Node {
    pub fn ports<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Port> + use<'a> {
        fleet.listed(&Tag::PortOf(self.id))
    }

    pub(crate) fn require_idle(&self, fleet: &Fleet) -> Result<(), Refusal> {
        let Some(work) = self.work.as_ref().filter(|_| !self.takes_requests()) else { return Ok(()) };
        let host = fleet.owner(Subject::Node(self.id)).map_or("(none yet)", |owner| &owner.name);
        Err(Refusal::new(
            RefusalKind::Busy,
            format!(
                "Node {} is locked by host {host}, which is running its {} operation. Retry when that has ended.",
                self.label(),
                work.goal.name()
            ),
        ))
    }

    pub(crate) fn require_unprotected(&self) -> Result<(), Refusal> {
        if !self.settings.protected {
            return Ok(());
        }
        let message = format!(
            "Node {} is protected. Unset `protected` to undeploy, rebuild or delete it.",
            self.label()
        );
        Err(Refusal::new(RefusalKind::Forbidden, message))
    }
}

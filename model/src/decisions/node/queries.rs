//! What follows from a node's record.

use ironlease_types::{DriverStep, Phase, Refusal, RefusalKind};
use serde_json::{Value, json};

use crate::cache::Fleet;
use crate::records::{Node, Port, Subject, Tag};

impl Node {
    /// The clean, deploy or service step under way, as Ironic shows it.
    pub fn current_step(&self, phase: Phase) -> Option<Value> {
        let work = self.work.as_ref().filter(|work| work.goal.phase() == Some(phase))?;
        let own = || Some(json!({"interface": "deploy", "step": <&str>::from(work.steps.front()?)}));
        work.running.as_ref().map(DriverStep::shown).or_else(|| own().filter(|_| phase == Phase::Deploy))
    }

    pub fn ports<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Port> + use<'a> {
        fleet.tagged(&Tag::PortOf(self.id)).filter_map(|id| fleet.get(id))
    }

    pub(crate) fn require_idle(&self, fleet: &Fleet) -> Result<(), Refusal> {
        let Some(work) = &self.work else { return Ok(()) };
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

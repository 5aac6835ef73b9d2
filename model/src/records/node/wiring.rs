//! Which network a node's machine is on, where a network service decides that.

use ironlease_types::State;
use ironlease_types::fabric::Purpose;
use serde::{Deserialize, Serialize};

use super::Node;

/// It is written before the service is asked, so the service has nothing of a node that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Wiring {
    pub place: Place,
    /// Until then the service may also have whatever an earlier place needed.
    pub is_done: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Place {
    Nowhere,
    Agent(Purpose),
    Tenant,
}

impl Node {
    /// Where it belongs while no operation is under way. A tenant whose rebuild has failed may still be started.
    pub(crate) fn resting_place(&self) -> Place {
        let is_mended = matches!(
            self.state,
            State::Rescue | State::RescueFailed | State::UnrescueFailed | State::ServiceFailed
        );
        if self.is_occupied() || is_mended || self.state == State::Active {
            Place::Tenant
        } else {
            Place::Nowhere
        }
    }

    /// Whether the service has yet to follow the end of an operation, or a change of its VIFs.
    pub fn needs_rewiring(&self) -> bool {
        let is_settled = |wiring: Wiring| wiring.is_done && wiring.place == self.resting_place();
        self.work.is_none() && !self.is_observed() && !self.wiring.is_none_or(is_settled)
    }

    pub(crate) fn may_have_made_ports(&self) -> bool {
        self.wiring.is_some_and(|wiring| !wiring.is_done || matches!(wiring.place, Place::Agent(_)))
    }
}

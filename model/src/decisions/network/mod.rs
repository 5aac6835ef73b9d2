//! Address management. An address reaches its machine by config drive.

mod fabric;
mod lingering;
mod subnet;
mod vif;

use ironlease_types::names::check_label;
use ironlease_types::{Id, Refusal};

pub use self::fabric::PortChange;
pub use self::vif::{AddressRequest, VifRequest};
use crate::cache::Fleet;
use crate::decisions::node::Deletion;
use crate::records::{Network, Stack, Subnet, Tag};
use crate::transaction::Draft;

impl Network {
    pub fn create(draft: &mut Draft, name: &str, stack: Option<Id<Stack>>) -> Result<Id<Self>, Refusal> {
        check_label("network name", name)?;
        let network =
            Self { id: draft.new_id(), name: name.into(), stack, created_at: draft.now, ..Self::default() };
        Ok(draft.create(network)?.id)
    }

    /// Newest first.
    pub fn subnets<'a>(&self, fleet: &'a Fleet) -> Vec<&'a Subnet> {
        fleet.listed(&Tag::SubnetOf(self.id)).rev().collect()
    }

    /// Its subnets go with it, one at a time.
    pub fn delete(draft: &mut Draft, id: Id<Self>) -> Result<Deletion, Refusal> {
        let Some(network) = draft.get(id) else { return Ok(Deletion::Done) };
        let subnets = network.subnets(draft.fleet);
        subnets.iter().try_for_each(|subnet| subnet.require_unused(draft.fleet))?;
        match subnets.first() {
            Some(subnet) => Subnet::delete(draft, subnet.id).map(|_| Deletion::Begun),
            None => {
                draft.delete(id);
                Ok(Deletion::Done)
            }
        }
    }
}

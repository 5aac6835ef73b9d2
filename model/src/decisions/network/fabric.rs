//! A network service's networks, and the ports that instances and stacks have on them.
//!
//! Invariant: a port is made only for a VIF that is already recorded, and that record goes only after the port has.

use std::net::IpAddr;

use ironlease_types::fabric::{AddressOrder, FabricNetwork, FabricSubnet, OrderedPort, PortOrder};
use ironlease_types::names::{check_label, quoted};
use ironlease_types::{Cause, Chooser, Evidence, Id, Refusal, RefusalKind, Timestamp, Unknown};
use uuid::Uuid;

use super::AddressRequest;
use crate::cache::Fleet;
use crate::decisions::reconcile::{Ended, Next, Reconciled};
use crate::records::{
    FabricPort, FixedAddress, Network, PortState, Subject, Subnet, SubnetSettings, Tag, Trouble, Vif,
};
use crate::transaction::Draft;

/// As many as one transaction can copy. Any other is copied when a port gets an address on it.
const SUBNETS_AT_ONCE: usize = 16;

impl Network {
    /// Records a network service's network under a name of the caller's choice.
    pub fn copy(draft: &mut Draft, name: &str, found: &FabricNetwork) -> Result<Id<Self>, Refusal> {
        check_label("network name", name)?;
        let id = Id::new(found.id);
        if draft.project().is_some() && found.facts.project.is_none() {
            return Err(Refusal::new(
                RefusalKind::Forbidden,
                "That network is shared with all projects, so an admin adds it.",
            ));
        }
        if let Some(Self { name, .. }) = draft.get(id) {
            return Err(Refusal::conflict(format!("That network is here already, as {}.", quoted(&name))));
        }
        let in_fabric = Some(found.facts.clone());
        draft.create(Self { id, name: name.into(), in_fabric, created_at: draft.now, ..Self::default() })?;
        found.subnets.iter().take(SUBNETS_AT_ONCE).for_each(|subnet| copy_subnet(draft, id, subnet));
        Ok(id)
    }
}

fn copy_subnet(draft: &mut Draft, network: Id<Network>, found: &FabricSubnet) {
    let FabricSubnet { id, name, cidr, gateway, dns_nameservers, routes } = found.clone();
    let (id, settings) =
        (Id::new(id), SubnetSettings { name, cidr, gateway, pools: Vec::new(), dns_nameservers });
    match draft.get::<Subnet>(id) {
        Some(old) if old.settings == settings && old.routes == routes => {}
        Some(old) => draft.put(Subnet { settings, routes, ..old }),
        None => {
            // Rewritten, so that a deletion of it which did not see this subnet cannot commit.
            draft.get(network).into_iter().for_each(|network| draft.put(network));
            let unknown = Unknown::new();
            draft.put(Subnet { id, network, settings, routes, stack: None, closing: false, unknown });
        }
    }
}

impl AddressRequest {
    /// The service may have subnets that have not been copied yet, so it is left to judge a UUID.
    fn order(&self, fleet: &Fleet, network: Id<Network>) -> Result<AddressOrder, Refusal> {
        let find = |ident: &str| {
            // Many networks call their subnets alike.
            let mut own = fleet.listed::<Subnet>(&Tag::SubnetOf(network));
            let named = own.find(|subnet| subnet.settings.name.as_deref() == Some(ident));
            let found =
                || named.map_or_else(|| Subnet::find(fleet, ident), Ok).map(|subnet| subnet.id.uuid());
            Uuid::try_parse(ident).or_else(|_| found())
        };
        Ok(AddressOrder {
            subnet: self.subnet.as_deref().map(find).transpose()?,
            address: self.address,
            is_preference: false,
        })
    }
}

impl Vif {
    /// False for a network service's port that has other addresses.
    pub(crate) fn can_answer(&self, fleet: &Fleet, requests: &[AddressRequest]) -> bool {
        let is_answered = |request: &AddressRequest| {
            request.order(fleet, self.network).is_ok_and(|AddressOrder { subnet, address, .. }| {
                self.addresses.iter().any(|fixed| {
                    subnet.is_none_or(|it| it == fixed.subnet.uuid())
                        && address.is_none_or(|it| it == fixed.address)
                })
            })
        };
        let is_as_many = requests.is_empty() || requests.len() == self.addresses.len();
        self.in_fabric.is_none()
            || (self.fabric_port().is_some() && is_as_many && requests.iter().all(is_answered))
    }

    /// Stands for [`assign`](Self::assign) on a network service's network.
    pub(super) fn order(
        &mut self,
        draft: &Draft,
        requests: &[AddressRequest],
        preferred: &[FixedAddress],
    ) -> Result<(), Refusal> {
        if !self.can_answer(draft.fleet, requests) {
            return Err(Refusal::conflict(
                "A port on the cloud's network keeps the addresses that it has. Put them back, or give the resource \
                 a new name, which makes a new port.",
            ));
        }
        if self.in_fabric.is_none() {
            let orders = requests.iter().map(|request| request.order(draft.fleet, self.network));
            let mut orders = orders.collect::<Result<Vec<_>, _>>()?;
            if orders.iter().all(|order| order.address.is_none()) && !preferred.is_empty() {
                let again = |it: &FixedAddress| AddressOrder {
                    subnet: Some(it.subnet.uuid()),
                    address: Some(it.address),
                    is_preference: true,
                };
                orders = preferred.iter().map(again).collect();
            }
            let (state, project) = (PortState::Ordered(orders), draft.project().map(Into::into));
            self.in_fabric = Some(Box::new(FabricPort { state, project, trouble: None }));
        }
        Ok(())
    }

    /// Not yet written: another like it, on the same subnets. `None` unless it is a network service's.
    pub(crate) fn order_another(&self, draft: &mut Draft) -> Option<Self> {
        let order = |fixed: &FixedAddress| AddressOrder {
            subnet: Some(fixed.subnet.uuid()),
            address: None,
            is_preference: false,
        };
        let state = PortState::Ordered(self.addresses.iter().map(order).collect());
        let in_fabric = Some(Box::new(FabricPort { state, ..*self.in_fabric.clone()? }));
        let blank = Self::on(draft, self.network);
        Some(Self { in_fabric, instance: self.instance, is_implicit: true, ..blank })
    }

    /// Takes the addresses that the service has handed out, and what it now says of their network.
    fn take_port(&mut self, draft: &mut Draft, made: &OrderedPort) -> Result<(), Evidence> {
        let unusable = |why: &str| Evidence::new(Cause::NetworkUnusable, why);
        let deleted = || unusable("Its network was deleted while its port was being made.");
        let network = draft.get(self.network).ok_or_else(deleted)?;
        let is_members = self.in_fabric.as_ref().is_some_and(|port| port.project.is_some());
        for &(subnet, address) in &made.addresses {
            if draft.get(Id::<Subnet>::new(subnet)).is_some_and(|subnet| subnet.closing) {
                return Err(deleted());
            }
            if is_members && !Chooser::Member.may_reach(address) {
                return Err(unusable(
                    "Its address is a link-local or metadata address, which a member cannot have.",
                ));
            }
            self.require_unused(draft.fleet, address)?;
        }
        if network.in_fabric.as_ref() != Some(&made.network.facts) {
            draft.put(Network { in_fabric: Some(made.network.facts.clone()), ..network });
        }
        let is_used = |subnet: &&FabricSubnet| made.addresses.iter().any(|(id, _)| *id == subnet.id);
        made.network.subnets.iter().filter(is_used).for_each(|it| copy_subnet(draft, self.network, it));
        let fixed = |&(subnet, address): &(Uuid, IpAddr)| FixedAddress { subnet: Id::new(subnet), address };
        self.addresses = made.addresses.iter().map(fixed).collect();
        Ok(())
    }

    /// The service hands an address out again once somebody has deleted its port there.
    fn require_unused(&self, fleet: &Fleet, address: IpAddr) -> Result<(), Evidence> {
        let lingers = Self::lingering_nodes(fleet, self.network, address).next().is_some();
        if !lingers && Self::holding(fleet, self.network, address).is_none() {
            return Ok(());
        }
        let detail = "The network service has handed out an address that a machine may still be using, because its \
                      port was deleted there. `ironlease audit` names that port.";
        Err(Evidence::new(Cause::NetworkServiceFailed, detail))
    }
}

/// What a VIF's actor has the service do.
#[derive(Clone, Debug, PartialEq)]
pub enum PortChange {
    Make(PortOrder),
    /// The port that the VIF is known to have, which somebody may have edited, and any that names the VIF.
    Delete {
        cluster: Uuid,
        vif: Uuid,
        known: Option<String>,
    },
}

impl Reconciled for Vif {
    type Effect = PortChange;
    /// `None` after a deletion.
    type Outcome = Option<OrderedPort>;
    const SUBJECT: fn(Id<Self>) -> Subject = Subject::Vif;

    /// An order is seen through even if nobody wants it any more: one that was cut short could land after the deletion.
    fn next(&self, fleet: &Fleet, now: Timestamp) -> Next<PortChange> {
        let Some(port) = &self.in_fabric else { return Next::Idle };
        let (cluster, vif) = (fleet.cluster_id(), self.id.uuid());
        match (&port.state, port.trouble.as_ref().and_then(|trouble| trouble.next_try(now))) {
            (PortState::Ordered(addresses), _) => {
                let (network, project, addresses) =
                    (self.network.uuid(), port.project.clone(), addresses.clone());
                Next::perform(
                    vif,
                    2,
                    "make_port",
                    PortChange::Make(PortOrder { cluster, vif, network, project, addresses }),
                )
            }
            _ if !self.is_leaving() => Next::Idle,
            (_, Some(time)) if time > now => Next::At(time),
            _ => {
                let known = self.fabric_port().map(Into::into);
                Next::perform(vif, 1, "delete_port", PortChange::Delete { cluster, vif, known })
            }
        }
    }

    fn step(mut self, draft: &mut Draft, ended: Option<Ended<Self>>) {
        match ended {
            Some(Ok(Some(made))) => {
                if let Some(Err(evidence)) = (!self.is_leaving()).then(|| self.take_port(draft, &made)) {
                    return self.give_up(draft, evidence);
                }
                self.in_fabric.iter_mut().for_each(|port| port.state = PortState::Made(made.id.clone()));
                draft.put(self);
            }
            Some(Ok(None)) => draft.delete(self.id),
            Some(Err(evidence)) => self.give_up(draft, evidence),
            None => {}
        }
    }

    /// Only an order is given up.
    fn give_up(mut self, draft: &mut Draft, evidence: Evidence) {
        let Some(port) = &mut self.in_fabric else { return };
        match port.state {
            PortState::Ordered(_) => port.state = PortState::Failed(evidence.in_field("networks")),
            _ => port.trouble = Some(Trouble::after(port.trouble.as_ref(), evidence, draft.now)),
        }
        draft.put(self);
    }
}

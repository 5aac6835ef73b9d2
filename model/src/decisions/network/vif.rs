//! A holder of addresses: what Neutron calls a port.

use std::net::IpAddr;

use ironlease_types::names::{normalize_mac, quoted};
use ironlease_types::{Id, Refusal};

use crate::cache::Fleet;
use crate::records::{FixedAddress, Network, Node, Stack, Subnet, Vif, unique_address};
use crate::transaction::Draft;

const MAX_ADDRESSES: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct VifRequest {
    /// May be left out if an address names its subnet.
    pub network: Option<String>,
    /// Empty asks for one address of each IP version that the network has.
    pub addresses: Vec<AddressRequest>,
    pub mac_address: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct AddressRequest {
    pub subnet: Option<String>,
    pub address: Option<IpAddr>,
}

fn made_up_mac(id: Id<Vif>) -> String {
    let [a, b, c, d, e, ..] = id.uuid().into_bytes();
    format!("02:{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}")
}

impl VifRequest {
    pub(crate) fn find_network<'a>(&self, fleet: &'a Fleet) -> Result<&'a Network, Refusal> {
        let subnet = self.addresses.iter().find_map(|address| address.subnet.as_deref());
        match (&self.network, subnet) {
            (Some(network), _) => fleet.require(network).map_err(|mut missing| {
                missing.message += " `ironlease network add` adds a network, also one that the cloud has.";
                missing
            }),
            (None, Some(subnet)) => fleet.require(&Subnet::find(fleet, subnet)?.network.to_string()),
            (None, None) => Err(Refusal::invalid("Each of networks needs a network, a subnet or a port.")),
        }
    }

    /// Whoever has an address that this asks for by value.
    pub(crate) fn rivals<'a>(&self, fleet: &'a Fleet) -> Vec<&'a Vif> {
        let Ok(network) = self.find_network(fleet) else { return Vec::new() };
        let wanted = self.addresses.iter().filter_map(|request| request.address);
        wanted.filter_map(|address| Vif::holding(fleet, network.id, address)).collect()
    }
}

impl Vif {
    pub(crate) fn holding(fleet: &Fleet, network: Id<Network>, address: IpAddr) -> Option<&Self> {
        fleet.table().with("address", &unique_address(network, address))
    }

    /// Its MAC address, if a template chose that.
    pub(crate) fn chosen_mac(&self) -> Option<&str> {
        (self.mac_address != made_up_mac(self.id)).then_some(&self.mac_address)
    }

    /// Not yet written, and with no address.
    pub(crate) fn blank(draft: &mut Draft, request: &VifRequest) -> Result<Self, Refusal> {
        let vif = Self::on(draft, request.find_network(draft.fleet)?.id);
        let chosen = request.mac_address.as_deref().map(normalize_mac).transpose()?;
        Ok(Self { mac_address: chosen.unwrap_or(vif.mac_address), ..vif })
    }

    pub(super) fn on(draft: &mut Draft, network: Id<Network>) -> Self {
        let id = draft.new_id();
        Self { id, network, mac_address: made_up_mac(id), ..Self::default() }
    }

    /// A machine goes on using the addresses that it was given, so a port that an instance still has
    /// becomes that instance's own, and goes with it.
    pub(crate) fn delete(draft: &mut Draft, id: Id<Self>) {
        let Some(vif) = draft.get(id) else { return };
        let holder = vif.instance.and_then(|instance| draft.get(instance));
        if holder.is_some_and(|holder| holder.vifs(draft.fleet).any(|used| used.id == id)) {
            draft.put_announced(Self { is_implicit: true, stack: None, ..vif });
        } else {
            Self { is_implicit: true, instance: None, ..vif }.save(draft);
        }
    }

    /// For a user. One that a stack, an instance or a machine is using cannot go. Where a node was deleted
    /// with addresses lingering on it, this is the user's word that its machine has stopped, and no more.
    pub fn release(draft: &mut Draft, ident: &str) -> Result<(), Refusal> {
        let mut vif = draft.require::<Self>(ident)?;
        if vif.lingering.extract_if(.., |entry| draft.get(entry.node).is_none()).count() > 0 {
            vif.save(draft);
            return Ok(());
        }
        if !vif.lingering.is_empty() {
            return Err(Refusal::conflict(
                "A machine may still be using this port's address. Resolve its node's ticket, which shuts it down.",
            ));
        }
        if vif.instance.is_some() || vif.stack.is_some() {
            return Err(Refusal::conflict(
                "An instance or a stack has this port. Delete that, which frees it.",
            ));
        }
        Self::delete(draft, vif.id);
        Ok(())
    }

    /// Replaces its addresses, keeping those that still answer a request unless `preferred` ones do.
    /// `siblings` are the others that this same draft is going to write. It may ask by value for an address
    /// that lingers on a server of `stack`, since no instance starts while another machine has its address.
    pub(crate) fn assign(
        &mut self,
        draft: &mut Draft,
        requests: &[AddressRequest],
        preferred: &[FixedAddress],
        siblings: &[Self],
        stack: Option<Id<Stack>>,
    ) -> Result<(), Refusal> {
        if requests.len() > MAX_ADDRESSES {
            return Err(Refusal::invalid(format!("A port has at most {MAX_ADDRESSES} addresses.")));
        }
        let fleet = draft.fleet;
        let network = fleet.get(self.network).ok_or_else(|| Refusal::not_found("Network", self.network))?;
        if network.in_fabric.is_some() {
            return self.order(draft, requests, preferred);
        }
        let open: Vec<_> = network.subnets(fleet).into_iter().filter(|subnet| !subnet.closing).collect();
        let mut wishes = requests
            .iter()
            .map(|request| wish(fleet, network, &open, request))
            .collect::<Result<Vec<_>, _>>()?;
        if wishes.is_empty() {
            let (v4, v6): (Vec<_>, Vec<_>) =
                open.iter().partition(|subnet| subnet.settings.cidr.addr().is_ipv4());
            wishes = [v4, v6]
                .into_iter()
                .filter(|subnets| !subnets.is_empty())
                .map(|subnets| (subnets, None))
                .collect();
        }
        if wishes.is_empty() {
            return Err(Refusal::invalid(format!(
                "The network {} has no subnet. Add one.",
                quoted(&network.name)
            )));
        }

        let node = self.node(fleet);
        node.into_iter().for_each(|node| self.linger_on(node));
        let former = [preferred, &std::mem::take(&mut self.addresses)].concat();
        let is_in_stack = |node| {
            let instance = fleet.get::<Node>(node).and_then(|node| node.instance(fleet));
            stack.is_some() && instance.is_some_and(|instance| instance.stack == stack)
        };
        let network_id = self.network;
        // A group's members get their addresses in one commit.
        let is_new = |vif: &&Self| vif.id != self.id && fleet.get(vif.id).is_none();
        let siblings = Vec::from_iter(siblings.iter().chain(draft.written().filter(is_new)).cloned());
        let holder = |address| Self::holding(fleet, network_id, address).map(|vif| vif.id);
        let lingers_on = |address| Self::lingering_nodes(fleet, network_id, address);
        let named: Vec<_> = wishes.iter().filter_map(|(_, address)| *address).collect();
        for (subnets, wanted) in wishes {
            let is_free = |address: IpAddr| {
                let has_it = |vif: &Self| {
                    vif.network == self.network && vif.addresses.iter().any(|fixed| fixed.address == address)
                };
                holder(address).is_none_or(|holder| holder == self.id)
                    && !has_it(self)
                    && !siblings.iter().any(has_it)
            };
            let is_own = |address| holder(address) == Some(self.id);
            let may_name = |address| is_own(address) || lingers_on(address).all(is_in_stack);
            let kept = former.iter().copied().filter(|fixed| {
                subnets.iter().any(|subnet| subnet.id == fixed.subnet) && may_name(fixed.address)
            });
            // From a random start, so that conductors rarely race for one address.
            let skip = draft.new_id::<()>().uuid().as_u128();
            let fresh = subnets.iter().flat_map(|subnet| {
                subnet.settings.candidates(skip).map(|address| FixedAddress { subnet: subnet.id, address })
            });
            let fresh = fresh.filter(|fixed| lingers_on(fixed.address).next().is_none());
            let fixed = match (wanted, subnets.first()) {
                (Some(address), _) if !may_name(address) => {
                    return Err(Refusal::conflict(format!(
                        "A machine may still be using the address {address}. Choose another, or have that machine \
                         repaired or cleaned: GET /fleet/v1/vifs names its node."
                    )));
                }
                (Some(address), Some(subnet)) if is_free(address) => {
                    FixedAddress { subnet: subnet.id, address }
                }
                (Some(address), _) => {
                    return Err(Refusal::conflict(format!(
                        "The address {address} is taken. Choose another, or name none."
                    )));
                }
                (None, _) => kept
                    .chain(fresh)
                    .find(|fixed| is_free(fixed.address) && !named.contains(&fixed.address))
                    .ok_or_else(|| {
                        let message = format!(
                            "The network {} has no free address. Free one, or add a subnet.",
                            quoted(&network.name)
                        );
                        Refusal::conflict(message)
                    })?,
            };
            draft.depend_on(fixed.subnet);
            self.addresses.push(fixed);
        }
        node.into_iter().for_each(|node| self.trim_lingering(node.id));
        Ok(())
    }
}

/// The subnets that could answer a request, and the address if it names one.
fn wish<'a>(
    fleet: &Fleet,
    network: &Network,
    open: &[&'a Subnet],
    request: &AddressRequest,
) -> Result<(Vec<&'a Subnet>, Option<IpAddr>), Refusal> {
    let address = request.address;
    let named = request.subnet.as_deref().map(|ident| Subnet::find(fleet, ident)).transpose()?;
    let fits = |subnet: &&Subnet| {
        named.is_none_or(|named| named.id == subnet.id)
            && address.is_none_or(|address| {
                subnet.settings.has_host(address) && subnet.settings.gateway != Some(address)
            })
    };
    let subnets: Vec<_> = open.iter().copied().filter(fits).collect();
    if subnets.is_empty() {
        let what = address
            .map(|address| address.to_string())
            .or(named.map(|subnet| subnet.settings.cidr.to_string()));
        return Err(Refusal::invalid(format!(
            "The network {} cannot hand out {}: it has no such subnet, or that is its gateway.",
            quoted(&network.name),
            what.as_deref().unwrap_or("an address")
        )));
    }
    Ok((subnets, address))
}

//! Which of a node's ports and bonds carries each interface of an instance, and their links in `network_data.json`.

use std::collections::{BTreeMap, BTreeSet};

use ironlease_types::fabric::NetworkFacts;
use ironlease_types::{Id, Object};
use serde_json::{Value, json};

use crate::cache::Fleet;
use crate::records::{Instance, Network, Node, Port, Vif};

/// Those that can boot from the network first. One port stands for its whole group.
fn carriers<'a>(fleet: &'a Fleet, node: &Node) -> Vec<&'a Port> {
    let mut ports: Vec<_> = node.ports(fleet).collect();
    ports.sort_by_key(|port| (!port.settings.pxe_enabled, &port.settings.address));
    let mut groups = BTreeSet::new();
    ports.retain(|port| port.settings.group.is_none_or(|group| groups.insert(group)));
    ports
}

fn facts(fleet: &Fleet, network: Id<Network>) -> Option<&NetworkFacts> {
    fleet.get(network)?.in_fabric.as_ref()
}

/// The place among the node's [`carriers`] of an interface on each network, or `None` if the node cannot be on them all.
/// One on a network service's network has a carrier to itself, and the others share the rest in turn.
pub(crate) fn places(
    fleet: &Fleet,
    node: &Node,
    networks: impl Iterator<Item = Id<Network>>,
) -> Option<Vec<usize>> {
    let (ports, is_switched) = (carriers(fleet, node), node.settings.is_switched());
    let mut free = Vec::from_iter(0..ports.len());
    let mut take = |facts: &NetworkFacts| {
        let cabled_to = |place: usize| ports[place].settings.physical_network.as_ref();
        let physical = &facts.physical_networks;
        let fits = |place: &usize| {
            cabled_to(*place).is_none_or(|own| physical.is_empty() || physical.contains(own))
                && (!is_switched || ports[*place].settings.local_link_connection != Object::default())
        };
        let place = free.iter().copied().filter(fits).min_by_key(|&place| cabled_to(place).is_none())?;
        free.retain(|other| *other != place);
        (node.settings.uses_fabric() && (is_switched || !facts.is_switched)).then_some(place)
    };
    // Those that any cable can carry choose last.
    let mut choosers = Vec::from_iter(networks.map(|network| facts(fleet, network)).enumerate());
    choosers.sort_by_key(|(_, facts)| {
        facts.map(|it| (it.physical_networks.is_empty(), it.physical_networks.len()))
    });
    let taken = BTreeMap::from_iter(choosers.into_iter().map(|(index, facts)| (index, facts.map(&mut take))));
    let mut rest = (0..).map(|turn: usize| match ports.len() {
        0 => Some(turn),
        _ => turn.checked_rem(free.len()).map(|turn| free[turn]),
    });
    // A switch that the service programs leads nowhere else.
    taken.into_values().map(|taken| taken.unwrap_or_else(|| rest.next()?.filter(|_| !is_switched))).collect()
}

impl Instance {
    pub(super) fn places_on(&self, fleet: &Fleet, node: &Node) -> Option<Vec<usize>> {
        places(fleet, node, self.vifs(fleet).map(|vif| vif.network))
    }

    /// Each interface, with its place and its carrier. The node's ports may have changed since it was chosen.
    pub(super) fn carried<'a>(
        &'a self,
        fleet: &'a Fleet,
        node: &Node,
    ) -> Vec<(&'a Vif, usize, Option<&'a Port>)> {
        let (ports, places) = (carriers(fleet, node), self.places_on(fleet, node).unwrap_or_default());
        let placed = |(index, vif)| {
            let place = places.get(index).copied().unwrap_or(index);
            (vif, place, ports.get(place).copied())
        };
        self.vifs(fleet).enumerate().map(placed).collect()
    }
}

/// The link named `id`, after those that it bonds.
pub(super) fn of(fleet: &Fleet, id: &str, carrier: Option<&Port>, vif: &Vif) -> Vec<Value> {
    let address = carrier.map_or(&vif.mac_address, |port| &port.settings.address);
    let mut link = json!({"id": id, "type": "phy", "ethernet_mac_address": address, "vif_id": vif.id});
    let mtu = facts(fleet, vif.network).and_then(|facts| facts.mtu);
    mtu.into_iter().for_each(|mtu| link["mtu"] = mtu.into());
    let Some(group) = carrier.and_then(|port| fleet.get(port.settings.group?)) else { return vec![link] };
    let member = |(index, port): (usize, &Port)| json!({"id": format!("{id}-{index}"), "type": "phy", "ethernet_mac_address": port.settings.address});
    let mut links: Vec<_> = group.ports(fleet).enumerate().map(member).collect();
    mtu.into_iter().for_each(|mtu| links.iter_mut().for_each(|member| member["mtu"] = mtu.into()));
    // Such as miimon and xmit_hash_policy.
    for (option, value) in group.settings.properties.to_map() {
        link[format!("bond_{}", option.trim_start_matches("bond_"))] = value;
    }
    link["type"] = "bond".into();
    link["bond_mode"] = group.settings.mode.clone().into();
    link["bond_links"] = links.iter().map(|link| link["id"].clone()).collect();
    link["ethernet_mac_address"] = json!(group.bond_address(fleet));
    links.push(link);
    links
}

//! The links of `network_data.json`: a node's ports, and the bonds that its port groups stand for.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cache::Fleet;
use crate::records::{Node, Port, Vif};

/// Those that can boot from the network first. One port stands for its whole group.
pub(super) fn carriers<'a>(fleet: &'a Fleet, node: &Node) -> Vec<&'a Port> {
    let mut ports: Vec<_> = node.ports(fleet).collect();
    ports.sort_by_key(|port| (!port.settings.pxe_enabled, &port.settings.address));
    let mut groups = BTreeSet::new();
    ports.retain(|port| port.settings.group.is_none_or(|group| groups.insert(group)));
    ports
}

/// The link named `id`, after those that it bonds.
pub(super) fn of(fleet: &Fleet, id: &str, carrier: Option<&Port>, vif: &Vif) -> Vec<Value> {
    let address = carrier.map_or(&vif.mac_address, |port| &port.settings.address);
    let mut link = json!({"id": id, "type": "phy", "ethernet_mac_address": address, "vif_id": vif.id});
    let Some(group) = carrier.and_then(|port| fleet.get(port.settings.group?)) else { return vec![link] };
    let member = |(index, port): (usize, &Port)| json!({"id": format!("{id}-{index}"), "type": "phy", "ethernet_mac_address": port.settings.address});
    let mut links: Vec<_> = group.ports(fleet).enumerate().map(member).collect();
    // Such as miimon and xmit_hash_policy.
    for (option, value) in group.settings.properties.to_map() {
        link[format!("bond_{}", option.trim_start_matches("bond_"))] = value;
    }
    link["type"] = "bond".into();
    link["bond_mode"] = group.settings.mode.clone().into();
    link["bond_links"] = links.iter().map(|link| link["id"].clone()).collect();
    link["ethernet_mac_address"] = group.settings.address.as_ref().unwrap_or(address).clone().into();
    links.push(link);
    links
}

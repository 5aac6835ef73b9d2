//! Checks OpenStack's `network_data.json`, so that a typing error is refused and does not strand a ramdisk.

mod delivery;
mod translate;

use std::net::IpAddr;

use ironlease_types::names::normalize_mac;
use ironlease_types::{Object, Refusal};
use serde_json::Value;

const LINK_TYPES: [&str; 9] = ["bridge", "dvs", "hw_veb", "hyperv", "ovs", "tap", "vhostuser", "vif", "phy"];
const NETWORK_TYPES: [&str; 5] = ["ipv4", "ipv4_dhcp", "ipv6", "ipv6_dhcp", "ipv6_slaac"];

/// The keys that an entry of a list must have. `None` if its type is unknown.
fn required(list: &str, entry_type: &str) -> Option<&'static [&'static str]> {
    Some(match (list, entry_type) {
        ("links", "bond") => &["id", "ethernet_mac_address", "bond_mode", "bond_links"],
        ("links", "vlan") => &["id", "vlan_mac_address", "vlan_link", "vlan_id"],
        ("links", other) if LINK_TYPES.contains(&other) => &["id", "ethernet_mac_address"],
        ("networks", other) if NETWORK_TYPES.contains(&other) => &["id", "link", "network_id"],
        ("services", "dns") => &["address"],
        ("routes", _) => &["network", "netmask", "gateway"],
        _ => return None,
    })
}

fn is_valid(key: &str, value: &Value) -> bool {
    let text = value.as_str();
    match key {
        "ethernet_mac_address" | "vlan_mac_address" => text.is_some_and(|text| normalize_mac(text).is_ok()),
        "ip_address" | "netmask" | "network" | "gateway" | "address" => {
            text.and_then(|text| text.split('/').next()).is_some_and(|text| text.parse::<IpAddr>().is_ok())
        }
        "id" | "link" | "network_id" | "vlan_link" | "bond_mode" => text.is_some(),
        "vlan_id" => value.is_u64(),
        "mtu" => value.is_null() || value.as_u64().is_some_and(|mtu| (1..=65535).contains(&mtu)),
        "bond_links" => value.as_array().is_some_and(|links| links.iter().all(Value::is_string)),
        _ => true,
    }
}

fn check_list(within: &str, list: &str, entries: &Value) -> Result<(), String> {
    let entries = entries.as_array().ok_or_else(|| format!("{within}.{list} must be a list"))?;
    for (index, entry) in entries.iter().enumerate() {
        let place = format!("{within}.{list}[{index}]");
        let fields = entry.as_object().ok_or_else(|| format!("{place} must be an object"))?;
        let required = required(list, entry["type"].as_str().unwrap_or_default())
            .ok_or_else(|| format!("{place} has no type, or an unknown one"))?;
        if let Some(key) = required.iter().find(|key| !fields.contains_key(**key)) {
            return Err(format!("{place} needs {key}"));
        }
        if let Some((key, _)) = fields.iter().find(|(key, value)| !is_valid(key, value)) {
            return Err(format!("{place}.{key} is malformed"));
        }
        for inner in ["routes", "services"] {
            fields.get(inner).map_or(Ok(()), |entries| check_list(&place, inner, entries))?;
        }
    }
    Ok(())
}

pub(super) fn check(data: &Object) -> Result<(), Refusal> {
    let data = data.to_map();
    if data.is_empty() {
        return Ok(());
    }
    ["links", "networks", "services"]
        .into_iter()
        .try_for_each(|list| check_list("network_data", list, data.get(list).unwrap_or(&Value::Null)))
        .map_err(|why| Refusal::invalid(format!("{why}. Follow the form of OpenStack's network_data.json.")))
}

//! `local_link_connection`: the switch port that a port's cable leads to.

use ironlease_types::names::{normalize_mac, quoted};
use ironlease_types::{Object, Refusal};

const FIELD: &str = "local_link_connection";
const KEYS: [&str; 7] = [
    "port_id",
    "switch_id",
    "switch_info",
    "hostname",
    "network_type",
    "vtep-logical-switch",
    "vtep-physical-switch",
];

pub(super) fn normalized(link: &Object, is_smartnic: bool) -> Result<Object, Refusal> {
    let refuse = |why: &str| Err(Refusal::invalid(format!("{FIELD} {why}.")));
    let mut link = link.to_map();
    if let Some((key, _)) =
        link.iter().find(|(key, value)| !KEYS.contains(&key.as_str()) || !value.is_string())
    {
        return refuse(&format!("has '{}', and takes only strings under {}", quoted(key), KEYS.join(", ")));
    }
    let text = |key| link.get(key).and_then(|value| value.as_str());
    let has = |keys: &[&str]| keys.iter().all(|key| link.contains_key(*key));
    let names_host = has(&["port_id", "hostname"]);
    let names_switch =
        has(&["port_id", "switch_id"]) || has(&["port_id", "vtep-logical-switch", "vtep-physical-switch"]);
    match text("network_type") {
        _ if is_smartnic && !names_host => return refuse("of a Smart NIC needs port_id and hostname"),
        Some("unmanaged") => {}
        None | Some("managed") if names_host || names_switch || link.is_empty() => {}
        None | Some("managed") => {
            return refuse("needs port_id with switch_id or hostname, unless it is unmanaged");
        }
        Some(_) => return refuse("has a network_type other than managed and unmanaged"),
    }
    if let Some(switch) = text("switch_id") {
        let is_datapath = switch.len() == 16 && switch.chars().all(|c| c.is_ascii_hexdigit());
        let Ok(switch) = (if is_datapath { Ok(switch.to_ascii_lowercase()) } else { normalize_mac(switch) })
        else {
            return refuse("has a switch_id that is neither a MAC address nor an OpenFlow datapath ID");
        };
        link.insert("switch_id".into(), switch.into());
    }
    Object::new(FIELD, &link)
}

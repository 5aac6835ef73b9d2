//! From an inventory to properties and ports.

use ironlease_types::json::items;
use ironlease_types::names::normalize_mac;
use ironlease_types::{Cause, Evidence, Object};
use serde_json::Value;

use super::Inspected;
use crate::decisions::port::{self, MAX_PORTS_PER_NODE};
use crate::records::{FoundPort, Node, Port, PortSettings, Tag, capabilities};
use crate::transaction::Draft;

/// Each takes three writes, and a transaction has room for 64.
const PORTS_ADDED_AT_ONCE: usize = 8;
/// Smaller ones are not taken for the root disk.
const LEAST_ROOT_DISK_BYTES: u64 = 4 << 30;
/// Linux's drivers for the USB link between a machine and its BMC.
const BMC_LINK_DRIVERS: [&str; 5] = ["cdc_eem", "cdc_ether", "cdc_ncm", "cdc_subset", "rndis_host"];

/// The one that the machine booted from comes first, and is the only one enabled for that if it is known.
pub(crate) fn found_ports(inventory: &Value) -> Vec<FoundPort> {
    // BOOTIF starts with a hardware type.
    let booted = inventory["boot"]["pxe_interface"].as_str().and_then(|address| {
        normalize_mac(address).or_else(|_| normalize_mac(address.trim_start_matches("01-"))).ok()
    });
    let addresses = items(&inventory["interfaces"]).filter_map(|interface| {
        let address = normalize_mac(interface["mac_address"].as_str()?).ok()?;
        let leads_to_bmc =
            interface["driver"].as_str().is_some_and(|driver| BMC_LINK_DRIVERS.contains(&driver));
        (!leads_to_bmc || booted.as_ref() == Some(&address)).then_some(address)
    });
    let mut ports: Vec<_> = addresses
        .filter(|address| address != "00:00:00:00:00:00")
        .map(|address| FoundPort {
            pxe_enabled: booted.as_ref().is_none_or(|booted| *booted == address),
            address,
        })
        .collect();
    ports.sort_by(|a, b| (!a.pxe_enabled, &a.address).cmp(&(!b.pxe_enabled, &b.address)));
    ports.dedup();
    ports.truncate(MAX_PORTS_PER_NODE);
    ports
}

/// Leaves alone an address that any port has. Returns those that did not fit this commit.
pub(crate) fn add_ports(draft: &mut Draft, node: &Node, mut found: Vec<FoundPort>) -> Vec<FoundPort> {
    found.retain(|found| draft.fleet.table::<Port>().with("address", &found.address).is_none());
    found.truncate(MAX_PORTS_PER_NODE.saturating_sub(draft.fleet.count(&Tag::PortOf(node.id))));
    let left = found.split_off(found.len().min(PORTS_ADDED_AT_ONCE));
    for FoundPort { address, pxe_enabled } in found {
        // The address is valid and free, and the node has room.
        let settings = PortSettings { node: node.id, address, pxe_enabled, ..PortSettings::default() };
        let _ = port::create(draft, None, settings);
    }
    left
}

/// Adds Ironic's `all_interfaces`, from which Metal3 learns the interface that the machine booted from.
pub(super) fn list_interfaces(report: &mut Inspected) {
    let ports = found_ports(&report.inventory);
    let listed = items(&report.inventory["interfaces"]).filter_map(|interface| {
        let address = normalize_mac(interface["mac_address"].as_str()?).ok()?;
        let mut listed = interface.clone();
        listed["pxe_enabled"] = ports.iter().find(|port| port.address == address)?.pxe_enabled.into();
        Some((interface["name"].as_str()?.to_owned(), listed))
    });
    if let Some(data) = report.plugin_data.as_object_mut() {
        data.insert("all_interfaces".into(), Value::Object(listed.collect()));
    }
}

pub(super) fn fill_properties(node: &mut Node, report: &Inspected) -> Result<(), Evidence> {
    let inventory = &report.inventory;
    let mut properties = node.settings.properties.to_map();
    let sizes = || items(&inventory["disks"]).filter_map(|disk| disk["size"].as_u64());
    node.largest_disk_bytes = sizes().max().or(node.largest_disk_bytes);
    let root_disk = report.plugin_data["root_disk"]["size"].as_u64();
    let root_disk = root_disk
        .or_else(|| sizes().filter(|&size| size >= LEAST_ROOT_DISK_BYTES).min())
        .or_else(|| sizes().max());
    let memory = &inventory["memory"];
    // Zero stands for what was not seen.
    let known = |count: &Value| count.as_u64().filter(|count| *count > 0);
    let found: [(&str, Value); 5] = [
        ("cpu_arch", inventory["cpu"]["architecture"].as_str().into()),
        ("cpus", known(&inventory["cpu"]["count"]).into()),
        (
            "memory_mb",
            known(&memory["physical_mb"]).or(known(&memory["total"]).map(|bytes| bytes >> 20)).into(),
        ),
        // As in Ironic, one GiB is kept for the config drive.
        ("local_gb", root_disk.map(|bytes| (bytes >> 30).saturating_sub(1)).into()),
        (
            "vendor",
            inventory["system_vendor"]["manufacturer"].as_str().filter(|name| !name.is_empty()).into(),
        ),
    ];
    properties.extend(
        found.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.to_owned(), value)),
    );
    if let Some(mode @ ("uefi" | "bios")) = inventory["boot"]["current_boot_mode"].as_str()
        && let Some(mut offered) =
            capabilities(properties.get("capabilities")).filter(|offered| !offered.contains_key("boot_mode"))
    {
        offered.insert("boot_mode".into(), mode.into());
        let pairs =
            offered.iter().map(|(key, value)| format!("{key}:{}", value.to_string().trim_matches('"')));
        properties.insert("capabilities".into(), pairs.collect::<Vec<_>>().join(",").into());
    }
    let properties = Object::new("properties", &properties);
    node.settings.properties =
        properties.map_err(|refusal| Evidence::new(Cause::Unsupported, refusal.message))?;
    Ok(())
}

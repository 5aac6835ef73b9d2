//! A machine's GPUs, and the traits that they give its node.

use std::collections::BTreeSet;

use ironlease_types::json::items;
use ironlease_types::names::check_traits;
use serde_json::Value;

use super::{Inspected, Inspector};
use crate::records::Node;

const TRAIT: &str = "CUSTOM_GPU";
/// By PCI vendor, with the classes in which its devices are GPUs and no console's chip: VGA, 3D, another display, or an
/// accelerator.
const MAKERS: [(&str, &str, &[&str]); 3] = [
    ("10de", "NVIDIA", &["0300", "0302"]),
    ("1002", "AMD", &["0300", "0302", "0380", "1200"]),
    ("8086", "INTEL", &["0380"]),
];
/// ATI's ES1000 and Rage XL, which drive the consoles of older servers.
const CONSOLE_CHIPS: [&str; 2] = ["515e", "4752"];

pub(super) struct Gpu {
    maker: Option<&'static str>,
    /// Its PCI device id.
    product: Option<String>,
}

fn of_pci(device: &Value) -> Option<Gpu> {
    let digits = |key: &str| Some(device[key].as_str()?.to_lowercase());
    let (vendor, class) = (digits("vendor_id")?, digits("class")?);
    let (_, maker, classes) = MAKERS.iter().find(|(id, ..)| *id == vendor)?;
    let product = digits("product_id").filter(|id| id.len() == 4 && u16::from_str_radix(id, 16).is_ok())?;
    let is_gpu = classes.iter().any(|start| class.starts_with(start)) && !CONSOLE_CHIPS.contains(&&*product);
    is_gpu.then(|| Gpu { maker: Some(maker), product: Some(product.to_uppercase()) })
}

impl Inspected {
    /// `None` if it lists nothing that would show one. ironic-python-agent lists PCI devices only with that collector.
    pub(super) fn gpus(&self) -> Option<Vec<Gpu>> {
        let devices = [&self.inventory, &self.plugin_data].map(|data| &data["pci_devices"]);
        let devices = devices.into_iter().find(|list| list.is_array());
        let by_pci = Vec::from_iter(devices.into_iter().flat_map(items).filter_map(of_pci));
        let named = |gpu: &Value| {
            let vendor = gpu["vendor"].as_str().unwrap_or_default().to_uppercase();
            Gpu {
                maker: MAKERS.iter().map(|(_, name, _)| *name).find(|name| vendor.contains(name)),
                product: None,
            }
        };
        let listed = Vec::from_iter(items(&self.inventory["gpus"]).map(named));
        if listed.len() > by_pci.len() { Some(listed) } else { devices.map(|_| by_pci) }
    }
}

/// Those that an earlier inspection gave go if an agent no longer finds their GPU. A BMC may just not list it.
pub(super) fn give_traits(node: &mut Node, report: &Inspected, by: Inspector) {
    let Some(gpus) = report.gpus() else { return };
    let names = |gpu: &Gpu| {
        let of_maker = gpu.maker.map(|maker| format!("{TRAIT}_{maker}"));
        let of_product =
            of_maker.as_ref().zip(gpu.product.as_ref()).map(|(maker, id)| format!("{maker}_{id}"));
        [Some(TRAIT.to_owned()), of_maker, of_product]
    };
    let mut found: BTreeSet<_> = gpus.iter().flat_map(names).flatten().collect();
    if by == Inspector::Bmc {
        found.extend(node.found_traits.intersection(&node.settings.traits).cloned());
    }
    let given = &node.settings.traits - &node.found_traits;
    let traits = &given | &found;
    if check_traits(&traits).is_ok() {
        (node.found_traits, node.settings.traits) = (&found - &given, traits);
    }
}

//! The ways in which a run's machines are deployed.

use serde_json::{Value, json};

use super::Plan;
use super::world::World;
use crate::rig::Switch;

/// Each machine has one. All but the first write a disk through the agent, and are cleaned by it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum DeployMethod {
    Ramdisk,
    DirectByMedia,
    DirectByIpxe,
    DirectByIpmi,
}

impl DeployMethod {
    /// Each method in turn, from a start that depends on the seed.
    pub fn of(plan: &Plan, machine: usize) -> Self {
        let all = <Self as strum::VariantArray>::VARIANTS;
        all[(plan.seed as usize % all.len() + machine) % all.len()]
    }

    pub(super) fn resource_class(self) -> &'static str {
        if self == Self::Ramdisk { "sim" } else { "direct" }
    }

    /// The field of `instance_info` that names the image, and the ending of such an image's name.
    pub(super) fn image_field(self) -> (&'static str, &'static str) {
        if self == Self::Ramdisk { ("boot_iso", "iso") } else { ("image_source", "img") }
    }

    pub(super) fn boots_by_ipxe(self) -> bool {
        matches!(self, Self::DirectByIpxe | Self::DirectByIpmi)
    }

    /// The node to enrol for a machine.
    pub(super) fn node(self, plan: &Plan, world: &impl World, machine: usize) -> Value {
        let (sim, url) = world.sim();
        let (driver, mut info) = match self {
            Self::DirectByIpmi => ("ipmi", world.ipmi_driver_info(machine)),
            _ => ("redfish", sim.driver_info(url, machine)),
        };
        let has_agent = self != Self::Ramdisk;
        let files = [("iso", "iso"), ("kernel", "kernel"), ("ramdisk", "initramfs")];
        let file = |(key, ending)| (format!("deploy_{key}"), format!("{url}/images/agent.{ending}").into());
        info.extend(files.into_iter().filter(|_| has_agent).map(file));
        let mut node = json!({
            "name": sim.machine(machine).name, "driver": driver, "driver_info": info,
            "resource_class": self.resource_class(),
            "automated_clean": has_agent && plan.switched_off != Some(Switch::Cleaning),
        });
        if self.boots_by_ipxe() {
            node["boot_interface"] = "ipxe".into();
        }
        node
    }
}

//! The operator's choices that decisions depend on.

use std::collections::BTreeMap;
use std::time::Duration;

use strum::{Display, EnumString};

use crate::{Architecture, BootCheck, ImageUrl};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum QuarantineOn {
    /// Only a host's own fault holds it.
    Host,
    /// Every failed deploy holds its node.
    Any,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub quarantine_on: QuarantineOn,
    /// Automation holds at most `max(min_nodes, max_share x nodes)` nodes of a conductor group.
    pub max_share: f64,
    pub min_nodes: usize,
    /// How long a node that the cap spared stays out of placement.
    pub cool_off: Duration,
    /// How long a suspected fault holds its node. It must outlast the attempts that settle it.
    pub suspect_for: Duration,
    /// A node's ticket needs a person if it is this many within `relapse_window`.
    pub relapse_limit: usize,
    pub relapse_window: Duration,
    /// On how many nodes of a conductor group the harmless remedies are tried at a time. Zero turns them off.
    pub remedies_at_once: usize,
    /// The node properties that instances can be spread over.
    pub failure_domains: Vec<String>,
    /// For a stack's servers that name no network, if it exists.
    pub default_network: String,
    pub provisioning: Provisioning,
}

/// The defaults of provisioning. For nodes and requests that do not say otherwise.
#[derive(Clone, Debug, Default)]
pub struct Provisioning {
    pub agent_iso: Option<ImageUrl>,
    pub agent_kernel: Option<ImageUrl>,
    pub agent_ramdisk: Option<ImageUrl>,
    /// These come before the three above.
    pub agent_iso_by_arch: BTreeMap<Architecture, ImageUrl>,
    /// Each kernel with its ramdisk.
    pub agent_kernel_by_arch: BTreeMap<Architecture, (ImageUrl, ImageUrl)>,
    pub agent_parameters: String,
    pub idle_agents: IdleAgents,
    pub automated_clean: bool,
    /// By step name, in place of the agent's own.
    pub clean_priorities: BTreeMap<String, u32>,
    pub secure_erase: crate::agent::SecureErase,
    pub boot_check: BootCheck,
    /// Whether an image can be named by its id in an image service.
    pub has_image_service: bool,
    /// Whether there is a network service, for the network interfaces that need one.
    pub has_fabric: bool,
    /// Whether the project that a deploy names becomes the node's lessee until the undeploy.
    pub leases_to_tenant: bool,
}

/// How long an agent stays up after an inspection or a cleaning.
#[derive(Clone, Copy, Debug)]
pub struct IdleAgents {
    pub stay_for: Duration,
    /// It stays until the next operation, however late that comes.
    pub fast_track: bool,
}

impl Default for IdleAgents {
    fn default() -> Self {
        Self { stay_for: Duration::from_mins(15), fast_track: false }
    }
}

impl Provisioning {
    pub fn has_agents_by_arch(&self) -> bool {
        !(self.agent_iso_by_arch.is_empty() && self.agent_kernel_by_arch.is_empty())
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            quarantine_on: QuarantineOn::Host,
            max_share: 0.1,
            min_nodes: 5,
            cool_off: Duration::from_mins(10),
            suspect_for: Duration::from_hours(2),
            relapse_limit: 3,
            relapse_window: Duration::from_hours(24),
            remedies_at_once: 5,
            failure_domains: ["rack", "row", "room", "zone", "pdu"].map(String::from).into(),
            default_network: "private".into(),
            provisioning: Provisioning { automated_clean: true, ..Provisioning::default() },
        }
    }
}

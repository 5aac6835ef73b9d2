//! A command for an agent, in no protocol's words. Sending it twice is the same as sending it once: the
//! driver first looks whether the agent already has it.

mod burn_in;
mod error;
pub mod network;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::burn_in::{BurnIn, MAX_BURN_IN};
pub use self::error::{Error, ErrorKind, Result};
use crate::{CheckedImage, ConfigDrive, DriverStep, ImageSource, Object, Phase, Sealed};

/// A hard disk's inner tracks take twice this, and ironic-python-agent writes each disk twice.
const SLOWEST_ERASE_BYTES_PER_SEC: u64 = 50_000_000;
/// A machine that claims more is waited for no longer.
const MAX_DISK_BYTES: u64 = 1 << 48;
/// bcrypt reads no further.
const MAX_RESCUE_PASSWORD_BYTES: usize = 72;

/// Refuses a password that could not be typed at an SSH prompt, or not be checked in full.
pub fn check_rescue_password(password: &str) -> std::result::Result<(), String> {
    if password.trim().is_empty()
        || password.len() > MAX_RESCUE_PASSWORD_BYTES
        || password.chars().any(char::is_control)
    {
        return Err(format!(
            "A rescue needs a rescue_password that is not empty, has at most {MAX_RESCUE_PASSWORD_BYTES} bytes, \
             and has no line break or other control character."
        ));
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub address: Address,
    pub token: Sealed,
    pub commands_settled: usize,
    pub node: CalledNode,
    pub ports: Vec<CalledPort>,
    pub versions: Value,
    pub request: Request,
    /// Of the machine's largest disk, if that is known.
    pub disk_bytes: Option<u64>,
}

impl Call {
    /// How long the command may run. An erase may have to overwrite every disk, all at once.
    pub fn time_allowed(&self, usual: Duration) -> Duration {
        let Request::RunStep(_, DriverStep { step, .. }) = &self.request else { return usual };
        let bytes = self.disk_bytes.unwrap_or_default().min(MAX_DISK_BYTES);
        let overwrite = Duration::from_secs(bytes / SLOWEST_ERASE_BYTES_PER_SEC);
        match step.parse::<BurnIn>() {
            Ok(burn_in) => usual + burn_in.longest(&self.node.driver_info.to_map().into(), overwrite),
            Err(_) if step == "erase_devices" => usual.max(overwrite),
            Err(_) => usual,
        }
    }
}

/// Which of a disk's own erases an agent may use, and what it does when one fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SecureErase {
    pub nvme: bool,
    pub ata: bool,
    pub overwrites_on_failure: bool,
}

impl Default for SecureErase {
    fn default() -> Self {
        Self { nvme: true, ata: true, overwrites_on_failure: false }
    }
}

/// What an agent's steps may know of their node. It has no secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CalledNode {
    pub uuid: uuid::Uuid,
    pub name: Option<String>,
    pub driver: &'static str,
    pub driver_info: Object,
    pub instance_info: Object,
    pub instance_uuid: Option<uuid::Uuid>,
    pub properties: Object,
    pub extra: Object,
    pub traits: std::collections::BTreeSet<String>,
    pub raid_config: Object,
    pub target_raid_config: Object,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CalledPort {
    pub uuid: uuid::Uuid,
    pub address: String,
    pub pxe_enabled: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    ListSteps(Phase),
    RunStep(Phase, DriverStep),
    WriteImage(Box<DiskImage>, Option<ConfigDrive>),
    InstallBootloader,
    SyncDisks,
    /// With the tenant's own network, which only ironlease-agent takes.
    FinishRescue(Sealed, Option<network::Network>),
    /// With the secrets that the logs may hold, and that must be taken out of them.
    CollectLogs(Vec<Sealed>),
    /// The root disk, compressed, into the image store under this name.
    CaptureDisk(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct DiskImage {
    pub node: uuid::Uuid,
    /// The agent tries each in turn.
    pub urls: Vec<Sealed>,
    pub checked: CheckedImage,
    /// `None` for a snapshot's.
    pub source: Option<ImageSource>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub commands_settled: usize,
    pub catalogue: Option<Catalogue>,
    pub log: Option<String>,
    /// Of its largest disk. ironlease-agent tells that with its steps.
    pub disk_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub url: String,
    /// In PEM, if the agent made its own.
    pub certificate: Option<String>,
    pub version: Option<String>,
}

/// The steps that an agent advertises for one phase.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalogue {
    pub steps: Vec<Advertised>,
    /// Of its hardware managers. It refuses a step once they have changed.
    pub versions: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Advertised {
    pub step: DriverStep,
    pub required_args: Vec<String>,
    /// The machine must be started again after it.
    pub reboots: bool,
    pub abortable: bool,
}

impl Catalogue {
    pub fn find(&self, wanted: &DriverStep) -> Option<&Advertised> {
        self.steps.iter().find(|advertised| advertised.step.is_same_as(wanted))
    }
}

//! A command for an agent, in no protocol's words. Sending it twice is the same as sending it once: the
//! driver first looks whether the agent already has it.

mod error;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::error::{Error, ErrorKind, Result};
use crate::{CheckedImage, ConfigDrive, DriverStep, ImageSource, Object, Phase, Sealed};

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub address: Address,
    pub token: Sealed,
    pub commands_settled: usize,
    pub node: CalledNode,
    pub ports: Vec<CalledPort>,
    pub versions: Value,
    pub request: Request,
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
    FinishRescue(Sealed),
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

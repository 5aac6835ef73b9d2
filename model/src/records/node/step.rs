//! The steps of a node's operations.

use std::net::SocketAddr;

use ironlease_types::hardware::{BootDevice, BootMode, Job, Management};
use ironlease_types::{DriverStep, Sealed};
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::records::Location;

/// Each can be run again without harm. A restart cannot, so a reboot is off and on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Step {
    CheckImage,
    CheckFirmware(Box<Location>),
    CheckBmc,
    PowerOff,
    SoftPowerOff,
    PowerOn,
    FindMediaDrive,
    InsertMedia,
    EjectMedia,
    InsertConfigDrive,
    EjectConfigDrive,
    CaptureDisk,
    RestoreDisk,
    SetBootDevice {
        device: BootDevice,
        persistent: bool,
    },
    SetBootMode(BootMode),
    AwaitBoot,
    Manage(Management),
    /// Stands for the steps that submit it and see it through.
    Job(Job),
    ListTasks,
    SubmitJob,
    AwaitJob,
    Pause {
        secs: u32,
    },
    /// Until the verb `unhold`.
    Hold,
    /// Stands for the steps that carry it out.
    Run(DriverStep),
    /// Stands for the steps that boot an agent, unless one is running.
    NeedAgent,
    /// Stands for the steps that start the tenant's system.
    StartTenant,
    /// Inserts the medium that the conductors serve.
    InsertBootMedium,
    AwaitAgent,
    AwaitInventory,
    ListAgentSteps,
    AgentStep,
    WriteImage,
    InstallBootloader,
    SyncDisks,
    FinishRescue(Sealed),
    /// From here on its token opens nothing.
    DropAgent,
    /// Asks the tenant's system to shut down, and goes on if it does not.
    TryShutDown,
    Inspect,
    /// Only so that a machine which boots from the network is known by its addresses.
    FindPorts,
    /// Those that did not fit the commit before.
    AddPorts(Vec<FoundPort>),
    AwaitPhoneHome,
    AwaitPort(SocketAddr),
    CollectLogs,
    ReadEventLog,
    Judge,
}

impl Step {
    pub(crate) const SHUT_DOWN: [Self; 2] = [Self::PowerOff, Self::EjectMedia];
    pub(crate) const BACK_TO_TENANT: [Self; 2] = [Self::DropAgent, Self::StartTenant];
    pub(crate) const BOOT_FROM_CD: Self = Self::SetBootDevice { device: BootDevice::Cdrom, persistent: true };

    /// Whether the node shows a waiting state during it.
    pub(crate) fn waits(&self) -> bool {
        use Step::*;
        matches!(
            self,
            AwaitAgent
                | AwaitInventory
                | AgentStep
                | WriteImage
                | AwaitJob
                | Pause { .. }
                | AwaitPhoneHome
                | AwaitPort(_)
        )
    }

    /// Whether the operation goes on as if it had succeeded when it fails.
    pub(crate) fn is_optional(&self) -> bool {
        matches!(self, Self::TryShutDown | Self::FindPorts | Self::CollectLogs | Self::ReadEventLog)
    }

    /// Whether a fake machine, which has no BMC and no agent, takes it too.
    pub(crate) fn applies_to_fakes(&self) -> bool {
        matches!(self, Self::CaptureDisk | Self::RestoreDisk | Self::Run(_))
    }

    /// Whether it can be the first of an operation to do a tenant harm.
    pub(crate) fn disturbs_machine(&self) -> bool {
        use Step::*;
        matches!(self, PowerOff | SoftPowerOff | TryShutDown | SubmitJob | Manage(_) | SetBootDevice { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundPort {
    pub(crate) address: String,
    pub(crate) pxe_enabled: bool,
}

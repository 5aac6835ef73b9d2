//! The steps of a node's operations.

use std::net::SocketAddr;

use ironlease_types::hardware::{BootDevice, BootMode, Job, Management};
use ironlease_types::{DriverStep, Sealed};
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::records::Location;

/// One small part of an operation. Each can be run again without harm. A restart cannot, so a reboot is off and on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Step {
    CheckImage,
    CheckFirmware(Box<Location>),
    CheckBmc,
    ResetBmc,
    PowerOff,
    SoftPowerOff,
    PowerOn,
    /// Has the network service do what the node's `wiring` says.
    Connect,
    FindMediaDrive,
    InsertMedia,
    /// The ISO of a deploy that failed, for a check.
    InsertIso(Box<Location>),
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

/// What sets a step apart. Most steps have none of these.
#[derive(Default)]
pub(crate) struct StepTraits {
    /// The node shows a waiting state during it.
    pub waits: bool,
    /// The operation goes on if it fails.
    pub is_optional: bool,
    /// It can be the first of an operation to do a tenant harm.
    pub disturbs_machine: bool,
    /// It stops or replaces the system that the machine runs, or stands for steps that may.
    pub ends_running_system: bool,
    /// A node with no machine takes it too.
    pub needs_no_machine: bool,
}

impl Step {
    pub(crate) const SHUT_DOWN: [Self; 2] = [Self::PowerOff, Self::EjectMedia];
    pub(crate) const BACK_TO_TENANT: [Self; 2] = [Self::DropAgent, Self::StartTenant];
    pub(crate) const BOOT_FROM_CD: Self = Self::SetBootDevice { device: BootDevice::Cdrom, persistent: true };

    /// The oldest format that has the step of this name.
    pub(crate) fn format_of(name: &str) -> u32 {
        match name {
            "check_firmware" => 2,
            "reset_bmc" | "insert_iso" => 3,
            "connect" => 5,
            _ => 1,
        }
    }

    /// It changes only what the machine will find at its next start.
    pub(crate) fn prepares_boot(&self) -> bool {
        use Step::*;
        matches!(
            self,
            InsertMedia
                | InsertBootMedium
                | InsertConfigDrive
                | EjectMedia
                | EjectConfigDrive
                | SetBootDevice { .. }
        )
    }

    #[rustfmt::skip]
    pub(crate) fn traits(&self) -> StepTraits {
        use Step::*;
        let none = StepTraits::default();
        match self {
            AwaitAgent | AwaitInventory | AgentStep | WriteImage | AwaitJob | Pause { .. } | AwaitPhoneHome
            | AwaitPort(_) => StepTraits { waits: true, ..none },
            FindPorts | CollectLogs | ReadEventLog => StepTraits { is_optional: true, ..none },
            TryShutDown | ResetBmc => StepTraits { is_optional: true, disturbs_machine: true, ..none },
            CheckImage | StartTenant => StepTraits { ends_running_system: true, ..none },
            PowerOff => StepTraits { disturbs_machine: true, ends_running_system: true, ..none },
            SoftPowerOff | SubmitJob | Manage(_) | SetBootDevice { .. } => {
                StepTraits { disturbs_machine: true, ..none }
            }
            CaptureDisk => StepTraits { needs_no_machine: true, ..none },
            RestoreDisk | Run(_) => StepTraits { needs_no_machine: true, ends_running_system: true, ..none },
            CheckFirmware(_) | CheckBmc | PowerOn | Connect | FindMediaDrive | InsertMedia | EjectMedia
            | InsertConfigDrive | EjectConfigDrive | SetBootMode(_) | AwaitBoot | Job(_) | ListTasks | Hold
            | NeedAgent | InsertBootMedium | ListAgentSteps | InstallBootloader | SyncDisks
            | FinishRescue(_) | InsertIso(_) | DropAgent | Inspect | AddPorts(_) | Judge => none,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundPort {
    pub(crate) address: String,
    pub(crate) pxe_enabled: bool,
}

//! What can be asked of a machine, in words that no one BMC protocol owns.

mod address;
mod driver;
mod interface;
mod job;
mod machine;
mod management;
mod vendor;

pub use self::address::*;
pub use self::driver::*;
pub use self::interface::*;
pub use self::job::*;
pub use self::machine::*;
pub use self::management::*;
pub use self::vendor::*;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, EnumIter, EnumString};

use crate::{ImageUrl, Sealed};

/// How many of a BMC's latest events are read.
pub const MAX_EVENT_LOG_ENTRIES: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
pub enum Power {
    #[serde(rename = "power on")]
    #[strum(serialize = "power on")]
    On,
    #[serde(rename = "power off")]
    #[strum(serialize = "power off")]
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BootDevice {
    Pxe,
    Disk,
    Cdrom,
    Bios,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumIter,
    EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BootMode {
    Bios,
    Uefi,
}

/// How to reach one machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Bmc {
    pub driver: Driver,
    pub driver_info: crate::Guarded,
    /// A BMC that shows another machine is sent no command.
    pub machine: Option<Machine>,
    /// The [`Action::SetBootDevice`] that comes before each start, since the BMC does not keep its boot device.
    pub before_start: Option<Box<Action>>,
}

/// One thing to make true of a machine. Performing it twice is the same as performing it once: a
/// driver looks first, changes only what differs, and returns when it has seen the result.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Changes nothing. Proves that the BMC answers and accepts its login.
    ReadPower,
    SetPower(Power),
    /// Asks the operating system to shut down, and waits for the power to go off.
    SoftPowerOff,
    /// Leaves exactly this image in the virtual CD drive.
    InsertMedia(ImageUrl),
    /// Empties the virtual CD drive, and the config drive's slot.
    EjectMedia,
    /// Leaves exactly this image in the virtual USB stick or else floppy drive, never in the CD drive.
    InsertConfigDrive(ImageUrl),
    /// Changes nothing. Proves that there is a virtual CD drive.
    FindMediaDrive,
    /// Changes nothing. Proves that there is a slot for a config drive.
    FindConfigDrive,
    /// Empties only the config drive's slot. A machine that has none succeeds.
    EjectConfigDrive,
    /// Fills `Observation::forgets_boot_device`.
    SetBootDevice {
        device: BootDevice,
        persistent: bool,
        /// The machine's boot mode, if that is known. IPMI must state it with every device.
        mode: Option<BootMode>,
    },
    /// Fills `Observation::staged` if the machine must start to apply it.
    SetBootMode(BootMode),
    /// Watches the machine start an operating system, as far as its BMC shows that. Fills `Observation::has_booted`.
    AwaitBoot,
    /// Restarts the BMC, unless that has other machines too. It does not wait for it to come back.
    ResetBmc,
    /// Changes nothing. Fills `Observation::inventory`.
    Inspect,
    /// Changes nothing. Fills `Observation::event_log`.
    ReadEventLog,
    /// Changes nothing. Fills `Observation::listed`.
    List(Listing),
    Manage(Management),
    /// Changes nothing. Fills `Observation::tasks`, if the BMC can list them.
    ListTasks,
    /// Fills `Observation::submitted`. A task that is not among `earlier_tasks` is this job's, and is adopted.
    SubmitJob {
        job: Job,
        earlier_tasks: Option<Vec<String>>,
        /// It may have been submitted already. If the BMC cannot show whether it was, the answer is `JobInDoubt`.
        resumed: bool,
    },
    /// Waits until the job's task has ended or, without one, until its result shows. Fills `Observation::submitted`
    /// if an update is only staged.
    AwaitJob {
        job: Job,
        task: Option<String>,
        /// From `Submitted`.
        before: Readings,
    },
}

/// What a driver saw of a machine while it acted. `None` means that it did not see.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub machine: Option<Machine>,
    pub power: Option<Power>,
    pub boot_mode: Option<BootMode>,
    pub boot_override: Option<BootOverride>,
    /// Its BMC has a boot device that no [`BootDevice`] stands for.
    pub has_other_boot_device: bool,
    /// The boot device that was set must be set again before each start that it is meant for.
    pub forgets_boot_device: bool,
    pub staged: Option<StagedSetting>,
    pub has_booted: bool,
    pub vendor: Option<String>,
    pub serial_number: Option<String>,
    pub secure_boot: Option<bool>,
    /// Redfish's word: `OK`, `Warning` or `Critical`.
    pub health: Option<String>,
    /// What it shows of a critical state. Unset if it shows none, or if the power was not read.
    pub alarm: Option<String>,
    /// In ironic-python-agent's form.
    pub inventory: Option<Value>,
    /// The latest entries, a line each.
    pub event_log: Option<String>,
    pub listed: Option<Listed>,
    /// The URLs of the images in its virtual drives, if those were listed.
    pub media: Vec<Sealed>,
    pub tasks: Option<Vec<String>>,
    pub submitted: Option<Submitted>,
    /// The volumes that exist after a RAID job, as Ironic's `raid_config`.
    pub raid_config: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootOverride {
    pub device: BootDevice,
    pub persistent: bool,
}

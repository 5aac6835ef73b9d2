//! An operation under way, and the steps that each kind of operation takes.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::Node;
use crate::faults::{Ticket, Trial};
use crate::hardware::{BootDevice, BootMode, Driver, Job, Management, Power};
use crate::image::{Image, SavedDisk};
use crate::image_check::CheckedImage;
use crate::upload::Upload;
use crate::verdict::Evidence;
use crate::{Draft, Id, Timestamp, Unknown};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Work {
    pub id: Id<Work>,
    pub goal: Goal,
    pub started_at: Timestamp,
    /// The first is under way.
    pub steps: VecDeque<Step>,
    /// The request's own limit for each step's wait.
    pub timeout_secs: Option<u32>,
    /// What the check of a deploy's image found.
    pub image: Option<CheckedImage>,
    /// What a deploy writes to the disk before the machine starts.
    pub disk: Option<SavedDisk>,
    /// Names what a deploy boots, once the image has passed its check.
    pub trial: Option<Id<Trial>>,
    /// Once this is set, the remaining steps tidy up and judge.
    pub failure: Option<Evidence>,
    /// A conductor has reserved the node for it, so the next to do that takes over.
    pub claimed: bool,
    /// Its reservation was broken, and nobody has claimed it since.
    pub handed_over: bool,
    pub abort: bool,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Goal {
    Verify,
    Provide,
    Deploy,
    Undeploy,
    Power(Power),
    BootSettings,
    /// Checks that what the ticket reports has been mended.
    Repair {
        ticket: Id<Ticket>,
        note: Option<String>,
        returns_to_pool: bool,
    },
    /// Judges again a node that the quarantine cap spared.
    Recheck,
    /// Copies the disk of a running machine into the image store.
    Capture {
        image: Id<Image>,
        upload: Id<Upload>,
    },
}

impl Goal {
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// Whether deleting the tenant makes it pointless.
    pub(crate) fn serves_tenant(&self) -> bool {
        matches!(self, Self::Deploy | Self::Capture { .. })
    }
}

/// Each can be run again without harm. A restart cannot, so a reboot is off and on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Step {
    CheckImage,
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
    Pause {
        secs: u32,
    },
    Judge,
}

impl Step {
    pub(crate) const SHUT_DOWN: [Self; 2] = [Self::PowerOff, Self::EjectMedia];
    pub(crate) const BOOT_FROM_CD: Self = Self::SetBootDevice { device: BootDevice::Cdrom, persistent: true };

    /// The steps of a ramdisk deploy once its image has passed. The mode comes after the device
    /// because setting the device changes the mode on some BMCs.
    pub(super) fn boot(extras: impl IntoIterator<Item = Self>, mode: Option<BootMode>) -> VecDeque<Self> {
        let configure =
            [Self::PowerOff, Self::InsertMedia].into_iter().chain(extras).chain([Self::BOOT_FROM_CD]);
        configure.chain(mode.map(Self::SetBootMode)).chain([Self::PowerOn, Self::AwaitBoot]).collect()
    }
}

impl Node {
    pub(crate) fn start(&mut self, draft: &mut Draft, goal: Goal, steps: &[Step]) -> &mut Work {
        // As in Ironic, provisioning a fake node leaves its power alone.
        let is_fake = self.settings.driver == Driver::FakeHardware && !matches!(goal, Goal::Power(_));
        let is_needed = |step: &Step| !is_fake || matches!(step, Step::CaptureDisk | Step::RestoreDisk);
        self.work.insert(Box::new(Work {
            id: draft.new_id(),
            goal,
            started_at: draft.now,
            steps: steps.iter().filter(|step| is_needed(step)).cloned().collect(),
            timeout_secs: None,
            image: None,
            disk: None,
            trial: None,
            failure: None,
            claimed: false,
            handed_over: false,
            abort: false,
            unknown: Unknown::new(),
        }))
    }
}

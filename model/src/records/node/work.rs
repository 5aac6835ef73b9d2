//! An operation under way on a node.

use std::collections::VecDeque;

use ironlease_types::hardware::{BootOverride, Job, Power, Readings};
use ironlease_types::{
    Architecture, CheckedImage, DriverStep, Evidence, Id, ImageUrl, Phase, Sealed, Timestamp, Unknown,
    is_default,
};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::IntoStaticStr;

use super::{Custody, Stop};
use crate::records::{Image, Incarnation, SavedDisk, Step, Ticket, Trial, Upload};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
    /// Names all that its boot check depends on, if it has one.
    pub(crate) check_trial: Option<Id<Trial>>,
    /// Names its agent and the tenant's networks, while the one runs on the others.
    pub(crate) network_trial: Option<Id<Trial>>,
    /// The BMC has shown that the tenant's system started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_booted: bool,
    /// The agent's image could be fetched before the machine was touched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_agent_image: bool,
    /// What that image is for, if it showed.
    pub(crate) agent_architecture: Option<Architecture>,
    /// That image is ironlease-agent's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_own_agent: bool,
    /// Nothing was found that would keep the machine from starting its tenant's system.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_passed_boot_chain: bool,
    /// The conductors that the boot under way reads from. If one of them goes, it is begun again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) served_by: Vec<Id<Incarnation>>,
    /// The `public_url` that the system on the disk is to phone home to.
    pub(crate) home_url: Option<Box<str>>,
    /// Once this is set, the remaining steps tidy up and judge.
    pub failure: Option<Evidence>,
    #[serde(flatten)]
    pub custody: Custody,
    /// The conductor that last reserved it.
    pub(crate) holder: Option<Box<str>>,
    #[serde(flatten)]
    pub stop: Stop,
    /// A deploy's steps from its request and its templates, until its image has passed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) requested: Vec<DriverStep>,
    /// The clean, deploy or service step that the first `steps` carry out.
    pub running: Option<DriverStep>,
    /// The agent's own steps have yet to be added to these, by priority.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) takes_agent_steps: bool,
    pub(crate) job: Option<JobProgress>,
    /// It only dismisses an idle agent whose time is up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_dismissal: bool,
    /// It is a check that fails if the BMC shows a critical state.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) minds_alarm: bool,
    /// What a step has asked for, until the start that it is meant for.
    pub(crate) boot_device: Option<BootOverride>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) firmware: Vec<VerifiedFirmware>,
    /// Set by a takeover or a departure. The machine may have been sent to the conductor that is gone, so its next
    /// silence is not held against it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) owed_retry: bool,
    /// An agent has asked for its token again, so the answer that had it may have been lost. That earns one retry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) token_was_missed: bool,
    /// Set until the deployed system has phoned home with it.
    pub(crate) home_token: Option<Sealed>,
    /// The end of the serial console's output, as those who have had the console have handed it in.
    pub(crate) console: Option<Box<str>>,
    /// Some of that was handed in after the failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) console_is_whole: bool,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Goal {
    #[default]
    Verify,
    Provide,
    Deploy,
    Undeploy,
    Inspect,
    /// With steps that an operator chose.
    Clean,
    Adopt,
    Rescue,
    Unrescue,
    Service,
    Power(Power),
    BootSettings,
    /// Checks that what the ticket reports has been mended.
    Repair {
        ticket: Id<Ticket>,
        note: Option<String>,
        returns_to_pool: bool,
        /// It cleans the disks too, so that the ticket stays open if that fails.
        #[serde(default, skip_serializing_if = "is_default")]
        cleans: bool,
    },
    /// Checks a node that is cooling off, or tries the remedies on one that is held.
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

    pub fn phase(&self) -> Option<Phase> {
        match self {
            Self::Provide | Self::Clean | Self::Repair { .. } | Self::Recheck => Some(Phase::Clean),
            Self::Deploy => Some(Phase::Deploy),
            Self::Service => Some(Phase::Service),
            _ => None,
        }
    }

    /// Whether deleting the tenant makes it pointless.
    pub(crate) fn serves_tenant(&self) -> bool {
        matches!(self, Self::Deploy | Self::Capture { .. } | Self::Rescue | Self::Service)
    }
}

impl Work {
    /// Whether nobody has asked for it, so that it ends for any request.
    pub fn gives_way(&self) -> bool {
        self.is_dismissal || self.goal == Goal::Recheck
    }

    pub fn is_aborted(&self) -> bool {
        self.stop != Stop::NotAsked
    }

    /// Whether it has failed, and has tidied up.
    pub fn awaits_judgement(&self) -> bool {
        self.steps.front() == Some(&Step::Judge)
    }

    pub(crate) fn abort(&mut self) {
        if !self.is_aborted() {
            self.stop = Stop::Abort;
        }
    }

    pub(crate) fn ends_tenancy(&self) -> bool {
        matches!(self.goal, Goal::Undeploy | Goal::Repair { returns_to_pool: true, .. })
    }

    /// Puts `steps` before the others.
    pub(crate) fn insert(&mut self, steps: impl IntoIterator<Item = Step>) {
        let rest = std::mem::replace(&mut self.steps, steps.into_iter().collect());
        self.steps.extend(rest);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobProgress {
    pub(crate) job: Job,
    pub(crate) earlier_tasks: Option<Vec<String>>,
    /// A former owner may have submitted it.
    pub(crate) resumed: bool,
    pub(crate) task: Option<String>,
    #[serde(default, skip_serializing_if = "Readings::is_empty")]
    pub(crate) before: Readings,
}

/// A file that has passed its check. The conductors serve it until the operation ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VerifiedFirmware {
    pub(crate) url: Sealed,
    /// Such as `sha256:<hex>`.
    pub digest: String,
    /// Opens this file, and nothing else.
    pub secret: Sealed,
}

impl VerifiedFirmware {
    pub fn url(&self) -> Option<ImageUrl> {
        self.url.expose().parse().ok()
    }
}

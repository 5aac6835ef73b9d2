//! A managed machine.

mod choosers;
mod hold;
mod index;
mod intake;
mod netboot;
mod queries;
mod request;
mod settings;
mod states;
mod step;
mod wiring;
mod work;

pub use self::hold::*;
pub use self::intake::*;
pub(crate) use self::netboot::*;
pub use self::request::*;
pub use self::settings::*;
pub use self::states::*;
pub use self::step::*;
pub(crate) use self::wiring::*;
pub use self::work::*;

use std::collections::BTreeSet;

use ironlease_types::hardware::{BootMode, BootOverride, Machine, Power, StagedSetting};
use ironlease_types::{Id, Object, Sealed, State, Timestamp, Unknown, is_default};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

use super::{Allocation, Incarnation, Instance};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    pub id: Id<Node>,
    pub created_at: Timestamp,
    pub updated_at: Option<Timestamp>,
    pub settings: ParsedSettings,
    pub state: State,
    pub state_changed_at: Option<Timestamp>,
    pub work: Option<Box<Work>>,
    /// Of the last operation, or of the polls. The next request clears it.
    pub failure: Option<Box<Failure>>,

    /// Last seen.
    pub power: Option<Power>,
    /// Last set or, while it is observed, what its record said before.
    pub intended_power: Option<Power>,
    pub boot_mode: Option<BootMode>,
    /// The boot device that was last set, if its BMC must be told it again before each start.
    pub forgotten_boot: Option<BootOverride>,
    /// What its BMC holds until the next start.
    pub(crate) staged: Option<StagedSetting>,
    pub vendor: Option<String>,
    pub serial_number: Option<String>,
    /// As an inspection or its agent last found it.
    pub(crate) largest_disk_bytes: Option<u64>,
    /// Unset until its BMC has been read.
    pub(crate) machine: Option<Box<Machine>>,

    /// The node is in maintenance while there is one.
    pub holds: Vec<Hold>,
    pub cooling: Option<Box<Cooling>>,
    /// One at most for each cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) complaints: Vec<Complaint>,
    /// What its BMC last showed of a critical state.
    pub alarm: Option<Box<str>>,
    pub intake: Option<Box<Intake>>,
    /// Those of its traits that an inspection gave it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub found_traits: BTreeSet<String>,
    /// When its latest tickets were opened.
    pub ticket_times: Vec<Timestamp>,
    /// When the harmless remedies were last tried on it.
    pub(crate) remedied_at: Option<Timestamp>,
    /// When a failure was last put down to an outage, because another machine had it too.
    pub(crate) excused_at: Option<Timestamp>,
    pub(crate) unreached: Option<Box<Unreached>>,
    /// The `public_url` that its virtual drives read from.
    pub(crate) served_from: Option<Box<str>>,
    /// Its BMC or a boot check has shown that its tenant's system started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_boot_verified: bool,

    /// Set when `settings.instance_uuid` names one of our own records.
    pub claim: Option<Claim>,
    #[serde(flatten)]
    pub occupancy: Occupancy,

    /// The secret in the URL from which its BMC reads its config drive.
    pub config_drive_token: Option<Sealed>,
    /// A fake machine has no memory, so this stands for what is on its disk.
    pub(crate) fake_disk: Option<Uuid>,
    /// And this for its BIOS settings, by name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fake_bios: Object,

    /// Members whose reservation on it was broken, or that could not reach it, oldest first.
    pub barred: Vec<Id<Incarnation>>,
    /// Until then a late command of a former owner is feared, and polls undo its effect on the power.
    pub guard_power_until: Option<Timestamp>,
    #[serde(flatten)]
    pub control: Control,
    /// The `last_error` that it was imported with, until its state changes.
    pub(crate) imported_error: Option<String>,
    pub secure_boot: Option<bool>,
    /// Whether its serial console may be reached at `console_port`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub console_enabled: bool,
    /// The same at every conductor, and kept while the console is off: Nova turns it off and on, and compares.
    pub console_port: Option<u16>,
    pub(crate) console_seat: Option<Box<Seat>>,
    pub health: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub raid_config: Object,
    pub inspection_started_at: Option<Timestamp>,
    pub inspection_finished_at: Option<Timestamp>,
    pub(crate) netboot: Option<Box<Netboot>>,
    /// The boot of an agent that was left running for the next operation.
    pub(crate) idle_agent: Option<Box<Netboot>>,
    /// A tenant's data may have been put on its disks since they were last cleaned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) disk_is_written: bool,
    /// Its secure boot is on because a deploy asked for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_secured_for_tenant: bool,
    /// Its last rescue has not got as far as an agent's boot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_undisturbed_tenant: bool,
    pub(crate) wiring: Option<Wiring>,
    /// Its lessee is the project of a tenant that another service manages, and has set for this tenancy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_leased_to_tenant: bool,
    /// That lessee has deployed it itself, under Ironic, so no service manages its tenant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) lessee_has_deployed: bool,
    #[serde(flatten)]
    unknown: Unknown,
}

/// The right to a node's serial console, which a BMC gives to one party at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub id: Id<Seat>,
    /// The seat ends with the conductor that relays the console.
    pub(crate) conductor: Id<Incarnation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Claim {
    Instance(Id<Instance>),
    Allocation(Id<Allocation>),
}

impl Claim {
    pub fn uuid(self) -> Uuid {
        match self {
            Self::Instance(id) => id.uuid(),
            Self::Allocation(id) => id.uuid(),
        }
    }
}

impl Node {
    pub(crate) fn new(id: Id<Self>, settings: NodeSettings, state: State, created_at: Timestamp) -> Self {
        Self { id, created_at, settings: settings.into(), state, ..Self::default() }
    }

    pub(crate) fn set_state(&mut self, state: State, now: Timestamp) {
        self.state = state;
        self.state_changed_at = Some(now);
        self.imported_error = None;
    }

    pub(crate) fn set_claim(&mut self, claim: Option<Claim>) {
        self.claim = claim;
        self.settings.instance_uuid = claim.map(Claim::uuid);
    }
}

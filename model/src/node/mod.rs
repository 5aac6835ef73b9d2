//! A managed machine: its record, what can be asked of it, and how its operations advance.

pub mod bmc_steps;
mod boot;
mod boot_check;
mod capture;
mod config_drive;
mod deploy;
mod driver_step;
mod edit;
mod effect;
mod ending;
mod interface;
mod jobs;
mod netboot;
mod network_data;
mod offer;
mod poll;
mod raid;
mod requests;
mod schedule;
mod settings;
mod state;
mod step;
mod verbs;
mod work;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

pub use self::boot::BootRequest;
pub(crate) use self::boot::capabilities;
pub use self::boot_check::{BootCheck, phone_home};
pub(crate) use self::capture::start_capture;
pub use self::config_drive::ConfigDrive;
pub use self::driver_step::{DriverStep, MAX_DRIVER_STEPS, Phase};
pub(crate) use self::edit::admitted;
pub use self::edit::{Deletion, create, delete, force_delete, update};
pub use self::interface::Interface;
pub use self::netboot::kernel_parameters;
pub(crate) use self::netboot::names_agent_image;
pub use self::offer::{BootFiles, BootOffer, ImageOffer, ImageOrigin};
pub use self::poll::{POLL_FAILURE_LIMIT, record_poll, record_poll_failure};
pub use self::requests::{
    PowerTarget, manage, set_boot_device, set_boot_mode, set_maintenance, set_power, set_target_raid_config,
};
pub use self::settings::NodeSettings;
pub use self::state::{State, Verb};
pub(crate) use self::step::{claim, inspected_by_agent, next, step};
pub use self::verbs::{Order, provision};
pub(crate) use self::verbs::{start_deploy, start_undeploy};
pub use self::work::{Goal, Step, Work};
use crate::allocation::Allocation;
use crate::faults::{Cooling, Failure, Hold, Quarantine};
use crate::hardware::{BootMode, Driver, Observation, Power};
use crate::instance::Instance;
use crate::ownership::Incarnation;
use crate::port::Port;
use crate::secret::Sealed;
use crate::subject::Subject;
use crate::{Fleet, Id, Kind, Object, Record, Refusal, RefusalKind, Tag, Timestamp, Unknown, is_default};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub id: Id<Node>,
    pub created_at: Timestamp,
    pub updated_at: Option<Timestamp>,
    pub settings: NodeSettings,
    pub state: State,
    pub state_changed_at: Option<Timestamp>,
    pub work: Option<Box<Work>>,
    /// Of the last operation, or of the polls. The next request clears it.
    pub failure: Option<Box<Failure>>,

    /// Last seen.
    pub power: Option<Power>,
    /// Last set.
    pub intended_power: Option<Power>,
    pub boot_mode: Option<BootMode>,
    pub vendor: Option<String>,
    pub serial_number: Option<String>,

    /// The node is in maintenance while there is one.
    pub holds: Vec<Hold>,
    pub cooling: Option<Box<Cooling>>,
    /// When its latest tickets were opened.
    pub ticket_times: Vec<Timestamp>,

    /// Set when `settings.instance_uuid` names one of our own records.
    pub claim: Option<Claim>,
    /// A tenant was deployed and has not been undeployed, even if a rebuild failed since.
    pub occupied: bool,
    /// An instance left it in a failed state, so it returns to the pool when nothing holds it.
    pub abandoned: bool,

    /// The secret in the URL from which its BMC reads its config drive.
    pub config_drive_token: Option<Sealed>,
    /// A fake machine has no memory, so this stands for what is on its disk.
    fake_disk: Option<Uuid>,

    /// Members whose reservation on it was broken, oldest first.
    pub barred: Vec<Id<Incarnation>>,
    /// Until then a late command of a former owner is feared, and polls undo its effect on the power.
    pub guard_power_until: Option<Timestamp>,
    /// Imported or restored, and not yet cut over: another master may command its machine, so we only look.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed: bool,
    /// It is observed because of a restore.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub restored: bool,
    /// The `last_error` that it was imported with, until its state changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) imported_error: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub secure_boot: Option<bool>,
    /// Only a fake machine has a console.
    #[serde(default, skip_serializing_if = "is_default")]
    pub console_enabled: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub health: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub raid_config: Object,
    #[serde(default, skip_serializing_if = "is_default")]
    pub inspection_started_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub inspection_finished_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) netboot: Option<Box<netboot::Netboot>>,
    /// An agent may have put a tenant's data on its disks since they were last cleaned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) disk_is_written: bool,
    /// An operator took it out of the pool to clean it, so a repair does not put it back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) kept_back: bool,
    /// Its secure boot is on because a deploy asked for it.
    #[serde(default, skip_serializing_if = "is_default")]
    is_secured_for_tenant: bool,
    #[serde(flatten)]
    unknown: Unknown,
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
        Self {
            id,
            created_at,
            updated_at: None,
            settings,
            state,
            state_changed_at: None,
            work: None,
            failure: None,
            power: None,
            intended_power: None,
            boot_mode: None,
            vendor: None,
            serial_number: None,
            holds: Vec::new(),
            cooling: None,
            ticket_times: Vec::new(),
            claim: None,
            occupied: false,
            abandoned: false,
            config_drive_token: None,
            fake_disk: None,
            barred: Vec::new(),
            guard_power_until: None,
            observed: false,
            restored: false,
            imported_error: None,
            secure_boot: None,
            console_enabled: false,
            health: None,
            raid_config: Object::default(),
            inspection_started_at: None,
            inspection_finished_at: None,
            netboot: None,
            disk_is_written: false,
            kept_back: false,
            is_secured_for_tenant: false,
            unknown: Unknown::new(),
        }
    }

    /// The clean, deploy or service step under way, as Ironic shows it.
    pub fn current_step(&self, phase: Phase) -> Option<Value> {
        let work = self.work.as_ref().filter(|work| work.goal.phase() == Some(phase))?;
        let own = || Some(json!({"interface": "deploy", "step": <&str>::from(work.steps.front()?)}));
        work.running.as_ref().map(DriverStep::shown).or_else(|| own().filter(|_| phase == Phase::Deploy))
    }

    pub fn ports<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Port> + use<'a> {
        fleet.tagged(&Tag::PortOf(self.id)).filter_map(|id| fleet.get(id))
    }

    /// What to call it in a message.
    pub fn label(&self) -> String {
        self.settings.name.clone().unwrap_or_else(|| self.id.to_string())
    }

    pub fn in_maintenance(&self) -> bool {
        !self.holds.is_empty()
    }

    pub fn target_state(&self) -> Option<State> {
        let work = self.work.as_ref()?;
        match work.goal {
            _ if work.then_undeploy => Some(self.state_when_clean()),
            Goal::Verify | Goal::Inspect | Goal::Clean => Some(State::Manageable),
            Goal::Deploy | Goal::Adopt | Goal::Unrescue | Goal::Service => Some(State::Active),
            Goal::Rescue => Some(State::Rescue),
            Goal::Provide | Goal::Undeploy => Some(self.state_when_clean()),
            _ => None,
        }
    }

    pub fn target_power(&self) -> Option<Power> {
        match self.work.as_ref()?.goal {
            Goal::Power(power) => Some(power),
            _ => None,
        }
    }

    pub fn last_error(&self) -> Option<String> {
        self.failure.as_ref().map(|failure| failure.hint.one_line()).or_else(|| self.imported_error.clone())
    }

    /// Whether a tenant, an instance or an allocation has a right to it.
    pub fn is_claimed(&self) -> bool {
        self.occupied || self.settings.instance_uuid.is_some()
    }

    /// A held node is left alone, unless it is a poll that can lift its hold.
    pub fn is_polled(&self) -> bool {
        self.settings.driver != Driver::FakeHardware
            && self.state != State::Enroll
            && !self.lacks_credentials()
            && (self.holds.is_empty() || self.holds.iter().any(Hold::is_power_fault))
    }

    pub(crate) fn quarantine_id(&self) -> Id<Quarantine> {
        Quarantine::id_for(&self.settings.conductor_group)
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

    fn state_when_clean(&self) -> State {
        if self.settings.retired { State::Manageable } else { State::Available }
    }

    /// Returns whether any of it was news.
    fn observe(&mut self, seen: Observation) -> bool {
        fn learn<T: PartialEq>(known: &mut Option<T>, seen: Option<T>) -> bool {
            seen.is_some() && *known != seen && {
                *known = seen;
                true
            }
        }
        let short = |text: String| text.chars().filter(|c| !c.is_control()).take(255).collect();
        learn(&mut self.power, seen.power)
            | learn(&mut self.boot_mode, seen.boot_mode)
            | learn(&mut self.secure_boot, seen.secure_boot)
            | learn(&mut self.health, seen.health.map(short))
            | learn(&mut self.vendor, seen.vendor.map(short))
            | learn(&mut self.serial_number, seen.serial_number.map(short))
    }

    pub(crate) fn require_idle(&self, fleet: &Fleet) -> Result<(), Refusal> {
        let Some(work) = &self.work else { return Ok(()) };
        let host = fleet.owner(Subject::Node(self.id)).map_or("(none yet)", |owner| &owner.name);
        Err(Refusal::new(
            RefusalKind::Busy,
            format!(
                "Node {} is locked by host {host}, which is running its {} operation. Retry when that has ended.",
                self.label(),
                work.goal.name()
            ),
        ))
    }

    pub(crate) fn require_unprotected(&self) -> Result<(), Refusal> {
        if !self.settings.protected {
            return Ok(());
        }
        let message = format!(
            "Node {} is protected. Unset `protected` to undeploy, rebuild or delete it.",
            self.label()
        );
        Err(Refusal::new(RefusalKind::Forbidden, message))
    }
}

impl Record for Node {
    fn id(&self) -> Id<Self> {
        self.id
    }

    fn name(&self) -> Option<&str> {
        self.settings.name.as_deref()
    }

    fn unique_values(&self) -> Vec<(&'static str, String)> {
        self.settings.instance_uuid.iter().map(|uuid| ("instance_uuid", uuid.to_string())).collect()
    }

    fn tags(&self) -> Vec<Tag> {
        let group = self.quarantine_id();
        let counted = self.automatic_hold().map(|hold| Tag::Counted(group, hold.generation));
        let attended = self.work.is_some() || self.should_return_to_pool() || self.review_time().is_some();
        let mut tags = vec![Tag::InState(self.state), Tag::InGroup(group)];
        tags.extend(counted);
        tags.extend(self.settings.chassis.map(Tag::InChassis));
        tags.extend(self.settings.parent.map(Tag::ChildOf));
        tags.extend(self.doubt().map(|doubt| Tag::Awaits(doubt.trial)));
        tags.extend(attended.then_some(Tag::Attended(Kind::Node)));
        tags.extend(self.is_polled().then_some(Tag::Polled));
        tags.extend(self.in_maintenance().then_some(Tag::InMaintenance));
        tags.extend(self.restored.then_some(Tag::Restored));
        tags
    }

    fn summary(&self) -> Option<Value> {
        Some(json!({
            "uuid": self.id,
            "name": self.settings.name,
            "provision_state": self.state,
            "target_provision_state": self.target_state(),
            "power_state": self.power,
            "target_power_state": self.target_power(),
            "maintenance": self.in_maintenance(),
            "instance_uuid": self.settings.instance_uuid,
            "last_error": self.last_error(),
        }))
    }

    fn touch(&mut self, now: Timestamp) {
        self.updated_at = Some(now);
        self.restored &= self.observed;
    }
}

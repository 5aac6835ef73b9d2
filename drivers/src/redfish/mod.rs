//! The Redfish driver.

mod boot;
mod client;
mod event_log;
mod indicators;
mod inspect;
mod jobs;
mod listings;
mod media;
mod power;
mod reply;
mod secure_boot;
mod sessions;
mod settings;
mod slots;
mod storage;
mod system;
mod wire;

use async_trait::async_trait;
use boot::BootChange;
use client::Client;
use ironlease_types::hardware::{
    Action, Driver, Feature, HardwareType, Interface, Light, Listing, Management, Observation, Power,
};
use ironlease_types::{Cause, Evidence};
use jobs::{Submission, Wait};
use media::MediaChange;
use power::{PowerChange, PowerState};
use sessions::Sessions;
use settings::Settings;
use slots::Slot;
use wire::Wire;

use crate::action_loop::{ActionLoop, PassError, Progress};
use crate::drivers::{BmcDriver, Hardware, Wiring};
use crate::throttle::Throttle;
use crate::{Bmc, DriverError, Terms};

/// An action, with what its passes remember.
enum Goal<'a> {
    Read,
    Power(PowerChange),
    Media(MediaChange),
    Boot(BootChange),
    Booted,
    Inspect,
    EventLog,
    List(Listing),
    Restart,
    Interrupt,
    SecureBoot { wanted: bool, accepted: bool },
    ResetKeys { to_default: bool },
    Indicator { name: &'a str, wanted: Light, accepted: bool },
    ListTasks,
    Submit(Box<Submission<'a>>),
    Await(Wait<'a>),
}

impl<'a> Goal<'a> {
    fn of(action: &'a Action) -> Result<Self, Evidence> {
        Ok(match action {
            Action::ReadPower => Self::Read,
            Action::SetPower(power) => Self::Power(PowerChange::to(*power)),
            Action::SoftPowerOff => Self::Power(PowerChange::shut_down()),
            Action::InsertMedia(image) => Self::Media(MediaChange::insert(Slot::Cd, image.expose())),
            Action::InsertConfigDrive(image) => {
                Self::Media(MediaChange::insert(Slot::ConfigDrive, image.expose()))
            }
            // The slot that is usually empty comes first, while the survey still shows it.
            Action::EjectMedia => Self::Media(MediaChange::eject(&[Slot::ConfigDrive, Slot::Cd])),
            Action::FindMediaDrive => Self::Media(MediaChange::find(Slot::Cd)),
            Action::EjectConfigDrive => Self::Media(MediaChange::eject(&[Slot::ConfigDrive])),
            Action::SetBootDevice { device, persistent, .. } => {
                Self::Boot(BootChange::device(*device, *persistent))
            }
            Action::SetBootMode(mode) => Self::Boot(BootChange::mode(*mode)),
            Action::AwaitBoot => Self::Booted,
            Action::Inspect => Self::Inspect,
            Action::ReadEventLog => Self::EventLog,
            Action::List(listing) => Self::List(*listing),
            Action::Manage(change) => Self::of_change(change)?,
            Action::ListTasks => Self::ListTasks,
            Action::SubmitJob { job, earlier_tasks, resumed } => {
                Self::Submit(Box::new(Submission::new(job, earlier_tasks.as_deref(), *resumed)))
            }
            Action::AwaitJob { job, task, before } => Self::Await(Wait::new(job, task.as_deref(), before)),
        })
    }

    fn of_change(change: &'a Management) -> Result<Self, Evidence> {
        Ok(match change {
            Management::Restart => Self::Restart,
            Management::InjectNmi => Self::Interrupt,
            &Management::SecureBoot(wanted) => Self::SecureBoot { wanted, accepted: false },
            &Management::ResetSecureBootKeys { to_default } => Self::ResetKeys { to_default },
            Management::SetIndicator { name, state } => {
                Self::Indicator { name, wanted: *state, accepted: false }
            }
            Management::AttachMedia { device, url } => {
                let malformed = |_| Evidence::new(Cause::ImageUrlRefused, "The image's URL is malformed.");
                Self::Media(MediaChange::insert((*device).into(), &url.expose().parse().map_err(malformed)?))
            }
            Management::DetachMedia(devices) => Self::Media(MediaChange::eject(
                &devices.iter().map(|&device| device.into()).collect::<Vec<_>>(),
            )),
        })
    }

    async fn pass(&mut self, client: &mut Client<'_>) -> Result<Progress, PassError> {
        match self {
            Self::Read => {
                let (system, _) = power::read_state(client).await?;
                // It would double the requests of every poll.
                if client.terms.permits.is_some() {
                    secure_boot::observe(client, &system).await;
                }
                Ok(Progress::Done)
            }
            Self::Power(change) => change.pass(client).await,
            Self::Media(change) => change.pass(client).await,
            Self::Boot(change) => change.pass(client).await,
            Self::Booted => boot::look_for_operating_system(client).await,
            Self::Inspect => inspect::read(client).await,
            Self::EventLog => event_log::read(client).await,
            Self::List(listing) => listings::read(client, *listing).await,
            Self::Restart => match power::read_state(client).await? {
                (system, PowerState::On) => power::pulse(client, &system, "ForceRestart").await,
                _ => {
                    *self = Self::Power(PowerChange::to(Power::On));
                    Err(PassError::Rephrase)
                }
            },
            Self::Interrupt => {
                let system = system::read(client).await?;
                power::pulse(client, &system, "Nmi").await
            }
            Self::SecureBoot { wanted, accepted } => secure_boot::set(client, *wanted, accepted).await,
            Self::ResetKeys { to_default } => secure_boot::reset_keys(client, *to_default).await,
            Self::Indicator { name, wanted, accepted } => {
                indicators::set(client, name, *wanted, accepted).await
            }
            Self::ListTasks => jobs::list_tasks(client).await,
            Self::Submit(submission) => submission.pass(client).await,
            Self::Await(wait) => wait.pass(client).await,
        }
    }
}

pub(crate) struct Redfish {
    wire: Wire,
    sessions: Sessions,
    /// A throttle of their own, so that thousands of boots do not make a change of power slow to be noticed.
    long_waits: Throttle,
    short_waits: Throttle,
}

pub const REDFISH: Driver = Driver::of(&Redfish::HARDWARE_TYPES[0]);

const STANDARD: HardwareType = HardwareType {
    interfaces: &[
        (Interface::Bios, &["redfish", "no-bios"]),
        (Interface::Boot, &["redfish-virtual-media", "ipxe", "http-ipxe"]),
        (Interface::Deploy, &["ramdisk", "direct", "custom-agent"]),
        (Interface::Firmware, &["redfish", "no-firmware"]),
        (Interface::Inspect, &["redfish", "agent", "no-inspect"]),
        (Interface::Raid, &["redfish", "agent", "no-raid"]),
    ],
    features: {
        use Feature::*;
        &[Nmi, ListIndicators, SetIndicators, SecureBoot, VirtualMedia, Inventory, Jobs]
    },
    properties: settings::PROPERTIES,
    validate: |info| Settings::parse(info).map(drop),
    address: settings::address,
    ..HardwareType::named("redfish", 1)
};

/// Dell's names for the same.
const IDRAC: HardwareType = HardwareType {
    name: "idrac",
    interfaces: &[
        (Interface::Bios, &["idrac-redfish", "redfish", "no-bios"]),
        (Interface::Boot, &["idrac-redfish-virtual-media", "redfish-virtual-media", "ipxe", "http-ipxe"]),
        (Interface::Firmware, &["redfish", "no-firmware"]),
        (Interface::Inspect, &["idrac-redfish", "redfish", "agent", "no-inspect"]),
        (Interface::Management, &["idrac-redfish", "redfish"]),
        (Interface::Power, &["idrac-redfish", "redfish"]),
        (Interface::Raid, &["idrac-redfish", "redfish", "agent", "no-raid"]),
        (Interface::Vendor, &["no-vendor", "idrac-redfish"]),
    ],
    ..STANDARD
};

impl BmcDriver for Redfish {
    const HARDWARE_TYPES: &[HardwareType] = &[STANDARD, IDRAC];

    fn new(wiring: &Wiring) -> Self {
        let (sessions, long_waits, short_waits) = Default::default();
        let mut wire = Wire::new(wiring.transport.clone(), wiring.durations.clone());
        wire.set_user_agent(&wiring.user_agent);
        Self { wire, sessions, long_waits, short_waits }
    }
}

#[async_trait]
impl Hardware for Redfish {
    async fn perform(&self, bmc: &Bmc, action: &Action, terms: &Terms) -> Result<Observation, DriverError> {
        let settings = Settings { machine: bmc.machine.clone(), ..Settings::parse(&bmc.driver_info)? };
        if *action == Action::AwaitBoot && !settings.reports_boot_progress {
            return Ok(Observation::default());
        }
        let mut goal = Goal::of(action)?;
        let account = self.sessions.account(&self.wire, &settings.login).await;
        let mut client = Client::new(&self.wire, &account, &settings, action, terms);
        let is_long = matches!(action, Action::AwaitBoot | Action::AwaitJob { .. });
        let throttle = if is_long { &self.long_waits } else { &self.short_waits };
        let mut passes = ActionLoop::begin(terms, throttle).await;
        while passes.goes_on_after(goal.pass(&mut client).await).await? {}
        Ok(client.observation)
    }

    async fn close(&self) {
        self.sessions.close(&self.wire).await;
    }
}

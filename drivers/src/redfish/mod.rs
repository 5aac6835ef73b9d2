//! The Redfish driver.

mod boot;
mod client;
mod event_log;
mod indicators;
mod inspect;
mod jobs;
mod listings;
mod manager;
mod media;
mod offer;
mod power;
mod progress;
mod reply;
mod secure_boot;
mod sessions;
mod settings;
mod slots;
mod staging;
mod storage;
mod support;
mod system;
mod wire;

use async_trait::async_trait;
use boot::{DeviceChange, ModeChange};
use client::Client;
use ironlease_types::Cause;
use ironlease_types::hardware::{
    Action, BootOverride, Driver, Feature, HardwareType, Interface, Management, Observation, Power,
    SERIAL_OVER_LAN,
};
use jobs::{Submission, Wait};
use media::MediaChange;
use media::Wanted::{Empty, Image, Present};
use power::PowerState;
use sessions::Sessions;
use settings::Settings;
pub(crate) use settings::host_and_login;
use slots::Slot;
use staging::Staging;
use wire::Wire;

use crate::action_loop::{ActionLoop, Pass, PassError, Progress};
use crate::drivers::{BmcDriver, Hardware, Wiring};
use crate::throttle::Throttle;
use crate::{Bmc, DriverError, Terms};

/// What the passes of one action remember.
#[derive(Default)]
struct Memory<'a> {
    /// A restart has found the machine off, and powers it on instead.
    was_off: bool,
    media: MediaChange,
    boot_device: DeviceChange,
    boot_mode: ModeChange,
    secure_boot: Staging,
    submission: Option<Box<Submission<'a>>>,
    wait: Wait,
    boot_watch: progress::BootWatch,
}

impl<'a> Memory<'a> {
    async fn pass(&mut self, client: &mut Client<'_>, action: &'a Action) -> Pass {
        let Self { media, submission, wait, .. } = self;
        match action {
            Action::ReadPower => {
                let (system, _) = power::read_state(client).await?;
                // It would double the requests of every poll.
                if client.terms.permits.is_some() {
                    secure_boot::observe(client, &system).await;
                }
                Ok(Progress::Done)
            }
            Action::SetPower(power) => power::set(client, *power, false).await,
            Action::SoftPowerOff => power::set(client, Power::Off, true).await,
            Action::InsertMedia(image) => media.pass(client, &[Slot::Cd], Image(image.expose())).await,
            Action::InsertConfigDrive(image) => {
                media.pass(client, &[Slot::ConfigDrive], Image(image.expose())).await
            }
            Action::EjectMedia => media.pass(client, &[Slot::ConfigDrive, Slot::Cd], Empty).await,
            Action::FindMediaDrive => media.pass(client, &[Slot::Cd], Present).await,
            Action::FindConfigDrive => media.pass(client, &[Slot::ConfigDrive], Present).await,
            Action::EjectConfigDrive => media.pass(client, &[Slot::ConfigDrive], Empty).await,
            &Action::SetBootDevice { device, persistent, .. } => {
                self.boot_device.pass(client, BootOverride { device, persistent }).await
            }
            Action::SetBootMode(mode) => self.boot_mode.pass(client, *mode).await,
            Action::AwaitBoot => self.boot_watch.pass(client).await,
            Action::ResetBmc => manager::reset(client).await,
            Action::Inspect => inspect::read(client).await,
            Action::ReadEventLog => event_log::read(client).await,
            Action::List(listing) => listings::read(client, *listing).await,
            Action::Manage(change) => self.manage(client, change).await,
            Action::ListTasks => jobs::list_tasks(client).await,
            Action::SubmitJob { job, earlier_tasks, resumed } => {
                let begin = || Box::new(Submission::new(job, earlier_tasks.as_deref(), *resumed));
                submission.get_or_insert_with(begin).pass(client).await
            }
            Action::AwaitJob { job, task, before } => wait.pass(client, job, task.as_deref(), before).await,
        }
    }

    async fn manage(&mut self, client: &mut Client<'_>, change: &Management) -> Pass {
        match change {
            Management::Restart if self.was_off => power::set(client, Power::On, false).await,
            Management::Restart => match power::read_state(client).await? {
                (system, PowerState::On) => power::pulse(client, &system, "ForceRestart").await,
                _ => {
                    self.was_off = true;
                    Err(PassError::Rephrase)
                }
            },
            Management::InjectNmi => {
                let system = system::read(client).await?;
                power::pulse(client, &system, "Nmi").await
            }
            Management::SecureBoot(wanted) => secure_boot::set(client, *wanted, &mut self.secure_boot).await,
            Management::ResetSecureBootKeys { to_default } => {
                secure_boot::reset_keys(client, *to_default).await
            }
            Management::SetIndicator { name, state } => indicators::set(client, name, *state).await,
            Management::AttachMedia { device, url } => {
                let malformed = |_| PassError::fatal(Cause::ImageUrlRefused, "The image's URL is malformed.");
                let url = url.expose().parse().map_err(malformed)?;
                self.media.pass(client, &[Slot::from(*device)], Image(&url)).await
            }
            Management::DetachMedia(devices) => {
                let slots: Vec<_> = devices.iter().copied().map(Slot::from).collect();
                self.media.pass(client, &slots, Empty).await
            }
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
        (Interface::Console, &["no-console", SERIAL_OVER_LAN]),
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
        (Interface::Console, &["no-console", SERIAL_OVER_LAN]),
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
        let (sessions, short_waits): (_, Throttle) = Default::default();
        Self { wire: Wire::new(wiring), sessions, long_waits: short_waits.sibling(), short_waits }
    }
}

#[async_trait]
impl Hardware for Redfish {
    async fn perform(&self, bmc: &Bmc, action: &Action, terms: &Terms) -> Result<Observation, DriverError> {
        let settings =
            Settings { machine: bmc.machine.clone(), ..Settings::parse(&bmc.driver_info.expose())? };
        if *action == Action::AwaitBoot && settings.reports_boot_progress == Some(false) {
            return Ok(Observation::default());
        }
        let mut memory = Memory::default();
        let account = self.sessions.account(&self.wire, &settings.login).await;
        let mut client = Client::new(&self.wire, &account, &settings, action, terms);
        let is_long = matches!(action, Action::AwaitBoot | Action::AwaitJob { .. });
        let throttle = if is_long { &self.long_waits } else { &self.short_waits };
        let mut passes = ActionLoop::begin(terms, Some(throttle)).await;
        while passes.goes_on_after(memory.pass(&mut client, action).await).await? {}
        Ok(client.observation)
    }

    async fn close(&self) {
        self.sessions.close(&self.wire).await;
    }
}

//! The IPMI 2.0 driver (ipmitool's `lanplus`). The public parts are those that the simulator shares.
//!
//! RMCP+ is written here on the RustCrypto crates. `ipmi-rs` 0.6 blocks a thread for each request, has
//! no cipher suite 17, and reaches a `todo!()` when a BMC chooses an algorithm that it lacks.

mod boot;
mod client;
mod event_log;
mod link;
mod login;
pub mod message;
pub mod packet;
mod power;
pub mod rakp;
mod serial;
mod session;
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use boot::BootChange;
use client::{Client, Controller};
use ironlease_types::hardware::{
    Action, BootOverride, Driver, Feature, HardwareType, Interface, Machine, Management, Observation, Power,
    SERIAL_OVER_LAN,
};
use ironlease_types::{Cause, Evidence};
use message::{Function, code, control};
use parking_lot::Mutex;
use settings::Settings;
use uuid::Uuid;

use crate::action_loop::{ActionLoop, Pass, PassError, Progress};
use crate::console::Terminal;
use crate::drivers::{BmcDriver, Hardware, Wiring};
use crate::durations::Durations;
use crate::gate::MAX_BMCS;
use crate::throttle::Throttle;
use crate::{Bmc, DriverError, Terms};
pub use boot::{BOOT_FLAGS, BootFlags};
pub use link::{Datagrams, Link, Udp};

/// An action, with what its passes remember.
enum Goal {
    Read,
    Power { wanted: Power, control: u8, accepted: bool },
    Boot(BootChange),
    Restart,
    Interrupt,
    ResetBmc,
    EventLog,
}

impl Goal {
    fn power(wanted: Power, control: u8) -> Self {
        Self::Power { wanted, control, accepted: false }
    }

    /// `None` if there is nothing to do: the machine has no virtual drive to empty, and shows no boot progress.
    fn of(action: &Action) -> Result<Option<Self>, Evidence> {
        Ok(Some(match *action {
            Action::ReadPower => Self::Read,
            Action::SetPower(Power::On) => Self::power(Power::On, control::ON),
            Action::SetPower(Power::Off) => Self::power(Power::Off, control::OFF),
            Action::SoftPowerOff => Self::power(Power::Off, control::SHUT_DOWN),
            Action::SetBootDevice { device, persistent, mode } => {
                Self::Boot(BootChange::new(Some(BootOverride { device, persistent }), mode))
            }
            Action::SetBootMode(mode) => Self::Boot(BootChange::new(None, Some(mode))),
            Action::Manage(Management::Restart) => Self::Restart,
            Action::Manage(Management::InjectNmi) => Self::Interrupt,
            Action::ResetBmc => Self::ResetBmc,
            Action::ReadEventLog => Self::EventLog,
            Action::EjectMedia | Action::EjectConfigDrive | Action::AwaitBoot => return Ok(None),
            _ => {
                let detail = "IPMI controls only the power, the boot device and the interrupt.";
                return Err(Evidence::new(Cause::Unsupported, detail));
            }
        }))
    }

    async fn pass(&mut self, client: &mut Client<'_>) -> Pass {
        match self {
            Self::Read => {
                power::read(client).await?;
                boot::read(client).await.map(|_| Progress::Done)
            }
            Self::Power { wanted, control, accepted } => {
                power::set(client, *wanted, *control, accepted).await
            }
            Self::Boot(change) => change.pass(client).await,
            Self::Restart => match power::read(client).await? {
                Power::On => power::pulse(client, control::RESET, "a reset").await,
                Power::Off => {
                    *self = Self::power(Power::On, control::ON);
                    Err(PassError::Rephrase)
                }
            },
            Self::Interrupt => {
                power::read(client).await?;
                power::pulse(client, control::INTERRUPT, "an interrupt").await
            }
            Self::ResetBmc => {
                power::read(client).await?;
                match client.command(Function::COLD_RESET, &[]).await {
                    Ok(code::OK) => Ok(Progress::Done),
                    Ok(code) => {
                        Err(PassError::unsupported(format!("The BMC answered {code:#04x} to a cold reset.")))
                    }
                    // It may restart before it answers.
                    Err(PassError::Transient(evidence)) if evidence.cause == Cause::BmcTimeout => {
                        Ok(Progress::Done)
                    }
                    Err(error) => Err(error),
                }
            }
            Self::EventLog => event_log::read(client).await,
        }
    }
}

/// The command is optional, and a BMC that lacks it identifies nothing.
async fn identify(client: &mut Client<'_>, expected: Option<&Machine>) -> Pass<()> {
    let answer = client.read(Function::SYSTEM_GUID, &[]).await?;
    client.observation.machine = Some(machine_in(answer, expected)?);
    Ok(())
}

fn machine_in((code, guid): session::Answer, expected: Option<&Machine>) -> Result<Machine, Evidence> {
    let guid = guid.first_chunk().filter(|_| code == code::OK);
    let machine = Machine::new(guid.map(|bytes| Uuid::from_u128(u128::from_le_bytes(*bytes))), None, None);
    expected.map_or(Ok(()), |own| own.require(&machine))?;
    Ok(machine)
}

pub(crate) struct Ipmi {
    datagrams: Arc<dyn Datagrams>,
    durations: Durations,
    controllers: Mutex<BTreeMap<(String, u16), Arc<Controller>>>,
    throttle: Throttle,
}

pub const IPMI: Driver = Driver::of(&Ipmi::HARDWARE_TYPES[0]);

impl BmcDriver for Ipmi {
    const HARDWARE_TYPES: &[HardwareType] = &[HardwareType {
        interfaces: &[
            (Interface::Console, &[SERIAL_OVER_LAN, "no-console"]),
            (Interface::Management, &["ipmitool"]),
            (Interface::Power, &["ipmitool"]),
        ],
        features: &[Feature::Nmi],
        properties: settings::PROPERTIES,
        validate: |info| Settings::parse(info).map(drop),
        address: settings::address,
        ..HardwareType::named("ipmi", 1)
    }];

    fn new(wiring: &Wiring) -> Self {
        let (datagrams, durations) = (wiring.datagrams.clone(), wiring.durations.clone());
        Self { datagrams, durations, controllers: Mutex::default(), throttle: Throttle::default() }
    }
}

impl Ipmi {
    fn client<'a>(&'a self, settings: &'a Settings, terms: &'a Terms) -> Client<'a> {
        let (datagrams, durations, controller) =
            (&*self.datagrams, &self.durations, self.controller(settings));
        Client { datagrams, durations, controller, settings, terms, observation: Observation::default() }
    }

    fn controller(&self, settings: &Settings) -> Arc<Controller> {
        let (mut controllers, address) = (self.controllers.lock(), (settings.host.clone(), settings.port));
        if controllers.len() >= MAX_BMCS && !controllers.contains_key(&address) {
            controllers.pop_first();
        }
        controllers.entry(address).or_default().clone()
    }
}

#[async_trait]
impl Hardware for Ipmi {
    async fn perform(&self, bmc: &Bmc, action: &Action, terms: &Terms) -> Result<Observation, DriverError> {
        let settings = &Settings::parse(&bmc.driver_info.expose())?;
        let Some(mut goal) = Goal::of(action)? else { return Ok(Observation::default()) };
        let mut client = self.client(settings, terms);
        let mut passes = ActionLoop::begin(terms, Some(&self.throttle)).await;
        let identifies = *action == Action::ReadPower || bmc.machine.is_some();
        let mut pass = async || {
            if identifies && client.observation.machine.is_none() {
                identify(&mut client, bmc.machine.as_ref()).await?;
            }
            goal.pass(&mut client).await
        };
        while passes.goes_on_after(pass().await).await? {}
        client.observation.forgets_boot_device =
            settings.forgets_boot_device && matches!(action, Action::SetBootDevice { .. });
        Ok(client.observation)
    }

    async fn relay_console(&self, bmc: &Bmc, terminal: &mut Terminal) -> Result<Evidence, Evidence> {
        let settings = Settings::for_console(bmc.driver_info.expose())?;
        let terms = Terms::one_read(terminal.request_timeout);
        match serial::relay(&self.client(&settings, &terms), bmc.machine.as_ref(), terminal).await {
            Err(PassError::Fatal(DriverError::Failed(evidence))) => Err(evidence),
            Err(PassError::Transient(evidence)) => Ok(evidence),
            Err(_) => unreachable!("a console needs no permit, and has one form"),
        }
    }

    async fn close(&self) {
        std::mem::take(&mut *self.controllers.lock()).values().for_each(|controller| controller.close());
    }
}

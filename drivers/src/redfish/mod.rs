//! The Redfish driver.

mod boot;
mod client;
mod disk;
mod media;
mod power;
mod reply;
mod sessions;
mod settings;
mod slots;
mod system;
mod wire;

use std::sync::Arc;

use bytes::Bytes;
use ironlease_model::hardware::{Action, Observation};
use ironlease_model::verdict::{Cause, Evidence};
use serde_json::{Map, Value};

use crate::disk::gather;
use crate::durations::Durations;
use crate::objects::Chunks;
use crate::pursuit::{Progress, Pursuit, Setback};
use crate::{DriverError, MAX_DISK_BYTES, Terms, Transport};
use boot::BootChange;
use client::Client;
use media::MediaChange;
use power::PowerChange;
use sessions::Sessions;
pub use settings::{PROPERTIES, Settings};
use slots::Slot;
use wire::Wire;

/// An action, with what its passes remember.
enum Goal<'a> {
    Read,
    Power(PowerChange),
    Media(MediaChange<'a>),
    Boot(BootChange),
    Booted,
    ReadDisk(&'a mut Bytes),
    WriteDisk(Bytes),
}

impl<'a> Goal<'a> {
    fn of(action: &'a Action) -> Result<Self, Evidence> {
        Ok(match action {
            Action::ReadPower => Self::Read,
            Action::SetPower(power) => Self::Power(PowerChange::to(*power)),
            Action::SoftPowerOff => Self::Power(PowerChange::shut_down()),
            Action::InsertMedia(image) => Self::Media(MediaChange::insert(Slot::Cd, image)),
            Action::InsertConfigDrive(image) => Self::Media(MediaChange::insert(Slot::ConfigDrive, image)),
            // The slot that is usually empty comes first, while the survey still shows it.
            Action::EjectMedia => Self::Media(MediaChange::eject(&[Slot::ConfigDrive, Slot::Cd])),
            Action::FindMediaDrive => Self::Media(MediaChange::find(Slot::Cd)),
            Action::EjectConfigDrive => Self::Media(MediaChange::eject(&[Slot::ConfigDrive])),
            Action::SetBootDevice { device, persistent, .. } => {
                Self::Boot(BootChange::device(*device, *persistent))
            }
            Action::SetBootMode(mode) => Self::Boot(BootChange::mode(*mode)),
            Action::AwaitBoot => Self::Booted,
            Action::Inspect
            | Action::ReadEventLog
            | Action::Manage(_)
            | Action::ListTasks
            | Action::SubmitJob { .. }
            | Action::AwaitJob { .. } => {
                return Err(Evidence::new(Cause::Unsupported, "The Redfish driver cannot do that."));
            }
        })
    }

    async fn pass(&mut self, client: &mut Client<'_>) -> Result<Progress, Setback> {
        match self {
            Self::Read => power::read_state(client).await.map(|_| Progress::Done),
            Self::Power(change) => change.pass(client).await,
            Self::Media(change) => change.pass(client).await,
            Self::Boot(change) => change.pass(client).await,
            Self::Booted => boot::look_for_operating_system(client).await,
            Self::ReadDisk(into) => disk::read(client, into).await,
            Self::WriteDisk(bytes) => disk::write(client, bytes).await,
        }
    }
}

pub struct Redfish {
    wire: Wire,
    sessions: Sessions,
}

impl Redfish {
    pub fn new(transport: Arc<dyn Transport>, durations: Durations) -> Self {
        Self { wire: Wire::new(transport, durations), sessions: Sessions::default() }
    }

    pub fn set_user_agent(&mut self, user_agent: &str) {
        self.wire.set_user_agent(user_agent);
    }

    pub async fn perform(
        &self,
        driver_info: &Map<String, Value>,
        action: &Action,
        terms: &Terms,
    ) -> Result<Observation, DriverError> {
        let settings = Settings::parse(driver_info)?;
        if *action == Action::AwaitBoot && !settings.reports_boot_progress {
            return Ok(Observation::default());
        }
        self.reach(Goal::of(action)?, &settings, Some(action), terms).await
    }

    pub async fn read_disk(
        &self,
        driver_info: &Map<String, Value>,
        terms: &Terms,
    ) -> Result<Bytes, DriverError> {
        let mut bytes = Bytes::new();
        self.reach(Goal::ReadDisk(&mut bytes), &Settings::parse(driver_info)?, None, terms).await?;
        Ok(bytes)
    }

    pub async fn write_disk(
        &self,
        driver_info: &Map<String, Value>,
        data: Chunks,
        terms: &Terms,
    ) -> Result<(), DriverError> {
        let settings = Settings::parse(driver_info)?;
        let bytes = gather(data, MAX_DISK_BYTES).await?.ok_or_else(disk::too_large)?;
        self.reach(Goal::WriteDisk(bytes), &settings, None, terms).await.map(drop)
    }

    async fn reach(
        &self,
        mut goal: Goal<'_>,
        settings: &Settings,
        action: Option<&Action>,
        terms: &Terms,
    ) -> Result<Observation, DriverError> {
        let account = self.sessions.account(&self.wire, &settings.login).await;
        let mut client = Client::new(&self.wire, &account, settings.system.as_ref(), action, terms);
        let mut pursuit = Pursuit::new(terms);
        while pursuit.goes_on_after(goal.pass(&mut client).await).await? {}
        Ok(client.observation)
    }

    pub async fn close(&self) {
        self.sessions.close(&self.wire).await;
    }
}

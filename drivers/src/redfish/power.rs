//! Power. A restart is used only where the power must not be cut: one cannot look at a machine and
//! tell whether it has had one.

use ironlease_types::hardware::Power;
use ironlease_types::{Cause, Evidence};
use serde_json::json;

use super::client::Client;
use super::reply::{Reply, below};
use super::wire::Call;
use super::{PassError, Progress, system};

const RESET_TYPES: &str = "/Actions/#ComputerSystem.Reset/ResetType@Redfish.AllowableValues";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerState {
    On,
    Off,
    PoweringOn,
    PoweringOff,
}

impl PowerState {
    pub fn of(system: &Reply) -> Option<Self> {
        match system.text("/PowerState")?.to_ascii_lowercase().as_str() {
            "on" | "paused" => Some(Self::On),
            "off" => Some(Self::Off),
            "poweringon" => Some(Self::PoweringOn),
            "poweringoff" => Some(Self::PoweringOff),
            _ => None,
        }
    }

    /// The power that the machine has, or is about to have.
    pub fn heading(self) -> Power {
        match self {
            Self::On | Self::PoweringOn => Power::On,
            Self::Off | Self::PoweringOff => Power::Off,
        }
    }
}

pub async fn read_state(client: &mut Client<'_>) -> Result<(Reply, PowerState), PassError> {
    let system = system::read(client).await?;
    let state = PowerState::of(&system).ok_or_else(|| {
        PassError::transient(Cause::BmcBadReply, format!("{} has no known PowerState.", system.url.path()))
    })?;
    Ok((system, state))
}

fn reset(client: &Client<'_>, system: &Reply, reset_type: &str) -> Result<Call, PassError> {
    let target = system.link("/Actions/#ComputerSystem.Reset/target")?;
    let target = target.unwrap_or_else(|| below(&system.url, "Actions/ComputerSystem.Reset"));
    Ok(client.post(target, json!({"ResetType": reset_type})))
}

/// A restart or an interrupt leaves nothing to look at, so one that may have arrived is not sent again.
pub async fn pulse(client: &mut Client<'_>, system: &Reply, reset_type: &str) -> Result<Progress, PassError> {
    let allowed = system.texts(RESET_TYPES);
    if !allowed.is_empty() && !allowed.contains(&reset_type) {
        return Err(PassError::fatal(Cause::Unsupported, format!("The BMC does not offer {reset_type}.")));
    }
    match client.accepted(reset(client, system, reset_type)?, reset_type).await {
        Err(PassError::Transient(evidence)) if evidence.cause != Cause::BmcCommandRefused => {
            Err(PassError::Fatal(evidence.into()))
        }
        accepted => accepted.map(|()| Progress::Done),
    }
}

pub struct PowerChange {
    wanted: Power,
    is_graceful: bool,
    /// Some BMCs show the old state until the new one is reached, so it is no reason to send again.
    accepted: bool,
}

impl PowerChange {
    pub fn to(wanted: Power) -> Self {
        Self { wanted, is_graceful: false, accepted: false }
    }

    pub fn shut_down() -> Self {
        Self { is_graceful: true, ..Self::to(Power::Off) }
    }

    pub async fn pass(&mut self, client: &mut Client<'_>) -> Result<Progress, PassError> {
        let (system, state) = read_state(client).await?;
        if let Some(progress) = self.without_command(state) {
            return Ok(progress);
        }
        let reset_type = self.reset_type(&system);
        let reply = client.command(reset(client, &system, reset_type)?).await?;
        if reply.status.is_success() {
            self.accepted = true;
            return Ok(Progress::Commanded);
        }
        // A BMC may refuse because the machine has got there in the meantime.
        match read_state(client).await? {
            (_, state) if self.is_reached(state) => Ok(Progress::Done),
            _ => Err(client.refused(self.failure(), &format!("the power command {reset_type}"), &reply)),
        }
    }

    fn is_reached(&self, state: PowerState) -> bool {
        matches!((self.wanted, state), (Power::On, PowerState::On) | (Power::Off, PowerState::Off))
    }

    fn without_command(&self, state: PowerState) -> Option<Progress> {
        if self.is_reached(state) {
            return Some(Progress::Done);
        }
        let must_wait = match self.wanted {
            Power::On => state != PowerState::Off,
            // A forced power-off does not wait for a shutdown that may be stuck.
            Power::Off => self.is_graceful && state == PowerState::PoweringOff,
        };
        (must_wait || self.accepted).then(|| {
            let detail =
                format!("The machine did not {} in time: its BMC still reports {state:?}.", self.wanted);
            Progress::Waiting(Evidence::new(self.failure(), detail))
        })
    }

    fn reset_type(&self, system: &Reply) -> &'static str {
        let allowed = system.texts(RESET_TYPES);
        match self.wanted {
            Power::On if allowed.contains(&"ForceOn") && !allowed.contains(&"On") => "ForceOn",
            Power::On => "On",
            Power::Off if self.is_graceful => "GracefulShutdown",
            Power::Off => "ForceOff",
        }
    }

    fn failure(&self) -> Cause {
        match self.wanted {
            Power::On => Cause::PowerOnFailed,
            Power::Off => Cause::PowerOffFailed,
        }
    }
}

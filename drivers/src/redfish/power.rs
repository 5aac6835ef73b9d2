//! Power. A restart is used only where the power must not be cut: one cannot look at a machine and
//! tell whether it has had one.

use ironlease_types::hardware::Power;
use ironlease_types::{Cause, Evidence};
use serde_json::json;

use super::client::Client;
use super::offer::Offer;
use super::reply::{Reply, below};
use super::wire::Call;
use super::{Pass, PassError, Progress, system};

pub const RESET: &str = "ComputerSystem.Reset";
pub const RESET_TYPE: &str = "ResetType";
pub const TURN_ON: &[&str] = &["On", "ForceOn"];
pub const TURN_OFF: &[&str] = &["ForceOff", "Off"];

/// A BMC that has `Off` beside `ForceOff` means a shutdown by it.
pub fn shutdown_type(offer: &Offer) -> Option<&'static str> {
    let off = offer.choose(RESET_TYPE, &["ForceOff"]).and(offer.choose(RESET_TYPE, &["Off"]));
    offer.choose(RESET_TYPE, &["GracefulShutdown"]).or(off)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum PowerState {
    #[strum(serialize = "On", serialize = "Paused")]
    On,
    Off,
    PoweringOn,
    PoweringOff,
}

impl PowerState {
    pub fn of(system: &Reply) -> Option<Self> {
        system.text("/PowerState")?.parse().ok()
    }

    /// The power that the machine has, or is about to have.
    pub fn heading(self) -> Power {
        match self {
            Self::On | Self::PoweringOn => Power::On,
            Self::Off | Self::PoweringOff => Power::Off,
        }
    }
}

pub async fn read_state(client: &mut Client<'_>) -> Pass<(Reply, PowerState)> {
    let system = system::read(client).await?;
    let state = PowerState::of(&system).ok_or_else(|| {
        PassError::transient(Cause::BmcBadReply, format!("{} has no known PowerState.", system.url.path()))
    })?;
    Ok((system, state))
}

fn reset(client: &Client<'_>, system: &Reply, offer: &Offer, reset_type: &str) -> Call {
    let target = offer.target.clone().unwrap_or_else(|| below(&system.url, &format!("Actions/{RESET}")));
    client.post(target, json!({RESET_TYPE: reset_type}))
}

/// A restart or an interrupt leaves nothing to look at, so one that may have arrived is not sent again.
pub async fn pulse(client: &mut Client<'_>, system: &Reply, reset_type: &str) -> Pass {
    let offer = Offer::read(client, system, RESET).await?;
    if offer.choose(RESET_TYPE, &[reset_type]).is_none() {
        return Err(PassError::unsupported(format!("The BMC does not offer {reset_type}.")));
    }
    match client.accepted(reset(client, system, &offer, reset_type), reset_type).await {
        Err(PassError::Transient(evidence)) if evidence.cause != Cause::BmcCommandRefused => {
            Err(evidence.into())
        }
        accepted => accepted.map(|_| Progress::Done),
    }
}

pub async fn set(client: &mut Client<'_>, wanted: Power, is_graceful: bool) -> Pass {
    let (system, state) = read_state(client).await?;
    let (goal, failure, must_wait) = match wanted {
        Power::On => (PowerState::On, Cause::PowerOnFailed, state != PowerState::Off),
        // A forced power-off does not wait for a shutdown that may be stuck.
        Power::Off => {
            (PowerState::Off, Cause::PowerOffFailed, is_graceful && state == PowerState::PoweringOff)
        }
    };
    if state == goal {
        return Ok(Progress::Done);
    }
    if must_wait || client.has_commanded {
        let detail = format!("The machine did not {wanted} in time: its BMC still reports {state:?}.");
        return Ok(Progress::Waiting(Evidence::new(failure, detail)));
    }
    let offer = Offer::read(client, &system, RESET).await?;
    // Some BMCs list only what suits the present state, and are slow to change the list.
    let surely = |types: &[&'static str]| offer.choose(RESET_TYPE, types).unwrap_or(types[0]);
    let reset_type = match wanted {
        Power::On => surely(TURN_ON),
        Power::Off if is_graceful => shutdown_type(&offer)
            .ok_or_else(|| PassError::unsupported("The BMC offers no soft power off."))?,
        Power::Off => surely(TURN_OFF),
    };
    let reply = client.command(reset(client, &system, &offer, reset_type)).await?;
    if reply.status.is_success() {
        return Ok(Progress::Commanded);
    }
    // A BMC may refuse because the machine has got there in the meantime.
    if read_state(client).await?.1 == goal {
        return Ok(Progress::Done);
    }
    Err(client.refused(failure, &format!("the power command {reset_type}"), &reply))
}

//! Power, and the interrupt.

use ironlease_types::hardware::Power;
use ironlease_types::{Cause, Evidence};

use super::client::{Client, refused};
use super::message::{Function, code, control};
use crate::action_loop::{PassError, Progress};

pub async fn read(client: &mut Client<'_>) -> Result<Power, PassError> {
    let (code, status) = client.read(Function::CHASSIS_STATUS, &[]).await?;
    let state = status.first().filter(|_| code == code::OK);
    let state = state.ok_or_else(|| refused(Cause::BmcBadReply, "a read of the power", code))?;
    Ok(*client.observation.power.insert(if state & 1 == 1 { Power::On } else { Power::Off }))
}

pub struct PowerChange {
    wanted: Power,
    control: u8,
    accepted: bool,
}

impl PowerChange {
    pub fn to(wanted: Power) -> Self {
        Self {
            wanted,
            control: if wanted == Power::On { control::ON } else { control::OFF },
            accepted: false,
        }
    }

    pub fn shut_down() -> Self {
        Self { control: control::SHUT_DOWN, ..Self::to(Power::Off) }
    }

    pub async fn pass(&mut self, client: &mut Client<'_>) -> Result<Progress, PassError> {
        let cause = if self.wanted == Power::On { Cause::PowerOnFailed } else { Cause::PowerOffFailed };
        if read(client).await? == self.wanted {
            return Ok(Progress::Done);
        }
        if self.accepted {
            let detail = format!("The machine did not {} in time.", self.wanted);
            return Ok(Progress::Waiting(Evidence::new(cause, detail)));
        }
        match client.command(Function::CHASSIS_CONTROL, &[self.control]).await? {
            code::OK => {
                self.accepted = true;
                Ok(Progress::Commanded)
            }
            // A BMC may refuse because the machine has got there in the meantime.
            _ if read(client).await? == self.wanted => Ok(Progress::Done),
            code => Err(refused(cause, "a power command", code)),
        }
    }
}

/// A reset or an interrupt leaves nothing to look at, so one that may have arrived is not sent again.
pub async fn pulse(client: &Client<'_>, control: u8, what: &str) -> Result<Progress, PassError> {
    match client.command(Function::CHASSIS_CONTROL, &[control]).await {
        Ok(code::OK) => Ok(Progress::Done),
        Ok(code::UNKNOWN_COMMAND | code::INVALID_DATA) => {
            Err(PassError::fatal(Cause::Unsupported, format!("The BMC does not offer {what}.")))
        }
        Ok(code) => Err(refused(Cause::BmcCommandRefused, what, code)),
        Err(PassError::Transient(evidence)) if evidence.cause == Cause::BmcTimeout => {
            Err(PassError::Fatal(evidence.into()))
        }
        Err(error) => Err(error),
    }
}

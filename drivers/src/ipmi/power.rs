//! Power, and the interrupt.

use ironlease_types::hardware::Power;
use ironlease_types::{Cause, Evidence};

use super::client::{Client, refused};
use super::message::{Function, code};
use crate::action_loop::{Pass, PassError, Progress};

/// The byte and the bit of each in the chassis status.
const FAULTS: [(usize, u8, &str); 4] =
    [(0, 1, "a power overload"), (0, 3, "a power fault"), (2, 2, "a drive fault"), (2, 3, "a cooling fault")];

pub async fn read(client: &mut Client<'_>) -> Pass<Power> {
    let (code, status) = client.read(Function::CHASSIS_STATUS, &[]).await?;
    let state = status.first().filter(|_| code == code::OK);
    let state = state.ok_or_else(|| refused(Cause::BmcBadReply, "a read of the power", code))?;
    let is_set =
        |&(byte, bit, _): &(usize, u8, &str)| status.get(byte).is_some_and(|flags| (flags >> bit) & 1 == 1);
    let faults = Vec::from_iter(FAULTS.into_iter().filter(is_set).map(|(.., what)| what));
    client.observation.alarm = (!faults.is_empty()).then(|| faults.join(" and "));
    Ok(*client.observation.power.insert(if state & 1 == 1 { Power::On } else { Power::Off }))
}

/// Sends the command `control`, unless the power is as `wanted` or the BMC has `accepted` it.
pub async fn set(client: &mut Client<'_>, wanted: Power, control: u8, accepted: &mut bool) -> Pass {
    let cause = if wanted == Power::On { Cause::PowerOnFailed } else { Cause::PowerOffFailed };
    if read(client).await? == wanted {
        return Ok(Progress::Done);
    }
    if *accepted {
        return Ok(Progress::Waiting(Evidence::new(cause, format!("The machine did not {wanted} in time."))));
    }
    match client.command(Function::CHASSIS_CONTROL, &[control]).await? {
        code::OK => {
            *accepted = true;
            Ok(Progress::Commanded)
        }
        // A BMC may refuse because the machine has got there in the meantime.
        _ if read(client).await? == wanted => Ok(Progress::Done),
        code => Err(refused(cause, "a power command", code)),
    }
}

/// A reset or an interrupt leaves nothing to look at, so one that may have arrived is not sent again.
pub async fn pulse(client: &Client<'_>, control: u8, what: &str) -> Pass {
    match client.command(Function::CHASSIS_CONTROL, &[control]).await {
        Ok(code::OK) => Ok(Progress::Done),
        Ok(code::UNKNOWN_COMMAND | code::INVALID_DATA) => {
            Err(PassError::unsupported(format!("The BMC does not offer {what}.")))
        }
        Ok(code) => Err(refused(Cause::BmcCommandRefused, what, code)),
        Err(PassError::Transient(evidence)) if evidence.cause == Cause::BmcTimeout => Err(evidence.into()),
        Err(error) => Err(error),
    }
}

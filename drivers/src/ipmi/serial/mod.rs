//! Serial-over-LAN, in a session of its own. Closing that frees the console for others.

mod flow;

use std::convert::Infallible;
use std::time::Duration;

use flow::{Flow, Report};
use ironlease_types::Cause;
use ironlease_types::hardware::Machine;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use super::client::Client;
use super::message::{Function, Message, code};
use super::packet::kind;
use super::session::{Answer, Arrival, Session};
use crate::action_loop::{Pass, PassError};
use crate::console::{Output, Terminal};

/// The payload's kind, and its first instance.
const CONSOLE: [u8; 2] = [kind::SERIAL, 1];
/// Encrypted and signed, with the BMC's own use of the port put off and its handshake left alone, as ipmitool asks.
const ACTIVATION: [u8; 6] = [CONSOLE[0], CONSOLE[1], 0xc6, 0, 0, 0];
const DEACTIVATION: [u8; 6] = [CONSOLE[0], CONSOLE[1], 0, 0, 0, 0];
const IN_USE: [u8; 2] = [0x80, 0x82];
const TURNED_OFF: u8 = 0x81;
const THIS_SESSION: u8 = 0;
const SLOT_COUNT: u8 = 0x3f;

/// A BMC ends a session that is idle for about a minute, and does not say that it has.
const KEEP_ALIVE_PERIOD: Duration = Duration::from_secs(5);
const LONGEST_SILENCE: Duration = Duration::from_secs(17);
const RESEND_AFTER: Duration = Duration::from_millis(500);

/// Ends only when the connection does.
pub async fn relay(
    client: &Client<'_>,
    machine: Option<&Machine>,
    terminal: &mut Terminal,
) -> Pass<Infallible> {
    let mut session = client.own_session().await?;
    let mut flow = Flow::new(activate(&mut session, machine, terminal).await?);
    session.send_serial(&flow.greeting())?;
    terminal.connected().await;

    let (mut keep_alive, mut heard_at, mut resend_at) = (interval(KEEP_ALIVE_PERIOD), Instant::now(), None);
    keep_alive.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let is_due = tokio::select! {
            biased;
            _ = keep_alive.tick() => {
                if heard_at.elapsed() > LONGEST_SILENCE {
                    return Err(PassError::transient(Cause::BmcTimeout, "The BMC has stopped answering."));
                }
                session.send_request(Function::PAYLOAD_HOLDER, &CONSOLE)?;
                false
            }
            Some(typed) = terminal.input.recv(), if flow.unacknowledged().is_none() => {
                flow.queue(typed);
                true
            }
            () = sleep_until(resend_at.unwrap_or(heard_at)), if resend_at.is_some() => true,
            arrival = session.receive() => {
                let Some(arrival) = arrival? else { continue };
                let has_advanced = take(arrival, &mut session, &mut flow, terminal).await?;
                heard_at = Instant::now();
                has_advanced
            }
        };
        if is_due {
            resend_at = flow.unacknowledged().map(|_| Instant::now() + RESEND_AFTER);
            flow.unacknowledged().map_or(Ok(()), |packet| session.send_serial(packet))?;
        }
    }
}

/// Returns whether the BMC has taken some of what was typed.
async fn take(arrival: Arrival, session: &mut Session, flow: &mut Flow, terminal: &Terminal) -> Pass<bool> {
    match arrival {
        Arrival::Message(Message { function: Function::PAYLOAD_HOLDER, data, .. }) => match data[..] {
            [code::OK, a, b, c, d, ..] if !session.is_named([a, b, c, d]) => Err(taken()),
            _ => Ok(false),
        },
        Arrival::Message(_) => Ok(false),
        Arrival::Serial(packet) => {
            let Some(Report { output, reply, has_advanced, is_last }) = flow.receive(&packet) else {
                return Ok(false);
            };
            reply.map_or(Ok(()), |reply| session.send_serial(&reply))?;
            if !output.is_empty() {
                terminal.show(Output::Bytes(output.to_vec())).await;
            }
            if is_last { Err(taken()) } else { Ok(has_advanced) }
        }
    }
}

fn taken() -> PassError {
    PassError::transient(Cause::BmcSessionsFull, "Another session has the BMC's serial console.")
}

/// Returns the largest packet that the BMC takes.
async fn activate(session: &mut Session, machine: Option<&Machine>, terminal: &Terminal) -> Pass<usize> {
    let mut ask = async |function, data: &[u8]| -> Pass<Answer> {
        let answer = session.read(function, data, terminal.request_timeout).await?;
        answer.ok_or_else(|| PassError::transient(Cause::BmcTimeout, "The BMC did not answer."))
    };
    if machine.is_some() {
        super::machine_in(ask(Function::SYSTEM_GUID, &[]).await?, machine)?;
    }
    // Commands would find no slot, and the host would be blamed for that.
    let (code, slots) = ask(Function::SESSION_INFO, &[THIS_SESSION]).await?;
    let is_last = |all: u8, used: u8| (1..=used & SLOT_COUNT).contains(&(all & SLOT_COUNT));
    if code == code::OK && matches!(slots[..], [_, all, used, ..] if is_last(all, used)) {
        let detail = "The console would take the BMC's last session slot, which is left for commands.";
        return Err(PassError::transient(Cause::BmcSessionsFull, detail));
    }
    let mut answer = ask(Function::ACTIVATE_PAYLOAD, &ACTIVATION).await?;
    if terminal.displaces_others && IN_USE.contains(&answer.0) {
        ask(Function::DEACTIVATE_PAYLOAD, &DEACTIVATION).await?;
        answer = ask(Function::ACTIVATE_PAYLOAD, &ACTIVATION).await?;
    }
    match (answer.0, &answer.1[..]) {
        (code::OK, &[_, _, _, _, low, high, ..]) => Ok(u16::from_le_bytes([low, high]).into()),
        (code, _) if IN_USE.contains(&code) => Err(taken()),
        (code, _) if code::BUSY.contains(&code) => {
            Err(super::client::refused(Cause::BmcError, "for its console", code))
        }
        (TURNED_OFF, _) => Err(PassError::unsupported(
            "The BMC has serial-over-LAN turned off, or not allowed for the node's account. Turn it on there.",
        )),
        (code, _) => Err(PassError::unsupported(format!(
            "The BMC refuses serial-over-LAN, with the code {code:#04x}."
        ))),
    }
}

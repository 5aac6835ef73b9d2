//! The system event log.

use std::collections::VecDeque;

use ironlease_types::hardware::MAX_EVENT_LOG_ENTRIES;
use ironlease_types::{Cause, Timestamp};

use super::client::{Client, refused};
use super::message::{Function, code};
use crate::action_loop::{Pass, PassError, Progress};

/// The log is a list that leads forwards only, and each entry costs a request.
const MAX_ENTRIES_READ: usize = 256;
const FIRST: u16 = 0;
const LAST: u16 = 0xffff;
const WHOLE_ENTRY: u8 = 0xff;
const SYSTEM_EVENT: u8 = 0x02;
/// A smaller time counts from the BMC's start.
const EARLIEST_REAL_TIME: u32 = 0x2000_0000;

/// By the number of the sensor's type, from 1.
const SENSORS: [&str; 19] = [
    "temperature",
    "voltage",
    "current",
    "fan",
    "intrusion",
    "security",
    "processor",
    "power supply",
    "power unit",
    "cooling",
    "other",
    "memory",
    "drive slot",
    "memory resize",
    "firmware progress",
    "event logging",
    "watchdog",
    "system event",
    "critical interrupt",
];

pub async fn read(client: &mut Client<'_>) -> Pass {
    let mut lines = VecDeque::new();
    let mut id = FIRST;
    if let Some((_, last)) = entry(client, LAST).await? {
        // Most BMCs number their entries in order, which spares reading the old ones.
        let recent = u16::from_le_bytes([last[0], last[1]]).saturating_sub(MAX_EVENT_LOG_ENTRIES as u16 - 1);
        if recent != FIRST && entry(client, recent).await?.is_some() {
            id = recent;
        }
    }
    for _ in 0..MAX_ENTRIES_READ {
        let Some((next, record)) = entry(client, id).await? else { break };
        if lines.len() == MAX_EVENT_LOG_ENTRIES {
            lines.pop_front();
        }
        lines.push_back(describe(record));
        if next == LAST || next == id {
            break;
        }
        id = next;
    }
    client.observation.event_log = Some(Vec::from(lines).join("\n"));
    Ok(Progress::Done)
}

/// The next entry's number, and this entry.
async fn entry(client: &Client<'_>, id: u16) -> Pass<Option<(u16, [u8; 16])>> {
    let [low, high] = id.to_le_bytes();
    match client.read(Function::EVENT_LOG_ENTRY, &[0, 0, low, high, 0, WHOLE_ENTRY]).await? {
        (code::OK, data) => Ok(data
            .split_first_chunk()
            .and_then(|(next, rest)| Some((u16::from_le_bytes(*next), *rest.first_chunk()?)))),
        (code::NOT_PRESENT, _) => Ok(None),
        (code::UNKNOWN_COMMAND, _) => Err(PassError::unsupported("The BMC has no event log.")),
        (code, _) => Err(refused(Cause::BmcBadReply, "a read of its event log", code)),
    }
}

fn describe(record: [u8; 16]) -> String {
    let [_, _, SYSTEM_EVENT, a, b, c, d, _, _, _, sensor, number, event, ref data @ ..] = record else {
        return format!("vendor's record {}", hex::encode(record));
    };
    let secs = u32::from_le_bytes([a, b, c, d]);
    let time = Timestamp::from_second(secs.into()).ok().filter(|_| secs >= EARLIEST_REAL_TIME);
    let time = time.map_or_else(|| format!("{secs} s after the BMC's start:"), |time| time.to_string());
    let name = SENSORS.get(usize::from(sensor).wrapping_sub(1)).map(|name| (*name).to_owned());
    format!(
        "{time} {} sensor {number:#04x} {} event {:#04x}, data {}",
        name.unwrap_or_else(|| format!("type {sensor:#04x}")),
        if event & 0x80 == 0 { "asserted" } else { "deasserted" },
        event & 0x7f,
        hex::encode(data)
    )
}

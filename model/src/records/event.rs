//! The log of what happened. A commit writes its events in its own transaction.

use std::fmt;
use std::str::FromStr;

use ironlease_types::names::quoted;
use ironlease_types::{Id, Refusal, Timestamp, Unknown};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{DecodeError, EVENT_TYPES, Revision, decode};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Stays the same however often the event is delivered.
    pub id: Id<Event>,
    /// `topic.what`, such as `ticket.opened`.
    #[serde(rename = "type")]
    pub event_type: String,
    pub at: Timestamp,
    pub subject: Uuid,
    pub data: Value,
    /// The projects that its subject belonged to, which may read it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub projects: Vec<String>,
    /// Who asked for the change, if they had logged in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Box<str>>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Event {
    pub const PREFIX: &str = "events/";

    pub(crate) fn new(id: Id<Self>, event_type: String, at: Timestamp, subject: Uuid, data: Value) -> Self {
        Self { id, event_type, at, subject, data, by: None, projects: Vec::new(), unknown: Unknown::new() }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        decode(bytes).map(|(event, _)| event)
    }

    /// Topic and subject come first, so that one subject's history is one range.
    pub fn key(&self) -> String {
        let topic = self.event_type.split('.').next().unwrap_or_default();
        format!("{}{}", Self::prefix(topic, Some(self.subject)), self.id)
    }

    pub fn prefix(topic: &str, subject: Option<Uuid>) -> String {
        match subject {
            Some(subject) => format!("{}{topic}/{subject}/", Self::PREFIX),
            None => format!("{}{topic}/", Self::PREFIX),
        }
    }

    pub(crate) fn subject_in(key: &str) -> Option<Uuid> {
        Uuid::try_parse(key.rsplit('/').nth(1)?).ok()
    }

    /// The topic and id in an event's key.
    pub fn parse_key(key: &str) -> Option<(&str, Id<Self>)> {
        let (topic, rest) = key.strip_prefix(Self::PREFIX)?.split_once('/')?;
        Some((topic, Id::new(Uuid::try_parse(rest.split_once('/')?.1).ok()?)))
    }
}

/// An event as text, which any number of readers can pass on without decoding it.
#[derive(Debug, Deserialize)]
pub struct Logged {
    pub id: Id<Event>,
    #[serde(rename = "type")]
    pub event_type: String,
    #[serde(default)]
    pub projects: Vec<String>,
    /// The whole event, on one line.
    #[serde(skip)]
    pub json: String,
}

impl Logged {
    pub fn read(stored: &[u8]) -> Option<Self> {
        let (json, _) = decode::<Box<RawValue>>(stored).ok()?;
        let mut json = Box::<str>::from(json).into_string();
        if json.contains(['\r', '\n']) {
            json = json.replace(['\r', '\n'], " ");
        }
        let head = serde_json::from_str(&json).ok()?;
        Some(Self { json, ..head })
    }

    pub fn event(&self) -> Option<Event> {
        serde_json::from_str(&self.json).ok()
    }

    pub fn matches(&self, patterns: &[String]) -> bool {
        patterns.iter().any(|pattern| matches_pattern(&self.event_type, pattern))
    }
}

/// Refuses a pattern that is misspelt, and so would silently match nothing.
pub fn check_pattern(pattern: &str) -> Result<(), Refusal> {
    if EVENT_TYPES.iter().any(|event_type| matches_pattern(event_type, pattern)) {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "No event type matches '{}'. The types are {}; a pattern may end in *.",
        quoted(pattern),
        EVENT_TYPES.join(", ")
    )))
}

/// A pattern is an event type, or the start of one followed by `*`.
pub fn matches_pattern(event_type: &str, pattern: &str) -> bool {
    pattern.strip_suffix('*').map_or(event_type == pattern, |start| event_type.starts_with(start))
}

/// A place in the log, which is ordered by revision and then by event id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    /// Revisions compare only within one epoch of the store.
    pub epoch: u32,
    pub revision: Revision,
    pub event: Id<Event>,
}

impl Cursor {
    /// After everything up to and including `revision`.
    pub const fn after(epoch: u32, revision: Revision) -> Self {
        Self { epoch, revision, event: Id::new(Uuid::max()) }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}-{}-{}", self.epoch, self.revision, self.event.uuid().simple())
    }
}

impl FromStr for Cursor {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let parse = || {
            let mut parts = text.trim().splitn(3, '-');
            Some(Self {
                epoch: u32::from_str_radix(parts.next()?, 16).ok()?,
                revision: parts.next()?.parse().ok()?,
                event: Id::new(Uuid::try_parse(parts.next()?).ok()?),
            })
        };
        parse().ok_or_else(|| Refusal::invalid("The cursor is malformed. Send one back exactly as it came."))
    }
}

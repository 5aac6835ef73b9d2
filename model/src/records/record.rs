//! What every record has, and the form in which it is stored.

use std::sync::Arc;

use ironlease_types::{Id, Timestamp, Unknown};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{FORMAT, OfKind, Subject, Summary, Tag, format};

/// Marks a store that a restore has not finished writing.
pub(crate) const UNFINISHED: u32 = u32::MAX;

/// Few records are larger.
const USUAL_BYTES: usize = 1000;

/// Counts the store's writes. A record that does not exist has revision 0.
pub type Revision = i64;

pub trait Record: OfKind + Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    fn id(&self) -> Id<Self> {
        Self::ID_OF(self)
    }

    /// What users can call it in place of its UUID. No two records of a kind share one.
    fn name(&self) -> Option<&str> {
        None
    }

    /// Other values that no two records of this kind may share, as (field, value).
    fn unique_values(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// The indexes that list it.
    fn tags(&self) -> Vec<Tag> {
        Vec::new()
    }

    /// What its events say. A change to this is announced; a record with none has no events.
    fn summary(&self) -> Option<Summary<'_>> {
        None
    }

    /// The subjects, other than itself, that may have something to do when it changes or goes.
    fn concerns(&self) -> Vec<Subject> {
        Vec::new()
    }

    /// The oldest format that has its steps and states. Causes and fields are found in its JSON.
    fn format(&self) -> u32 {
        format::first()
    }

    /// Called when it is written over an earlier version.
    fn touch(&mut self, _now: Timestamp) {}
}

#[derive(Clone, Debug)]
pub struct Stored<T> {
    pub record: Arc<T>,
    pub created: Revision,
    pub modified: Revision,
    pub(crate) context: Context,
}

/// What the stored form carries beside the record.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Context {
    pub project: Option<Box<str>>,
    /// The W3C `traceparent` of the last request that wrote the record.
    pub trace: Option<Box<str>>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T, C = Context> {
    format: u32,
    record: T,
    #[serde(flatten)]
    context: C,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("{}", why_unreadable(*.0))]
    NewerFormat(u32),
    /// Gives the place only: the parser's own message can quote a secret.
    #[error("the record is damaged at column {0}, or needs a key that this conductor lacks")]
    Damaged(usize),
}

fn why_unreadable(format: u32) -> String {
    if format == UNFINISHED {
        return "a restore into this store is under way or was cut short; let it end, or run it again".into();
    }
    format!(
        "the store holds format {format}, and this release reads only up to format {FORMAT}; \
         run the release that wrote it, or a later one"
    )
}

/// Returns the value, and the format that it is stamped with, which is `least` or a later one.
pub(crate) fn encode<T: Serialize>(record: &T, least: u32, context: &Context) -> (Vec<u8>, u32) {
    let stamped = |format| {
        let mut bytes = Vec::with_capacity(USUAL_BYTES);
        // Records hold only string keys and finite numbers, which always serialise.
        let _ = serde_json::to_writer(&mut bytes, &Envelope { format, record, context });
        bytes
    };
    let bytes = stamped(least);
    match format::of(str::from_utf8(&bytes).unwrap_or_default()) {
        format if format <= least => (bytes, least),
        format => (stamped(format), format),
    }
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, Context), DecodeError> {
    #[derive(Deserialize)]
    struct Stamp {
        format: u32,
    }
    // One check of the whole is faster than the parser's, which is made for each string.
    let text = str::from_utf8(bytes).map_err(|error| DecodeError::Damaged(error.valid_up_to() + 1))?;
    match serde_json::from_str::<Envelope<T>>(text) {
        Ok(envelope) if envelope.format <= FORMAT => Ok((envelope.record, envelope.context)),
        Ok(envelope) => Err(DecodeError::NewerFormat(envelope.format)),
        Err(error) => match serde_json::from_str::<Stamp>(text) {
            Ok(Stamp { format }) if format > FORMAT => Err(DecodeError::NewerFormat(format)),
            _ => Err(DecodeError::Damaged(error.column())),
        },
    }
}

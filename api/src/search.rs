//! The `search` of a list.

use ironlease_types::Refusal;
use ironlease_types::names::{MAX_NAME_CHARS, check_length};
use uuid::Uuid;

use crate::call::Call;

/// A shorter start would be found in some UUID of any large fleet.
const LEAST_UUID_CHARS: usize = 8;

/// Words, in lower case, of which each must be found.
pub struct Search(Vec<String>);

impl Search {
    pub fn of(call: &Call) -> Result<Self, Refusal> {
        check_length("The search", call.param("search"), MAX_NAME_CHARS)?;
        Ok(Self(call.param("search").unwrap_or_default().split_whitespace().map(str::to_lowercase).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether each word is a part of one of the texts, or begins one of the UUIDs.
    pub fn finds(&self, texts: &[Option<&str>], uuids: &[Option<Uuid>]) -> bool {
        let text = Vec::from_iter(texts.iter().flatten().copied()).join("\n").to_lowercase();
        let begins = |word: &str, uuid: &Uuid| {
            uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()).starts_with(word)
        };
        self.0.iter().all(|word| {
            text.contains(word)
                || (word.len() >= LEAST_UUID_CHARS && uuids.iter().flatten().any(|uuid| begins(word, uuid)))
        })
    }
}

//! Public keys that instances are given by config drive.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::network::check_label;
use crate::stack::Stack;
use crate::{Draft, Id, Record, Refusal, Timestamp, Unknown};

const MAX_KEY_BYTES: usize = 8 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyPair {
    pub id: Id<KeyPair>,
    pub name: String,
    pub public_key: String,
    /// The stack that will delete it.
    pub stack: Option<Id<Stack>>,
    pub created_at: Timestamp,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Record for KeyPair {
    fn id(&self) -> Id<Self> {
        self.id
    }

    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn summary(&self) -> Option<Value> {
        Some(json!({"uuid": self.id, "name": self.name}))
    }
}

impl KeyPair {
    pub fn create(
        draft: &mut Draft,
        name: &str,
        public_key: &str,
        stack: Option<Id<Stack>>,
    ) -> Result<Id<Self>, Refusal> {
        check_label("key pair name", name)?;
        let (public_key, created_at) = (checked_key(public_key)?, draft.now);
        let pair = Self {
            id: draft.new_id(),
            name: name.into(),
            public_key,
            stack,
            created_at,
            unknown: Unknown::new(),
        };
        Ok(draft.create(pair)?.id)
    }
}

/// The message never quotes the text, because the usual mistake is to send the private key.
pub(crate) fn checked_key(text: &str) -> Result<String, Refusal> {
    let key = text.trim_start_matches('\u{feff}').trim();
    let mut words = key.split_whitespace();
    let has_type = words
        .next()
        .is_some_and(|kind| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| kind.starts_with(start)));
    if has_type && words.next().is_some() && key.len() <= MAX_KEY_BYTES && !key.contains(['\n', '\r']) {
        return Ok(key.to_owned());
    }
    Err(Refusal::invalid(format!(
        "public_key must be one line of at most {MAX_KEY_BYTES} bytes, as in a .pub file: its type, such as ssh-ed25519, then the key."
    )))
}

//! Checks and creates key pairs.

use ironlease_types::names::check_label;
use ironlease_types::{Id, Refusal};

use crate::records::{KeyPair, Stack};
use crate::transaction::Draft;

const MAX_KEY_BYTES: usize = 8 * 1024;

impl KeyPair {
    pub fn create(
        draft: &mut Draft,
        name: &str,
        public_key: &str,
        stack: Option<Id<Stack>>,
    ) -> Result<Id<Self>, Refusal> {
        check_label("key pair name", name)?;
        let (public_key, created_at) = (checked_key(public_key)?, draft.now);
        let pair =
            Self { id: draft.new_id(), name: name.into(), public_key, stack, created_at, ..Self::default() };
        Ok(draft.create(pair)?.id)
    }
}

/// The message never quotes the text, because the usual mistake is to send the private key.
pub(crate) fn checked_key(text: &str) -> Result<String, Refusal> {
    let key = text.trim();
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

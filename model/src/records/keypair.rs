//! A public key that instances are given by config drive.

use ironlease_types::{Id, MASK, Timestamp, Unknown, is_default};
use serde::{Deserialize, Serialize};

use super::{Record, Stack, Summary};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeyPair {
    pub id: Id<KeyPair>,
    pub name: String,
    /// Its name comes from a template's hidden parameter, so its events leave that out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) name_is_hidden: bool,
    pub public_key: String,
    /// The stack that will delete it.
    pub stack: Option<Id<Stack>>,
    pub created_at: Timestamp,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for KeyPair {
    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn summary(&self) -> Option<Summary<'_>> {
        Some(Summary::Keypair {
            uuid: self.id.uuid(),
            name: if self.name_is_hidden { MASK } else { &self.name },
        })
    }
}

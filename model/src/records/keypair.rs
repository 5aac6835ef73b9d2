//! A public key that instances are given by config drive.

use ironlease_types::{Id, Timestamp, Unknown};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Record, Stack};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyPair {
    pub id: Id<KeyPair>,
    pub name: String,
    pub public_key: String,
    /// The stack that will delete it.
    pub stack: Option<Id<Stack>>,
    pub created_at: Timestamp,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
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

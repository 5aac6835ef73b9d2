//! What is kept of a request that had an `Idempotency-Key`.

use std::time::Duration;

use ironlease_types::{Id, Timestamp, Unknown};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Record;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub(crate) id: Id<Receipt>,
    pub(crate) request: Id<KeyedRequest>,
    /// What the request made or changed.
    pub(crate) result: Uuid,
    pub expires: Timestamp,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Receipt {}

impl Receipt {
    pub const LIFETIME: Duration = Duration::from_hours(24);
    pub const KEPT: usize = 100_000;
}

/// A request that carries a key.
#[derive(Clone, Debug)]
pub struct KeyedRequest {
    pub(crate) key: Vec<u8>,
    pub(crate) hash: Id<KeyedRequest>,
}

impl KeyedRequest {
    pub fn new(key: &[u8], path: &str, body: &[u8]) -> Self {
        Self { key: key.to_vec(), hash: Id::derived(&[path.as_bytes(), body]) }
    }
}

//! `Idempotency-Key`: a request that is sent twice is carried out once.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Draft, Id, Record, Refusal, Timestamp, Unknown, after};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    id: Id<Receipt>,
    request: Id<Request>,
    /// What the request made or changed.
    result: Uuid,
    pub expires: Timestamp,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Receipt {
    pub const LIFETIME: Duration = Duration::from_hours(24);
    pub const KEPT: usize = 100_000;
}

impl Record for Receipt {
    fn id(&self) -> Id<Self> {
        self.id
    }
}

/// A request that carries a key.
#[derive(Clone, Debug)]
pub struct Request {
    key: Vec<u8>,
    hash: Id<Request>,
}

impl Request {
    pub fn new(key: &[u8], path: &str, body: &[u8]) -> Self {
        Self { key: key.to_vec(), hash: Id::derived(&[path.as_bytes(), body]) }
    }
}

/// Runs `decide`, unless the same request has already been carried out.
pub fn once<T>(
    draft: &mut Draft,
    request: Option<&Request>,
    decide: impl FnOnce(&mut Draft) -> Result<Id<T>, Refusal>,
) -> Result<Id<T>, Refusal> {
    let Some(request) = request else { return decide(draft) };
    let id = Id::derived(&[draft.origin.project.as_deref().unwrap_or_default().as_bytes(), &request.key]);
    match draft.get::<Receipt>(id).filter(|receipt| receipt.expires > draft.now) {
        Some(receipt) if receipt.request == request.hash => Ok(Id::new(receipt.result)),
        Some(_) => Err(Refusal::conflict(
            "This Idempotency-Key was used for a different request. Use a new key for each new request.",
        )),
        None => {
            let result = decide(draft)?;
            let expires = after(draft.now, Receipt::LIFETIME);
            draft.put(Receipt {
                id,
                request: request.hash,
                result: result.uuid(),
                expires,
                unknown: Unknown::new(),
            });
            Ok(result)
        }
    }
}

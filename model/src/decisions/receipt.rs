//! `Idempotency-Key`: a request that is sent twice is carried out once.

use ironlease_types::{Id, Refusal, Unknown, after};

use crate::records::{KeyedRequest, Receipt};
use crate::transaction::Draft;

/// Runs `decide`, unless the same request has already been carried out.
pub fn once<T>(
    draft: &mut Draft,
    request: Option<&KeyedRequest>,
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

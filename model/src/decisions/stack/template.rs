//! A template with all that came with it. It is bulk, so it stays out of the replica; it never
//! changes, and it has exactly one owner, a stack or a snapshot.

use ironlease_hot::Blueprint;
use ironlease_types::{Id, Refusal, Sealed};

use crate::records::{DecodeError, Template, decode};
use crate::transaction::Draft;

/// Sealed, this still fits one transaction.
const MAX_BYTES: usize = 700 * 1024;

impl Template {
    pub const PREFIX: &str = "templates/";

    pub fn key(id: Id<Self>) -> String {
        format!("{}{id}", Self::PREFIX)
    }

    pub fn compile(&self) -> Result<Blueprint, Refusal> {
        Ok(ironlease_hot::compile(&self.source, &self.context)?)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let (sealed, _) = decode::<Sealed>(bytes)?;
        sealed.open().ok_or(DecodeError::Damaged(0))
    }

    pub(super) fn store(&self, draft: &mut Draft) -> Result<Id<Self>, Refusal> {
        let sealed = Sealed::of(self);
        if sealed.expose().len() > MAX_BYTES {
            return Err(Refusal::invalid(format!(
                "The template, files, environment and parameters are larger than {MAX_BYTES} bytes together. Split the stack."
            )));
        }
        let id = draft.new_id();
        draft.put_bulk(Self::key(id), Some(sealed));
        Ok(id)
    }

    pub(super) fn discard(draft: &mut Draft, id: Id<Self>) {
        draft.put_bulk(Self::key(id), None);
    }
}

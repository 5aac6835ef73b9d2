//! What becomes of stored values that are older than the fleet: a backup's, or those of a store that was
//! rolled back.

use crate::records::{Context, Control, DecodeError, Kind, Node, Record, UNFINISHED, decode, encode};

/// Stands in place of the cluster's identity until the restore is whole. No release starts on it.
pub fn unfinished_mark() -> Vec<u8> {
    format!("{{\"format\":{UNFINISHED}}}").into_bytes()
}

/// Whether a record means anything outside the store that it was written to.
pub fn outlives_its_store(kind: Kind) -> bool {
    !kind.is_leased() && !matches!(kind, Kind::Sweep | Kind::Membership)
}

impl Node {
    /// Its machine may have moved on, so it is only observed. One that was already keeps its reason.
    pub fn mark_restored(&mut self) {
        if !self.is_observed() {
            self.begin_observing(Control::Restored);
        }
    }
}

pub fn decoded<T: Record>(bytes: &[u8]) -> Result<T, DecodeError> {
    decode(bytes).map(|(record, _)| record)
}

pub fn encoded<T: Record>(record: &T) -> Vec<u8> {
    encode(record, record.format(), &Context::default()).0
}

pub fn edited<T: Record>(bytes: &[u8], edit: impl FnOnce(&mut T)) -> Result<Vec<u8>, DecodeError> {
    let (mut record, context) = decode::<T>(bytes)?;
    edit(&mut record);
    Ok(encode(&record, record.format(), &context).0)
}

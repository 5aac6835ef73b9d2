//! What becomes of the stored values when a backup is put into another store.

use std::time::Duration;

use crate::event::Cursor;
use crate::node::Node;
use crate::outbox::Outbox;
use crate::record::{UNFINISHED, decode, encode};
use crate::subject::{Next, Subject};
use crate::upkeep::Identity;
use crate::{DecodeError, Fleet, Key, Kind, Record, Revision, Row, Tag, Timestamp, after};

const CUTOVER_POLL_PERIOD: Duration = Duration::from_secs(1);

/// Instances, stacks and uploads wait until the last restored node has been cut over. Before that
/// they would find no node, or delete images that the old conductors still use.
pub(crate) fn held_back(subject: Subject, next: Next, fleet: &Fleet, now: Timestamp) -> Next {
    let waits = next != Next::Idle && !matches!(subject, Subject::Node(_)) && fleet.count(&Tag::Restored) > 0;
    if waits { Next::At(after(now, CUTOVER_POLL_PERIOD)) } else { next }
}

/// Stands in place of the cluster's identity until the restore is whole. No release starts on it.
pub fn unfinished_mark() -> Vec<u8> {
    format!("{{\"format\":{UNFINISHED}}}").into_bytes()
}

/// Whether a record means anything outside the store that it was written to.
pub fn outlives_its_store(kind: Kind) -> bool {
    !kind.is_leased() && kind != Kind::Sweep
}

/// A live record's value in a store whose log of events ends at `end`.
pub fn restored(key: Key, bytes: &[u8], epoch: u32, end: Revision) -> Result<Vec<u8>, DecodeError> {
    match key.kind {
        Kind::Node => edited(bytes, |node: &mut Node| {
            node.restored |= !node.observed;
            node.observed = true;
        }),
        Kind::Outbox => edited(bytes, |outbox: &mut Outbox| outbox.cursor = Cursor::after(epoch, end)),
        Kind::Identity => edited(bytes, |identity: &mut Identity| identity.epoch = epoch),
        _ => Row::decode(key, bytes, 0, 0).map(|_| bytes.to_vec()),
    }
}

fn edited<T: Record>(bytes: &[u8], edit: impl FnOnce(&mut T)) -> Result<Vec<u8>, DecodeError> {
    let (mut record, context) = decode(bytes)?;
    edit(&mut record);
    Ok(encode(&record, context))
}

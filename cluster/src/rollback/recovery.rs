//! Makes the fleet in a store that has lost writes only observed, as a restore does.
//!
//! Invariant: from the first commit to the last the identity says that the store is recovering, and no
//! conductor joins or answers from it. Any conductor that finds it so carries the recovery on.

use std::time::Duration;

use bytes::Bytes;
use ironlease_model::restore::{decoded, edited, encoded};
use ironlease_model::{Identity, Key, Kind, Node, Outbox};

use super::{Condition, Loss, Past};
use crate::store::{
    Entry, Guard, MAX_BATCH_BYTES, MAX_TXN_OPS, Revision, Store, StoreError, Txn, Values, Write,
};
use crate::{Environment, HEAD, RAFT_POSITION};

/// Leaves room for the identity's guard, for `head`, and for what encryption adds.
pub(crate) const RECORDS_AT_ONCE: usize = MAX_TXN_OPS - 1;
pub(crate) const BYTES_AT_ONCE: usize = MAX_BATCH_BYTES / 2;

/// Takes the store a step towards being sound. Examine it again afterwards: another conductor may have
/// been at it too.
pub(crate) async fn recover(
    store: &dyn Store,
    environment: &Environment,
    past: &Past,
    condition: Condition,
) -> Result<(), StoreError> {
    match condition {
        Condition::Sound(_) => Ok(()),
        Condition::Lost(loss, identity) => begin(store, environment, past, loss, identity).await,
        Condition::Recovering(identity) => finish(store, identity).await,
    }
}

/// Returns the revision, if the identity was still at `identity_at` and the other guards held.
pub(crate) async fn commit(
    store: &dyn Store,
    identity_at: Revision,
    mut txn: Txn,
) -> Result<Option<Revision>, StoreError> {
    txn.guards.push(Guard { key: Key::of(Identity::ID).to_string(), at: identity_at });
    txn.writes.push(Write::put(HEAD, Bytes::new()));
    let outcome = store.commit(&[txn]).await?;
    Ok((outcome.applied == [true]).then_some(outcome.revision))
}

async fn begin(
    store: &dyn Store,
    environment: &Environment,
    past: &Past,
    loss: Loss,
    entry: Option<Entry>,
) -> Result<(), StoreError> {
    tracing::error!(
        %loss,
        "the store's records may be older than the machines; nodes are only observed until `ironlease cutover --restored`"
    );
    let found = entry.as_ref().and_then(|entry| decoded::<Identity>(&entry.value).ok());
    let mut identity = found.unwrap_or_else(|| Identity::new(environment.new_id(), 0));
    identity.epoch = environment.new_id::<()>().uuid().as_fields().0;
    // Later than any before it, whatever this conductor's clock says.
    let latest = identity.restored_at.max(past.watermark.as_ref().and_then(|mark| mark.restored_at));
    let after_latest = latest.and_then(|time| time.checked_add(Duration::from_millis(1)).ok());
    identity.restored_at = after_latest.max(Some(environment.now()));
    identity.store_recovering = true;
    identity.store_wiped |= loss == Loss::Wiped;
    let writes = vec![
        Write::put(Key::of(Identity::ID), encoded(&identity)),
        Write::Delete { key: RAFT_POSITION.into() },
    ];
    let txn = Txn { guards: Vec::new(), writes };
    commit(store, entry.map_or(0, |entry| entry.modified), txn).await.map(drop)
}

async fn finish(store: &dyn Store, entry: Entry) -> Result<(), StoreError> {
    let Ok(mut identity) = decoded::<Identity>(&entry.value) else { return Ok(()) };
    let scan =
        async |kind: Kind| store.scan(&kind.prefix(), Values::Include).await.map(|(_, entries)| entries);
    // Members that are listed after the recovery has ended are not its to put out.
    let members = scan(Kind::Member).await?;
    if commit(store, entry.modified, Txn::default()).await?.is_none() {
        return Ok(());
    }
    for lease in members.iter().filter_map(|member| member.lease) {
        store.revoke_lease(lease).await?;
    }

    let nodes =
        scan(Kind::Node).await?.into_iter().map(|entry| (edited(&entry.value, Node::mark_restored), entry));
    // What the store still has keeps its revisions, so a webhook goes on from where it stood.
    let outboxes = scan(Kind::Outbox).await?.into_iter().map(|entry| {
        (edited(&entry.value, |outbox: &mut Outbox| outbox.cursor.epoch = identity.epoch), entry)
    });
    let changes = nodes.chain(outboxes).filter_map(|(value, entry)| Some((value.ok()?, entry)));
    let mut changes = changes.filter(|(value, entry)| *value != entry.value).peekable();
    while changes.peek().is_some() {
        let (mut txn, mut bytes) = (Txn::default(), 0);
        while let Some((value, Entry { key, modified, .. })) = changes.next_if(|(value, _)| {
            txn.writes.is_empty()
                || (txn.writes.len() < RECORDS_AT_ONCE && bytes + value.len() <= BYTES_AT_ONCE)
        }) {
            bytes += value.len();
            txn.writes.push(Write::put(&key, value));
            txn.guards.push(Guard { key, at: modified });
        }
        if commit(store, entry.modified, txn).await?.is_none() {
            return Ok(());
        }
    }

    identity.store_recovering = false;
    let txn = Txn { guards: Vec::new(), writes: vec![Write::put(entry.key, encoded(&identity))] };
    commit(store, entry.modified, txn).await.map(drop)
}

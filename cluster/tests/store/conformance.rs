//! What every store must do. Each check gets a new, empty store.

use std::time::Duration;

use futures_util::StreamExt;
use ironlease_cluster::store::{
    EmbeddedStore, Guard, LeaseId, MAX_BATCH_BYTES, MAX_BATCH_TXNS, MAX_TXN_OPS, Select, Store, StoreError,
    Txn, Values, Write,
};
use ironlease_sim::local::LocalEtcd;
use ironlease_test_backends::MemoryStore;
use tokio::time::Instant;

use crate::against_model::random_histories_match_the_model;
use crate::support::*;

macro_rules! on_every_store {
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            use super::*;

            #[tokio::test(start_paused = true)]
            async fn in_a_map() {
                $check(&MemoryStore::default()).await;
            }

            #[tokio::test]
            async fn in_a_file() {
                let directory = tempfile::tempdir().unwrap();
                $check(&EmbeddedStore::open(&directory.path().join("store")).unwrap()).await;
            }

            #[tokio::test]
            async fn on_etcd() {
                // A lone member need not wait out a full election timeout.
                let flags = vec!["--heartbeat-interval=10".into(), "--election-timeout=100".into()];
                let options = ironlease_sim::local::Options { flags, tls: None };
                $check(&store_on(&LocalEtcd::start_with(1, options).await.unwrap())).await;
            }
        }
    )*};
}

on_every_store!(
    guards_decide_each_transaction_of_one_revision,
    a_batch_that_changes_nothing_makes_no_revision,
    an_ended_lease_fails_the_whole_batch,
    the_largest_batch_fits_and_is_watched_whole,
    requests_outside_the_contract_are_rejected,
    reads_select_keys_and_prefixes,
    a_big_scan_is_complete_and_ordered,
    a_watch_resumes_from_any_revision,
    a_watch_ends_where_history_is_missing,
    an_expired_lease_loses_its_keys_in_one_revision,
    a_revoked_lease_loses_only_the_keys_still_on_it,
    random_histories_match_the_model,
);

async fn guards_decide_each_transaction_of_one_revision(store: &dyn Store) {
    let created = write(store, [put("k", "1")]).await;
    let modified = write(store, [put("k", "2")]).await;
    let modified_at = |key: &str, at| Guard { key: key.into(), at };
    let cases = [
        (vec![modified_at("k", modified)], true),
        (vec![modified_at("absent", 0), modified_at("k", created)], false),
        (vec![modified_at("k", modified + 1)], false),
        (vec![modified_at("k", 0)], false),
        (vec![modified_at("absent", 0), modified_at("k", modified)], true),
        (vec![modified_at("absent", modified)], false),
    ];
    let batch = cases.iter().enumerate().map(|(index, (guards, _))| Txn {
        guards: guards.clone(),
        writes: vec![put(&format!("case/{index}"), "")],
    });
    let outcome = store.commit(&batch.collect::<Vec<_>>()).await.unwrap();
    assert_eq!((outcome.revision, outcome.applied), (modified + 1, cases.map(|(_, holds)| holds).to_vec()));
    let (_, written) = store.scan("case/", Values::Omit).await.unwrap();
    let written: Vec<_> = written.iter().map(|entry| (entry.key.as_str(), entry.modified)).collect();
    assert_eq!(written, [("case/0", modified + 1), ("case/4", modified + 1)]);
}

async fn a_batch_that_changes_nothing_makes_no_revision(store: &dyn Store) {
    let revision = write(store, [put("k", "")]).await;
    let stale = Txn { guards: vec![Guard { key: "k".into(), at: 0 }], writes: vec![delete("k")] };
    for batch in [vec![], vec![txn([])], vec![txn([delete("absent")])], vec![stale]] {
        assert_eq!(store.commit(&batch).await.unwrap().revision, revision, "{batch:?}");
    }
}

async fn an_ended_lease_fails_the_whole_batch(store: &dyn Store) {
    let revoked = store.grant_lease(LONG_TTL).await.unwrap();
    store.revoke_lease(revoked).await.unwrap();
    for lease in [revoked, LeaseId(0)] {
        let batch = [txn([put("a", "")]), txn([put("b", ""), put_leased("c", lease)])];
        assert_eq!(store.commit(&batch).await, Err(StoreError::LeaseGone));
    }
    assert_eq!(all_keys(store).await, [""; 0]);
}

async fn the_largest_batch_fits_and_is_watched_whole(store: &dyn Store) {
    let lease = Some(store.grant_lease(LONG_TTL).await.unwrap());
    let writes = MAX_BATCH_TXNS * MAX_TXN_OPS;
    let batch = |round: usize| -> Vec<Txn> {
        let keys = move |txn: usize| (0..MAX_TXN_OPS).map(move |op| format!("{round}/{txn:02}/{op:02}"));
        let value = bytes::Bytes::from(vec![7; MAX_BATCH_BYTES / writes - 2 * "0/00/00".len()]);
        let put = |key| Write::Put { key, value: value.clone(), lease };
        let txn = |txn| Txn {
            guards: keys(txn).map(|key| Guard { key, at: 0 }).collect(),
            writes: keys(txn).map(put).collect(),
        };
        (0..MAX_BATCH_TXNS).map(txn).collect()
    };
    for round in 0..2 {
        assert_eq!(store.commit(&batch(round)).await.unwrap().applied, [true; MAX_BATCH_TXNS]);
    }
    let mut watch = store.watch(1);
    for revision in [2, 3] {
        let changes = next(&mut watch).await.unwrap();
        assert_eq!((changes.revision, changes.changes.len()), (revision, writes));
    }
}

async fn requests_outside_the_contract_are_rejected(store: &dyn Store) {
    let guard = Guard { key: "k".into(), at: 0 };
    for (batch, words) in [
        (vec![txn([]); MAX_BATCH_TXNS + 1], "transactions"),
        (vec![txn((0..=MAX_TXN_OPS).map(|n| put(&n.to_string(), "")))], "writes"),
        (vec![Txn { guards: vec![guard.clone(); MAX_TXN_OPS + 1], writes: vec![] }], "guards"),
        (vec![txn([put("k", vec![0; MAX_BATCH_BYTES])])], "bytes"),
        (vec![txn([put("k", "")]), txn([delete("k")])], "twice"),
        (vec![txn([put("k", "")]), Txn { guards: vec![guard], writes: vec![] }], "another guards"),
    ] {
        assert_rejected(store.commit(&batch).await, words);
    }
    assert_rejected(
        store.read(&vec![Select::Key("k".into()); MAX_TXN_OPS + 1], Values::Omit).await,
        "selections",
    );
    assert_rejected(store.compact(99).await, "revision");
}

async fn reads_select_keys_and_prefixes(store: &dyn Store) {
    let revision = write(store, ["a/é", "a/1", "a", "a0", "b"].map(|key| put(key, "v"))).await;
    let selections = [Select::Prefix("a/".into()), Select::Key("a".into()), Select::Key("c".into())];
    for (values, value) in [(Values::Include, "v"), (Values::Omit, "")] {
        let snapshot = store.read(&selections, values).await.unwrap();
        let keys = snapshot.entries.iter().map(|list| list.iter().map(|entry| entry.key.as_str()).collect());
        assert_eq!(keys.collect::<Vec<Vec<_>>>(), [vec!["a/1", "a/é"], vec!["a"], vec![]]);
        assert!(snapshot.entries.iter().flatten().all(|entry| entry.value == value));
        assert_eq!(snapshot.revision, revision);
    }
    assert_eq!(store.read(&[], Values::Omit).await.unwrap().revision, revision);
}

async fn a_big_scan_is_complete_and_ordered(store: &dyn Store) {
    let keys: Vec<_> = (0..6000).map(|n| format!("big/{n:04}")).collect();
    for chunk in keys.chunks(600) {
        let batch = chunk.chunks(MAX_TXN_OPS).map(|keys| txn(keys.iter().map(|key| put(key, vec![1; 1500]))));
        store.commit(&batch.collect::<Vec<_>>()).await.unwrap();
    }
    let newest = write(store, [put("big", ""), put("big0", "")]).await;
    let (revision, entries) = store.scan("big/", Values::Include).await.unwrap();
    assert_eq!(revision, newest);
    assert!(entries.iter().map(|entry| &entry.key).eq(&keys));
    assert!(entries.iter().all(|entry| entry.value.len() == 1500));
}

async fn a_watch_resumes_from_any_revision(store: &dyn Store) {
    write(store, [put("b", ""), put("a", "")]).await;
    write(store, [delete("b"), put("c", "")]).await;
    let mut watches = [0, 1, 2, 3].map(|after| (after, store.watch(after)));
    write(store, [delete("a")]).await;
    let history = [(2, vec!["+b", "+a"]), (3, vec!["-b", "+c"]), (4, vec!["-a"])];
    for (after, watch) in &mut watches {
        for (revision, expected) in history.iter().filter(|(revision, _)| revision > after) {
            let changes = next(watch).await.unwrap();
            assert_eq!(changes.revision, *revision);
            assert_eq!(summary(&changes), *expected);
        }
    }
}

async fn a_watch_ends_where_history_is_missing(store: &dyn Store) {
    write(store, [put("a", "")]).await;
    let kept = write(store, [delete("a")]).await;
    let newest = write(store, [put("b", "")]).await;
    for revision in [kept, kept, kept - 1, 0] {
        store.compact(revision).await.unwrap();
    }
    assert_eq!(next(&mut store.watch(kept)).await.unwrap().revision, newest);
    for after in [kept - 1, newest + 1] {
        let mut watch = store.watch(after);
        assert_eq!(next(&mut watch).await, Err(StoreError::Compacted), "after {after}");
        assert_eq!(watch.next().await, None);
    }
}

async fn an_expired_lease_loses_its_keys_in_one_revision(store: &dyn Store) {
    let ttl = Duration::from_secs(2);
    let lease = store.grant_lease(ttl).await.unwrap();
    let mut watch = store.watch(write(store, [put_leased("a", lease), put_leased("b", lease)]).await);
    let renewed = Instant::now();
    assert_eq!(store.renew_lease(lease).await, Ok(ttl));
    assert_eq!(summary(&next(&mut watch).await.unwrap()), ["-a", "-b"]);
    assert!(renewed.elapsed() >= ttl);
    assert_eq!(store.renew_lease(lease).await, Err(StoreError::LeaseGone));
    assert_eq!(store.lease_remaining(lease).await, Err(StoreError::LeaseGone));
}

async fn a_revoked_lease_loses_only_the_keys_still_on_it(store: &dyn Store) {
    let (lease, other) =
        (store.grant_lease(LONG_TTL).await.unwrap(), store.grant_lease(LONG_TTL).await.unwrap());
    write(store, ["a", "b", "freed", "moved"].map(|key| put_leased(key, lease))).await;
    let mut watch = store.watch(write(store, [put("freed", ""), put_leased("moved", other)]).await);
    assert!((LONG_TTL - TIMEOUT..=LONG_TTL).contains(&store.lease_remaining(lease).await.unwrap()));
    for _ in 0..2 {
        store.revoke_lease(lease).await.unwrap();
    }
    assert_eq!(summary(&next(&mut watch).await.unwrap()), ["-a", "-b"]);
    assert_eq!(all_keys(store).await, ["freed", "moved"]);
    assert_eq!(store.renew_lease(lease).await, Err(StoreError::LeaseGone));
}

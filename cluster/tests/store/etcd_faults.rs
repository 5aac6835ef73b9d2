//! The etcd store while members die, freeze, fill up and compact.

use std::time::Duration;

use etcd_client::Client;
use ironlease_cluster::store::{EtcdConfig, EtcdStore, Guard, Store, StoreError, Txn, Values};
use ironlease_sim::local::{LocalEtcd, Options};
use tokio::time::Instant;

use crate::support::*;

async fn leader_of(etcd: &LocalEtcd) -> usize {
    for (index, endpoint) in etcd.endpoints().iter().enumerate() {
        let status = Client::connect([endpoint], None).await.unwrap().status().await.unwrap();
        if status.leader() == status.header().unwrap().member_id() {
            return index;
        }
    }
    panic!("no member leads");
}

fn store_starting_at(etcd: &LocalEtcd, member: usize) -> EtcdStore {
    let mut endpoints = etcd.endpoints();
    endpoints.rotate_left(member);
    EtcdStore::new(EtcdConfig { call_timeout: Duration::from_secs(5), ..config(endpoints) }).unwrap()
}

/// Settles a commit in doubt the way callers must: by repeating one that cannot apply twice.
async fn create(store: &EtcdStore, key: &str) {
    let batch = [Txn { guards: vec![Guard { key: key.into(), at: 0 }], writes: vec![put(key, "")] }];
    let deadline = Instant::now() + TIMEOUT;
    while let Err(error) = store.commit(&batch).await {
        assert!(matches!(error, StoreError::Unavailable(_)) && Instant::now() < deadline, "{error}");
    }
}

#[tokio::test]
async fn prefixes_do_not_see_each_other() {
    let etcd = LocalEtcd::start(1).await.unwrap();
    let [a, ab] = ["/a", "/ab"].map(|prefix| {
        EtcdStore::new(EtcdConfig { prefix: prefix.into(), ..config(etcd.endpoints()) }).unwrap()
    });
    write(&ab, [put("theirs", "")]).await;
    write(&a, [put("btheirs", "")]).await;
    assert_eq!(all_keys(&a).await, ["btheirs"]);
    assert_eq!(all_keys(&ab).await, ["theirs"]);
    assert_eq!(summary(&next(&mut a.watch(1)).await.unwrap()), ["+btheirs"]);
}

#[tokio::test]
async fn a_watch_and_a_lease_outlast_a_restart() {
    let mut etcd = LocalEtcd::start(1).await.unwrap();
    let store = store_on(&etcd);
    let lease = store.grant_lease(LONG_TTL).await.unwrap();
    store.renew_lease(lease).await.unwrap();
    let mut watch = store.watch(1);
    write(&store, [put("before", "")]).await;
    assert_eq!(summary(&next(&mut watch).await.unwrap()), ["+before"]);

    etcd.kill(0).unwrap();
    assert_unavailable(store.read(&[], Values::Omit).await);
    let restart = async {
        etcd.restart(0).await.unwrap();
        write(&store, [put("after", "")]).await;
    };
    let (changes, ()) = tokio::join!(next(&mut watch), restart);
    assert_eq!(summary(&changes.unwrap()), ["+after"]);
    assert_eq!(store.renew_lease(lease).await, Ok(LONG_TTL));
}

/// Renewals, reads, commits and the watch each have their own store, so each must notice by itself.
async fn carry_on_without(leader: bool, fault: fn(&mut LocalEtcd, usize) -> std::io::Result<()>) {
    let mut etcd = LocalEtcd::start(3).await.unwrap();
    let victim = (leader_of(&etcd).await + usize::from(!leader)) % 3;
    let [renewer, reader, writer, watcher] = [(); 4].map(|()| store_starting_at(&etcd, victim));
    let lease = renewer.grant_lease(LONG_TTL).await.unwrap();
    renewer.renew_lease(lease).await.unwrap();
    let mut watch = watcher.watch(1);
    create(&writer, "before").await;
    assert_eq!(summary(&next(&mut watch).await.unwrap()), ["+before"]);
    assert!(get(&reader, "before").await.is_some());

    fault(&mut etcd, victim).unwrap();
    let began = Instant::now();
    let renew = async {
        while let Err(error) = renewer.renew_lease(lease).await {
            assert!(leader && began.elapsed() < TIMEOUT, "{error}");
        }
    };
    let read = async {
        while let Err(error) = reader.read(&[], Values::Omit).await {
            assert!(leader && began.elapsed() < TIMEOUT, "{error}");
        }
    };
    let commit = async {
        create(&writer, "first").await;
        create(&writer, "second").await;
    };
    let follow = async {
        for expected in ["+first", "+second"] {
            assert_eq!(summary(&next(&mut watch).await.unwrap()), [expected]);
        }
    };
    tokio::join!(renew, read, commit, follow);
}

#[tokio::test]
async fn work_carries_on_when_a_follower_freezes() {
    carry_on_without(false, LocalEtcd::pause).await;
}

#[tokio::test]
async fn work_carries_on_when_the_leader_freezes() {
    carry_on_without(true, LocalEtcd::pause).await;
}

#[tokio::test]
async fn work_carries_on_when_the_leader_is_killed() {
    carry_on_without(true, LocalEtcd::kill).await;
}

#[tokio::test]
async fn a_commit_moves_to_another_member_only_if_it_was_not_sent() {
    let mut etcd = LocalEtcd::start(3).await.unwrap();
    let follower = (leader_of(&etcd).await + 1) % 3;
    let connected = store_starting_at(&etcd, follower);
    write(&connected, [put("a", "")]).await;

    etcd.pause(follower).unwrap();
    let (unconnected, batch) = (store_starting_at(&etcd, follower), [txn([put("in doubt", "")])]);
    let (in_doubt, _) = tokio::join!(connected.commit(&batch), write(&unconnected, [put("b", "")]));
    assert_unavailable(in_doubt);
    assert_eq!(all_keys(&connected).await, ["a", "b"]);
}

#[tokio::test]
async fn a_commit_passes_over_a_dead_member() {
    let mut etcd = LocalEtcd::start(3).await.unwrap();
    let follower = (leader_of(&etcd).await + 1) % 3;
    etcd.kill(follower).unwrap();
    write(&store_starting_at(&etcd, follower), [put("a", "")]).await;
}

#[tokio::test]
async fn a_scan_shows_one_revision_despite_writes_and_compaction() {
    let etcd = LocalEtcd::start(1).await.unwrap();
    let store = store_on(&etcd);
    let batch = (0..30).map(|group| txn((0..60).map(move |n| put(&format!("m/{group}/{n}"), ""))));
    store.commit(&batch.collect::<Vec<_>>()).await.unwrap();
    write(&store, [put("a", ""), put("z", "")]).await;

    // The scan is polled only as far as its first page, and then left waiting.
    let mut scan = store.scan("", Values::Omit);
    assert!(futures_util::poll!(&mut scan).is_pending());
    write(&store, [put("a", ""), put("z", "")]).await;
    store.compact(write(&store, [put("a", ""), put("z", "")]).await).await.unwrap();
    let (revision, entries) = scan.await.unwrap();
    assert_eq!((entries.len(), entries[0].modified, entries[1801].modified), (1802, revision, revision));
}

#[tokio::test]
async fn a_full_etcd_refuses_writes_but_still_reads_and_renews() {
    let options = Options { flags: vec!["--quota-backend-bytes=1000000".into()], tls: None };
    let etcd = LocalEtcd::start_with(1, options).await.unwrap();
    let store = store_on(&etcd);
    let lease = store.grant_lease(LONG_TTL).await.unwrap();
    let batch = [txn([put("a", vec![1; 50_000]), put("b", "")]), txn([put("head", "")])];
    let deadline = Instant::now() + TIMEOUT;
    let error = loop {
        match store.commit(&batch).await {
            Ok(_) => assert!(Instant::now() < deadline, "etcd never filled up"),
            Err(error) => break error,
        }
    };
    assert_eq!(error, StoreError::Full);
    assert_eq!(store.grant_lease(LONG_TTL).await, Err(StoreError::Full));
    assert!(get(&store, "head").await.is_some());
    assert_eq!(store.renew_lease(lease).await, Ok(LONG_TTL));
}

#[tokio::test]
async fn a_backlog_too_large_for_one_message_is_watched_in_whole_revisions() {
    let etcd = LocalEtcd::start(1).await.unwrap();
    let store = store_starting_at(&etcd, 0);
    // Over 64 MiB in all, in sizes at which etcd's fragments end in the middle of a revision.
    let batch = [txn(["a", "b", "c"].map(|key| put(key, vec![7; 280_000])))];
    let revisions = 2..84;
    for _ in revisions.clone() {
        store.commit(&batch).await.unwrap();
    }
    let mut watch = store.watch(1);
    for revision in revisions {
        let changes = next(&mut watch).await.unwrap();
        assert_eq!((changes.revision, changes.changes.len()), (revision, 3));
    }
}

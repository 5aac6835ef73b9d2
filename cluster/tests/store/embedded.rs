//! The embedded store's file, memory bound and clock.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::FutureExt;
use ironlease_cluster::store::{EmbeddedStore, Store, StoreError, Values};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

use crate::support::*;

const CHILD_STORE: &str = "IRONLEASE_TEST_CHILD_STORE";

fn new_path() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("store");
    (directory, path)
}

/// Runs one test again in a process of its own, where `CHILD_STORE` tells it to play the child.
fn as_child(test: &str, path: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &format!("embedded::{test}"), "--nocapture"]).env(CHILD_STORE, path);
    command
}

#[tokio::test]
async fn reopening_keeps_data_and_ends_leases() {
    let (_directory, path) = new_path();
    let store = EmbeddedStore::open(&path).unwrap();
    let lease = store.grant_lease(LONG_TTL).await.unwrap();
    let revision = write(&store, [put("kept", "v"), put_leased("leased", lease)]).await;
    let kept = get(&store, "kept").await.unwrap();
    assert_rejected(EmbeddedStore::open(&path), "in use");
    drop(store);

    let store = EmbeddedStore::open(&path).unwrap();
    assert_eq!(store.scan("", Values::Include).await, Ok((revision + 1, vec![kept])));
    assert_ne!(store.grant_lease(LONG_TTL).await, Ok(lease));
    assert_eq!(store.renew_lease(lease).await, Err(StoreError::LeaseGone));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn a_file_that_cannot_be_used_is_explained_and_left_alone() {
    let (_directory, path) = new_path();
    let redb_with = |table, layout: i64| {
        let (_directory, path) = new_path();
        let database = redb::Database::create(&path).unwrap();
        let transaction = database.begin_write().unwrap();
        let definition = redb::TableDefinition::<&str, i64>::new(table);
        transaction.open_table(definition).unwrap().insert("layout", layout).unwrap();
        transaction.commit().unwrap();
        drop(database);
        fs::read(&path).unwrap()
    };
    write(&EmbeddedStore::open(&path).unwrap(), [put("k", "a value to damage")]).await;
    let sound = fs::read(&path).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.windows(6).position(|bytes| bytes == b"damage").unwrap()] ^= 1;

    for (contents, words) in [
        (Vec::new(), "not an Ironlease store"),
        (b"some notes\n".repeat(1000), "not an Ironlease store"),
        (redb_with("other", 1), "not an Ironlease store"),
        (redb_with("ironlease", 2), "newer version"),
        (sound[..sound.len() / 2].to_vec(), "damaged"),
        (sound[..100].to_vec(), "damaged"),
        (flipped, "damaged"),
    ] {
        fs::write(&path, &contents).unwrap();
        let message = assert_rejected(EmbeddedStore::open(&path), words);
        assert!(fs::read(&path).unwrap() == contents, "changed despite: {message}");
    }
}

#[tokio::test]
async fn sigkill_loses_nothing_acknowledged() {
    if let Some(path) = std::env::var_os(CHILD_STORE) {
        let store = EmbeddedStore::open(path.as_ref()).unwrap();
        for n in 0..100_000 {
            write(&store, [put(&format!("k{n}"), vec![1; 1500])]).await;
            println!("acknowledged k{n}");
        }
        return;
    }
    let (_directory, path) = new_path();
    let mut child =
        as_child("sigkill_loses_nothing_acknowledged", &path).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut keys = lines.filter_map(|line| Some(line.split_once("acknowledged ")?.1.to_owned()));
    let mut acknowledged: Vec<_> = keys.by_ref().take(100).collect();
    let while_running = EmbeddedStore::open(&path);
    child.kill().unwrap();
    child.wait().unwrap();
    acknowledged.extend(keys);

    assert_rejected(while_running, "in use");
    let kept = all_keys(&EmbeddedStore::open(&path).unwrap()).await;
    assert!(acknowledged.len() >= 100 && acknowledged.iter().all(|key| kept.contains(key)));
}

/// A limit on file size stands in for the disk. It binds a whole process, hence the child.
#[tokio::test]
async fn a_full_disk_stops_only_writes_and_only_while_it_lasts() {
    let Some(path) = std::env::var_os(CHILD_STORE) else {
        let (_directory, path) = new_path();
        let child =
            as_child("a_full_disk_stops_only_writes_and_only_while_it_lasts", &path).output().unwrap();
        assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stderr));
        assert!(get(&EmbeddedStore::open(&path).unwrap(), "after").await.is_some());
        return;
    };
    let _not_fatal = signal(SignalKind::from_raw(Signal::SIGXFSZ as i32)).unwrap();
    let store = EmbeddedStore::open(path.as_ref()).unwrap();
    let (usual, hard) = getrlimit(Resource::RLIMIT_FSIZE).unwrap();
    setrlimit(Resource::RLIMIT_FSIZE, 4 << 20, hard).unwrap();
    let mut stored = 0;
    let error = loop {
        match store.commit(&[txn([put(&format!("k{stored}"), vec![1; 100_000])])]).await {
            Ok(_) => stored += 1,
            Err(error) => break error,
        }
    };
    assert_eq!(error, StoreError::Full);
    assert_eq!(all_keys(&store).await.len(), stored);

    let mut watch = store.watch(stored as i64 + 1);
    setrlimit(Resource::RLIMIT_FSIZE, usual, hard).unwrap();
    write(&store, [put("after", vec![1; 100_000])]).await;
    assert_eq!(summary(&next(&mut watch).await.unwrap()), ["+after"]);
}

#[tokio::test]
async fn a_dropped_commit_still_reaches_watchers() {
    let (_directory, path) = new_path();
    let store = EmbeddedStore::open(&path).unwrap();
    let mut watch = store.watch(1);
    let _polled_once = store.commit(&[txn([put("k", "v")])]).now_or_never();
    assert_eq!(summary(&next(&mut watch).await.unwrap()), ["+k"]);
    assert_eq!(write(&store, [delete("k")]).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_lags_too_far_is_compacted() {
    let directory = tempfile::tempdir().unwrap();
    let store = EmbeddedStore::open(&directory.path().join("store")).unwrap();
    let (mut prompt, mut lagging) = (store.watch(1), store.watch(1));
    for _ in 0..10 {
        let revision = write(&store, [put("k", vec![1; 500_000])]).await;
        assert_eq!(next(&mut prompt).await.unwrap().revision, revision);
    }
    assert_eq!(next(&mut lagging).await, Err(StoreError::Compacted));
}

#[tokio::test(start_paused = true)]
async fn any_ttl_is_honoured_exactly_with_nobody_watching() {
    let directory = tempfile::tempdir().unwrap();
    let store = EmbeddedStore::open(&directory.path().join("store")).unwrap();
    let tick = Duration::from_millis(1);
    let brief = store.grant_lease(10 * tick).await.unwrap();
    let endless = store.grant_lease(Duration::MAX).await.unwrap();
    write(&store, [put_leased("brief", brief), put_leased("endless", endless)]).await;
    tokio::time::advance(9 * tick).await;
    assert_eq!(store.renew_lease(brief).await, Ok(10 * tick));
    tokio::time::advance(9 * tick).await;
    assert_eq!(all_keys(&store).await, ["brief", "endless"]);
    tokio::time::advance(tick).await;
    assert_eq!(all_keys(&store).await, ["endless"]);
}

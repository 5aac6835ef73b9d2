//! The image cache, on real files.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use ironlease_drivers::cache::{Content, ImageCache};
use ironlease_drivers::{Fetcher, ImageChecker, ImageLimits};
use ironlease_types::{AllowedHosts, Cause, Chooser, Evidence, ImageSource, ImageUrl};
use tempfile::TempDir;
use tokio::sync::Semaphore;

use crate::image_server::*;

const ALL: Range<u64> = 0..u64::MAX;

struct Rig {
    server: Arc<Server>,
    cache: ImageCache,
    directory: TempDir,
}

fn url(name: &str) -> ImageUrl {
    format!("http://images.test/{name}").parse().unwrap()
}

async fn read(content: Content, range: Range<u64>) -> Result<Vec<u8>, Evidence> {
    Ok(content.read(range).try_collect::<Vec<_>>().await?.concat())
}

impl Rig {
    fn new(capacity_bytes: usize) -> Self {
        Self::in_directory(TempDir::new().unwrap(), capacity_bytes, u64::MAX)
    }

    fn in_directory(directory: TempDir, capacity_bytes: usize, max_size_bytes: u64) -> Self {
        Self::in_front_of(Arc::default(), directory, capacity_bytes, max_size_bytes)
    }

    fn restart(self, capacity_bytes: usize) -> Self {
        drop(self.cache);
        Self::in_front_of(self.server, self.directory, capacity_bytes, u64::MAX)
    }

    fn kept(&self) -> Vec<std::path::PathBuf> {
        self.directory.path().read_dir().unwrap().map(|file| file.unwrap().path()).collect()
    }

    async fn check(&self, name: &str) -> Result<(), Cause> {
        let source = ImageSource::new(url(name), Some(digest(0)));
        let checked = ImageChecker::with_cache(self.cache.clone()).check(&source).await;
        checked
            .map(|image| assert_eq!(image.size_bytes, Some(SIZE as u64)))
            .map_err(|evidence| evidence.cause)
    }

    fn in_front_of(
        server: Arc<Server>,
        directory: TempDir,
        capacity_bytes: usize,
        max_size_bytes: u64,
    ) -> Self {
        let limits = ImageLimits {
            max_size_bytes,
            request_timeout: Duration::from_secs(60),
            retry_for: Duration::ZERO,
        };
        let fetcher = Fetcher::new(server.clone(), limits, AllowedHosts::new(&["images.test"]).unwrap());
        let cache = ImageCache::open(fetcher, Some(directory.path()), capacity_bytes as u64).unwrap();
        Self { server, cache, directory }
    }

    fn file<T>(&self, name: &str, with: impl FnOnce(&mut File) -> T) -> T {
        with(self.server.0.lock().entry(name.into()).or_default())
    }

    fn downloads(&self, name: &str) -> usize {
        self.file(name, |file| file.downloads)
    }

    async fn get(&self, name: &str, digest: Option<&str>, occasion: &str) -> Result<Vec<u8>, Evidence> {
        read(self.cache.fetch(&url(name), digest, occasion).await?, ALL).await
    }
}

#[tokio::test]
async fn fifty_readers_share_one_download_and_read_while_it_arrives() {
    for digest in [None, Some(digest(0))] {
        let (rig, gate) = (Rig::new(SIZE), Arc::new(Semaphore::new(0)));
        rig.file("a", |file| file.gate = Some(gate.clone()));
        let begin = async |reader: usize| {
            let content = rig.cache.fetch(&url("a"), digest.as_deref(), &reader.to_string()).await.unwrap();
            let mut chunks = content.read(ALL);
            (chunks.try_next().await.unwrap().unwrap(), chunks)
        };
        let readers = join_all((0..50).map(begin)).await;
        gate.add_permits(1);
        for (start, rest) in readers {
            let rest = rest.try_collect::<Vec<_>>().await.unwrap().concat();
            assert!([start.to_vec(), rest].concat() == bytes(0));
        }
        assert_eq!(rig.downloads("a"), 1);
    }
}

#[tokio::test]
async fn the_least_recently_used_file_goes_unless_it_is_being_read() {
    let rig = Rig::new(2 * SIZE);
    for name in ["a", "b", "a", "c", "a", "b"] {
        assert!(rig.get(name, None, "boot").await.unwrap() == bytes(0));
    }
    assert_eq!(["a", "b", "c"].map(|name| rig.downloads(name)), [1, 2, 1]);

    let _in_use =
        [rig.cache.fetch(&url("a"), None, "boot").await, rig.cache.fetch(&url("b"), None, "boot").await];
    for name in ["c", "a", "b"] {
        assert!(rig.get(name, None, "boot").await.unwrap() == bytes(0));
    }
    assert_eq!(["a", "b"].map(|name| rig.downloads(name)), [1, 2]);
}

#[tokio::test]
async fn a_changed_file_is_fetched_again_but_not_in_the_middle_of_a_boot() {
    for lacks_validator in [false, true] {
        let rig = Rig::new(4 * SIZE);
        rig.file("a", |file| file.lacks_validator = lacks_validator);
        assert!(rig.get("a", None, "first").await.unwrap() == bytes(0));
        rig.file("a", |file| file.version = 1);
        assert!(rig.get("a", None, "second").await.unwrap() == bytes(1));
        assert!(rig.get("a", None, "first").await.unwrap() == bytes(0));
    }
}

#[tokio::test]
async fn a_broken_or_wrong_download_is_never_read_to_its_end_and_is_not_kept() {
    for (bad, cause) in [
        (File { breaks_halfway: true, ..File::default() }, Cause::ImageServerUnreachable),
        (File { version: 1, ..File::default() }, Cause::ChecksumMismatch),
    ] {
        let rig = Rig::new(SIZE);
        rig.file("a", |file| *file = bad);
        assert_eq!(rig.get("a", Some(&digest(0)), "boot").await.unwrap_err().cause, cause);
        rig.file("a", |file| *file = File::default());
        for _ in 0..2 {
            assert!(rig.get("a", Some(&digest(0)), "boot").await.unwrap() == bytes(0));
        }
        assert_eq!(rig.downloads("a"), 1, "the failed download gave its room back");
    }
}

#[tokio::test]
async fn any_range_is_right_whether_or_not_the_file_fits() {
    for capacity in [0, SIZE - 1, SIZE] {
        for (lacks_length, ignores_ranges) in [(false, false), (false, true), (true, false), (true, true)] {
            let rig = Rig::new(capacity);
            rig.file("a", |file| (file.lacks_length, file.ignores_ranges) = (lacks_length, ignores_ranges));
            for range in [ALL, 0..1, 49_999..50_001, 70_000..u64::MAX, 599_999..600_000] {
                let content = rig.cache.fetch(&url("a"), None, "boot").await.unwrap();
                let expected = &bytes(0)[range.start as usize..range.end.min(SIZE as u64) as usize];
                assert!(
                    read(content, range.clone()).await.unwrap() == expected,
                    "{range:?} with room for {capacity}"
                );
            }
            assert_eq!(rig.downloads("a") == 1, capacity == SIZE);
        }
    }
}

#[tokio::test]
async fn a_validator_counts_only_for_its_own_url_and_first_bytes() {
    for capacity in [0, 4 * SIZE] {
        let rig = Rig::new(capacity);
        for (boot, (target, changed_at)) in
            [("/get?v=1", SIZE - 1), ("/get?v=2", SIZE - 2), ("/get?v=2", 0)].into_iter().enumerate()
        {
            rig.file("latest", |file| file.redirect = Some(target));
            rig.file(&target[1..], |file| file.changed_at = Some(changed_at));
            let content = rig.cache.fetch(&url("latest"), None, &boot.to_string()).await.unwrap();
            rig.file("latest", |file| file.redirect = Some("/moved-on-during-the-boot"));
            assert_ne!(
                read(content, ALL).await.unwrap()[changed_at],
                bytes(0)[changed_at],
                "{target} {capacity}"
            );
        }
    }
}

#[tokio::test]
async fn no_range_of_a_verified_file_differs_from_what_was_verified() {
    for (capacity, lacks_length) in [(0, false), (SIZE / 2, true), (SIZE, false)] {
        let rig = Rig::new(capacity);
        let get = async |range| read(rig.cache.fetch_verified(&url("a"), &digest(0)).await?, range).await;
        rig.file("a", |file| (file.lacks_length, file.changed_at) = (lacks_length, Some(SIZE - 1)));
        assert_eq!(get(0..1).await.unwrap_err().cause, Cause::ChecksumMismatch);

        rig.file("a", |file| file.changed_at = None);
        for range in [0..SIZE, 0..1, 262_143..262_145, 524_288..SIZE] {
            assert!(get(range.start as u64..range.end as u64).await.unwrap() == bytes(0)[range]);
        }
        rig.file("a", |file| file.changed_at = Some(300_000));
        let expected =
            if capacity == SIZE { Ok(vec![bytes(0)[300_000]]) } else { Err(Cause::ChecksumMismatch) };
        assert_eq!(get(300_000..300_001).await.map_err(|evidence| evidence.cause), expected);
    }
}

#[tokio::test]
async fn a_member_is_led_to_no_loopback_address_and_given_no_admins_copy() {
    let rig = Rig::new(4 * SIZE);
    rig.file("private", |file| file.is_on_loopback = true);
    rig.file("to-name", |file| file.redirect = Some("/private"));
    rig.file("to-address", |file| file.redirect = Some("http://127.0.0.1/private"));
    for digest in [None, Some(digest(0))] {
        rig.get("private", digest.as_deref(), "boot").await.unwrap();
        for name in ["private", "to-name", "to-address"] {
            let url = url(name).chosen_by(Chooser::Member).unwrap();
            let refusal = rig.cache.fetch(&url, digest.as_deref(), "boot").await.err().unwrap();
            assert!(
                refusal.cause == Cause::ImageUrlRefused && refusal.detail.contains("only an admin"),
                "{refusal}"
            );
        }
    }
}

#[tokio::test]
async fn the_fetch_policy_holds_for_the_cache() {
    let rig = Rig::in_directory(TempDir::new().unwrap(), SIZE, SIZE as u64 - 1);
    rig.file("moved", |file| file.redirect = Some("http://elsewhere.test/a"));
    rig.file("endless", |file| (file.lacks_length, file.ignores_ranges) = (true, true));
    for (name, cause) in
        [("moved", Cause::ImageUrlRefused), ("a", Cause::ImageTooLarge), ("endless", Cause::ImageTooLarge)]
    {
        assert_eq!(rig.get(name, None, "boot").await.unwrap_err().cause, cause, "{name}");
    }
    let refusal =
        rig.cache.fetch(&"http://elsewhere.test/a".parse().unwrap(), None, "boot").await.err().unwrap();
    assert!(refusal.detail.contains("images.allowed_hosts"), "{refusal}");
}

#[tokio::test]
async fn a_start_removes_what_a_crash_left_and_nothing_else() {
    let directory = TempDir::new().unwrap();
    for file in ["ironlease-work-Ab12Cd/boot.iso", "ironlease-work-Ef34Gh", "backups/store", "notes.txt"] {
        let path = directory.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, "content").unwrap();
    }
    let rig = Rig::in_directory(directory, SIZE, u64::MAX);
    rig.get("a", None, "boot").await.unwrap();
    assert_eq!(rig.directory.path().read_dir().unwrap().count(), 2);
    assert!(["backups/store", "notes.txt"].iter().all(|file| rig.directory.path().join(file).exists()));
}

#[tokio::test]
async fn checks_and_readers_share_one_download_in_any_order_and_over_a_restart() {
    let (mut rig, digest) = (Rig::new(3 * SIZE), digest(0));
    for _ in 0..3 {
        let get = async |name| assert!(rig.get(name, Some(&digest), "boot").await.unwrap() == bytes(0));
        rig.check("checked").await.unwrap();
        get("checked").await;
        get("read").await;
        rig.check("read").await.unwrap();
        tokio::join!(rig.check("both"), get("both")).0.unwrap();
        assert_eq!(["checked", "read", "both"].map(|name| rig.downloads(name)), [1; 3]);
        rig = rig.restart(3 * SIZE);
    }
}

#[tokio::test]
async fn a_kept_copy_vouches_for_no_file_that_may_have_changed() {
    let rig = Rig::new(3 * SIZE);
    rig.file("undated", |file| file.lacks_validator = true);
    for name in ["replaced", "undated"] {
        rig.check(name).await.unwrap();
    }
    let rig = rig.restart(3 * SIZE);
    rig.file("replaced", |file| file.version = 1);
    rig.file("undated", |file| file.changed_at = Some(SIZE - 1));
    for name in ["replaced", "undated"] {
        assert_eq!(rig.check(name).await, Err(Cause::ChecksumMismatch), "{name}");
        assert!(rig.get(name, Some(&digest(0)), "boot").await.unwrap() == bytes(0));
    }
    assert_eq!(rig.kept().len(), 2);
}

#[tokio::test]
async fn a_damaged_copy_is_downloaded_again_and_nobody_is_blamed() {
    for damaged in [Vec::new(), bytes(0)[..SIZE / 2].to_vec(), bytes(1)] {
        let rig = Rig::new(SIZE);
        rig.check("a").await.unwrap();
        std::fs::write(&rig.kept()[0], damaged).unwrap();
        let rig = rig.restart(SIZE);
        assert!(rig.get("a", Some(&digest(0)), "boot").await.unwrap() == bytes(0));
        assert_eq!((rig.downloads("a"), rig.kept().len()), (2, 1));
    }
}

#[tokio::test]
async fn kept_files_stay_within_the_capacity() {
    let mut rig = Rig::new(2 * SIZE);
    for name in ["a", "b", "c"] {
        rig.check(name).await.unwrap();
    }
    for room_for in [2, 1, 0] {
        rig = rig.restart(room_for * SIZE);
        assert_eq!(rig.kept().len(), room_for);
    }
}

#[tokio::test]
async fn a_download_that_only_an_abandoned_check_wanted_stops() {
    let (rig, gate) = (Rig::new(SIZE), Arc::new(Semaphore::new(0)));
    rig.file("a", |file| file.gate = Some(gate.clone()));
    let until = async |files| {
        while rig.kept().len() != files {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        outcome = rig.check("a") => panic!("{outcome:?}"),
        () = until(1) => {}
    }
    gate.add_permits(1);
    tokio::time::timeout(Duration::from_secs(30), until(0)).await.unwrap();
}

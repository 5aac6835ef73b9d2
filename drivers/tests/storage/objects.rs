use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_drivers::objects::{Chunks, ImageStore, open_image_store, open_image_store_with, verified};
use ironlease_test_backends::LocalS3;
use ironlease_types::{Cause, Evidence};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::timeout;

const NAME: &str = "cluster/a.img";
const PART_BYTES: usize = 8 << 20;

fn content(size: usize) -> Vec<u8> {
    let pattern: Vec<u8> = (0..251).collect();
    pattern.repeat(size / pattern.len() + 1)[..size].to_vec()
}

fn chunks(size: usize) -> Chunks {
    let chunks: Vec<_> = content(size).chunks(700_001).map(Bytes::copy_from_slice).collect();
    stream::iter([Bytes::new()].into_iter().chain(chunks)).map(Ok).boxed()
}

async fn whole(chunks: Chunks) -> Result<Vec<u8>, Evidence> {
    Ok(chunks.try_collect::<Vec<_>>().await?.concat())
}

async fn listed(store: &dyn ImageStore) -> Vec<(String, u64)> {
    store.list().await.unwrap().into_iter().map(|object| (object.name, object.size_bytes)).collect()
}

/// An upload that has taken `size` bytes, and ends its stream when the sender is dropped.
async fn held_upload(store: &Arc<dyn ImageStore>, size: usize) -> (JoinHandle<bool>, oneshot::Sender<()>) {
    let ((reach, reached), (release, released)) = (oneshot::channel(), oneshot::channel());
    let hold = stream::once(async {
        reach.send(()).unwrap();
        released.await.unwrap_err();
        Ok(Bytes::new())
    });
    let store = store.clone();
    let upload = tokio::spawn(async move { store.put(NAME, chunks(size).chain(hold).boxed()).await.is_ok() });
    reached.await.unwrap();
    (upload, release)
}

async fn conforms(store: Arc<dyn ImageStore>) {
    assert_eq!(listed(&*store).await, []);
    assert_eq!(store.get(NAME).await.err().unwrap().cause, Cause::SnapshotImageMissing);
    store.delete(NAME).await.unwrap();

    for size in [0, PART_BYTES, 2 * PART_BYTES + 1, 5] {
        let uploaded = store.put(NAME, chunks(size)).await.unwrap();
        assert_eq!(uploaded.size_bytes, size as u64);
        assert_eq!(uploaded.sha256, hex::encode(Sha256::digest(content(size))));
        assert!(whole(store.get(NAME).await.unwrap()).await.unwrap() == content(size), "{size}");
        assert_eq!(listed(&*store).await, [(NAME.into(), size as u64)]);
    }

    let broken = Evidence::new(Cause::BmcUnreachable, "The disk broke off.");
    for size in [1, PART_BYTES + 1] {
        let data = chunks(size).chain(stream::iter([Err(broken.clone())]));
        assert_eq!(store.put(NAME, data.boxed()).await, Err(broken.clone()));
        let (upload, _release) = held_upload(&store, size).await;
        upload.abort();
        assert!(upload.await.unwrap_err().is_cancelled());
        assert_eq!(listed(&*store).await, [(NAME.into(), 5)]);
    }

    for name in ["", "../a", "/a", "a//b", "a b", &"a".repeat(300)] {
        assert!(store.put(name, chunks(1)).await.is_err(), "{name}");
        assert!(store.get(name).await.is_err() && store.delete(name).await.is_err(), "{name}");
    }

    let others = [("cluster/a.img.old".to_owned(), 1), ("deep/er/b".into(), 1), ("top".into(), 1)];
    for (name, _) in &others {
        store.put(name, chunks(1)).await.unwrap();
    }
    for _ in 0..2 {
        store.delete(NAME).await.unwrap();
        assert_eq!(listed(&*store).await, others);
    }
    assert_eq!(store.get(NAME).await.err().unwrap().cause, Cause::SnapshotImageMissing);
}

async fn fails_throughout(store: &dyn ImageStore, reason: &str) {
    let (get, delete) = (store.get(NAME).await.err(), store.delete(NAME).await.err());
    for (call, failure) in [("get", get), ("delete", delete), ("list", store.list().await.err())] {
        let failure = failure.unwrap_or_else(|| panic!("{call} succeeded despite {reason}"));
        assert_eq!(failure.cause, Cause::ImageStoreFailed, "{call}: {failure}");
        assert!(failure.detail.contains(reason) && !failure.detail.contains("hunter2"), "{call}: {failure}");
    }
}

fn open_s3(
    location: &str,
    variables: &[(String, String)],
    change: (&str, &str),
) -> Result<Arc<dyn ImageStore>, String> {
    open_image_store_with(location, |wanted| {
        let mut all = [change].into_iter().chain(variables.iter().map(|(name, value)| (&**name, &**value)));
        all.find(|(name, _)| *name == wanted).map(|(_, value)| value.to_owned())
    })
}

#[tokio::test(start_paused = true)]
async fn memory_conforms() {
    conforms(Arc::new(ironlease_test_backends::MemoryImages::default())).await;
}

#[tokio::test]
async fn a_directory_conforms() {
    let directory = tempfile::tempdir().unwrap();
    conforms(open_image_store(directory.path().join("new/images").to_str().unwrap()).unwrap()).await;
}

#[tokio::test]
async fn s3_conforms_and_aborts_its_uploads() {
    let server = LocalS3::start().await.unwrap();
    let open = |location: &str| open_s3(location, &server.environment(), ("", "")).unwrap();
    open(&format!("{}-neighbour/", server.location())).put(NAME, chunks(1)).await.unwrap();
    let store = open(&server.location());
    conforms(store.clone()).await;
    assert_eq!(listed(&*open("s3://images")).await.len(), 4);

    let all_aborted = async {
        while server.unfinished_uploads().await.unwrap() > 0 {
            yield_now().await;
        }
    };
    timeout(Duration::from_secs(60), all_aborted).await.unwrap();
    for (size, multipart_uploads) in [(PART_BYTES, 0), (PART_BYTES + 1, 1)] {
        let (upload, release) = held_upload(&store, size).await;
        assert_eq!(server.unfinished_uploads().await.unwrap(), multipart_uploads);
        drop(release);
        assert!(upload.await.unwrap());
    }

    // To the store, this uploader looks like one that has crashed.
    let (_upload, _release) = held_upload(&store, 2 * PART_BYTES).await;
    store.delete(NAME).await.unwrap();
    assert_eq!((server.unfinished_uploads().await.unwrap(), listed(&*store).await.len()), (0, 3));
}

/// Passes requests on to `upstream`, one to a connection, but answers 503 to those that `fails` picks.
async fn flaky_proxy(upstream: &str, mut fails: impl FnMut(&str) -> bool + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let upstream = upstream.trim_start_matches("http://").to_owned();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(socket.read_u8().await.unwrap().into());
            }
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            socket.read_exact(&mut body).await.unwrap();
            if fails(&head) {
                socket.write_all(b"HTTP/1.0 503 Slow Down\r\n\r\n").await.unwrap();
                continue;
            }
            let mut server = TcpStream::connect(&upstream).await.unwrap();
            let head = head.replace("\r\n\r\n", "\r\nconnection: close\r\n\r\n");
            server.write_all(&[head.as_bytes(), &body].concat()).await.unwrap();
            tokio::spawn(async move { tokio::io::copy(&mut server, &mut socket).await });
        }
    });
    endpoint
}

#[tokio::test]
async fn an_upload_outlasts_a_run_of_503s_on_any_of_its_requests() {
    let server = LocalS3::start().await.unwrap();
    let variables = server.environment();
    let upstream = &variables.iter().find(|(name, _)| name == "AWS_ENDPOINT_URL").unwrap().1;
    let mut tries = BTreeMap::<String, usize>::new();
    let fails = move |head: &str| {
        let tries = tries.entry(head.lines().next().unwrap().to_owned()).or_default();
        *tries += 1;
        *tries <= 4 && !head.starts_with("GET")
    };
    let endpoint = flaky_proxy(upstream, fails).await;
    let store = open_s3(&server.location(), &variables, ("AWS_ENDPOINT_URL_S3", &endpoint)).unwrap();
    for size in [PART_BYTES + 1, 1] {
        store.put(NAME, chunks(size)).await.unwrap();
        assert!(whole(store.get(NAME).await.unwrap()).await.unwrap() == content(size));
    }
}

#[tokio::test]
async fn s3_that_refuses_or_is_gone_is_not_taken_for_empty() {
    let server = LocalS3::start().await.unwrap();
    let (location, variables) = (server.location(), server.environment());
    let refused = open_s3(&location, &variables, ("AWS_SECRET_ACCESS_KEY", "hunter2")).unwrap();
    fails_throughout(&*refused, "SignatureDoesNotMatch").await;
    fails_throughout(&*open_s3("s3://absent/x", &variables, ("", "")).unwrap(), "NoSuchBucket").await;

    // Bound and not listening, so that the port refuses connections and stays ours.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let endpoint = format!("http://{}", socket.local_addr().unwrap());
    let gone = open_s3(&location, &variables, ("AWS_ENDPOINT_URL_S3", &endpoint)).unwrap();
    fails_throughout(&*gone, "refused").await;
    assert_eq!(gone.put(NAME, chunks(1)).await.unwrap_err().cause, Cause::ImageStoreFailed);
}

#[tokio::test]
async fn a_404_that_is_not_from_s3_proves_nothing_and_is_not_quoted() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(socket.read_u8().await.unwrap());
            }
            socket.write_all(b"HTTP/1.0 404 Not Found\r\n\r\nhunter2").await.unwrap();
        }
    });
    let variables = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name.into(), "key".into()));
    let store = open_s3("s3://bucket", &variables, ("AWS_ENDPOINT_URL", &endpoint)).unwrap();
    fails_throughout(&*store, "404 Not Found").await;
}

#[test]
fn bad_settings_are_refused_by_name_and_not_quoted() {
    let variables =
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name.into(), "hunter2".into()));
    for (location, change, named) in [
        ("", ("", ""), "s3://bucket/prefix"),
        ("https://user:hunter2@host", ("", ""), "s3://bucket/prefix"),
        ("s3://user:hunter2@bucket", ("", ""), "s3://bucket/prefix"),
        ("s3://bucket", ("AWS_ACCESS_KEY_ID", ""), "AWS_ACCESS_KEY_ID"),
        ("s3://bucket", ("AWS_SESSION_TOKEN", "hunter2\n"), "AWS_SESSION_TOKEN"),
        ("s3://bucket", ("AWS_REGION", "a/b"), "AWS_REGION"),
        ("s3://bucket", ("AWS_ENDPOINT_URL", "http://user:hunter2@host"), "AWS_ENDPOINT_URL"),
    ] {
        let error = open_s3(location, &variables, change).err().unwrap();
        assert!(error.contains(named) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_directory_that_is_gone_is_not_taken_for_empty_or_made_again() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().join("images");
    let store = open_image_store(root.to_str().unwrap()).unwrap();
    fs::remove_dir(&root).unwrap();
    assert_eq!(store.put(NAME, chunks(1)).await.unwrap_err().cause, Cause::ImageStoreFailed);
    fails_throughout(&*store, "No such file").await;
    fs::write(&root, "a file").unwrap();
    fails_throughout(&*store, "Not a directory").await;
    assert!(open_image_store(root.to_str().unwrap()).is_err());
}

#[tokio::test]
async fn what_an_unfinished_upload_leaves_is_listed_and_deleted_under_its_name() {
    let directory = tempfile::tempdir().unwrap();
    let store = open_image_store(directory.path().to_str().unwrap()).unwrap();
    let (upload, release) = held_upload(&store, 9).await;
    assert_eq!(listed(&*store).await, [(NAME.into(), 9)]);
    assert_eq!(store.get(NAME).await.err().unwrap().cause, Cause::SnapshotImageMissing);
    store.delete(NAME).await.unwrap();
    drop(release);
    assert!(!upload.await.unwrap());
    assert_eq!(fs::read_dir(directory.path().join("cluster")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_verified_stream_ends_badly_only_if_it_differs() {
    let sha256 = hex::encode_upper(Sha256::digest(content(9)));
    assert_eq!(whole(verified(chunks(9), &sha256)).await, Ok(content(9)));
    assert_eq!(whole(verified(chunks(8), &sha256)).await.unwrap_err().cause, Cause::SnapshotImageCorrupt);
}

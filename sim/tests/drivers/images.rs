use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use http::{Request, Response};
use ironlease_drivers::transport::{RequestBody, ResponseBody, Route, Transport, TransportError};
use ironlease_drivers::{ImageChecker, ImageLimits};
use ironlease_sim::Sim;
use ironlease_types::{Cause, ImageFormat, ImageSource};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout};

use crate::rig::{BASE, reply, script};

pub const LIMITS: ImageLimits = ImageLimits {
    max_size_bytes: 1 << 20,
    request_timeout: Duration::from_secs(10),
    retry_for: Duration::from_secs(5),
};

fn source(name: &str, checksum: Option<&str>) -> ImageSource {
    ImageSource::new(format!("{BASE}/images/{name}").parse().unwrap(), checksum.map(Into::into))
}

fn iso(size_bytes: usize, last_byte: u8) -> Vec<u8> {
    let mut bytes = vec![0; size_bytes];
    bytes[32769..32774].copy_from_slice(b"CD001");
    bytes[size_bytes - 1] = last_byte;
    bytes
}

#[tokio::test(start_paused = true)]
async fn each_bad_image_has_its_cause() {
    let checker = ImageChecker::new(Sim::default().transport(), LIMITS);
    let (sums, no_sums) = (format!("{BASE}/images/SHA256SUMS"), format!("{BASE}/images/MD5SUMS"));
    let (busy_sums, wrong) = (format!("{BASE}/images/busy.iso"), "0".repeat(64));
    for (name, checksum, cause) in [
        ("missing.iso?sig=hunter2", None, Cause::ImageNotFound),
        ("page.iso", None, Cause::ImageInvalid),
        ("empty.iso", None, Cause::ImageInvalid),
        ("truncated.iso", None, Cause::ImageInvalid),
        ("forbidden.iso", None, Cause::ImageForbidden),
        ("loop.iso", None, Cause::ImageUrlRefused),
        ("huge.iso", None, Cause::ImageTooLarge),
        ("busy.iso", None, Cause::ImageServerError),
        ("good.iso", Some("hunter2"), Cause::ChecksumInvalid),
        ("good.iso", Some(&wrong), Cause::ChecksumMismatch),
        ("good.iso", Some(&no_sums), Cause::ChecksumInvalid),
        ("good.iso", Some(&busy_sums), Cause::ImageServerError),
        ("good2.iso", Some(&sums), Cause::ChecksumInvalid),
    ] {
        let began = Instant::now();
        let evidence = checker.check(&source(name, checksum)).await.unwrap_err();
        let is_busy = cause == Cause::ImageServerError;
        assert_eq!((evidence.cause, evidence.retry_after_secs), (cause, is_busy.then_some(30)), "{evidence}");
        assert_eq!(began.elapsed() >= LIMITS.retry_for, is_busy, "{evidence}");
        assert!(!evidence.detail.contains("hunter2"), "{evidence}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_failure_to_connect_has_its_cause() {
    for (error, cause) in [
        (TransportError::UnknownHost, Cause::ImageHostUnknown),
        (TransportError::LookupFailed("busy".into()), Cause::ImageServerUnreachable),
        (TransportError::ConnectFailed("refused".into()), Cause::ImageServerUnreachable),
        (TransportError::ForbiddenAddress, Cause::ImageUrlRefused),
        (TransportError::Tls("expired".into()), Cause::ImageServerUntrusted),
    ] {
        let checker = ImageChecker::new(script(move |_| Err(error.clone())), LIMITS);
        assert_eq!(checker.check(&source("good.iso", None)).await.unwrap_err().cause, cause);
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_tells_images_apart_in_one_request_each() {
    let sim = Sim::default();
    let checker = ImageChecker::new(sim.transport(), LIMITS);
    let first = checker.check(&source("good.iso", None)).await.unwrap();
    let second = checker.check(&source("good2.iso", None)).await.unwrap();
    assert_eq!((first.format, first.size_bytes, sim.image_requests()), (ImageFormat::Iso, Some(98304), 2));
    assert_ne!(first.digest, second.digest);
}

/// Takes a second over each request, so that checks overlap.
struct Distant(Arc<dyn Transport>);

#[async_trait]
impl Transport for Distant {
    async fn exchange(
        &self,
        request: Request<RequestBody>,
        route: &Route,
    ) -> Result<Response<ResponseBody>, TransportError> {
        let response = self.0.exchange(request, route).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        response
    }
}

#[tokio::test(start_paused = true)]
async fn fifty_checks_download_once_and_outlive_the_first_caller() {
    let sim = Sim::default();
    let checker = ImageChecker::new(Arc::new(Distant(sim.transport())), LIMITS);
    let source = source("good.iso", Some(&format!("{BASE}/images/SHA256SUMS")));
    let mut first = Box::pin(checker.check(&source));
    let mut others = Box::pin(try_join_all((0..49).map(|_| Box::pin(checker.check(&source)))));
    assert!(futures_util::poll!(&mut first).is_pending());
    assert!(futures_util::poll!(&mut others).is_pending());
    drop(first);
    assert!(others.await.unwrap().iter().all(|image| image.digest.starts_with("sha256:")));
    assert_eq!(sim.image_requests(), 3, "a probe, the checksum file and the download");
    checker.check(&source).await.unwrap();
    assert_eq!(sim.image_requests(), 5, "a probe and the checksum file");
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_check_stops() {
    let sim = Sim::default();
    let (checker, busy) = (ImageChecker::new(sim.transport(), LIMITS), source("busy.iso", None));
    assert!(timeout(LIMITS.retry_for / 2, checker.check(&busy)).await.is_err());
    let began = Instant::now();
    checker.check(&busy).await.unwrap_err();
    assert!(began.elapsed() >= LIMITS.retry_for, "the second check starts afresh");
}

#[tokio::test(start_paused = true)]
async fn a_replaced_image_is_verified_again() {
    let version = Arc::new(AtomicU8::new(0));
    let served = version.clone();
    let transport = script(move |_| {
        let version = served.load(Ordering::SeqCst);
        reply(200, &[("etag", &version.to_string())], iso(100_000, version))
    });
    let checker = ImageChecker::new(transport, LIMITS);
    let source = source("a.iso", Some(&hex::encode_upper(Sha256::digest(iso(100_000, 0)))));
    for (now, expected) in [(0, Ok(Some(100_000))), (1, Err(Cause::ChecksumMismatch)), (0, Ok(Some(100_000)))]
    {
        version.store(now, Ordering::SeqCst);
        let found = checker.check(&source).await;
        assert_eq!(found.map(|image| image.size_bytes).map_err(|evidence| evidence.cause), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_of_unstated_length_is_bounded() {
    let checker = ImageChecker::new(script(|_| reply(200, &[], iso(2 << 20, 0))), LIMITS);
    let evidence = checker.check(&source("a.iso", Some(&"0".repeat(64)))).await.unwrap_err();
    assert_eq!(evidence.cause, Cause::ImageTooLarge);
}

#[tokio::test(start_paused = true)]
async fn redirects_are_vetted_and_a_login_stays_with_its_origin() {
    let transport = script(|request| {
        let login = request.headers().get("authorization").map(|value| value.to_str().unwrap());
        assert_eq!(login, (request.uri().host() == Some("first.test")).then_some("Basic bWU6cEBzcw=="));
        match request.uri().path() {
            "/a" => reply(302, &[("location", "/b")], ""),
            "/b" => reply(307, &[("location", "http://second.test/c")], ""),
            "/c" => reply(200, &[], iso(40_000, 0)),
            _ => reply(302, &[("location", "ftp://second.test/c")], ""),
        }
    });
    let checker = ImageChecker::new(transport, LIMITS);
    for (path, expected) in [("a", Ok(Some(40_000))), ("ftp", Err(Cause::ImageUrlRefused))] {
        let url = format!("http://me:p%40ss@first.test/{path}").parse().unwrap();
        let found = checker.check(&ImageSource::new(url, None)).await;
        assert_eq!(found.map(|image| image.size_bytes).map_err(|evidence| evidence.cause), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_checksum_file_that_holds_the_digest_passes_whatever_else_it_holds() {
    let image = iso(40_000, 1);
    let (own, other, lookalike) = (hex::encode(Sha256::digest(&image)), "a".repeat(64), "b".repeat(128));
    for (file, failure) in [
        (format!("# BLAKE2B\n{lookalike}  os.iso\n# SHA256\n{own}  os.iso"), None),
        (format!("{own}  os-20260101.iso\n{other}  kernel"), None),
        (format!(r#"{{"os.iso": {{"sha256": "{own}"}}}}"#), None),
        (format!("{other}  os.iso\n{lookalike}  kernel"), Some(Cause::ChecksumMismatch)),
        (format!("{other}  kernel"), Some(Cause::ChecksumInvalid)),
    ] {
        let (image, sums) = (image.clone(), file.clone().into_bytes());
        let server = script(move |request| {
            reply(200, &[], if request.uri().path().ends_with(".iso") { image.clone() } else { sums.clone() })
        });
        let (checker, source) =
            (ImageChecker::new(server, LIMITS), source("os.iso", Some(&format!("{BASE}/SUMS"))));
        let expected = failure.map_or(Ok(format!("sha256:{own}")), Err);
        assert_eq!(
            checker.check(&source).await.map(|it| it.digest).map_err(|it| it.cause),
            expected,
            "{file}"
        );
        assert_eq!(checker.check_firmware(&source).await.map_err(|it| it.cause), expected, "{file}");
    }
}

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::Request;
use ironlease_drivers::transport::{Peer, Proxy, RequestBody, Route, TransportError, Trust};
use ironlease_drivers::{
    Fetcher, Hardware, HttpTransport, ImageChecker, ImageLimits, NoPermit, Permit, Transport,
};
use ironlease_sim::{MachineFault, Sim};
use ironlease_types::hardware::Action;
use ironlease_types::{AllowedHosts, Cause, ImageFormat, ImageSource};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::json;
use tokio::io::{AsyncReadExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::images::LIMITS;
use crate::rig::{Grants, ON, Rig, deploy};

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

async fn served() -> (Sim, SocketAddr) {
    let (sim, (listener, address)) = (Sim::default(), listen().await);
    tokio::spawn(sim.serve(listener));
    (sim, address)
}

fn rig(sim: &Sim, base_url: &str) -> Rig {
    let mut rig = Rig::over(Arc::new(HttpTransport::default()), sim, base_url);
    rig.terms.retry_for = Duration::ZERO;
    rig
}

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// Returns a server for 127.0.0.1, and its certificate as PEM.
fn tls_server(issuer: &CertifiedIssuer<'_, KeyPair>) -> (TlsAcceptor, String) {
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, issuer).unwrap();
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    #[allow(deprecated, reason = "ring is the workspace's one provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key);
    (Arc::new(config.unwrap()).into(), certificate.pem())
}

async fn tls_front(acceptor: TlsAcceptor, back: SocketAddr) -> SocketAddr {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        loop {
            let handshake = acceptor.accept(listener.accept().await.unwrap().0);
            tokio::spawn(async move {
                copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(back).await?).await
            });
        }
    });
    address
}

#[tokio::test]
async fn a_machine_is_deployed_over_http() {
    let (sim, address) = served().await;
    let rig = rig(&sim, &format!("http://{address}"));
    rig.run(&deploy("good.iso")).await.unwrap();
    rig.drivers.close().await;
    let machine = sim.machine(0);
    assert_eq!((machine.boots, machine.os_running, machine.sessions), (1, true, 0));
}

#[tokio::test]
async fn broken_connections_have_their_causes() {
    let (sim, address) = served().await;
    // Bound and not listening: the port stays ours, and refuses connections.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    for (base_url, fault, timeout_ms, cause) in [
        (format!("http://{}", closed.local_addr().unwrap()), None, 30_000, Cause::BmcUnreachable),
        (format!("http://{address}"), Some(MachineFault::Dead), 30_000, Cause::BmcUnreachable),
        (format!("http://{address}"), Some(MachineFault::Hung), 1000, Cause::BmcTimeout),
        (format!("https://{address}"), None, 30_000, Cause::BmcTlsFailed),
    ] {
        sim.set_faults(0, fault.as_slice());
        let mut rig = rig(&sim, &base_url);
        rig.set("redfish_verify_ca", false);
        rig.terms.request_timeout = Duration::from_millis(timeout_ms);
        let evidence = rig.failure(&[Action::ReadPower]).await;
        assert_eq!(evidence.cause, cause, "{evidence}");
    }
}

#[tokio::test]
async fn a_bmc_is_trusted_as_its_node_says() {
    let ((sim, back), issuer) = (served().await, authority());
    let (acceptor, own_certificate) = tls_server(&issuer);
    let base_url = format!("https://{}", tls_front(acceptor, back).await);
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str, pem: &str| {
        std::fs::write(directory.path().join(name), pem).unwrap();
        json!(directory.path().join(name))
    };
    for (verify_ca, cause) in [
        (file("ca.pem", &issuer.pem()), None),
        (json!(directory.path()), None),
        (json!("False"), None),
        (file("other.pem", &authority().pem()), Some(Cause::BmcTlsFailed)),
        (json!(true), Some(Cause::BmcTlsFailed)),
        (file("own.pem", &own_certificate), None),
        (file("junk.pem", "junk"), Some(Cause::DriverInfoInvalid)),
        (json!(directory.path().join("missing.pem")), Some(Cause::DriverInfoInvalid)),
    ] {
        let mut rig = rig(&sim, &base_url);
        rig.set("redfish_verify_ca", verify_ca.clone());
        match cause {
            None => assert_eq!(rig.run(&[Action::ReadPower]).await, Ok(()), "{verify_ca}"),
            Some(cause) => assert_eq!(rig.failure(&[Action::ReadPower]).await.cause, cause, "{verify_ca}"),
        }
    }
}

#[tokio::test]
async fn a_permit_that_lapses_on_the_way_to_the_socket_sends_no_command() {
    let (sim, address) = served().await;
    let mut rig = rig(&sim, &format!("http://{address}"));
    rig.terms.permits = Some(Grants::new(|_| Ok(1)));
    assert_eq!(rig.perform(&ON).await, Err(NoPermit.into()));
    assert_eq!(rig.commands(), []);
}

struct Revocable(AtomicBool);

impl Permit for Revocable {
    fn is_live(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

#[tokio::test]
async fn a_slow_handshake_cannot_carry_a_command_past_its_permit() {
    let ((listener, address), (acceptor, _)) = (listen().await, tls_server(&authority()));
    let permit = Arc::new(Revocable(AtomicBool::new(true)));
    let request = Request::post(format!("https://{address}/"))
        .body(RequestBody::new("ResetType", Some(permit.clone())));
    let (transport, route) =
        (HttpTransport::default(), Route::new(Peer::Operator, Trust::Anyone, Duration::from_secs(30)));
    let slow_bmc = async {
        let (socket, _) = listener.accept().await.unwrap();
        permit.0.store(false, Ordering::SeqCst);
        let mut received = Vec::new();
        if let Ok(mut stream) = acceptor.accept(socket).await {
            // The client cuts the connection, so this ends in an error.
            let _ = stream.read_to_end(&mut received).await;
        }
        received
    };
    let (sent, received) = tokio::join!(transport.exchange(request.unwrap(), &route), slow_bmc);
    assert_eq!(sent.err(), Some(TransportError::PermitLapsed));
    assert!(!String::from_utf8_lossy(&received).contains("ResetType"));
}

#[tokio::test]
async fn images_are_checked_over_http() {
    let (_sim, address) = served().await;
    let untrusted = tls_front(tls_server(&authority()).0, address).await;
    let checker = ImageChecker::new(
        Arc::new(HttpTransport::default()),
        ImageLimits { retry_for: Duration::ZERO, ..LIMITS },
    );
    for (url, expected) in [
        (format!("http://localhost:{}/images/good.iso", address.port()), Ok(ImageFormat::Iso)),
        (format!("http://{address}/images/empty.iso"), Err(Cause::ImageInvalid)),
        (format!("http://{address}/images/huge.iso"), Err(Cause::ImageTooLarge)),
        (format!("https://{untrusted}/images/good.iso"), Err(Cause::ImageServerUntrusted)),
    ] {
        let checksum = Some(format!("http://{address}/images/SHA256SUMS"));
        let found = checker.check(&ImageSource::new(url.parse().unwrap(), checksum)).await;
        assert_eq!(found.map(|image| image.format).map_err(|evidence| evidence.cause), expected, "{url}");
    }
}

/// The simulator serves a request for any host, so it stands in for a proxy.
#[tokio::test]
async fn a_proxy_is_asked_for_all_but_the_hosts_that_need_none_and_its_failure_is_not_the_clients() {
    let ((proxy, proxy_address), (server, address)) = (served().await, served().await);
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let fetch = async |proxy: SocketAddr, url: &str| {
        let proxy = Proxy(format!("http://me:hunter2@{proxy}").parse().unwrap());
        let fetcher = Fetcher::new(Arc::new(HttpTransport::default()), LIMITS, AllowedHosts::default());
        let fetcher =
            fetcher.with_proxy(Some(proxy), Some(AllowedHosts::new(&["*.inside.invalid"]).unwrap()));
        fetcher.open(&format!("{url}/images/good.iso").parse().unwrap(), None).await.map(drop)
    };
    fetch(proxy_address, "http://images.invalid").await.unwrap();
    fetch(proxy_address, &format!("http://{address}")).await.unwrap();
    fetch(proxy_address, "http://images.inside.invalid").await.unwrap_err();
    assert_eq!((proxy.image_requests(), server.image_requests()), (1, 1));

    let evidence = fetch(closed.local_addr().unwrap(), "https://images.invalid").await.unwrap_err();
    assert_eq!(evidence.cause, Cause::ImageServerUnreachable);
    assert!(evidence.detail.contains("proxy") && !evidence.detail.contains("hunter2"), "{evidence}");
}

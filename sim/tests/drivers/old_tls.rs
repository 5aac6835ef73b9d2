//! The TLS of older BMCs, as OpenSSL serves it.

use std::process::Stdio;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use ironlease_drivers::HttpTransport;
use ironlease_sim::Sim;
use ironlease_types::Cause;
use ironlease_types::hardware::Action;
use rcgen::{CertificateParams, DnType, KeyPair};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::rig::Rig;

const SERVER: &str = r#"
import http.server, ssl, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.send_header("Content-Length", "20"); self.end_headers()
        self.wfile.write(b'{"PowerState": "On"}')
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(sys.argv[1])
if sys.argv[2]:
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    tls.set_ciphers(sys.argv[2])
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
"#;

/// As PEM. It is one with no extensions, less the field that says "version 3".
fn version_1_certificate(key: &KeyPair) -> String {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::OrganizationName, "Long enough for lengths of two bytes");
    let mut der = parameters.self_signed(key).unwrap().der().to_vec();
    assert_eq!(der.drain(8..13).as_slice(), [0xa0, 3, 2, 1, 2]);
    for at in [2, 6] {
        let length = u16::from_be_bytes([der[at], der[at + 1]]) - 5;
        der[at..at + 2].copy_from_slice(&length.to_be_bytes());
    }
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der))
}

/// With no `ciphers` it speaks TLS 1.3. The rig trusts its certificate.
async fn old_bmc(directory: &std::path::Path, ciphers: &str) -> (Rig, Child) {
    let (key, file) = (KeyPair::generate().unwrap(), directory.join("bmc.pem"));
    std::fs::write(&file, version_1_certificate(&key) + &key.serialize_pem()).unwrap();
    let mut server = Command::new("python3");
    server.args(["-c", SERVER]).arg(&file).arg(ciphers).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut server = server.kill_on_drop(true).spawn().unwrap();
    let port = BufReader::new(server.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let mut rig =
        Rig::over(Arc::new(HttpTransport::default()), &Sim::default(), &format!("https://127.0.0.1:{port}"));
    rig.set("redfish_auth_type", "basic");
    rig.set("redfish_verify_ca", file.to_str());
    (rig, server)
}

#[tokio::test]
async fn a_version_1_certificate_is_trusted_only_if_it_is_pinned() {
    for ciphers in ["", "ECDHE-ECDSA-AES128-GCM-SHA256"] {
        let directory = tempfile::tempdir().unwrap();
        let (mut rig, _server) = old_bmc(directory.path(), ciphers).await;
        rig.perform(&Action::ReadPower).await.unwrap();

        let other = directory.path().join("other.pem");
        std::fs::write(&other, version_1_certificate(&KeyPair::generate().unwrap())).unwrap();
        rig.set("redfish_verify_ca", other.to_str());
        let evidence = rig.failure(&[Action::ReadPower]).await;
        assert!(evidence.cause == Cause::BmcTlsFailed && evidence.detail.contains("version 1"), "{evidence}");
    }
}

#[tokio::test]
async fn a_bmc_with_only_cbc_ciphers_is_told_the_remedy() {
    let directory = tempfile::tempdir().unwrap();
    let (rig, _server) = old_bmc(directory.path(), "ECDHE-ECDSA-AES128-SHA256").await;
    let evidence = rig.failure(&[Action::ReadPower]).await;
    assert_eq!(evidence.cause, Cause::BmcTlsFailed);
    assert!(evidence.detail.contains("CBC") && evidence.detail.contains("GCM"), "{evidence}");
}

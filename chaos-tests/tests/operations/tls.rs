//! TLS, its reload, and Ironic's own client through it.

use ironlease::client::Client;
use ironlease::local::Stage;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use tokio::process::Command;

use crate::secured::*;
use crate::support::*;

/// Gives the stage a certificate from a new authority, and returns the file of that authority.
fn certify(stage: &mut Stage, authority: &str) -> std::path::PathBuf {
    let mut root = CertificateParams::default();
    root.distinguished_name.push(DnType::CommonName, authority);
    (root.is_ca, root.key_usages) =
        (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
    let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    let (mut leaf, key) =
        (CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), KeyPair::generate().unwrap());
    leaf.use_authority_key_identifier_extension = true;
    give_file(stage, "tls-cert-file", &leaf.signed_by(&key, &root).unwrap().pem());
    give_file(stage, "tls-key-file", &key.serialize_pem());
    let path = stage.files.path().join(authority);
    std::fs::write(&path, root.pem()).unwrap();
    path
}

#[tokio::test]
async fn a_new_certificate_is_served_without_a_restart_and_machines_get_a_plain_port() {
    let mut stage = unstarted(embedded().set("machine-listen", "127.0.0.1:0")).await;
    let first = certify(&mut stage, "first");
    start_with(&mut stage, "conductor-1", |url| Client::trusting(url, &first).unwrap()).await;
    let url = stage.client().url().to_owned();
    ask(stage.client(), "GET /v1").await.is(200).says(&format!("https://{}/v1/", &url["https://".len()..]));
    ask(&Client::new(&url.replace("https", "http")).unwrap(), "GET /v1").await.is(400).says("Use https://");

    let mut events = follow(stage.client()).await;
    let renewed = Client::trusting(&url, &certify(&mut stage, "second")).unwrap();
    until("the new certificate", async || renewed.get("/v1").await.is_ok()).await;
    assert!(Client::trusting(&url, &first).unwrap().get("/v1").await.is_err());
    create_fake(&renewed, "afterwards").await;
    read_until(&mut events, "afterwards").await;

    let log = stage.conductors[0].log();
    let plain = log.split("\"public_url\":\"").nth(1).unwrap().split('"').next().unwrap();
    let machine = Client::new(plain).unwrap();
    ask(&machine, "GET /v1").await.is(200);
    ask(&machine, "GET /v1/nodes").await.is(403).says("only machines");
}

#[tokio::test]
async fn the_baremetal_cli_logs_in_with_http_basic_over_tls() {
    let mut stage = unstarted(embedded()).await;
    let authority = certify(&mut stage, "authority");
    give_file(&mut stage, "auth-htpasswd-file", &htpasswd_line("ironic", "hunter2", 4));
    let login = |url: &str| Client::trusting(url, &authority).unwrap().with_password("ironic", "hunter2");
    start_with(&mut stage, "conductor-1", login).await;
    let create = async |name: &str, password: &str| {
        let mut command = Command::new("baremetal");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", stage.files.path());
        command
            .env("OS_AUTH_TYPE", "http_basic")
            .env("OS_ENDPOINT", stage.client().url())
            .env("OS_CACERT", &authority);
        command.env("OS_USERNAME", "ironic").env("OS_PASSWORD", password);
        let output =
            command.args(["node", "create", "--driver", "fake-hardware", "--name", name]).output().await;
        output.expect("the Python clients are missing: put scripts/with-clients before the command")
    };
    let (right, wrong) = tokio::join!(create("let-in", "hunter2"), create("kept-out", "hunter3"));
    assert!(right.status.success(), "{right:?}");
    assert_says(&String::from_utf8_lossy(&wrong.stderr), "401");
    assert_eq!(column(&stage.nodes().await.unwrap(), "name"), serde_json::json!(["let-in"]));
}

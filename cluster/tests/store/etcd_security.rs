//! The etcd store's settings, certificates and logins.

use std::path::{Path, PathBuf};
use std::time::Duration;

use etcd_client::{Client, ConnectOptions, Permission};
use ironlease_cluster::store::{EtcdConfig, EtcdStore, Store, StoreError};
use ironlease_sim::local::{LocalEtcd, Options, Tls};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::support::*;

const PASSWORD: &str = "correct-horse";

/// A CA, and a certificate from it that serves for 127.0.0.1 as server or client.
struct Certificates {
    ca: PathBuf,
    cert: PathBuf,
    key: PathBuf,
}

fn certificates(directory: &Path, name: &str) -> Certificates {
    let save = |kind: &str, pem: String| {
        let path = directory.join(format!("{name}-{kind}.pem"));
        std::fs::write(&path, pem).unwrap();
        path
    };
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &ca).unwrap();
    Certificates {
        ca: save("ca", ca.pem()),
        cert: save("cert", cert.pem()),
        key: save("key", key.serialize_pem()),
    }
}

async fn try_write(config: EtcdConfig) -> Result<(), StoreError> {
    EtcdStore::new(config)?.commit(&[txn([put("k", "v")])]).await.map(drop)
}

#[test]
fn bad_settings_are_rejected_before_connecting() {
    let directory = tempfile::tempdir().unwrap();
    let (ours, other) = (certificates(directory.path(), "ours"), certificates(directory.path(), "other"));
    let at = |endpoint: &str| config(vec![endpoint.into()]);
    let good = || EtcdConfig { ca_file: Some(ours.ca.clone()), ..at("127.0.0.1:2379") };
    assert!(EtcdStore::new(good()).is_ok());
    assert!(EtcdStore::new(EtcdConfig { endpoints: vec!["https://[::1]:2379/".into()], ..good() }).is_ok());
    for (config, words) in [
        (config(vec![]), "no etcd endpoint"),
        (at("ftp://127.0.0.1:2379"), "not an etcd endpoint"),
        (at("127.0.0.1"), "not an etcd endpoint"),
        (at(&format!("http://root:{PASSWORD}@127.0.0.1:2379")), "holds a login"),
        (EtcdConfig { prefix: "/".into(), ..good() }, "prefix"),
        (EtcdConfig { call_timeout: Duration::MAX, ..good() }, "timeout"),
        (EtcdConfig { password: Some(PASSWORD.into()), ..good() }, "go together"),
        (EtcdConfig { cert_file: Some(ours.cert.clone()), ..good() }, "go together"),
        (
            EtcdConfig { cert_file: Some(ours.cert.clone()), key_file: Some(other.key), ..good() },
            "belongs to",
        ),
        (EtcdConfig { ca_file: Some(directory.path().join("absent")), ..good() }, "absent"),
        (EtcdConfig { ca_file: Some(ours.key.clone()), ..good() }, "holds none"),
        (EtcdConfig { endpoints: vec!["http://127.0.0.1:2379".into()], ..good() }, "unencrypted"),
    ] {
        assert!(!assert_rejected(EtcdStore::new(config), words).contains(PASSWORD));
    }
}

#[tokio::test]
async fn tls_needs_trust_in_both_directions() {
    let directory = tempfile::tempdir().unwrap();
    let (ours, other) = (certificates(directory.path(), "ours"), certificates(directory.path(), "other"));
    let tls = Tls {
        cert_file: ours.cert.clone(),
        key_file: ours.key.clone(),
        client_ca_file: Some(ours.ca.clone()),
    };
    let etcd = LocalEtcd::start_with(1, Options { flags: Vec::new(), tls: Some(tls) }).await.unwrap();
    let with = |trusted: &Certificates, identity: Option<&Certificates>| EtcdConfig {
        ca_file: Some(trusted.ca.clone()),
        cert_file: identity.map(|identity| identity.cert.clone()),
        key_file: identity.map(|identity| identity.key.clone()),
        ..config(etcd.endpoints())
    };
    assert_eq!(try_write(with(&ours, Some(&ours))).await, Ok(()));
    // etcd's refusal races with the client's first write, and must be explained whichever wins.
    for _ in 0..20 {
        assert_rejected(try_write(with(&ours, None)).await, "client certificate");
        assert_rejected(try_write(with(&ours, Some(&other))).await, "client certificate");
    }
    assert_rejected(try_write(with(&other, Some(&ours))).await, "not trusted");
    assert_rejected(next(&mut EtcdStore::new(with(&other, None)).unwrap().watch(1)).await, "not trusted");
}

async fn etcd_with_logins() -> (LocalEtcd, EtcdConfig) {
    let etcd =
        LocalEtcd::start_with(1, Options { flags: vec!["--bcrypt-cost=4".into()], tls: None }).await.unwrap();
    let mut admin = Client::connect(etcd.endpoints(), None).await.unwrap();
    for name in ["root", "conductor"] {
        admin.user_add(name, PASSWORD, None).await.unwrap();
        admin.role_add(name).await.unwrap();
        admin.user_grant_role(name, name).await.unwrap();
    }
    admin
        .role_grant_permission("conductor", Permission::read_write("/ironlease/").with_prefix())
        .await
        .unwrap();
    admin.auth_enable().await.unwrap();
    let (username, password) = (Some("conductor".into()), Some(PASSWORD.into()));
    let login = EtcdConfig { username, password, ..config(etcd.endpoints()) };
    (etcd, login)
}

#[tokio::test]
async fn a_refused_login_says_why_without_the_password() {
    let (etcd, login) = etcd_with_logins().await;
    for (config, words) in [
        (EtcdConfig { password: Some(format!("not-{PASSWORD}")), ..login.clone() }, "refused the login"),
        (EtcdConfig { prefix: "/elsewhere".into(), ..login }, "denied permission"),
        (config(etcd.endpoints()), "requires a login"),
    ] {
        assert!(!assert_rejected(try_write(config.clone()).await, words).contains(PASSWORD));
        assert_rejected(next(&mut EtcdStore::new(config).unwrap().watch(1)).await, words);
    }
}

#[tokio::test]
async fn a_login_outlasts_its_token_and_a_restart() {
    let (mut etcd, login) = etcd_with_logins().await;
    let store = EtcdStore::new(login).unwrap();
    let lease = store.grant_lease(LONG_TTL).await.unwrap();
    let mut watch = store.watch(1);
    write(&store, [put_leased("first", lease)]).await;
    assert_eq!(summary(&next(&mut watch).await.unwrap()), ["+first"]);

    // Setting a password, even the same one, voids the user's tokens.
    let root = ConnectOptions::new().with_user("root", PASSWORD);
    let mut admin = Client::connect(etcd.endpoints(), Some(root)).await.unwrap();
    admin.user_change_password("conductor", PASSWORD).await.unwrap();
    write(&store, [put("second", "")]).await;

    etcd.restart(0).await.unwrap();
    assert_eq!(store.renew_lease(lease).await, Ok(LONG_TTL));
    store.revoke_lease(lease).await.unwrap();
    for expected in ["+second", "-first"] {
        assert_eq!(summary(&next(&mut watch).await.unwrap()), [expected]);
    }
}

//! What conductors do to etcd, and ask of it.

use ironlease::local::{Stage, wait_for};
use ironlease_cluster::store::{Store, Txn, Values, Write};
use ironlease_sim::local::{LocalEtcd, Options};
use serde_json::{Value, json};

use crate::secured::*;
use crate::support::*;

async fn with_etcd_flags(flags: &[&str]) -> Stage {
    let mut stage = unstarted(embedded().set("events-keep", "100")).await;
    let options = Options { flags: flags.iter().map(|flag| (*flag).into()).collect(), tls: None };
    stage.etcd = Some(LocalEtcd::start_with(1, options).await.unwrap());
    stage
}

async fn etcdctl(stage: &Stage, line: &str) -> std::io::Result<String> {
    stage.etcd.as_ref().unwrap().etcdctl(&line.split(' ').collect::<Vec<_>>()).await
}

/// Leaves an old sweep on record and enough revisions since, so that the next write makes one due.
async fn make_sweep_due(stage: &Stage) {
    let store = etcd_store(stage);
    let put = |key: &str, value: Value| Write::Put {
        key: key.into(),
        value: value.to_string().into(),
        lease: None,
    };
    let sweep =
        json!({"format": 1, "record": {"at": "2020-01-01T00:00:00Z", "revision": 2000, "horizons": {}}});
    let mut writes = vec![put("live/sweep/00000000-0000-0000-0000-000000000000", sweep)];
    while store.commit(&[Txn { guards: Vec::new(), writes }]).await.unwrap().revision < 3000 {
        writes = vec![put("head", Value::Null)];
    }
}

/// Returns how many revisions etcd keeps after a sweep.
async fn history_after_sweep(stage: &mut Stage) -> f64 {
    stage.add_conductor("conductor-1").await.unwrap();
    create_fake(stage.client(), "n1").await;
    let history = async || {
        Ok(Some(metric(stage.client(), "ironlease_etcd_history_revisions").await).filter(|it| *it > 0.0))
    };
    wait_for("a sweep", history).await.unwrap()
}

#[tokio::test]
async fn only_an_etcd_that_holds_nothing_else_is_compacted() {
    for foreign in [None, Some("/a"), Some("/registry/pods")] {
        let mut stage = with_etcd_flags(&["--unsafe-no-fsync"]).await;
        if let Some(key) = foreign {
            etcdctl(&stage, &format!("put {key} value")).await.unwrap();
        }
        make_sweep_due(&stage).await;
        let history = history_after_sweep(&mut stage).await;
        assert_eq!(etcdctl(&stage, "get /a --rev 2").await.is_ok(), foreign.is_some(), "{foreign:?}");
        assert_eq!(history > 3000.0, foreign.is_some(), "{history}");
    }
}

#[tokio::test]
async fn the_manuals_role_is_enough_to_sweep_and_for_the_doctor() {
    let mut stage = with_etcd_flags(&["--unsafe-no-fsync", "--bcrypt-cost=4"]).await;
    make_sweep_due(&stage).await;
    let (_, swept_before) = etcd_store(&stage).scan("live/sweep/", Values::Include).await.unwrap();
    assert_says(&String::from_utf8_lossy(&swept_before[0].value), "2020");
    for line in [
        "user add root:secret",
        "user add conductor:secret",
        "role add conductor",
        "role grant-permission conductor --prefix readwrite /ironlease/",
        "user grant-role conductor conductor",
        "auth enable",
    ] {
        etcdctl(&stage, line).await.unwrap();
    }
    stage.plan.flags.extend(
        [("etcd-username", "conductor"), ("etcd-password", "secret")].map(|(k, v)| (k.into(), v.into())),
    );
    stage.add_conductor("conductor-1").await.unwrap();
    create_fake(stage.client(), "n1").await;
    let sweep =
        async || etcdctl(&stage, "--user root:secret get --prefix /ironlease/live/sweep/").await.unwrap();
    until("a sweep", async || !sweep().await.contains("2020-01-01")).await;

    let report = on_store(&stage, &["doctor"]).await.unwrap();
    assert_says(&report, " is 3.");
    assert_says(&report, "conductors do not compact it");
    assert_eq!(metric(stage.client(), "ironlease_sweep_failing").await, 0.0);
}

#[tokio::test]
async fn a_sweep_that_fails_shows_in_the_metrics() {
    let mut stage = with_etcd_flags(&["--unsafe-no-fsync"]).await;
    make_sweep_due(&stage).await;
    etcdctl(&stage, "put /ironlease/live/sweep/00000000-0000-0000-0000-000000000000 damaged").await.unwrap();
    history_after_sweep(&mut stage).await;
    until("the failure", async || metric(stage.client(), "ironlease_sweep_failing").await == 1.0).await;
}

#[tokio::test]
async fn the_lease_is_shown_as_etcd_granted_it() {
    let mut stage = with_etcd_flags(&["--election-timeout=2000"]).await;
    stage.plan.flags.insert("lease-ttl".into(), "2s".into());
    stage.add_conductor("conductor-1").await.unwrap();
    assert_eq!(stage.client().list("/fleet/v1/conductors").await.unwrap()[0]["lease_ttl_secs"], 3);
}

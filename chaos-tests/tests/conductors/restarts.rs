//! Crashes lose nothing, and a conductor that must not start says why.

use std::cell::RefCell;

use futures_util::future::join_all;
use ironlease::client::Client;
use ironlease::local::{Plan, Stage};
use ironlease_cluster::store::{EmbeddedStore, Store, Txn, Values, Write};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const DEPLOYS: [usize; 3] = [0, 1, 2];

on_both_stores!(
    a_killed_conductor_restarts_at_once_with_every_acknowledged_write_and_resumes,
    a_second_process_on_one_data_directory_is_refused,
    a_store_of_a_newer_format_is_refused,
);

/// Creates nodes from several writers, calls `crash` in their midst, and returns the names that were acknowledged.
async fn write_until(client: Client, crash: impl AsyncFnOnce()) -> Vec<String> {
    let acknowledged = RefCell::new(Vec::new());
    let write = async |writer: usize| {
        for name in (0..).map(|number| format!("written-{writer}-{number}")) {
            if client.post("/v1/nodes", json!({"name": name, "driver": "fake-hardware"})).await.is_err() {
                return;
            }
            acknowledged.borrow_mut().push(name);
        }
    };
    let mut crashing = std::pin::pin!(async {
        until("some writes", async || acknowledged.borrow().len() >= 50).await;
        crash().await;
    });
    tokio::select! {
        () = &mut crashing => {}
        _ = join_all((0..4).map(write)) => crashing.await,
    }
    acknowledged.take()
}

async fn assert_nothing_is_lost(stage: &Stage, acknowledged: &[String]) {
    until("the store to be back", async || stage.client().get("/readyz").await.is_ok()).await;
    let nodes = stage.nodes().await.unwrap();
    for name in acknowledged {
        assert!(nodes.iter().any(|node| node["name"] == *name), "{name} is lost");
    }
    finish_deploys(stage, &DEPLOYS).await;
}

async fn a_killed_conductor_restarts_at_once_with_every_acknowledged_write_and_resumes(plan: Plan) {
    let mut stage = enrolled(plan.machines(3).set("lease-ttl", ENDLESS_TTL)).await;
    stall_deploys(&stage, &DEPLOYS).await;
    let victim = stage.conductors.remove(0);
    let acknowledged =
        write_until(victim.client().clone(), async || victim.signal(Signal::SIGKILL).unwrap()).await;
    stage.add_conductor("conductor-1").await.unwrap();
    assert_nothing_is_lost(&stage, &acknowledged).await;
}

#[tokio::test]
async fn a_restart_of_etcd_loses_no_acknowledged_write_and_work_resumes() {
    let mut stage = enrolled(on_etcd(2).machines(3)).await;
    stall_deploys(&stage, &DEPLOYS).await;
    let client = stage.conductors[1].client().clone();
    let acknowledged =
        write_until(client, async || stage.etcd.as_mut().unwrap().restart(0).await.unwrap()).await;
    assert_nothing_is_lost(&stage, &acknowledged).await;
}

async fn a_second_process_on_one_data_directory_is_refused(plan: Plan) {
    let stage = plan.start().await.unwrap();
    assert_says(&refusal_of(stage.command("conductor-1")).await, "is in use by another conductor");
    create_fake(stage.client(), "still-served").await;
    assert_eq!(metric(stage.client(), "ironlease_lease_losses_total").await, 0.0);
}

#[tokio::test]
async fn a_start_leaves_alone_the_files_that_it_did_not_make() {
    let mut stage = Plan { conductors: 0, ..embedded() }.start().await.unwrap();
    let files = stage.files.path().to_owned();
    let plant = |conductor: &str, name: &str, content: &str| {
        std::fs::create_dir_all(files.join(conductor)).unwrap();
        std::fs::write(files.join(conductor).join(name), content).unwrap();
        files.join(conductor).join(name)
    };
    for (name, content) in [("lock", "mine"), ("lease", "mine"), ("lease", "4711\n"), ("watermark", "{}")] {
        let file = plant("refused", name, content);
        // The first attempt must leave nothing that makes the second take the file for its own.
        for _ in 0..2 {
            let refusal = refusal_of(stage.command("refused")).await;
            assert_says(&refusal, &format!("{} was not made by Ironlease; move it away", file.display()));
        }
        assert_eq!(std::fs::read_to_string(&file).unwrap(), content);
        std::fs::remove_file(file).unwrap();
    }
    for content in ["", "mine"] {
        let file = plant("refused", "store.redb", content);
        assert_says(&refusal_of(stage.command("refused")).await, &file.display().to_string());
        assert_eq!(std::fs::read_to_string(&file).unwrap(), content);
    }

    // The lease is as 0.1.0 wrote it, and the watermark as a power cut may leave it.
    for (name, content) in [("lock", ""), ("lease", "4711\n"), ("watermark", "\0\0")] {
        plant("admitted", name, content);
    }
    let bystanders = ["lease.new", "watermark.new"].map(|name| plant("admitted", name, "mine"));
    let socket = files.join("admitted/admin.sock");
    let listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    stage.add_conductor("admitted").await.unwrap();
    stage.conductors[0].signal(Signal::SIGTERM).unwrap();
    stage.conductors[0].exited().await.unwrap();
    assert_eq!(bystanders.map(|file| std::fs::read_to_string(file).unwrap()), ["mine"; 2]);
    std::os::unix::net::UnixStream::connect(socket).expect("the socket is still the other program's");
    drop(listener);
}

#[tokio::test]
async fn a_live_namesake_is_refused_and_a_dead_one_is_waited_out() {
    let mut stage = on_etcd(1).start().await.unwrap();
    let elsewhere = stage.files.path().join("elsewhere");
    stage.plan.flags.insert("data-dir".into(), elsewhere.display().to_string());
    assert_says(
        &refusal_of(stage.command("conductor-1")).await,
        "a live conductor is already named conductor-1",
    );
    assert_eq!(metric(stage.client(), "ironlease_lease_losses_total").await, 0.0);

    stage.conductors.remove(0).signal(Signal::SIGKILL).unwrap();
    stage.add_conductor("conductor-1").await.unwrap();
    assert_eq!(members(stage.client()).await, ["conductor-1"]);
}

#[tokio::test]
async fn a_conductor_cloned_from_another_leaves_that_ones_lease_alone() {
    let mut stage = on_etcd(1).start().await.unwrap();
    let original = stage.client().list("/fleet/v1/conductors").await.unwrap().remove(0);
    let [from, to] = ["conductor-1", "clone"].map(|name| stage.files.path().join(name));
    std::fs::create_dir(&to).unwrap();
    std::fs::copy(from.join("lease"), to.join("lease")).unwrap();
    stage.add_conductor("clone").await.unwrap();
    assert_eq!(stage.client().list("/fleet/v1/conductors").await.unwrap()[0], original);
}

async fn a_store_of_a_newer_format_is_refused(plan: Plan) {
    let mut stage = plan.start().await.unwrap();
    create_fake(stage.client(), "from-the-future").await;
    let mut first = stage.conductors.remove(0);
    first.signal(Signal::SIGTERM).unwrap();
    first.exited().await.unwrap();

    let store: Box<dyn Store> = match stage.etcd {
        Some(_) => Box::new(etcd_store(&stage)),
        None => Box::new(EmbeddedStore::open(&stage.files.path().join("conductor-1/store.redb")).unwrap()),
    };
    let entry = store.scan("live/node/", Values::Include).await.unwrap().1.remove(0);
    let mut stored: Value = serde_json::from_slice(&entry.value).unwrap();
    stored["format"] = 999.into();
    let put = Write::Put { key: entry.key, value: stored.to_string().into(), lease: None };
    store.commit(&[Txn { guards: Vec::new(), writes: vec![put] }]).await.unwrap();
    drop(store);

    let refusal = refusal_of(stage.command("conductor-1")).await;
    assert_says(&refusal, "the store holds format 999");
    assert_says(&refusal, "run the release that wrote it");
}

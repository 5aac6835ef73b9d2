//! What release 0.1.0 stored opens whole, and its operations finish. `fixtures/README.md` describes the data.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::Request;
use axum::middleware::map_request;
use axum::routing::{get, post};
use axum::{Json, Router};
use ironlease::client::Client;
use ironlease::local::{LocalConductor, wait_for};
use ironlease_agent::{Agent, Callback, Parameters, Trust};
use ironlease_chaos_tests::losses;
use ironlease_cluster::backup::Backup;
use ironlease_cluster::store::{EmbeddedStore, Entry, Store, Values};
use ironlease_model as model;
use ironlease_model::{Event, Key, Kind, Logged, Record, Template, restore};
use ironlease_sim::FileMachine;
use ironlease_sim::{Agents, DISK_BYTES, Sim, SimConfig};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::secured::ironlease;
use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");
// The records name these addresses.
const BMCS: &str = "127.0.0.1:19321";
const AGENTS_AND_WEBHOOK: &str = "127.0.0.1:19322";
const CONDUCTOR: &str = "127.0.0.1:19323";
const TENANT: &str = "127.0.0.1:19324";

fn unpacked() -> TempDir {
    let directory = TempDir::new().unwrap();
    let mut tar = std::process::Command::new("tar");
    tar.arg("-xzmf").arg(format!("{FIXTURES}/format-1/fixture.tar.gz")).current_dir(&directory);
    assert!(tar.status().unwrap().success());
    directory
}

fn read<T: DeserializeOwned>(path: impl AsRef<Path>) -> T {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// A record's value, once it has been read and written back.
fn rewritten(key: Key, value: &str) -> Vec<u8> {
    fn of<T: Record>(key: Key, value: &str) -> Option<Vec<u8>> {
        let rewrite = || restore::edited(value.as_bytes(), |_: &mut T| ());
        (key.kind == T::KIND).then(|| rewrite().unwrap_or_else(|error| panic!("{key}: {error} in {value}")))
    }
    #[rustfmt::skip]
    let kinds = [
        of::<model::Allocation>, of::<model::Chassis>, of::<model::DeployTemplate>,
        of::<model::Quarantine>, of::<model::Ticket>, of::<model::Trial>, of::<model::Image>,
        of::<model::InspectionRule>, of::<model::Instance>, of::<model::KeyPair>,
        of::<model::Network>, of::<model::Subnet>, of::<model::Vif>, of::<model::Node>,
        of::<model::DeadLetter>, of::<model::Outbox>, of::<model::Member>, of::<model::Reservation>,
        of::<model::Port>, of::<model::PortGroup>, of::<model::Receipt>, of::<model::Runbook>,
        of::<model::Part>, of::<model::Resource>, of::<model::Snapshot>, of::<model::Stack>,
        of::<model::Identity>, of::<model::Sweep>, of::<model::Upload>, of::<model::StoreMark>,
        of::<model::VolumeConnector>, of::<model::VolumeTarget>, of::<model::Group>, of::<model::Rollout>,
        of::<model::Turn>, of::<model::Membership>,
    ];
    kinds.iter().find_map(|of| of(key, value)).unwrap()
}

#[tokio::test]
async fn every_stored_value_is_read_and_every_record_is_written_back_whole() {
    let texts = |entries: Vec<Entry>| -> BTreeMap<_, _> {
        entries.into_iter().map(|entry| (entry.key, String::from_utf8(entry.value.into()).unwrap())).collect()
    };
    let files = unpacked();
    let store = EmbeddedStore::open(&files.path().join("data/store.redb")).unwrap();
    let stored = texts(store.scan("", Values::Include).await.unwrap().1);
    let backup = Backup::read(&std::fs::read(files.path().join("fleet.backup")).unwrap()[..]).unwrap();
    assert!(stored == texts(backup.entries), "the store and its backup differ");

    let passing: Vec<(String, String)> = read(files.path().join("passing-values.json"));
    let later = ["2/records", "6/groups", "6/intake", "6/rolling", "6/departures"]
        .map(|file| read::<BTreeMap<String, String>>(format!("{FIXTURES}/format-{file}.json")));
    let (mut kinds, mut lost) = (BTreeSet::new(), Vec::new());
    for (key, value) in stored.into_iter().chain(passing).chain(later.into_iter().flatten()) {
        if let Some(parsed) = Key::parse(&key) {
            let now = serde_json::from_slice(&rewritten(parsed, &value)).unwrap();
            lost.extend(losses(&key, &value.parse().unwrap(), &now));
            kinds.insert(parsed.kind);
        } else if key.starts_with(Event::PREFIX) {
            let event = Logged::read(value.as_bytes()).unwrap().event().unwrap();
            lost.extend(losses(&key, &value.parse::<Value>().unwrap()["record"], &json!(event)));
            assert_eq!(event.key(), key);
        } else if key.starts_with(Template::PREFIX) {
            assert!(Template::decode(value.as_bytes()).unwrap().compile().is_ok(), "{key}");
        } else {
            let is_other = ["head", "unique/", "inventories/"].iter().any(|start| key.starts_with(start));
            assert!(is_other, "{key} is of no known kind");
        }
    }
    assert!(lost.is_empty(), "{lost:#?}");
    let absent: Vec<_> = Kind::ALL.iter().filter(|kind| !kinds.contains(kind)).collect();
    assert_eq!(absent, [&Kind::StoreMark], "the fixtures have every other kind of record");
}

/// Simulated machines that have been sent all that 0.1.0 sent to theirs.
async fn restore_machines(machines: &Value, listener: TcpListener) -> Sim {
    let count = machines["count"].as_u64().unwrap() as usize;
    let (power_delay, boot_delay) = Default::default();
    let sim = Sim::new(SimConfig { machines: count, power_delay, boot_delay, ..SimConfig::default() });
    tokio::spawn(sim.serve(listener));
    let bmcs = Client::new(&format!("http://{BMCS}")).unwrap().with_password("admin", "sim-secret");
    for sent in machines["bmc_requests"].as_array().unwrap() {
        let line = format!("{} {}", text(&sent["method"]), text(&sent["path"]));
        let answer = send(&bmcs, &line, sent["body"].clone()).await;
        assert!(answer.status < 300, "{line}: {answer:?}");
    }
    sim
}

/// This release's agent stands in for that of 0.1.0, so it has to accept the steps which that one listed.
async fn as_if_listed_now(request: Request) -> Request {
    let (head, body) = request.into_parts();
    let body = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    Request::from_parts(head, body.replace("\"0.1.0\"", &format!("{:?}", env!("CARGO_PKG_VERSION"))).into())
}

/// The agents that were running, with their tokens and their lists of commands, on disks that have a system.
async fn restore_agents(
    machines: &Value,
    sim: &Sim,
    disks: &Path,
    mut router: Router,
    listener: TcpListener,
) {
    let images = Client::new(&format!("http://{BMCS}")).unwrap();
    let system = request(&images, "GET /images/good.img", Value::Null).send().await.unwrap();
    let system = system.bytes().await.unwrap();
    let known = machines["agents"].as_array().unwrap();
    for agent in known {
        let (view, path) = (
            sim.machine(agent["machine"].as_u64().unwrap() as usize),
            format!("/agents/{}", agent["machine"]),
        );
        let machine =
            FileMachine::create(&disks.join(view.name), &[&view.mac_address], &[DISK_BYTES]).unwrap();
        let mut disk = std::fs::File::options().write(true).open(machine.path("/dev/sda")).unwrap();
        std::io::Write::write_all(&mut disk, &system).unwrap();
        // It looked its node up long ago, so it is told again what 0.1.0 told it.
        let lookup = Json(json!({"node": agent["node"], "config": {"agent_token": agent["token"]}}));
        let url = format!("http://{AGENTS_AND_WEBHOOK}{path}");
        let parameters = Parameters::parse(&format!("ipa-api-url={url}")).unwrap();
        let running = Agent::new(Arc::new(machine), parameters, &Trust::Anyone).unwrap();
        let routes = running.router().layer(map_request(as_if_listed_now));
        router = router.nest(&path, routes.route("/v1/lookup", get(lookup)));
        tokio::spawn(running.run(Callback { url, certificate: None }));
    }
    tokio::spawn(axum::serve(listener, router).into_future());
    let client = Client::new(&format!("http://{AGENTS_AND_WEBHOOK}")).unwrap();
    for agent in known {
        let token = text(&agent["token"]);
        let path = format!("/agents/{}/v1/commands?wait=true&agent_token={token}", agent["machine"]);
        until("an agent to take its token", async || client.get(&path).await.is_ok()).await;
        for command in agent["commands"].as_array().unwrap() {
            client.post(&path, command.clone()).await.unwrap();
        }
    }
}

/// How the answers at these paths differ from those expected. Null expects a 404.
async fn differences(client: &Client, expected: &BTreeMap<String, Value>) -> Vec<String> {
    let mut all = Vec::new();
    for (path, expected) in expected {
        let answer = ask(client, &format!("GET {path}")).await;
        let now = if answer.status == 404 { Value::Null } else { answer.json() };
        all.extend(losses(path, expected, &now));
    }
    all
}

async fn open_and_finish(from_backup: bool) {
    // Whoever holds the first of the addresses has them all, so runs of this take turns.
    let bmcs = bind(BMCS).await;
    let files = unpacked();
    let file = |name: &str| files.path().join(name).display().to_string();
    let (machines, announced) = (read(file("machines.json")), Arc::<Mutex<String>>::default());
    let receive = {
        let announced = announced.clone();
        async move |event: String| announced.lock().push_str(&event)
    };
    let (disks, webhook) = (files.path().join("disks"), Router::new().route("/hook", post(receive)));
    let sim = restore_machines(&machines, bmcs).await;
    restore_agents(&machines, &sim, &disks, webhook, bind(AGENTS_AND_WEBHOOK).await).await;
    let _tenant = bind(TENANT).await;

    let data_dir = format!("--data-dir={}", file(if from_backup { "restored" } else { "data" }));
    if from_backup {
        ironlease(&["restore", &file("fleet.backup"), &data_dir]).await.unwrap();
    }
    let config = format!("[[webhooks]]\nurl = 'http://{AGENTS_AND_WEBHOOK}/hook'\nsecret = 'hook-secret'");
    std::fs::write(file("config.toml"), config).unwrap();
    let flags = [
        data_dir,
        format!("--config={}", file("config.toml")),
        format!("--image-store={}", file("data/images")),
        format!("--listen={CONDUCTOR}"),
        "--polls-interval=5s".into(),
    ];
    let command = LocalConductor::command(Path::new(PROGRAM), "conductor-1", &flags);
    let conductor = LocalConductor::spawn("conductor-1", command).unwrap().ready().await.unwrap();
    let client = conductor.client();
    if from_backup {
        let url = format!("--url={}", client.url());
        ironlease(&["cutover", "--restored", "--trust=record", &url]).await.unwrap();
    }
    let agents = Agents::start(&sim, &disks).unwrap();
    agents.set_boot_server(client.url());
    client.post(text(&machines["phone_home"]), json!({})).await.unwrap();
    client.put("/v1/nodes/clean-hold/states/provision", json!({"target": "unhold"})).await.unwrap();

    let (endings, mut open) = (read(format!("{FIXTURES}/format-1/endings.json")), Vec::new());
    let ended = wait_for("every operation to end", async || {
        open = differences(client, &endings).await;
        Ok(open.is_empty().then_some(()))
    });
    assert!(ended.await.is_ok(), "{open:#?}");
    assert_eq!(differences(client, &read(file("answers.json"))).await, [""; 0]);
    assert!((0..sim.machine_count()).all(|at| sim.machine(at).interrupted_jobs == 0));

    // A restored webhook goes on from the restore, but keeps its dead letters.
    let letter = client.list("/fleet/v1/dead_letters").await.unwrap().remove(0);
    client.post(&format!("/fleet/v1/dead_letters/{}/retry", text(&letter["uuid"])), json!({})).await.unwrap();
    for event in ["keypair.created"].into_iter().chain((!from_backup).then_some("chassis.created")) {
        until(event, async || announced.lock().contains(event)).await;
    }

    let stacks = async || client.list("/heat/v1/tenant/stacks").await.unwrap();
    for stack in stacks().await {
        client.delete(&format!("/heat/v1/tenant/stacks/{}", text(&stack["id"]))).await.unwrap();
    }
    until("the stacks to be gone", async || stacks().await.is_empty()).await;
    let clean = json!({"leaks": [], "missing": [], "foreign_objects": 0});
    until("a clean audit", async || client.get("/fleet/v1/audit").await.unwrap() == clean).await;
}

/// Waits for any other run to let go of the address.
async fn bind(address: &str) -> TcpListener {
    let mut attempts = tokio::time::interval(Duration::from_millis(100));
    for _ in 0..6000 {
        attempts.tick().await;
        if let Ok(listener) = TcpListener::bind(address).await {
            return listener;
        }
    }
    panic!("the fixture needs {address}, which another program holds")
}

#[tokio::test]
async fn a_data_directory_of_the_first_release_opens_and_its_operations_finish() {
    open_and_finish(false).await;
}

#[tokio::test]
async fn a_backup_of_the_first_release_is_restored_and_its_operations_finish() {
    open_and_finish(true).await;
}

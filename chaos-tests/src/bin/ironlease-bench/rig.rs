//! What the measures share.

use std::env::current_exe;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease::client::Client;
use ironlease::local::{Plan, Stage, metric};
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub const FLEET: usize = 1000;
const CLIENTS: usize = 64;
/// For what takes longer the larger the fleet is.
const LONG_TIMEOUT: Duration = Duration::from_mins(20);

/// The `ironlease` to measure, if it is not this binary.
pub static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

pub fn program() -> Result<PathBuf> {
    Ok(PROGRAM.get().cloned().map_or_else(current_exe, Ok)?)
}

pub fn embedded() -> Result<Plan> {
    Ok(Plan::embedded(program()?))
}

pub fn on_etcd(conductors: usize) -> Result<Plan> {
    Ok(Plan::on_etcd(program()?, conductors))
}

/// One conductor on each store, by the store's name.
pub fn both_stores() -> Result<[(&'static str, Plan); 2]> {
    Ok([("embedded", embedded()?), ("etcd", on_etcd(1)?)])
}

/// With [`FLEET`] available Redfish nodes, polled often enough that a measure can wait for a round.
pub async fn fleet(plan: Plan) -> Result<Stage> {
    let stage = plan.machines(FLEET).set("polls-interval", "10s").start().await?;
    stage.enrol().await?;
    Ok(stage)
}

/// Makes a request for each index, as that many clients would.
pub async fn for_each<T>(indexes: Range<usize>, request: impl AsyncFn(usize) -> Result<T>) -> Result<Vec<T>> {
    stream::iter(indexes).map(|index| request(index)).buffer_unordered(CLIENTS).try_collect().await
}

/// Asks twice a second, which disturbs no measure.
pub async fn wait_long(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !holds().await? {
        if began.elapsed() > LONG_TIMEOUT {
            bail!("waited {LONG_TIMEOUT:?} in vain for {what}");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

/// A series, summed over the conductors.
pub async fn total(stage: &Stage, series: &str) -> Result<f64> {
    let mut total = 0.0;
    for conductor in &stage.conductors {
        total += metric(conductor.client(), series).await?;
    }
    Ok(total)
}

pub async fn polls_done(stage: &Stage) -> Result<f64> {
    total(stage, r#"ironlease_power_polls_total{outcome="done"}"#).await
}

/// Waits for this many more successful polls.
pub async fn await_polls(stage: &Stage, polls: usize) -> Result<()> {
    let enough = polls_done(stage).await? + polls as f64;
    wait_long("a round of polls", async || Ok(polls_done(stage).await? >= enough)).await
}

/// Stops a conductor and starts it with the stage's present flags. Returns the seconds until it was ready.
pub async fn restart(stage: &mut Stage, name: &str) -> Result<f64> {
    let mut conductor = stage.take_conductor(name)?;
    conductor.signal(Signal::SIGTERM)?;
    conductor.exited().await?;
    let began = Instant::now();
    stage.add_conductor(name).await?;
    Ok(began.elapsed().as_secs_f64())
}

/// The conductors take turns.
pub fn client(stage: &Stage, turn: usize) -> &Client {
    stage.conductors[turn % stage.conductors.len()].client()
}

/// The simulator on many ports, so that a conductor cannot reach one BMC over another's connection.
pub struct BmcPorts {
    urls: Vec<String>,
    _serving: JoinSet<()>,
}

impl BmcPorts {
    pub async fn open(stage: &Stage, count: usize) -> Result<Self> {
        let (mut urls, mut serving) = (Vec::new(), JoinSet::new());
        for _ in 0..count {
            let Ok(listener) = TcpListener::bind("127.0.0.1:0").await else {
                bail!("cannot open {count} ports. Raise the limit on open files to 20,000, with ulimit -n");
            };
            urls.push(format!("http://{}", listener.local_addr()?));
            serving.spawn(stage.sim.serve(listener));
        }
        Ok(Self { urls, _serving: serving })
    }

    /// A machine's node, described as fully as an operator would, and ready to be deployed.
    pub fn node(&self, stage: &Stage, index: usize) -> Value {
        json!({
            "name": ironlease_sim::machine_name(index),
            "driver": "redfish",
            "driver_info": stage.sim.driver_info(&self.urls[index % self.urls.len()], index),
            "properties": {"cpu_arch": "x86_64", "memory_mb": 524_288, "local_gb": 1800, "rack": format!("r{}", index / 40)},
            "instance_info": {"boot_iso": stage.image("good.iso")},
        })
    }
}

/// Before version 1.11 a node is born `available`, which saves two operations on each.
pub async fn create_available(client: &Client, node: Value) -> Result<()> {
    let mut request = client.request(Method::POST, "/v1/nodes").json(&node);
    request = request.header("OpenStack-API-Version", "baremetal 1.10");
    let created: Value = client.send(request).await?.json().await?;
    ensure!(created["name"] == node["name"] && created["provision_state"] == "available", "wrong: {created}");
    Ok(())
}

/// Lists the nodes in detail, and fails unless there are `count`, all in `state`.
pub async fn check_nodes(stage: &Stage, count: usize, state: &str) -> Result<()> {
    let nodes = stage.client().list("/v1/nodes/detail").await?;
    let right = nodes.iter().filter(|node| node["provision_state"] == state).count();
    ensure!(
        nodes.len() == count && right == count,
        "{right} of {} nodes are {state}, not {count}",
        nodes.len()
    );
    Ok(())
}

pub fn millis_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1000.0
}

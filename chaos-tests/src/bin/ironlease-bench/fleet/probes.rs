//! Requests at a steady rate, however slow the answers are, from a thread that does nothing else.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use ironlease::client::Client;
use serde_json::json;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::rig::millis_since;

const GAP: Duration = Duration::from_millis(20);
/// One in this many is a write.
const WRITE_EVERY: usize = 5;

#[derive(Default)]
pub struct Latencies {
    pub reads: Vec<f64>,
    pub writes: Vec<f64>,
}

pub struct Probes {
    stop: CancellationToken,
    thread: JoinHandle<Result<Latencies>>,
}

impl Probes {
    /// They read and write these nodes, through each of these conductors in turn.
    pub fn start(urls: Vec<String>, nodes: Vec<String>) -> Self {
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let thread = std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?
                .block_on(run(&urls, &nodes, stopped))
        });
        Self { stop, thread }
    }

    pub fn finish(self) -> Result<Latencies> {
        self.stop.cancel();
        self.thread.join().map_err(|_| anyhow!("the probes panicked"))?
    }
}

async fn run(urls: &[String], nodes: &[String], stop: CancellationToken) -> Result<Latencies> {
    let clients: Vec<_> = urls.iter().map(|url| Client::new(url)).collect::<Result<_>>()?;
    let (mut ticks, mut probes) = (tokio::time::interval(GAP), JoinSet::new());
    for (turn, (client, name)) in clients.iter().cycle().zip(nodes.iter().cycle()).enumerate() {
        if stop.run_until_cancelled(ticks.tick()).await.is_none() {
            break;
        }
        let (client, name, writes) = (client.clone(), name.clone(), turn % WRITE_EVERY == 0);
        probes.spawn(async move {
            let (path, began) = (format!("/v1/nodes/{name}"), Instant::now());
            let patch = json!([{"op": "add", "path": "/extra/probe", "value": turn}]);
            let node = if writes { client.patch(&path, patch).await? } else { client.get(&path).await? };
            ensure!(
                node["name"] == name && (!writes || node["extra"]["probe"] == turn),
                "wrong answer: {node}"
            );
            Ok((writes, millis_since(began)))
        });
    }
    let mut latencies = Latencies::default();
    for probe in probes.join_all().await {
        let (writes, millis) = probe?;
        if writes { &mut latencies.writes } else { &mut latencies.reads }.push(millis);
    }
    Ok(latencies)
}

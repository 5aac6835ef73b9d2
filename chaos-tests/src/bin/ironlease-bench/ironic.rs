//! One checked workload on Ironlease and on Ironic, with the database's cost counted on both sides.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use ironlease::local::Plan;
use ironlease_sim::local::Port;
use serde_json::Value;
use tokio::process::Command;

use crate::Options;
use crate::report::{Row, figure};
use crate::rig;

const PHASES: [&str; 5] = ["get", "list", "create", "patch", "lifecycle"];

struct Pairing {
    name: &'static str,
    plan: Plan,
    database: &'static [&'static str],
    /// Ironic on SQLite fails with more than one.
    clients: &'static str,
    least_cpu_ratio: f64,
    least_memory_ratio: Option<f64>,
}

pub async fn measure(options: &Options) -> Result<Vec<Row>> {
    let Some(apibench) = &options.apibench else {
        eprintln!("Leaving out the comparison with Ironic, which needs --apibench and --ironic-peer.");
        return Ok(Vec::new());
    };
    let pairings = [
        Pairing {
            name: "embedded against SQLite",
            plan: rig::embedded()?,
            database: &["sqlite"],
            clients: "1",
            least_cpu_ratio: 200.0,
            least_memory_ratio: Some(10.0),
        },
        Pairing {
            name: "etcd against MariaDB",
            plan: rig::on_etcd(1)?,
            database: &["mariadb", "1"],
            clients: "4",
            least_cpu_ratio: 50.0,
            least_memory_ratio: None,
        },
    ];
    let (mut ours, mut rows) = (Vec::new(), Vec::new());
    for pairing in &pairings {
        ours.push(on_ironlease(apibench, pairing).await?);
    }
    for (pairing, ours) in pairings.iter().zip(ours) {
        let theirs = match &options.ironic_peer {
            Some(peer) => Some(on_ironic(apibench, peer, pairing).await?),
            None => None,
        };
        let cpu = |phase| {
            (
                format!("CPU for {phase}"),
                format!("/{phase}/cpu_ms_per_op"),
                "ms",
                Some(pairing.least_cpu_ratio),
            )
        };
        let memory = ("Memory".into(), "/pss_mib_loaded".into(), "MiB", pairing.least_memory_ratio);
        for (what, pointer, unit, target) in PHASES.map(cpu).into_iter().chain([memory]) {
            let read = |figures: &Value| figures.pointer(&pointer)?.as_f64();
            let (what, ours) =
                (format!("{what}, {}", pairing.name), read(&ours).context("a figure is missing")?);
            rows.push(match theirs.as_ref().and_then(read) {
                None => Row::cost(what, unit, [ours]),
                Some(theirs) => {
                    let what = format!("{what}: {} and {} {unit}", figure(ours), figure(theirs));
                    target.into_iter().fold(Row::gain(what, "times less", [theirs / ours]), Row::target)
                }
            });
        }
    }
    Ok(rows)
}

async fn output(program: &Path, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
    let mut command = Command::new(program);
    let running = command.args(arguments).stdout(Stdio::piped()).kill_on_drop(true).spawn();
    let ended =
        running.with_context(|| format!("cannot run {}", program.display()))?.wait_with_output().await?;
    ensure!(ended.status.success(), "{} ended with {}", program.display(), ended.status);
    Ok(String::from_utf8(ended.stdout)?)
}

async fn workload(apibench: &Path, url: &str, pids: &str, pairing: &Pairing) -> Result<Value> {
    let arguments = [url, "--pids", pids, "--clients", pairing.clients, "--idle", "1"];
    Ok(serde_json::from_str(&output(apibench, &arguments).await?)?)
}

async fn on_ironlease(apibench: &Path, pairing: &Pairing) -> Result<Value> {
    let stage = pairing.plan.clone().start().await?;
    let pids = stage.conductors[0].pid().into_iter().chain(stage.etcd.iter().flat_map(|etcd| etcd.pids()));
    let pids: Vec<_> = pids.map(|pid| pid.to_string()).collect();
    workload(apibench, stage.client().url(), &pids.join(","), pairing).await
}

async fn on_ironic(apibench: &Path, peer: &Path, pairing: &Pairing) -> Result<Value> {
    let (directory, port) = (tempfile::tempdir()?, Port::claim()?);
    let (path, number) = (directory.path().display().to_string(), port.number.to_string());
    let ask = async |words: &[&str]| output(peer, &[&[&*path, &*number], words].concat()).await;
    let started = ask(&[&["up"], pairing.database].concat()).await?;
    let figures = async {
        let (url, pids) = started.trim().split_once(" pids ").context("the peer did not say where it is")?;
        workload(apibench, url, pids, pairing).await
    };
    let figures = figures.await;
    ask(&["down"]).await?;
    figures
}

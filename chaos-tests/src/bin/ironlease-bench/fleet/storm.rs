//! Thousands of deploys at once: first undisturbed, and then with a conductor killed among them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use ironlease::local::Stage;
use ironlease_chaos_tests::etcd_store;
use ironlease_cluster::store::{Change, Changes, Entry, Select, Store, StoreError, Values};
use ironlease_model::{Key, Kind, Member};
use ironlease_sim::{MachineFault, machine_name};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::time::{sleep, sleep_until, timeout};
use uuid::Uuid;

use super::probes::Probes;
use crate::process::Process;
use crate::report::{Row, count, percentile};
use crate::rig;

const BMC_LATENCY: Duration = Duration::from_millis(50);
const PROBED_NODES: usize = 101;
const LEASE_TTL_SECONDS: f64 = 5.0;
const TAKEOVER_TIMEOUT: Duration = Duration::from_mins(2);
const LEASE_LOSSES: &str = "ironlease_lease_losses_total";

pub async fn measure(stage: &mut Stage, deploys: usize) -> Result<Vec<Row>> {
    stage.sim.set_latency(BMC_LATENCY);
    let mut rows = undisturbed(stage, 0..deploys).await?;
    rows.extend(with_a_kill(stage, deploys..2 * deploys).await?);
    Ok(rows)
}

/// The machines' boots stall, so that every deploy is under way before any ends. Returns the
/// milliseconds that each request took.
async fn begin(stage: &Stage, machines: Range<usize>) -> Result<Vec<f64>> {
    eprintln!("Starting {} deploys", count(machines.len()));
    let deploy = async |index| {
        stage.sim.set_faults(index, &[MachineFault::StallsBoot]);
        let (path, began) = (format!("/v1/nodes/{}/states/provision", machine_name(index)), Instant::now());
        rig::client(stage, index).put(&path, json!({"target": "deploy"})).await?;
        Ok(rig::millis_since(began))
    };
    let millis = rig::for_each(machines.clone(), deploy).await?;
    let all_reserved =
        async || Ok(rig::total(stage, "ironlease_reservations").await? >= machines.len() as f64);
    rig::wait_long("every deploy to be reserved", all_reserved).await?;
    Ok(millis)
}

async fn finish(stage: &Stage, machines: Range<usize>) -> Result<()> {
    machines.clone().for_each(|index| stage.sim.set_faults(index, &[]));
    let none_in = async |state| {
        anyhow::Ok(
            stage.client().get(&format!("/v1/nodes?provision_state={state}&limit=1")).await?["nodes"][0]
                .is_null(),
        )
    };
    let has_ended = async || anyhow::Ok(none_in("deploying").await? && none_in("wait%20call-back").await?);
    rig::wait_long("the deploys to end", async || {
        Ok(has_ended().await? && rig::total(stage, "ironlease_reservations").await? == 0.0)
    })
    .await?;
    let active = stage.client().list("/v1/nodes?provision_state=active&fields=uuid").await?.len();
    ensure!(active == machines.end, "{active} nodes are active, not {}", machines.end);
    for machine in machines.map(|index| stage.sim.machine(index)) {
        ensure!(machine.os_running && machine.boots == 1, "{} did not boot just once", machine.name);
    }
    Ok(())
}

async fn undisturbed(stage: &Stage, machines: Range<usize>) -> Result<Vec<Row>> {
    let urls = stage.conductors.iter().map(|conductor| conductor.client().url().to_owned()).collect();
    let last = stage.sim.machine_count();
    let probes = Probes::start(urls, (last - PROBED_NODES..last).map(machine_name).collect());
    let began = Instant::now();
    let deploying = async {
        let requests = begin(stage, machines.clone()).await?;
        finish(stage, machines.clone()).await.map(|()| requests)
    };
    let (requests, latencies) = (deploying.await, probes.finish()?);
    let (requests, seconds) = (requests?, began.elapsed().as_secs_f64());

    let peaks = stage.conductors.iter().map(|conductor| Process::of(conductor)?.peak_mib());
    let p99 = |what, millis| Row::cost(format!("p99 of {what} meanwhile"), "ms", [percentile(millis, 0.99)]);
    Ok(vec![
        Row::cost(format!("{} simultaneous deploys all succeed", count(machines.len())), "s", [seconds]),
        Row::cost("Leases lost meanwhile", "leases", [rig::total(stage, LEASE_LOSSES).await?]),
        p99("reads", &latencies.reads),
        p99("writes", &latencies.writes),
        p99("the deploy requests, from 64 clients,", &requests),
        Row::cost("Peak memory of a conductor meanwhile", "MiB", peaks.collect::<Result<Vec<_>>>()?),
    ])
}

async fn with_a_kill(stage: &mut Stage, machines: Range<usize>) -> Result<Vec<Row>> {
    let store = etcd_store(stage);
    let (calm_at, _) = store.scan(&Kind::Member.prefix(), Values::Omit).await?;
    let listed = stage.client().list("/v1/nodes?fields=uuid,name").await?;
    let indexes: BTreeMap<_, _> = machines.clone().map(|index| (machine_name(index), index)).collect();
    let index_of =
        |node: &Value| Some((node["uuid"].as_str()?.parse().ok()?, *indexes.get(node["name"].as_str()?)?));
    let indexes: BTreeMap<Uuid, _> = listed.iter().filter_map(index_of).collect();
    drop(listed);
    begin(stage, machines.clone()).await?;
    let victim = stage.take_conductor(super::CONDUCTORS[0])?;
    let member = Select::Key(Key::of(Member::id_for(&victim.name)).to_string());
    let members = store.read(&[member], Values::Omit).await?.entries;
    let lease = members.iter().flatten().next().context("the victim is no member")?.lease;

    victim.signal(Signal::SIGKILL)?;
    let killed = Instant::now();
    let (revision, reservations) = store.scan(&Kind::Reservation.prefix(), Values::Omit).await?;
    let is_orphaned = |entry: &Entry| entry.lease == lease;
    let orphans: BTreeSet<_> = reservations.into_iter().filter(is_orphaned).map(|entry| entry.key).collect();
    let theirs: Vec<_> =
        orphans.iter().filter_map(|key| indexes.get(&Key::parse(key)?.uuid).copied()).collect();
    let orphaned = theirs.len();
    ensure!(orphaned > 0 && orphaned == orphans.len(), "the victim held {orphaned} of the deploys");
    let (reserved, resumed) =
        tokio::try_join!(reserved_again(store.watch(revision), orphans), asked_again(stage, theirs, killed))?;
    let reserved = [(reserved - killed).as_secs_f64()];
    finish(stage, machines.clone()).await?;

    let (_, nodes) = store.scan(&Kind::Node.prefix(), Values::Omit).await?;
    let idle_written = nodes.iter().filter(|node| node.modified > calm_at).count() - machines.len();
    Ok(vec![
        Row::cost(
            format!("A killed conductor's {} deploys are all reserved again, TTL 5 s", count(orphaned)),
            "s",
            reserved,
        ),
        Row::cost("Each of their BMCs has heard from the successor", "s", resumed),
        Row::cost("Idle nodes written meanwhile", "nodes", [idle_written as f64]),
        Row::cost("Leases lost by the others", "leases", [rig::total(stage, LEASE_LOSSES).await?]),
    ])
}

/// When the last of these keys was put.
async fn reserved_again(
    mut watch: BoxStream<'_, Result<Changes, StoreError>>,
    mut keys: BTreeSet<String>,
) -> Result<Instant> {
    while !keys.is_empty() {
        let revision = timeout(TAKEOVER_TIMEOUT, watch.next()).await?.context("the watch ended")??;
        for change in revision.changes {
            if let Change::Put(entry) = change {
                keys.remove(&entry.key);
            }
        }
    }
    Ok(Instant::now())
}

/// The seconds until each BMC heard from a successor. Halfway through the lease nobody talks to them.
async fn asked_again(stage: &Stage, machines: Vec<usize>, killed: Instant) -> Result<Vec<f64>> {
    sleep_until((killed + Duration::from_secs_f64(LEASE_TTL_SECONDS / 2.0)).into()).await;
    let requests = |index| stage.sim.machine(index).requests;
    let mut silent: Vec<_> = machines.into_iter().map(|index| (index, requests(index))).collect();
    let mut seconds = Vec::new();
    while let Some(&(index, _)) = silent.first() {
        ensure!(killed.elapsed() < TAKEOVER_TIMEOUT, "{} was not taken over", machine_name(index));
        sleep(Duration::from_millis(100)).await;
        let heard = silent.extract_if(.., |(index, before)| requests(*index) > *before);
        seconds.extend(heard.map(|_| killed.elapsed().as_secs_f64()));
    }
    Ok(seconds)
}

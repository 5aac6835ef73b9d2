//! Three conductors on one etcd, with a fleet that grows tenfold twice, and is then put under load.

mod plot;
mod probes;
mod storm;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ironlease::client::Client;
use ironlease::local::Stage;
use ironlease_sim::machine_name;
use serde_json::json;

use crate::Options;
use crate::process::Process;
use crate::report::{Row, count, percentile};
use crate::rig::{self, BmcPorts};

const CONDUCTORS: [&str; 3] = ["conductor-1", "conductor-2", "conductor-3"];
/// Half of the usual limit on open files is left for the connections.
const BMC_PORTS: usize = 5000;
const PAGE: usize = 100;
const READS: usize = 300;

/// What a fleet of one size costs.
struct Point {
    nodes: usize,
    /// For each node added since the last point.
    create_micros: f64,
    /// Of each conductor, before its restart.
    resident_mib: Vec<f64>,
    ready_seconds: Vec<f64>,
    get_millis: f64,
    page_millis: f64,
}

pub async fn measure(options: &Options) -> Result<Vec<Row>> {
    let nodes = options.nodes as usize;
    let mut stage = rig::on_etcd(CONDUCTORS.len())?.machines(nodes).start().await?;
    let ports = BmcPorts::open(&stage, BMC_PORTS).await?;
    let mut points = Vec::<Point>::new();
    for size in [nodes / 100, nodes / 10, nodes] {
        eprintln!("Growing the fleet to {} nodes", count(size));
        points.push(grow(&mut stage, &ports, points.last().map_or(0, |point| point.nodes), size).await?);
    }
    if let Some(file) = &options.plot {
        std::fs::write(file, plot::draw(&points))?;
    }
    let mut rows = compare(&points[0], &points[1], &points[2]);
    rows.extend(size_of_etcd(&stage, &format!("with {} nodes", count(nodes))).await?);
    rows.extend(storm::measure(&mut stage, nodes / 10).await?);
    rows.extend(size_of_etcd(&stage, "after those deploys").await?);
    Ok(rows)
}

async fn size_of_etcd(stage: &Stage, when: &str) -> Result<[Row; 2]> {
    let endpoints = stage.etcd.as_ref().context("there is no etcd")?.endpoints();
    let bytes = etcd_client::Client::connect(endpoints, None).await?.status().await?.db_size();
    Ok([
        Row::cost(format!("etcd's file {when}"), "MiB", [bytes as f64 / f64::from(1 << 20)]),
        Row::cost(format!("etcd's memory {when}"), "MiB", [Process::etcd(stage)?.resident_mib()?]),
    ])
}

fn compare(small: &Point, medium: &Point, large: &Point) -> Vec<Row> {
    let (nodes, per_node) = (count(large.nodes), |mib: &f64| mib * 1024.0 / large.nodes as f64);
    let against = |what: &str, other: &Point, figure: fn(&Point) -> f64| {
        Row::cost(
            format!("{what}, {nodes} nodes against {}", count(other.nodes)),
            "times",
            [figure(large) / figure(other)],
        )
    };
    // Differences, since a fixed cost would hide growth that is worse than linear.
    let growth = |what: &str, figure: fn(&Point) -> f64| {
        let steps = (figure(large) - figure(medium)) / (figure(medium) - figure(small));
        Row::cost(format!("{what}: the last tenfold step against the one before"), "times", [steps])
    };
    vec![
        Row::cost(
            format!("Memory of a conductor for each of {nodes} nodes"),
            "KiB",
            large.resident_mib.iter().map(per_node),
        ),
        Row::cost(format!("Ready, {nodes} nodes"), "s", large.ready_seconds.clone()),
        Row::cost(format!("Get, {nodes} nodes"), "ms", [large.get_millis]),
        Row::cost(format!("Filtered first page, {nodes} nodes"), "ms", [large.page_millis]),
        against("Get", small, |point| point.get_millis),
        against("Filtered first page", small, |point| point.page_millis),
        Row::cost(
            format!("Time to create a node, on the way to {nodes} against {}", count(medium.nodes)),
            "times",
            [large.create_micros / medium.create_micros],
        ),
        growth("Time until ready", |point| percentile(&point.ready_seconds, 0.5)),
        growth("Memory", |point| percentile(&point.resident_mib, 0.5)),
    ]
}

async fn restart_all(stage: &mut Stage, poll_interval_seconds: usize) -> Result<Vec<f64>> {
    stage.plan.flags.insert("polls-interval".into(), format!("{poll_interval_seconds}s"));
    let mut seconds = Vec::new();
    for name in CONDUCTORS {
        seconds.push(rig::restart(stage, name).await?);
    }
    Ok(seconds)
}

async fn grow(stage: &mut Stage, ports: &BmcPorts, from: usize, nodes: usize) -> Result<Point> {
    // Creating is timed without polls. They then hurry, so that each BMC has been logged in to.
    restart_all(stage, 0).await?;
    let began = Instant::now();
    let create =
        async |index| rig::create_available(rig::client(stage, index), ports.node(stage, index)).await;
    rig::for_each(from..nodes, create).await?;
    let create_micros = began.elapsed().as_secs_f64() * 1e6 / (nodes - from) as f64;
    // The newest nodes are the worst for a filter that has to walk the fleet.
    let class = format!("newest-of-{nodes}");
    let patch = json!([{"op": "add", "path": "/resource_class", "value": class}]);
    let mark = async |index| {
        stage.client().patch(&format!("/v1/nodes/{}", machine_name(index)), patch.clone()).await
    };
    rig::for_each(nodes - PAGE..nodes, mark).await?;
    restart_all(stage, nodes.div_ceil(2000)).await?;
    rig::await_polls(stage, nodes).await?;
    let unpolled = "/v1/nodes?sort_key=power_state&fields=power_state&limit=1";
    rig::wait_long("every node's power", async || {
        Ok(!stage.client().get(unpolled).await?["nodes"][0]["power_state"].is_null())
    })
    .await?;
    let resident = stage.conductors.iter().map(|conductor| Process::of(conductor)?.resident_mib());
    let resident_mib = resident.collect::<Result<_>>()?;

    // 10,000 polls a minute at the full size. In the first round the other conductors would still be hurrying.
    let poll_interval = stage.sim.machine_count() * 60 / 10_000;
    restart_all(stage, poll_interval).await?;
    let ready_seconds = restart_all(stage, poll_interval).await?;
    let get = |turn| {
        let name = machine_name(turn * 7919 % nodes);
        (format!("/v1/nodes/{name}"), format!(r#""name":"{name}""#), 1)
    };
    let page = format!("/v1/nodes/detail?provision_state=available&resource_class={class}&limit={PAGE}");
    let get_millis = time_reads(stage.client(), get).await?;
    let page_millis =
        time_reads(stage.client(), |_| (page.clone(), format!(r#""resource_class":"{class}""#), PAGE))
            .await?;
    Ok(Point { nodes, create_micros, resident_mib, ready_seconds, get_millis, page_millis })
}

/// The median. `read` gives a path, and a text that its answer must have, and how often.
async fn time_reads(client: &Client, read: impl Fn(usize) -> (String, String, usize)) -> Result<f64> {
    let mut millis = Vec::new();
    for (path, wanted, times) in (0..READS).map(read) {
        let began = Instant::now();
        let answer = client.send(client.request(reqwest::Method::GET, &path)).await?.bytes().await?;
        millis.push(rig::millis_since(began));
        ensure!(str::from_utf8(&answer)?.matches(&wanted).count() == times, "a wrong answer to {path}");
    }
    Ok(percentile(&millis, 0.5))
}

//! `ironlease demo`: the main job on simulated machines, narrated. It runs real conductor processes,
//! uses only their API, and fails if anything turns out other than it says.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use ironlease_sim::MachineFault;
use ironlease_sim::local::LocalEtcd;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::client::output::{self, Columns, cell};
use crate::client::{Failure, say, tickets};
use crate::local::{Plan, Stage, wait_for};
use crate::os;

const NODE_COLUMNS: &Columns = &[
    "node=name",
    "state=provision_state",
    "power=power_state",
    "owner",
    "reserved by=reservation",
    "step",
    "hold=holds/0/kind",
    "fault=hint/fault",
];
const LEASE_TTL: &str = "5s";
const DEAD_HOST: usize = 0;
const BAD_IMAGE: usize = 1;
const DEPLOYED: std::ops::Range<usize> = 2..10;
/// The first of the machines that are left free for the instance.
const FIRST_SPARE: usize = 10;
const LAST_SPARE: usize = 11;

#[derive(clap::Args)]
pub struct Options {
    /// Insist on three conductors on a real etcd, one of which is killed in mid-deploy. That is what happens if etcd is on PATH
    #[arg(long)]
    cluster: bool,
}

pub async fn run(options: Options) -> Result<()> {
    // Returning drops the stage, which ends its processes and removes its files.
    tokio::select! {
        () = os::termination()? => bail!("interrupted"),
        told = tell(options.cluster || LocalEtcd::program().is_ok()) => told,
    }
}

fn heading(text: &str) -> Result<()> {
    say(format!("\n== {text}"))
}

async fn tell(clustered: bool) -> Result<()> {
    let store = if clustered { "three conductors on etcd" } else { "one conductor with its embedded store" };
    say(format!("== Starting {} simulated Redfish machines, and {store}", LAST_SPARE + 1))?;
    let program = std::env::current_exe()?;
    let plan = if clustered { Plan::on_etcd(program, 3) } else { Plan::embedded(program) };
    // Real hardware is given minutes to fail in, which nobody wants to watch.
    let plan = plan.set("lease-ttl", LEASE_TTL).set("timeouts-bmc-retry", "1s").set("timeouts-power", "2s");
    // In a cluster the boots are held up until a conductor has been killed.
    let plan = plan.set("timeouts-boot", if clustered { "12s" } else { "2s" });
    let mut stage = plan.machines(LAST_SPARE + 1).start().await?;
    heading("Enrolling them through Ironic's API: create, manage, provide")?;
    stage.enrol().await?;

    heading(&format!(
        "Deploying ten. The BMC of {} has just died, and the image for {} is an HTML page",
        stage.name(DEAD_HOST),
        stage.name(BAD_IMAGE)
    ))?;
    stage.sim.set_faults(DEAD_HOST, &[MachineFault::Dead]);
    if clustered {
        DEPLOYED.for_each(|index| stage.sim.set_faults(index, &[MachineFault::StallsBoot]));
    }
    for index in DEAD_HOST..DEPLOYED.end {
        stage.deploy(index, if index == BAD_IMAGE { "page.iso" } else { "good.iso" }).await?;
    }
    if clustered {
        kill_a_conductor(&mut stage).await?;
    }
    let nodes = stage.settled().await?;
    say(output::table(&nodes, NODE_COLUMNS))?;
    for index in DEPLOYED {
        let (state, boots) = (&nodes[index]["provision_state"], stage.sim.machine(index).boots);
        ensure!(state == "active" && boots == 1, "{} is {state} after {boots} boots", stage.name(index));
    }
    say(format!("{} are active, and each was booted exactly once.", DEPLOYED.len()))?;

    explain_failures(&stage, &nodes).await?;
    repair(&stage).await?;
    retry_elsewhere(&stage).await?;
    if !clustered {
        say("\nWith etcd on PATH, this also kills one of three conductors in mid-deploy.")?;
    }
    say("\nDone. To try it yourself, run `ironlease sim` and `ironlease serve` as the README shows.")
}

async fn kill_a_conductor(stage: &mut Stage) -> Result<()> {
    let all_booting = async || {
        let nodes = stage.nodes().await?;
        Ok(nodes[DEPLOYED].iter().all(|node| node["step"] == "await_boot").then_some(nodes))
    };
    let nodes = wait_for("the machines to be booting", all_booting).await?;
    say(output::table(&nodes[DEPLOYED], NODE_COLUMNS))?;
    let victim = cell(&nodes[DEPLOYED.start]["reservation"]);
    let orphans: Vec<_> = DEPLOYED.filter(|&index| nodes[index]["reservation"] == *victim).collect();
    let held = orphans.len();
    heading(&format!(
        "Killing {victim} with SIGKILL. It holds {held} of these deploys, on a lease of {LEASE_TTL}"
    ))?;
    stage.take_conductor(&victim)?.signal(Signal::SIGKILL)?;
    DEPLOYED.filter(|index| !orphans.contains(index)).for_each(|index| stage.sim.set_faults(index, &[]));

    let killed_at = Instant::now();
    let is_resumed = |node: &Value| node["reservation"].as_str().is_some_and(|holder| holder != victim);
    let all_resumed = async || {
        let nodes = stage.nodes().await?;
        Ok(orphans.iter().all(|&index| is_resumed(&nodes[index])).then_some(()))
    };
    wait_for("a takeover", all_resumed).await?;
    say(format!(
        "After {:.1?} the survivors had resumed them all. No client did anything.\n",
        killed_at.elapsed()
    ))?;
    DEPLOYED.for_each(|index| stage.sim.set_faults(index, &[]));
    Ok(())
}

async fn explain_failures(stage: &Stage, nodes: &[Value]) -> Result<()> {
    heading("Two deploys failed. Their hints say whose fault each was, and what to do")?;
    for (index, fault, holds) in [(DEAD_HOST, "host", 1), (BAD_IMAGE, "client", 0)] {
        let (node, hint) = (&nodes[index], &nodes[index]["hint"]);
        ensure!(
            hint["fault"] == fault && node["holds"].as_array().map(Vec::len) == Some(holds),
            "unexpected: {node}"
        );
        say(format!(
            "{}: {:#}",
            stage.name(index),
            json!({
                "fault": hint["fault"], "code": hint["code"], "retry": hint["retry"], "message": hint["message"],
                "field": hint["field"], "exclude_nodes": hint["exclude_nodes"],
            })
        ))?;
    }
    let commands = stage.sim.machine(BAD_IMAGE).commands.len();
    ensure!(commands == 0, "a machine with a bad image was sent {commands} commands");
    say(
        "The machine with the bad image was never touched, and stays in service. The dead one has a ticket:",
    )?;
    say(output::table(&stage.client().list("/fleet/v1/tickets").await?, tickets::COLUMNS))
}

async fn repair(stage: &Stage) -> Result<()> {
    let tickets = stage.client().list("/fleet/v1/tickets?state=open").await?;
    let [ticket] = &tickets[..] else { bail!("expected one ticket, and found {}", tickets.len()) };
    let resolve = format!("/fleet/v1/tickets/{}/resolve", cell(&ticket["uuid"]));
    heading("Resolving the ticket while the BMC is still dead")?;
    let refusal =
        stage.client().post(&resolve, json!({})).await.err().context("a dead node passed its check")?;
    say(refusal.downcast::<Failure>()?.to_string())?;

    heading("Repairing the BMC, and resolving the ticket again")?;
    stage.sim.set_faults(DEAD_HOST, &[]);
    stage.client().post(&resolve, json!({"note": "Reseated the cable."})).await?;
    let nodes = stage.settled().await?;
    ensure!(nodes[DEAD_HOST]["provision_state"] == "available", "unexpected: {}", nodes[DEAD_HOST]);
    say(output::table(&nodes[DEAD_HOST..=DEAD_HOST], NODE_COLUMNS))
}

async fn retry_elsewhere(stage: &Stage) -> Result<()> {
    let [one, other] = [FIRST_SPARE, LAST_SPARE].map(|index| stage.name(index));
    heading(&format!(
        "Asking for an instance on {one} or {other}. The first that it tries powers on, and never gets past its firmware"
    ))?;
    let spares = [FIRST_SPARE, LAST_SPARE];
    spares.iter().for_each(|&index| stage.sim.set_faults(index, &[MachineFault::StaysInSetup]));
    let request = json!({"name": "web", "image": stage.image("good.iso"), "candidate_nodes": [one, other]});
    stage.client().post("/fleet/v1/instances", request).await?;
    let instance = async || stage.client().get("/fleet/v1/instances/web").await;
    let first =
        wait_for("a placement", async || Ok(instance().await?["node_name"].as_str().map(String::from)))
            .await?;
    spares
        .iter()
        .filter(|&&index| stage.name(index) != first)
        .for_each(|&index| stage.sim.set_faults(index, &[]));

    let ended = async || Ok(Some(instance().await?).filter(|instance| instance["state"] != "building"));
    let instance = wait_for("the instance", ended).await?;
    let attempts = instance["attempts"].as_array().context("the instance has no attempts")?;
    ensure!(instance["state"] == "active" && attempts.len() == 2, "unexpected: {instance}");
    say(output::table(attempts, &["attempt on=node_name", "hint"]))?;
    say(format!(
        "One request: it is active on {}. A silent boot could be the image's fault, but this image has now booted there.",
        cell(&instance["node_name"])
    ))?;
    let ticket = async || {
        let open = stage.client().list("/fleet/v1/tickets?state=open").await?;
        Ok(Some(open).filter(|open| !open.is_empty()))
    };
    let open = wait_for("a ticket", ticket).await?;
    ensure!(open.len() == 1 && open[0]["node_name"] == *first, "unexpected: {open:?}");
    say(format!("So the fault is that of {first}. A reset of its BMC has not helped, and it has a ticket:"))?;
    say(output::table(&open, tickets::COLUMNS))
}

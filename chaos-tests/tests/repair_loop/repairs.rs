//! How a held node comes back, and what is left alone meanwhile.

use anyhow::Result;
use ironlease::local::wait_for;
use ironlease_sim::MachineFault::{Dead, RefusesLogin, WillNotPowerOn};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn resolving_checks_the_node_and_leaves_a_clients_claim() -> Result<()> {
    let stage = enrolled(plan(2)).await?;
    break_all(&stage, &[WillNotPowerOn]);
    assert_eq!(launch(&stage, 0, "web", json!({"candidate_nodes": ["sim-0000"]})).await?.0, 502);
    stage.client().post("/v1/allocations", json!({"name": "kept", "resource_class": "sim"})).await?;
    let allocation = stage.client().get("/v1/allocations/kept").await?;
    until_node(&stage, 1, "/instance_uuid", allocation["uuid"].clone()).await?;
    stage.deploy(1, "good.iso").await?;
    stage.settled().await?;
    let ticket_of = async |name: &str| {
        wait_for("a ticket", async || Ok(tickets(&stage, &format!("node={name}")).await?.pop())).await
    };
    let (unclaimed, claimed) = (ticket_of("sim-0000").await?, ticket_of("sim-0001").await?);

    let (status, problem) = resolve(&stage, &unclaimed).await?;
    assert_eq!(
        (status, text(&problem["code"]), text(&problem["ticket"]["state"])),
        (409, "still_broken", "open")
    );
    assert!(text(&problem["detail"]).contains("power_on_failed"), "{problem}");

    break_all(&stage, &[]);
    let (status, ticket) = resolve(&stage, &unclaimed).await?;
    let history: Vec<_> = items(&ticket["history"]).iter().map(|entry| text(&entry["event"])).collect();
    assert_eq!(
        (status, history),
        (200, vec!["opened", "check_started", "check_failed", "check_started", "resolved"])
    );
    assert_eq!(node(&stage, 0).await?["provision_state"], "available");

    assert_eq!(resolve(&stage, &claimed).await?.0, 200);
    let kept = node(&stage, 1).await?;
    assert_eq!((text(&kept["provision_state"]), &kept["instance_uuid"]), ("available", &allocation["uuid"]));
    assert!(in_maintenance(&stage).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn unsetting_maintenance_closes_tickets_at_once_and_moves_only_an_abandoned_node() -> Result<()> {
    let stage = enrolled(plan(3)).await?;
    assert_eq!(launch(&stage, 0, "running", json!({"candidate_nodes": ["sim-0002"]})).await?.0, 201);
    let tenant = stage.sim.machine(2);
    break_all(&stage, &[RefusesLogin]);
    assert_eq!(launch(&stage, 0, "web", json!({"candidate_nodes": ["sim-0000"]})).await?.0, 502);
    stage.deploy(1, "good.iso").await?;
    stage.settled().await?;
    for name in ["sim-0001", "sim-0002"] {
        stage.client().put(&format!("/v1/nodes/{name}/maintenance"), json!({"reason": "mine"})).await?;
    }
    assert_eq!(items(&node(&stage, 1).await?["holds"]).len(), 2);

    // The other two BMCs stay locked: unsetting maintenance checks nothing.
    stage.sim.set_faults(0, &[]);
    client(&stage, 1).delete("/v1/nodes/sim-0000/maintenance").await?;
    client(&stage, 2).delete("/v1/nodes/sim-0002/maintenance").await?;
    edit_node(&stage, 1, "/maintenance", json!(false)).await?;
    assert_eq!((in_maintenance(&stage).await?, tickets(&stage, "state=open").await?), (vec![], vec![]));
    assert_eq!(tickets(&stage, "state=resolved").await?.len(), 2);

    until_node(&stage, 0, "/provision_state", json!("available")).await?;
    let states: Vec<_> = stage.settled().await?.iter().map(|node| node["provision_state"].clone()).collect();
    assert_eq!(states, ["available", "deploy failed", "active"]);
    assert_eq!(stage.sim.machine(2).requests, tenant.requests);
    Ok(())
}

#[tokio::test]
async fn a_tenant_is_never_touched_while_its_bmc_dies_and_returns_and_its_owners_are_killed() -> Result<()> {
    let mut stage = enrolled(plan(2).set("polls-interval", "200ms").set("lease-ttl", "2s")).await?;
    let (_, instance) = launch(&stage, 0, "web", json!({"candidate_nodes": ["sim-0000"]})).await?;
    let before = stage.sim.machine(0);

    // First with one owner throughout; then the BMC dies during one takeover and returns during another.
    for with_takeovers in [false, true] {
        for (faults, pointer, wanted) in
            [(&[Dead][..], "/holds/0/kind", json!("power_fault")), (&[], "/holds", json!([]))]
        {
            let owner = node(&stage, 0).await?["owner"].take();
            if with_takeovers {
                let conductor = stage.conductors.iter().find(|conductor| owner == conductor.name).unwrap();
                conductor.signal(nix::sys::signal::Signal::SIGSTOP)?;
            }
            stage.sim.set_faults(0, faults);
            if with_takeovers {
                kill(&mut stage, text(&owner)).await?;
            }
            assert_eq!(until_node(&stage, 0, pointer, wanted).await?["provision_state"], "active");
        }
    }
    let after = stage.sim.machine(0);
    assert_eq!((after.commands, after.boots, after.os_running), (before.commands, 1, true));
    assert_eq!(stage.client().get("/fleet/v1/instances/web").await?, instance);
    assert_eq!(tickets(&stage, "state=resolved").await?.len(), 2);
    assert_eq!(tickets(&stage, "state=open").await?, [] as [Value; 0]);
    Ok(())
}

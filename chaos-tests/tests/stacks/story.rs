//! Two servers and two ports, a snapshot, an update and a delete: in Heat, that leaks an image.

use anyhow::Result;
use ironlease::local::{Plan, wait_for};
use ironlease_sim::MachineFault;
use ironlease_test_backends::LocalS3;
use nix::sys::signal::Signal;

use crate::cloud::{Cloud, plan, text};

async fn two_servers(cloud: Cloud) -> Result<Cloud> {
    cloud.stack("create -t two-servers.yaml s").await?;
    cloud.ends("s", "CREATE_COMPLETE").await?;
    assert_eq!((cloud.fleet("instances").await?.len(), cloud.fleet("vifs").await?.len()), (2, 2));
    Ok(cloud)
}

async fn drop_server_2(cloud: &Cloud) -> Result<()> {
    cloud.stack("update -t one-server.yaml s").await?;
    cloud.ends("s", "UPDATE_COMPLETE").await?;
    assert_eq!((cloud.fleet("instances").await?.len(), cloud.fleet("vifs").await?.len()), (1, 1));
    Ok(())
}

async fn snapshot(cloud: &Cloud, status: &str) -> Result<()> {
    cloud.stack("snapshot create s --name before").await?;
    cloud.ends("s", status).await.map(drop)
}

async fn delete(cloud: &Cloud) -> Result<()> {
    cloud.stack("delete -y s").await?;
    cloud.gone("s").await
}

/// Leaves the snapshot with server_1 saved, and stuck on the disk of server_2, whose machine it returns.
async fn stall_a_snapshot(cloud: &Cloud) -> Result<usize> {
    let machine = cloud.machine("s", "server_2").await?;
    cloud.sim.set_faults(machine, &[MachineFault::StallsDiskRead]);
    cloud.stack("snapshot create s --name before").await?;
    let is_half_way = async || {
        let is_saved = cloud.resource("s", "server_1").await?["resource_status"] == "SNAPSHOT_COMPLETE";
        Ok((is_saved && cloud.disks(machine)?.is_stalled()).then_some(machine))
    };
    wait_for("one disk to be saved, and the other being read", is_half_way).await
}

#[tokio::test]
async fn the_image_of_a_dropped_server_goes_with_the_stack() -> Result<()> {
    let cloud = two_servers(Cloud::with_agents(plan(2)).await?).await?;
    snapshot(&cloud, "SNAPSHOT_COMPLETE").await?;
    let printed = cloud.stack("update --wait -t one-server.yaml s").await?;
    assert!(printed.contains("[s]: UPDATE_COMPLETE"), "{printed}");
    assert_eq!((cloud.fleet("instances").await?.len(), cloud.objects().await?.len()), (1, 2));
    cloud.stack("delete --wait -y s").await?;
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn nothing_is_left_in_s3() -> Result<()> {
    let s3 = LocalS3::start().await?;
    let plan = Plan { environment: s3.environment(), ..plan(2) }.set("image-store", &s3.location());
    let cloud = two_servers(Cloud::fake(plan).await?).await?;
    snapshot(&cloud, "SNAPSHOT_COMPLETE").await?;
    drop_server_2(&cloud).await?;
    assert_eq!(cloud.objects().await?.len(), 2);
    cloud.assert_audit_is_clean().await?;
    delete(&cloud).await?;
    assert_eq!(s3.unfinished_uploads().await?, 0);
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn the_image_of_a_replaced_server_goes_with_the_stack() -> Result<()> {
    let cloud = two_servers(Cloud::fake(plan(3)).await?).await?;
    let (old, address) = (cloud.physical_id("s", "server_2").await?, cloud.output("s", "address_2").await?);
    snapshot(&cloud, "SNAPSHOT_COMPLETE").await?;
    cloud.stack("update --existing --parameter greeting=again s").await?;
    cloud.ends("s", "UPDATE_COMPLETE").await?;
    assert_ne!(cloud.physical_id("s", "server_2").await?, old);
    assert_eq!(cloud.output("s", "address_2").await?, address, "the new server has the old one's port");
    assert_eq!((cloud.fleet("instances").await?.len(), cloud.objects().await?.len()), (2, 2));
    delete(&cloud).await?;
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn a_snapshot_that_failed_half_way_goes_with_the_stack() -> Result<()> {
    let cloud = two_servers(Cloud::with_agents(plan(2).set("timeouts-bmc-retry", "2s")).await?).await?;
    let machine = cloud.machine("s", "server_2").await?;
    cloud.sim.set_faults(machine, &[MachineFault::DiskReadFails]);
    snapshot(&cloud, "SNAPSHOT_FAILED").await?;
    let failed = &cloud.get("s/snapshots/before").await?["snapshot"];
    assert!(failed["status"] == "FAILED" && text(&failed["status_reason"])?.contains("server_2"), "{failed}");
    cloud.saved_image("s", "before", "server_1").await?;
    assert_eq!(cloud.objects().await?.len(), 1);
    drop_server_2(&cloud).await?;
    delete(&cloud).await?;
    cloud.assert_only_tombstones_are_left(1).await
}

#[tokio::test]
async fn a_delete_interrupts_a_snapshot_that_is_stuck() -> Result<()> {
    // The stall is never lifted and outlasts the test, so the delete cannot just wait for the copy.
    let cloud = two_servers(Cloud::with_agents(plan(2).set("timeouts-bmc-request", "10m")).await?).await?;
    stall_a_snapshot(&cloud).await?;
    delete(&cloud).await?;
    cloud.assert_only_tombstones_are_left(1).await
}

#[tokio::test]
async fn a_snapshot_outlives_the_conductor_that_was_taking_it() -> Result<()> {
    let mut cloud = two_servers(Cloud::with_agents(Plan { conductors: 2, ..plan(2) }).await?).await?;
    let disk = "what the tenant wrote";
    cloud.disks(cloud.machine("s", "server_2").await?)?.set_payload(disk)?;
    let machine = stall_a_snapshot(&cloud).await?;
    let owner = text(&cloud.nodes().await?[machine]["reservation"])?;
    let mut killed = cloud.stage.take_conductor(&owner)?;
    killed.signal(Signal::SIGKILL)?;
    killed.exited().await?;
    cloud.sim.set_faults(machine, &[]);

    cloud.ends("s", "SNAPSHOT_COMPLETE").await?;
    cloud.disks(machine)?.set_payload("written since")?;
    cloud.restore("s", "before").await?;
    assert_eq!(cloud.disks(machine)?.payload()?, disk);
    drop_server_2(&cloud).await?;
    delete(&cloud).await?;
    cloud.assert_only_tombstones_are_left(1).await
}

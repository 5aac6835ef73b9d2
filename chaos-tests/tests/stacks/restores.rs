//! What a snapshot brings back, and how long its images live.

use anyhow::Result;
use ironlease::local::wait_for;
use ironlease_chaos_tests::add_fake_node;
use reqwest::StatusCode;
use serde_json::json;

use crate::cloud::{Cloud, HEAT, example, of, plan, refusal, server};

#[tokio::test]
async fn a_restore_brings_back_a_dropped_server_with_its_disk_and_address() -> Result<()> {
    let cloud = Cloud::with_agents(plan(2)).await?;
    cloud.create("s", example("two-servers.yaml")?).await?;
    for server in ["server_1", "server_2"] {
        cloud.disks(cloud.machine("s", server).await?)?.set_payload(server)?;
    }
    let (kept, address) = (cloud.physical_id("s", "server_1").await?, cloud.output("s", "address_2").await?);
    cloud.snapshot("s", "before").await?;
    cloud.update("s", example("one-server.yaml")?, "UPDATE_COMPLETE").await?;
    for machine in 0..2 {
        cloud.disks(machine)?.set_payload("written since")?;
    }

    let id = cloud.stack("snapshot list s -f value -c id").await?;
    cloud.stack(&format!("snapshot restore s {id}")).await?;
    cloud.ends("s", "RESTORE_COMPLETE").await?;
    for server in ["server_1", "server_2"] {
        let machine = cloud.machine("s", server).await?;
        assert!(
            cloud.disks(machine)?.payload()? == server && cloud.sim.machine(machine).os_running,
            "{server}"
        );
    }
    assert_eq!(cloud.physical_id("s", "server_1").await?, kept);
    assert_eq!(cloud.output("s", "address_2").await?, address);

    cloud.stack(&format!("snapshot delete -y s {id}")).await?;
    let is_gone = async || Ok((cloud.get("s/snapshots").await?["snapshots"] == json!([])).then_some(()));
    wait_for("the snapshot to be gone", is_gone).await?;
    assert_eq!(cloud.objects().await?.len(), 2, "the restored servers still run its images");
    cloud.delete("s").await?;
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn a_fake_machine_is_restored_to_the_bytes_that_were_saved() -> Result<()> {
    let cloud = Cloud::fake(plan(2)).await?;
    let capture = async |name: &str| {
        cloud.snapshot("s", name).await?;
        let image = cloud.saved_image("s", name, "server_2").await?;
        cloud.download(&format!("/fleet/v1/images/{image}/file")).await
    };
    cloud.create("s", example("two-servers.yaml")?).await?;
    let first = capture("first").await?;
    cloud.update("s", example("one-server.yaml")?, "UPDATE_COMPLETE").await?;
    cloud.update("s", example("two-servers.yaml")?, "UPDATE_COMPLETE").await?;
    assert!(capture("anew").await? != first, "a new server has a disk of its own");
    cloud.update("s", example("one-server.yaml")?, "UPDATE_COMPLETE").await?;
    cloud.restore("s", "first").await?;
    assert!(capture("second").await? == first);
    cloud.delete("s").await?;
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn an_image_stays_for_as_long_as_an_instance_runs_it() -> Result<()> {
    let cloud = Cloud::with_agents(plan(2)).await?;
    cloud.create("s", example("one-server.yaml")?).await?;
    cloud.disks(cloud.machine("s", "server_1").await?)?.set_payload("golden")?;
    cloud.snapshot("s", "golden").await?;
    let image = cloud.saved_image("s", "golden", "server_1").await?;
    let clone = cloud.create_instance(json!({"name": "clone", "image": image})).await?;
    assert_eq!(cloud.disks(cloud.machine_of(&clone).await?)?.payload()?, "golden");
    let file = format!("/fleet/v1/images/{image}/file");
    let saved = cloud.download(&file).await?;

    cloud.delete("s").await?;
    assert_eq!(cloud.download(&file).await?, saved);
    cloud.assert_audit_is_clean().await?;
    let another = cloud.client().post("/fleet/v1/instances", json!({"name": "late", "image": image})).await;
    assert_eq!(refusal(another)?.0, StatusCode::UNPROCESSABLE_ENTITY);

    cloud.delete_instance(&clone).await?;
    wait_for("the image to go", async || Ok((cloud.keys().await? == cloud.first_keys).then_some(()))).await?;
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn a_damaged_image_fails_the_restore_and_harms_neither_its_server_nor_the_delete() -> Result<()> {
    let cloud = Cloud::with_agents(plan(1)).await?;
    cloud.create("s", example("one-server.yaml")?).await?;
    cloud.disks(0)?.set_payload("as saved")?;
    cloud.snapshot("s", "before").await?;
    let boots = cloud.sim.machine(0).boots;
    std::fs::write(cloud.image_dir().join(&cloud.objects().await?[0]), "AS SAVED")?;
    cloud.client().post(&format!("{HEAT}/stacks/s/snapshots/before/restore"), json!({})).await?;
    assert_eq!(cloud.ends("s", "RESTORE_FAILED").await?["hint"]["code"], "snapshot_image_corrupt");
    let machine = cloud.sim.machine(0);
    assert_eq!(
        (cloud.disks(0)?.payload()?, machine.boots, machine.os_running),
        ("as saved".into(), boots, true)
    );
    cloud.delete("s").await?;
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn a_server_that_runs_an_iso_has_no_snapshot_and_keeps_running() -> Result<()> {
    let cloud = Cloud::start(plan(1)).await?;
    cloud.create("s", example("one-server.yaml")?).await?;
    cloud.client().post(&format!("{HEAT}/stacks/s/snapshots"), json!({"name": "before"})).await?;
    assert_eq!(cloud.ends("s", "SNAPSHOT_FAILED").await?["hint"]["code"], "capture_unsupported");
    assert!(cloud.sim.machine(0).os_running);
    assert_eq!(refusal(cloud.restore("s", "before").await.map(|()| json!(null)))?.0, StatusCode::BAD_REQUEST);
    cloud.delete("s").await?;
    cloud.assert_only_tombstones_are_left(1).await
}

#[tokio::test]
async fn a_saved_disk_is_refused_for_a_ramdisk_before_the_machine_is_touched() -> Result<()> {
    let cloud = Cloud::start(plan(1)).await?;
    add_fake_node(&cloud, "fake", "fake").await?;
    cloud.create("s", of(json!({"it": server(json!({"flavor": "fake"}))}))).await?;
    cloud.snapshot("s", "before").await?;
    let body = json!({"name": "clone", "image": cloud.saved_image("s", "before", "it").await?});
    let (_, answer) = refusal(cloud.client().post("/fleet/v1/instances?wait=true", body).await)?;
    assert!(answer.contains("capture_unsupported"), "{answer}");
    assert_eq!(cloud.sim.machine(0).boots, 0);
    Ok(())
}

#[tokio::test]
async fn a_restore_whose_image_is_gone_stops_no_server() -> Result<()> {
    let cloud = Cloud::with_agents(plan(1)).await?;
    cloud.create("s", example("one-server.yaml")?).await?;
    cloud.snapshot("s", "before").await?;
    let commands = cloud.sim.machine(0).commands;
    std::fs::remove_file(cloud.image_dir().join(&cloud.objects().await?[0]))?;
    let restoring =
        cloud.client().post(&format!("{HEAT}/stacks/s/snapshots/before/restore"), json!({})).await;
    let (_, answer) = refusal(restoring)?;
    assert!(answer.contains("snapshot_image_missing"), "{answer}");
    cloud.ends("s", "SNAPSHOT_COMPLETE").await?;
    assert_eq!(cloud.sim.machine(0).commands, commands);
    Ok(())
}

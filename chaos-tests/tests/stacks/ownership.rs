//! What a stack does not own, and what it hands over.

use anyhow::Result;
use serde_json::json;

use crate::cloud::{Cloud, of, plan, server, with};

#[tokio::test]
async fn an_external_server_is_never_saved_changed_or_deleted() -> Result<()> {
    let cloud = Cloud::with_agents(plan(2)).await?;
    let theirs = cloud.create_instance(json!({"name": "theirs", "image": "debian"})).await?;
    let machine = cloud.machine_of(&theirs).await?;
    let commands = cloud.sim.machine(machine).commands;
    let body = |user_data: &str| {
        let external = with(server(json!({"user_data": user_data})), json!({"external_id": theirs}));
        of(json!({"theirs": external, "ours": server(json!({}))}))
    };
    cloud.create("s", body("one")).await?;
    assert_eq!(cloud.physical_id("s", "theirs").await?, theirs);
    cloud.snapshot("s", "before").await?;
    cloud.saved_image("s", "before", "ours").await?;
    assert_eq!(cloud.objects().await?.len(), 1);
    cloud.update("s", body("two"), "UPDATE_COMPLETE").await?;
    cloud.restore("s", "before").await?;
    cloud.delete("s").await?;

    assert_eq!(cloud.instance(&theirs).await?["state"], "active");
    assert_eq!(cloud.sim.machine(machine).commands, commands);
    cloud.delete_instance(&theirs).await?;
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn a_retained_server_is_handed_over_with_the_address_that_it_uses() -> Result<()> {
    let cloud = Cloud::fake(plan(1)).await?;
    let on_port = server(json!({"networks": [{"port": {"get_resource": "port"}}]}));
    let resources = json!({
        "port": {"type": "OS::Neutron::Port", "properties": {"network": "private"}},
        "server": with(on_port, json!({"deletion_policy": "Retain"})),
    });
    cloud.create("s", of(resources)).await?;
    let retained = cloud.physical_id("s", "server").await?;
    let address = cloud.fleet("vifs").await?[0]["address"].take();
    cloud.snapshot("s", "before").await?;
    cloud.delete("s").await?;

    let instance = cloud.instance(&retained).await?;
    assert!(instance["state"] == "active" && instance["stack"].is_null(), "{instance}");
    assert_eq!(instance["addresses"], json!([address]), "the machine still answers on it");
    assert_eq!(cloud.objects().await?, [""; 0]);
    cloud.assert_audit_is_clean().await?;
    cloud.delete_instance(&retained).await?;
    cloud.assert_nothing_is_left().await
}

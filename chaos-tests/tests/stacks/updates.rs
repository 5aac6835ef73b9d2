//! Previews, and creates and updates that cannot succeed.

use anyhow::Result;
use ironlease::local::wait_for;
use ironlease_sim::MachineFault;
use serde_json::{Value, json};

use crate::cloud::{Cloud, HEAT, example, of, plan, server, text, with};

fn with_new_greeting() -> Result<Value> {
    Ok(with(example("two-servers.yaml")?, json!({"parameters": {"greeting": "again"}})))
}

#[tokio::test]
async fn without_a_spare_node_the_old_server_is_left_alone() -> Result<()> {
    let cloud = Cloud::start(plan(2)).await?;
    cloud.create("s", example("two-servers.yaml")?).await?;
    let (old, machine) = (cloud.physical_id("s", "server_2").await?, cloud.machine("s", "server_2").await?);
    let commands = cloud.sim.machine(machine).commands;

    let stack = cloud.update("s", with_new_greeting()?, "UPDATE_FAILED").await?;
    assert!(text(&stack["stack_status_reason"])?.contains("needs a spare node"), "{stack}");
    assert_eq!(stack["hint"]["retry"], "later");
    cloud.update("s", example("two-servers.yaml")?, "UPDATE_COMPLETE").await?;
    assert_eq!(cloud.physical_id("s", "server_2").await?, old);
    assert_eq!(cloud.sim.machine(machine).commands, commands);
    cloud.delete("s").await?;
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn the_client_cancels_an_update_that_is_stuck() -> Result<()> {
    let cloud = Cloud::start(plan(2)).await?;
    cloud.create("s", example("one-server.yaml")?).await?;
    cloud.sim.set_faults(1 - cloud.machine("s", "server_1").await?, &[MachineFault::StallsBoot]);
    cloud.client().put(&format!("{HEAT}/stacks/s"), example("two-servers.yaml")?).await?;
    wait_for("server_2", async || Ok((cloud.fleet("instances").await?.len() == 2).then_some(()))).await?;
    cloud.stack("cancel s").await?;
    cloud.ends("s", "ROLLBACK_COMPLETE").await?;
    assert_eq!((cloud.fleet("instances").await?.len(), cloud.fleet("vifs").await?.len()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_failed_resource_carries_its_hint() -> Result<()> {
    let cloud = Cloud::start(plan(1)).await?;
    cloud.begin_create("s", of(json!({"web": server(json!({"image": cloud.image("absent.iso")}))}))).await?;
    let stack = cloud.ends("s", "CREATE_FAILED").await?;
    let resource = cloud.resource("s", "web").await?;
    assert_eq!(resource["resource_status"], "CREATE_FAILED");
    assert!(resource["hint"]["fault"] == "client" && resource["hint"]["field"] == "image", "{resource}");
    assert_eq!(stack["hint"], resource["hint"]);
    let printed = cloud.stack("failures list s").await?;
    assert!(printed.contains("s.web") && printed.contains("[client/"), "{printed}");
    cloud.delete("s").await?;
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn a_preview_names_each_change_and_makes_none() -> Result<()> {
    let cloud = Cloud::start(plan(2)).await?;
    let body = with(example("two-servers.yaml")?, json!({"stack_name": "s"}));
    let foreseen = cloud.client().post(&format!("{HEAT}/stacks/preview"), body.clone()).await?;
    assert_eq!(foreseen["stack"]["resources"].as_array().map(Vec::len), Some(4));
    cloud.assert_nothing_is_left().await?;

    cloud.create("s", body).await?;
    let keys = cloud.keys().await?;
    for (body, fate, wanted) in [
        (example("one-server.yaml")?, "deleted", &["port_2", "server_2"][..]),
        (example("one-server.yaml")?, "unchanged", &["port_1", "server_1"]),
        (with_new_greeting()?, "replaced", &["server_2"]),
    ] {
        let answer = cloud.client().put(&format!("{HEAT}/stacks/s/preview"), body).await?;
        let changes = answer["resource_changes"][fate].as_array().into_iter().flatten();
        assert_eq!(changes.map(|change| change["resource_name"].clone()).collect::<Vec<_>>(), wanted);
    }
    assert_eq!(cloud.keys().await?, keys);
    cloud.ends("s", "CREATE_COMPLETE").await.map(drop)
}

#[tokio::test]
async fn a_hidden_parameter_reaches_the_machine_and_no_answer_or_log() -> Result<()> {
    const SECRET: &str = "hunter2-hunter2";
    let cloud = Cloud::with_agents(plan(1).set("log-level", "debug")).await?;
    let sent = json!({
        "files": {"env.yaml": format!("parameters: {{token: {SECRET}}}")},
        "environment_files": ["env.yaml"],
        "environment": {"parameter_defaults": {"token": SECRET}},
        "parameters": {"token": SECRET},
    });
    let body = with(example("worker.yaml")?, sent);
    cloud.create("s", body.clone()).await?;
    assert!(cloud.user_data("s", "server").await?.contains(SECRET));
    cloud.snapshot("s", "before").await?;

    let mut seen = Vec::new();
    for below in ["", "/template", "/environment", "/files", "/events", "/outputs", "/snapshots"]
        .into_iter()
        .chain(["/resources?with_detail=true", "/resources/config", "/resources/server"])
    {
        seen.push(cloud.get(&format!("s{below}")).await?.to_string());
    }
    for path in ["/fleet/v1/instances", "/fleet/v1/images", "/fleet/v1/nodes", "/v1/nodes/detail"] {
        seen.push(cloud.client().get(path).await?.to_string());
    }
    for path in ["validate", "stacks/preview"] {
        seen.push(cloud.client().post(&format!("{HEAT}/{path}"), body.clone()).await?.to_string());
    }
    seen.extend(cloud.stored_events().await?);
    seen.push(cloud.conductors[0].log());
    seen.retain(|text| text.contains(SECRET));
    assert_eq!(seen, [""; 0]);
    Ok(())
}

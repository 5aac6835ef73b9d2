//! A stack of fake servers against as many bare instances, and groups and rollouts of such servers.

use std::time::Instant;

use anyhow::{Result, ensure};
use ironlease::local::{Stage, wait_for};
use serde_json::{Value, json};

use crate::report::Row;
use crate::rig::{self, FLEET, for_each, millis_since};

const ROUNDS: usize = 3;
const STACKS: &str = "/heat/v1/bench/stacks";

pub async fn measure() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (store, plan) in rig::both_stores()? {
        let stage = plan.machines(1).start().await?;
        prepare(&stage, FLEET).await?;
        let (mut bare, mut stacked) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            bare.push(time_instances(&stage).await?);
            stacked.push(time_stack(&stage, FLEET).await?);
        }
        let ratios: Vec<_> = stacked.iter().zip(&bare).map(|(stack, bare)| stack / bare).collect();
        rows.extend([
            Row::cost(format!("1,000 bare instances become active, {store}"), "ms", bare),
            Row::cost(format!("A stack of 1,000 servers is created, {store}"), "ms", stacked),
            Row::cost(format!("That stack against the bare instances, {store}"), "times", ratios),
        ]);
    }
    Ok(rows)
}

/// A group of each size, and then an image over it.
pub async fn measure_rollouts() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (store, plan) in rig::both_stores()? {
        let stage = plan.machines(1).start().await?;
        prepare(&stage, FLEET).await?;
        let (client, image) = (stage.client(), stage.image("good-2.iso"));
        for count in [FLEET / 4, FLEET] {
            let (mut created, mut rolled) = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                let (began, group) =
                    (Instant::now(), json!({"name": "web", "count": count, "image": "good"}));
                client.post("/fleet/v1/groups?wait=true", group).await?;
                created.push(millis_since(began));
                let (began, rollout) =
                    (Instant::now(), json!({"name": "os", "group": "web", "image": image, "batch": 10}));
                let rollout = client.post("/fleet/v1/rollouts?wait=true", rollout).await?;
                rolled.push(millis_since(began) / count as f64);
                ensure!(rollout["counts"]["done"] == count, "the rollout ended with {}", rollout["counts"]);
                client.delete("/fleet/v1/rollouts/os").await?;
                client.delete("/fleet/v1/groups/web?wait=true").await?;
            }
            rows.push(Row::cost(format!("A group of {count} becomes active, {store}"), "ms", created));
            rows.push(Row::cost(format!("An image over those {count}, for each, {store}"), "ms", rolled));
        }
    }
    Ok(rows)
}

pub async fn prepare(stage: &Stage, nodes: usize) -> Result<()> {
    let client = stage.client();
    for_each(0..nodes, async |index| {
        let node =
            json!({"name": format!("node-{index}"), "driver": "fake-hardware", "resource_class": "fake"});
        client.post("/v1/nodes", node).await?;
        let path = format!("/v1/nodes/node-{index}/states/provision");
        client.put(&path, json!({"target": "manage"})).await?;
        client.put(&path, json!({"target": "provide"})).await
    })
    .await?;
    stage.settled().await?;
    client.post("/fleet/v1/images", json!({"name": "good", "url": stage.image("good.iso")})).await?;
    // Only the stack's servers get an address, which counts against the stack.
    client.post("/fleet/v1/networks", json!({"name": "private", "cidr": "10.0.0.0/16"})).await.map(drop)
}

async fn time_instances(stage: &Stage) -> Result<f64> {
    let (client, began) = (stage.client(), Instant::now());
    let request = |index| json!({"name": format!("bare-{index}"), "image": "good", "resource_class": "fake"});
    for_each(0..FLEET, async |index| client.post("/fleet/v1/instances", request(index)).await).await?;
    let none_building = async || {
        Ok(client.get("/fleet/v1/instances?state=building&limit=1").await?["instances"]
            .get(0)
            .is_none()
            .then_some(()))
    };
    wait_for("the instances", none_building).await?;
    let millis = millis_since(began);
    check_active(stage, FLEET).await?;
    for_each(0..FLEET, async |index| {
        client.delete(&format!("/fleet/v1/instances/bare-{index}?wait=true")).await
    })
    .await?;
    Ok(millis)
}

pub async fn time_stack(stage: &Stage, servers: usize) -> Result<f64> {
    let server = json!({"type": "OS::Nova::Server", "properties": {"image": "good", "flavor": "fake"}});
    let group =
        json!({"type": "OS::Heat::ResourceGroup", "properties": {"count": servers, "resource_def": server}});
    let template = json!({"heat_template_version": "2021-04-16", "resources": {"servers": group}});
    let (client, began) = (stage.client(), Instant::now());
    client.post(STACKS, json!({"stack_name": "bench", "template": template})).await?;
    let has_ended = |stack: &Value| stack["stack_status"] != "CREATE_IN_PROGRESS";
    let stack =
        wait_for("the stack", async || Ok(client.list(STACKS).await?.pop().filter(has_ended))).await?;
    let millis = millis_since(began);
    ensure!(stack["stack_status"] == "CREATE_COMPLETE", "unexpected: {stack}");
    check_active(stage, servers).await?;
    client.delete(&format!("{STACKS}/bench")).await?;
    wait_for("the stack to be gone", async || Ok(client.list(STACKS).await?.is_empty().then_some(())))
        .await?;
    Ok(millis)
}

async fn check_active(stage: &Stage, count: usize) -> Result<()> {
    let active = stage.client().list("/v1/nodes?provision_state=active").await?.len();
    ensure!(active == count, "{active} nodes are active, not {count}");
    Ok(())
}

//! Which node an instance or an allocation gets, when three conductors choose at once.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::future::try_join_all;
use ironlease::local::{Stage, wait_for};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

async fn launch_many(
    stage: &Stage,
    prefix: &str,
    count: usize,
    request: Value,
) -> Result<(Vec<Value>, Vec<Value>)> {
    let ask = async |turn: usize| launch(stage, turn, &format!("{prefix}-{turn}"), request.clone()).await;
    let (mut active, mut refused) = (Vec::new(), Vec::new());
    for (status, body) in try_join_all((0..count).map(ask)).await? {
        assert!(status == 201 || (status == 503 && body["code"] == "no_free_node"), "{status}: {body}");
        if status == 201 { active.push(body) } else { refused.push(body) }
    }
    Ok((active, refused))
}

#[tokio::test]
async fn two_hundred_requests_for_a_hundred_nodes_make_a_hundred_instances_on_different_nodes() -> Result<()>
{
    let mut plan = plan(100);
    plan.etcd_members = 3;
    let stage = enrolled(plan).await?;
    // With one attempt each, a lost race that cost an attempt would leave a node unused.
    let (active, refused) = launch_many(&stage, "web", 200, json!({"max_attempts": 1})).await?;
    assert_eq!((active.len(), refused.len()), (100, 100));
    let by_instances: BTreeMap<_, _> = active.iter().map(|it| (text(&it["node"]), &it["uuid"])).collect();
    let nodes = stage.nodes().await?;
    let by_nodes: BTreeMap<_, _> =
        nodes.iter().map(|node| (text(&node["uuid"]), &node["instance_uuid"])).collect();
    assert_eq!(by_instances, by_nodes);
    assert!((0..100).all(|index| stage.sim.machine(index).boots == 1));
    Ok(())
}

#[tokio::test]
async fn spread_and_anti_affinity_hold_across_conductors() -> Result<()> {
    let stage = enrolled(plan(18)).await?;
    // Chance alone would crowd the large rack.
    for index in 0..18 {
        edit_node(&stage, index, "/properties/rack", json!(["a", "b", "c"][(index / 4).min(2)])).await?;
    }
    let racks = |instances: &[Value]| {
        let mut racks: Vec<_> = instances.iter().map(|instance| text(&instance["failure_domain"])).collect();
        racks.sort_unstable();
        racks.concat()
    };
    let (spread, _) = launch_many(&stage, "web", 9, json!({"spread": {"group": "web"}})).await?;
    assert_eq!(racks(&spread), "aaabbbccc");

    let apart = json!({"anti_affinity": {"group": "db", "over": "rack"}});
    let (active, refused) = launch_many(&stage, "db", 6, apart.clone()).await?;
    assert_eq!(racks(&active), "abc");
    assert!(text(&refused[0]["detail"]).contains("anti_affinity 6"), "{}", refused[0]);

    stage.client().delete(&format!("/fleet/v1/instances/{}?wait=true", text(&active[0]["uuid"]))).await?;
    assert_eq!(launch(&stage, 1, "db-new", apart).await?.1["failure_domain"], active[0]["failure_domain"]);
    Ok(())
}

#[tokio::test]
async fn each_filter_picks_its_node_and_a_refusal_counts_what_each_removed() -> Result<()> {
    let stage = enrolled(plan(7)).await?;
    edit_node(&stage, 0, "/resource_class", json!("large")).await?;
    stage.client().put("/v1/nodes/sim-0001/traits", json!({"traits": ["CUSTOM_GPU", "CUSTOM_SSD"]})).await?;
    edit_node(&stage, 2, "/owner", json!("red")).await?;
    edit_node(&stage, 3, "/lessee", json!("blue")).await?;
    stage.client().put("/v1/nodes/sim-0006/maintenance", json!({})).await?;
    let requests = [
        json!({"resource_class": "large"}),
        json!({"traits": ["CUSTOM_GPU"]}),
        json!({"owner": "red"}),
        json!({"owner": "blue"}),
        json!({"candidate_nodes": ["sim-0004", "sim-0006"]}),
    ];
    for (index, request) in requests.into_iter().enumerate() {
        assert_eq!(
            launch(&stage, index, &format!("web-{index}"), request).await?.1["node_name"],
            stage.name(index)
        );
    }

    let refusals = [
        (json!({"resource_class": "tiny"}), Some("resource_class"), "resource_class 7"),
        (
            json!({"resource_class": "large", "traits": ["CUSTOM_GPU"]}),
            Some("traits"),
            "resource_class 6, traits 1",
        ),
        (json!({"owner": "green"}), Some("owner"), "owner 7"),
        (json!({"spread": {"group": "web"}}), Some("spread"), "failure_domain 7"),
        (
            json!({"candidate_nodes": ["sim-0005"], "exclude_nodes": ["sim-0005"]}),
            Some("exclude_nodes"),
            "candidate_nodes 6, exclude_nodes 1",
        ),
        (
            json!({"resource_class": "sim", "exclude_nodes": ["sim-0005"]}),
            None,
            "resource_class 1, exclude_nodes 1, maintenance 1, in_use 4",
        ),
    ];
    for (turn, (request, field, counts)) in refusals.into_iter().enumerate() {
        let (status, problem) = launch(&stage, turn, &format!("refused-{turn}"), request).await?;
        assert_eq!(
            (status, problem["hint"]["field"].as_str()),
            (if field.is_some() { 422 } else { 503 }, field)
        );
        assert!(text(&problem["detail"]).contains(&format!("each filter: {counts}.")), "{problem}");
    }
    Ok(())
}

#[tokio::test]
async fn allocations_and_instances_compete_for_the_same_nodes() -> Result<()> {
    let stage = enrolled(plan(7)).await?;
    stage.client().put("/v1/nodes/sim-0006/maintenance", json!({})).await?;
    let allocate = async |turn: usize| {
        let created = client(&stage, turn).post("/v1/allocations", json!({"resource_class": "sim"})).await?;
        let path = format!("/v1/allocations/{}", text(&created["uuid"]));
        let settled =
            async || Ok(Some(stage.client().get(&path).await?).filter(|it| it["state"] != "allocating"));
        wait_for("an allocation", settled).await
    };
    let (allocations, (instances, _)) =
        tokio::try_join!(try_join_all((0..7).map(allocate)), launch_many(&stage, "web", 4, json!({})))?;
    let (active, failed): (Vec<_>, Vec<_>) = allocations.iter().partition(|it| it["state"] == "active");
    let allocated = active.iter().map(|allocation| text(&allocation["node_uuid"]));
    let nodes: BTreeSet<_> =
        allocated.chain(instances.iter().map(|instance| text(&instance["node"]))).collect();
    assert_eq!((active.len() + instances.len(), nodes.len()), (6, 6));
    let last_error = text(&failed[0]["last_error"]);
    assert!(
        last_error.starts_with("[service/no_free_node/later]")
            && last_error.contains("maintenance 1, in_use 6")
    );

    stage.client().delete(&format!("/v1/allocations/{}", text(&active[0]["uuid"]))).await?;
    assert_eq!(launch(&stage, 1, "heir", json!({})).await?.1["node"], active[0]["node_uuid"]);
    Ok(())
}

#[tokio::test]
async fn one_idempotency_key_makes_one_instance_whichever_conductors_get_it() -> Result<()> {
    let stage = enrolled(plan(3)).await?;
    let ask = async |turn: usize, name: &str| {
        let request = client(&stage, turn).request(Method::POST, "/fleet/v1/instances?wait=true");
        answer(
            request
                .header("Idempotency-Key", "k1")
                .json(&json!({"name": name, "image": stage.image("good.iso")})),
        )
        .await
    };
    let mut answers = try_join_all((0..6).map(|turn| ask(turn, "web"))).await?;
    answers.push(ask(0, "web").await?);
    assert_eq!(ask(1, "other").await?.0, 409);
    let [instance] = stage.client().list("/fleet/v1/instances").await?.try_into().unwrap();
    assert!(
        answers.iter().all(|(status, body)| *status == 201 && body["uuid"] == instance["uuid"]),
        "{answers:?}"
    );
    assert_eq!((0..3).map(|index| stage.sim.machine(index).boots).sum::<u64>(), 1);
    Ok(())
}

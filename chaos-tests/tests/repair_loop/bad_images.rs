//! A bad request costs no capacity, unless the operator wants it to.

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::servers::Server;
use crate::support::*;

#[tokio::test]
async fn fifty_requests_with_bad_images_hold_no_node_and_touch_no_bmc() -> Result<()> {
    let stage = enrolled(plan(5)).await?;
    let machines = || (0..5).map(|index| stage.sim.machine(index)).collect::<Vec<_>>();
    let before = machines();
    let requests = [
        json!({"image": stage.image("missing.iso")}),
        json!({"image": stage.image("page.iso")}),
        json!({"image": stage.image("truncated.iso")}),
        json!({"image": stage.image("huge.iso")}),
        json!({"checksum": "0".repeat(64)}),
    ];
    let ask =
        async |turn: usize| launch(&stage, turn, &format!("web-{turn}"), requests[turn % 5].clone()).await;
    for (status, problem) in try_join_all((0..50).map(ask)).await? {
        assert_eq!((status, text(&problem["hint"]["retry"])), (422, "change_request"), "{problem}");
        assert_eq!(problem["attempts"], json!([]));
    }
    assert_eq!(machines(), before);
    assert_eq!((in_maintenance(&stage).await?, tickets(&stage, "").await?), (vec![], vec![]));
    Ok(())
}

#[tokio::test]
async fn an_image_that_never_boots_is_the_clients_fault_and_leaves_no_node_in_maintenance() -> Result<()> {
    let stage = enrolled(plan(4)).await?;
    let (status, problem) =
        launch(&stage, 0, "web", json!({"image": stage.image("never-boots.iso")})).await?;
    let hint = &problem["hint"];
    assert_eq!((status, text(&hint["fault"]), text(&hint["code"])), (422, "client", "image_never_boots"));
    assert_eq!((text(&hint["field"]), items(&problem["attempts"]).len()), ("image", 3));
    until_all_are_free(&stage).await?;
    assert_eq!(tickets(&stage, "").await?, [] as [Value; 0]);
    assert!((0..4).all(|index| stage.sim.machine(index).media.is_none()));
    Ok(())
}

#[tokio::test]
async fn a_client_fault_on_a_node_stops_at_once_and_the_node_returns_by_itself() -> Result<()> {
    let stage = enrolled(plan(2)).await?;
    // It is an image, so it passes the check, and only the node knows that it cannot boot it.
    let image = Server::start().await?.file("/disk.qcow2", *b"QFI\xfb\0\0\0\x03");
    let (status, problem) = launch(&stage, 0, "web", json!({"image": image})).await?;
    assert_eq!((status, items(&problem["attempts"]).len()), (422, 1), "{problem}");
    until_all_are_free(&stage).await?;
    assert!((0..2).all(|index| stage.sim.machine(index).commands.is_empty()));
    Ok(())
}

#[tokio::test]
async fn quarantine_on_any_with_a_full_share_holds_every_node_whose_deploy_fails() -> Result<()> {
    let stage = enrolled(plan(8).set("quarantine-on", "any").set("quarantine-max-share", "1")).await?;
    for (index, image) in
        ["missing.iso", "page.iso", "busy.iso", "never-boots.iso", "empty.iso"].iter().enumerate()
    {
        stage.deploy(index, image).await?;
    }
    launch(&stage, 0, "web", json!({"image": stage.image("never-boots.iso")})).await?;
    for node in stage.settled().await? {
        assert_eq!(
            (items(&node["holds"]).len(), text(&node["holds"][0]["kind"])),
            (1, "deploy_fault"),
            "{node}"
        );
    }
    let tickets = tickets(&stage, "state=open").await?;
    assert_eq!(tickets.iter().map(|ticket| ticket["node"].is_string()).collect::<Vec<_>>(), [true; 8]);
    Ok(())
}

//! Addresses: who gets which, and how the machine learns of it.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::future::try_join_all;
use ironlease::local::{Plan, wait_for};
use reqwest::StatusCode;
use serde_json::json;

use crate::cloud::{Cloud, HEAT, example, of, plan, refusal, text, with};

#[tokio::test]
async fn a_ports_address_is_in_the_config_drive_that_only_its_bmc_can_read() -> Result<()> {
    let cloud = Cloud::start(plan(1)).await?;
    cloud.create("s", example("one-server.yaml")?).await?;
    let port = cloud.resource("s", "port_1").await?;
    let drive = cloud.config_drive("s", "server_1").await?;
    let network = &drive.network_data.unwrap_or_default()["networks"][0];
    assert_eq!(network["ip_address"], text(&port["attributes"]["fixed_ips"][0]["ip_address"])?);
    assert!(network["netmask"] == "255.255.255.0" && network["routes"][0]["gateway"] == "10.0.0.1");
    assert_eq!(drive.meta_data["uuid"], cloud.physical_id("s", "server_1").await?);

    let path = cloud.config_drive_path("s", "server_1").await?;
    let bare = path.split('?').next().unwrap_or_default();
    for wrong in [bare.to_owned(), format!("{bare}?token="), format!("{path}0")] {
        assert_eq!(refusal(cloud.client().get(&wrong).await)?.0, StatusCode::NOT_FOUND, "{wrong}");
    }
    cloud.delete("s").await?;
    assert_eq!(refusal(cloud.client().get(&path).await)?.0, StatusCode::NOT_FOUND);
    Ok(())
}

#[tokio::test]
async fn conductors_that_race_for_the_last_addresses_hand_out_each_once() -> Result<()> {
    let (stacks, addresses) = (24, 13);
    let mut cloud = Cloud::start(Plan { conductors: 3, ..plan(0) }).await?;
    cloud.client().post("/fleet/v1/networks", json!({"name": "small", "cidr": "10.9.0.0/28"})).await?;
    cloud.first_keys = cloud.keys().await?;
    let body = of(json!({"port": {"type": "OS::Neutron::Port", "properties": {"network": "small"}}}));
    let path = format!("{HEAT}/stacks");
    let create = |number: usize| {
        let body = with(body.clone(), json!({"stack_name": format!("s{number}")}));
        cloud.conductors[number % 3].client().post(&path, body)
    };
    try_join_all((0..stacks).map(create)).await?;
    let have_ended = async || {
        Ok(cloud.client().list(&format!("{path}?status=IN_PROGRESS")).await?.is_empty().then_some(()))
    };
    wait_for("the creates to end", have_ended).await?;

    let vifs = cloud.fleet("vifs").await?;
    let given = vifs.iter().map(|vif| text(&vif["address"])).collect::<Result<BTreeSet<_>>>()?;
    assert_eq!(given, (2..=14).map(|host| format!("10.9.0.{host}")).collect());
    assert_eq!(vifs.len(), addresses);
    let failed = cloud.client().list(&format!("{path}?status=FAILED")).await?;
    assert_eq!(failed.len(), stacks - addresses);
    for stack in &failed {
        assert!(text(&stack["stack_status_reason"])?.contains("no free address"), "{stack}");
    }

    cloud.delete(&text(&cloud.get(&text(&vifs[0]["stack"])?).await?["stack"]["stack_name"])?).await?;
    cloud.update(&text(&failed[0]["stack_name"])?, body, "UPDATE_COMPLETE").await?;
    for stack in cloud.client().list(&path).await? {
        cloud.delete(&text(&stack["stack_name"])?).await?;
    }
    cloud.assert_nothing_is_left().await
}

//! Machines that have a MAC address in common.

use ironlease_sim::MachineFault;

use super::*;

const SHARED: &str = "be:3a:f2:b6:05:9f";

/// Both wait for their agents. The first has a port of the shared address, as an earlier inspection may have left.
async fn waiting_rack(fields: Value, second_has_port: bool) -> (Rack, [String; 2]) {
    let rack = Rack::manageable(embedded().machines(2), fields).await;
    let own = [0, 1].map(|index| rack.stage.sim.machine(index).mac_address);
    for (index, address) in
        [(0, SHARED), (0, &own[0])].into_iter().chain(second_has_port.then_some((1, &*own[1])))
    {
        let port = json!({"node_uuid": rack.node(index).await["uuid"], "address": address});
        rack.stage.client().post("/v1/ports", port).await.unwrap();
    }
    for index in [0, 1] {
        rack.stage.sim.set_faults(index, &[MachineFault::StallsBoot]);
        rack.ask(index, json!({"target": "inspect"})).await.is(202);
        node_when(&rack.stage, index, |node| node["step"] == "await_inventory").await;
    }
    (rack, own)
}

#[tokio::test]
async fn a_lookup_finds_the_node_that_all_of_its_addresses_fit_and_never_another_machines() {
    for second_has_port in [true, false] {
        let (rack, own) = waiting_rack(json!({"inspect_interface": "agent"}), second_has_port).await;
        for (index, mac) in own.iter().enumerate() {
            let answer = ask(rack.stage.client(), &format!("GET /v1/lookup?addresses={SHARED},{mac}")).await;
            if index == 0 || second_has_port {
                assert_eq!(answer.is(200).json()["node"]["uuid"], rack.node(index).await["uuid"]);
            } else {
                answer.is(404);
            }
        }
    }
}

#[tokio::test]
async fn an_inventory_goes_to_the_node_of_its_key_and_the_link_to_the_bmc_is_no_port() {
    let (rack, own) = waiting_rack(json!({"inspect_interface": "agent"}), false).await;
    let iso = reqwest::get(rack.stage.sim.machine(1).media.unwrap()).await.unwrap().bytes().await.unwrap();
    let iso = String::from_utf8_lossy(&iso);
    let key = iso
        .split_once("/boot/agents/")
        .unwrap()
        .1
        .split(|c: char| !c.is_ascii_alphanumeric())
        .next()
        .unwrap();
    let interfaces = json!([
        {"mac_address": SHARED},
        {"mac_address": own[1]},
        {"mac_address": "02:00:00:00:00:01", "driver": "cdc_ether"},
    ]);
    let report = json!({"inventory": {"interfaces": interfaces, "memory": {"physical_mb": 0}}});
    send(rack.stage.client(), &format!("POST /boot/agents/{key}/v1/continue_inspection"), report)
        .await
        .is(200);
    assert_ends_as(&rack.stage, 1, "manageable").await;
    let ports = rack.stage.client().list(&rack.path(1, "/ports")).await.unwrap();
    assert_eq!(column(&ports, "address"), json!([own[1]]));
    assert_eq!(rack.node(1).await["properties"]["memory_mb"], Value::Null);
    assert_eq!(rack.node(0).await["provision_state"], "inspect wait");
}

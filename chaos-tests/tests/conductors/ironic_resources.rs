//! The resources other than nodes, as Ironic 39 serves them.

use ironlease::client::Client;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_mac_address_belongs_to_one_port_however_it_is_written() {
    let stage = embedded().start().await.unwrap();
    let (client, node) = (stage.client(), create_fake(stage.client(), "one").await["uuid"].take());
    let create =
        async |address| send(client, "POST /v1/ports", json!({"address": address, "node_uuid": node})).await;
    let port = create("52:54:00:AB:CD:EF").await.is(201).json();
    assert_has(&port, json!({"address": "52:54:00:ab:cd:ef", "node_uuid": node, "pxe_enabled": true}));
    create("52:54:00:ab:cd:ef").await.is(409);
    create("52:54:00").await.is(400);
    send(client, "POST /v1/ports", json!({"address": "52:54:00:00:00:01", "node_uuid": port["uuid"]}))
        .await
        .is(400);

    let path = format!("/v1/ports/{}", text(&port["uuid"]));
    client.patch(&path, add("/address", "52:54:00:00:00:02")).await.unwrap();
    create("52:54:00:ab:cd:ef").await.is(201);
    let found = client.list("/v1/ports?address=52:54:00:00:00:02").await.unwrap();
    assert_eq!(column(&found, "uuid"), json!([port["uuid"]]));
    ask(client, &format!("DELETE {path}")).await.is(204);
    ask(client, &format!("GET {path}")).await.is(404);
}

#[tokio::test]
async fn a_node_takes_its_ports_with_it_however_many() {
    let stage = on_etcd(1).start().await.unwrap();
    let client = stage.client();
    for (node, ports) in [("kept", 0..1), ("deleted", 1..41)] {
        create_fake(client, node).await;
        for number in ports.clone() {
            let port = json!({"address": format!("52:54:00:00:00:{number:02}"), "node_ident": node, "name": format!("port-{number}")});
            client.post("/v1/ports", port).await.unwrap();
        }
        for path in [format!("/v1/nodes/{node}/ports?limit=7"), format!("/v1/ports/detail?node={node}")] {
            assert_eq!(client.list(&path).await.unwrap().len(), ports.len(), "{path}");
        }
    }
    ask(client, "DELETE /v1/nodes/deleted").await.is(204);
    assert_eq!(column(&client.list("/v1/ports").await.unwrap(), "address"), json!(["52:54:00:00:00:00"]));
}

#[tokio::test]
async fn drivers_and_conductors_list_each_other() {
    let stage = on_etcd(2).start().await.unwrap();
    let (client, hosts) = (stage.client(), json!(["conductor-1", "conductor-2"]));
    let conductors = client.list("/v1/conductors?limit=1").await.unwrap();
    assert_eq!(
        (column(&conductors, "hostname"), column(&conductors, "alive")),
        (hosts.clone(), json!([true, true]))
    );
    let drivers = column(&client.list("/v1/drivers").await.unwrap(), "name");
    assert_eq!(client.get("/v1/conductors/conductor-2").await.unwrap()["drivers"], drivers);

    let redfish = client.get("/v1/drivers/redfish").await.unwrap();
    assert_has(&redfish, json!({"hosts": hosts, "type": "dynamic", "default_deploy_interface": "ramdisk"}));
    ask(client, "GET /v1/drivers/redfish/properties").await.is(200).says("redfish_address");
    for line in ["GET /v1/drivers/nonesuch", "GET /v1/conductors/nonesuch"] {
        ask(client, line).await.is(404);
    }
}

async fn create(client: &Client, collection: &str, body: Value) -> String {
    text(&send(client, &format!("POST /v1/{collection}"), body).await.is(201).json()["uuid"]).to_owned()
}

#[tokio::test]
async fn a_node_takes_all_that_hangs_on_it_and_leaves_its_children_and_chassis() {
    let stage = embedded().start().await.unwrap();
    let client = stage.client();
    let chassis = create(client, "chassis", json!({})).await;
    let node =
        create(client, "nodes", json!({"driver": "fake-hardware", "name": "host", "chassis_uuid": chassis}))
            .await;
    let child = create(client, "nodes", json!({"driver": "fake-hardware", "parent_node": "host"})).await;
    for number in 0..7 {
        let group =
            create(client, "portgroups", json!({"node_uuid": node, "name": format!("bond{number}")})).await;
        let address = format!("52:54:00:00:00:0{number}");
        create(client, "ports", json!({"node_uuid": node, "portgroup_uuid": group, "address": address}))
            .await;
        create(
            client,
            "volume/connectors",
            json!({"node_uuid": node, "type": "mac", "connector_id": address}),
        )
        .await;
        let target =
            json!({"node_uuid": node, "volume_type": "iscsi", "volume_id": "v", "boot_index": number});
        create(client, "volume/targets", target).await;
    }
    let listed = async |path: &str| column(&client.list(path).await.unwrap(), "uuid");
    assert_eq!(
        (listed("/v1/nodes").await, listed("/v1/nodes?parent_node=host").await),
        (json!([node]), json!([child]))
    );
    send(client, "PATCH /v1/nodes/host", add("/parent_node", &*child)).await.is(400).says("ancestors");
    ask(client, &format!("DELETE /v1/chassis/{chassis}")).await.is(400).says("holds 1 node");
    ask(client, "DELETE /v1/portgroups/bond0").await.is(400).says("has ports");

    ask(client, "DELETE /v1/nodes/host").await.is(204);
    for collection in ["ports", "portgroups", "volume/connectors", "volume/targets"] {
        assert_eq!(listed(&format!("/v1/{collection}")).await, json!([]), "{collection}");
    }
    assert_eq!(listed("/v1/nodes").await, json!([child]));
    ask(client, &format!("DELETE /v1/chassis/{chassis}")).await.is(204);
}

#[tokio::test]
async fn a_vif_takes_a_port_group_before_a_port_and_never_both() {
    let stage = embedded().start().await.unwrap();
    let client = stage.client();
    let node = create(client, "nodes", json!({"driver": "fake-hardware", "name": "one"})).await;
    let group = create(client, "portgroups", json!({"node_uuid": node})).await;
    let alone = create(client, "ports", json!({"node_uuid": node, "address": "52:54:00:00:00:01"})).await;
    let bonded = json!({"node_uuid": node, "address": "52:54:00:00:00:02", "portgroup_uuid": group});
    let bonded = create(client, "ports", bonded).await;
    // With no port free the third is forgotten, as Ironic's `noop` forgets each.
    for vif in ["first", "first", "second", "third"] {
        send(client, "POST /v1/nodes/one/vifs", json!({"id": vif})).await.is(204);
    }
    for (path, info) in [
        (format!("/v1/portgroups/{group}"), json!({"tenant_vif_port_id": "first"})),
        (format!("/v1/ports/{alone}"), json!({"tenant_vif_port_id": "second"})),
        (format!("/v1/ports/{bonded}"), json!({})),
    ] {
        assert_eq!(client.patch(&path, add("/extra/edited", true)).await.unwrap()["internal_info"], info);
    }
    ask(client, "DELETE /v1/nodes/one/vifs/second").await.is(204);
    ask(client, "DELETE /v1/nodes/one/vifs/third").await.is(204);
    assert_eq!(client.get("/v1/nodes/one/vifs").await.unwrap(), json!({"vifs": [{"id": "first"}]}));

    client.patch(&format!("/v1/portgroups/{group}"), add("/physical_network", "lan")).await.unwrap();
    assert_eq!(client.get(&format!("/v1/ports/{bonded}")).await.unwrap()["physical_network"], "lan");
    send(client, &format!("PATCH /v1/ports/{alone}"), add("/portgroup_uuid", &*group))
        .await
        .is(409)
        .says("lan");
    send(client, "POST /v1/nodes/one/vifs", json!({"id": "second"})).await.is(204);
    ask(client, &format!("DELETE /v1/ports/{alone}")).await.is(204);
}

#[tokio::test]
async fn secrets_in_steps_volumes_and_rules_are_neither_shown_nor_stored_as_plain_text() {
    let stage = on_etcd(1).start().await.unwrap();
    let client = stage.client();
    let node = create(client, "nodes", json!({"driver": "fake-hardware"})).await;
    let secret = json!({"password": "hunter2"});
    let steps =
        |rank: &str| json!([{"interface": "bios", "step": "apply_configuration", "args": secret, rank: 1}]);
    let actions = json!([{"op": "set-attribute", "args": ["/driver_info/ipmi_password", "hunter2"]}]);
    for (collection, body) in [
        ("deploy_templates", json!({"name": "CUSTOM_A", "steps": steps("priority")})),
        ("runbooks", json!({"name": "wipe", "steps": steps("order")})),
        (
            "volume/targets",
            json!({"node_uuid": node, "volume_type": "iscsi", "volume_id": "v", "boot_index": 0, "properties": secret}),
        ),
        ("inspection_rules", json!({"sensitive": true, "actions": actions})),
    ] {
        let path = format!("/v1/{collection}/{}", create(client, collection, body).await);
        assert!(!ask(client, &format!("GET {path}")).await.is(200).text.contains("hunter2"), "{path}");
        if collection == "inspection_rules" {
            send(client, &format!("PATCH {path}"), add("/priority", 5)).await.is(200);
            send(client, &format!("PATCH {path}"), json!([{"op": "remove", "path": "/sensitive"}]))
                .await
                .is(400);
        }
    }
    for entry in etcd_contents(&stage).await.1 {
        assert!(!String::from_utf8_lossy(&entry.value).contains("hunter2"), "{}", entry.key);
    }
}

#[tokio::test]
async fn an_allocation_prefers_its_namesake_and_can_be_backfilled() {
    let stage = embedded().start().await.unwrap();
    let client = stage.client();
    let settle = async |node: &str, part: &str, target: &str| {
        client.put(&format!("/v1/nodes/{node}/states/{part}"), json!({"target": target})).await.unwrap();
        let is_idle =
            async || client.get(&format!("/fleet/v1/nodes/{node}")).await.unwrap()["operation"].is_null();
        until("the operation to end", is_idle).await;
    };
    for name in ["a", "b", "c", "d", "e", "f"] {
        create(client, "nodes", json!({"driver": "fake-hardware", "name": name, "resource_class": "any"}))
            .await;
        for (part, target) in [("power", "power off"), ("provision", "manage"), ("provision", "provide")] {
            settle(name, part, target).await;
        }
    }
    for name in ["e", "b", "d"] {
        let uuid = create(client, "allocations", json!({"name": name, "resource_class": "any"})).await;
        let path = format!("/v1/allocations/{name}");
        until("a node", async || client.get(&path).await.unwrap()["state"] == "active").await;
        assert_eq!(client.get(&format!("/v1/nodes/{name}")).await.unwrap()["allocation_uuid"], uuid);
    }

    send(client, "POST /v1/allocations", json!({"node": "a"})).await.is(400).says("not active");
    settle("a", "provision", "active").await;
    let backfilled = send(client, "POST /v1/allocations", json!({"node": "a"})).await.is(201).json();
    assert_has(&backfilled, json!({"state": "active", "resource_class": "any"}));
    send(client, "POST /v1/allocations", json!({"node": "a"})).await.is(409);
    client
        .patch(&format!("/v1/allocations/{}", text(&backfilled["uuid"])), add("/name", "late"))
        .await
        .unwrap();
    assert_eq!(client.get("/v1/nodes/a/allocation").await.unwrap()["name"], "late");
}

#[tokio::test]
async fn an_inspection_applies_all_rules_or_none() {
    let stage = enrolled(embedded()).await;
    let (client, path) = (stage.client(), format!("/v1/nodes/{}", stage.name(0)));
    let marks = json!([
        {"op": "set-attribute", "args": ["/extra/cpus", "{inventory[cpu][count]}"]},
        {"op": "log", "args": ["Counted {node.name}."]},
    ]);
    create(client, "inspection_rules", json!({"priority": 2, "actions": marks})).await;
    let refusing =
        create(client, "inspection_rules", json!({"actions": [{"op": "fail", "args": ["Wrong rack."]}]}))
            .await;

    stage.provision(0, "manage").await.unwrap();
    stage.provision(0, "inspect").await.unwrap();
    assert_has(
        &assert_ends_as(&stage, 0, "inspect failed").await["hint"],
        json!({"fault": "host", "code": "machine_rejected"}),
    );
    let node = client.get(&path).await.unwrap();
    assert_has(&node, json!({"extra": {}, "maintenance": false}));
    assert_says(text(&node["last_error"]), "Wrong rack.");

    ask(client, &format!("DELETE /v1/inspection_rules/{refusing}")).await.is(204);
    stage.provision(0, "inspect").await.unwrap();
    assert_ends_as(&stage, 0, "manageable").await;
    let counted =
        client.get(&format!("{path}/inventory")).await.unwrap()["inventory"]["cpu"]["count"].to_string();
    assert_eq!(client.get(&path).await.unwrap()["extra"], json!({"cpus": counted}));
    ask(client, &format!("GET {path}/history"))
        .await
        .says(&format!("Counted {}.", stage.name(0)))
        .says("ERROR");
}

//! Ports, drivers and conductors, as Ironic 39 serves them.

use serde_json::json;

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

use ironlease_sim::OpenIpmi;
use serde_json::json;

use crate::support::{ask, assert_has, embedded, send, until};

#[tokio::test]
async fn a_conductor_controls_a_machine_through_openipmis_bmc() {
    let directory = tempfile::tempdir().unwrap();
    let bmc = OpenIpmi::start(directory.path(), None).await.unwrap();
    let stage = embedded().start().await.unwrap();
    let client = stage.client();
    let node = json!({"name": "old", "driver": "ipmi", "driver_info": bmc.driver_info()});
    assert_eq!(client.post("/v1/nodes", node).await.unwrap()["driver_info"]["ipmi_password"], "******");

    for (route, target, power) in [
        ("provision", "manage", "power off"),
        ("power", "power on", "power on"),
        ("power", "rebooting", "power on"),
        ("power", "soft power off", "power off"),
    ] {
        send(client, &format!("PUT /v1/nodes/old/states/{route}"), json!({"target": target})).await.is(202);
        until(target, async || client.get("/fleet/v1/nodes/old").await.unwrap()["operation"].is_null()).await;
        let expected = json!({"provision_state": "manageable", "power_state": power, "last_error": null});
        assert_has(&client.get("/v1/nodes/old").await.unwrap(), expected);
    }
    send(client, "PUT /v1/nodes/old/management/boot_device", json!({"boot_device": "pxe"})).await.is(204);
    assert_eq!(ask(client, "GET /v1/nodes/old/management/boot_device").await.json()["boot_device"], "pxe");
    assert_eq!(bmc.changes(), ["power 1", "power 0", "power 1", "shutdown 1", "boot pxe"]);
}

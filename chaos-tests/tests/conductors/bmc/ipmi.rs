use ironlease_test_backends::OpenIpmi;
use serde_json::json;

use crate::support::*;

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

#[tokio::test]
async fn neither_a_right_nor_a_wrong_password_is_answered_or_logged() {
    let directory = tempfile::tempdir().unwrap();
    let bmc = OpenIpmi::start(directory.path(), None).await.unwrap();
    let plan = embedded().set("log-level", "debug").set("timeouts-bmc-retry", "200ms");
    let stage = plan.start().await.unwrap();
    let (client, mut info, mut shown) = (stage.client(), bmc.driver_info(), String::new());
    let right = text(&info["ipmi_password"]).to_owned();
    for (name, password, state) in [("right", &*right, "manageable"), ("wrong", "hunter2", "enroll")] {
        info["ipmi_password"] = password.into();
        client.post("/v1/nodes", json!({"name": name, "driver": "ipmi", "driver_info": info})).await.unwrap();
        client.put(&format!("/v1/nodes/{name}/states/provision"), json!({"target": "manage"})).await.unwrap();
        let node = async || client.get(&format!("/fleet/v1/nodes/{name}")).await.unwrap();
        until(name, async || node().await["operation"].is_null()).await;
        assert_eq!(node().await["provision_state"], state);
        for below in ["", "/validate", "/management/boot_device", "/history?detail=true"] {
            shown += &ask(client, &format!("GET /v1/nodes/{name}{below}")).await.text;
        }
        shown += &ask(client, "GET /fleet/v1/nodes").await.text;
        client.delete(&format!("/v1/nodes/{name}")).await.unwrap();
    }
    for path in ["/fleet/v1/hints", "/metrics"] {
        shown += &ask(client, &format!("GET {path}")).await.is(200).text;
    }
    shown += &stage.conductors[0].log();
    assert_says(&shown, "DEBUG");
    assert_eq!(shown.lines().find(|line| line.contains(&right) || line.contains("hunter2")), None);
}

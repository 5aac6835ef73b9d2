use ironlease_sim::{CommandKind, MachineFault};
use serde_json::{Value, json};

use crate::support::*;

const NODE: &str = "/v1/nodes/sim-0000";

#[tokio::test]
async fn a_redfish_machine_is_managed_through_ironics_routes() {
    let stage = enrolled(embedded().machines(1)).await;
    let client = stage.client();
    let get = async |path: &str| ask(client, &format!("GET {NODE}/{path}")).await.is(200).json();
    let put = async |path: &str, body| send(client, &format!("PUT {NODE}/{path}"), body).await;

    assert_has(
        &get("management/indicators").await["indicators"][0],
        json!({"name": "1@chassis", "states": ["off", "on"]}),
    );
    put("management/indicators/1@chassis", json!({"state": "on"})).await.is(204);
    assert_eq!(get("management/indicators/1@chassis").await, json!({"state": "on"}));
    put("management/indicators/2@chassis", json!({"state": "on"})).await.is(400).says("no indicator");
    put("management/inject_nmi", json!({})).await.is(204);
    assert_eq!(stage.sim.machine(0).commands.last().unwrap().what, CommandKind::InjectNmi);
    put("states/secure_boot", json!({"target": true})).await.is(202);
    assert_ends_as(&stage, 0, "available").await;
    assert_eq!(get("states").await["secure_boot"], true);
    put("states/console", json!({"enabled": true})).await.is(400).says("does not support console");

    let image = stage.image("good.iso");
    send(client, &format!("POST {NODE}/vmedia"), json!({"device_type": "cdrom", "image_url": image}))
        .await
        .is(204);
    assert_ends_as(&stage, 0, "available").await;
    assert_eq!(
        get("vmedia").await[1],
        json!({"media_types": ["CD", "DVD"], "inserted": true, "image": image})
    );
    ask(client, &format!("DELETE {NODE}/vmedia?device_types=cdrom")).await.is(204);
    assert_ends_as(&stage, 0, "available").await;
    assert_eq!(stage.sim.machine(0).media, None);

    assert_eq!(get("bios").await["bios"].as_array().unwrap().len(), 4);
    assert_has(&get("bios/BootRetries").await["BootRetries"], json!({"value": "3", "upper_bound": 9}));
    ask(client, &format!("GET {NODE}/bios/Nothing")).await.is(404);
    let firmware = get("firmware").await;
    assert_eq!(
        column(firmware["firmware"].as_array().unwrap(), "component"),
        json!(["bios", "bmc", "nic:1"])
    );

    stage.sim.set_faults(0, &[MachineFault::Dead]);
    ask(client, &format!("GET {NODE}/firmware")).await.is(502);
}

#[tokio::test]
async fn what_a_driver_cannot_do_is_refused() {
    let stage = embedded().start().await.unwrap();
    let client = stage.client();
    create_fake(client, "fake").await;
    client.post("/v1/nodes", json!({"name": "old", "driver": "ipmi"})).await.unwrap();
    let medium = json!({"device_type": "cdrom", "image_url": "http://files.test/a.iso"});
    for node in ["fake", "old"] {
        for (method, path, body) in [
            ("PUT", "states/secure_boot", json!({"target": true})),
            ("PUT", "management/indicators/led@system", json!({"state": "on"})),
            ("POST", "vmedia", medium.clone()),
            ("GET", "vmedia", Value::Null),
            ("DELETE", "vmedia", Value::Null),
        ] {
            send(client, &format!("{method} /v1/nodes/{node}/{path}"), body)
                .await
                .is(400)
                .says("does not support");
        }
        assert_eq!(ask(client, &format!("GET /v1/nodes/{node}/bios")).await.json(), json!({"bios": []}));
    }
    let validation = ask(client, "GET /v1/nodes/validate?node=old").await.is(200).json();
    assert_says(text(&validation["power"]["reason"]), "ipmi_address");
    ask(client, "POST /v1/nodes/old/vendor_passthru?method=send_raw").await.is(400).says("No handler");

    assert!(ask(client, "GET /drivers/ipmi/properties").await.is(200).json()["ipmi_address"].is_string());
    let method = "POST /v1/nodes/fake/vendor_passthru?method=third_method_sync";
    assert_eq!(send(client, method, json!({"bar": "meow"})).await.is(200).json(), true);
    send(client, "PUT /v1/nodes/fake/states/console", json!({"enabled": "true"})).await.is(202);
    assert_eq!(ask(client, "GET /v1/nodes/fake/states/console").await.json()["console_enabled"], true);
}

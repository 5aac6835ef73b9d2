use serde_json::json;

use crate::clients::Emulator;
use crate::support::*;

/// Its fake machine has no processors, BIOS settings or tasks.
#[tokio::test]
async fn sushys_emulator_is_inspected_and_managed() {
    let stage = embedded().start().await.unwrap();
    let (client, emulator) = (stage.client(), Emulator::start(&stage).await);
    let node = json!({"name": stage.name(0), "driver": "idrac", "driver_info": {"redfish_address": emulator.bmc.url()}});
    let path = format!("/v1/nodes/{}", text(&client.post("/v1/nodes", node).await.unwrap()["uuid"]));
    let get = async |rest: &str| ask(client, &format!("GET {path}/{rest}")).await.is(200).json();
    let systems = emulator.bmc.get("/redfish/v1/Systems").await.unwrap();
    let system_path = text(&systems["Members"][0]["@odata.id"]);
    let shown = async |rest: &str| emulator.bmc.get(&format!("{system_path}{rest}")).await.unwrap();
    let settles = async || assert_has(&assert_ends_as(&stage, 0, "manageable").await, json!({"hint": null}));

    for verb in ["manage", "inspect"] {
        stage.provision(0, verb).await.unwrap();
        settles().await;
    }
    let mac = get("ports").await["ports"][0]["address"].take();
    assert_eq!(shown(&format!("/EthernetInterfaces/{}", text(&mac))).await["MACAddress"], mac);

    let light = format!("management/indicators/{}@system", text(&shown("").await["UUID"]));
    send(client, &format!("PUT {path}/{light}"), json!({"state": "blinking"})).await.is(204);
    assert_eq!(shown("").await["IndicatorLED"], "Blinking");
    assert_eq!(get(&light).await["state"], "blinking");

    send(client, &format!("PUT {path}/states/secure_boot"), json!({"target": true})).await.is(202);
    settles().await;
    assert_eq!(shown("/SecureBoot").await["SecureBootEnable"], true);

    let medium = json!({"device_type": "cdrom", "image_url": stage.image("good.iso")});
    send(client, &format!("POST {path}/vmedia"), medium).await.is(204);
    settles().await;
    assert_eq!(shown("/VirtualMedia/Cd").await["Inserted"], true);
    ask(client, &format!("DELETE {path}/vmedia")).await.is(204);
    settles().await;
    assert_eq!(shown("/VirtualMedia/Cd").await["Inserted"], false);
}

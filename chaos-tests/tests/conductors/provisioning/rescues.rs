use ironlease_types::hardware::BootDevice;

use super::networks::static_network;
use super::*;

fn rescue(password: &str) -> Value {
    json!({"target": "rescue", "rescue_password": password})
}

#[tokio::test]
async fn a_rescue_gives_a_login_at_the_tenants_address_and_leaves_the_disk() {
    let rack = Rack::manageable(embedded().machines(1), json!({"rescue_interface": "agent"})).await;
    let (machine, mac) = (rack.agents.machine(0), rack.stage.sim.machine(0).mac_address);
    rack.run(0, json!({"target": "provide"}), "available").await;
    rack.choose(0, "good.img", json!({})).await;
    let drive = json!({"network_data": static_network(&mac)});
    rack.run(0, json!({"target": "deploy", "configdrive": drive}), "active").await;
    let disk = std::fs::read(machine.path(DISK)).unwrap();

    for password in ["hunter2", "the first was forgotten"] {
        rack.run(0, rescue(password), "rescue").await;
        let login = machine.take_login().unwrap();
        assert!(bcrypt::verify(password, &login.password_hash).unwrap());
        assert_eq!(login.network.unwrap().to_string(), format!("card={mac},ip=10.0.0.5/24"));
    }
    rack.run(0, json!({"target": "unrescue"}), "active").await;
    assert_eq!(rack.stage.sim.machine(0).booted_from, Some(BootDevice::Disk));
    assert!(std::fs::read(machine.path(DISK)).unwrap() == disk);
}

#[tokio::test]
async fn a_tenants_network_that_names_no_card_of_the_machine_is_not_taken_on() {
    let rack = Rack::manageable(embedded().machines(1), json!({"rescue_interface": "agent"})).await;
    let port =
        json!({"node_uuid": rack.node(0).await["uuid"], "address": rack.stage.sim.machine(0).mac_address});
    rack.stage.client().post("/v1/ports", port).await.unwrap();
    rack.set("/instance_info/configdrive", json!({"network_data": static_network("02:00:00:00:00:99")}))
        .await;
    rack.run(0, json!({"target": "adopt"}), "active").await;
    rack.run(0, rescue("hunter2"), "rescue").await;
    assert_eq!(rack.agents.machine(0).take_login().unwrap().network, None);
}

#[tokio::test]
async fn a_rescue_that_cannot_work_is_refused_and_the_node_stays_active() {
    let fields = json!({"rescue_interface": "agent", "boot_interface": "ipxe"});
    let rack = Rack::manageable(embedded().machines(1), fields).await;
    let (client, mac) = (rack.stage.client(), rack.stage.sim.machine(0).mac_address);
    rack.run(0, json!({"target": "adopt"}), "active").await;

    rack.ask(0, json!({"target": "rescue"})).await.is(400).says("rescue_password");
    for password in [" ", "two\nlines", &"x".repeat(73)] {
        rack.ask(0, rescue(password)).await.is(400).says("at most 72 bytes");
    }
    rack.ask(0, rescue("hunter2")).await.is(400).says("has no port");
    client.post("/v1/ports", json!({"node_uuid": rack.node(0).await["uuid"], "address": mac})).await.unwrap();
    let mut data = static_network(&mac);
    data["networks"][0]["link"] = "absent".into();
    rack.set("/network_data", data).await;
    rack.ask(0, rescue("hunter2")).await.is(400).says("networks[0].link");
    rack.forget_agent_image().await;
    rack.ask(0, rescue("hunter2")).await.is(400).says("agent.iso");
    assert_has(&rack.node(0).await, json!({"provision_state": "active"}));
}

#[tokio::test]
async fn a_rescue_whose_image_is_gone_fails_before_the_reboot() {
    let rack = Rack::manageable(embedded().machines(1), json!({"rescue_interface": "agent"})).await;
    rack.run(0, json!({"target": "provide"}), "available").await;
    rack.deploy(0, "good.img", json!({}), "active").await;
    let boots = rack.stage.sim.machine(0).boots;
    rack.set("/driver_info/rescue_iso", rack.stage.image("absent")).await;
    let node = rack.run(0, rescue("hunter2"), "rescue failed").await;
    assert_has(&node["hint"], json!({"fault": "service", "code": "agent_image_missing"}));
    assert_eq!(rack.stage.sim.machine(0).boots, boots);
    rack.run(0, json!({"target": "unrescue"}), "active").await;
    assert_eq!(rack.stage.sim.machine(0).boots, boots);
}

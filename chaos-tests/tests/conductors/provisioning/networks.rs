//! How a node's `network_data` gets to its agent.

use ironlease_sim::MachineFault;

use super::*;

pub fn static_network(mac: &str) -> Value {
    let network = json!({
        "id": "n", "network_id": "n", "type": "ipv4", "link": "c", "ip_address": "10.0.0.5", "netmask": "255.255.255.0",
    });
    json!({"links": [{"id": "c", "type": "phy", "ethernet_mac_address": mac}], "networks": [network], "services": []})
}

impl Rack {
    /// Of one machine that has a port and a static address. Returns the port's address too.
    async fn with_network_data(plan: Plan, boot: &str) -> (Self, String) {
        let rack = Self::manageable(plan.machines(1), json!({"boot_interface": boot})).await;
        let mac = rack.stage.sim.machine(0).mac_address;
        let port = json!({"node_uuid": rack.node(0).await["uuid"], "address": mac});
        rack.stage.client().post("/v1/ports", port).await.unwrap();
        rack.set("/network_data", static_network(&mac)).await;
        (rack, mac)
    }

    async fn use_other_agent(&self) {
        self.set("/driver_info/deploy_iso", self.stage.image("other-agent.iso")).await;
        self.set("/driver_info/deploy_ramdisk", self.stage.image("other-agent.initramfs")).await;
    }

    async fn release(&self) {
        assert_eq!(self.node(0).await["maintenance"], true);
        self.stage.client().delete("/v1/nodes/sim-0000/maintenance").await.unwrap();
    }

    /// Cleaning fails as the node's, and the machine is sent no command.
    async fn assert_refuses(&self, words: &str) {
        let commands = self.stage.sim.machine(0).commands.len();
        let node = self.run(0, json!({"target": "provide"}), "clean failed").await;
        assert_has(&node["hint"], json!({"fault": "host", "code": "properties_invalid"}));
        assert_says(text(&node["hint"]["message"]), words);
        assert_eq!(self.stage.sim.machine(0).commands.len(), commands);
        self.release().await;
        self.run(0, json!({"target": "manage"}), "manageable").await;
    }
}

#[tokio::test]
async fn our_agent_is_told_however_it_boots_and_needs_no_second_drive() {
    for boot in ["redfish-virtual-media", "ipxe"] {
        let (rack, mac) = Rack::with_network_data(embedded(), boot).await;
        rack.stage.sim.set_faults(0, &[MachineFault::NoUsbDrive]);
        rack.run(0, json!({"target": "provide"}), "available").await;
        assert_eq!(
            rack.agents.machine(0).network().to_string(),
            format!("card={mac},ip=10.0.0.5/24"),
            "{boot}"
        );
    }
}

#[tokio::test]
async fn what_our_agent_could_not_use_is_refused_before_the_machine_is_touched() {
    let (rack, mac) = Rack::with_network_data(embedded(), "redfish-virtual-media").await;
    let route =
        |to: u8| json!({"network": format!("10.{to}.0.0"), "netmask": "255.255.0.0", "gateway": "10.0.0.1"});
    for (path, value, words) in [
        ("networks/0/link", json!("absent"), "network_data.networks[0].link names no link"),
        ("links/0/ethernet_mac_address", json!("02:00:00:00:00:99"), "one of the node's ports"),
        ("networks/0/routes", (1..60).map(route).collect(), "bytes too long"),
    ] {
        rack.set("/network_data", static_network(&mac)).await;
        rack.set(&format!("/network_data/{path}"), value).await;
        rack.assert_refuses(words).await;
    }
}

#[tokio::test]
async fn a_network_with_no_way_to_a_conductor_is_refused() {
    // Nothing is sent to this name: it is only looked for in the network.
    let plan = embedded().set("public-url", "http://conductor.invalid:6385");
    let (rack, _) = Rack::with_network_data(plan, "ipxe").await;
    rack.assert_refuses("no way to http://conductor.invalid:6385").await;

    // The agent asks for an address on a card that is not named.
    let port = json!({"node_uuid": rack.node(0).await["uuid"], "address": "02:00:00:00:00:98"});
    rack.stage.client().post("/v1/ports", port).await.unwrap();
    rack.stage.sim.set_faults(0, &[MachineFault::StallsBoot]);
    rack.ask(0, json!({"target": "provide"})).await.is(202);
    rack.reaches(0, "clean wait").await;
}

#[tokio::test]
async fn another_agent_gets_a_config_drive_if_the_bmc_has_room_for_one() {
    let (rack, _) = Rack::with_network_data(embedded(), "redfish-virtual-media").await;
    rack.use_other_agent().await;
    rack.stage.sim.set_faults(0, &[MachineFault::NoUsbDrive]);
    rack.assert_refuses("unless the agent is ironlease-agent").await;

    rack.stage.sim.set_faults(0, &[MachineFault::StallsBoot]);
    rack.ask(0, json!({"target": "provide"})).await.is(202);
    rack.reaches(0, "clean wait").await;
    assert_says(&rack.stage.sim.machine(0).config_drive.unwrap(), "config_drive.img");
    rack.stage.sim.set_faults(0, &[]);
    assert_ends_as(&rack.stage, 0, "available").await;
}

#[tokio::test]
async fn another_agent_that_boots_from_the_network_can_have_only_dhcp() {
    let (rack, _) = Rack::with_network_data(embedded(), "ipxe").await;
    rack.use_other_agent().await;
    rack.assert_refuses("only ironlease-agent").await;
    rack.set("/network_data/networks/0/type", "ipv4_dhcp").await;
    rack.run(0, json!({"target": "provide"}), "available").await;
}

#[tokio::test]
async fn a_refusal_leaves_a_tenant_running() {
    let (rack, mac) = Rack::with_network_data(embedded(), "redfish-virtual-media").await;
    rack.run(0, json!({"target": "provide"}), "available").await;
    rack.deploy(0, "good.img", json!({}), "active").await;
    let commands = rack.stage.sim.machine(0).commands;
    rack.set("/network_data/links/0/ethernet_mac_address", "02:00:00:00:00:99").await;
    let node = rack.run(0, json!({"target": "rebuild"}), "deploy failed").await;
    assert_has(&node["hint"], json!({"fault": "host", "code": "properties_invalid"}));

    rack.release().await;
    rack.set("/network_data", static_network(&mac)).await;
    rack.use_other_agent().await;
    rack.stage.sim.set_faults(0, &[MachineFault::NoUsbDrive]);
    let node = rack.run(0, json!({"target": "rebuild"}), "deploy failed").await;
    assert_has(&node["hint"], json!({"fault": "host", "code": "properties_invalid"}));
    assert_eq!(rack.stage.sim.machine(0).commands, commands);
}

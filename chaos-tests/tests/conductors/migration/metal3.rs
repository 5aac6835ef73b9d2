//! The requests of Metal3's baremetal-operator (`pkg/provisioner/ironic`, August 2026) for a host at an
//! `idrac-virtualmedia://` address. They are sent as plain HTTP: neither it nor gophercloud runs here.

use ironlease::local::Stage;
use ironlease_sim::{Agents, CommandKind};
use ironlease_types::hardware::Power;
use reqwest::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::*;

/// The highest that it chooses.
const VERSION: &str = "1.110";
const NAME: &str = "metal3~worker-0";
const HOST_UID: &str = "27720611-e5d1-45d3-ba3a-222dcfaa4ca2";

struct Operator<'a> {
    stage: &'a Stage,
    /// The node's path.
    node: String,
}

impl Operator<'_> {
    /// gophercloud takes any other status than the one that it expects for an error.
    async fn send(&self, method: Method, path: &str, body: Value, status: u16) -> Value {
        let request = self
            .stage
            .client()
            .request(method, path)
            .header("OpenStack-API-Version", format!("baremetal {VERSION}"));
        let answer = Answer::to(if body.is_null() { request } else { request.json(&body) }).await.is(status);
        serde_json::from_str(&answer.text).unwrap_or_default()
    }

    async fn get(&self, path: &str) -> Value {
        self.send(Method::GET, path, Value::Null, 200).await
    }

    /// Its updater adds each value that differs, by its path.
    async fn update(&self, values: Value) {
        let patch = values
            .as_object()
            .unwrap()
            .iter()
            .map(|(path, value)| json!({"op": "add", "path": path, "value": value}));
        self.send(Method::PATCH, &self.node, patch.collect(), 200).await;
    }

    async fn change(&self, what: &str, request: Value, state: &str) -> Value {
        self.send(Method::PUT, &format!("{}/states/{what}", self.node), request, 202).await;
        let is_idle =
            |node: Value| node["target_provision_state"].is_null() && node["target_power_state"].is_null();
        until(state, async || is_idle(self.get(&self.node).await)).await;
        let node = self.get(&self.node).await;
        assert_has(&node, json!({"provision_state": state, "last_error": null, "maintenance": false}));
        node
    }

    async fn register(stage: &Stage, disable_power_off: bool) -> Operator<'_> {
        let mut operator = Operator { stage, node: String::new() };
        assert!(operator.get("/v1/").await["version"]["version"].is_string());
        assert!(!operator.get("/v1/drivers").await["drivers"].as_array().unwrap().is_empty());
        operator.send(Method::GET, &format!("/v1/nodes/{NAME}"), Value::Null, 404).await;
        let boot_mac = stage.sim.machine(0).mac_address;
        let ports = format!("/v1/ports?fields=node_uuid%2Cuuid%2Caddress&address={boot_mac}");
        assert_eq!(operator.get(&ports).await["ports"], json!([]));
        let mut driver_info = stage.sim.driver_info(&stage.sim_url, 0);
        driver_info.remove("redfish_boot_progress");
        driver_info.insert("redfish_verify_ca".into(), false.into());
        let node = json!({
            "name": NAME, "driver": "idrac", "driver_info": driver_info, "disable_power_off": disable_power_off,
            "bios_interface": "idrac-redfish", "boot_interface": "idrac-redfish-virtual-media", "firmware_interface": "redfish",
            "inspect_interface": "agent", "management_interface": "idrac-redfish", "power_interface": "idrac-redfish",
            "raid_interface": "idrac-redfish", "vendor_interface": "idrac-redfish",
            "properties": {"capabilities": "boot_mode:uefi", "cpu_arch": "x86_64"},
        });
        let uuid = operator.send(Method::POST, "/v1/nodes", node, 201).await["uuid"].take();
        operator.node = format!("/v1/nodes/{}", text(&uuid));
        operator.get(&format!("/v1/ports?fields=node_uuid%2Cuuid%2Caddress&node_uuid={}", text(&uuid))).await;
        operator
            .send(
                Method::POST,
                "/v1/ports",
                json!({"node_uuid": uuid, "address": boot_mac, "pxe_enabled": true}),
                201,
            )
            .await;
        let network_data = json!({
            "links": [{"id": "eth0", "type": "phy", "ethernet_mac_address": boot_mac}],
            "networks": [{"id": "provisioning", "type": "ipv4_dhcp", "link": "eth0", "network_id": "provisioning"}],
            "services": [],
        });
        operator.update(json!({"/network_data": network_data})).await;
        operator.change("provision", json!({"target": "manage"}), "manageable").await;
        operator
            .update(json!({"/driver_info/deploy_iso": stage.image("agent.iso"), "/automated_clean": true}))
            .await;
        operator
    }

    async fn inspect(&self) {
        let inventory = format!("{}/inventory", self.node);
        self.send(Method::GET, &inventory, Value::Null, 404).await;
        self.change("provision", json!({"target": "inspect"}), "manageable").await;
        let found = self.get(&inventory).await;
        // What it makes a host's hardware details of.
        for number in ["/inventory/memory/physical_mb", "/inventory/cpu/count", "/inventory/disks/0/size"] {
            assert!(found.pointer(number).and_then(Value::as_u64) > Some(0), "{number} of {found}");
        }
        let interface = text(&found["inventory"]["interfaces"][0]["name"]);
        assert!(found["plugin_data"]["all_interfaces"][interface]["pxe_enabled"].is_boolean(), "{found}");
        assert!(self.get(&format!("{}/bios?detail=true", self.node)).await["bios"].is_array());
        assert!(self.get(&format!("{}/firmware", self.node)).await["firmware"].is_array());
    }

    async fn provision(&self, image: &[u8]) {
        self.change("provision", json!({"target": "provide"}), "available").await;
        self.update(json!({
            "/instance_uuid": HOST_UID,
            "/instance_info/capabilities": {},
            "/instance_info/root_device": {"name": "s== /dev/sda"},
            "/instance_info/image_source": self.stage.image("good.img"),
            "/instance_info/image_disk_format": "raw",
            "/instance_info/image_os_hash_algo": "sha256",
            "/instance_info/image_os_hash_value": hex::encode(Sha256::digest(image)),
            "/driver_info/force_persistent_boot_device": "Default",
        }))
        .await;
        let validation = self.get(&format!("{}/validate", self.node)).await;
        assert_eq!(
            [&validation["boot"]["result"], &validation["deploy"]["result"]],
            [true, true],
            "{validation}"
        );
        let meta_data = json!({"uuid": HOST_UID, "metal3-namespace": "metal3", "metal3-name": "worker-0", "name": "worker-0"});
        let configdrive = json!({"meta_data": meta_data, "user_data": "#cloud-config\n"});
        self.change("provision", json!({"target": "active", "configdrive": configdrive}), "active").await;
    }
}

async fn follow_a_hosts_life(disable_power_off: bool) -> Vec<CommandKind> {
    let stage = embedded().machines(1).start().await.unwrap();
    let _agents = Agents::start(&stage.sim, &stage.files.path().join("disks")).unwrap();
    let client = ironlease::client::Client::new(&stage.sim_url).unwrap();
    let image =
        client.send(client.request(Method::GET, "/images/good.img")).await.unwrap().bytes().await.unwrap();
    let operator = Operator::register(&stage, disable_power_off).await;
    operator.inspect().await;
    operator.provision(&image).await;
    let machine = stage.sim.machine(0);
    assert_eq!((machine.power, machine.media), (Power::On, None));

    // A reboot annotation.
    let target = if disable_power_off { "soft rebooting" } else { "soft power off" };
    let node = operator.change("power", json!({"target": target, "timeout": 180}), "active").await;
    assert_eq!(node["power_state"], if disable_power_off { "power on" } else { "power off" });

    let node = operator.change("provision", json!({"target": "deleted"}), "available").await;
    assert_has(&node, json!({"instance_uuid": null, "instance_info": {}}));
    operator.send(Method::DELETE, &operator.node, Value::Null, 204).await;
    operator.send(Method::GET, &operator.node, Value::Null, 404).await;
    stage.sim.machine(0).commands.into_iter().map(|command| command.what).collect()
}

#[tokio::test]
async fn a_host_is_registered_inspected_provisioned_and_deprovisioned() {
    assert!(follow_a_hosts_life(false).await.contains(&CommandKind::PowerOff));
}

#[tokio::test]
async fn a_host_with_disable_power_off_is_never_powered_off() {
    let commands = follow_a_hosts_life(true).await;
    assert!(
        ![CommandKind::PowerOff, CommandKind::SoftPowerOff].iter().any(|off| commands.contains(off)),
        "{commands:?}"
    );
}

//! From a blank machine to a running system and back, with the agent on simulated machines.

mod boot_checks;
mod disks;
mod evidence;
mod fast_track;
mod lifecycle;
mod networks;
mod rescues;
mod shared_addresses;
mod sources;
mod steps;
mod strangers;
mod takeovers;
mod tokens;

use std::os::unix::fs::FileExt;

use ironlease::local::{Plan, Stage};
use ironlease_sim::Agents;
use serde_json::{Value, json};

use crate::support::*;

const DISK: &str = "/dev/sda";

struct Rack {
    stage: Stage,
    agents: Agents,
}

impl Rack {
    /// With a manageable node for each machine. `fields` are added to each.
    async fn manageable(plan: Plan, fields: Value) -> Self {
        let stage = plan.start().await.unwrap();
        let agents = Agents::start(&stage.sim, &stage.files.path().join("disks")).unwrap();
        agents.set_boot_server(stage.client().url());
        let rack = Self { stage, agents };
        for index in 0..rack.stage.sim.machine_count() {
            let stage = &rack.stage;
            let mut node = json!({
                "name": stage.name(index),
                "driver": "redfish",
                "driver_info": stage.sim.driver_info(&stage.sim_url, index),
                "resource_class": "sim",
            });
            for (key, file) in
                [("iso", "agent.iso"), ("kernel", "agent.kernel"), ("ramdisk", "agent.initramfs")]
            {
                node["driver_info"][format!("deploy_{key}")] = stage.image(file).into();
            }
            node.as_object_mut().unwrap().extend(fields.as_object().cloned().unwrap_or_default());
            stage.client().post("/v1/nodes", node).await.unwrap();
            rack.run(index, json!({"target": "manage"}), "manageable").await;
        }
        rack
    }

    async fn available(plan: Plan) -> Self {
        let rack = Self::manageable(plan, Value::Null).await;
        for index in 0..rack.stage.sim.machine_count() {
            rack.run(index, json!({"target": "provide"}), "available").await;
        }
        rack
    }

    fn path(&self, index: usize, below: &str) -> String {
        format!("/v1/nodes/{}{below}", self.stage.name(index))
    }

    async fn node(&self, index: usize) -> Value {
        self.stage.client().get(&self.path(index, "")).await.unwrap()
    }

    async fn ask(&self, index: usize, verb: Value) -> Answer {
        send(self.stage.client(), &format!("PUT {}", self.path(index, "/states/provision")), verb).await
    }

    /// Returns the node as `/fleet/v1` shows it.
    async fn run(&self, index: usize, verb: Value, ends_as: &str) -> Value {
        self.ask(index, verb).await.is(202);
        assert_ends_as(&self.stage, index, ends_as).await
    }

    async fn reaches(&self, index: usize, state: &str) {
        node_when(&self.stage, index, |node| node["provision_state"] == state).await;
    }

    /// `info` is the rest of its `instance_info`.
    async fn choose(&self, index: usize, image: &str, mut info: Value) {
        info["image_source"] = self.stage.image(image).into();
        self.stage.client().patch(&self.path(index, ""), add("/instance_info", info)).await.unwrap();
    }

    async fn deploy(&self, index: usize, image: &str, info: Value, ends_as: &str) -> Value {
        self.choose(index, image, info).await;
        self.run(index, json!({"target": "deploy"}), ends_as).await
    }

    async fn set(&self, field: &str, value: impl Into<Value>) {
        self.stage.client().patch(&self.path(0, ""), add(field, value)).await.unwrap();
    }

    async fn forget_agent_image(&self) {
        let bare = self.stage.sim.driver_info(&self.stage.sim_url, 0);
        self.stage.client().patch(&self.path(0, ""), add("/driver_info", bare)).await.unwrap();
    }

    /// Of one server that runs `good.img`. Returns its path.
    async fn create_stack(&self) -> String {
        let client = self.stage.client();
        client
            .post("/fleet/v1/images", json!({"name": "system", "url": self.stage.image("good.img")}))
            .await
            .unwrap();
        let made = client
            .post("/heat/v1/p/stacks", json!({"stack_name": "s", "template": one_server("system")}))
            .await
            .unwrap();
        let stack = format!("/heat/v1/p/stacks/s/{}", text(&made["stack"]["id"]));
        self.stack_ends_as(&stack, "CREATE_COMPLETE").await;
        stack
    }

    async fn stack_ends_as(&self, stack: &str, status: &str) {
        let shown = async || self.stage.client().get(stack).await.unwrap()["stack"].clone();
        until(status, async || !text(&shown().await["stack_status"]).ends_with("IN_PROGRESS")).await;
        assert_has(&shown().await, json!({"stack_status": status}));
    }

    fn disk(&self, index: usize) -> std::fs::File {
        std::fs::File::options().read(true).write(true).open(self.agents.machine(index).path(DISK)).unwrap()
    }

    /// What the root partition starts with: at first, the name of its image.
    fn system(&self, index: usize) -> String {
        self.agents.machine(index).payload().unwrap()
    }

    fn change_system(&self, index: usize, text: &str) {
        self.agents.machine(index).set_payload(text).unwrap();
    }

    fn is_blank(&self, index: usize) -> bool {
        let content = std::fs::read(self.agents.machine(index).path(DISK)).unwrap();
        content == vec![0; content.len()]
    }

    fn config_drive(&self, index: usize) -> ironlease_drivers::config_drive::ConfigDrive {
        ironlease_drivers::config_drive::read(
            &self.agents.machine(index).config_drive(DISK).unwrap().unwrap(),
        )
        .unwrap()
    }
}

fn step(name: &str) -> Value {
    json!({"interface": "deploy", "step": name})
}

fn one_server(image: &str) -> Value {
    let server = json!({"type": "OS::Nova::Server", "properties": {"image": image, "flavor": "sim"}});
    json!({"heat_template_version": "2021-04-16", "resources": {"server": server}})
}

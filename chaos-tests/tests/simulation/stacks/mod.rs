//! Stacks on the paused clock: crashes at every commit, a failing image store, rollbacks, and random
//! sequences of operations.

mod addresses;
mod fabric;
mod hidden;
mod leaks;
mod properties;
mod rolling;
mod sequences;
mod server_groups;
mod tenants;
mod updates;

use std::collections::BTreeSet;
use std::time::Duration;

use ironlease_chaos_tests::simulation::{Scenario, Simulation};
use serde_json::{Value, json};

const STACK: &str = "/heat/v1/tenant/stacks/app";

/// Less simulated waiting is fewer renewals and polls to run.
fn brisk(seed: u64, machines: usize) -> Scenario {
    let mut scenario =
        Scenario { conductors: 2, poll_interval: Duration::ZERO, ..Scenario::new(seed, machines) };
    (scenario.sim.power_delay, scenario.sim.boot_delay) =
        (Duration::from_millis(100), Duration::from_millis(100));
    scenario.timeouts.bmc_retry = Duration::from_secs(1);
    scenario
}

/// A port and a server for each of `servers`, given as (name, image, user data).
fn template(servers: &[(&str, &str, &str)]) -> Value {
    let mut resources = json!({"password": {"type": "OS::Heat::RandomString"}});
    for (name, image, user_data) in servers {
        let port = format!("{name}_port");
        resources[name] = json!({
            "type": "OS::Nova::Server",
            "properties": {"image": image, "flavor": "sim", "user_data": user_data, "networks": [{"port": {"get_resource": port}}]},
        });
        resources[port] = json!({"type": "OS::Neutron::Port", "properties": {"network": "private"}});
    }
    json!({"heat_template_version": "2021-04-16", "resources": resources})
}

/// The body for a stack of these resources.
fn of(resources: Value) -> Value {
    json!({"template": {"heat_template_version": "2021-04-16", "resources": resources}})
}

fn server(mut properties: Value) -> Value {
    for (key, usual) in [("image", "good"), ("flavor", "sim")] {
        if properties[key].is_null() {
            properties[key] = usual.into();
        }
    }
    json!({"type": "OS::Nova::Server", "properties": properties})
}

struct Heat<'a>(&'a Simulation);

impl<'a> Heat<'a> {
    /// Enrols the machines, and adds the network `private` and the images `good`, `good2` and `page`.
    async fn prepare(world: &'a Simulation) -> Self {
        Self::prepare_as(world, |_| "redfish").await
    }

    async fn prepare_fake(world: &'a Simulation) -> Self {
        Self::prepare_as(world, |_| "fake-hardware").await
    }

    async fn prepare_as(world: &'a Simulation, driver: impl Fn(usize) -> &'static str) -> Self {
        world.enrol_as(driver).await;
        assert_eq!(
            world.post("/fleet/v1/networks", json!({"name": "private", "cidr": "10.0.0.0/24"})).await.0,
            201
        );
        for name in ["good", "good2", "page"] {
            let image = json!({"name": name, "url": world.image(&format!("{name}.iso"))});
            assert_eq!(world.post("/fleet/v1/images", image).await.0, 201);
        }
        Self(world)
    }

    async fn stack(&self) -> Option<Value> {
        self.0.list("/heat/v1/tenant/stacks").await.pop()
    }

    /// The stack once its operation has ended.
    async fn ended(&self) -> Value {
        let has_ended = |stack: &Value| !stack["stack_status"].as_str().unwrap().ends_with("IN_PROGRESS");
        self.0.wait_for("the stack's operation to end", async || self.stack().await.filter(has_ended)).await
    }

    async fn expect(&self, status: &str) -> Value {
        let stack = self.ended().await;
        assert_eq!(stack["stack_status"], status, "{stack}");
        stack
    }

    async fn create(&self, mut body: Value) {
        body["stack_name"] = "app".into();
        let (status, answer) = self.0.post("/heat/v1/tenant/stacks", body).await;
        assert_eq!(status, 201, "{answer}");
    }

    /// A request that is repeated after a crash may find its own update under way.
    async fn update(&self, body: Value) {
        let (status, answer) = self.0.put(STACK, body).await;
        assert!(status == 202 || (status == 409 && self.0.crashes() > 0), "{answer}");
    }

    /// Returns the snapshot's path.
    async fn snapshot(&self) -> String {
        let (status, snapshot) = self.0.post(&format!("{STACK}/snapshots"), json!({})).await;
        assert_eq!(status, 200, "{snapshot}");
        format!("{STACK}/snapshots/{}", snapshot["id"].as_str().unwrap())
    }

    async fn restore(&self, snapshot: &str) {
        let (status, answer) = self.0.post(&format!("{snapshot}/restore"), Value::Null).await;
        assert_eq!(status, 202, "{answer}");
    }

    async fn resource(&self, name: &str) -> Value {
        self.0.get(&format!("{STACK}/resources/{name}")).await.1["resource"].take()
    }

    async fn instance_of(&self, server: &str) -> Value {
        let id = self.resource(server).await["physical_resource_id"].take();
        self.0.get(&format!("/fleet/v1/instances/{}", id.as_str().unwrap())).await.1
    }

    /// The index of the machine that a server runs on.
    async fn machine_of(&self, server: &str) -> usize {
        self.0.sim.index_of(self.instance_of(server).await["node_name"].as_str().unwrap()).unwrap()
    }

    async fn delete(&self) {
        self.0.delete(STACK).await;
        self.0.wait_until("the stack to be gone", async || self.stack().await.is_none()).await;
    }

    /// The kinds of key in the store, such as `live/vif`.
    fn stored_kinds(&self) -> BTreeSet<String> {
        self.0
            .store
            .contents()
            .keys()
            .map(|key| {
                key.split('/')
                    .take(if key.starts_with("templates") { 1 } else { 2 })
                    .collect::<Vec<_>>()
                    .join("/")
            })
            .collect()
    }

    async fn audit(&self) -> Value {
        let (status, report) = self.0.get("/fleet/v1/audit").await;
        assert_eq!(status, 200, "{report}");
        report
    }

    /// For right after a delete. Only the tombstones of unsettled uploads get time to go.
    async fn assert_nothing_is_left(&self) {
        let world = self.0;
        let owned = [
            "live/stack",
            "live/resource",
            "live/snapshot",
            "live/part",
            "live/instance",
            "live/vif",
            "templates",
            "unique/stack",
            "unique/vif",
            "unique/instance",
        ];
        let kinds = self.stored_kinds();
        assert!(kinds.contains("live/node"), "{kinds:?}");
        assert_eq!(owned.iter().filter(|kind| kinds.contains(**kind)).collect::<Vec<_>>(), [&""; 0]);
        assert_eq!(world.list("/fleet/v1/images").await.len(), 3);
        world.wait_until("late uploads to be swept", async || world.objects.names().await.is_empty()).await;
        assert_eq!(self.audit().await, json!({"leaks": [], "missing": [], "foreign_objects": 0}));
        for node in world.settled().await {
            assert_eq!(
                (&node["provision_state"], &node["instance_uuid"]),
                (&json!("available"), &Value::Null),
                "{node}"
            );
        }
    }
}

//! What most simulations do with their machines. A node has its machine's name and index.

use ironlease_sim::MachineView;
use serde_json::{Value, json};

use super::{Reply, SIM_URL, Simulation};

impl Simulation {
    pub fn name(&self, index: usize) -> String {
        self.sim.machine(index).name
    }

    /// The URL of one of the simulator's images.
    pub fn image(&self, file: &str) -> String {
        format!("{SIM_URL}/images/{file}")
    }

    pub fn machines(&self) -> Vec<MachineView> {
        (0..self.sim.machine_count()).map(|index| self.sim.machine(index)).collect()
    }

    /// As `/fleet/v1` shows it.
    pub async fn node(&self, index: usize) -> Value {
        self.get(&format!("/fleet/v1/nodes/{}", self.name(index))).await.1
    }

    /// The nodes, once none has an operation under way.
    pub async fn settled(&self) -> Vec<Value> {
        let is_idle = |nodes: &Vec<Value>| nodes.iter().all(|node| node["operation"].is_null());
        let idle_nodes = async || Some(self.list("/fleet/v1/nodes").await).filter(is_idle);
        self.wait_for("the operations to end", idle_nodes).await
    }

    pub async fn provision(&self, index: usize, verb: &str) {
        let path = format!("/v1/nodes/{}/states/provision", self.name(index));
        let (status, body) = self.put(&path, json!({"target": verb})).await;
        assert_eq!(status, 202, "{verb}: {body}");
    }

    /// Makes an available node, of resource class `sim`, for every machine. There is no agent to clean them.
    pub async fn enrol(&self) {
        self.enrol_as(|_| "redfish").await;
    }

    /// The same, with a driver for each index.
    pub async fn enrol_as(&self, driver: impl Fn(usize) -> &'static str) {
        self.enrol_with(|index| json!({"driver": driver(index)})).await;
    }

    /// The same, with these fields in place of the usual ones.
    pub async fn enrol_with(&self, fields: impl Fn(usize) -> Value) {
        let machines = 0..self.sim.machine_count();
        for index in machines.clone() {
            let mut node = json!({"name": self.name(index), "driver": "redfish", "resource_class": "sim",
                                  "driver_info": self.sim.driver_info(SIM_URL, index), "automated_clean": false});
            fields(index)
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(key, value)| node[key] = value.clone());
            let (status, body) = self.post("/v1/nodes", node).await;
            assert_eq!(status, 201, "{body}");
            if body["boot_interface"] == "ipxe" {
                self.post(
                    "/v1/ports",
                    json!({"node_uuid": body["uuid"], "address": self.sim.machine(index).mac_address}),
                )
                .await;
            }
        }
        for (verb, state) in [("manage", "manageable"), ("provide", "available")] {
            for index in machines.clone() {
                self.provision(index, verb).await;
            }
            for node in self.settled().await {
                assert_eq!(node["provision_state"], state, "{node}");
            }
        }
    }

    /// Starts a deploy of one of the simulator's images, through Ironic's API.
    pub async fn deploy(&self, index: usize, image: &str) {
        let patch = json!([{"op": "add", "path": "/instance_info/boot_iso", "value": self.image(image)}]);
        let (status, body) = self.patch(&format!("/v1/nodes/{}", self.name(index)), patch).await;
        assert_eq!(status, 200, "{body}");
        self.provision(index, "deploy").await;
    }

    /// Asks for an instance of one of the simulator's images, and waits. No `candidates` means any node.
    pub async fn launch(&self, name: &str, image: &str, candidates: &[usize]) -> Reply {
        let candidates: Vec<_> = candidates.iter().map(|&index| self.name(index)).collect();
        let request = json!({"name": name, "image": self.image(image), "candidate_nodes": candidates});
        self.post("/fleet/v1/instances?wait=true", request).await
    }
}

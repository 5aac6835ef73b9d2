//! What the demo runs on: a simulator, conductors and their store, all gone when it is dropped.

use anyhow::{Result, ensure};
use ironlease_local_etcd::LocalEtcd;
use ironlease_sim::{Sim, SimConfig};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::client::Client;
use crate::local::{LocalConductor, wait_for};

pub const LEASE_TTL: &str = "5s";

pub struct Stage {
    pub conductors: Vec<LocalConductor>,
    pub sim: Sim,
    sim_url: String,
    _etcd: Option<LocalEtcd>,
    _files: TempDir,
}

impl Stage {
    pub async fn start(machines: usize, clustered: bool) -> Result<Self> {
        let sim = Sim::new(SimConfig { machines, ..SimConfig::default() });
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let sim_url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(sim.serve(listener));

        let files = TempDir::new()?;
        let etcd = if clustered { Some(LocalEtcd::start(1).await?) } else { None };
        let store = match &etcd {
            Some(etcd) => format!("--etcd={}", etcd.endpoints().join(",")),
            None => format!("--data-dir={}", files.path().display()),
        };
        // Real hardware is given minutes to fail in, which nobody wants to watch.
        let arguments = [&store, "--lease-ttl", LEASE_TTL, "--timeouts-bmc-retry=1s", "--timeouts-power=2s"];
        let mut conductors = Vec::new();
        for number in 1..=if clustered { 3 } else { 1 } {
            let name = format!("conductor-{number}");
            let command = LocalConductor::command(&std::env::current_exe()?, &name, &arguments);
            conductors.push(LocalConductor::spawn(&name, command)?.ready().await?);
        }
        Ok(Self { conductors, sim, sim_url, _etcd: etcd, _files: files })
    }

    pub fn client(&self) -> &Client {
        self.conductors[0].client()
    }

    pub fn name(&self, index: usize) -> String {
        self.sim.machine(index).name
    }

    pub fn image(&self, file: &str) -> String {
        format!("{}/images/{file}", self.sim_url)
    }

    /// In the order of the machines.
    pub async fn nodes(&self) -> Result<Vec<Value>> {
        self.client().list("/fleet/v1/nodes").await
    }

    /// The nodes, once none has an operation under way.
    pub async fn settled(&self) -> Result<Vec<Value>> {
        let is_idle = |nodes: &Vec<Value>| nodes.iter().all(|node| node["operation"].is_null());
        wait_for("the operations to end", async || Ok(Some(self.nodes().await?).filter(is_idle))).await
    }

    async fn provision(&self, index: usize, verb: &str) -> Result<Value> {
        self.client()
            .put(&format!("/v1/nodes/{}/states/provision", self.name(index)), json!({"target": verb}))
            .await
    }

    pub async fn enrol(&self) -> Result<()> {
        let machines = 0..self.sim.machine_count();
        for index in machines.clone() {
            let driver_info = self.sim.driver_info(&self.sim_url, index);
            self.client()
                .post(
                    "/v1/nodes",
                    json!({"name": self.name(index), "driver": "redfish", "driver_info": driver_info}),
                )
                .await?;
        }
        for (verb, state) in [("manage", "manageable"), ("provide", "available")] {
            for index in machines.clone() {
                self.provision(index, verb).await?;
            }
            ensure!(
                self.settled().await?.iter().all(|node| node["provision_state"] == state),
                "not every node became {state}"
            );
        }
        Ok(())
    }

    pub async fn deploy(&self, index: usize, image: &str) -> Result<()> {
        let patch = json!([{"op": "add", "path": "/instance_info/boot_iso", "value": self.image(image)}]);
        self.client().patch(&format!("/v1/nodes/{}", self.name(index)), patch).await?;
        self.provision(index, "deploy").await.map(drop)
    }
}

//! A simulator, conductors and their store, all gone when it is dropped.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ironlease_sim::local::LocalEtcd;
use ironlease_sim::{Sim, SimConfig};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::process::Command;

use super::{LocalConductor, wait_for};
use crate::client::Client;

#[derive(Clone, Default)]
pub struct Plan {
    /// The `ironlease` binary.
    pub program: PathBuf,
    pub conductors: usize,
    /// How many members its etcd has. Zero chooses the embedded store.
    pub etcd_members: usize,
    pub sim: SimConfig,
    /// Flags of `serve`, without their dashes.
    pub flags: BTreeMap<String, String>,
    /// The text of a configuration file.
    pub config: String,
    pub environment: Vec<(String, String)>,
}

impl Plan {
    pub fn embedded(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), conductors: 1, ..Self::default() }
    }

    pub fn on_etcd(program: impl Into<PathBuf>, conductors: usize) -> Self {
        Self { conductors, etcd_members: 1, ..Self::embedded(program) }
    }

    pub fn machines(mut self, machines: usize) -> Self {
        self.sim.machines = machines;
        self
    }

    pub fn set(mut self, flag: &str, value: &str) -> Self {
        self.flags.insert(flag.into(), value.into());
        self
    }

    /// The conductors are named `conductor-1` onwards.
    pub async fn start(self) -> Result<Stage> {
        let sim = Sim::new(self.sim.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let sim_url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(sim.serve(listener));
        let etcd =
            if self.etcd_members > 0 { Some(LocalEtcd::start(self.etcd_members).await?) } else { None };
        let files = TempDir::new()?;
        std::fs::write(files.path().join("config.toml"), &self.config)?;

        let mut stage = Stage { conductors: Vec::new(), sim, sim_url, etcd, files, plan: self };
        for number in 1..=stage.plan.conductors {
            stage.add_conductor(&format!("conductor-{number}")).await?;
        }
        Ok(stage)
    }
}

pub struct Stage {
    pub conductors: Vec<LocalConductor>,
    pub sim: Sim,
    pub sim_url: String,
    pub etcd: Option<LocalEtcd>,
    pub files: TempDir,
    pub plan: Plan,
}

impl Stage {
    /// A conductor of one name always gets the same data directory.
    pub fn command(&self, name: &str) -> Command {
        let mut flags = BTreeMap::from([
            ("data-dir".to_owned(), self.files.path().join(name).display().to_string()),
            ("image-store".to_owned(), self.image_dir().display().to_string()),
            ("config".to_owned(), self.files.path().join("config.toml").display().to_string()),
        ]);
        flags.extend(self.etcd.as_ref().map(|etcd| ("etcd".to_owned(), etcd.endpoints().join(","))));
        flags.extend(self.plan.flags.clone());
        let arguments: Vec<_> = flags.iter().map(|(flag, value)| format!("--{flag}={value}")).collect();
        let mut command = LocalConductor::command(&self.plan.program, name, &arguments);
        command.envs(self.plan.environment.iter().cloned());
        command
    }

    /// The conductors' image store, unless the plan sets another.
    pub fn image_dir(&self) -> PathBuf {
        self.files.path().join("images")
    }

    pub async fn add_conductor(&mut self, name: &str) -> Result<()> {
        self.conductors.push(LocalConductor::spawn(name, self.command(name))?.ready().await?);
        Ok(())
    }

    /// Takes a conductor out of `conductors`, so that [`client`](Self::client) no longer uses it.
    pub fn take_conductor(&mut self, name: &str) -> Result<LocalConductor> {
        let place = self.conductors.iter().position(|conductor| conductor.name == name);
        Ok(self.conductors.remove(place.ok_or_else(|| anyhow::anyhow!("there is no conductor {name}"))?))
    }

    /// The first conductor's.
    pub fn client(&self) -> &Client {
        self.conductors[0].client()
    }

    /// The name of a machine, and of its node.
    pub fn name(&self, index: usize) -> String {
        self.sim.machine(index).name
    }

    pub fn image(&self, file: &str) -> String {
        format!("{}/images/{file}", self.sim_url)
    }

    /// The nodes as `/fleet/v1` shows them, in the order of their enrolment.
    pub async fn nodes(&self) -> Result<Vec<Value>> {
        self.client().list("/fleet/v1/nodes").await
    }

    /// The nodes, once none has an operation under way.
    pub async fn settled(&self) -> Result<Vec<Value>> {
        let is_idle = |nodes: &Vec<Value>| nodes.iter().all(|node| node["operation"].is_null());
        wait_for("the operations to end", async || Ok(Some(self.nodes().await?).filter(is_idle))).await
    }

    pub async fn provision(&self, index: usize, verb: &str) -> Result<()> {
        let path = format!("/v1/nodes/{}/states/provision", self.name(index));
        self.client().put(&path, json!({"target": verb})).await.map(drop)
    }

    /// Makes an available node, of resource class `sim`, for every machine. There is no agent to clean them.
    pub async fn enrol(&self) -> Result<()> {
        let machines = 0..self.sim.machine_count();
        for index in machines.clone() {
            let driver_info = self.sim.driver_info(&self.sim_url, index);
            let node = json!({"name": self.name(index), "driver": "redfish", "driver_info": driver_info, "resource_class": "sim", "automated_clean": false});
            self.client().post("/v1/nodes", node).await?;
        }
        for (verb, state) in [("manage", "manageable"), ("provide", "available")] {
            for index in machines.clone() {
                self.provision(index, verb).await?;
            }
            let odd_one = self.settled().await?.into_iter().find(|node| node["provision_state"] != state);
            ensure!(odd_one.is_none(), "a node did not become {state}: {}", odd_one.unwrap_or_default());
        }
        Ok(())
    }

    /// Starts a deploy of one of the simulator's images, through Ironic's API.
    pub async fn deploy(&self, index: usize, image: &str) -> Result<()> {
        let patch = json!([{"op": "add", "path": "/instance_info/boot_iso", "value": self.image(image)}]);
        self.client().patch(&format!("/v1/nodes/{}", self.name(index)), patch).await?;
        self.provision(index, "deploy").await
    }
}

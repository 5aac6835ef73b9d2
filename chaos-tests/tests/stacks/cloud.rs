//! A cluster with available nodes, the image `debian` and the network `private`.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use ironlease::client::Failure;
use ironlease::local::{Plan, Stage, wait_for};
use ironlease_chaos_tests::add_fake_node;
use ironlease_drivers::config_drive::{self, ConfigDrive};
use ironlease_sim::{Agents, FileMachine};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_ironlease-under-test");
pub const HEAT: &str = "/heat/v1/demo";

pub struct Cloud {
    agents: Option<Agents>,
    pub stage: Stage,
    /// What the store held before any stack did.
    pub first_keys: BTreeSet<String>,
}

impl Deref for Cloud {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        &self.stage
    }
}

pub fn plan(machines: usize) -> Plan {
    Plan::on_etcd(PROGRAM, 1).machines(machines)
}

pub fn examples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/stacks")
}

/// The body that creates or updates a stack from one of the examples.
pub fn example(file: &str) -> Result<Value> {
    Ok(json!({"template": std::fs::read_to_string(examples().join(file))?}))
}

/// The same, from the resources alone.
pub fn of(resources: Value) -> Value {
    json!({"template": {"heat_template_version": "wallaby", "resources": resources}})
}

pub fn server(properties: Value) -> Value {
    let server = with(json!({"image": "debian", "flavor": "sim"}), properties);
    json!({"type": "OS::Nova::Server", "properties": server})
}

pub fn with(mut object: Value, more: Value) -> Value {
    for (key, value) in more.as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
    object
}

pub fn text(value: &Value) -> Result<String> {
    value.as_str().map(str::to_owned).with_context(|| format!("{value} is not text"))
}

/// The status and the body of a request that must fail.
pub fn refusal(answer: Result<Value>) -> Result<(StatusCode, String)> {
    let error = answer.map_or_else(Ok, |body| Err(anyhow!("the request was accepted: {body}")))?;
    let Failure { status, body } = error.downcast()?;
    Ok((status.context("there was no answer")?, body.to_string()))
}

impl Cloud {
    /// Its servers run an ISO, and so have no snapshots.
    pub async fn start(plan: Plan) -> Result<Self> {
        Self::open(plan.start().await?, None, "good.iso").await
    }

    /// An agent writes its servers' disks, and reads them for snapshots.
    pub async fn with_agents(plan: Plan) -> Result<Self> {
        let mut stage = Plan { conductors: 0, ..plan }.start().await?;
        stage.plan.flags.insert("agent-iso".into(), stage.image("agent.iso"));
        for number in 1..=plan.conductors {
            stage.add_conductor(&format!("conductor-{number}")).await?;
        }
        let agents = Agents::start(&stage.sim, &stage.files.path().join("disks"))?;
        Self::open(stage, Some(agents), "good.img").await
    }

    /// With `fake-hardware` in place of the plan's machines.
    pub async fn fake(plan: Plan) -> Result<Self> {
        let machines = plan.sim.machines;
        let mut cloud = Self::start(plan.machines(0)).await?;
        for index in 0..machines {
            add_fake_node(&cloud, &format!("fake-{index}"), "sim").await?;
        }
        cloud.first_keys = cloud.keys().await?;
        Ok(cloud)
    }

    async fn open(stage: Stage, agents: Option<Agents>, image: &str) -> Result<Self> {
        stage.enrol().await?;
        let client = stage.client();
        client.post("/fleet/v1/images", json!({"name": "debian", "url": stage.image(image)})).await?;
        client.post("/fleet/v1/networks", json!({"name": "private", "cidr": "10.0.0.0/24"})).await?;
        let mut cloud = Self { agents, stage, first_keys: BTreeSet::new() };
        cloud.first_keys = cloud.keys().await?;
        Ok(cloud)
    }

    /// The files that are a machine's disks.
    pub fn disks(&self, machine: usize) -> Result<&FileMachine> {
        Ok(self.agents.as_ref().context("the cloud has no agents")?.machine(machine))
    }

    /// `path` starts with a stack's name.
    pub async fn get(&self, path: &str) -> Result<Value> {
        self.client().get(&format!("{HEAT}/stacks/{path}")).await
    }

    pub async fn fleet(&self, plural: &str) -> Result<Vec<Value>> {
        self.client().list(&format!("/fleet/v1/{plural}")).await
    }

    pub async fn begin_create(&self, stack: &str, body: Value) -> Result<Value> {
        self.client().post(&format!("{HEAT}/stacks"), with(body, json!({"stack_name": stack}))).await
    }

    /// Waits for the stack's action to end, which it must do with `status`.
    pub async fn ends(&self, stack: &str, status: &str) -> Result<Value> {
        let has_ended = async || {
            let shown = self.get(stack).await?["stack"].take();
            Ok((!text(&shown["stack_status"])?.ends_with("IN_PROGRESS")).then_some(shown))
        };
        let shown = wait_for(&format!("{stack} to be {status}"), has_ended).await?;
        ensure!(shown["stack_status"] == status, "{stack} is not {status}: {shown:#}");
        Ok(shown)
    }

    pub async fn create(&self, stack: &str, body: Value) -> Result<Value> {
        self.begin_create(stack, body).await?;
        self.ends(stack, "CREATE_COMPLETE").await
    }

    pub async fn update(&self, stack: &str, body: Value, status: &str) -> Result<Value> {
        self.client().put(&format!("{HEAT}/stacks/{stack}"), body).await?;
        self.ends(stack, status).await
    }

    pub async fn snapshot(&self, stack: &str, name: &str) -> Result<()> {
        self.client().post(&format!("{HEAT}/stacks/{stack}/snapshots"), json!({"name": name})).await?;
        self.ends(stack, "SNAPSHOT_COMPLETE").await.map(drop)
    }

    pub async fn restore(&self, stack: &str, name: &str) -> Result<()> {
        let path = format!("{HEAT}/stacks/{stack}/snapshots/{name}/restore");
        self.client().call(Method::POST, &path, None).await?;
        self.ends(stack, "RESTORE_COMPLETE").await.map(drop)
    }

    pub async fn delete(&self, stack: &str) -> Result<()> {
        self.client().delete(&format!("{HEAT}/stacks/{stack}")).await?;
        self.gone(stack).await
    }

    pub async fn gone(&self, stack: &str) -> Result<()> {
        let is_gone = async || {
            let stacks = self.client().list(&format!("{HEAT}/stacks?name={stack}")).await?;
            ensure!(stacks.iter().all(|shown| shown["stack_status"] == "DELETE_IN_PROGRESS"), "{stacks:#?}");
            Ok(stacks.is_empty().then_some(()))
        };
        wait_for(&format!("{stack} to be gone"), is_gone).await
    }

    pub async fn delete_instance(&self, instance: &str) -> Result<()> {
        self.client().delete(&format!("/fleet/v1/instances/{instance}")).await?;
        let is_gone = async || {
            Ok(self.fleet("instances").await?.iter().all(|left| left["uuid"] != instance).then_some(()))
        };
        wait_for("an instance to be gone", is_gone).await
    }

    /// Returns its UUID once it is active.
    pub async fn create_instance(&self, body: Value) -> Result<String> {
        text(&self.client().post("/fleet/v1/instances?wait=true", body).await?["uuid"])
    }

    pub async fn resource(&self, stack: &str, path: &str) -> Result<Value> {
        Ok(self.get(&format!("{stack}/resources/{}", path.replace('/', "%2F"))).await?["resource"].take())
    }

    pub async fn physical_id(&self, stack: &str, path: &str) -> Result<String> {
        text(&self.resource(stack, path).await?["physical_resource_id"])
    }

    pub async fn output(&self, stack: &str, key: &str) -> Result<Value> {
        Ok(self.get(&format!("{stack}/outputs/{key}")).await?["output"]["output_value"].take())
    }

    pub async fn instance(&self, instance: &str) -> Result<Value> {
        self.client().get(&format!("/fleet/v1/instances/{instance}")).await
    }

    /// The index of the simulated machine that an instance runs on.
    pub async fn machine_of(&self, instance: &str) -> Result<usize> {
        let name = text(&self.instance(instance).await?["node_name"])?;
        self.sim.index_of(&name).context("the node is not simulated")
    }

    pub async fn machine(&self, stack: &str, path: &str) -> Result<usize> {
        self.machine_of(&self.physical_id(stack, path).await?).await
    }

    /// The UUID of the image that a snapshot has of a server.
    pub async fn saved_image(&self, stack: &str, snapshot: &str, path: &str) -> Result<String> {
        let shown = self.get(&format!("{stack}/snapshots/{snapshot}")).await?;
        text(&shown["snapshot"]["data"]["resources"][path]["resource_data"]["snapshot_image_id"])
    }

    pub async fn download(&self, path: &str) -> Result<Bytes> {
        Ok(self.client().send(self.client().request(Method::GET, path)).await?.bytes().await?)
    }

    /// Where a server's BMC was told to read its config drive, as a path on the first conductor.
    pub async fn config_drive_path(&self, stack: &str, path: &str) -> Result<String> {
        let url = self.sim.machine(self.machine(stack, path).await?).config_drive;
        let url = url.context("the BMC has no config drive")?;
        Ok(url.strip_prefix(self.client().url()).context("the drive is somewhere else")?.to_owned())
    }

    pub async fn config_drive(&self, stack: &str, path: &str) -> Result<ConfigDrive> {
        let image = match self.disks(self.machine(stack, path).await?) {
            Ok(disks) => disks.config_drive("/dev/sda")?.context("the disk has no config drive")?.into(),
            Err(_) => self.download(&self.config_drive_path(stack, path).await?).await?,
        };
        config_drive::read(&image).map_err(|evidence| anyhow!("{evidence}"))
    }

    pub async fn user_data(&self, stack: &str, path: &str) -> Result<String> {
        Ok(String::from_utf8(self.config_drive(stack, path).await?.user_data.unwrap_or_default())?)
    }
}

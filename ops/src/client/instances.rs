//! `ironlease instance`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use ironlease_types::fleet::{
    InstanceState, InstanceView, NetworkChoice, NewInstance, Reboot, Rebuild, Replace, Rescue, SpreadGroup,
};
use serde_json::{Value, json};

use super::follow::{Progress, Start};
use super::output::{Columns, hint_line};
use super::selection::{Chosen, Listing};
use super::{Console, Failure, nodes, path_of, query, typed};
use crate::text_file;

#[derive(Subcommand)]
pub enum Action {
    /// Create an instance, and wait until it is active or has failed
    Create {
        #[command(flatten)]
        request: Box<Request>,
        #[command(flatten)]
        start: Start,
    },
    /// List the instances
    List {
        #[arg(long, value_parser = ["building", "active", "error", "deleting"])]
        state: Option<String>,
        /// Only the members of this group
        #[arg(long)]
        group: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Show one instance, with its attempts
    Show { instance: String },
    /// Shut each system down and start it again
    Reboot {
        #[command(flatten)]
        instances: Chosen,
        /// Cut the power, and do not ask the system to shut down
        #[arg(long)]
        hard: bool,
    },
    /// Erase its disk and write an image again; it keeps its node, addresses and user data
    Rebuild {
        instance: String,
        /// A name in the catalogue, or a URL; by default the image that it has
        #[arg(long)]
        image: Option<String>,
        /// A digest, or the URL of a file of digests
        #[arg(long, requires = "image")]
        checksum: Option<String>,
        #[command(flatten)]
        start: Start,
    },
    /// Deploy it afresh on another node, and erase the disk that it has
    Replace {
        instance: String,
        /// Report the machine that it leaves as bad, for this reason
        #[arg(long)]
        reason: Option<String>,
        #[command(flatten)]
        start: Start,
    },
    /// Report their machines as bad; each is held for a check when it is given back
    Report {
        #[command(flatten)]
        instances: Chosen,
        #[arg(long)]
        reason: String,
    },
    /// Start a rescue system on its machine, and leave its disk as it is
    Rescue {
        instance: String,
        /// For the user `rescue`; the variable keeps it out of the process list
        #[arg(long, env = "IRONLEASE_RESCUE_PASSWORD", hide_env_values = true)]
        rescue_password: String,
    },
    /// Start its own system again after a rescue
    Unrescue { instance: String },
    /// Delete instances, and wait until their nodes have been given back
    Delete {
        #[command(flatten)]
        instances: Chosen,
        /// Return as soon as the request is accepted
        #[arg(long)]
        no_wait: bool,
    },
}

#[derive(Args)]
pub struct Request {
    name: String,
    /// A name in the catalogue, or a URL
    #[arg(long)]
    image: String,
    /// A digest, or the URL of a file of digests; it replaces the catalogue's
    #[arg(long)]
    checksum: Option<String>,
    /// Only nodes of this resource class
    #[arg(long)]
    resource_class: Option<String>,
    /// Only nodes with this trait; may be repeated
    #[arg(long = "trait", value_name = "TRAIT", value_delimiter = ',')]
    traits: Vec<String>,
    /// Only these nodes
    #[arg(long = "candidate", value_name = "NODE", value_delimiter = ',')]
    candidate_nodes: Vec<String>,
    /// Not these nodes
    #[arg(long = "exclude", value_name = "NODE", value_delimiter = ',')]
    exclude_nodes: Vec<String>,
    /// Only nodes with this owner or lessee
    #[arg(long)]
    owner: Option<String>,
    /// Prefer the failure domain with the fewest instances of this group
    #[arg(long, value_name = "GROUP", conflicts_with = "anti_affinity")]
    spread: Option<String>,
    /// Never share a failure domain with an instance of this group
    #[arg(long, value_name = "GROUP")]
    anti_affinity: Option<String>,
    /// The node property that names the failure domain
    #[arg(long, value_name = "PROPERTY", default_value = "rack")]
    over: String,
    /// How many nodes may be tried
    #[arg(long, default_value_t = 3)]
    max_attempts: usize,
    /// What must show that it has started: phone_home, tcp:PORT, tcp:ADDRESS:PORT or none
    #[arg(long, value_name = "CHECK")]
    boot_check: Option<String>,
    /// Give it an address on this network; may be repeated
    #[arg(long = "network", value_name = "NETWORK", value_delimiter = ',')]
    networks: Vec<String>,
    /// Give it this key pair's public key
    #[arg(long)]
    key_name: Option<String>,
    /// A text file for cloud-init
    #[arg(long, value_name = "FILE")]
    user_data: Option<PathBuf>,
}

impl Request {
    pub(super) fn body(self) -> Result<NewInstance> {
        let read = |path: &PathBuf| text_file::read(path, text_file::MAX_BYTES);
        let user_data = self.user_data.as_ref().map(read).transpose()?;
        let group = |group| SpreadGroup { group, over: Some(self.over.clone()) };
        Ok(NewInstance {
            name: self.name,
            image: self.image,
            checksum: self.checksum,
            resource_class: self.resource_class,
            traits: Some(self.traits.into_iter().collect()),
            candidate_nodes: Some(self.candidate_nodes),
            exclude_nodes: Some(self.exclude_nodes),
            owner: self.owner,
            spread: self.spread.map(group),
            anti_affinity: self.anti_affinity.map(group),
            max_attempts: Some(self.max_attempts),
            boot_check: self.boot_check,
            networks: Some(self.networks.into_iter().map(NetworkChoice::Named).collect()),
            key_name: self.key_name,
            user_data,
        })
    }
}

impl Action {
    pub(super) async fn run(self, console: &Console) -> Result<()> {
        const COLUMNS: &Columns = &[
            "name",
            "uuid",
            "state",
            "node=node_name",
            "domain=failure_domain",
            "addresses",
            "fault=hint/fault",
            "code=hint/code",
            "image",
        ];
        let names = async |chosen: Chosen| {
            chosen.names(async |it| console.find("instances", &it, COLUMNS).await).await
        };
        match self {
            Self::Create { request, start } => {
                build(console, &start, "/fleet/v1/instances", json!(request.body()?)).await
            }
            Self::List { state, group, listing } => {
                let filters = query(&[("state", state.as_deref()), ("group", group.as_deref())]);
                console.list(&format!("instances?{filters}"), &listing, COLUMNS).await
            }
            Self::Show { instance } => console.get("instances", &instance).await,
            Self::Reboot { instances, hard } => {
                ask_nodes(console, &names(instances).await?, "reboot", json!(Reboot { hard })).await
            }
            Self::Replace { instance, reason, start } => {
                let path = format!("{}/replace", path_of("instances", &instance));
                build(console, &start, &path, json!(Replace { reason })).await
            }
            Self::Report { instances, reason } => {
                nodes::report(console, "instances", &names(instances).await?, reason).await
            }
            Self::Rebuild { instance, image, checksum, start } => {
                let path = format!("{}/rebuild", path_of("instances", &instance));
                build(console, &start, &path, json!(Rebuild { image, checksum })).await
            }
            Self::Rescue { instance, rescue_password: password } => {
                ask_nodes(console, &[instance], "rescue", json!(Rescue { password })).await
            }
            Self::Unrescue { instance } => ask_nodes(console, &[instance], "unrescue", json!({})).await,
            Self::Delete { instances, no_wait } => {
                console
                    .delete_all("instances", &names(instances).await?, no_wait, |it| {
                        progress(it, InstanceState::Deleting)
                    })
                    .await
            }
        }
    }
}

/// For a verb that each instance's node carries out. It can take longer than a request may.
async fn ask_nodes(console: &Console, instances: &[String], verb: &str, body: Value) -> Result<()> {
    let ask = async |console: &Console, instance: &str| {
        let path = path_of("instances", instance);
        let before = match console.client.get(&path).await?["node"].as_str() {
            Some(node) => console.client.get(&path_of("nodes", node)).await?,
            None => Value::Null,
        };
        let asked = console.client.post(&format!("{path}/{verb}"), body.clone()).await?;
        nodes::see_through(console, &json!({"uuid": asked["node"], "hint": before["hint"]})).await?;
        console.client.get(&path).await
    };
    console.for_each(instances, ask).await
}

async fn build(console: &Console, start: &Start, path: &str, body: Value) -> Result<()> {
    let mut instance = start.post(console, path, &body).await?;
    if !start.no_wait {
        instance = console.follow("instances", instance, |it| progress(it, InstanceState::Building)).await?;
    }
    let InstanceView::<Value> { state, hint, .. } = typed(&instance)?;
    ensure!(state != InstanceState::Deleting, "the instance has been deleted meanwhile");
    if state != InstanceState::Building && hint.is_some() {
        return Err(Failure { status: None, body: instance }.into());
    }
    console.show(&instance)
}

/// Each step and each failed attempt, for as long as the instance is in `state`.
fn progress(answer: &Value, state: InstanceState) -> Result<Progress> {
    let instance: InstanceView<Value> = typed(answer)?;
    let failures = instance.attempts.iter().map_while(|attempt| hint_line(attempt.hint.as_ref()?));
    let news = (1..).zip(failures).map(|(number, line)| format!("attempt {number} failed: {line}")).collect();
    let node = instance.node_name.or(instance.node.map(Into::into)).map(|node| format!(" on {node}"));
    let step = instance.step.map(|step| format!(": {}", step.replace('_', " ")));
    let step = instance.waiting_for.map(|what| format!(": waiting for {what}")).or(step);
    let status = format!("{state}{}{}", node.unwrap_or_default(), step.unwrap_or_default());
    Ok(Progress { news, status: (instance.state == state).then_some(status) })
}

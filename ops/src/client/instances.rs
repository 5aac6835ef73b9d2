//! `ironlease instance`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use ironlease_types::fleet::{InstanceState, InstanceView, NetworkChoice, NewInstance, SpreadGroup};
use reqwest::{Method, StatusCode};
use serde_json::Value;

use super::output::{Columns, hint_line};
use super::{Console, Failure, POLL_PERIOD, path_of, typed};
use crate::text_file;

#[derive(Subcommand)]
pub enum Action {
    /// Create an instance, and wait until it is active or has failed
    Create(Box<Create>),
    /// List the instances
    List {
        #[arg(long, value_parser = ["building", "active", "error", "deleting"])]
        state: Option<String>,
    },
    /// Show one instance, with its attempts
    Show { instance: String },
    /// Delete an instance, and wait until its node has been given back
    Delete {
        instance: String,
        /// Return as soon as the request is accepted
        #[arg(long)]
        no_wait: bool,
    },
}

#[derive(Args)]
pub struct Create {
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
    /// Repeating the command with the same key makes no second instance
    #[arg(long)]
    idempotency_key: Option<String>,
    /// Return as soon as the request is accepted
    #[arg(long)]
    no_wait: bool,
}

impl Action {
    pub(super) async fn run(self, console: &Console) -> Result<()> {
        const COLUMNS: &Columns =
            &["name", "uuid", "state", "node=node_name", "fault=hint/fault", "code=hint/code", "image"];
        match self {
            Self::Create(create) => create.run(console).await,
            Self::List { state } => console.list("instances", &[("state", state.as_deref())], COLUMNS).await,
            Self::Show { instance } => console.get("instances", &instance).await,
            Self::Delete { instance, no_wait } => {
                let deleting = console.client.delete(&path_of("instances", &instance)).await?;
                if no_wait {
                    return console.show(&deleting);
                }
                match follow(console, deleting, InstanceState::Deleting).await {
                    Err(error) if Failure::status_of(&error) == Some(StatusCode::NOT_FOUND) => {
                        console.done(&format!("Deleted {instance}."))
                    }
                    other => other.map(drop),
                }
            }
        }
    }
}

impl Create {
    async fn run(self, console: &Console) -> Result<()> {
        let read = |path: &PathBuf| text_file::read(path, text_file::MAX_BYTES);
        let user_data = self.user_data.as_ref().map(read).transpose()?;
        let group = |group| SpreadGroup { group, over: Some(self.over.clone()) };
        let body = NewInstance {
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
        };
        let request = console.client.request(Method::POST, "/fleet/v1/instances").json(&body);
        let request =
            self.idempotency_key.iter().fold(request, |request, key| request.header("Idempotency-Key", key));
        let mut instance: Value = console.client.send(request).await?.json().await?;
        if !self.no_wait {
            instance = follow(console, instance, InstanceState::Building).await?;
        }
        if typed::<InstanceView<Value>>(&instance)?.state == InstanceState::Error {
            return Err(Failure { status: None, body: instance }.into());
        }
        console.show(&instance)
    }
}

/// Reports each step and each failed attempt for as long as the instance is in `state`. It polls, and
/// bears with a conductor that is away for a while, since the work goes on without it.
async fn follow(console: &Console, mut answer: Value, state: InstanceState) -> Result<Value> {
    const MOST_FAILED_POLLS: usize = 150;
    let may_pass = |error: &_| Failure::status_of(error).is_none_or(|status| status.is_server_error());
    let (mut last_line, mut attempts_reported, mut failed_polls) = (String::new(), 0, 0);
    loop {
        let instance: InstanceView<Value> = typed(&answer)?;
        let unreported = instance.attempts.iter().skip(attempts_reported);
        for line in unreported.map_while(|attempt| hint_line(attempt.hint.as_ref()?)) {
            attempts_reported += 1;
            console.progress(&format!("attempt {attempts_reported} failed: {line}"));
        }
        if instance.state != state {
            return Ok(answer);
        }
        let node = instance.node_name.or(instance.node.map(Into::into)).map(|node| format!(" on {node}"));
        let step = instance.step.map(|step| format!(": {}", step.replace('_', " ")));
        let step = instance.waiting_for.map(|what| format!(": waiting for {what}")).or(step);
        let line = format!("{state}{}{}", node.unwrap_or_default(), step.unwrap_or_default());
        if line != last_line {
            console.progress(&line);
            last_line = line;
        }
        tokio::time::sleep(POLL_PERIOD).await;
        match console.client.get(&path_of("instances", &instance.uuid.to_string())).await {
            Ok(latest) => (answer, failed_polls) = (latest, 0),
            Err(error) if may_pass(&error) && failed_polls < MOST_FAILED_POLLS => failed_polls += 1,
            Err(error) => return Err(error),
        }
    }
}

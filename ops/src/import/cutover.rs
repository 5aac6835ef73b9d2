//! `ironlease cutover` and `ironlease observe`.

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use ironlease_types::fleet::NodeView;
use reqwest::StatusCode;
use serde_json::{Value, json};

use crate::client::{Client, Console, Failure, path_of, query, typed};

const REQUESTS_AT_ONCE: usize = 16;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true)))]
pub struct Selection {
    /// Names or UUIDs
    #[arg(group = "which")]
    nodes: Vec<String>,
    /// The nodes of this conductor group; '' is the default group
    #[arg(long, group = "which", value_name = "GROUP")]
    conductor_group: Option<String>,
    /// The nodes that a restore left observed, and not those that were observed before the backup
    #[arg(long, group = "which")]
    restored: bool,
    /// Every node
    #[arg(long, group = "which")]
    all: bool,
}

type Node = NodeView<Value>;

pub async fn nodes_in(client: &Client, group: Option<&str>) -> Result<Vec<Node>> {
    let mut nodes: Vec<Node> = typed(&client.list("/fleet/v1/nodes").await?.into())?;
    nodes.retain(|node| group.is_none_or(|group| node.conductor_group.eq_ignore_ascii_case(group)));
    Ok(nodes)
}

#[derive(clap::Args)]
pub struct Cutover {
    #[command(flatten)]
    selection: Selection,
    /// Compare the machines with their records, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not compare. With `record`, what a node's record calls for goes ahead, erasing included; with
    /// `machine` it is dropped, and the machine is left as it is
    #[arg(long, value_parser = ["record", "machine"])]
    trust: Option<String>,
}

impl Cutover {
    pub async fn run(self, console: &Console) -> Result<()> {
        let Self { selection, dry_run, trust } = self;
        let options = query(&[("dry_run", dry_run.then_some("true")), ("trust", trust.as_deref())]);
        if (selection.all || selection.restored) && !dry_run {
            console.client.post("/fleet/v1/cutover", json!({})).await?;
        }
        let what = if dry_run { "would be commanded from here" } else { "are now commanded from here" };
        selection.switch(console, &format!("cutover?{options}"), false, what).await
    }
}

impl Selection {
    pub async fn observe(self, console: &Console) -> Result<()> {
        self.switch(console, "observe", true, "are now only observed").await
    }

    async fn chosen(&self, client: &Client) -> Result<Vec<Node>> {
        if self.restored {
            return Ok(nodes_in(client, None).await?.into_iter().filter(|node| node.restored).collect());
        }
        if self.all || self.conductor_group.is_some() {
            let nodes = nodes_in(client, self.conductor_group.as_deref()).await?;
            ensure!(self.all || !nodes.is_empty(), "no node is in that conductor group; check its name");
            return Ok(nodes);
        }
        let mut nodes = Vec::new();
        for ident in &self.nodes {
            nodes.push(typed(&client.get(&path_of("nodes", ident)).await?)?);
        }
        Ok(nodes)
    }

    /// A node that is refused does not stop the others.
    async fn switch(&self, console: &Console, action: &str, observed: bool, what: &str) -> Result<()> {
        let chosen = self.chosen(&console.client).await?;
        let (already, due): (Vec<_>, Vec<_>) = chosen.iter().partition(|node| node.observed == observed);
        let requests = due.iter().map(|node| async move {
            let path = format!("{}/{action}", path_of("nodes", &node.uuid.to_string()));
            (node.label(), console.client.post(&path, json!({})).await)
        });
        let mut answers = futures_util::stream::iter(requests).buffered(REQUESTS_AT_ONCE);
        let (mut changed, mut refused) = (Vec::new(), Vec::new());
        while let Some((name, answer)) = answers.next().await {
            match answer {
                Ok(_) => changed.push(name),
                Err(failure) if Failure::status_of(&failure) == Some(StatusCode::CONFLICT) => {
                    console.progress(&failure.to_string());
                    refused.push(json!({"name": name, "message": failure.to_string()}));
                }
                Err(other) => return Err(other),
            }
        }
        let body = json!({"changed": changed, "unchanged": already.len(), "refused": refused});
        let line = format!("Nodes that {what}: {}. Already so: {}.", changed.len(), already.len());
        console.conclude(body, &[line], "nodes that were refused", refused.len())
    }
}

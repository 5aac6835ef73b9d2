//! `ironlease node`.

use anyhow::Result;
use clap::Subcommand;
use ironlease_types::fleet::Report;
use serde_json::{Value, json};

use super::follow::Progress;
use super::output::Columns;
use super::selection::{Chosen, Listing};
use super::{Console, Failure, path_of, query};

const COLUMNS: &Columns = &[
    "name",
    "uuid",
    "state=provision_state",
    "power=power_state",
    "rack=failure_domains/rack",
    "class=resource_class",
    "instance=instance_name",
    "conductor=owner",
    "step",
    "hold=holds/0/kind",
    "last failure=hint/code",
    "observed",
];

#[derive(Subcommand)]
pub enum Action {
    /// List the nodes with their conductors, steps and holds
    List {
        /// Such as rack=r1,r2, name=web-* or state=*failed; may be repeated
        #[arg(long, value_name = "NAME=PATTERN")]
        filter: Vec<String>,
        /// A column to sort by, such as rack or state; by default name
        #[arg(long, value_name = "COLUMN")]
        sort: Option<String>,
    },
    /// Show one node, with the hint of its last failure
    Show { node: String },
    /// Check that new nodes' BMCs answer, or take nodes out of the pool
    Manage(Chosen),
    /// Find what manageable nodes are made of, and compare it with what was ordered
    Inspect(Chosen),
    /// Erase manageable nodes, and put them into the pool
    Provide(Chosen),
    /// Stop what nodes are doing, such as a burn-in
    Abort(Chosen),
    /// Power machines on or off, or restart them, whether or not they have tenants
    Power {
        #[arg(value_parser = ["on", "off", "reboot"])]
        target: String,
        #[command(flatten)]
        nodes: Chosen,
    },
    /// Put nodes into maintenance
    Hold {
        #[command(flatten)]
        nodes: Chosen,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Take nodes out of maintenance, and close the tickets that hold them, with no check
    Release(Chosen),
    /// Report machines as bad; each is held as soon as it has no tenant
    Report {
        #[command(flatten)]
        nodes: Chosen,
        #[arg(long)]
        reason: String,
    },
    /// Open a node's serial console; Ctrl-] leaves it
    Console(super::serial::Options),
    /// Take a node's operation away from a stuck conductor; another resumes it
    BreakReservation {
        node: String,
        /// Fail the operation instead
        #[arg(long)]
        abort: bool,
    },
}

impl Action {
    pub(super) async fn run(self, console: &Console) -> Result<()> {
        let verb = |target| (reqwest::Method::PUT, "states/provision", Some(json!({"target": target})));
        let aborts = matches!(self, Self::Abort(_));
        let (nodes, (method, below, body)) = match self {
            Self::List { filter, sort } => {
                return console.show_all(&find(console, Listing { filter, sort }).await?, COLUMNS);
            }
            Self::Show { node } => return console.show(&shown(console, &node).await?),
            Self::Console(options) => return options.open(&console.client).await,
            Self::BreakReservation { node, abort } => {
                let path = path_of("nodes", &node);
                let seen = console.client.get(&path).await?;
                if seen["operation"].is_null() {
                    console.progress("The node has no operation, so there is no reservation to break.");
                } else {
                    let only = seen["operation_uuid"]
                        .as_str()
                        .map(|uuid| format!("&operation={uuid}"))
                        .unwrap_or_default();
                    console.client.delete(&format!("{path}/reservation?abort={abort}{only}")).await?;
                }
                return console.show(&shown(console, &node).await?);
            }
            Self::Report { nodes, reason } => {
                let names = nodes.names(async |listing| find(console, listing).await).await?;
                return report(console, "nodes", &names, reason).await;
            }
            Self::Manage(nodes) => (nodes, verb("manage")),
            Self::Inspect(nodes) => (nodes, verb("inspect")),
            Self::Provide(nodes) => (nodes, verb("provide")),
            Self::Abort(nodes) => (nodes, verb("abort")),
            Self::Power { target, nodes } => {
                let target = if target == "reboot" { "rebooting".into() } else { format!("power {target}") };
                (nodes, (reqwest::Method::PUT, "states/power", Some(json!({"target": target}))))
            }
            Self::Hold { nodes, reason } => {
                (nodes, (reqwest::Method::PUT, "maintenance", Some(json!({"reason": reason}))))
            }
            Self::Release(nodes) => (nodes, (reqwest::Method::DELETE, "maintenance", None)),
        };
        let names = nodes.names(async |listing| find(console, listing).await).await?;
        let act = async |console: &Console, name: &str| {
            let before = console.client.get(&path_of("nodes", name)).await?;
            let path = format!("/v1/nodes/{}/{below}", before["uuid"].as_str().unwrap_or_default());
            console.client.call(method.clone(), &path, body.clone()).await?;
            if below != "maintenance" {
                match see_through(console, &before).await {
                    Err(error)
                        if aborts
                            && error
                                .downcast_ref::<Failure>()
                                .is_some_and(|it| it.body["hint"]["code"] == "aborted") => {}
                    ended => ended?,
                }
            }
            shown(console, name).await
        };
        console.for_each(&names, act).await
    }
}

/// The conductor does the filtering, so that a list and a rollout agree.
async fn find(console: &Console, Listing { filter, sort }: Listing) -> Result<Vec<Value>> {
    let filter = Some(filter.join(",")).filter(|it| !it.is_empty());
    let route = format!("nodes?{}", query(&[("filter", filter.as_deref())]));
    console.find(&route, &Listing { sort: sort.or(Some("name".into())), ..Listing::default() }, COLUMNS).await
}

/// For people an owner is always a project, as it is in Ironic and for an instance.
async fn shown(console: &Console, node: &str) -> Result<Value> {
    let mut node = console.client.get(&path_of("nodes", node)).await?;
    if !console.as_json {
        node["conductor"] = node["owner"].take();
        node["owner"] = node["project"].take();
    }
    Ok(node)
}

/// Waits for the operation that has been started on a node since it was as `before`, and fails if that does.
pub(super) async fn see_through(console: &Console, before: &Value) -> Result<()> {
    let started = console.client.get(&path_of("nodes", before["uuid"].as_str().unwrap_or_default())).await?;
    let progress = |node: &Value| {
        Ok(Progress { news: Vec::new(), status: node["operation"].as_str().map(|it| it.replace('_', " ")) })
    };
    let node = console.follow("nodes", started, progress).await?;
    if node["hint"].is_null() || node["hint"] == before["hint"] {
        return Ok(());
    }
    Err(Failure { status: None, body: node }.into())
}

/// Of nodes, or of instances.
pub(super) async fn report(console: &Console, plural: &str, names: &[String], reason: String) -> Result<()> {
    let body = json!(Report { reason });
    let report = async |console: &Console, name: &str| {
        console.client.post(&format!("{}/report", path_of(plural, name)), body.clone()).await
    };
    console.for_each(names, report).await
}

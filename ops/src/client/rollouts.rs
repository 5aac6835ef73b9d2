//! `ironlease rollout`.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use clap::{ArgGroup, Args, Subcommand};
use ironlease_types::fleet::{NewRollout, RolloutState, RolloutView, TurnState, TurnView, parse_filter};
use serde_json::{Value, json};

use super::follow::{Progress, Start};
use super::output::{Columns, hint_line, record, table, tally};
use super::selection::Listing;
use super::{Console, Failure, path_of, query, say, typed};

#[derive(Subcommand)]
pub enum Action {
    /// Roll an image out over a group, or a runbook over nodes, and wait until that stops
    Create(Box<Create>),
    /// List the rollouts
    List {
        #[arg(long, value_parser = ["running", "paused", "complete", "failed", "cancelled"])]
        state: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Show one rollout, with each machine's result
    Show { rollout: String },
    /// Begin with no further machine, and wait for those under way
    Pause { rollout: String },
    /// Go on with a rollout that is paused or has failed, and wait until it stops
    Resume {
        rollout: String,
        /// Return as soon as the request is accepted
        #[arg(long)]
        no_wait: bool,
    },
    /// Begin with no further machine for good, and wait for those under way
    Cancel { rollout: String },
    /// Forget a rollout that has stopped
    Delete { rollout: String },
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true)))]
pub struct Create {
    name: String,
    /// The group whose members are rebuilt, which erases their disks
    #[arg(long, requires = "image")]
    group: Option<String>,
    /// A name in the catalogue, or a URL
    #[arg(long, group = "change", requires = "group")]
    image: Option<String>,
    /// A digest, or the URL of a file of digests
    #[arg(long, requires = "image")]
    checksum: Option<String>,
    /// The runbook to run
    #[arg(long, group = "change", requires = "filter")]
    runbook: Option<String>,
    /// The nodes to run it on, as for `node list`, such as rack=r1; may be repeated
    #[arg(long, value_name = "NAME=PATTERN", requires = "runbook")]
    filter: Vec<String>,
    /// Run it on nodes that have a tenant too, which may restart them
    #[arg(long, requires = "runbook")]
    include_tenants: bool,
    /// How many machines at a time
    #[arg(long, default_value_t = 1)]
    batch: usize,
    /// How many may fail after the first batch without stopping it
    #[arg(long, default_value_t = 0)]
    max_failures: usize,
    #[command(flatten)]
    start: Start,
}

impl Action {
    pub(super) async fn run(self, console: &Console) -> Result<()> {
        use RolloutState::{Cancelled, Complete, Paused};
        const COLUMNS: &Columns = &[
            "name",
            "uuid",
            "state",
            "done=counts/done",
            "failed=counts/failed",
            "skipped=counts/skipped",
            "pending=counts/pending",
            "image",
            "runbook",
        ];
        let steer = async |rollout: &str, verb: &str| {
            console.client.post(&format!("{}/{verb}", path_of("rollouts", rollout)), json!({})).await
        };
        match self {
            Self::Create(create) => {
                let rollout = create.start.post(console, "/fleet/v1/rollouts", &create.body()?).await?;
                see_through(console, rollout, (!create.start.no_wait).then_some(Complete)).await
            }
            Self::List { state, listing } => {
                console
                    .list(&format!("rollouts?{}", query(&[("state", state.as_deref())])), &listing, COLUMNS)
                    .await
            }
            Self::Show { rollout } => {
                show(console, console.client.get(&path_of("rollouts", &rollout)).await?)
            }
            Self::Pause { rollout } => {
                see_through(console, steer(&rollout, "pause").await?, Some(Paused)).await
            }
            Self::Resume { rollout, no_wait } => {
                see_through(console, steer(&rollout, "resume").await?, (!no_wait).then_some(Complete)).await
            }
            Self::Cancel { rollout } => {
                see_through(console, steer(&rollout, "cancel").await?, Some(Cancelled)).await
            }
            Self::Delete { rollout } => {
                console.delete("rollouts", &rollout, &format!("Deleted the rollout {rollout}.")).await
            }
        }
    }
}

impl Create {
    fn body(&self) -> Result<NewRollout> {
        let mut nodes = BTreeMap::new();
        for text in &self.filter {
            for (name, patterns) in parse_filter(text).map_err(|why| anyhow!(why))? {
                let is_new = nodes.insert(name.clone(), json!(patterns)).is_none();
                ensure!(
                    is_new,
                    "the filter {name} is given twice; for either of two patterns, write {name}=A,B"
                );
            }
        }
        Ok(NewRollout {
            name: self.name.clone(),
            group: self.group.clone(),
            image: self.image.clone(),
            checksum: self.checksum.clone(),
            nodes: self.runbook.as_ref().map(|_| nodes),
            runbook: self.runbook.clone(),
            include_tenants: self.include_tenants.then_some(true),
            batch: Some(self.batch),
            max_failures: Some(self.max_failures),
        })
    }
}

/// Waits until it stops, if it is to end in some state.
async fn see_through(console: &Console, rollout: Value, wanted: Option<RolloutState>) -> Result<()> {
    let Some(wanted) = wanted else { return show(console, rollout) };
    let rollout = console.follow("rollouts", rollout, progress).await?;
    let RolloutView::<Value> { state, hint, waiting_for, .. } = typed(&rollout)?;
    let has_failed = state != wanted && hint.is_some();
    // With `--json`, a failure has the document.
    if state == wanted || !console.as_json {
        show(console, rollout.clone())?;
    }
    if has_failed {
        return Err(Failure { status: None, body: rollout }.into());
    }
    let why = waiting_for.map(|what| format!(", and is waiting for {what}")).unwrap_or_default();
    ensure!(state == wanted, "the rollout is {state}{why}");
    Ok(())
}

fn show(console: &Console, mut rollout: Value) -> Result<()> {
    const COLUMNS: &Columns =
        &["node=node_name", "instance=instance_name", "resource", "state", "code=hint/code", "reason"];
    if console.as_json {
        return console.show(&rollout);
    }
    let machines = rollout.as_object_mut().and_then(|it| it.remove("machines")).unwrap_or_default();
    say(format!("{}\n\n{}", record(&rollout), table(machines.as_array().map_or(&[], Vec::as_slice), COLUMNS)))
}

fn progress(answer: &Value) -> Result<Progress> {
    let rollout: RolloutView<Value> = typed(answer)?;
    let machines = rollout.machines.unwrap_or_default();
    let result = |it: &TurnView<Value>| {
        let name = it
            .instance_name
            .clone()
            .or(it.node_name.clone())
            .or(it.node.map(Into::into))
            .or(it.resource.clone())?;
        let why = it.hint.as_ref().and_then(hint_line).or(it.reason.clone()).map(|why| format!(": {why}"));
        (it.state > TurnState::Running).then(|| format!("{name} {}{}", it.state, why.unwrap_or_default()))
    };
    let is_at_work =
        rollout.state == RolloutState::Running || machines.iter().any(|it| it.state == TurnState::Running);
    let waiting = rollout.waiting_for.map(|what| format!("; waiting for {what}")).unwrap_or_default();
    let status = is_at_work.then(|| format!("{}: {}{waiting}", rollout.state, tally(&rollout.counts)));
    Ok(Progress { news: machines.iter().filter_map(result).collect(), status })
}

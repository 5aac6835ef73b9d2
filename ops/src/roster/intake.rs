//! `ironlease enroll --to available`. The conductors do the work, so the command can be stopped and run again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use ironlease_types::State;
use ironlease_types::agent::MAX_BURN_IN;
use ironlease_types::fleet::{Entry, NewIntake, NodeView};
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::client::output::{Columns, hint_line, table, tally};
use crate::client::{AT_ONCE, Console, Failure, path_of, say, typed};
use crate::config::parse;

#[derive(clap::Args)]
pub struct Intake {
    /// Then manage, inspect, burn in and clean each node that is not yet in the pool, which erases its disks
    #[arg(long, value_name = "STATE", value_parser = ["available"])]
    to: Option<String>,
    /// The least time for each of the CPUs, the memory and the disks, such as 8h; 0 for none; by default one pass
    #[arg(long, value_name = "TIME", requires = "to", value_parser = seconds)]
    burn_in: Option<u32>,
    /// Return as soon as the intake has begun
    #[arg(long, requires = "to")]
    no_wait: bool,
}

fn seconds(text: &str) -> Result<u32> {
    anyhow::ensure!(text == "0" || text.parse::<f64>().is_err(), "give it a unit, as in 8h or 30m");
    let time = if text == "0" { Duration::ZERO } else { parse::duration(Duration::ZERO)(text)? };
    anyhow::ensure!(
        time <= MAX_BURN_IN,
        "a burn-in takes at most {}",
        humantime::format_duration(MAX_BURN_IN)
    );
    Ok(time.as_secs_f64().ceil() as u32)
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Outcome {
    Available,
    InUse,
    Running,
    Held,
    Failed,
    Refused,
}

#[derive(Serialize)]
struct Machine {
    name: String,
    uuid: Uuid,
    result: Outcome,
    provision_state: State,
    stage: Option<String>,
    ticket: Option<Uuid>,
    hint: Option<Value>,
    reason: Option<String>,
}

impl Machine {
    fn of(node: NodeView<Value>, refusal: Option<&String>) -> Self {
        let has_tenant = node.instance_uuid.is_some() || node.provision_state == State::Active;
        let result = match &node.intake {
            Some(intake) if intake.is_running => Outcome::Running,
            None if has_tenant => Outcome::InUse,
            _ if !node.holds.is_empty() => Outcome::Held,
            None if node.provision_state == State::Available => Outcome::Available,
            _ if refusal.is_some() => Outcome::Refused,
            _ => Outcome::Failed,
        };
        let (hint, reason) = match result {
            Outcome::Available | Outcome::InUse | Outcome::Running => (None, None),
            Outcome::Refused => (None, refusal.cloned()),
            Outcome::Held | Outcome::Failed => {
                let of_hold = node.holds.iter().find_map(|hold| hold.reason.clone());
                (node.hint.clone(), node.hint.as_ref().and_then(hint_line).or(of_hold))
            }
        };
        let (name, stage) = (node.label(), node.intake.map(|intake| intake.stage.to_string()));
        let (uuid, provision_state, ticket) =
            (node.uuid, node.provision_state, node.tickets.first().copied());
        Self { name, uuid, result, provision_state, stage, ticket, hint, reason }
    }

    fn has_stopped(&self) -> bool {
        matches!(self.result, Outcome::Held | Outcome::Failed | Outcome::Refused)
    }
}

impl Intake {
    pub fn is_asked_for(&self) -> bool {
        self.to.is_some()
    }

    pub async fn run(&self, console: &Console, uuids: &[&str], mut document: Value) -> Result<()> {
        const COLUMNS: &Columns = &["name", "result", "state=provision_state", "stage", "ticket", "reason"];
        let refusals = self.begin(console, uuids).await?;
        let ours = BTreeSet::from_iter(uuids.iter().copied());
        let look = async |query: &str| {
            let path = format!("/fleet/v1/nodes{query}");
            let nodes = console.patiently(async || console.client.list(&path).await).await?;
            let machine = |node: &Value| {
                let uuid = ours.get(node["uuid"].as_str()?)?;
                Some(typed(node).map(|node| Machine::of(node, refusals.get(uuid))))
            };
            nodes.iter().filter_map(machine).collect::<Result<Vec<_>>>()
        };
        if !self.no_wait {
            follow(console, ours.len(), async || look("?filter=intake=*").await).await?;
        }
        let mut machines = look("").await?;
        machines
            .sort_by(|one, other| (one.has_stopped(), &one.name).cmp(&(other.has_stopped(), &other.name)));
        let mut counts = BTreeMap::new();
        machines.iter().for_each(|it| *counts.entry(it.result.to_string()).or_default() += 1);
        let summary = tally(&counts).replace('_', " ");
        (document["machines"], document["results"]) = (json!(machines), json!(counts));
        if !console.as_json {
            say(table(document["machines"].as_array().map_or(&[], Vec::as_slice), COLUMNS))?;
        }
        let stopped = Vec::from_iter(machines.iter().filter(|it| it.has_stopped()));
        if stopped.is_empty() {
            return console.report(&document, &[format!("{summary}.")]);
        }
        let faults = stopped.iter().map(|it| match &it.hint {
            Some(hint) => hint["fault"].as_str().unwrap_or_default(),
            None if it.result == Outcome::Held => "host",
            None => "client",
        });
        // What the caller can mend comes first.
        document["fault"] = faults.min().into();
        document["detail"] = format!(
            "{summary}. A node with a ticket goes on when that is resolved, and the others when this command is run again."
        )
        .into();
        Err(Failure { status: None, body: document }.into())
    }

    /// Returns why each node that was refused was.
    async fn begin<'a>(&self, console: &Console, uuids: &[&'a str]) -> Result<BTreeMap<&'a str, String>> {
        let body = json!(NewIntake { burn_in_secs: self.burn_in });
        let begin = async |uuid: &'a str| {
            let path = format!("{}/intake", path_of("nodes", uuid));
            (uuid, console.patiently(async || console.client.post(&path, body.clone()).await).await)
        };
        let (mut answers, mut refusals) =
            (stream::iter(uuids.iter().copied()).map(begin).buffered(AT_ONCE), BTreeMap::new());
        while let Some((uuid, answer)) = answers.next().await {
            match answer {
                Err(error)
                    if Failure::status_of(&error)
                        .is_some_and(|it| matches!(it.as_u16(), 400 | 404 | 409)) =>
                {
                    refusals.insert(uuid, error.to_string());
                }
                answer => _ = answer?,
            }
        }
        Ok(refusals)
    }
}

/// `look` gives the machines whose intake has yet to come to its end.
async fn follow(console: &Console, total: usize, look: impl AsyncFn() -> Result<Vec<Machine>>) -> Result<()> {
    let (mut told, mut last_status) = (BTreeSet::new(), String::new());
    loop {
        let unfinished = look().await?;
        let mut counts = BTreeMap::new();
        for it in &unfinished {
            let stage = it.stage.as_deref().unwrap_or_default().replace('_', "-");
            if it.has_stopped() && told.insert(it.uuid) {
                console.progress(&format!(
                    "{} stopped at {stage}: {}",
                    it.name,
                    it.reason.as_deref().unwrap_or("held")
                ));
            }
            *counts
                .entry(if it.has_stopped() { "stopped".into() } else { format!("at {stage}") })
                .or_default() += 1;
        }
        if unfinished.iter().all(Machine::has_stopped) {
            return Ok(());
        }
        let status = format!("of {total} {}: {}", if total == 1 { "node" } else { "nodes" }, tally(&counts));
        if std::mem::replace(&mut last_status, status) != last_status {
            console.progress(&last_status);
        }
        console.pause_for(unfinished.len()).await;
    }
}

/// The nodes of a roster that are new or out of the pool, unless they are not to be cleaned.
pub async fn would_erase(console: &Console, nodes: &[&Entry]) -> Result<Vec<String>> {
    let path = "/v1/nodes?include_children=true&fields=uuid,provision_state,instance_uuid,automated_clean";
    let fleet = console.client.list(path).await?;
    let fleet = BTreeMap::from_iter(fleet.iter().map(|node| (node["uuid"].as_str(), node)));
    let is_erased = |entry: &&&Entry| {
        let known = fleet.get(&entry.text("uuid"));
        let is_out = |node: &&Value| {
            let state = node["provision_state"].as_str().and_then(|state| state.parse().ok());
            node["instance_uuid"].is_null() && state.is_some_and(State::may_begin_intake)
        };
        let cleans = entry.fields.get("automated_clean").or(known.map(|node| &node["automated_clean"]));
        known.is_none_or(is_out) && cleans != Some(&Value::Bool(false))
    };
    Ok(nodes.iter().filter(is_erased).map(|entry| entry.label().to_owned()).collect())
}

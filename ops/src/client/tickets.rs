//! `ironlease ticket`.

use anyhow::{Context, Result};
use clap::Subcommand;
use ironlease_types::fleet::{Resolution, TicketEvent, TicketView};
use serde_json::{Value, json};

use super::follow::Progress;
use super::output::Columns;
use super::selection::{Chosen, Listing};
use super::{Console, Failure, path_of, query, typed};

pub(crate) const COLUMNS: &Columns = &[
    "uuid",
    "state",
    "node=node_name",
    "serial=serial_number",
    "code=hint/code",
    "needs person=needs_person",
    "opened=opened_at",
];

#[derive(Subcommand)]
pub enum Action {
    /// List the open tickets
    List {
        /// Resolved ones too
        #[arg(long)]
        all: bool,
        #[arg(long)]
        node: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Show one ticket, with its evidence and history
    Show {
        /// Its UUID, or its node's name
        ticket: String,
    },
    /// Check each node and, if it is well, return it to service; a ticket is named by its UUID or its node
    Resolve {
        #[command(flatten)]
        tickets: Chosen,
        /// What was done
        #[arg(long)]
        note: Option<String>,
        /// A person has looked at the machine; a flagged ticket needs this
        #[arg(long)]
        inspected: bool,
    },
}

impl Action {
    pub(super) async fn run(self, console: &Console) -> Result<()> {
        match self {
            Self::List { all, node, listing } => {
                let filters = [("state", (!all).then_some("open")), ("node", node.as_deref())];
                console.list(&format!("tickets?{}", query(&filters)), &listing, COLUMNS).await
            }
            Self::Show { ticket } => console.get("tickets", &uuid_of(console, &ticket).await?).await,
            Self::Resolve { tickets, note, inspected } => {
                let names =
                    tickets.names(async |it| console.find("tickets?state=open", &it, COLUMNS).await).await?;
                let resolution = json!(Resolution { note, inspected });
                console
                    .for_each(&names, async |console, ticket| {
                        resolve(console, ticket, resolution.clone()).await
                    })
                    .await
            }
        }
    }
}

async fn resolve(console: &Console, ident: &str, resolution: Value) -> Result<Value> {
    let path = format!("{}/resolve", path_of("tickets", &uuid_of(console, ident).await?));
    console.progress("Checking the node...");
    let look = |answer: &Value| {
        let TicketView::<Value> { resolved_at, history, .. } = typed(answer)?;
        match history.last().filter(|entry| entry.event == TicketEvent::CheckFailed) {
            Some(failed) => {
                let body = json!({"code": "still_broken", "detail": failed.note, "ticket": answer});
                Err(Failure { status: None, body }.into())
            }
            None => Ok(Progress { news: Vec::new(), status: resolved_at.is_none().then(String::new) }),
        }
    };
    console.follow("tickets", console.client.post(&path, resolution).await?, look).await
}

/// A node's name stands for its oldest open ticket, or else for its latest.
async fn uuid_of(console: &Console, ident: &str) -> Result<String> {
    if uuid::Uuid::try_parse(ident).is_ok() {
        return Ok(ident.into());
    }
    let tickets =
        console.client.list(&format!("/fleet/v1/tickets?{}", query(&[("node", Some(ident))]))).await?;
    let ticket = tickets.iter().find(|ticket| ticket["state"] == "open").or(tickets.last());
    let missing = || format!("the node {ident} has no ticket; `ironlease node show` gives its holds");
    Ok(ticket.and_then(|ticket| ticket["uuid"].as_str()).with_context(missing)?.into())
}

//! `ironlease ticket`.

use anyhow::{Context, Result};
use clap::Subcommand;
use ironlease_types::fleet::{Resolution, TicketEvent, TicketView};
use serde_json::{Value, json};

use super::output::Columns;
use super::{Console, Failure, POLL_PERIOD, path_of, query, typed};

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
    },
    /// Show one ticket, with its evidence and history
    Show {
        /// Its UUID, or its node's name
        ticket: String,
    },
    /// Check the node and, if it is well, return it to service
    Resolve {
        /// Its UUID, or its node's name
        ticket: String,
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
            Self::List { all, node } => {
                let filters = [("state", (!all).then_some("open")), ("node", node.as_deref())];
                console.list("tickets", &filters, COLUMNS).await
            }
            Self::Show { ticket } => console.get("tickets", &uuid_of(console, ticket).await?).await,
            Self::Resolve { ticket, note, inspected } => {
                let path = path_of("tickets", &uuid_of(console, ticket).await?);
                console.progress("Checking the node...");
                let resolution = json!(Resolution { note, inspected });
                let mut ticket = console.client.post(&format!("{path}/resolve"), resolution).await?;
                while let TicketView::<Value> { resolved_at: None, history, .. } = typed(&ticket)? {
                    if let Some(failed) =
                        history.last().filter(|entry| entry.event == TicketEvent::CheckFailed)
                    {
                        let body = json!({"code": "still_broken", "detail": failed.note, "ticket": ticket});
                        return Err(Failure { status: None, body }.into());
                    }
                    tokio::time::sleep(POLL_PERIOD).await;
                    ticket = console.client.get(&path).await?;
                }
                console.show(&ticket)
            }
        }
    }
}

/// A node's name stands for its latest ticket, which is the open one if it has any.
async fn uuid_of(console: &Console, ident: String) -> Result<String> {
    if uuid::Uuid::try_parse(&ident).is_ok() {
        return Ok(ident);
    }
    let tickets =
        console.client.list(&format!("/fleet/v1/tickets?{}", query(&[("node", Some(&ident))]))).await?;
    let latest = tickets.last().and_then(|ticket| ticket["uuid"].as_str());
    Ok(latest
        .with_context(|| format!("the node {ident} has no ticket; `ironlease node show` gives its holds"))?
        .into())
}

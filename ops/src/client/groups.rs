//! `ironlease group`.

use anyhow::{Result, bail};
use clap::Subcommand;
use ironlease_types::fleet::{GroupView, InstanceState, NewGroup};
use serde_json::Value;

use super::follow::{Progress, Start};
use super::instances::Request;
use super::output::{Columns, tally};
use super::selection::Listing;
use super::{Console, Failure, typed};

#[derive(Subcommand)]
pub enum Action {
    /// Create so many instances, and wait until all are active or none is left
    Create {
        /// How many
        #[arg(long)]
        count: usize,
        /// Spread them evenly over this failure domain, such as rack
        #[arg(long, value_name = "PROPERTY", conflicts_with_all = ["spread", "anti_affinity"])]
        spread_over: Option<String>,
        #[command(flatten)]
        members: Box<Request>,
        #[command(flatten)]
        start: Start,
    },
    /// List the groups
    List(Listing),
    /// Show one group; `instance list --group` lists its members
    Show { group: String },
    /// Delete groups with their members, and wait until the nodes have been given back
    Delete {
        #[arg(required = true)]
        groups: Vec<String>,
        /// Return as soon as the request is accepted
        #[arg(long)]
        no_wait: bool,
    },
}

impl Action {
    pub(super) async fn run(self, console: &Console) -> Result<()> {
        const COLUMNS: &Columns = &[
            "name",
            "uuid",
            "state",
            "count",
            "active=members/active",
            "spread over=spread_over",
            "code=hint/code",
            "image",
        ];
        match self {
            Self::Create { count, spread_over, members, start } => {
                let body = NewGroup { count, spread_over, members: members.body()? };
                let mut group = start.post(console, "/fleet/v1/groups", &body).await?;
                if !start.no_wait {
                    group =
                        console.follow("groups", group, |it| progress(it, InstanceState::Building)).await?;
                }
                match typed::<GroupView<Value>>(&group)?.state {
                    InstanceState::Error => Err(Failure { status: None, body: group }.into()),
                    InstanceState::Deleting => bail!("the group has been deleted meanwhile"),
                    InstanceState::Building | InstanceState::Active => console.show(&group),
                }
            }
            Self::List(listing) => console.list("groups", &listing, COLUMNS).await,
            Self::Show { group } => console.get("groups", &group).await,
            Self::Delete { groups, no_wait } => {
                console
                    .delete_all("groups", &groups, no_wait, |it| progress(it, InstanceState::Deleting))
                    .await
            }
        }
    }
}

fn progress(answer: &Value, state: InstanceState) -> Result<Progress> {
    let group: GroupView<Value> = typed(answer)?;
    let step = group.step.map_or(state.to_string(), |step| step.replace('_', " "));
    let step = group.waiting_for.map_or(step, |what| format!("waiting for {what}"));
    let members = Some(tally(&group.members)).filter(|it| !it.is_empty()).map(|it| format!(": {it}"));
    let status = (group.state == state).then(|| step + &members.unwrap_or_default());
    Ok(Progress { news: Vec::new(), status })
}

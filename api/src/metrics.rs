//! The page that Prometheus scrapes: the registry's counters, and gauges of the fleet as it is now.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use ironlease_model::Tag;
use prometheus::core::Collector;
use prometheus::{IntGaugeVec, Opts, TEXT_FORMAT, TextEncoder};

use crate::Api;
use crate::error::{Answer, ApiError};
use crate::gauges::{FleetGauges, Series};

/// How long a scrape waits for the store: well within Prometheus's default timeout, so that it tells of an outage.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);

/// A gauge's name after `ironlease_`, its help, and its label if it has one.
type Gauge = (&'static str, &'static str, Option<(&'static str, String)>);

pub async fn scrape(api: Arc<Api>, fleet_gauges: Arc<OnceLock<FleetGauges>>) -> Answer {
    let fleet_gauges = fleet_gauges.get_or_init(|| FleetGauges::start(&api));
    let is_member = api.cluster.is_member();
    let is_current =
        is_member && matches!(tokio::time::timeout(STORE_TIMEOUT, api.cluster.catch_up()).await, Ok(Ok(())));
    let version = Some(("version", env!("CARGO_PKG_VERSION").to_owned()));
    let (revision, restored) = api.cluster.peek(|fleet| (fleet.revision, fleet.count(&Tag::Restored) as i64));
    let mut gauges: Vec<(Gauge, i64)> = vec![
        (("build_info", "Always 1; the label names this conductor's release.", version), 1),
        (("member", "1 while this conductor is a member of its cluster.", None), is_member.into()),
        (("ready", "1 if it is a member and could read the store for this scrape.", None), is_current.into()),
        (("replica_revision", "The store's revision that the replica has reached.", None), revision),
        (
            ("restored_nodes", "Nodes of the whole fleet that await their cutover after a restore.", None),
            restored,
        ),
    ];
    // A conductor that is cut off would go on counting the nodes that the others have taken over.
    if is_current {
        let totals = fleet_gauges.totals().await.unwrap_or_default();
        gauges.extend(totals.into_iter().map(|(series, total)| (describe(series), total)));
    }
    let page = encode(&api, gauges).map_err(|error| ApiError::unavailable(error.to_string()))?;
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], page).into_response())
}

fn describe(series: Series) -> Gauge {
    let by = |label, value: &dyn ToString| Some((label, value.to_string().to_lowercase()));
    match series {
        Series::Nodes(state) => ("nodes", "This conductor's share of the nodes.", by("state", &state)),
        Series::ClassNodes(class) => {
            ("class_nodes", "Its share of a class's nodes.", Some(("resource_class", class)))
        }
        Series::FreeNodes(class) => (
            "free_nodes",
            "Its share of the nodes that an instance could have now.",
            Some(("resource_class", class)),
        ),
        Series::Oldest(condition, _) => (
            "oldest_state_timestamp_seconds",
            "When the first of its failed or waiting nodes entered its state; 0 with none.",
            by("condition", &condition),
        ),
        Series::Holds(kind) => ("holds", "Holds on its share of the nodes.", by("kind", &kind)),
        Series::Reservations => ("reservations", "Nodes that this conductor has reserved.", None),
        Series::UnownedNodes => {
            ("unowned_nodes", "Its share of the nodes whose group has no conductor.", None)
        }
        Series::CoolingNodes => {
            ("cooling_nodes", "Its share of the nodes that are in an incident, or that the cap spared.", None)
        }
        Series::Instances(state) => ("instances", "Its share of the instances.", by("state", &state)),
        Series::Stacks(stage) => ("stacks", "Its share of the stacks.", by("status", &stage)),
        Series::OpenTickets(kind) => ("open_tickets", "Its share of the open tickets.", by("kind", &kind)),
        Series::DeadLetters => ("dead_letters", "Its share of the events that no webhook took.", None),
    }
}

/// The gauges are made anew for each scrape, so that two at once cannot mix their figures.
fn encode(api: &Api, gauges: Vec<(Gauge, i64)>) -> prometheus::Result<String> {
    let mut families = BTreeMap::new();
    for ((name, help, label), value) in gauges {
        let (label, label_value) = label.unzip();
        let family = IntGaugeVec::new(Opts::new(name, help).namespace("ironlease"), label.as_slice())?;
        families.entry(name).or_insert(family).with_label_values(label_value.as_slice()).set(value);
    }
    let mut page = api.registry.gather();
    page.extend(families.values().flat_map(Collector::collect));
    TextEncoder::new().encode_to_string(&page)
}

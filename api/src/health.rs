//! `/healthz`, `/readyz` and `/metrics`.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use ironlease_model::Fleet;
use ironlease_model::faults::HoldKind;
use ironlease_model::node::{Node, State};
use ironlease_model::subject::Subject;
use prometheus::{
    IntGauge, IntGaugeVec, TEXT_FORMAT, TextEncoder, register_int_gauge_vec_with_registry,
    register_int_gauge_with_registry,
};
use serde_json::json;
use strum::IntoEnumIterator;

use crate::call::{Call, ok};
use crate::error::{Answer, ApiError};
use crate::{Api, Routes};

pub fn routes(api: &Api) -> Routes {
    let gauges = Gauges::register(api).expect("the names are valid, and a registry serves one conductor");
    Routes::new()
        .route("/healthz", get(async || ok(&json!({"status": "alive"}))))
        .route("/readyz", get(ready))
        .route("/metrics", get(async move |call: Call| gauges.scrape(&call.api)))
}

async fn ready(call: Call) -> Answer {
    if call.api.stopping.is_cancelled() || !call.api.is_member.load(Ordering::Relaxed) {
        return Err(ApiError::unavailable("This conductor is not a member of its cluster at present."));
    }
    call.api.cluster.catch_up().await?;
    Ok(ok(&json!({"status": "ready", "name": call.api.name})))
}

/// Each conductor counts only the nodes that it owns, so the sum over conductors is the fleet's.
#[derive(Clone)]
struct Gauges {
    nodes: IntGaugeVec,
    holds: IntGaugeVec,
    reservations: IntGauge,
    member: IntGauge,
}

impl Gauges {
    #[allow(clippy::disallowed_types, reason = "the macros of prometheus build an empty HashMap")]
    fn register(Api { registry, .. }: &Api) -> prometheus::Result<Self> {
        Ok(Self {
            nodes: register_int_gauge_vec_with_registry!(
                "ironlease_nodes",
                "Nodes that this conductor owns.",
                &["state"],
                registry
            )?,
            holds: register_int_gauge_vec_with_registry!(
                "ironlease_holds",
                "Holds on the nodes that this conductor owns.",
                &["kind"],
                registry
            )?,
            reservations: register_int_gauge_with_registry!(
                "ironlease_reservations",
                "Nodes that this conductor has reserved.",
                registry
            )?,
            member: register_int_gauge_with_registry!(
                "ironlease_member",
                "1 while this conductor is a member of its cluster.",
                registry
            )?,
        })
    }

    fn scrape(&self, api: &Api) -> Answer {
        api.cluster.peek(|fleet| self.count(fleet, &api.name));
        self.member.set(api.is_member.load(Ordering::Relaxed).into());
        let text = TextEncoder::new().encode_to_string(&api.registry.gather());
        Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text.map_err(|error| ApiError::unavailable(error.to_string()))?)
            .into_response())
    }

    fn count(&self, fleet: &Fleet, name: &str) {
        let (mut states, mut holds, mut reserved) = (BTreeMap::<_, i64>::new(), BTreeMap::<_, i64>::new(), 0);
        let is_ours =
            |node: &&Node| fleet.owner(Subject::Node(node.id)).is_some_and(|owner| owner.name == name);
        for node in fleet.table::<Node>().iter().filter(is_ours) {
            *states.entry(node.state).or_default() += 1;
            node.holds.iter().for_each(|hold| *holds.entry(hold.kind).or_default() += 1);
            reserved += i64::from(fleet.reservation(Subject::Node(node.id)).is_some());
        }
        for state in State::iter() {
            self.nodes.with_label_values(&[state.to_string()]).set(states.remove(&state).unwrap_or(0));
        }
        for kind in HoldKind::iter() {
            self.holds.with_label_values(&[kind.to_string()]).set(holds.remove(&kind).unwrap_or(0));
        }
        self.reservations.set(reserved);
    }
}

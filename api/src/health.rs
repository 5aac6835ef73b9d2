//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::{Arc, OnceLock};

use serde_json::json;

use crate::call::{Call, ok};
use crate::error::{Answer, ApiError};
use crate::metrics;
use crate::route::{Route, Rule, get};

pub fn routes() -> Vec<Route> {
    // The count starts with the first scrape, so that a conductor which nobody scrapes keeps none.
    let gauges = Arc::new(OnceLock::new());
    let alive = async |_| Ok(ok(&json!({"status": "alive"})));
    let scrape = move |call: Call| metrics::scrape(call.api, gauges.clone());
    vec![
        get("/healthz", Rule::Probe, alive, "Say that the process runs"),
        get("/readyz", Rule::Probe, ready, "Say whether this conductor can serve"),
        get("/metrics", Rule::Monitoring, scrape, "Show the metrics"),
    ]
}

async fn ready(call: Call) -> Answer {
    if call.api.stopping.is_cancelled() || !call.api.cluster.is_member() {
        return Err(ApiError::unavailable("This conductor is not a member of its cluster at present."));
    }
    call.api.cluster.catch_up().await?;
    Ok(ok(&json!({"status": "ready", "name": call.api.name})))
}

//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use axum::routing::get;
use serde_json::json;

use crate::call::{Call, ok};
use crate::census::Census;
use crate::error::{Answer, ApiError};
use crate::{Routes, metrics};

pub fn routes() -> Routes {
    // It starts with the first scrape, so that a conductor which nobody scrapes keeps no census.
    let census = Arc::new(OnceLock::new());
    let scrape = async move |call: Call| {
        metrics::scrape(&call.api, census.get_or_init(|| Census::start(&call.api))).await
    };
    Routes::new()
        .route("/healthz", get(async || ok(&json!({"status": "alive"}))))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
}

async fn ready(call: Call) -> Answer {
    if call.api.stopping.is_cancelled() || !call.api.is_member.load(Ordering::Relaxed) {
        return Err(ApiError::unavailable("This conductor is not a member of its cluster at present."));
    }
    call.api.cluster.catch_up().await?;
    Ok(ok(&json!({"status": "ready", "name": call.api.name})))
}

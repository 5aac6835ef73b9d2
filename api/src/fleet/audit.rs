//! The proof that nothing leaked.

use axum::routing::{get, post};
use ironlease_actors::Auditor;
use serde_json::json;

use crate::Routes;
use crate::call::{Call, ok};
use crate::error::Answer;

pub fn routes() -> Routes {
    Routes::new().route("/fleet/v1/audit", get(audit)).route("/fleet/v1/audit/repair", post(repair))
}

fn auditor(call: &Call) -> Auditor<'_> {
    Auditor { cluster: &call.api.cluster, image_store: call.api.image_store.as_ref() }
}

async fn audit(call: Call) -> Answer {
    call.allow_params(&[])?;
    Ok(ok(&auditor(&call).audit().await?))
}

async fn repair(call: Call) -> Answer {
    call.allow_params(&[])?;
    let (repaired, left) = auditor(&call).repair().await?;
    let mut report = json!(left);
    report["repaired"] = json!(repaired);
    Ok(ok(&report))
}

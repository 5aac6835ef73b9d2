//! The proof that nothing leaked.

use ironlease_actors::Auditor;
use ironlease_model::Key;
use ironlease_types::Refusal;
use serde_json::json;

use crate::call::{Call, ok};
use crate::error::Answer;
use crate::route::{Route, Rule, delete, get, post};

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/audit", Rule::WholeFleet, audit, "List what has leaked, and what is missing"),
        post("/fleet/v1/audit/repair", Rule::Admin, repair, "Delete what has leaked"),
        delete(
            "/fleet/v1/audit/unreadable/{kind}/{id}",
            Rule::Admin,
            discard,
            "Discard an unreadable record",
        ),
    ]
}

fn auditor(call: &Call) -> Auditor<'_> {
    Auditor { cluster: &call.api.cluster, image_store: call.api.image_store.as_ref() }
}

async fn audit(call: Call) -> Answer {
    Ok(ok(&auditor(&call).audit().await?))
}

async fn repair(call: Call) -> Answer {
    let (repaired, left) = auditor(&call).repair().await?;
    let mut report = json!(left);
    report["repaired"] = json!(repaired);
    Ok(ok(&report))
}

async fn discard(call: Call) -> Answer<()> {
    let name = format!("{}{}/{}", Key::PREFIX, call.parameter(0), call.parameter(1));
    let key = Key::parse(&name).ok_or_else(|| Refusal::not_found("Unreadable record", name))?;
    call.api.cluster.discard_unreadable(key).await?;
    Ok(())
}

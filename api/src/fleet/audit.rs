//! The proof that nothing leaked.

use ironlease_model::Key;
use ironlease_types::Refusal;
use ironlease_types::fleet::AuditReport;

use crate::call::{Call, ok};
use crate::error::Answer;
use crate::route::{Route, Rule, delete, get, post};

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/audit", Rule::WholeFleet, |call| audit(call, false), "List leaks and losses")
            .answers::<AuditReport>(),
        post("/fleet/v1/audit/repair", Rule::Admin, |call| audit(call, true), "Delete leaks")
            .answers::<AuditReport>(),
        delete(
            "/fleet/v1/audit/unreadable/{kind}/{id}",
            Rule::Admin,
            discard,
            "Discard an unreadable record",
        ),
    ]
}

async fn audit(call: Call, repair: bool) -> Answer {
    Ok(ok(&(call.api.audit)(repair).await?))
}

async fn discard(call: Call) -> Answer<()> {
    let name = format!("{}{}/{}", Key::PREFIX, call.parameter(0), call.parameter(1));
    let key = Key::parse(&name).ok_or_else(|| Refusal::not_found("Unreadable record", name))?;
    call.api.cluster.discard_unreadable(key).await?;
    Ok(())
}

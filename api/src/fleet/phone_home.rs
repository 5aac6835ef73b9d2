//! Where cloud-init reports that a deployed system is up. It has no login, only its deploy's token.

use ironlease_model::node;

use crate::call::Call;
use crate::error::Answer;
use crate::route::{Route, Rule, post};

pub fn routes() -> Vec<Route> {
    vec![
        post("/fleet/v1/nodes/{id}/phone_home", Rule::Open, phone_home, "For cloud-init: the system is up")
            .loose_query("token"),
    ]
}

async fn phone_home(call: Call) -> Answer<()> {
    call.transact(|draft| node::phone_home(draft, call.ident(), call.param("token").unwrap_or_default()))
        .await?;
    Ok(())
}

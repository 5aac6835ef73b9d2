//! Where cloud-init reports that a deployed system is up. It has no login, only its deploy's token.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::post;
use ironlease_model::node;

use crate::Routes;
use crate::call::Call;
use crate::error::Answer;

pub fn routes() -> Routes {
    Routes::new().route("/fleet/v1/nodes/{id}/phone_home", post(phone_home))
}

async fn phone_home(call: Call) -> Answer {
    call.transact(|draft| node::phone_home(draft, call.ident(), call.param("token").unwrap_or_default()))
        .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

//! What a machine and its BMC call during a deploy. They have no login, only that deploy's token.

use std::ops::Range;

use axum::body::Bytes;
use ironlease_drivers::config_drive::image_of;
use ironlease_model::{Node, node};
use ironlease_types::Refusal;

use crate::boot::ranges;
use crate::call::Call;
use crate::error::Answer;
use crate::route::{Route, Rule, get, post};

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/nodes/{id}/config_drive.img", Rule::Media, serve, "For a BMC: a node's config drive")
            .loose_query("token")
            .streams(ranges::BINARY),
        post("/fleet/v1/nodes/{id}/phone_home", Rule::Open, phone_home, "For cloud-init: the system is up")
            .loose_query("token"),
    ]
}

fn token(call: &Call) -> &str {
    call.param("token").unwrap_or_default()
}

async fn phone_home(call: Call) -> Answer<()> {
    call.transact(|draft| node::phone_home(draft, call.ident(), token(&call))).await
}

/// The image is made from the record at each request, so any conductor serves it and no file can leak.
async fn serve(call: Call) -> Answer {
    let reading = call.read(|fleet| {
        let node = fleet.table::<Node>().find(call.ident());
        let drive = node.and_then(|node| node.config_drive_opened_by(fleet, token(&call)));
        drive.ok_or_else(|| Refusal::not_found("Config drive of node", call.ident()))
    });
    let image = image_of(&reading.await?).map_err(|evidence| Refusal::conflict(evidence.detail))?;
    let image = Bytes::from(image);
    let read = |range: Range<u64>| image.slice(range.start as usize..range.end as usize).into();
    Ok(ranges::answer(&call.headers, ranges::BINARY, Some(image.len() as u64), read))
}

//! Serves a node's config drive to its BMC. The image is made from the record at each request, so
//! any conductor can serve it and there is no file to leak.

use std::ops::Range;

use axum::body::Bytes;
use ironlease_drivers::config_drive::image_of;
use ironlease_model::Node;
use ironlease_types::Refusal;

use crate::boot::ranges;
use crate::call::Call;
use crate::error::Answer;
use crate::route::{Route, Rule, get};

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/nodes/{id}/config_drive.img", Rule::Media, serve, "For a BMC: a node's config drive")
            .loose_query("token")
            .streams(ranges::BINARY),
    ]
}

async fn serve(call: Call) -> Answer {
    let reading = call.read(|fleet| {
        let token = call.param("token").unwrap_or_default();
        let drive = fleet
            .table::<Node>()
            .find(call.ident())
            .and_then(|node| node.config_drive_opened_by(fleet, token));
        drive.ok_or_else(|| Refusal::not_found("Config drive of node", call.ident()))
    });
    let image = image_of(&reading.await?).map_err(|evidence| Refusal::conflict(evidence.detail))?;
    let image = Bytes::from(image);
    let read = |range: Range<u64>| image.slice(range.start as usize..range.end as usize).into();
    Ok(ranges::answer(&call.headers, ranges::BINARY, Some(image.len() as u64), read))
}

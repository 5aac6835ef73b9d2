//! Serves a node's config drive to its BMC. The image is made from the record at each request, so
//! any conductor can serve it and there is no file to leak.

use std::ops::Range;

use axum::body::Bytes;
use axum::routing::get;
use ironlease_drivers::config_drive::{ConfigDrive, build};
use ironlease_model::node::Node;
use ironlease_model::{Id, Refusal};

use crate::Routes;
use crate::boot::ranges;
use crate::call::Call;
use crate::error::Answer;

pub fn routes() -> Routes {
    Routes::new().route("/fleet/v1/nodes/{id}/config_drive.img", get(serve))
}

async fn serve(call: Call) -> Answer {
    // Digests are compared, so that the time taken tells nothing about the token.
    let digest = |token: &str| Id::<()>::derived(&[token.as_bytes()]);
    let reading = call.read(|fleet| {
        let node = fleet.require::<Node>(call.ident())?;
        let knows_token = node
            .config_drive_token
            .as_ref()
            .is_some_and(|token| Some(digest(token.expose())) == call.param("token").map(digest));
        let drive = node.settings.instance_info.expose().remove("configdrive").filter(|_| knows_token);
        Ok((node.id, drive.ok_or_else(|| Refusal::not_found("Config drive of node", call.ident()))?))
    });
    let (node, drive) = reading.await?;
    let mut drive = ConfigDrive::from_json(&drive).map_err(|evidence| Refusal::conflict(evidence.detail))?;
    // cloud-init ignores a drive that has no uuid.
    if let Some(meta_data) = drive.meta_data.as_object_mut() {
        meta_data.entry("uuid").or_insert_with(|| node.to_string().into());
    }
    let image = build(&drive).map_err(|evidence| Refusal::conflict(evidence.detail))?;
    let image = Bytes::from(image);
    let read = |range: Range<u64>| image.slice(range.start as usize..range.end as usize).into();
    Ok(ranges::answer(&call.headers, ranges::BINARY, Some(image.len() as u64), read))
}

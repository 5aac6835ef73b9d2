//! Serves a node's config drive to its BMC. The image is made from the record at each request, so
//! any conductor can serve it and there is no file to leak.

use std::ops::Range;

use axum::http::StatusCode;
use axum::http::header::{ACCEPT_RANGES, CACHE_CONTROL, CONTENT_RANGE, CONTENT_TYPE, RANGE};
use axum::response::IntoResponse;
use axum::routing::get;
use ironlease_drivers::config_drive::{ConfigDrive, build};
use ironlease_model::node::Node;
use ironlease_model::{Id, Refusal};

use crate::Routes;
use crate::call::Call;
use crate::error::{Answer, ApiError};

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

    let headers =
        [(CONTENT_TYPE, "application/octet-stream"), (ACCEPT_RANGES, "bytes"), (CACHE_CONTROL, "no-store")];
    match call.headers.get(RANGE).and_then(|range| byte_range(range.to_str().ok()?, image.len())) {
        None => Ok((headers, image).into_response()),
        Some(range) if range.is_empty() => Err(ApiError::new(
            StatusCode::RANGE_NOT_SATISFIABLE,
            "bad_range",
            format!("The image has {} bytes.", image.len()),
        )),
        Some(range) => {
            let content_range =
                [(CONTENT_RANGE, format!("bytes {}-{}/{}", range.start, range.end - 1, image.len()))];
            Ok((StatusCode::PARTIAL_CONTENT, headers, content_range, image[range].to_vec()).into_response())
        }
    }
}

/// BMCs read virtual media in single ranges. Any other form gets the whole image, as HTTP allows.
fn byte_range(header: &str, length: usize) -> Option<Range<usize>> {
    Some(match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", count) => length.saturating_sub(count.parse().ok()?)..length,
        (first, "") => first.parse().ok()?..length,
        (first, last) => first.parse().ok()?..last.parse::<usize>().ok()?.saturating_add(1).min(length),
    })
}

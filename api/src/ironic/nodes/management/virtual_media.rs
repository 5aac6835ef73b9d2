//! Virtual media that an operator attaches. The BMC fetches an image itself; no conductor does.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{delete, get};
use ironlease_model::hardware::{Listing, Management, MediaDevice};
use ironlease_model::image_url::MAX_URL_BYTES;
use ironlease_model::secret::Sealed;
use ironlease_model::{Refusal, node};
use serde::Deserialize;
use strum::IntoEnumIterator;

use super::require_redfish;
use crate::Routes;
use crate::call::{Call, ok, parse_word};
use crate::error::Answer;
use crate::ironic::version::since;

const SCHEMES: [&str; 5] = ["http", "https", "nfs", "cifs", "smb"];

pub fn routes() -> Routes {
    let media = get(list).post(attach).delete(detach).fallback(other_method);
    Routes::new()
        .route("/v1/nodes/{node}/vmedia", media)
        .route("/v1/nodes/{node}/vmedia/{types}", delete(detach))
}

/// To an older version the route does not exist, whatever the method.
async fn other_method(call: Call) -> Answer {
    call.version.require_route(since::CHANGE_MEDIA)?;
    Ok(StatusCode::METHOD_NOT_ALLOWED.into_response())
}

async fn list(call: Call) -> Answer {
    call.version.require_route(since::LIST_MEDIA)?;
    let node = call.node().await?;
    require_redfish(&node, "get_virtual_media")?;
    Ok(ok(&call.read_rows(&node, Listing::VirtualMedia).await?))
}

async fn attach(call: Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        device_type: String,
        image_url: String,
        image_download_source: Option<String>,
    }
    call.version.require_route(since::CHANGE_MEDIA)?;
    let Body { device_type, image_url, image_download_source } = call.json()?;
    let device = parse_word("device_type", &device_type)?;
    let is_remote = |url: url::Url| SCHEMES.contains(&url.scheme()) && url.has_host();
    if image_url.len() > MAX_URL_BYTES || !url::Url::parse(&image_url).is_ok_and(is_remote) {
        let schemes = SCHEMES.join(", ");
        return Err(Refusal::invalid(format!(
            "image_url must be a URL of at most {MAX_URL_BYTES} bytes, with one of the schemes {schemes}."
        ))
        .into());
    }
    if image_download_source.is_some_and(|source| source != "http") {
        return Err(Refusal::invalid(
            "The BMC fetches the image itself. Leave out image_download_source, or set it to http.",
        )
        .into());
    }
    change(&call, "attach_virtual_media", Management::AttachMedia { device, url: Sealed::new(&image_url) })
        .await
}

async fn detach(call: Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        #[serde(default)]
        device_types: Vec<String>,
    }
    call.version.require_route(since::CHANGE_MEDIA)?;
    call.allow_params(&["device_types"])?;
    let in_body = call.json::<Body>()?.device_types;
    let in_url =
        call.named("types").or(call.param("device_types")).into_iter().flat_map(|types| types.split(','));
    let named = in_url.chain(in_body.iter().map(String::as_str)).map(|name| parse_word("device type", name));
    let named: Vec<MediaDevice> = named.collect::<Result<_, _>>()?;
    let devices = MediaDevice::iter().filter(|device| named.is_empty() || named.contains(device)).collect();
    change(&call, "detach_virtual_media", Management::DetachMedia(devices)).await
}

/// As in Ironic, the answer does not wait. A failure shows in the node's `last_error`.
async fn change(call: &Call, what: &str, change: Management) -> Answer {
    call.on_node(|draft, node| {
        require_redfish(&node, what).and_then(|()| node::manage(draft, node, change.clone()))
    })
    .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

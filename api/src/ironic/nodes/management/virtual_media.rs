//! Virtual media that an operator attaches. The BMC fetches an image itself; no conductor does.

use ironlease_model::node;
use ironlease_types::hardware::{Feature, Listing, Management, MediaDevice};
use ironlease_types::{MAX_URL_BYTES, Refusal, Sealed};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use strum::IntoEnumIterator;

use crate::call::{Call, ok, parse_word};
use crate::error::Answer;
use crate::ironic::version::since;
use crate::openapi::words;
use crate::route::{Route, Rule, delete, get, post, refusal};

const SCHEMES: [&str; 5] = ["http", "https", "nfs", "cifs", "smb"];

pub fn routes() -> Vec<Route> {
    let (path, rule) = ("/v1/nodes/{node}/vmedia", Rule::Admin);
    let changes = [
        post(path, rule, attach, "Insert a virtual medium").body::<Insert>(),
        delete(path, rule, detach, "Eject virtual media").query("device_types").body::<Eject>(),
        delete(format!("{path}/{{types}}"), rule, detach, "Eject media of some types").query("device_types"),
        // To an older version the path does not exist, whatever the method.
        refusal(path, rule, 405),
    ];
    let list =
        get(path, rule, list, "List its virtual media").since(since::LIST_MEDIA).answers::<Vec<Value>>();
    changes.into_iter().map(|route| route.since(since::CHANGE_MEDIA)).chain([list]).collect()
}

async fn list(call: Call) -> Answer {
    let node = call.node().await?;
    node.require_feature(Feature::VirtualMedia, "get_virtual_media")?;
    Ok(ok(&call.read_rows(&node, Listing::VirtualMedia).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Insert {
    #[schemars(schema_with = "words::<MediaDevice>")]
    device_type: String,
    image_url: String,
    image_download_source: Option<String>,
}

async fn attach(call: Call) -> Answer<()> {
    let Insert { device_type, image_url, image_download_source } = call.json()?;
    let device = parse_word("device_type", &device_type)?;
    let is_remote = |url: url::Url| SCHEMES.contains(&url.scheme()) && url.has_host();
    if image_url.len() > MAX_URL_BYTES || !url::Url::parse(&image_url).is_ok_and(is_remote) {
        let schemes = SCHEMES.join(", ");
        return Err(Refusal::invalid(format!(
            "image_url must be a URL of at most {MAX_URL_BYTES} bytes, with one of the schemes {schemes}."
        ))
        .into());
    }
    // Whichever it is, the BMC fetches the image itself.
    if image_download_source.is_some_and(|source| !["http", "local", "swift"].contains(&source.as_str())) {
        return Err(Refusal::invalid("image_download_source must be http, local or swift.").into());
    }
    change(&call, Management::AttachMedia { device, url: Sealed::new(&image_url) }).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Eject {
    #[serde(default)]
    device_types: Vec<String>,
}

async fn detach(call: Call) -> Answer<()> {
    let in_body = call.json::<Eject>()?.device_types;
    let in_url =
        call.named("types").or(call.param("device_types")).into_iter().flat_map(|types| types.split(','));
    let named = in_url.chain(in_body.iter().map(String::as_str)).map(|name| parse_word("device type", name));
    let named: Vec<MediaDevice> = named.collect::<Result<_, _>>()?;
    let devices = MediaDevice::iter().filter(|device| named.is_empty() || named.contains(device)).collect();
    change(&call, Management::DetachMedia(devices)).await
}

/// As in Ironic, the answer does not wait. A failure shows in the node's `last_error`.
async fn change(call: &Call, change: Management) -> Answer<()> {
    call.on_node(|draft, node| node::manage(draft, node, change.clone())).await?;
    Ok(())
}

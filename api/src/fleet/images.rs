//! The image catalogue.

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use ironlease_drivers::objects::verified;
use ironlease_model::{Fleet, Image, Location, image};
use ironlease_types::{Hint, Refusal};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Shown, created, list_all, show};
use crate::access::policy::seen;
use crate::call::Call;
use crate::error::{Answer, ApiError};
use crate::route::{Route, Rule, delete, get, post};

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/images", Rule::OWN, list_all::<Image>, "List the catalogue").pages::<Image>(),
        post("/fleet/v1/images", Rule::OWN, register, "Add an image to the catalogue")
            .body::<NewImage>()
            .status(201),
        get("/fleet/v1/images/{id}", Rule::own::<Image>(), show::<Image>, "Show an image"),
        delete("/fleet/v1/images/{id}", Rule::own::<Image>(), remove, "Delete an image"),
        get(
            "/fleet/v1/images/{id}/file",
            Rule::Disk(seen::<Image>),
            file,
            "Download an image, or be redirected",
        )
        .loose_query("")
        .streams("application/octet-stream"),
    ]
}

impl Shown for Image {
    const PLURAL: &str = "images";

    fn view(&self, fleet: &Fleet) -> Value {
        let checked = self.checked.as_ref();
        let mut view = json!({
            "uuid": self.id,
            "name": self.name,
            "url": self.location.shown_url(),
            "checksum": self.location.shown_checksum(),
            "format": checked.map(|checked| checked.format),
            "size_bytes": checked.and_then(|checked| checked.size_bytes),
            "digest": checked.map(|checked| &checked.digest),
            "state": "active",
            "snapshot": null,
            "created_at": self.created_at,
        });
        if let Some(disk) = &self.disk {
            let (content, snapshot) = (disk.content.as_ref(), fleet.get(disk.snapshot));
            view["boots"] = view["url"].take();
            view["checksum"] = content.map(|content| format!("sha256:{}", content.sha256)).into();
            view["digest"] = view["checksum"].clone();
            view["format"] =
                if content.is_some_and(|content| content.compressed) { "zstd" } else { "raw" }.into();
            view["size_bytes"] = content.map(|content| content.size_bytes).into();
            view["state"] = if content.is_none() {
                "saving"
            } else if snapshot.is_none() {
                "released"
            } else {
                "active"
            }
            .into();
            view["snapshot"] = json!(disk.snapshot);
            view["stack"] = json!(snapshot.map(|snapshot| snapshot.stack));
        }
        view
    }
}

/// An empty checksum is none, and a malformed one is refused before anything is recorded.
pub(super) fn checked_checksum<'a>(
    call: &Call,
    checksum: Option<&'a str>,
) -> Result<Option<&'a str>, ApiError> {
    let checksum = checksum.map(str::trim).filter(|checksum| !checksum.is_empty());
    match checksum.map(ironlease_drivers::validate_checksum) {
        Some(Err(evidence)) => {
            Err((&Hint::new(&evidence.in_field("checksum"), None, call.api.cluster.environment().now()))
                .into())
        }
        _ => Ok(checksum),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewImage {
    name: String,
    url: String,
    checksum: Option<String>,
}

async fn register(call: Call) -> Answer {
    let body: NewImage = call.json()?;
    let checksum = checked_checksum(&call, body.checksum.as_deref())?;
    let registering = call.transact_once(|draft| {
        let location = Location::new("url", &body.url, checksum)
            .map_err(|evidence| Hint::new(&evidence, None, draft.now))?;
        image::register(draft, &body.name, location)
    });
    created(&call, registering.await?)
}

async fn remove(call: Call) -> Answer<()> {
    call.transact(|draft| image::delete(draft, call.ident())).await?;
    Ok(())
}

/// A snapshot's image comes from the image store. For any other, this points to its own server.
async fn file(call: Call) -> Answer {
    let (image, object) = call
        .read(|fleet| {
            let image = fleet.require::<Image>(call.ident())?;
            Ok((image.clone(), image.disk.as_ref().map(|disk| fleet.object_name(disk.upload))))
        })
        .await?;
    let location = &image.location;
    match (object, image.disk.and_then(|disk| disk.content), &call.api.image_store, location.source("url")) {
        (Some(object), Some(content), Some(store), _) => {
            let now = call.api.cluster.environment().now();
            let chunks = store
                .get(&object)
                .await
                .map_err(|evidence| Refusal::from(Hint::new(&evidence, None, now)))?;
            let headers = [
                (CONTENT_TYPE, "application/octet-stream".to_owned()),
                (CONTENT_LENGTH, content.size_bytes.to_string()),
            ];
            Ok((headers, Body::from_stream(verified(chunks, content.sha256))).into_response())
        }
        (Some(_), ..) => {
            Err(Refusal::conflict("The image is still being saved, or this conductor has no --image-store.")
                .into())
        }
        (None, _, _, Ok(source)) if location.shown_url() == location.url.expose() => {
            Ok((StatusCode::TEMPORARY_REDIRECT, [("location", source.url.expose().as_str())]).into_response())
        }
        _ => Err(Refusal::conflict(
            "The image's URL holds a secret, so it is not handed out. Fetch it from its server.",
        )
        .into()),
    }
}

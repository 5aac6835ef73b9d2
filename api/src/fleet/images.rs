//! The image catalogue.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use ironlease_model::faults::Hint;
use ironlease_model::image::{self, Image, Location};
use ironlease_model::{Fleet, Refusal};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Shown, delete, list_all, show};
use crate::Routes;
use crate::call::{Call, json_response};
use crate::error::{Answer, ApiError};

pub fn routes() -> Routes {
    Routes::new()
        .route("/fleet/v1/images", get(list_all::<Image>).post(register))
        .route("/fleet/v1/images/{id}", get(show::<Image>).delete(delete::<Image>))
        .route("/fleet/v1/images/{id}/file", get(file))
}

impl Shown for Image {
    const PLURAL: &str = "images";

    fn view(&self, _: &Fleet) -> Value {
        let checked = self.checked.as_ref();
        json!({
            "uuid": self.id,
            "name": self.name,
            "url": self.location.shown_url(),
            "checksum": self.location.shown_checksum(),
            "format": checked.map(|checked| checked.format),
            "size_bytes": checked.and_then(|checked| checked.size_bytes),
            "digest": checked.map(|checked| &checked.digest),
            "created_at": self.created_at,
        })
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

async fn register(call: Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        name: String,
        url: String,
        checksum: Option<String>,
    }
    call.allow_params(&[])?;
    let body: Body = call.json()?;
    let checksum = checked_checksum(&call, body.checksum.as_deref())?;
    let registering = call.transact_once(|draft| {
        let location = Location::new("url", &body.url, checksum)
            .map_err(|evidence| Hint::new(&evidence, None, draft.now))?;
        image::register(draft, &body.name, location)
    });
    let id = registering.await?;
    let view = call.api.cluster.peek(|fleet| fleet.get(id).map(|image| image.view(fleet)));
    let view = view.ok_or_else(|| Refusal::not_found("Image", id))?;
    Ok(call.located(&format!("/fleet/v1/images/{id}"), json_response(StatusCode::CREATED, &view)))
}

/// The catalogue holds no bytes, so this points to where they are.
async fn file(call: Call) -> Answer {
    let location = call.read(|fleet| Ok(fleet.require::<Image>(call.ident())?.location.clone())).await?;
    match location.source("url") {
        Ok(source) if location.shown_url() == location.url.expose() => {
            Ok((StatusCode::TEMPORARY_REDIRECT, [("location", source.url.expose().as_str())]).into_response())
        }
        _ => Err(Refusal::conflict(
            "The image's URL holds a secret, so it is not handed out. Fetch it from its server.",
        )
        .into()),
    }
}

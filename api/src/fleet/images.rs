//! The image catalogue.

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Redirect};
use ironlease_drivers::objects::verified;
use ironlease_model::{Declared, Fleet, Image, Location, image};
use ironlease_types::fleet::{ImageView, NewImage, SnapshotImage, Time};
use ironlease_types::{Checksum, Chooser, Hint, ImageFormat, ImageNeeds, Refusal};

use super::{HasView, created, list_all, show};
use crate::access::policy::seen;
use crate::boot::ranges::BINARY;
use crate::call::Call;
use crate::error::Answer;
use crate::route::{Route, Rule, delete, get, post};

pub fn routes() -> Vec<Route> {
    let one = "/fleet/v1/images/{id}";
    vec![
        list_all::<Image>("/fleet/v1/images", Rule::OWN, "List the catalogue"),
        post("/fleet/v1/images", Rule::OWN, register, "Add an image to the catalogue")
            .body::<NewImage>()
            .status(201)
            .answers::<ImageView>(),
        show::<Image>(one, Rule::own::<Image>(), "Show an image"),
        delete(one, Rule::own::<Image>(), remove, "Delete an image"),
        get(format!("{one}/file"), Rule::Disk(seen::<Image>), file, "Download an image, or be redirected")
            .loose_query("")
            .streams(BINARY),
    ]
}

impl HasView for Image {
    const PLURAL: &str = "images";
    type View = ImageView;

    fn view(&self, fleet: &Fleet) -> ImageView {
        let checked = self.checked.as_ref();
        let needs = self.declared.needs.or(checked.map(|checked| checked.needs).unwrap_or_default());
        let view = ImageView {
            uuid: self.id.uuid(),
            name: self.name.clone(),
            url: Some(self.location.shown_url()),
            checksum: self.location.shown_checksum(),
            format: checked.map(|checked| checked.format),
            size_bytes: checked.and_then(|checked| checked.size_bytes),
            digest: checked.map(|checked| checked.digest.clone()),
            architecture: needs.architecture,
            boot_mode: needs.only_boots_by,
            disk_bytes: needs.disk_bytes,
            boot_check: self.declared.boot_check.clone(),
            state: "active",
            snapshot: None,
            of_snapshot: None,
            created_at: Time(self.created_at),
        };
        let Some(disk) = &self.disk else { return view };
        let (content, snapshot) = (disk.content.as_ref(), fleet.get(disk.snapshot));
        let digest = content.map(|content| format!("sha256:{}", content.sha256));
        let is_compressed = content.is_some_and(|content| content.compressed);
        let stack = snapshot.map(|snapshot| snapshot.stack.uuid());
        ImageView {
            url: None,
            checksum: digest.clone(),
            digest,
            format: Some(if is_compressed { ImageFormat::Zstd } else { ImageFormat::Raw }),
            size_bytes: content.map(|content| content.size_bytes),
            state: match (content, snapshot) {
                (None, _) => "saving",
                (_, None) => "released",
                _ => "active",
            },
            snapshot: Some(disk.snapshot.uuid()),
            of_snapshot: Some(SnapshotImage { boots: self.location.shown_url(), stack }),
            ..view
        }
    }
}

/// An empty checksum is none, and a malformed one is refused before anything is recorded.
pub(super) fn checked_checksum<'a>(call: &Call, text: Option<&'a str>) -> Result<Option<&'a str>, Refusal> {
    let text = text.map(str::trim).filter(|text| !text.is_empty());
    let parsed = text.map(|text| Checksum::parse(text, Chooser::Admin)).transpose();
    parsed.map(|_| text).map_err(|evidence| call.refusal_for(evidence.in_field("checksum")))
}

async fn register(call: Call) -> Answer {
    let body: NewImage = call.json()?;
    let checksum = checked_checksum(&call, body.checksum.as_deref())?;
    let registering = call.transact_once(|draft| {
        let location = Location::new("url", &body.url, checksum)
            .map_err(|evidence| Hint::new(&evidence, None, draft.now))?;
        let needs = ImageNeeds {
            architecture: body.architecture,
            only_boots_by: body.boot_mode,
            disk_bytes: body.disk_bytes,
            ..ImageNeeds::default()
        };
        image::register(draft, &body.name, location, Declared { needs, boot_check: body.boot_check.clone() })
    });
    created(&call, registering.await?)
}

async fn remove(call: Call) -> Answer<()> {
    call.transact(|draft| image::delete(draft, call.ident())).await
}

/// A snapshot's image comes from the image store. For any other, this points to its own server.
async fn file(call: Call) -> Answer {
    let reading = call.read(|fleet| {
        let image = fleet.require::<Image>(call.ident())?;
        Ok((image.clone(), image.disk.as_ref().map(|disk| fleet.object_name(disk.upload))))
    });
    let (Image { location, disk, .. }, object) = reading.await?;
    let Some(object) = object else {
        let source = location.source("url").ok().filter(|_| location.shown_url() == location.url.expose());
        let message = "The image's URL holds a secret, so it is not handed out. Fetch it from its server.";
        let source = source.ok_or_else(|| Refusal::conflict(message))?;
        return Ok(Redirect::temporary(source.url.expose().as_str()).into_response());
    };
    let saved = disk.and_then(|disk| disk.content).zip(call.api.image_store.as_ref());
    let message = "The image is still being saved, or this conductor has no --image-store.";
    let (content, store) = saved.ok_or_else(|| Refusal::conflict(message))?;
    let chunks = store.get(&object).await.map_err(|evidence| call.refusal_for(evidence))?;
    let headers = [(CONTENT_TYPE, BINARY.to_owned()), (CONTENT_LENGTH, content.size_bytes.to_string())];
    Ok((headers, Body::from_stream(verified(chunks, content.sha256))).into_response())
}

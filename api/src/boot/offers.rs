//! Serves what a node's record offers its machine, through the image cache.

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use futures_util::TryStreamExt;
use ironlease_drivers::cache::Content;
use ironlease_drivers::media::{ParameterArea, wrap_in_iso};
use ironlease_drivers::objects::{Chunks, verified};
use ironlease_drivers::read_kernel_file;
use ironlease_model::instance::concealed;
use ironlease_model::node::{BootOffer, ImageOrigin};
use ironlease_model::{BootFiles, Fleet, Node};
use ironlease_types::{Chooser, Evidence, ImageUrl, Refusal, Sealed};
use subtle::ConstantTimeEq;

use super::ranges::{self, BINARY};
use crate::call::Call;
use crate::error::{Answer, ApiError};

/// An unknown node, a wrong secret and a finished operation are answered alike.
pub fn not_offered(call: &Call) -> Refusal {
    Refusal::not_found("Boot file for", call.ident())
}

fn knows(call: &Call, secret: &Sealed) -> bool {
    call.parameter(1).as_bytes().ct_eq(secret.expose().as_bytes()).into()
}

/// Finds an offer of the node that the path names.
async fn offered<T>(call: &Call, find: impl FnOnce(&Node, &Fleet) -> Option<T>) -> Result<T, ApiError> {
    let find = |fleet: &Fleet| find(fleet.table().find(call.ident())?, fleet);
    call.read(|fleet| find(fleet).ok_or_else(|| not_offered(call))).await
}

pub async fn kernel_file(call: &Call, offer: &BootOffer, url: &ImageUrl) -> Answer {
    let failures = Failures { is_hidden: offer.is_hidden };
    let content = call.api.image_cache.fetch(url, None, offer.secret.expose()).await;
    let content = content.map_err(failures.unavailable())?;
    if url.chooser() == Chooser::Admin {
        return Ok(failures.send(call, content));
    }
    // Only its start shows what a file is, so no range of a member's is served.
    let size_bytes = content.size_bytes();
    let chunks = read_kernel_file(url, content).await.map_err(failures.unavailable())?;
    Ok(ranges::answer(&HeaderMap::new(), BINARY, size_bytes, |_| failures.body(chunks)))
}

pub async fn private_iso(call: Call) -> Answer {
    let offer = offered(&call, |node, fleet| node.boot_offer(fleet).filter(|it| knows(&call, &it.secret)));
    iso(&call, offer.await?).await
}

pub async fn iso(call: &Call, offer: BootOffer) -> Answer {
    let token = offer.agent_token.map(|token| format!(" ipa-agent-token={}", token.expose()));
    let area =
        ParameterArea::new(&(token.unwrap_or_default() + " " + &offer.parameters)).map_err(bad_parameters)?;
    let (cache, occasion) = (&call.api.image_cache, offer.secret.expose());
    let content = match &offer.files {
        BootFiles::Iso(url) => match &offer.digest {
            Some(digest) => cache.fetch_verified(url, digest).await,
            None => cache.fetch(url, None, occasion).await,
        },
        BootFiles::Kernel { kernel, ramdisk } => wrap_in_iso(cache, kernel, ramdisk, occasion).await,
    };
    let failures = Failures { is_hidden: offer.is_hidden };
    let content = content.map_err(failures.unavailable())?;
    // A tenant's ISO that is to be told nothing stays as it was checked.
    if matches!(offer.files, BootFiles::Iso(_)) && offer.parameters.is_empty() {
        return Ok(failures.send(call, content));
    }
    Ok(ranges::answer(&call.headers, BINARY, content.size_bytes(), |range| {
        failures.body(area.patch(range, |sectors| content.read(sectors)))
    }))
}

pub async fn image(call: Call) -> Answer {
    let offer = offered(&call, |node, fleet| node.image_offer(fleet).filter(|it| knows(&call, &it.secret)));
    let offer = offer.await?;
    let failures = Failures { is_hidden: offer.is_hidden };
    match offer.origin {
        ImageOrigin::Server { url, checked } => {
            let content =
                call.api.image_cache.fetch(&url, Some(&checked.digest), offer.secret.expose()).await;
            Ok(failures.send(&call, content.map_err(failures.unavailable())?))
        }
        ImageOrigin::Object { name, sha256 } => {
            let no_store = || ApiError::unavailable("This conductor has no image store. Set image_store.");
            let store = call.api.image_store.as_ref().ok_or_else(no_store)?;
            let chunks = store.get(&name).await.map_err(failures.unavailable())?;
            Ok(ranges::answer(&call.headers, BINARY, None, |_| failures.body(verified(chunks, sha256))))
        }
    }
}

pub async fn firmware(call: Call) -> Answer {
    let reading = offered(&call, |node, _| {
        let offer = node.firmware_offers().find(|offer| knows(&call, &offer.secret))?;
        Some((offer.url()?, offer.digest.clone()))
    });
    let (url, digest) = reading.await?;
    let (content, failures) =
        (call.api.image_cache.fetch_verified(&url, &digest).await, Failures { is_hidden: false });
    Ok(failures.send(&call, content.map_err(failures.unavailable())?))
}

/// How the failures of one file are told. Firmware shows no answer's body to anyone, so they are logged too.
#[derive(Clone, Copy)]
struct Failures {
    /// The file's URL comes from a template's hidden parameter.
    is_hidden: bool,
}

impl Failures {
    fn send(self, call: &Call, content: Content) -> Response {
        ranges::answer(&call.headers, BINARY, content.size_bytes(), |range| self.body(content.read(range)))
    }

    /// An error breaks the connection, so that a part is never taken for the whole.
    fn body(self, chunks: Chunks) -> Body {
        Body::from_stream(chunks.map_err(move |evidence| {
            let why = self.detail(evidence);
            tracing::warn!(why, "broke off a file that a machine was reading");
            why
        }))
    }

    fn unavailable(self) -> impl FnOnce(Evidence) -> ApiError {
        move |evidence| {
            let (cause, why) = (evidence.cause, self.detail(evidence));
            tracing::warn!(why, "cannot serve a file to a machine");
            ApiError::new(StatusCode::BAD_GATEWAY, cause.into(), why)
        }
    }

    fn detail(self, evidence: Evidence) -> String {
        if self.is_hidden { concealed(evidence).detail } else { evidence.detail }
    }
}

pub fn bad_parameters(why: impl std::fmt::Display) -> ApiError {
    let message = format!("The node's kernel parameters cannot be used: {why}. Change kernel_append_params.");
    tracing::warn!(why = message, "cannot serve a file to a machine");
    Refusal::conflict(message).into()
}

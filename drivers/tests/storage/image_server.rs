//! An image server whose every answer a test controls.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use ironlease_drivers::Transport;
use ironlease_drivers::transport::{Peer, RequestBody, ResponseBody, Route, TransportError};
use ironlease_types::Chooser;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

/// More than two of the blocks in which a file that is not kept is verified.
pub const SIZE: usize = 600_000;

#[derive(Clone, Default)]
pub struct File {
    pub version: u8,
    /// A byte that differs from its version's, although the validator does not.
    pub changed_at: Option<usize>,
    /// As if its host's name led there.
    pub is_on_loopback: bool,
    pub lacks_validator: bool,
    pub lacks_length: bool,
    pub ignores_ranges: bool,
    pub breaks_halfway: bool,
    /// The second half of a download is sent once this has a permit.
    pub gate: Option<Arc<Semaphore>>,
    pub redirect: Option<&'static str>,
    /// Requests without a range.
    pub downloads: usize,
}

pub fn bytes(version: u8) -> Vec<u8> {
    let mut bytes: Vec<_> = (0..SIZE).map(|at| (at % 251) as u8 ^ version).collect();
    // So that it passes for an ISO.
    bytes[32768..36864].fill(0);
    bytes[32768..][..7].copy_from_slice(b"\x01CD001\x01");
    bytes[34816..][..7].copy_from_slice(b"\xffCD001\x01");
    bytes
}

pub fn digest(version: u8) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes(version))))
}

#[derive(Default)]
pub struct Server(pub Mutex<BTreeMap<String, File>>);

#[async_trait]
impl Transport for Server {
    async fn exchange(
        &self,
        request: Request<RequestBody>,
        route: &Route,
    ) -> Result<Response<ResponseBody>, TransportError> {
        assert_eq!(request.uri().host(), Some("images.test"), "only this host is allowed");
        let range = request.headers().get("range").map(|range| {
            let (first, last) = range.to_str().unwrap()["bytes=".len()..].split_once('-').unwrap();
            first.parse().unwrap()..last.parse().map_or(SIZE, |last: usize| SIZE.min(last + 1))
        });
        let mut files = self.0.lock();
        let file = files.entry(request.uri().path_and_query().unwrap().as_str()[1..].to_owned()).or_default();
        if file.is_on_loopback && route.peer == Peer::ImageServer(Chooser::Member) {
            return Err(TransportError::ForbiddenAddress);
        }
        file.downloads += usize::from(range.is_none());
        let (gate, breaks_halfway) = (file.gate.clone().filter(|_| range.is_none()), file.breaks_halfway);

        let mut response = Response::builder();
        let mut body = bytes(file.version);
        file.changed_at.iter().for_each(|&at| body[at] ^= 1);
        let mut body = Bytes::from(body);
        if let Some(target) = file.redirect {
            response = response.status(302).header("location", target);
        } else if let Some(range) = range.filter(|_| !file.ignores_ranges) {
            let place = format!("bytes {}-{}/{SIZE}", range.start, range.end - 1);
            (response, body) = (response.status(206).header("content-range", place), body.slice(range));
        } else if !file.lacks_length {
            response = response.header("content-length", SIZE);
        }
        if !file.lacks_validator {
            response = response.header("etag", u16::from(file.version));
        }
        let first_half = body.split_to(body.len() / 2);
        let second_half = async move {
            if let Some(gate) = gate {
                drop(gate.acquire().await);
            }
            if breaks_halfway { Err(TransportError::Dropped("reset".into())) } else { Ok(body) }
        };
        Ok(response.body(stream::iter([Ok(first_half)]).chain(stream::once(second_half)).boxed()).unwrap())
    }
}

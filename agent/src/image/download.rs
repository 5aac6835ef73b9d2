//! One download, carried on from where it broke.

use std::time::Duration;

use bytes::Bytes;
use ironlease_types::agent::{ErrorKind, Result};
use ironlease_types::{Backoff, ImageUrl};
use reqwest::header::{CONTENT_RANGE, ETAG, HeaderValue, LAST_MODIFIED, RANGE};
use reqwest::{Response, StatusCode};
use tokio::time::sleep;

use crate::http::{ImageClient, describe};

/// Failed requests in a row, without a new byte. The waits between them add up to about a minute, which outlasts
/// the restart of a conductor that serves the image.
const MAX_FAILURES: u32 = 12;
/// Before the first byte there is no work to save, and perhaps a mirror to try.
const MAX_FAILURES_AT_START: u32 = 6;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));

pub struct Download {
    client: ImageClient,
    url: ImageUrl,
    limit: u64,
    response: Option<Response>,
    version: Option<Version>,
    delivered: u64,
    /// What a server that ignores `Range` sends again.
    repeated: u64,
}

/// What must stay the same for two responses to be parts of one file.
struct Version {
    bytes: Option<u64>,
    tag: Option<HeaderValue>,
}

/// Why one request failed.
enum Failure {
    Transient(String),
    Fatal(String),
}

impl Failure {
    fn new(is_transient: bool, why: String) -> Self {
        if is_transient { Self::Transient(why) } else { Self::Fatal(why) }
    }
}

impl Download {
    pub fn new(client: &ImageClient, url: &ImageUrl, limit: u64) -> Self {
        let (client, url) = (client.clone(), url.clone());
        Self { client, url, limit, response: None, version: None, delivered: 0, repeated: 0 }
    }

    /// Known after the first chunk, if the server says.
    pub fn stated_bytes(&self) -> Option<u64> {
        self.version.as_ref()?.bytes
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let allowed = if self.delivered == 0 { MAX_FAILURES_AT_START } else { MAX_FAILURES };
        let mut failures = 0;
        let why = loop {
            match self.try_next().await {
                Ok(_) if self.delivered > self.limit => {
                    let details = format!("{} is larger than {} bytes.", self.name(), self.limit);
                    return Err(ErrorKind::ImageTooLarge.because(details));
                }
                Ok(chunk) => return Ok(chunk),
                Err(Failure::Transient(_)) if failures + 1 < allowed => sleep(BACKOFF.pause(failures)).await,
                Err(Failure::Transient(why) | Failure::Fatal(why)) => break why,
            }
            failures += 1;
        };
        let details =
            format!("{} could not be downloaded (after {} bytes): {why}.", self.name(), self.delivered);
        Err(ErrorKind::Download.because(details))
    }

    async fn try_next(&mut self) -> std::result::Result<Option<Bytes>, Failure> {
        let mut response = match self.response.take() {
            Some(response) => response,
            None => self.request().await?,
        };
        while let Some(mut chunk) =
            response.chunk().await.map_err(|error| Failure::Transient(describe(error)))?
        {
            self.repeated -= chunk.split_to(chunk.len().min(self.repeated as usize)).len() as u64;
            if chunk.is_empty() {
                continue;
            }
            self.delivered += chunk.len() as u64;
            self.response = Some(response);
            return Ok(Some(chunk));
        }
        if self.repeated > 0 || self.stated_bytes().is_some_and(|bytes| self.delivered < bytes) {
            return Err(Failure::Transient("the answer ended early".into()));
        }
        Ok(None)
    }

    async fn request(&mut self) -> std::result::Result<Response, Failure> {
        let mut request = self.client.0.get(self.url.expose().clone());
        if self.delivered > 0 {
            request = request.header(RANGE, format!("bytes={}-", self.delivered));
        }
        let response =
            request.send().await.map_err(|error| Failure::new(!error.is_redirect(), describe(error)))?;
        let (start, bytes) = match response.status() {
            StatusCode::OK => (0, response.content_length()),
            StatusCode::PARTIAL_CONTENT => content_range(&response)
                .filter(|(start, _)| *start <= self.delivered)
                .ok_or_else(|| Failure::Fatal("the server sent a range that was not asked for".into()))?,
            status => {
                let is_transient = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
                return Err(Failure::new(is_transient, format!("the server answered {status}")));
            }
        };
        let headers = response.headers();
        let found = Version { bytes, tag: headers.get(ETAG).or(headers.get(LAST_MODIFIED)).cloned() };
        match &self.version {
            Some(first) if self.delivered > 0 => {
                if differ(&first.bytes, &found.bytes) || differ(&first.tag, &found.tag) {
                    return Err(Failure::Fatal("the file changed during the download".into()));
                }
            }
            _ => self.version = Some(found),
        }
        self.repeated = self.delivered - start;
        Ok(response)
    }

    /// Without its directories, since a conductor's URLs have the node's secret among them.
    fn name(&self) -> String {
        let url = self.url.expose();
        let file = url.path().rsplit('/').next().unwrap_or_default();
        format!("The file {file:?} on {}", url.origin().ascii_serialization())
    }
}

fn differ<T: PartialEq>(first: &Option<T>, second: &Option<T>) -> bool {
    matches!((first, second), (Some(first), Some(second)) if first != second)
}

/// The first byte's offset, and the whole file's size.
fn content_range(response: &Response) -> Option<(u64, Option<u64>)> {
    let range = response.headers().get(CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?;
    Some((range.split_once('-')?.0.parse().ok()?, range.split_once('/')?.1.parse().ok()))
}

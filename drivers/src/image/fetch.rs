//! Downloads from a server that a tenant named, and says whose fault a failure is.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT_ENCODING, RANGE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use ironlease_types::{AllowedHosts, Cause, Evidence, ImageUrl, is_loopback};
use tokio::time::{Instant, timeout};

use super::{ImageLimits, ImageService, PROBE_BYTES, Version};
use crate::cache::slice;
use crate::objects::Chunks;
use crate::retry_after;
use crate::transport::{
    Peer, Proxy, RequestBody, ResponseBody, Route, Transport, TransportError, Trust, addressed, header_text,
    split_login, within,
};

const MAX_REDIRECTS: usize = 10;
/// A server must send this much in each timeout, so that a trickle cannot hold a check for ever.
const MIN_PROGRESS_BYTES: usize = 64 << 10;

/// The HTTP client for images, checksum files and boot files, so that all follow one policy.
#[derive(Clone)]
pub struct Fetcher {
    transport: Arc<dyn Transport>,
    pub(super) limits: ImageLimits,
    allowed_hosts: Arc<AllowedHosts>,
    /// With the hosts that are reached without it.
    proxy: Option<Arc<(Proxy, Option<AllowedHosts>)>>,
    service: Option<Arc<dyn ImageService>>,
}

pub struct Download {
    /// Of the whole file, even where only its start was asked for.
    pub size_bytes: Option<u64>,
    pub version: Version,
    /// Where in the file the next chunk begins. A server may ignore a range, and send it all.
    pub offset: u64,
    url: ImageUrl,
    body: ResponseBody,
    limits: ImageLimits,
    waited: Duration,
    progress_bytes: usize,
}

/// What can be told of a file from the start of its download.
#[derive(Clone)]
pub struct Probe {
    pub start: Bytes,
    pub size_bytes: Option<u64>,
    pub version: Version,
}

impl Fetcher {
    pub fn new(transport: Arc<dyn Transport>, limits: ImageLimits, allowed_hosts: AllowedHosts) -> Self {
        Self { transport, limits, allowed_hosts: Arc::new(allowed_hosts), proxy: None, service: None }
    }

    pub fn with_service(self, service: Option<Arc<dyn ImageService>>) -> Self {
        Self { service, ..self }
    }

    pub(super) fn service_for(&self, url: &ImageUrl) -> Result<&dyn ImageService, Evidence> {
        self.service.as_deref().ok_or_else(|| {
            Evidence::new(Cause::ImageUrlRefused, format!("{url} is no URL, and no image service is set up."))
        })
    }

    pub fn with_proxy(self, proxy: Option<Proxy>, direct_hosts: Option<AllowedHosts>) -> Self {
        Self { proxy: proxy.map(|proxy| Arc::new((proxy, direct_hosts))), ..self }
    }

    /// A proxy's loopback is not the conductor's.
    fn proxy_for(&self, url: &ImageUrl) -> Option<Proxy> {
        let (proxy, direct_hosts) = self.proxy.as_deref()?;
        let is_direct = url.id_in_service().is_some()
            || is_loopback(url.expose().as_str())
            || direct_hosts.as_ref().is_some_and(|hosts| hosts.allow(url));
        (!is_direct).then(|| proxy.clone())
    }

    pub async fn open(&self, url: &ImageUrl, range: Option<Range<u64>>) -> Result<Download, Evidence> {
        self.follow(url, url.clone(), range).await
    }

    /// Goes to where `url` led before, even if it has been pointed elsewhere since.
    pub(crate) async fn reopen(
        &self,
        url: &ImageUrl,
        earlier: &Version,
        range: Option<Range<u64>>,
    ) -> Result<Download, Evidence> {
        match self.follow(url, earlier.target.clone(), range.clone()).await {
            // A signed target expires.
            Err(_) if earlier.target != *url => self.open(url, range).await,
            opened => opened,
        }
    }

    /// Messages name `url` and never a redirect's target, whose path may be a secret.
    async fn follow(
        &self,
        url: &ImageUrl,
        mut hop: ImageUrl,
        range: Option<Range<u64>>,
    ) -> Result<Download, Evidence> {
        let refused = |problem: String| Evidence::new(Cause::ImageUrlRefused, format!("{url} {problem}."));
        for redirects in 0..=MAX_REDIRECTS {
            if hop.id_in_service().is_none() && !self.allowed_hosts.allow(&hop) {
                let leads = if redirects == 0 { "is on" } else { "redirects to" };
                return Err(refused(format!(
                    "{leads} a host that images.allowed_hosts does not list. Use a listed host, or have it added"
                )));
            }
            let response = self.get(url, &hop, range.as_ref()).await?;
            let location = header_text(response.headers(), "location");
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                let is_proxied = !response.status().is_success() && self.proxy_for(&hop).is_some();
                let accepted = self.accept(url, hop, response, range.is_some_and(|range| range.start == 0));
                let doubt = "That answer may be the proxy's, if images.proxy has the wrong login or may not fetch this.";
                return accepted.map_err(|evidence| if is_proxied { evidence.and(doubt) } else { evidence });
            };
            let next = split_login(hop.expose()).0.join(location);
            let next = next.map_err(|_| refused("redirects to something that is not a URL".into()))?;
            let next = next.as_str().parse().and_then(|next: ImageUrl| next.chosen_by(url.chooser()));
            hop = next.map_err(|why| refused(format!("redirects to a URL that {why}")))?;
        }
        Err(refused(format!("redirects more than {MAX_REDIRECTS} times")))
    }

    async fn get(
        &self,
        url: &ImageUrl,
        hop: &ImageUrl,
        range: Option<&Range<u64>>,
    ) -> Result<Response<ResponseBody>, Evidence> {
        let mut headers = HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))]);
        if let Some(Range { start, end }) = range {
            let last = if *end == u64::MAX { String::new() } else { end.saturating_sub(1).to_string() };
            headers.extend(format!("bytes={start}-{last}").parse().map(|range| (RANGE, range)));
        }
        if let Some(image) = hop.id_in_service() {
            return self.service_for(url)?.download(image, url.chooser(), headers).await;
        }
        let (address, own_login) = split_login(hop.expose());
        let inherits_login = own_login.is_none() && address.origin() == url.expose().origin();
        let with_login = if inherits_login { url } else { hop };
        let request = addressed(with_login.expose()).uri(address.as_str());
        let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let request = request.body(RequestBody::default()).map_err(|error| {
            Evidence::new(Cause::ImageUrlRefused, format!("{url} cannot be requested: {error}."))
        })?;
        let limit = self.limits.request_timeout;
        let route = Route::new(Peer::ImageServer(url.chooser()), Trust::SystemRoots, limit);
        let route = Route { proxy: self.proxy_for(hop), ..route };
        within(limit, self.transport.exchange(request, &route))
            .await
            .map_err(|error| transport_failure(url, error))
    }

    fn accept(
        &self,
        url: &ImageUrl,
        target: ImageUrl,
        response: Response<ResponseBody>,
        wants_start: bool,
    ) -> Result<Download, Evidence> {
        let (head, mut body) = response.into_parts();
        let header = |name| header_text(&head.headers, name);
        let mut offset = 0;
        let size_bytes = match head.status {
            StatusCode::PARTIAL_CONTENT => {
                let range = header("content-range").unwrap_or_default();
                let first = range.trim_start_matches("bytes").split('-').next();
                offset = first.and_then(|first| first.trim().parse().ok()).unwrap_or(0);
                range.rsplit_once('/').and_then(|(_, size)| size.parse().ok())
            }
            // Only an empty file has no first byte.
            StatusCode::RANGE_NOT_SATISFIABLE if wants_start => {
                body = stream::empty().boxed();
                Some(0)
            }
            status if status.is_success() => header("content-length").and_then(|length| length.parse().ok()),
            status => return Err(status_failure(url, status, &head.headers)),
        };
        check_size(url, size_bytes.unwrap_or(offset), &self.limits)?;
        Ok(Download {
            size_bytes,
            offset,
            version: Version::of(target, &head.headers),
            url: url.clone(),
            body: body.fuse().boxed(),
            limits: self.limits,
            waited: Duration::ZERO,
            progress_bytes: 0,
        })
    }
}

impl Download {
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, Evidence> {
        let (began, limit) = (Instant::now(), self.limits.request_timeout);
        let chunk = timeout(limit.saturating_sub(self.waited), self.body.try_next())
            .await
            .unwrap_or(Err(TransportError::Timeout(limit)))
            .map_err(|error| transport_failure(&self.url, error))?;
        self.waited += began.elapsed();
        let length = chunk.as_ref().map_or(0, Bytes::len);
        self.progress_bytes += length;
        self.offset = self.offset.saturating_add(length as u64);
        check_size(&self.url, self.offset, &self.limits)?;
        if self.progress_bytes >= MIN_PROGRESS_BYTES {
            (self.waited, self.progress_bytes) = (Duration::ZERO, 0);
        }
        Ok(chunk)
    }

    pub fn into_chunks(self) -> Chunks {
        let next = async |mut download: Self| Ok(download.next_chunk().await?.map(|chunk| (chunk, download)));
        stream::try_unfold(self, next).boxed()
    }

    /// That range of the file, which must not begin before `offset`.
    pub(crate) fn part(self, range: Range<u64>) -> Chunks {
        let offset = self.offset;
        slice(self.into_chunks(), range.start - offset..range.end - offset)
    }

    /// It comes before any other read.
    pub(crate) async fn probe(&mut self) -> Result<Probe, Evidence> {
        let start = self.peek(PROBE_BYTES).await?;
        let size_bytes = self.size_bytes.or((start.len() < PROBE_BYTES).then_some(start.len() as u64));
        Ok(Probe { start, size_bytes, version: self.version.clone() })
    }

    /// Its first bytes, which are still to be read afterwards. It comes before any other read.
    pub(crate) async fn peek(&mut self, limit: usize) -> Result<Bytes, Evidence> {
        let mut start = Vec::new();
        while start.len() < limit
            && let Some(chunk) = self.next_chunk().await?
        {
            start.extend_from_slice(&chunk);
        }
        let start = Bytes::from(start);
        self.offset -= start.len() as u64;
        let rest = std::mem::replace(&mut self.body, stream::empty().boxed());
        self.body = stream::iter([Ok(start.clone())]).chain(rest).boxed();
        Ok(start.slice(..start.len().min(limit)))
    }
}

fn check_size(url: &ImageUrl, size_bytes: u64, limits: &ImageLimits) -> Result<(), Evidence> {
    let limit = limits.max_size_bytes;
    if size_bytes > limit {
        let detail = format!("{url} has at least {size_bytes} bytes, and the limit is {limit}.");
        return Err(Evidence::new(Cause::ImageTooLarge, detail));
    }
    Ok(())
}

fn transport_failure(url: &ImageUrl, error: TransportError) -> Evidence {
    let cause = match error {
        TransportError::UnknownHost => Cause::ImageHostUnknown,
        TransportError::Exhausted(_) => Cause::ConductorFailed,
        TransportError::ForbiddenAddress => Cause::ImageUrlRefused,
        TransportError::Tls(_) | TransportError::TrustUnusable(_) => Cause::ImageServerUntrusted,
        TransportError::LookupFailed(_)
        | TransportError::ConnectFailed(_)
        | TransportError::Dropped(_)
        | TransportError::Timeout(_)
        | TransportError::PermitLapsed => Cause::ImageServerUnreachable,
    };
    Evidence::new(cause, format!("{url} cannot be fetched: {error}."))
}

fn status_failure(url: &ImageUrl, status: StatusCode, headers: &HeaderMap) -> Evidence {
    let cause = match status.as_u16() {
        404 | 410 => Cause::ImageNotFound,
        407 | 408 | 429 => Cause::ImageServerError,
        300..=399 => Cause::ImageUrlRefused,
        400..=499 => Cause::ImageForbidden,
        _ => Cause::ImageServerError,
    };
    let evidence = Evidence::new(cause, format!("The server answered {status} for {url}."));
    match retry_after(headers, SystemTime::now()).and_then(|pause| pause.as_secs().try_into().ok()) {
        Some(secs) if cause == Cause::ImageServerError => evidence.retry_after(secs),
        _ => evidence,
    }
}

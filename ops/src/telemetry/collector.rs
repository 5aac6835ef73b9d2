//! Posts batches of spans. The OTLP library never learns the URL, whose login its errors would quote.
//!
//! Its own retries are off, because they cut a `Retry-After` of over 30 s short.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use ironlease_drivers::transport::{Peer, RequestBody, Route, Trust, addressed};
use ironlease_drivers::{HttpTransport, Transport, retry_after};
use ironlease_types::Backoff;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use tokio::runtime::{Builder, Runtime};
use url::Url;

const TRACES_PATH: &str = "/v1/traces";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long one batch is tried.
const RETRY_TIME: Duration = Duration::from_mins(5);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// The only statuses after which OTLP allows a retry.
const RETRYABLE_STATUSES: [u16; 4] = [429, 502, 503, 504];

struct Failure {
    error: anyhow::Error,
    /// The least pause before a retry. `None` if there may be no retry.
    pause: Option<Duration>,
}

impl Failure {
    fn passing(error: impl Into<anyhow::Error>) -> Self {
        Self { error: error.into(), pause: Some(Duration::ZERO) }
    }
}

pub struct Collector {
    url: Url,
    transport: HttpTransport,
    /// A runtime for the exporter's thread, which has none of its own.
    runtime: Runtime,
    is_failing: AtomicBool,
}

impl Collector {
    pub fn new(endpoint: &Url) -> Result<Self> {
        let mut url = endpoint.clone();
        url.set_path(&format!(
            "{}{TRACES_PATH}",
            endpoint.path().trim_end_matches('/').trim_end_matches(TRACES_PATH)
        ));
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(Self { url, transport: HttpTransport::default(), runtime, is_failing: AtomicBool::new(false) })
    }

    async fn post(&self, batch: &Request<Bytes>) -> Result<(), Failure> {
        let request =
            addressed(&self.url).method(batch.method()).body(RequestBody::new(batch.body().clone(), None));
        let mut request = request.map_err(|error| Failure { error: error.into(), pause: None })?;
        request.headers_mut().extend(batch.headers().clone());
        let route = Route::new(Peer::Operator, Trust::SystemRoots, REQUEST_TIMEOUT);
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, self.transport.exchange(request, &route))
            .await
            .map_err(|_| Failure::passing(anyhow!("it did not answer in time")))?
            .map_err(Failure::passing)?;
        if answer.status().is_success() {
            return Ok(());
        }
        let asked = retry_after(answer.headers(), SystemTime::now()).unwrap_or_default();
        Err(Failure {
            error: anyhow!("it answered {}", answer.status()),
            pause: RETRYABLE_STATUSES.contains(&answer.status().as_u16()).then_some(asked),
        })
    }

    /// Sends a batch, with retries. Later spans wait in the queue meanwhile.
    async fn deliver(&self, batch: Request<Bytes>) -> Result<()> {
        let (began, mut failures) = (Instant::now(), 0);
        while let Err(Failure { error, pause }) = self.post(&batch).await {
            if !self.is_failing.swap(true, Ordering::Relaxed) {
                tracing::warn!(%error, "the trace collector takes no spans, so some may be lost; check tracing.endpoint");
            }
            let Some(pause) = pause else { return Err(error) };
            let is_last = began.elapsed() >= RETRY_TIME;
            // Also after the last try, since the next batch goes to the same collector.
            let pause = pause.max(BACKOFF.jittered(failures, &mut rand::rng()));
            tokio::time::sleep(pause).await;
            if is_last {
                return Err(error);
            }
            failures += 1;
        }
        if self.is_failing.swap(false, Ordering::Relaxed) {
            tracing::info!("the trace collector takes spans again");
        }
        Ok(())
    }
}

#[async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, batch: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        self.runtime.block_on(self.deliver(batch))?;
        Ok(Response::new(Bytes::new()))
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collector").finish_non_exhaustive()
    }
}

//! Posts batches of spans. The OTLP library never learns the URL, whose login its errors would quote.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use ironlease_drivers::transport::{Peer, RequestBody, Route, Trust, addressed};
use ironlease_drivers::{HttpTransport, Transport};
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use tokio::runtime::{Builder, Runtime};
use url::Url;

const TRACES_PATH: &str = "/v1/traces";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Collector {
    url: Url,
    transport: HttpTransport,
    /// Driven by the exporter's own thread, which has none.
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
        Ok(Self { url, transport: HttpTransport::new(), runtime, is_failing: AtomicBool::new(false) })
    }

    async fn post(&self, batch: Request<Bytes>) -> Result<()> {
        let (head, body) = batch.into_parts();
        let mut request = addressed(&self.url).method(head.method).body(RequestBody::new(body, None))?;
        request.headers_mut().extend(head.headers);
        let route = Route::new(Peer::Operator, Trust::SystemRoots, REQUEST_TIMEOUT);
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, self.transport.exchange(request, &route)).await;
        let status = answer.ok().context("it did not answer in time")??.status();
        ensure!(status.is_success(), "it answered {status}");
        Ok(())
    }
}

#[async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, batch: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let posted = self.runtime.block_on(self.post(batch));
        match (&posted, self.is_failing.swap(posted.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => tracing::warn!(
                %error,
                "the trace collector takes no spans, so they are dropped; check tracing.endpoint"
            ),
            (Ok(()), true) => tracing::info!("the trace collector takes spans again"),
            _ => {}
        }
        Ok(posted.map(|()| Response::new(Bytes::new()))?)
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collector").finish_non_exhaustive()
    }
}

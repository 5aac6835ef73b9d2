//! Sends spans to an OpenTelemetry collector. They wait in a bounded queue for a thread of their own, and
//! are dropped when it is full, so a collector can slow nothing down.

mod collector;
mod outgoing;

use std::time::Duration;

use anyhow::Result;
use ironlease_cluster::traces::EXPORTED;
use opentelemetry::trace::{Link, SpanKind, TraceId, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{Protocol, RetryPolicy, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Sampler, SamplingResult, SdkTracerProvider, ShouldSample,
};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::{Layer, Registry};

use self::collector::Collector;
pub use self::outgoing::Traced;

const MAX_QUEUED_SPANS: usize = 8192;
/// How often spans are sent, and so how much a conductor that is killed can lose.
const EXPORT_PERIOD: Duration = Duration::from_secs(1);
const LAST_EXPORT_TIMEOUT: Duration = Duration::from_millis(500);

/// Sends what is left when it is dropped.
pub struct Exporter(SdkTracerProvider);

impl Exporter {
    pub fn start(endpoint: &url::Url, sample_ratio: f64, conductor: &str) -> Result<Self> {
        let exporter = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_http_client(Collector::new(endpoint)?)
            .with_retry_policy(RetryPolicy::disabled())
            .build()?;
        let batches = BatchConfigBuilder::default()
            .with_max_queue_size(MAX_QUEUED_SPANS)
            .with_scheduled_delay(EXPORT_PERIOD);
        let resource = Resource::builder().with_service_name("ironlease").with_attributes([
            KeyValue::new("service.instance.id", conductor.to_owned()),
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        ]);
        let provider = SdkTracerProvider::builder()
            .with_span_processor(
                BatchSpanProcessor::builder(exporter).with_batch_config(batches.build()).build(),
            )
            .with_sampler(Sampler::parent_based(RequestsOnly(sample_ratio)))
            .with_resource(resource.build());
        Ok(Self(provider.build()))
    }

    /// The layer that makes spans. It sees no log line, since those hold free text.
    pub fn layer(&self) -> impl Layer<Registry> + use<> {
        tracing_opentelemetry::layer()
            .with_tracer(self.0.tracer("ironlease"))
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
            .with_filter(Targets::new().with_target(EXPORTED, Level::INFO))
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if self.0.shutdown_with_timeout(LAST_EXPORT_TIMEOUT).is_err() {
            tracing::warn!("the trace collector did not take the last spans");
        }
    }
}

/// A sampler that lets only requests start a trace. Otherwise every power poll would.
#[derive(Clone, Debug)]
struct RequestsOnly(f64);

impl ShouldSample for RequestsOnly {
    fn should_sample(
        &self,
        parent: Option<&Context>,
        trace_id: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> SamplingResult {
        let sampler =
            if *kind == SpanKind::Server { Sampler::TraceIdRatioBased(self.0) } else { Sampler::AlwaysOff };
        sampler.should_sample(parent, trace_id, name, kind, attributes, links)
    }
}

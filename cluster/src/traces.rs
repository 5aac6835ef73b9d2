//! Spans. Those with the target [`EXPORTED`] go to the collector and never to the log; all others only
//! put ids on log lines. Without a collector the first kind is disabled where it is made.

use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The fields of these spans leave the process, so they hold no URL, message or other free text.
pub const EXPORTED: &str = "exported";

/// A W3C `traceparent` that has been checked.
pub struct TraceParent(opentelemetry::Context);

struct Header<'a>(&'a str);

impl Extractor for Header<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        (key == "traceparent").then_some(self.0)
    }

    fn keys(&self) -> Vec<&str> {
        vec!["traceparent"]
    }
}

impl TraceParent {
    pub fn parse(text: &str) -> Option<Self> {
        let blank = opentelemetry::Context::new();
        Self::checked(TraceContextPropagator::new().extract_with_context(&blank, &Header(text)))
    }

    /// `None` without a collector.
    pub fn of(span: &Span) -> Option<Self> {
        Self::checked(span.context())
    }

    fn checked(context: opentelemetry::Context) -> Option<Self> {
        let is_valid = context.span().span_context().is_valid();
        is_valid.then_some(Self(context))
    }

    /// Makes a span that has not been entered yet its child.
    pub fn adopt(&self, span: &Span) {
        // It fails only for a span that is disabled.
        let _ = span.set_parent(self.0.clone());
    }

    pub fn trace_id(&self) -> String {
        self.0.span().span_context().trace_id().to_string()
    }

    pub fn header(&self) -> String {
        let span = self.0.span();
        let ids = span.span_context();
        format!("00-{}-{}-{:02x}", ids.trace_id(), ids.span_id(), u8::from(ids.is_sampled()))
    }
}

pub fn mark_failed(span: &Span, code: &str) {
    span.set_status(Status::error(""));
    span.set_attribute("error.type", code.to_owned());
}

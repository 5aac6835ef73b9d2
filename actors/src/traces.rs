//! Spans. Those with the target [`EXPORTED`] go to the collector and never to the log; all others only
//! put ids on log lines. Without a collector the first kind is disabled where it is made.

use ironlease_model::Subject;
use ironlease_model::subject::Outcome;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Instrument, Span, error_span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::worker::Job;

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

impl Job {
    /// Runs one step in the trace that its record names.
    pub(crate) fn traced<F: Future>(&self, step: &'static str, work: F) -> impl Future<Output = F::Output> {
        let subject = self.subject;
        let parent = self.crew.cluster().peek(|fleet| subject.trace(fleet).and_then(TraceParent::parse));
        let node = matches!(subject, Subject::Node(_)).then(|| tracing::field::display(subject.uuid()));
        let trace_id = parent.as_ref().map(TraceParent::trace_id);
        // At the highest level, so that the ids are there whichever lines are logged.
        let logged = error_span!("step", %subject, node, step, trace_id);
        let exported = parent.map_or_else(Span::none, |parent| {
            let span = info_span!(
                target: EXPORTED, "step",
                otel.name = format!("{} {step}", subject.key().kind.word()),
                ironlease.subject = %subject,
            );
            parent.adopt(&span);
            span
        });
        work.instrument(exported).instrument(logged)
    }
}

/// Marks the current step's span if the step has failed.
pub(crate) fn note_outcome(outcome: &Outcome) {
    if let Outcome::Failed(evidence) = outcome {
        mark_failed(&Span::current(), evidence.cause.into());
    }
}

pub fn mark_failed(span: &Span, code: &str) {
    span.set_status(Status::error(""));
    span.set_attribute("error.type", code.to_owned());
}

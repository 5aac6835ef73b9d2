//! The spans of steps.

use ironlease_cluster::traces::{EXPORTED, TraceParent, mark_failed};
use ironlease_model::Subject;
use ironlease_model::subject::Outcome;
use tracing::{Instrument, Span, error_span, info_span};

use crate::worker::Job;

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

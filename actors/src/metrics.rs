//! What the actors tell Prometheus.

use ironlease_model::{Draft, Outbox, Subject};
use ironlease_types::{Id, Timestamp};
use prometheus::{
    HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry, exponential_buckets,
    register_histogram_vec_with_registry, register_int_counter_vec_with_registry,
    register_int_counter_with_registry, register_int_gauge_vec_with_registry,
};

pub(crate) struct Metrics {
    pub hints: IntCounterVec,
    pub step_seconds: HistogramVec,
    operation_seconds: HistogramVec,
    backlog: IntGaugeVec,
    pub takeovers: IntCounter,
    pub panics: IntCounter,
    pub polls: IntCounterVec,
    pub deliveries: IntCounterVec,
    pub audits: IntCounterVec,
    pub audit_findings: IntGaugeVec,
}

impl Metrics {
    pub fn new(registry: &Registry) -> Self {
        Self::register(registry).expect("the names are valid, and a registry serves one conductor")
    }

    #[allow(clippy::disallowed_types, reason = "the macros of prometheus build an empty HashMap")]
    fn register(registry: &Registry) -> prometheus::Result<Self> {
        let by_outcome = |name: &str, help: &str| {
            let counter = register_int_counter_vec_with_registry!(name, help, &["outcome"], registry)?;
            for outcome in [true, false] {
                counter.with_label_values(&[outcome_label(outcome)]);
            }
            Ok::<_, prometheus::Error>(counter)
        };
        let metrics = Self {
            hints: register_int_counter_vec_with_registry!(
                "ironlease_hints_total",
                "Hints that this conductor published.",
                &["fault", "code"],
                registry
            )?,
            step_seconds: register_histogram_vec_with_registry!(
                "ironlease_step_duration_seconds",
                "How long the steps of operations took.",
                &["step", "outcome"],
                exponential_buckets(0.01, 3.0, 11)?,
                registry
            )?,
            operation_seconds: register_histogram_vec_with_registry!(
                "ironlease_operation_duration_seconds",
                "How long operations on nodes took from their request, takeovers included.",
                &["operation", "outcome"],
                vec![1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 1800.0, 3600.0, 14400.0],
                registry
            )?,
            backlog: register_int_gauge_vec_with_registry!(
                "ironlease_webhook_backlog_oldest_timestamp_seconds",
                "When the oldest event that this conductor has yet to deliver happened; 0 with no backlog.",
                &["webhook"],
                registry
            )?,
            takeovers: register_int_counter_with_registry!(
                "ironlease_takeovers_total",
                "Node operations that this conductor resumed for a former owner.",
                registry
            )?,
            panics: register_int_counter_with_registry!(
                "ironlease_actor_panics_total",
                "Actors that panicked and were started again.",
                registry
            )?,
            audits: by_outcome("ironlease_audits_total", "Periodic audits that this conductor made.")?,
            audit_findings: register_int_gauge_vec_with_registry!(
                "ironlease_audit_findings",
                "Leaked and missing things at the last periodic audit, if this conductor made it.",
                &["finding"],
                registry
            )?,
            polls: by_outcome("ironlease_power_polls_total", "Power polls of this conductor's nodes.")?,
            deliveries: by_outcome("ironlease_webhook_deliveries_total", "Attempts to deliver an event.")?,
        };
        // A series that exists from the start shows its first increase.
        for cause in ironlease_types::Cause::all() {
            metrics.hints.with_label_values::<&str>(&[cause.verdict().fault.into(), cause.into()]);
        }
        Ok(metrics)
    }

    pub fn report_ending(&self, ending: Option<Ending>) {
        if let Some(Ending { operation, succeeded, seconds }) = ending {
            let outcome = outcome_label(succeeded);
            tracing::info!(operation, outcome, seconds, "an operation has ended");
            self.operation_seconds.with_label_values(&[operation, outcome]).observe(seconds);
        }
    }

    /// Events are delivered in order, so the one under way is the oldest.
    pub fn backlog_since(&self, webhook: Id<Outbox>, happened: Timestamp) -> Backlog {
        let gauge = self.backlog.with_label_values(&[webhook.to_string()]);
        gauge.set(happened.as_second());
        Backlog(gauge)
    }
}

/// Clears its gauge when the delivery ends or is given up to another conductor.
pub(crate) struct Backlog(IntGauge);

impl Drop for Backlog {
    fn drop(&mut self) {
        self.0.set(0);
    }
}

/// The end of an operation on a node. It is counted only once its draft has been committed.
pub(crate) struct Ending {
    operation: &'static str,
    succeeded: bool,
    seconds: f64,
}

impl Ending {
    pub fn in_draft(draft: &Draft, subject: Subject) -> Option<Self> {
        let Subject::Node(id) = subject else { return None };
        let (work, after) = (draft.fleet.get(id)?.work.as_ref()?, draft.peek(id)?);
        after.work.as_ref().is_none_or(|next| next.id != work.id).then(|| Self {
            operation: work.goal.name(),
            // A failure can also be left over from an earlier operation.
            succeeded: after.failure.as_ref().is_none_or(|failure| failure.hint.at < work.started_at)
                && work.failure.is_none(),
            seconds: draft.now.duration_since(work.started_at).as_secs_f64().max(0.0),
        })
    }
}

pub(crate) fn outcome_label(succeeded: bool) -> &'static str {
    if succeeded { "done" } else { "failed" }
}

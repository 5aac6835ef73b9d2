//! What the actors tell Prometheus.

use prometheus::{
    HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Registry, exponential_buckets,
    register_histogram_vec_with_registry, register_int_counter_vec_with_registry,
    register_int_counter_with_registry, register_int_gauge_vec_with_registry,
};

pub(crate) struct Metrics {
    pub hints: IntCounterVec,
    pub step_seconds: HistogramVec,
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
        for cause in ironlease_model::verdict::Cause::all() {
            metrics.hints.with_label_values::<&str>(&[cause.verdict().fault.into(), cause.into()]);
        }
        Ok(metrics)
    }
}

pub(crate) fn outcome_label(succeeded: bool) -> &'static str {
    if succeeded { "done" } else { "failed" }
}

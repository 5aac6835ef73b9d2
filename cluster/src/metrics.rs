//! What this crate tells Prometheus.

use prometheus::{
    Histogram, IntCounter, IntCounterVec, IntGauge, Registry, exponential_buckets,
    register_histogram_with_registry, register_int_counter_vec_with_registry,
    register_int_counter_with_registry, register_int_gauge_with_registry,
};

#[derive(Clone)]
pub(crate) struct Metrics {
    pub commits: IntCounterVec,
    pub batch_seconds: Histogram,
    pub read_seconds: Histogram,
    pub lag_seconds: Histogram,
    pub renewals: IntCounterVec,
    pub lease_losses: IntCounter,
    pub damaged_records: IntCounter,
    pub unreadable_records: IntGauge,
    pub sweep_failing: IntGauge,
    pub history: IntGauge,
}

impl Metrics {
    pub fn new(registry: &Registry) -> Self {
        Self::register(registry).expect("the names are valid, and a registry serves one conductor")
    }

    #[allow(clippy::disallowed_types, reason = "the macros of prometheus build an empty HashMap")]
    fn register(registry: &Registry) -> prometheus::Result<Self> {
        let counter = |name: &str, help: &str| register_int_counter_with_registry!(name, help, registry);
        let gauge = |name: &str, help: &str| register_int_gauge_with_registry!(name, help, registry);
        let buckets = exponential_buckets(0.0005, 2.5, 11)?;
        let seconds =
            |name: &str, help: &str| register_histogram_with_registry!(name, help, buckets.clone(), registry);
        let by_outcome = |name: &str, help: &str, outcomes: &[&str]| {
            let counters = register_int_counter_vec_with_registry!(name, help, &["outcome"], registry);
            // A series that exists from the start shows its first increase.
            counters.inspect(|counters| outcomes.iter().for_each(|it| _ = counters.with_label_values(&[it])))
        };
        Ok(Self {
            commits: by_outcome(
                "ironlease_store_commits_total",
                "Transactions sent to the store, by how they ended.",
                &["done", "stale", "fenced", "in_doubt"],
            )?,
            batch_seconds: seconds(
                "ironlease_store_commit_duration_seconds",
                "How long the store took over a batch of transactions.",
            )?,
            read_seconds: seconds(
                "ironlease_store_read_duration_seconds",
                "How long a read waited for the store to name its latest revision.",
            )?,
            lag_seconds: seconds(
                "ironlease_replica_lag_seconds",
                "How long a read then waited for the replica to reach that revision.",
            )?,
            renewals: by_outcome(
                "ironlease_lease_renewals_total",
                "Attempts to renew this conductor's lease.",
                &["done", "failed"],
            )?,
            lease_losses: counter(
                "ironlease_lease_losses_total",
                "Times that this conductor lost its lease or was evicted.",
            )?,
            damaged_records: counter(
                "ironlease_damaged_records_total",
                "Times that this conductor met a record that it could not read.",
            )?,
            unreadable_records: gauge(
                "ironlease_unreadable_records",
                "Records in the store that this conductor cannot read.",
            )?,
            sweep_failing: gauge(
                "ironlease_sweep_failing",
                "1 if this conductor sweeps the store, and its last sweep failed.",
            )?,
            history: gauge(
                "ironlease_etcd_history_revisions",
                "Revisions that etcd had not compacted at the last sweep, if this conductor sweeps.",
            )?,
        })
    }
}

//! Times the requests to BMCs, whatever their protocol.

use prometheus::{HistogramOpts, HistogramVec, Registry};
use tokio::time::Instant;

const BUCKETS_SECS: [f64; 11] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];

#[derive(Clone)]
pub struct Durations(HistogramVec);

impl Durations {
    pub fn new(registry: &Registry) -> Self {
        let options =
            HistogramOpts::new("ironlease_bmc_request_duration_seconds", "Time taken by requests to BMCs.");
        let registered = HistogramVec::new(options.buckets(BUCKETS_SECS.to_vec()), &["outcome"])
            .and_then(|durations| registry.register(Box::new(durations.clone())).map(|()| durations));
        Self(registered.expect("the name is valid, and a registry serves one conductor"))
    }

    pub fn observe(&self, outcome: &str, began: Instant) {
        self.0.with_label_values(&[outcome]).observe(began.elapsed().as_secs_f64());
    }
}

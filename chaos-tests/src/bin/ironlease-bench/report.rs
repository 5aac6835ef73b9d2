//! The table.

use std::fmt;

pub const HEADING: &str = "| measure | median | worst | rounds | target |\n| --- | --- | --- | --- | --- |";

/// One figure, of which less is better.
pub struct Row {
    pub what: String,
    pub unit: &'static str,
    pub samples: Vec<f64>,
    /// For the worst sample.
    pub at_most: f64,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, unit, at_most, .. } = self;
        let mut samples = self.samples.clone();
        samples.sort_by(f64::total_cmp);
        let rounds = samples.len();
        let (median, worst) = (samples[rounds / 2], samples[rounds - 1]);
        let verdict = if worst <= *at_most { "met" } else { "MISSED" };
        write!(
            f,
            "| {what} | {median:.0} {unit} | {worst:.0} {unit} | {rounds} | {at_most} {unit}: {verdict} |"
        )
    }
}

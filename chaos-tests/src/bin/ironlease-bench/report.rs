//! The table.

use std::fmt;

pub const HEADING: &str = "| measure | median | worst | rounds | target |\n| --- | --- | --- | --- | --- |";

/// One figure, of which less is better.
pub struct Row {
    pub what: String,
    pub unit: &'static str,
    pub samples: Vec<f64>,
    /// For the worst sample. Infinite for a figure that has no target.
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
        let target = if at_most.is_finite() { format!("{at_most} {unit}: {verdict}") } else { String::new() };
        let places =
            if worst.fract() == 0.0 { 0 } else { usize::from(worst < 10.0) + 2 * usize::from(worst < 1.0) };
        write!(f, "| {what} | {median:.places$} {unit} | {worst:.places$} {unit} | {rounds} | {target} |")
    }
}

//! The table.

use std::fmt;

pub const HEADING: &str = "| measure | median | worst | rounds |\n| --- | --- | --- | --- |";

pub struct Row {
    what: String,
    unit: &'static str,
    samples: Vec<f64>,
    more_is_better: bool,
}

impl Row {
    /// A figure of which less is better.
    pub fn cost(what: impl Into<String>, unit: &'static str, samples: impl IntoIterator<Item = f64>) -> Self {
        Self { what: what.into(), unit, samples: Vec::from_iter(samples), more_is_better: false }
    }

    pub fn gain(what: impl Into<String>, unit: &'static str, samples: impl IntoIterator<Item = f64>) -> Self {
        Self { more_is_better: true, ..Self::cost(what, unit, samples) }
    }
}

/// The value that this share of the samples does not exceed.
pub fn percentile(samples: &[f64], share: f64) -> f64 {
    let mut samples = samples.to_vec();
    samples.sort_by(f64::total_cmp);
    let rank = (samples.len() as f64 * share).ceil() as usize;
    samples.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

/// To about three digits.
pub fn figure(value: f64) -> String {
    let places = match value.abs() {
        size if size.fract() == 0.0 || size >= 100.0 => 0,
        1.0.. => 1,
        _ => 3,
    };
    format!("{value:.places$}")
}

/// With a comma between the thousands.
pub fn count(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", count(number / 1000), number % 1000) }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, unit, samples, more_is_better } = self;
        let worst = percentile(samples, if *more_is_better { 0.0 } else { 1.0 });
        let (median, worst) = (figure(percentile(samples, 0.5)), figure(worst));
        write!(f, "| {what} | {median} {unit} | {worst} {unit} | {} |", samples.len())
    }
}

//! What a conductor and etcd use over a run, and whether that is flat.

use std::fmt;
use std::fs;
use std::time::Duration;

/// A shorter run is mostly warming up: the event log fills, and compaction begins, in its first minutes.
const SHORTEST_JUDGED: Duration = Duration::from_mins(8);
/// How much higher the last quarter's level may be than the second's.
const TOLERANCE: f64 = 1.25;
/// Each with a rise that is no trend, such as from three threads to four.
const GAUGES: [(&str, f64); 4] = [("threads", 2.0), ("descriptors", 2.0), ("resident MiB", 2.0), (ETCD, 2.0)];
/// History piles up for as long as chance keeps compactions apart. What a compaction leaves is what could leak.
const ETCD: &str = "etcd's MiB in use, at the lowest";

#[derive(Default)]
pub struct Gauges {
    series: [Vec<f64>; 4],
    span: Duration,
}

impl Gauges {
    /// It needs Linux's `/proc` for all but etcd's size.
    pub(super) fn sample(&mut self, at: Duration, pid: Option<u32>, etcd_bytes: Option<u64>) {
        let status =
            pid.and_then(|pid| fs::read_to_string(format!("/proc/{pid}/status")).ok()).unwrap_or_default();
        let field = |name| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<f64>().ok())
        };
        let descriptors =
            pid.and_then(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok()).map(|all| all.count() as f64);
        let mib = etcd_bytes.map(|bytes| bytes as f64 / f64::from(1 << 20));
        let values = [field("Threads:"), descriptors, field("VmRSS:").map(|kib| kib / 1024.0), mib];
        self.series.iter_mut().zip(values).for_each(|(series, value)| series.extend(value));
        self.span = at;
    }

    /// The median of each quarter of the run, or for etcd the lowest value.
    fn quarters(&self) -> impl Iterator<Item = ((&'static str, f64), [f64; 4])> {
        GAUGES.into_iter().zip(&self.series).filter(|(_, series)| series.len() >= 4).map(|(gauge, series)| {
            let level = |quarter: usize| {
                let mut part = series[quarter * series.len() / 4..(quarter + 1) * series.len() / 4].to_vec();
                part.sort_by(f64::total_cmp);
                part[if gauge.0 == ETCD { 0 } else { part.len() / 2 }]
            };
            (gauge, [0, 1, 2, 3].map(level))
        })
    }

    /// The names of those that grew, if the run was long enough to tell.
    pub fn growing(&self) -> Vec<&'static str> {
        let grew = |slack: f64, [_, second, _, last]: [f64; 4]| {
            self.span >= SHORTEST_JUDGED && last > second * TOLERANCE + slack
        };
        self.quarters()
            .filter(|((_, slack), levels)| grew(*slack, *levels))
            .map(|((name, _), _)| name)
            .collect()
    }
}

impl fmt::Display for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.span.is_zero() {
            return Ok(());
        }
        writeln!(
            f,
            "\n| conductor-1 and etcd, median of | 1st quarter | 2nd | 3rd | 4th |\n| --- | --- | --- | --- | --- |"
        )?;
        self.quarters().try_for_each(|((name, _), [a, b, c, d])| {
            writeln!(f, "| {name} | {a:.1} | {b:.1} | {c:.1} | {d:.1} |")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_growth_is_reported_and_warming_up_is_not() {
        let series = |value: fn(f64) -> f64| (0..100).map(f64::from).map(value).collect();
        let series =
            [series(|_| 9.0), series(|at| 20.0 + at), series(|at| at.min(25.0)), series(|at| at % 10.0 * at)];
        assert_eq!(Gauges { series, span: SHORTEST_JUDGED }.growing(), ["descriptors"]);
    }
}

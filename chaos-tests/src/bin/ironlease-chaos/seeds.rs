//! Many seeds of the simulation, on several threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use ironlease_chaos_tests::chaos::processes::Gauges;
use ironlease_chaos_tests::chaos::{Figures, Plan, check, simulated};
use parking_lot::Mutex;

use crate::Common;
use crate::report::{RunSummary, make_directory};

const PROGRESS_PERIOD: Duration = Duration::from_secs(30);
const MAX_FAILURES_SHOWN: usize = 20;

pub struct Seeds {
    common: Common,
    count: usize,
}

#[derive(Default)]
struct Tally {
    figures: Figures,
    finished: usize,
    failures: usize,
    reported: Duration,
}

impl Seeds {
    pub fn new(common: &Common, count: usize) -> Self {
        Self { common: common.clone(), count }
    }

    fn plan(&self, seed: u64) -> Plan {
        Plan { switched_off: self.common.switch_off, ..Plan::of_seed(seed, &self.common.faults()) }
    }

    /// Returns whether all have passed.
    pub fn run(&self, jobs: usize) -> Result<bool> {
        if self.count == 1 {
            let plan = self.plan(self.common.seed);
            make_directory(&self.common.out)?;
            let history = simulated::run(&plan);
            return RunSummary { plan: &plan, history: &history, gauges: Gauges::default() }
                .publish(&self.common.out);
        }
        let (next, tally, began) = (AtomicUsize::new(0), Mutex::default(), Instant::now());
        let work = || {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            for number in numbers.take_while(|number| *number < self.count) {
                self.try_seed(self.common.seed.wrapping_add(number as u64), &tally, began);
            }
        };
        std::thread::scope(|scope| (0..jobs.min(self.count)).for_each(|_| _ = scope.spawn(work)));
        let (Tally { figures, failures, .. }, secs) = (tally.into_inner(), began.elapsed().as_secs_f64());
        println!(
            "\n{figures}\n{}: {failures} of {} simulated seeds failed, in {secs:.0} s on {jobs} threads ({:.0} a minute)",
            if failures == 0 { "PASSED" } else { "FAILED" },
            self.count,
            self.count as f64 * 60.0 / secs,
        );
        Ok(failures == 0)
    }

    fn try_seed(&self, seed: u64, tally: &Mutex<Tally>, began: Instant) {
        let history = catch_unwind(AssertUnwindSafe(|| simulated::run(&self.plan(seed))));
        let failure = match &history {
            Ok(history) => check(history).first().map(ToString::to_string).or(history.cut_short.clone()),
            Err(_) => Some("it panicked".to_owned()),
        };
        let mut tally = tally.lock();
        history.iter().for_each(|history| tally.figures.add(history));
        tally.finished += 1;
        tally.failures += usize::from(failure.is_some());
        if let Some(failure) = failure.filter(|_| tally.failures <= MAX_FAILURES_SHOWN) {
            println!("seed {seed}: {failure}\n  replay: {}", self.replay(seed));
        }
        if began.elapsed() >= tally.reported + PROGRESS_PERIOD {
            tally.reported = began.elapsed();
            eprintln!(
                "{:>5} s: {} seeds simulated, {} failed",
                tally.reported.as_secs(),
                tally.finished,
                tally.failures
            );
        }
    }

    fn replay(&self, seed: u64) -> String {
        let faults = self.common.faults.iter().map(|fault| format!(" --faults {fault}"));
        let switch = self.common.switch_off.map(|switch| format!(" --switch-off {switch}"));
        format!(
            "ironlease-chaos simulate --seeds 1 --seed {seed}{}",
            faults.chain(switch).collect::<String>()
        )
    }
}

//! Many scored seeds, on several threads.

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};

use ironlease_chaos_tests::scored::{self, Score};
use parking_lot::Mutex;

/// Returns whether the score is good enough.
pub fn run(first: u64, count: usize, threads: usize) -> bool {
    let (next, total) = (AtomicUsize::new(0), Mutex::new(Score::default()));
    let work = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in
            numbers.take_while(|number| *number < count).map(|number| first.wrapping_add(number as u64))
        {
            let panicked =
                |_| Score { violations: vec![format!("seed {seed}: it panicked")], ..Score::default() };
            let score = catch_unwind(|| scored::run(seed)).unwrap_or_else(panicked);
            total.lock().add(score);
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    let total = total.into_inner();
    for (at, line) in total.story.iter().filter(|_| count == 1) {
        println!("{:8.1} s  {}", at.as_secs_f64(), line.trim_end());
    }
    println!("{total}\n{}", if total.has_passed() { "PASSED" } else { "FAILED" });
    total.has_passed()
}

//! A few of the seeds that `ironlease-chaos score` runs by the thousand.

use ironlease_chaos_tests::scored::{self, Score};

#[test]
#[ignore = "run by scripts/test-chaos"]
fn no_healthy_host_is_confirmed_no_broken_one_reused_and_the_hints_are_right() {
    let mut score = Score::default();
    (1..=20).for_each(|seed| score.add(scored::run(seed)));
    assert!(score.has_passed() && !score.times_to_verdict.is_empty(), "{score}");
}

//! Keeps thousands of actions at once from overwhelming the thread that runs them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use crate::Precedence;

/// Each waiting machine adds this to the pauses of all, which keeps them to 500 looks a second.
const PAUSE_PER_WAITER: Duration = Duration::from_millis(2);
const ADMITTED_PER_ROUND: usize = 8;
const RESUMED_PER_ROUND: usize = 128;
/// Each resumed action holds the others back for about as long as it keeps the thread busy.
const QUIET_PER_RESUMED: Duration = Duration::from_millis(3);
const LONGEST_QUIET: Duration = Duration::from_millis(500);

/// Limits how fast the actions of one kind are started and polled.
pub struct Throttle {
    waiters: Arc<()>,
    /// Holds back all but a few of the ordinary actions, so that a following one finds the turnstile nearly free.
    line: Semaphore,
    entrance: Arc<Entrance>,
}

struct Entrance {
    turnstile: Semaphore,
    for_resumed: Semaphore,
    quiet_until: Mutex<Option<Instant>>,
}

impl Default for Throttle {
    fn default() -> Self {
        let [turnstile, for_resumed] = [ADMITTED_PER_ROUND, RESUMED_PER_ROUND].map(Semaphore::new);
        Self::before(Arc::new(Entrance { turnstile, for_resumed, quiet_until: Mutex::default() }))
    }
}

impl Throttle {
    fn before(entrance: Arc<Entrance>) -> Self {
        Self { waiters: Arc::default(), line: Semaphore::new(ADMITTED_PER_ROUND), entrance }
    }

    /// For actions of another kind, whose machines are counted apart.
    pub fn sibling(&self) -> Self {
        Self::before(self.entrance.clone())
    }

    /// Lets a few through for each round of the runtime's queue, so that a round stays short.
    ///
    /// A command needs several rounds from its permit to the socket. With all actions in the queue the
    /// permit would lapse first, and asking again would lengthen the queue. No turn is held while a BMC
    /// is awaited, so slow ones hold nobody up.
    pub async fn admission(&self, precedence: Precedence) {
        let Entrance { turnstile, for_resumed, quiet_until } = &*self.entrance;
        let _place = if precedence == Precedence::Ordinary { Some(self.line.acquire().await) } else { None };
        let _turn = if precedence == Precedence::Resumed { for_resumed } else { turnstile }.acquire().await;
        let now = Instant::now();
        let quiet = quiet_until.lock().filter(|until| *until > now);
        if precedence == Precedence::Resumed {
            *quiet_until.lock() = Some((quiet.unwrap_or(now) + QUIET_PER_RESUMED).min(now + LONGEST_QUIET));
        } else if let Some(until) = quiet {
            sleep_until(until).await;
        }
        // Unlike a yield, this also waits behind the tasks of the connections.
        let _ = tokio::spawn(async {}).await;
    }

    /// The least pause before another look at a machine, which counts as waiting while the guard lives.
    pub fn join_waiters(&self) -> (Duration, impl Sized + use<>) {
        let others = Arc::strong_count(&self.waiters) - 1;
        (PAUSE_PER_WAITER * others as u32, self.waiters.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use tokio::task::JoinSet;
    use tokio::time::sleep;

    use super::*;

    /// The most of 1,000 actions that were at `work` at once.
    async fn peak<F: Future + Send + 'static>(work: fn() -> F) -> usize {
        let (shared, mut actions) = (Arc::new((Throttle::default(), AtomicUsize::new(0))), JoinSet::new());
        for shared in vec![shared; 1000] {
            actions.spawn(async move {
                let (throttle, working) = &*shared;
                throttle.admission(Precedence::Ordinary).await;
                let now_working = working.fetch_add(1, Relaxed) + 1;
                work().await;
                working.fetch_sub(1, Relaxed);
                now_working
            });
        }
        actions.join_all().await.into_iter().max().unwrap_or(0)
    }

    #[tokio::test]
    async fn few_actions_compete_for_the_thread() {
        let most = peak(|| async {
            for _ in 0..3 {
                let _ = tokio::spawn(async {}).await;
            }
        });
        assert!((1..=4 * ADMITTED_PER_ROUND).contains(&most.await));
    }

    #[tokio::test(start_paused = true)]
    async fn resumed_and_following_actions_pass_a_thousand_that_wait() {
        for urgent in [Precedence::Resumed, Precedence::Following] {
            let (throttle, mut actions) = (Arc::new(Throttle::default()), JoinSet::new());
            for precedence in [vec![Precedence::Ordinary; 1000], vec![urgent; 100]].concat() {
                let throttle = throttle.clone();
                actions.spawn(async move {
                    throttle.admission(precedence).await;
                    precedence
                });
            }
            assert!(actions.join_all().await[200..].iter().all(|it| *it == Precedence::Ordinary));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn slow_bmcs_hold_nobody_up() {
        const SLOW: Duration = Duration::from_secs(30);
        let began = Instant::now();
        assert_eq!(peak(|| sleep(SLOW)).await, 1000);
        assert_eq!(began.elapsed(), SLOW);
    }
}

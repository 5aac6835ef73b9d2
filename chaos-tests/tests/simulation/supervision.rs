//! Actors whose driver panics.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ironlease_chaos_tests::simulation::{Scenario, Simulation};
use serde_json::json;

use crate::support::{MINUTE, hold_kinds};

/// Makes the first calls to machine 0 panic. Counts all calls to it.
fn sabotage(world: &Simulation, panics: usize) -> Arc<AtomicUsize> {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    world.network.intercept(move |request| {
        let is_hit =
            request.uri().path().contains("sim-0000") && counter.fetch_add(1, Ordering::Relaxed) < panics;
        assert!(!is_hit, "an injected panic");
        None
    });
    calls
}

#[test]
fn an_actor_that_panics_is_started_again_and_carries_on() {
    Scenario::new(1, 1).run(async |world| {
        world.enrol().await;
        let calls = sabotage(world, 2);
        assert_eq!(world.launch("web", "good.iso", &[]).await.0, 201);
        assert!(calls.load(Ordering::Relaxed) > 2);
        assert_eq!(world.sim.machine(0).boots, 1);
    });
}

#[test]
fn a_step_that_always_panics_ends_as_an_internal_error_and_harms_no_other_node() {
    Scenario { conductors: 1, ..Scenario::new(1, 2) }.run(async |world| {
        world.enrol().await;
        let calls = sabotage(world, usize::MAX);
        let (poisoned, healthy) =
            tokio::join!(biased; world.launch("poisoned", "good.iso", &[0]), world.launch("healthy", "good.iso", &[1]));
        assert_eq!((poisoned.0, &poisoned.1["code"]), (503, &json!("internal_error")));
        assert_eq!(healthy.0, 201);

        tokio::time::sleep(10 * MINUTE).await;
        assert!(calls.load(Ordering::Relaxed) < 30, "the restarts never end");
        assert_eq!(hold_kinds(world, 0).await, [""; 0]);
        assert_eq!(world.store.events("member.created").len(), 1);
    });
}

#[test]
fn one_panic_at_each_of_several_steps_does_not_fail_their_operation() {
    Scenario::new(1, 1).run(async |world| {
        world.enrol().await;
        let commands = Arc::new(AtomicUsize::new(0));
        let counter = commands.clone();
        world.network.intercept(move |request| {
            let is_command = request.method() != "GET" && !request.uri().path().contains("Session");
            assert!(!is_command || counter.fetch_add(1, Ordering::Relaxed) % 2 == 1, "an injected panic");
            None
        });
        let (status, instance) = world.launch("web", "good.iso", &[]).await;
        assert_eq!(status, 201, "{instance}");
        assert!(commands.load(Ordering::Relaxed) >= 6, "there were fewer than three panics");
    });
}

//! Panics in effects and in decisions, and vital tasks that end or hang.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ironlease_chaos_tests::rig::{Knobs, Rig, Vital};
use ironlease_chaos_tests::simulation::{Scenario, Simulation};
use serde_json::json;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::support::{MINUTE, hold_kinds, quick};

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

fn rigged(scenario: Scenario) -> (Rig, Scenario) {
    let rig = Rig::new("conductor-1", Knobs::default(), Duration::default, || {});
    (rig.clone(), Scenario { rig: Some(rig), ..scenario })
}

#[test]
fn a_decision_that_always_panics_ends_its_operation_and_frees_its_node() {
    let (rig, scenario) = rigged(Scenario { conductors: 1, ..quick(1, 1) });
    scenario.run(async |world| {
        world.enrol().await;
        rig.set(Knobs { decisions_panic: true, ..Knobs::default() });
        world.deploy(0, "good.iso").await;
        let node = world.settled().await.remove(0);
        assert_eq!(
            json!([node["provision_state"], node["hint"]["code"], node["reservation"], node["holds"]]),
            json!(["deploy failed", "internal_error", null, []])
        );
        rig.set(Knobs::default());
        world.deploy(0, "good.iso").await;
        assert_eq!(world.settled().await[0]["provision_state"], "active");
        assert_eq!(world.store.events("member.created").len(), 1);
    });
}

/// Deploys a node of the first conductor, and returns once that one has reserved it.
async fn deploy_at_first_conductor(world: &Simulation) -> usize {
    world.enrol().await;
    let nodes = world.list("/fleet/v1/nodes").await;
    let index = nodes.iter().position(|node| node["owner"] == "conductor-1").unwrap();
    world.deploy(index, "good.iso").await;
    world
        .wait_until("the reservation", async || world.node(index).await["reservation"] == "conductor-1")
        .await;
    index
}

async fn assert_taken_over(world: &Simulation, index: usize) {
    let began = world.elapsed();
    world.wait_until("a takeover", async || !world.store.events("node.taken_over").is_empty()).await;
    assert!(world.elapsed() - began < MINUTE);
    world.wait_until("the deploy", async || world.node(index).await["provision_state"] == "active").await;
}

#[test]
fn a_conductor_whose_vital_task_ends_or_hangs_gives_its_lease_up() {
    for task in Vital::ALL.map(Some) {
        for (panicking_task, hanging_task) in [(task, None), (None, task)] {
            let (rig, scenario) = rigged(quick(1, 8));
            scenario.run(async |world| {
                let index = deploy_at_first_conductor(world).await;
                rig.set(Knobs { panicking_task, hanging_task, ..Knobs::default() });
                assert_taken_over(world, index).await;
                assert!(!world.is_ready("conductor-1").await, "{panicking_task:?} {hanging_task:?}");

                rig.set(Knobs::default());
                let is_back = async || world.is_ready("conductor-1").await || world.crashes() == 1;
                world.wait_until("the conductor to join again, or to exit", is_back).await;
                assert_eq!(world.crashes(), usize::from(panicking_task.is_some()));
            });
        }
    }
}

#[test]
fn a_store_that_fails_but_answers_renewals_passes_for_no_stall() {
    let (rig, scenario) = rigged(quick(1, 8));
    scenario.run(async |world| {
        let index = deploy_at_first_conductor(world).await;
        rig.set(Knobs { store_fails: true, ..Knobs::default() });
        tokio::time::sleep(2 * MINUTE).await;
        rig.set(Knobs::default());
        world.wait_until("the deploy", async || world.node(index).await["provision_state"] == "active").await;
        assert_eq!(world.store.events("node.taken_over").len(), 0);
    });
}

/// Makes the supervisor panic where it logs another actor's panic.
struct Tripwire;

impl<S: tracing::Subscriber> Layer<S> for Tripwire {
    fn on_event(&self, event: &tracing::Event, _: Context<S>) {
        assert_ne!(event.metadata().target(), "ironlease_actors::supervisor", "an injected panic");
    }
}

#[test]
fn a_conductor_whose_supervisor_panics_gives_its_lease_up() {
    // With a single subscriber, `tracing` would take another test's lack of one for everybody's.
    let _other = tracing::Dispatch::new(tracing_subscriber::registry());
    let _tripwire = tracing::subscriber::set_default(tracing_subscriber::registry().with(Tripwire));
    let (rig, scenario) = rigged(quick(1, 8));
    scenario.run(async |world| {
        let index = deploy_at_first_conductor(world).await;
        rig.set(Knobs { panics: true, ..Knobs::default() });
        world.wait_until("a takeover", async || !world.store.events("node.taken_over").is_empty()).await;
        rig.set(Knobs::default());
        assert_taken_over(world, index).await;
    });
}

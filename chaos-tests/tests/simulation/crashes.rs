//! The whole loop, with a mishap at each of its commits and effects in turn.

use std::collections::BTreeSet;

use ironlease_chaos_tests::simulation::{Mishap, Schedule, Simulation};
use ironlease_sim::MachineFault::{self, SilentBoot, WillNotPowerOn};
use ironlease_types::hardware::Power;
use serde_json::json;

use crate::support::{Point, quick, resolve};

/// Place, fail, hold, ticket, retry, active, resolve, delete. Returns how many of the schedule's commits
/// or effects that took.
async fn run_the_loop(
    world: &Simulation,
    fault: MachineFault,
    schedule: &Schedule,
    mishaps: &[(usize, Mishap)],
) -> usize {
    world.enrol().await;
    let before = schedule.passed();
    mishaps.iter().for_each(|&(passing, mishap)| schedule.add(passing, mishap));
    (0..2).for_each(|index| world.sim.set_faults(index, &[fault]));

    // The placer chooses at random, so whichever machine it leaves alone is the good one.
    let mend_the_other = async {
        let chosen = async || world.machines().iter().position(|machine| machine.media.is_some());
        let bad = world.wait_for("a machine to be chosen", chosen).await;
        world.sim.set_faults(1 - bad, &[]);
        bad
    };
    let (bad, (status, instance)) =
        tokio::join!(biased; mend_the_other, world.launch("web", "good.iso", &[]));
    assert_eq!(status, 201, "{instance}");
    assert_eq!(instance["node_name"], world.name(1 - bad));
    assert_eq!(instance["attempts"].as_array().map(Vec::len), Some(2));
    assert_eq!(world.list("/fleet/v1/instances").await.len(), 1);

    let ticket = world.wait_for("the ticket", async || world.list("/fleet/v1/tickets").await.pop()).await;
    let holds = world.node(bad).await["holds"].clone();
    assert_eq!((holds.as_array().map(Vec::len), &holds[0]["ticket"]), (Some(1), &ticket["uuid"]));
    assert_eq!(world.node(1 - bad).await["holds"], json!([]));

    world.sim.set_faults(bad, &[]);
    assert_eq!(resolve(world, &ticket, json!({})).await.1["state"], "resolved");
    assert!(world.sim.machine(1 - bad).os_running);
    world.delete("/fleet/v1/instances/web?wait=true").await;
    assert_eq!(world.get("/fleet/v1/instances/web").await.0, 404);
    for node in world.settled().await {
        assert_eq!((&node["provision_state"], &node["holds"]), (&json!("available"), &json!([])));
    }

    let written = world.store.events("ticket.*");
    let types: Vec<_> = written.iter().map(|event| event.event_type.as_str()).collect();
    assert_eq!(types, ["ticket.opened", "ticket.check_started", "ticket.resolved"]);
    let ids: BTreeSet<_> = written.iter().map(|event| json!(event.id).to_string()).collect();
    let delivered =
        || world.network.deliveries().into_iter().map(|delivery| delivery.event["id"].to_string());
    world.wait_until("the webhooks", async || ids == delivered().collect()).await;
    for once in ["instance.created", "instance.deleted"] {
        assert_eq!(world.store.events(once).len(), 1, "{once}");
    }
    // A silent machine is suspected first, and confirmed when the image boots elsewhere.
    assert_eq!(world.store.events("hint.published").len(), if fault == SilentBoot { 2 } else { 1 });
    for (index, machine) in world.machines().into_iter().enumerate() {
        // The check of a silent machine repeats its boot.
        let boots = 1 + u64::from(index == bad && fault == SilentBoot);
        assert_eq!(
            (machine.boots, machine.power, machine.media),
            (boots, Power::Off, None),
            "{}",
            machine.name
        );
    }
    schedule.passed() - before
}

fn at_every(point: Point, fault: MachineFault, mishap: Mishap) {
    let count = quick(7, 2).run(async |world| run_the_loop(world, fault, point.of(world), &[]).await);
    point.require_many(count);
    for passing in 0..count {
        println!("{mishap:?} at {point:?} {passing} of {count}");
        quick(7, 2).run(async |world| {
            run_the_loop(world, fault, point.of(world), &[(passing, mishap)]).await;
            assert_eq!(world.crashes(), usize::from(mishap != Mishap::LostReply));
        });
    }
}

#[test]
#[ignore = "run by scripts/test-chaos"]
fn a_crash_or_a_lost_reply_at_any_effect_leaves_one_hold_one_ticket_and_one_instance() {
    for mishap in [Mishap::CrashBefore, Mishap::CrashAfter, Mishap::LostReply] {
        at_every(Point::Effect, WillNotPowerOn, mishap);
    }
}

#[test]
fn a_crash_before_any_commit_leaves_one_hold_one_ticket_and_one_instance() {
    at_every(Point::Commit, WillNotPowerOn, Mishap::CrashBefore);
}

#[test]
fn a_crash_after_any_commit_leaves_one_hold_one_ticket_and_one_instance() {
    at_every(Point::Commit, WillNotPowerOn, Mishap::CrashAfter);
}

#[test]
fn a_crash_at_any_commit_does_not_change_how_a_suspicion_is_settled() {
    at_every(Point::Commit, SilentBoot, Mishap::CrashAfter);
}

#[test]
fn a_lost_reply_to_any_commit_applies_nothing_twice() {
    at_every(Point::Commit, WillNotPowerOn, Mishap::LostReply);
}

#[test]
fn losing_every_second_reply_applies_nothing_twice() {
    let mishaps: Vec<_> = (0..500).map(|number| (2 * number, Mishap::LostReply)).collect();
    quick(7, 2).run(async |world| {
        run_the_loop(world, WillNotPowerOn, Point::Commit.of(world), &mishaps).await;
        let deliveries = world.network.deliveries();
        assert_eq!(deliveries.len(), 3, "{deliveries:?}");
    });
}

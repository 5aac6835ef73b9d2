//! Requests, faults, repairs and crashes at random, and what must hold throughout.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ironlease_chaos_tests::simulation::{Mishap, Scenario, Simulation};
use ironlease_cluster::store::{Change, Entry};
use ironlease_model::{Fleet, Instance, Key, Node, Row, Ticket};
use ironlease_sim::MachineFault::*;
use ironlease_types::State;
use ironlease_types::hardware::Power;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use tokio::time::sleep;

use crate::support::{MINUTE, open_tickets, resolve, text};

const MACHINES: usize = 5;
const CAP: usize = 2;

async fn disturb(world: &Simulation, random: &mut StdRng) {
    let (index, instance) = (random.random_range(0..MACHINES), format!("web-{}", random.random_range(0..4)));
    let node = format!("/v1/nodes/{}", world.name(index));
    match random.random_range(0..20) {
        0..5 => {
            let image = ["good.iso", "good.iso", "never-boots.iso", "missing.iso"][random.random_range(0..4)];
            world.post("/fleet/v1/instances", json!({"name": instance, "image": world.image(image)})).await;
        }
        5..9 => _ = world.delete(&format!("/fleet/v1/instances/{instance}")).await,
        9..11 => {
            let faults = [Dead, RefusesLogin, WillNotPowerOn, WillNotPowerOff, SilentBoot, RefusesMedia];
            world.sim.set_faults(index, &[faults[random.random_range(0..faults.len())]]);
        }
        11..13 => world.sim.set_faults(index, &[]),
        13..15 => {
            let mut tickets = open_tickets(world).await;
            // Resolving the fleet's ticket would raise the cap.
            tickets.retain(|ticket| ticket["node"].is_string());
            if let Some(ticket) = tickets.choose(random) {
                resolve(world, ticket, json!({})).await;
            }
        }
        15 => _ = world.put(&format!("{node}/maintenance"), json!({})).await,
        16 => _ = world.delete(&format!("{node}/maintenance")).await,
        17 => _ = world.delete(&format!("/fleet{node}/reservation")).await,
        _ => {
            let mishap =
                [Mishap::CrashBefore, Mishap::CrashAfter, Mishap::LostReply][random.random_range(0..3)];
            world.store.schedule(random.random_range(0..8), mishap);
        }
    }
    sleep(Duration::from_millis(1 << random.random_range(0..17))).await;
}

fn check(fleet: &Fleet) {
    let (nodes, at) = (fleet.table::<Node>(), fleet.revision);
    let claims = nodes.iter().filter_map(|node| Some((node.claim?.uuid(), node.id)));
    let placed = fleet.table::<Instance>().iter().filter_map(|it| Some((it.id.uuid(), it.node?)));
    assert_eq!(claims.collect::<BTreeSet<_>>(), placed.collect(), "at revision {at}");

    let open = fleet.table::<Ticket>().iter().filter(|ticket| ticket.is_open());
    let open: BTreeMap<_, _> = open.filter_map(|ticket| Some((ticket.id, ticket.node?))).collect();
    let held = nodes.iter().filter_map(|node| Some((node.automatic_hold()?.ticket()?, node.id)));
    assert_eq!(open, held.collect(), "at revision {at}");
    assert!(nodes.iter().filter_map(Node::automatic_hold).count() <= CAP, "at revision {at}");
    assert!(
        nodes.iter().all(|node| node.state != State::DeployFailed || node.failure.is_some()),
        "at revision {at}"
    );
}

fn check_every_revision(world: &Simulation) {
    let mut fleet = Fleet::new(&world.scenario.policy);
    for changes in world.store.history() {
        for change in changes.changes {
            let (Change::Put(Entry { key, .. }) | Change::Delete { key }) = &change;
            let Some(key) = Key::parse(key) else { continue };
            fleet.apply(match change {
                Change::Put(entry) => {
                    Row::decode(key, &entry.value, entry.created, entry.modified).expect("it can be read")
                }
                Change::Delete { .. } => Row::deleted(key),
            });
        }
        fleet.revision = changes.revision;
        check(&fleet);
    }
}

/// `STORM_SEEDS=500` looks further.
#[test]
fn the_records_agree_at_every_revision_and_the_whole_fleet_returns_when_the_storm_is_over() {
    for seed in 0..std::env::var("STORM_SEEDS").map_or(4, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        let mut scenario = Scenario::new(seed, MACHINES);
        (scenario.policy.min_nodes, scenario.timeouts.boot, scenario.policy.suspect_for) =
            (CAP, MINUTE, 15 * MINUTE);
        scenario.run(async |world| {
            world.enrol().await;
            let mut random = StdRng::seed_from_u64(seed);
            for _ in 0..120 {
                disturb(world, &mut random).await;
            }

            (0..MACHINES).for_each(|index| world.sim.set_faults(index, &[]));
            for instance in world.list("/fleet/v1/instances").await {
                world.delete(&format!("/fleet/v1/instances/{}?wait=true", text(&instance["uuid"]))).await;
            }
            let is_whole = async || {
                for node in world.list("/v1/nodes?maintenance=true").await {
                    world.delete(&format!("/v1/nodes/{}/maintenance", text(&node["uuid"]))).await;
                }
                world.list("/v1/nodes?provision_state=available&maintenance=false").await.len() == MACHINES
            };
            world.wait_until("the fleet to return", is_whole).await;
            sleep(MINUTE).await;
            for machine in world.machines() {
                assert_eq!((machine.power, machine.media), (Power::Off, None), "{}", machine.name);
            }
            check_every_revision(world);
        });
    }
}

//! Random sequences of operations, with crashes and interruptions, end with a clean audit.

use std::time::Duration;

use ironlease_chaos_tests::simulation::{Mishap, Simulation};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{Heat, STACK, brisk, template};

const MACHINES: usize = 5;

fn random_body(random: &mut StdRng) -> Value {
    let names: Vec<_> = ["a", "b", "c"].into_iter().filter(|_| random.random_bool(0.7)).collect();
    let mut server = |name| {
        (
            name,
            *["good", "good", "good", "good", "good2", "good2", "page"].choose(random).unwrap(),
            *["", "", "x"].choose(random).unwrap(),
        )
    };
    let mut template = template(&names.into_iter().map(&mut server).collect::<Vec<_>>());
    if random.random_bool(0.5) {
        let cidr = ["10.1.0.0/24", "10.2.0.0/24"].choose(random).unwrap();
        let resources = &mut template["resources"];
        resources["net"] = json!({"type": "OS::Neutron::Net"});
        resources["subnet"] = json!({"type": "OS::Neutron::Subnet", "properties": {"network": {"get_resource": "net"}, "cidr": cidr}});
        resources["a_port"] = json!({
            "type": "OS::Neutron::Port",
            "properties": {"network": {"get_resource": "net"}, "fixed_ips": [{"subnet": {"get_resource": "subnet"}}]},
        });
    }
    json!({"stack_name": "app", "template": template, "disable_rollback": random.random_bool(0.5)})
}

/// Any request may be refused for the state that the stack is in, and none may fail.
async fn act(world: &Simulation, heat: &Heat<'_>, random: &mut StdRng) {
    if heat.stack().await.is_none() {
        return heat.create(random_body(random)).await;
    }
    let snapshots =
        world.get(&format!("{STACK}/snapshots")).await.1["snapshots"].as_array().cloned().unwrap_or_default();
    let snapshot = snapshots
        .choose(random)
        .map(|snapshot| format!("{STACK}/snapshots/{}", snapshot["id"].as_str().unwrap()));
    let (status, answer) = match (random.random_range(0..12), snapshot) {
        (0, _) => world.delete(STACK).await,
        (1, _) => world.post(&format!("{STACK}/actions"), json!({"cancel_update": null})).await,
        (2, Some(snapshot)) => world.delete(&snapshot).await,
        (3..=5, Some(snapshot)) => world.post(&format!("{snapshot}/restore"), Value::Null).await,
        (2..=7, _) => world.post(&format!("{STACK}/snapshots"), json!({})).await,
        _ => world.put(STACK, random_body(random)).await,
    };
    assert!(status < 500, "{answer}");
}

/// Returns the statuses that the stack went through.
fn run_sequence(seed: u64) -> Vec<String> {
    brisk(seed, MACHINES).run(async |world| {
        // A server on a machine with a BMC fails its snapshot, and its restore.
        let driver = |index| if index < seed as usize % 3 { "redfish" } else { "fake-hardware" };
        let (heat, mut random) = (Heat::prepare_as(world, driver).await, StdRng::seed_from_u64(seed));
        for _ in 0..16 {
            if random.random_bool(0.3) {
                let mishap =
                    [Mishap::CrashBefore, Mishap::CrashAfter, Mishap::LostReply].choose(&mut random).unwrap();
                world.store.schedule(random.random_range(0..20), *mishap);
            }
            act(world, &heat, &mut random).await;
            // Sometimes too short for the operation, so that the next one meets it.
            let pause = if random.random_bool(0.3) { random.random_range(0..1500) } else { 15_000 };
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        heat.delete().await;
        heat.assert_nothing_is_left().await;
        assert_eq!(world.list("/fleet/v1/networks").await.len(), 1);
        world.store.events("stack.status").iter().map(|event| event.data["status"].to_string()).collect()
    })
}

#[test]
fn any_sequence_of_operations_ends_with_a_clean_audit() {
    // A panic names its thread, and so the seed.
    let start =
        |seed| std::thread::Builder::new().name(format!("seed {seed}")).spawn(move || run_sequence(seed));
    let runs: Vec<_> = (0..40).map(|seed| start(seed).unwrap()).collect();
    let statuses: std::collections::BTreeSet<_> =
        runs.into_iter().flat_map(|run| run.join().unwrap()).collect();
    for reached in
        ["CREATE_FAILED", "UPDATE_FAILED", "ROLLBACK_COMPLETE", "SNAPSHOT_FAILED", "RESTORE_COMPLETE"]
    {
        assert!(statuses.contains(&json!(reached).to_string()), "no sequence reached {reached}");
    }
    assert!(!statuses.contains("\"DELETE_FAILED\""));
}

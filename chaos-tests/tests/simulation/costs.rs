//! What a deploy costs the store and the BMC, in counts that do not depend on any machine's speed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ironlease_chaos_tests::simulation::{Scenario, Simulation};
use ironlease_cluster::store::Change;
use parking_lot::Mutex;

#[derive(Debug, PartialEq)]
struct Cost {
    transactions: usize,
    keys_written: usize,
    bmc_reads: usize,
    bmc_commands: usize,
}

async fn cost_of(world: &Simulation, doing: impl Future<Output = ()>) -> Cost {
    let requests = Arc::<Mutex<BTreeMap<bool, usize>>>::default();
    let counted = requests.clone();
    world.network.intercept(move |request| {
        if request.uri().path().contains("/redfish/") {
            *counted.lock().entry(request.method() == "GET").or_default() += 1;
        }
        None
    });
    let before = world.store.history().len();
    doing.await;
    world.settled().await;
    let revisions = world.store.history().split_off(before);
    let changes = revisions.iter().flat_map(|revision| &revision.changes);
    let [bmc_reads, bmc_commands] = [true, false].map(|kind| requests.lock().remove(&kind).unwrap_or(0));
    Cost {
        transactions: revisions.len(),
        keys_written: changes.filter(|change| matches!(change, Change::Put(_))).count(),
        bmc_reads,
        bmc_commands,
    }
}

/// Without polls, whose reads would be counted too.
fn one_machine(boot_delay: Duration) -> Scenario {
    let mut scenario = Scenario { poll_interval: Duration::ZERO, ..Scenario::new(1, 1) };
    (scenario.sim.power_delay, scenario.sim.boot_delay) = (Duration::ZERO, boot_delay);
    scenario
}

async fn deploy(world: &Simulation) -> Cost {
    world.enrol().await;
    let cost = cost_of(world, world.deploy(0, "good.iso")).await;
    assert_eq!(world.node(0).await["provision_state"], "active");
    cost
}

#[test]
fn a_deploy_and_an_undeploy_cost_what_the_manual_says() {
    one_machine(Duration::ZERO).run(async |world| {
        let deployed = deploy(world).await;
        let undeployed = cost_of(world, world.provision(0, "undeploy")).await;
        let expected = [
            Cost { transactions: 7, keys_written: 21, bmc_reads: 12, bmc_commands: 3 },
            Cost { transactions: 4, keys_written: 12, bmc_reads: 8, bmc_commands: 2 },
        ];
        assert_eq!([deployed, undeployed], expected);
    });
}

#[test]
fn a_slow_boot_costs_no_write_and_few_looks() {
    let [quick, slow] = [0, 5].map(|minutes| one_machine(Duration::from_mins(minutes)).run(deploy));
    assert_eq!(Cost { bmc_reads: quick.bmc_reads, ..slow }, quick);
    assert!(slow.bmc_reads - quick.bmc_reads <= 60, "{slow:?}");
}

#[test]
fn a_slow_bmc_has_each_step_shown_while_it_lasts() {
    one_machine(Duration::ZERO).run(async |world| {
        world.enrol().await;
        world.sim.set_latency(Duration::from_secs(5));
        let each_step_apart = Cost { transactions: 9, keys_written: 25, bmc_reads: 12, bmc_commands: 3 };
        let deploying = async {
            world.deploy(0, "good.iso").await;
            for step in ["power_off", "insert_media", "set_boot_device", "power_on"] {
                world.wait_until(step, async || world.node(0).await["step"] == step).await;
            }
        };
        assert_eq!(cost_of(world, deploying).await, each_step_apart, "a command was cut short");
    });
}

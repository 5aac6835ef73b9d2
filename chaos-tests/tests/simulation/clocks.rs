//! A timer that was set while the wall clock was far ahead must not outlast the clock's correction.

use ironlease_sim::MachineFault::{StallsBoot, WillNotPowerOn};
use tokio::time::sleep;

use crate::support::{MINUTE, YEAR_SECS, quick, text};

#[test]
fn a_node_does_not_cool_off_for_as_long_as_the_clock_was_wrong() {
    let mut scenario = quick(1, 1);
    (scenario.policy.min_nodes, scenario.policy.cool_off) = (0, MINUTE);
    scenario.run(async |world| {
        world.enrol().await;
        world.set_clocks_ahead(YEAR_SECS);
        world.sim.set_faults(0, &[WillNotPowerOn]);
        world.launch("web", "good.iso", &[]).await;
        assert!(world.node(0).await["cooling_off_until"].is_string());

        world.set_clocks_ahead(0);
        world.sim.set_faults(0, &[]);
        sleep(3 * MINUTE).await;
        let node = world.node(0).await;
        assert!(node["cooling_off_until"].is_null() && node["provision_state"] == "available", "{node}");
    });
}

#[test]
fn the_power_is_not_guarded_for_as_long_as_the_clock_was_wrong() {
    quick(1, 1).run(async |world| {
        world.enrol().await;
        world.set_clocks_ahead(YEAR_SECS);
        world.sim.set_faults(0, &[StallsBoot]);
        world.deploy(0, "good.iso").await;
        world.wait_until("the boot", async || world.node(0).await["step"] == "await_boot").await;
        world.crash(text(&world.node(0).await["reservation"]));
        world.sim.set_faults(0, &[]);
        world.settled().await;
        assert_eq!(world.store.events("node.taken_over").len(), 1);

        world.set_clocks_ahead(0);
        sleep(3 * MINUTE).await;
        let requests = world.sim.machine(0).requests;
        sleep(MINUTE).await;
        assert!(world.sim.machine(0).requests <= requests + 2, "it is still polled every 5 s");
    });
}

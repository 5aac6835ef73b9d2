//! What polls do: power faults, and undoing a former owner's late command.

use http::Request;
use ironlease_chaos_tests::simulation::{SIM_URL, Scenario, Simulation};
use ironlease_drivers::Transport;
use ironlease_drivers::transport::{Peer, RequestBody, Route, Trust};
use ironlease_sim::MachineFault::Dead;
use ironlease_types::hardware::Power;
use serde_json::json;
use tokio::time::sleep;

use crate::support::{MINUTE, hold_kinds, open_tickets, text};

#[test]
fn a_power_fault_clears_itself_and_never_lifts_an_operators_hold() {
    Scenario::new(1, 1).run(async |world| {
        world.enrol().await;
        world.sim.set_faults(0, &[Dead]);
        world.wait_until("the fault", async || hold_kinds(world, 0).await == ["power_fault"]).await;
        assert_eq!(open_tickets(world).await.len(), 1);
        assert_eq!(world.put("/v1/nodes/sim-0000/maintenance", json!({"reason": "new fans"})).await.0, 202);

        world.sim.set_faults(0, &[]);
        world.wait_until("its ticket to close", async || open_tickets(world).await.is_empty()).await;
        assert_eq!(hold_kinds(world, 0).await, ["operator"]);
        let (_, node) = world.get("/v1/nodes/sim-0000").await;
        let shown =
            json!([node["maintenance"], node["maintenance_reason"], node["fault"], node["power_state"]]);
        assert_eq!(shown, json!([true, "new fans", null, "power off"]));
    });
}

#[test]
fn a_bmc_that_misses_two_polls_is_not_held() {
    Scenario::new(1, 1).run(async |world| {
        world.enrol().await;
        for _ in 0..3 {
            world.sim.set_faults(0, &[Dead]);
            sleep(2 * MINUTE).await;
            world.sim.set_faults(0, &[]);
            sleep(MINUTE).await;
        }
        assert_eq!(world.store.events("hint.*"), []);
    });
}

/// A command that no live conductor sent.
async fn force_off(world: &Simulation) {
    let url = format!("{SIM_URL}/bmc/sim-0000/redfish/v1/Systems/1/Actions/ComputerSystem.Reset");
    let url = url.replace("://", "://admin:sim-secret@").parse().expect("it is a URL");
    let request: Request<_> = ironlease_drivers::transport::addressed(&url)
        .method("POST")
        .body(RequestBody::new(r#"{"ResetType": "ForceOff"}"#, None))
        .expect("it is a request");
    let route = Route::new(Peer::Operator, Trust::Anyone, MINUTE);
    assert!(world.network.exchange(request, &route).await.is_ok_and(|reply| reply.status().is_success()));
}

async fn deploy_across_a_takeover(world: &Simulation) {
    world.enrol().await;
    world.deploy(0, "good.iso").await;
    world.wait_until("the boot", async || world.node(0).await["step"] == "await_boot").await;
    world.crash(text(&world.node(0).await["reservation"]));
    assert_eq!(world.settled().await[0]["provision_state"], "active");
    assert_eq!(world.store.events("node.taken_over").len(), 1);
}

#[test]
fn a_late_power_command_after_a_takeover_is_undone() {
    Scenario::new(1, 1).run(async |world| {
        deploy_across_a_takeover(world).await;
        force_off(world).await;
        world.wait_until("another boot", async || world.sim.machine(0).boots == 2).await;
        assert_eq!(world.settled().await[0]["power_state"], "power on");
    });
}

#[test]
fn a_machine_that_goes_off_long_after_a_takeover_is_left_off() {
    Scenario::new(1, 1).run(async |world| {
        deploy_across_a_takeover(world).await;
        sleep(2 * MINUTE).await;
        force_off(world).await;
        sleep(5 * MINUTE).await;
        assert_eq!(world.node(0).await["power_state"], "power off");
        assert_eq!(world.sim.machine(0).power, Power::Off);
    });
}

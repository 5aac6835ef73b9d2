//! How many firmware boots a machine needs, with the real agent.

use ironlease_sim::MachineFault;
use serde_json::json;

use super::Rack;
use crate::support::*;

#[tokio::test]
async fn an_intake_boots_one_agent_and_fast_track_keeps_it_for_the_deploy() {
    for (boot_interface, fast_track, expected) in [
        ("redfish-virtual-media", "false", [1, 3]),
        ("redfish-virtual-media", "true", [1, 2]),
        ("ipxe", "true", [1, 2]),
    ] {
        let fields = json!({"inspect_interface": "agent", "boot_interface": boot_interface});
        let rack = Rack::manageable(embedded().machines(1).set("agent-fast-track", fast_track), fields).await;
        let boots = || rack.stage.sim.machine(0).boots;
        rack.stage.client().post("/fleet/v1/nodes/sim-0000/intake", json!({})).await.unwrap();
        rack.reaches(0, "available").await;
        let (after_intake, power) = (boots(), rack.node(0).await["power_state"].take());
        assert_eq!(power, if fast_track == "true" { "power on" } else { "power off" });
        assert!(rack.is_blank(0));
        rack.deploy(0, "good.img", json!({}), "active").await;
        assert_eq!(([after_intake, boots()], rack.system(0)), (expected, "good.img".into()));

        // The agent that cleans up after a tenant is a new one.
        rack.run(0, json!({"target": "undeploy"}), "available").await;
        assert!(boots() == expected[1] + 1 && rack.is_blank(0));
    }
}

#[tokio::test]
async fn no_agent_is_kept_if_the_way_to_its_machine_changed_while_it_booted() {
    let plan = embedded().machines(1).set("agent-fast-track", "true");
    let rack = Rack::manageable(plan, json!({"inspect_interface": "agent"})).await;
    rack.stage.sim.set_faults(0, &[MachineFault::StallsBoot]);
    rack.ask(0, json!({"target": "inspect"})).await.is(202);
    rack.reaches(0, "inspect wait").await;
    rack.set("/driver_info/check_identity", false).await;
    rack.stage.sim.set_faults(0, &[]);
    assert_eq!(assert_ends_as(&rack.stage, 0, "manageable").await["power_state"], "power off");
}

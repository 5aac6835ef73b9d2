//! How many firmware boots a machine needs, with the real agent.

use ironlease_sim::MachineFault;
use serde_json::json;

use super::Rack;
use crate::support::*;

#[tokio::test]
async fn a_new_machine_boots_its_agent_once_and_then_its_system() {
    for (boot_interface, has_intake) in
        [("redfish-virtual-media", true), ("redfish-virtual-media", false), ("ipxe", true)]
    {
        let fields = json!({"inspect_interface": "agent", "boot_interface": boot_interface});
        let rack = Rack::manageable(embedded().machines(1), fields).await;
        let boots = || rack.stage.sim.machine(0).boots;
        if has_intake {
            rack.stage.client().post("/fleet/v1/nodes/sim-0000/intake", json!({})).await.unwrap();
            rack.reaches(0, "available").await;
        } else {
            rack.run(0, json!({"target": "inspect"}), "manageable").await;
            rack.run(0, json!({"target": "provide"}), "available").await;
        }
        assert!(rack.is_blank(0));
        rack.deploy(0, "good.img", json!({}), "active").await;
        assert_eq!((boots(), rack.system(0)), (2, "good.img".into()));

        // The agent that cleans up after a tenant is a new one.
        rack.run(0, json!({"target": "undeploy"}), "available").await;
        assert!(boots() == 3 && rack.is_blank(0));
    }
}

#[tokio::test]
async fn no_agent_is_kept_if_the_way_to_its_machine_changed_while_it_booted() {
    let plan = embedded().machines(1);
    let rack = Rack::manageable(plan, json!({"inspect_interface": "agent"})).await;
    rack.stage.sim.set_faults(0, &[MachineFault::StallsBoot]);
    rack.ask(0, json!({"target": "inspect"})).await.is(202);
    rack.reaches(0, "inspect wait").await;
    rack.set("/driver_info/check_identity", false).await;
    rack.stage.sim.set_faults(0, &[]);
    assert_eq!(assert_ends_as(&rack.stage, 0, "manageable").await["power_state"], "power off");
}

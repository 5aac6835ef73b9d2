//! What a tenant wrote stays on no node that becomes available.

use ironlease_chaos_tests::simulation::{SIM_URL, Scenario};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn with_no_agent_a_node_is_neither_provided_nor_handed_out_again_unless_cleaning_is_off() {
    Scenario { conductors: 1, ..quick(1, 1) }.run(async |world| {
        let info = world.sim.driver_info(SIM_URL, 0);
        world.post("/v1/nodes", json!({"name": "sim-0000", "driver": "redfish", "driver_info": info})).await;
        world.provision(0, "manage").await;
        world.settled().await;
        let (status, refusal) =
            world.put("/v1/nodes/sim-0000/states/provision", json!({"target": "provide"})).await;
        assert!(status == 400 && refusal.to_string().contains("automated_clean"), "{refusal}");

        let clean = |on: Value| json!([{"op": "add", "path": "/automated_clean", "value": on}]);
        world.patch("/v1/nodes/sim-0000", clean(false.into())).await;
        world.provision(0, "provide").await;
        world.settled().await;
        world.patch("/v1/nodes/sim-0000", clean(Value::Null)).await;
        world.deploy(0, "good.iso").await;
        world.settled().await;
        world.provision(0, "undeploy").await;
        let node = world.settled().await.remove(0);
        assert_eq!(
            (text(&node["provision_state"]), text(&node["hint"]["code"])),
            ("clean failed", "agent_image_missing")
        );
    });
}

#[test]
fn an_erase_has_the_time_that_its_largest_disk_takes() {
    for (is_inspected, ending) in [(true, "manageable"), (false, "clean failed")] {
        let mut scenario = Scenario { conductors: 1, ..with_agent(1) };
        scenario.timeouts.agent_step = MINUTE / 2;
        scenario.run(async |world| {
            world.enrol().await;
            for verb in ["manage"].into_iter().chain(is_inspected.then_some("inspect")) {
                world.provision(0, verb).await;
                world.settled().await;
            }
            let order =
                json!({"target": "clean", "clean_steps": [{"interface": "deploy", "step": "erase_devices"}]});
            assert_eq!(world.put("/v1/nodes/sim-0000/states/provision", order).await.0, 202);
            let node = world.with_firmware(world.settled()).await.remove(0);
            assert_eq!(node["provision_state"], ending, "{node}");
        });
    }
}

//! Instances that somebody interrupts.

use std::time::Duration;

use ironlease_chaos_tests::simulation::Scenario;
use ironlease_sim::MachineFault;
use ironlease_types::hardware::Power;
use serde_json::json;
use tokio::time::sleep;

use crate::support::until_all_are_free;

#[test]
fn deleting_an_instance_after_any_commit_of_its_deploy_gives_the_node_back_empty() {
    let mut statuses = Vec::new();
    while statuses.last() != Some(&201) {
        let commits = statuses.len() + 1;
        statuses.push(Scenario::new(1, 1).run(async |world| {
            world.enrol().await;
            let target = world.store.commits() + commits;
            let delete = async {
                while world.store.commits() < target {
                    sleep(Duration::from_millis(2)).await;
                }
                world.delete("/fleet/v1/instances/web?wait=true").await.0
            };
            let ((created, _), deleted) = tokio::join!(biased; world.launch("web", "good.iso", &[]), delete);
            assert_eq!(deleted, 204, "after {commits} commits");
            until_all_are_free(world).await;
            let machine = world.sim.machine(0);
            sleep(world.scenario.sim.power_delay).await;
            assert_eq!(
                (world.sim.machine(0).power, machine.media),
                (Power::Off, None),
                "after {commits} commits"
            );
            assert_eq!(world.store.events("ticket.*"), []);
            created
        }));
    }
    assert!(statuses.len() > 5 && statuses.iter().rev().skip(1).all(|&status| status == 410), "{statuses:?}");
}

#[test]
fn undeploying_its_node_through_ironics_api_ends_an_instance_and_says_so() {
    Scenario::new(1, 1).run(async |world| {
        world.enrol().await;
        world.launch("web", "good.iso", &[]).await;
        world.provision(0, "undeploy").await;
        until_all_are_free(world).await;
        let (_, instance) = world.get("/fleet/v1/instances/web").await;
        assert_eq!(
            json!([instance["state"], instance["node"], instance["hint"]["code"]]),
            json!(["error", null, "aborted"])
        );
    });
}

#[test]
fn an_instance_is_rebooted_rebuilt_and_rescued_by_name() {
    crate::support::with_agent(1).run(async |world| {
        world.enrol_with(|_| json!({"rescue_interface": "agent"})).await;
        world.post("/fleet/v1/networks", json!({"name": "private", "cidr": "10.0.0.0/24"})).await;
        let ask = async |verb: &str, body| {
            world.post(&format!("/fleet/v1/instances/web/{verb}?wait=true"), body).await
        };
        let story = async {
            let fields = json!({"networks": ["private"], "user_data": "secret"});
            let (_, first) = crate::support::launch_with(world, "web", "good.img", fields).await;
            assert_eq!((&first["networks"], &first["has_user_data"]), (&json!(["private"]), &json!(true)));
            let boots = world.sim.machine(0).boots;
            assert_eq!((ask("reboot", json!({})).await.0, world.sim.machine(0).boots), (200, boots + 1));

            assert_eq!(ask("rebuild", json!({"image": world.image("half.img")})).await.0, 422);
            assert_eq!(world.system_on_disk(0), "good.img");
            let (status, second) = ask("rebuild", json!({"image": world.image("good-2.img")})).await;
            assert_eq!(
                (status, &second["addresses"], &second["has_user_data"]),
                (200, &first["addresses"], &json!(true))
            );
            assert_eq!(world.system_on_disk(0), "good-2.img");

            assert_eq!(ask("rescue", json!({"password": "x"})).await.0, 200);
            assert_eq!(world.node(0).await["provision_state"], "rescue");
            assert_eq!(ask("rebuild", json!({})).await.0, 409);
            assert_eq!(ask("unrescue", json!({})).await.0, 200);
            world.sim.set_faults(0, &[MachineFault::RefusesLogin]);
            assert_eq!(ask("reboot", json!({"hard": true})).await.0, 502);
        };
        world.with_firmware(story).await;
    });
}

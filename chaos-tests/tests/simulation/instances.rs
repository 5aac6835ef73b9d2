//! Instances that somebody interrupts.

use std::time::Duration;

use ironlease_chaos_tests::simulation::Scenario;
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

//! A client such as Nova tries one instance on several hosts, and never says when it gives up.

use ironlease_chaos_tests::simulation::{Scenario, Simulation};
use ironlease_sim::MachineFault;
use serde_json::{Value, json};

use crate::support::*;

const SERVER: &str = "5e7e0000-0000-4000-8000-000000000001";

fn with_flat_networks(machines: usize) -> Scenario {
    let mut scenario = with_agent(machines);
    scenario.policy.provisioning.has_fabric = true;
    scenario
}

async fn enrol(world: &Simulation) {
    world.enrol().await;
    for index in 0..world.sim.machine_count() {
        let port = json!({"node_uuid": world.node(index).await["uuid"], "address": world.sim.machine(index).mac_address});
        assert_eq!(world.post("/v1/ports", port).await.0, 201);
    }
}

/// Deploys with a new port on that network, and undeploys. Returns the deploy's fault and code.
async fn attempt(world: &Simulation, index: usize, network: &str, image: &str) -> Value {
    assert_eq!(set(world, index, "/instance_uuid", SERVER.into()).await.0, 200);
    set(world, index, "/instance_info", json!({"image_source": world.image(image)})).await;
    let vifs = format!("/v1/nodes/{}/vifs", world.name(index));
    assert_eq!(world.post(&vifs, json!({"id": format!("{network}.{index}")})).await.0, 204);
    world.provision(index, "deploy").await;
    let has_ended = |node: &Value| matches!(text(&node["provision_state"]), "active" | "deploy failed");
    let hint =
        world.wait_for("the deploy", async || Some(world.node(index).await).filter(has_ended)).await["hint"]
            .take();
    world.provision(index, "undeploy").await;
    world.settled().await;
    json!([hint["fault"], hint["code"]])
}

#[test]
fn a_tenants_network_that_leads_to_no_conductor_is_the_clients_fault() {
    for remedies_at_once in [5, 0] {
        let mut scenario = with_flat_networks(4);
        scenario.policy.remedies_at_once = remedies_at_once;
        scenario.run(async |world| {
            enrol(world).await;
            let story = async {
                assert_eq!(attempt(world, 3, "routed", "good.img").await, json!([null, null]));
                for index in 0..2 {
                    assert_eq!(
                        attempt(world, index, "isolated", "good.img").await,
                        json!(["host", "agent_silent"])
                    );
                }
                if remedies_at_once == 0 {
                    attempt(world, 3, "routed", "good.img").await;
                }
                for index in 2..4 {
                    let blamed = attempt(world, index, "isolated", "good.img").await;
                    assert_eq!(blamed, json!(["client", "network_unusable"]));
                }
                let since = world.elapsed();
                until_all_are_free(world).await;
                assert!(world.elapsed() - since < MINUTE);
            };
            world.with_firmware(story).await;
            assert_eq!(world.list("/fleet/v1/tickets").await, [Value::Null; 0]);
        });
    }
}

#[test]
fn a_host_that_starts_no_agent_on_any_network_gets_its_ticket() {
    with_flat_networks(3).run(async |world| {
        enrol(world).await;
        world.sim.set_faults(0, &[MachineFault::SilentBoot]);
        let story = async {
            assert_eq!(attempt(world, 0, "routed", "good.img").await, json!(["host", "agent_silent"]));
            assert_eq!(attempt(world, 1, "routed", "good.img").await, json!([null, null]));
            first_ticket(world).await
        };
        let ticket = world.with_firmware(story).await;
        assert_eq!(
            (text(&ticket["node_name"]), text(&ticket["hint"]["certainty"])),
            ("sim-0000", "confirmed")
        );
    });
}

#[test]
fn an_instance_that_has_run_out_of_hosts_is_blamed_after_two() {
    for (machines, second) in [(2, ["client", "network_unusable"]), (3, ["host", "agent_silent"])] {
        with_flat_networks(machines).run(async |world| {
            enrol(world).await;
            let story = async {
                attempt(world, 0, "isolated", "good.img").await;
                assert_eq!(attempt(world, 1, "isolated", "good.img").await, json!(second));
                until_all_are_free(world).await;
            };
            world.with_firmware(story).await;
        });
    }
}

#[test]
fn an_outage_of_every_network_is_not_held_against_a_new_one() {
    for remedies_at_once in [5, 0] {
        let mut scenario = with_flat_networks(3);
        scenario.policy.remedies_at_once = remedies_at_once;
        scenario.run(async |world| {
            enrol(world).await;
            let story = async {
                attempt(world, 0, "routed", "good.img").await;
                world.network.set_boot_network_down(true);
                for index in 0..3 {
                    // It may have failed as another's control.
                    world.delete(&format!("/v1/nodes/{}/maintenance", world.name(index))).await;
                    assert_ne!(attempt(world, index, "new", "good.img").await[0], "client");
                }
            };
            world.with_firmware(story).await;
        });
    }
}

#[test]
fn a_host_that_fails_twice_on_a_network_that_serves_others_gets_a_ticket() {
    with_flat_networks(3).run(async |world| {
        enrol(world).await;
        world.switches.unplug_tenants_of(text(&world.node(0).await["uuid"]).parse().unwrap());
        let story = async {
            for _ in 0..2 {
                until_all_are_free(world).await;
                assert_eq!(attempt(world, 0, "routed", "good.img").await, json!(["host", "agent_silent"]));
                assert_eq!(attempt(world, 1, "routed", "good.img").await, json!([null, null]));
            }
            first_ticket(world).await
        };
        let ticket = world.with_firmware(story).await;
        assert_eq!(
            (text(&ticket["node_name"]), text(&ticket["hint"]["certainty"])),
            ("sim-0000", "suspected")
        );
    });
}

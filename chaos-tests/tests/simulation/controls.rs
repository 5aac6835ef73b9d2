//! A host is confirmed only by a control.

use ironlease_chaos_tests::simulation::BREAKS_CLOUD_INIT;
use ironlease_drivers::transport::TransportError;
use ironlease_sim::MachineFault::*;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::*;

#[test]
fn a_boot_check_that_the_user_data_breaks_tickets_no_host_and_the_hint_names_the_parts_and_the_hosts() {
    with_agent(4).run(async |world| {
        world
            .with_firmware(async {
                world.enrol().await;
                let (status, first) =
                    launch_with(world, "first", "good.img", json!({"boot_check": "phone_home"})).await;
                assert_eq!((status, &first["boot_verified"]), (201, &json!(true)), "{first}");

                let request = json!({"boot_check": "phone_home", "user_data": BREAKS_CLOUD_INIT});
                let (status, problem) = launch_with(world, "web", "good.img", request).await;
                assert_eq!(
                    (status, text(&problem["code"]), text(&problem["hint"]["field"])),
                    (422, "boot_check_failed", "boot_check")
                );
                let hosts =
                    problem["attempts"].as_array().unwrap().iter().map(|attempt| text(&attempt["node_name"]));
                for part in hosts.chain(["user_data", "networks", "Attempt 3", "boot_silent"]) {
                    assert!(text(&problem["hint"]["message"]).contains(part), "{part}: {problem}");
                }
                world.delete("/fleet/v1/instances/first?wait=true").await;
                until_all_are_free(world).await;
                assert!(world.elapsed() < 10 * MINUTE);
                assert_eq!(world.store.events("ticket.*"), []);
            })
            .await
    });
}

#[test]
fn a_deploy_without_a_check_does_not_make_an_image_known_good() {
    with_agent(4).run(async |world| {
        world
            .with_firmware(async {
                world.enrol().await;
                assert_eq!(launch_with(world, "unchecked", "never-boots.img", json!({})).await.0, 201);
                let (status, problem) =
                    launch_with(world, "web", "never-boots.img", json!({"boot_check": "phone_home"})).await;
                assert_eq!(status, 422, "{problem}");
                sleep(2 * MINUTE).await;
                assert_eq!(world.store.events("ticket.*"), []);
            })
            .await
    });
}

#[test]
fn a_url_that_expires_during_the_boot_does_not_make_a_dead_host_the_clients_fault() {
    quick(1, 1).run(async |world| {
        world.enrol().await;
        world.sim.set_faults(0, &[SilentBoot]);
        let expire = async {
            world.wait_until("the boot", async || world.sim.machine(0).boots == 1).await;
            world.network.intercept(|request| {
                request.uri().path().starts_with("/images").then_some(TransportError::UnknownHost)
            });
        };
        let ((), (status, problem)) = tokio::join!(biased; expire, world.launch("web", "good.iso", &[]));
        assert_eq!((status, text(&problem["code"])), (502, "boot_silent"), "{problem}");
        assert!(text(&problem["hint"]["message"]).contains("good.iso cannot be fetched"), "{problem}");
        assert_eq!(hold_kinds(world, 0).await, ["deploy_fault"]);
    });
}

#[test]
fn a_host_that_fails_a_boot_of_the_agent_is_confirmed_once_the_agent_starts_elsewhere() {
    with_agent(2).run(async |world| {
        world
            .with_firmware(async {
                world.enrol().await;
                world.sim.set_faults(0, &[SilentBoot]);
                assert_eq!(world.launch("web", "good.iso", &[0]).await.0, 502);
                let ticket = first_ticket(world).await;
                assert_eq!((world.sim.machine(1).boots, world.sim.machine(1).os_running), (1, false));
                assert_eq!(
                    (text(&ticket["node_name"]), text(&ticket["hint"]["certainty"])),
                    ("sim-0000", "confirmed")
                );
            })
            .await
    });
}

#[test]
fn an_agent_that_could_not_call_for_a_while_confirms_no_host() {
    with_agent(2).run(async |world| {
        world
            .with_firmware(async {
                world.enrol().await;
                world.network.set_boot_network_down(true);
                world.put("/v1/nodes/sim-0001/maintenance", json!({})).await;
                assert_eq!(world.launch("web", "good.img", &[0]).await.0, 502);
                sleep(5 * MINUTE).await;
                world.network.set_boot_network_down(false);
                world.delete("/v1/nodes/sim-0001/maintenance").await;
                assert_eq!(world.launch("other", "good.img", &[1]).await.0, 201);
                world
                    .wait_until("its return", async || world.node(0).await["provision_state"] == "available")
                    .await;
                assert_eq!(world.store.events("ticket.*"), []);
            })
            .await
    });
}

#[test]
fn the_boot_is_watched_by_default_and_only_evidence_of_failure_fails_it() {
    let mut scenario = quick(1, 3);
    scenario.timeouts.boot = 2 * MINUTE;
    scenario.run(async |world| {
        world.enrol().await;
        for (index, faults, status, is_verified) in
            [(0, &[][..], 201, true), (1, &[SilentBoot], 201, false), (2, &[StaysInSetup], 502, false)]
        {
            set(world, index, "/driver_info/redfish_boot_progress", Value::Null).await;
            world.sim.set_faults(index, faults);
            let (answered, body) = world.launch(&format!("web-{index}"), "good.iso", &[index]).await;
            assert_eq!(
                (answered, &world.node(index).await["boot_verified"]),
                (status, &json!(is_verified)),
                "{body}"
            );
        }
        assert!(text(&first_ticket(world).await["hint"]["message"]).contains("SetupEntered"));
    });
}

#[test]
fn the_only_host_that_boots_during_an_outage_is_not_confirmed() {
    with_agent(3).run(async |world| {
        world.enrol().await;
        let story = async {
            assert_eq!(world.launch("before", "good.img", &[0]).await.0, 201);
            world.network.set_boot_network_down(true);
            assert_eq!(world.launch("during", "good.img", &[1]).await.1["code"], "agent_silent");
            world.wait_until("a control", async || world.node(2).await["hint"].is_object()).await;
            world.network.set_boot_network_down(false);
            assert_eq!(world.delete("/fleet/v1/instances/before?wait=true").await.0, 204);
            assert_eq!(world.launch("after", "good.img", &[0]).await.0, 201);
            let are_back = async || {
                world.node(1).await["holds"] == json!([]) && world.node(2).await["holds"] == json!([])
            };
            world.wait_until("both to return", are_back).await;
        };
        world.with_firmware(story).await;
        assert_eq!(world.store.events("ticket.*"), []);
    });
}

#[test]
fn an_image_with_the_start_and_size_of_one_that_works_is_judged_by_itself() {
    with_agent(4).run(async |world| {
        world.enrol().await;
        let launch =
            async |image| launch_with(world, image, image, json!({"boot_check": "phone_home"})).await;
        let (good, bad) =
            world.with_firmware(async { (launch("good.img").await, launch("never-boots.img").await) }).await;
        assert_eq!((good.0, text(&bad.1["code"])), (201, "image_never_boots"));
    });
}

#[test]
fn a_check_that_passed_at_another_address_is_no_control_for_one_that_the_client_chose() {
    quick(1, 2).run(async |world| {
        world.enrol().await;
        world.post("/fleet/v1/networks", json!({"name": "private", "cidr": "10.0.0.0/24"})).await;
        let launch = async |name, address| {
            let networks = json!([{"network": "private", "fixed_ip": address}]);
            let fields = json!({"boot_check": "phone_home", "max_attempts": 1, "networks": networks});
            launch_with(world, name, "good.iso", fields).await
        };
        let story = async {
            assert_eq!(launch("routed", "10.0.0.10").await.0, 201);
            world.network.set_boot_network_down(true);
            assert_eq!(launch("filtered", "10.0.0.11").await.1["code"], "boot_silent");
            sleep(5 * MINUTE).await;
        };
        world.with_firmware(story).await;
        assert_eq!(world.store.events("ticket.*"), []);
    });
}

#[test]
fn a_host_whose_system_started_during_an_outage_is_not_confirmed_by_a_later_success() {
    quick(1, 2).run(async |world| {
        world.enrol().await;
        let launch = async |name, node| {
            launch_with(
                world,
                name,
                "good.iso",
                json!({"boot_check": "phone_home", "candidate_nodes": [node]}),
            )
            .await
        };
        let story = async {
            world.network.set_boot_network_down(true);
            assert_eq!(launch("during", "sim-0000").await.1["code"], "boot_silent");
            world.network.set_boot_network_down(false);
            assert_eq!(launch("after", "sim-0001").await.0, 201);
            first_ticket(world).await
        };
        assert_eq!(world.with_firmware(story).await["hint"]["certainty"], "suspected");
    });
}

#[test]
fn the_control_boot_is_on_a_machine_with_the_same_kernel_parameters() {
    with_agent(3).run(async |world| {
        world.enrol().await;
        for odd_one in [1, 2] {
            set(world, odd_one, "/driver_info/kernel_append_params", json!("%default% nomodeset")).await;
        }
        world.sim.set_faults(0, &[SilentBoot]);
        let story = async {
            assert_eq!(world.launch("web", "good.iso", &[0]).await.0, 502);
            sleep(5 * MINUTE).await;
        };
        world.with_firmware(story).await;
        assert_eq!([1, 2].map(|index| world.sim.machine(index).boots), [0, 0]);
    });
}

#[test]
fn hosts_that_start_and_fail_one_check_for_a_while_are_cleared_by_its_next_success_but_only_once() {
    quick(1, 4).run(async |world| {
        world.enrol().await;
        let launch = async |name: &str| {
            let fields = json!({"boot_check": "phone_home", "candidate_nodes": [name]});
            let (status, _) = launch_with(world, name, "good.iso", fields).await;
            world.delete(&format!("/fleet/v1/instances/{name}?wait=true")).await;
            status
        };
        let story = async {
            assert_eq!(launch("sim-0003").await, 201);
            for tickets in [0, 2] {
                world.network.set_boot_network_down(true);
                assert_eq!(tokio::join!(biased; launch("sim-0000"), launch("sim-0001")), (502, 502));
                world.network.set_boot_network_down(false);
                assert_eq!(launch("sim-0002").await, 201);
                sleep(MINUTE).await;
                assert_eq!(
                    (open_tickets(world).await.len(), hold_kinds(world, 0).await.len()),
                    (tickets, tickets / 2)
                );
            }
        };
        world.with_firmware(story).await;
    });
}

#[test]
fn a_host_that_loses_its_agent_a_second_time_gets_a_ticket() {
    with_agent(2).run(async |world| {
        world.enrol().await;
        let story = async {
            world.network.intercept(|request| {
                let is_command =
                    request.method() == "POST" && request.uri().host() == Some("sim-0000.agents.test");
                let body = is_command.then(|| request.body().release().ok()).flatten()?;
                String::from_utf8_lossy(&body)
                    .contains("write_image")
                    .then(|| TransportError::Dropped("it froze".into()))
            });
            assert_eq!(world.launch("first", "good.img", &[0]).await.1["code"], "agent_lost");
            until_all_are_free(world).await;
            assert_eq!(world.launch("second", "good.img", &[0]).await.1["code"], "agent_lost");
            assert_eq!(world.launch("control", "good.img", &[1]).await.0, 201);
            first_ticket(world).await
        };
        assert_eq!(world.with_firmware(story).await["node_name"], "sim-0000");
    });
}

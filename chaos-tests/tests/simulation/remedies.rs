//! The harmless remedies, and checks that repeat what had failed.

use ironlease_chaos_tests::simulation::Simulation;
use ironlease_sim::CommandKind;
use ironlease_sim::MachineFault::*;
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

fn count(world: &Simulation, index: usize, what: CommandKind) -> usize {
    world.sim.machine(index).commands.iter().filter(|command| command.what == what).count()
}

#[test]
fn a_bmc_that_a_reset_mends_needs_no_ticket_the_first_time() {
    quick(1, 1).run(async |world| {
        world.enrol().await;
        world.sim.set_faults(0, &[Wedged]);
        assert_eq!(world.launch("web", "good.iso", &[]).await.1["code"], "power_on_failed");
        until_all_are_free(world).await;
        assert_eq!((world.store.events("ticket.*").len(), world.store.events("node.remedied").len()), (0, 1));

        assert_eq!(ticket_for(world, 0, Wedged).await["hint"]["code"], "power_on_failed");
        assert_eq!(count(world, 0, CommandKind::ResetBmc), 1);
    });
}

#[test]
fn the_remedies_are_tried_once_on_so_many_at_a_time_and_the_machines_are_then_left_alone() {
    let mut scenario = quick(1, 3);
    scenario.policy.remedies_at_once = 1;
    scenario.run(async |world| {
        world.enrol().await;
        (0..3).for_each(|index| world.sim.set_faults(index, &[WillNotPowerOn]));
        futures_util::future::join_all((0..3).map(|index| world.deploy(index, "good.iso"))).await;
        while open_tickets(world).await.len() < 3 {
            let nodes = world.list("/fleet/v1/nodes").await;
            assert!(nodes.iter().filter(|node| node["operation"] == "recheck").count() <= 1);
            sleep(MINUTE / 200).await;
        }
        let commands = world.machines();
        sleep(30 * MINUTE).await;
        for (index, then) in commands.iter().enumerate() {
            assert_eq!(
                (count(world, index, CommandKind::ResetBmc), &world.sim.machine(index).commands),
                (1, &then.commands)
            );
        }
    });
}

#[test]
fn the_remedies_end_for_good_at_a_request_and_at_an_operators_hold() {
    [true, false].into_iter().for_each(interrupt_remedies);
}

fn amid_remedies(test: impl AsyncFnOnce(&Simulation)) {
    let mut scenario = quick(1, 1);
    scenario.timeouts.power = MINUTE;
    scenario.run(async |world| {
        world.enrol().await;
        world.sim.set_faults(0, &[WillNotPowerOn]);
        world.deploy(0, "good.iso").await;
        world.wait_until("the remedies", async || world.node(0).await["operation"] == "recheck").await;
        test(world).await;
    });
}

fn interrupt_remedies(is_request: bool) {
    amid_remedies(async |world| {
        if is_request {
            world.put("/v1/nodes/sim-0000/states/power", json!({"target": "power off"})).await;
        } else {
            world.put("/v1/nodes/sim-0000/maintenance", json!({"reason": "hands inside"})).await;
        }
        assert_eq!(first_ticket(world).await["hint"]["code"], "power_on_failed");
        let commands = world.sim.machine(0).commands;
        sleep(5 * MINUTE).await;
        assert!(count(world, 0, CommandKind::ResetBmc) <= 1);
        assert_eq!(world.sim.machine(0).commands, commands);
    });
}

#[test]
fn resolving_a_ticket_repeats_the_boot_with_the_iso_or_with_the_agent() {
    for scenario in [quick(1, 2), with_agent(2)] {
        scenario.run(async |world| {
            world
                .with_firmware(async {
                    world.enrol().await;
                    assert_eq!(world.launch("control", "good.iso", &[1]).await.0, 201);
                    let ticket = ticket_for(world, 0, SilentBoot).await;
                    assert_eq!(resolve(world, &ticket, json!({})).await.1["code"], "still_broken");
                    assert_eq!(world.sim.machine(0).media, None);
                    world.sim.set_faults(0, &[]);
                    assert_eq!(resolve(world, &ticket, json!({})).await.0, 200);
                    assert_eq!(
                        (text(&world.settled().await[0]["provision_state"]), world.sim.machine(0).os_running),
                        ("available", false)
                    );
                })
                .await
        });
    }
}

#[test]
fn a_ticket_stays_open_if_the_cleaning_after_its_check_fails() {
    with_agent(1).run(async |world| {
        world
            .with_firmware(async {
                world.enrol_with(|_| json!({"automated_clean": true})).await;
                let ticket = ticket_for(world, 0, RefusesLogin).await;
                world.sim.set_faults(0, &[DiskReadFails]);
                let (_, problem) = resolve(world, &ticket, json!({})).await;
                assert!(text(&problem["detail"]).contains("disk_failed"), "{problem}");
                world.sim.set_faults(0, &[]);
                let boots = world.sim.machine(0).boots;
                assert_eq!(resolve(world, &ticket, json!({})).await.0, 200);
                assert_eq!(
                    (text(&world.settled().await[0]["provision_state"]), world.sim.machine(0).boots),
                    ("available", boots + 1)
                );
            })
            .await
    });
}

#[test]
fn a_repaired_node_that_a_client_has_claimed_is_not_left_failed() {
    quick(1, 1).run(async |world| {
        world.enrol().await;
        set(world, 0, "/instance_uuid", json!("6a3c0f3e-59d1-4a5e-8d5e-0f2f6f3b7a11")).await;
        world.sim.set_faults(0, &[RefusesLogin]);
        world.deploy(0, "good.iso").await;
        let ticket = first_ticket(world).await;
        world.sim.set_faults(0, &[]);
        assert_eq!(resolve(world, &ticket, json!({})).await.0, 200);
        let node = world.node(0).await;
        assert_eq!((text(&node["provision_state"]), node["instance_uuid"].is_null()), ("available", false));
    });
}

#[test]
fn a_node_that_is_given_up_to_another_master_forgets_its_remedies() {
    amid_remedies(async |world| {
        assert_eq!(world.post("/fleet/v1/nodes/sim-0000/observe", json!({})).await.0, 204);
        assert_eq!(world.node(0).await["operation"], json!(null));
    });
}

#[test]
fn a_ticket_is_checked_in_full_after_the_client_has_undeployed() {
    quick(1, 1).run(async |world| {
        world.enrol().await;
        world.sim.set_faults(0, &[WillNotPowerOn]);
        world.deploy(0, "good.iso").await;
        let ticket = first_ticket(world).await;
        world.provision(0, "undeploy").await;
        world.settled().await;
        assert_eq!(world.node(0).await["provision_state"], "available");
        assert_eq!(resolve(world, &ticket, json!({})).await.1["code"], "still_broken");
    });
}

#[test]
fn an_undeploy_that_fails_under_a_polls_hold_goes_on_after_it() {
    let mut scenario = quick(1, 1);
    scenario.poll_interval = MINUTE / 6;
    scenario.run(async |world| {
        world.enrol().await;
        world.deploy(0, "good.iso").await;
        world.wait_until("the tenant", async || world.node(0).await["provision_state"] == "active").await;
        world.sim.set_faults(0, &[Dead]);
        first_ticket(world).await;
        world.provision(0, "undeploy").await;
        world.wait_until("its failure", async || world.node(0).await["provision_state"] == "error").await;
        world.sim.set_faults(0, &[]);
        until_all_are_free(world).await;
        assert!(!world.sim.machine(0).os_running);
    });
}

#[test]
fn resolving_a_polls_ticket_does_not_take_up_a_cleaning_that_was_aborted() {
    let mut scenario = with_agent(1);
    scenario.poll_interval = MINUTE / 6;
    scenario.run(async |world| {
        world.enrol().await;
        world
            .patch("/v1/nodes/sim-0000", json!([{"op": "add", "path": "/automated_clean", "value": true}]))
            .await;
        let reaches = async |state| {
            world.wait_until(state, async || world.node(0).await["provision_state"] == state).await
        };
        for (verb, state) in [("manage", "manageable"), ("provide", "clean wait"), ("abort", "clean failed")]
        {
            world.provision(0, verb).await;
            reaches(state).await;
        }
        world.settled().await;
        world.sim.set_faults(0, &[Dead]);
        let ticket = first_ticket(world).await;
        world.put("/v1/nodes/sim-0000/maintenance", json!({})).await;
        world.sim.set_faults(0, &[]);
        let boots = world.sim.machine(0).boots;
        assert_eq!(resolve(world, &ticket, json!({})).await.0, 200);
        assert_eq!(
            (text(&world.node(0).await["provision_state"]), world.sim.machine(0).boots),
            ("clean failed", boots)
        );
    });
}

#[test]
fn a_failed_disk_that_no_check_may_write_to_needs_a_person() {
    with_agent(1).run(async |world| {
        world.enrol().await;
        world.sim.set_faults(0, &[DiskReadFails]);
        assert_eq!(world.with_firmware(world.launch("web", "good.img", &[])).await.1["code"], "disk_failed");
        let ticket = first_ticket(world).await;
        let (status, problem) = resolve(world, &ticket, json!({})).await;
        assert!(status == 409 && text(&problem["detail"]).contains("no check may write"), "{problem}");
        assert_eq!(resolve(world, &ticket, json!({"inspected": true})).await.0, 200);
    });
}

#[test]
fn a_machine_that_did_not_start_in_a_tenants_rebuild_needs_a_person() {
    quick(1, 1).run(async |world| {
        world.enrol().await;
        world.deploy(0, "good.iso").await;
        world.settled().await;
        world.sim.set_faults(0, &[WillNotPowerOn]);
        world.provision(0, "rebuild").await;
        let ticket = first_ticket(world).await;
        let (status, problem) = resolve(world, &ticket, json!({})).await;
        assert!(status == 409 && text(&problem["detail"]).contains("has a tenant"), "{problem}");
    });
}

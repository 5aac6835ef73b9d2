//! Resolving tickets.

use ironlease_chaos_tests::simulation::{Mishap, Scenario};
use ironlease_sim::MachineFault::*;
use serde_json::json;

use crate::support::{MINUTE, hold_kinds, open_tickets, resolve, text, ticket_for, until_all_are_free};

#[test]
fn a_ticket_stays_open_and_says_why_until_its_fault_is_mended() {
    let faults = [
        Dead,
        Hung,
        RefusesLogin,
        SessionsFull,
        ServerErrors,
        Garbage,
        SystemMissing,
        RejectsCommands,
        NoVirtualMedia,
        IgnoresBootSettings,
        WillNotPowerOn,
    ];
    for fault in faults {
        Scenario::new(1, 1).run(async |world| {
            world.enrol().await;
            let ticket = ticket_for(world, 0, fault).await;
            resolve(world, &ticket, json!({})).await;
            world.settled().await;
            let (_, checked) = world.get(&format!("/fleet/v1/tickets/{}", text(&ticket["uuid"]))).await;
            assert_eq!(checked["state"], "open", "{fault}");
            assert!(
                text(&checked["history"][2]["note"]).contains(text(&ticket["hint"]["code"])),
                "{checked}"
            );

            world.sim.set_faults(0, &[]);
            assert_eq!(resolve(world, &ticket, json!({})).await.0, 200, "{fault}");
            assert_eq!(world.launch("web", "good.iso", &[]).await.0, 201, "{fault}");
        });
    }
}

/// With the instance's owner gone, the node still bears its claim when the ticket is resolved.
#[test]
fn automation_that_is_quicker_than_the_failed_instance_cannot_skip_the_check() {
    let mut early_checks = 0;
    for seed in 0..6 {
        let mut scenario = Scenario::new(seed, 1);
        (scenario.timeouts.power, scenario.policy.remedies_at_once) = (MINUTE / 10, 0);
        scenario.run(async |world| {
            world.enrol().await;
            world.sim.set_faults(0, &[WillNotPowerOn]);
            world.post("/fleet/v1/instances", json!({"name": "web", "image": world.image("good.iso")})).await;
            while world.store.events("ticket.opened").is_empty() {
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            }
            world.store.schedule(0, Mishap::CrashBefore);
            let [ticket] = open_tickets(world).await.try_into().unwrap();
            early_checks += usize::from(!world.node(0).await["instance_uuid"].is_null());
            let (status, problem) = resolve(world, &ticket, json!({})).await;
            assert_eq!((status, &problem["code"]), (409, &json!("still_broken")), "seed {seed}");
        });
    }
    assert!(early_checks > 0);
}

#[test]
fn a_node_that_keeps_coming_back_broken_needs_a_person() {
    Scenario::new(1, 1).run(async |world| {
        world.enrol().await;
        for round in 0..4 {
            let ticket = ticket_for(world, 0, RefusesLogin).await;
            world.sim.set_faults(0, &[]);
            // The person's visit starts the count again.
            assert_eq!(ticket["needs_person"], round == 2, "round {round}");
            if round == 2 {
                assert_eq!(ticket["earlier_tickets"].as_array().unwrap().len(), 2);
                assert_eq!(resolve(world, &ticket, json!({})).await.0, 409);
                assert_eq!(hold_kinds(world, 0).await, ["deploy_fault"]);
            }
            assert_eq!(resolve(world, &ticket, json!({"inspected": round == 2})).await.0, 200);
            until_all_are_free(world).await;
        }
    });
}

#[test]
fn faults_that_lie_far_apart_are_no_relapse() {
    let mut scenario = Scenario::new(1, 1);
    scenario.policy.relapse_window = 10 * MINUTE;
    scenario.run(async |world| {
        world.enrol().await;
        for _ in 0..3 {
            let ticket = ticket_for(world, 0, RefusesLogin).await;
            assert_eq!(ticket["needs_person"], false);
            world.sim.set_faults(0, &[]);
            resolve(world, &ticket, json!({})).await;
            tokio::time::sleep(6 * MINUTE).await;
        }
    });
}

#[test]
fn an_instance_on_a_dead_machine_can_be_deleted_and_the_repair_empties_the_machine() {
    Scenario::new(1, 1).run(async |world| {
        world.enrol().await;
        assert_eq!(world.launch("web", "good.iso", &[]).await.0, 201);
        world.sim.set_faults(0, &[Dead]);
        assert_eq!(world.delete("/fleet/v1/instances/web?wait=true").await.0, 204);
        assert_eq!(hold_kinds(world, 0).await, ["clean_fault"]);
        assert!(world.sim.machine(0).os_running);

        world.sim.set_faults(0, &[]);
        assert_eq!(resolve(world, &open_tickets(world).await[0], json!({})).await.0, 200);
        until_all_are_free(world).await;
        let machine = world.sim.machine(0);
        assert_eq!((machine.os_running, machine.media), (false, None));
    });
}

#[test]
fn a_boot_mode_that_only_the_nodes_own_properties_ask_for_is_the_hosts_fault() {
    Scenario::new(1, 1).run(async |world| {
        world.enrol().await;
        let patch = json!([{"op": "add", "path": "/properties/capabilities", "value": "boot_mode:bios"}]);
        assert_eq!(world.patch(&format!("/v1/nodes/{}", world.name(0)), patch).await.0, 200);
        let ticket = ticket_for(world, 0, UefiOnly).await;
        assert_eq!(ticket["hint"]["code"], "boot_mode_misconfigured");
    });
}

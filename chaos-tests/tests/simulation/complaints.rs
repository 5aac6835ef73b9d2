//! Hosts that break while they run: critical health, reports, and replacements.

use ironlease_chaos_tests::simulation::{Mishap, Reply, Simulation};
use ironlease_sim::MachineFault::{Dead, DiskReadFails, HealthCritical};
use ironlease_sim::Sim;
use ironlease_types::hardware::Power;
use serde_json::{Value, json};

use crate::groups::{self, on_three};
use crate::support::*;

const WEB: &str = "/fleet/v1/instances/web";

async fn ask(world: &Simulation, verb: &str, body: Value) -> Reply {
    world.post(&format!("{WEB}/{verb}"), body).await
}

async fn replace(world: &Simulation, body: Value) -> Reply {
    ask(world, "replace?wait=true", body).await
}

async fn web(world: &Simulation) -> Value {
    world.get(WEB).await.1
}

async fn until_no_ticket(world: &Simulation) {
    world.wait_until("the tickets to close", async || open_tickets(world).await.is_empty()).await;
}

/// Whether any commit left the node available with nothing to keep it from being chosen.
fn was_free_since(world: &Simulation, index: usize, events: usize) -> bool {
    let is_free = |event: &ironlease_model::Event| {
        let node = &event.data;
        node["name"] == world.name(index)
            && node["provision_state"] == "available"
            && node["maintenance"] == false
    };
    world.store.events("node.updated")[events..].iter().any(is_free)
}

#[test]
fn a_critical_state_opens_a_ticket_and_leaves_the_tenant_alone() {
    for driver in ["redfish", "ipmi"] {
        with_agent(1).run(async |world| {
            world
                .with_firmware(async {
                    let mut node = json!({"driver": driver});
                    if driver == "ipmi" {
                        node["driver_info"] = Sim::ipmi_driver_info("sim-0000", 623).into();
                    }
                    world.enrol_with(|_| node.clone()).await;
                    assert_eq!(launch_with(world, "web", "good.img", json!({})).await.0, 201);
                    let commands = world.sim.machine(0).commands;
                    world.sim.set_faults(0, &[HealthCritical]);
                    let ticket = first_ticket(world).await;
                    assert_eq!(ticket["hint"]["code"], "health_critical");
                    assert_eq!(resolve(world, &ticket, json!({})).await.1["code"], "still_broken");
                    assert_eq!(
                        (hold_kinds(world, 0).await.len(), world.sim.machine(0).commands),
                        (0, commands)
                    );
                    assert_eq!(web(world).await["state"], "active");

                    let events = world.store.events("node.updated").len();
                    world.delete(&format!("{WEB}?wait=true")).await;
                    assert_eq!(
                        (hold_kinds(world, 0).await, was_free_since(world, 0, events)),
                        (vec!["hardware_fault".into()], false)
                    );
                    world.sim.set_faults(0, &[]);
                    until_all_are_free(world).await;
                    assert_eq!((host_tickets(world).await.len(), open_tickets(world).await.len()), (1, 0));
                })
                .await
        });
    }
}

#[test]
fn a_critical_state_that_a_person_has_accepted_opens_no_other_ticket() {
    quick(1, 1).run(async |world| {
        world.enrol().await;
        world.sim.set_faults(0, &[HealthCritical]);
        assert_eq!(resolve(world, &first_ticket(world).await, json!({"inspected": true})).await.0, 200);
        let requests = world.sim.machine(0).requests;
        world.wait_until("more polls", async || world.sim.machine(0).requests > requests + 2).await;
        assert_eq!((host_tickets(world).await.len(), hold_kinds(world, 0).await.len()), (1, 0));
    });
}

#[test]
fn a_hall_in_a_critical_state_is_not_drained() {
    quick(1, 8).run(async |world| {
        world.enrol().await;
        (0..8).for_each(|index| world.sim.set_faults(index, &[HealthCritical]));
        world.wait_until("every ticket", async || open_tickets(world).await.len() == 8).await;
        assert_eq!(world.list("/fleet/v1/nodes?filter=maintenance=true").await.len(), 5);
        (0..8).for_each(|index| world.sim.set_faults(index, &[]));
        until_no_ticket(world).await;
        until_all_are_free(world).await;
    });
}

#[test]
fn a_reported_host_is_held_when_it_is_given_back_and_its_check_burns_it_in() {
    with_agent(1).run(async |world| {
        world
            .with_firmware(async {
                world.enrol_with(|_| json!({"automated_clean": true})).await;
                launch_with(world, "web", "good.img", json!({})).await;
                assert_eq!(ask(world, "report", json!({"reason": " "})).await.0, 400);
                let (status, ticket) = ask(world, "report", json!({"reason": "I/O errors"})).await;
                assert_eq!((status, &ticket["hint"]["certainty"]), (200, &json!("suspected")), "{ticket}");
                assert_eq!(ask(world, "report", json!({"reason": "again"})).await.1["uuid"], ticket["uuid"]);
                assert_eq!(resolve(world, &ticket, json!({})).await.0, 409);
                assert_eq!(ask(world, "rebuild?wait=true", json!({})).await.0, 200);

                let events = world.store.events("node.updated").len();
                world.delete(&format!("{WEB}?wait=true")).await;
                world.settled().await;
                assert_eq!(
                    (hold_kinds(world, 0).await, was_free_since(world, 0, events)),
                    (vec!["hardware_fault".into()], false)
                );
                assert_eq!(world.system_on_disk(0), "");

                world.sim.set_faults(0, &[DiskReadFails]);
                let (_, problem) = resolve(world, &ticket, json!({})).await;
                assert!(text(&problem["detail"]).contains("still broken (disk_failed)"), "{problem}");
                world.sim.set_faults(0, &[]);
                resolve(world, &ticket, json!({})).await;
                until_all_are_free(world).await;
                assert_eq!((host_tickets(world).await.len(), open_tickets(world).await.len()), (1, 0));
            })
            .await
    });
}

#[test]
fn a_node_that_is_claimed_is_held_only_when_the_claim_ends() {
    quick(1, 1).run(async |world| {
        world.enrol().await;
        world.post("/v1/allocations", json!({"name": "mine", "resource_class": "sim"})).await;
        world.wait_until("the claim", async || !world.node(0).await["instance_uuid"].is_null()).await;
        world.post("/fleet/v1/nodes/sim-0000/report", json!({"reason": "noise"})).await;
        assert_eq!(hold_kinds(world, 0).await.len(), 0);
        world.delete("/v1/allocations/mine").await;
        world.wait_until("its hold", async || hold_kinds(world, 0).await == ["hardware_fault"]).await;
    });
}

#[test]
fn a_deleted_node_takes_its_complaints_along() {
    quick(1, 1).run(async |world| {
        world.enrol().await;
        world.provision(0, "manage").await;
        assert_eq!(world.post("/fleet/v1/nodes/sim-0000/report", json!({"reason": "noise"})).await.0, 200);
        assert_eq!(world.delete("/v1/nodes/sim-0000").await.0, 204);
        assert_eq!(open_tickets(world).await.len(), 0);
    });
}

async fn launch_on_network(world: &Simulation, network: Value) -> (Value, usize) {
    world.post("/fleet/v1/networks", json!({"name": "private", "cidr": "10.0.0.0/24"})).await;
    let (status, instance) = launch_with(world, "web", "good.iso", json!({"networks": [network]})).await;
    assert_eq!(status, 201, "{instance}");
    let index = world.sim.index_of(text(&instance["node_name"])).unwrap();
    (instance, index)
}

/// Returns how many commits it took.
fn replacement(crash: Option<(usize, Mishap)>) -> usize {
    on_three(2).run(async |world| {
        world.enrol().await;
        let (before, old) = launch_on_network(world, json!("private")).await;
        let commits = world.store.commits.passed();
        crash.into_iter().for_each(|(at, mishap)| world.store.commits.add(at, mishap));
        ask(world, "replace", json!({"reason": "It is slow"})).await;
        let has_moved = async || {
            assert!(
                world.machines().iter().any(|it| it.power == Power::Off),
                "two machines have one address"
            );
            Some(web(world).await).filter(|it| it["state"] != "building")
        };
        let after = world.wait_for("the move", has_moved).await;
        assert_eq!(
            (&after["node_name"], &after["addresses"]),
            (&json!(world.name(1 - old)), &before["addresses"]),
            "{crash:?} {after}"
        );
        world.settled().await;
        assert_eq!(
            (hold_kinds(world, old).await, open_tickets(world).await.len()),
            (vec!["hardware_fault".into()], 1)
        );
        world.store.commits.passed() - commits
    })
}

#[test]
fn a_replacement_keeps_its_address_whichever_commit_a_crash_meets() {
    let mishaps = [Mishap::CrashBefore, Mishap::CrashAfter].into_iter().cycle();
    (0..replacement(None)).zip(mishaps).for_each(|crash| _ = replacement(Some(crash)));
}

#[test]
fn with_no_other_node_it_stays_where_it_is() {
    quick(1, 2).run(async |world| {
        world.enrol().await;
        let (before, old) = launch_on_network(world, json!("private")).await;
        world.put(&format!("/v1/nodes/{}/maintenance", world.name(1 - old)), json!({})).await;
        let commands = world.sim.machine(old).commands;
        let (status, problem) = replace(world, json!({})).await;
        assert_eq!((status, &problem["hint"]["code"]), (503, &json!("no_free_node")), "{problem}");
        let after = web(world).await;
        assert_eq!(
            (&after["state"], &after["node"], world.sim.machine(old).commands),
            (&json!("active"), &before["node"], commands)
        );
        assert_eq!(ask(world, "rebuild?wait=true", json!({})).await.1["node"], before["node"]);
    });
}

#[test]
fn a_host_that_cannot_be_shut_down_keeps_its_address() {
    quick(1, 2).run(async |world| {
        world.enrol().await;
        let (before, old) = launch_on_network(world, json!("private")).await;
        world.sim.set_faults(old, &[Dead]);
        first_ticket(world).await;
        let (status, after) = replace(world, json!({})).await;
        assert_eq!(status, 200, "{after}");
        assert_ne!(after["addresses"], before["addresses"]);
    });
}

#[test]
fn a_fixed_address_is_not_given_up_for_a_host_that_cannot_be_shut_down() {
    quick(1, 2).run(async |world| {
        world.enrol().await;
        let (before, old) =
            launch_on_network(world, json!({"network": "private", "fixed_ip": "10.0.0.9"})).await;
        world.sim.set_faults(old, &[Dead]);
        first_ticket(world).await;
        let (status, problem) = replace(world, json!({})).await;
        assert_eq!((status, &web(world).await["node"]), (409, &before["node"]), "{problem}");
    });
}

#[test]
fn a_member_is_replaced_within_its_groups_anti_affinity() {
    quick(1, 4).run(async |world| {
        groups::enrol_in_racks(world, 2).await;
        groups::create(world, "web", 2, json!({"anti_affinity": {"group": "web"}})).await;
        let before = world.get("/fleet/v1/instances/web-0").await.1;
        let (status, after) = world.post("/fleet/v1/instances/web-0/replace?wait=true", json!({})).await;
        assert_eq!((status, &after["failure_domain"]), (200, &before["failure_domain"]), "{after}");
        assert_ne!(after["node"], before["node"]);
        world.delete("/fleet/v1/groups/web?wait=true").await;
        until_all_are_free(world).await;
    });
}

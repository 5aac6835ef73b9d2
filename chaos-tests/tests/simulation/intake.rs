//! An intake survives its conductors, and never erases what it was not asked to.

use ironlease_chaos_tests::simulation::{Mishap, Reply, SIM_URL, Scenario, Simulation};
use ironlease_sim::MachineFault;
use serde_json::{Value, json};

use crate::formats::{fixture, without_leases};
use crate::support::*;

async fn enrol(world: &Simulation, index: usize) {
    let node = json!({
        "name": world.name(index), "driver": "redfish", "driver_info": world.sim.driver_info(SIM_URL, index),
        "properties": {"ordered_memory_mb": 65536},
    });
    assert_eq!(world.post("/v1/nodes", node).await.0, 201);
}

async fn take_in(world: &Simulation, index: usize) -> Reply {
    world.post(&format!("/fleet/v1/nodes/{}/intake", world.name(index)), json!({})).await
}

async fn stopped(world: &Simulation, index: usize) -> Value {
    let look = async || Some(world.node(index).await).filter(|node| node["intake"]["is_running"] != true);
    world.wait_for("the intake to stop", look).await
}

/// Returns how many commits it took.
fn two_machines(crash: Option<(usize, Mishap)>) -> usize {
    with_agent(2).run(async |world| {
        world
            .with_firmware(async {
                world.sim.set_faults(1, &[MachineFault::HalfMemory]);
                enrol(world, 0).await;
                enrol(world, 1).await;
                let before = world.store.commits.passed();
                crash.into_iter().for_each(|(at, mishap)| world.store.commits.add(at, mishap));
                take_in(world, 0).await;
                take_in(world, 1).await;
                let states = [stopped(world, 0).await, stopped(world, 1).await]
                    .map(|mut it| it["provision_state"].take());
                assert_eq!(states, ["available", "inspect failed"], "{crash:?}");
                assert_eq!(host_tickets(world).await.len(), 1, "{crash:?}");
                world.store.commits.passed() - before
            })
            .await
    })
}

#[test]
fn no_crash_stops_an_intake_or_doubles_a_ticket() {
    let mishaps = [Mishap::CrashBefore, Mishap::CrashAfter].into_iter().cycle();
    (0..two_machines(None)).zip(mishaps).for_each(|crash| _ = two_machines(Some(crash)));
}

#[test]
fn an_operators_hold_pauses_it_and_a_claim_or_another_verb_ends_it() {
    with_agent(3).run(async |world| {
        world
            .with_firmware(async {
                for index in 0..3 {
                    enrol(world, index).await;
                    take_in(world, index).await;
                    world.put(&format!("/v1/nodes/{}/maintenance", world.name(index)), json!({})).await;
                    stopped(world, index).await;
                }
                set(world, 1, "/instance_uuid", json!("7f0b1a0e-8f5c-4b8e-9c55-0d2b7f3a6e11")).await;
                world.provision(2, "adopt").await;
                world.settled().await;
                for index in 0..3 {
                    world.delete(&format!("/v1/nodes/{}/maintenance", world.name(index))).await;
                }
                for (index, state) in ["available", "manageable", "active"].into_iter().enumerate() {
                    assert_eq!(stopped(world, index).await["provision_state"], state);
                }
                for index in [1, 2] {
                    assert_eq!((take_in(world, index).await.0, world.sim.machine(index).boots), (409, 0));
                }
            })
            .await
    });
}

#[test]
fn a_managed_machine_that_runs_is_neither_taken_in_nor_restarted_by_a_check() {
    with_agent(1).run(async |world| {
        enrol(world, 0).await;
        set(world, 0, "/properties", json!({"ordered_serial": "X123", "ordered_nics": 4})).await;
        world.provision(0, "manage").await;
        world.settled().await;
        world.put("/v1/nodes/sim-0000/states/power", json!({"target": "power on"})).await;
        world.settled().await;
        assert_eq!(take_in(world, 0).await.0, 409);
        world.provision(0, "inspect").await;
        let ticket = first_ticket(world).await;
        set(world, 0, "/properties/ordered_serial", json!(world.sim.machine(0).serial_number)).await;
        assert_eq!(resolve(world, &ticket, json!({})).await.0, 200);
        assert_eq!(
            (world.sim.machine(0).boots, world.node(0).await["power_state"].take()),
            (1, json!("power on"))
        );
    });
}

#[test]
fn with_no_agent_a_bmcs_short_list_blames_no_host() {
    quick(1, 1).run(async |world| {
        enrol(world, 0).await;
        set(world, 0, "/properties/ordered_nics", json!(4)).await;
        set(world, 0, "/automated_clean", json!(false)).await;
        world.post("/fleet/v1/nodes/sim-0000/intake", json!({"burn_in_secs": 0})).await;
        let hint = stopped(world, 0).await["hint"].take();
        assert_eq!((&hint["code"], host_tickets(world).await.len()), (&json!("unsupported"), 0), "{hint}");
        assert!(text(&hint["message"]).contains("ordered 4, found 2"), "{hint}");
    });
}

#[test]
fn an_intake_that_was_only_observed_for_a_while_does_not_go_on() {
    with_agent(1).run(async |world| {
        enrol(world, 0).await;
        take_in(world, 0).await;
        world.put("/v1/nodes/sim-0000/maintenance", json!({})).await;
        stopped(world, 0).await;
        let (status, answer) = world.post("/fleet/v1/nodes/sim-0000/observe", json!({})).await;
        assert!(status < 300, "{answer}");
        assert_eq!(world.node(0).await["intake"], Value::Null);
    });
}

#[test]
fn the_intakes_complaints_and_moves_that_format_6_stored_go_on() {
    let records = fixture::<String>("format-6/intake.json");
    for shape in [r#""intake":{"#, r#""kind":"hardware_fault""#, r#""complaints":[{"#, r#""is_moving":true"#]
    {
        let has_it = |value: &String| value.starts_with(r#"{"format":6,"#) && value.contains(shape);
        assert!(records.values().any(has_it), "{shape}");
    }
    Scenario { stored: without_leases(records).stored, ..with_agent(4) }.run(async |world| {
        world
            .with_firmware(async {
                assert_eq!(stopped(world, 2).await["provision_state"], "available");
                assert_eq!(
                    resolve(world, &world.list("/fleet/v1/tickets?node=sim-0003").await[0], json!({}))
                        .await
                        .0,
                    200
                );
                let has_moved = async || world.get("/fleet/v1/instances/web").await.1["state"] == "active";
                world.wait_until("the move", has_moved).await;
                world.wait_until("the hold", async || hold_kinds(world, 0).await == ["hardware_fault"]).await;
            })
            .await
    });
}

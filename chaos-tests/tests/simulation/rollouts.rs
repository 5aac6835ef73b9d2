//! A rollout works on a batch at a time, survives its conductor, and stops at a failure.

use std::cell::Cell;

use ironlease_chaos_tests::simulation::{Mishap, Reply, Scenario, Simulation};
use ironlease_sim::{CommandKind, MachineFault};
use serde_json::{Value, json};

use crate::groups::{self, on_three};
use crate::support::*;

const ROLLOUT: &str = "/fleet/v1/rollouts/change";

/// Every second machine is in the rack r0.
async fn prepare_firmware(world: &Simulation, file: &str) {
    groups::enrol_in_racks(world, 2).await;
    let settings = json!([{"component": "bios", "url": world.image(file)}]);
    let step = json!({"interface": "firmware", "step": "update", "args": {"settings": settings}, "order": 1});
    let (status, body) = world
        .post("/v1/runbooks", json!({"name": "CUSTOM_BIOS", "steps": [step], "disable_ramdisk": true}))
        .await;
    assert_eq!(status, 201, "{body}");
    for index in 0..world.sim.machine_count() {
        world.put(&format!("/v1/nodes/{}/traits/CUSTOM_BIOS", world.name(index)), Value::Null).await;
    }
}

async fn start(world: &Simulation, mut body: Value) -> Reply {
    body["name"] = "change".into();
    world.post("/fleet/v1/rollouts", body).await
}

fn over_rack(batch: usize, max_failures: usize) -> Value {
    json!({"nodes": {"rack": "r0"}, "runbook": "CUSTOM_BIOS", "batch": batch, "max_failures": max_failures})
}

async fn rollout(world: &Simulation) -> Value {
    world.get(ROLLOUT).await.1
}

/// Returns it once it rests, and the most nodes that had an operation at one time.
async fn stopped(world: &Simulation) -> (Value, usize) {
    let most = Cell::new(0);
    let look = async || {
        let nodes = world.list("/fleet/v1/nodes").await;
        most.set(most.get().max(nodes.iter().filter(|node| !node["operation"].is_null()).count()));
        Some(rollout(world).await).filter(|it| it["state"] != "running" && it["counts"]["running"] == 0)
    };
    (world.wait_for("the rollout to stop", look).await, most.get())
}

/// The first letter of each machine's state.
fn results(rollout: &Value) -> String {
    rollout["machines"].as_array().unwrap().iter().map(|it| &text(&it["state"])[..1]).collect()
}

fn updates(world: &Simulation) -> Vec<usize> {
    let count = |machine: &ironlease_sim::MachineView| {
        machine.commands.iter().filter(|it| it.what == CommandKind::UpdateFirmware).count()
    };
    world.machines().iter().map(count).collect()
}

async fn kill_every_conductor_after(world: &Simulation, done: usize) {
    world
        .wait_until("the middle", async || {
            rollout(world).await["counts"]["done"].as_u64() >= Some(done as u64)
        })
        .await;
    world.conductors().iter().for_each(|name| world.crash(name));
}

#[test]
fn firmware_goes_over_a_rack_four_at_a_time_with_its_conductor_killed() {
    on_three(20).run(async |world| {
        prepare_firmware(world, "bios-2.0.bin").await;
        world.launch("tenant", "good.iso", &[4]).await;
        world.put("/v1/nodes/sim-0006/maintenance", json!({})).await;
        assert_eq!(start(world, over_rack(4, 0)).await.0, 202);
        let ((rollout, most), ()) = tokio::join!(stopped(world), kill_every_conductor_after(world, 4));
        assert_eq!(
            (text(&rollout["state"]), &*results(&rollout), most),
            ("complete", "ddssdddddd", 4),
            "{rollout}"
        );
        let wanted = (0..20).map(|index| usize::from(index % 2 == 0 && ![4, 6].contains(&index)));
        assert_eq!(updates(world), Vec::from_iter(wanted));
        assert_eq!(world.list("/fleet/v1/nodes?filter=provision_state=available").await.len(), 19);
        assert_eq!(world.delete(ROLLOUT).await.0, 204);
        assert!(!world.store.contents().keys().any(|key| key.contains("/turn/")));
    });
}

#[test]
fn a_failure_stops_it_in_the_first_batch_or_beyond_the_limit_and_it_can_go_on() {
    for (broken, stopped_at, at_last) in
        [(&[2][..], "dfppppp", "dfddddd"), (&[4], "ddfdddd", "ddfdddd"), (&[4, 8], "ddfdfdp", "ddfdfdd")]
    {
        on_three(14).run(async |world| {
            prepare_firmware(world, "bios-2.0.bin").await;
            broken.iter().for_each(|&index| world.sim.set_faults(index, &[MachineFault::FailsJobs]));
            start(world, over_rack(2, 1)).await;
            let (rollout, _) = stopped(world).await;
            let state = if stopped_at == at_last { "complete" } else { "failed" };
            assert_eq!((text(&rollout["state"]), &*results(&rollout)), (state, stopped_at), "{rollout}");
            assert_eq!(host_tickets(world).await.len(), broken.len());
            assert_eq!(
                world.post(&format!("{ROLLOUT}/resume"), json!({})).await.0,
                if state == "failed" { 200 } else { 409 }
            );
            assert_eq!(results(&stopped(world).await.0), at_last);
        });
    }
}

#[test]
fn a_clients_fault_stops_it_at_the_first_machine_which_returns_to_service() {
    on_three(8).run(async |world| {
        prepare_firmware(world, "missing.bin").await;
        start(world, over_rack(4, 10)).await;
        let (rollout, _) = stopped(world).await;
        assert_eq!((&*results(&rollout), text(&rollout["hint"]["fault"])), ("fppp", "client"), "{rollout}");
        until_all_are_free(world).await;
    });
}

#[test]
fn a_tenant_is_touched_only_if_that_is_asked_for() {
    on_three(2).run(async |world| {
        prepare_firmware(world, "bios-2.0.bin").await;
        world.launch("tenant", "good.iso", &[0]).await;
        let mut body = over_rack(1, 0);
        body["include_tenants"] = true.into();
        start(world, body).await;
        assert_eq!((results(&stopped(world).await.0), updates(world)), ("d".into(), vec![1, 0]));
        assert_eq!(world.get("/fleet/v1/instances/tenant").await.1["state"], "active");
    });
}

#[test]
fn a_pause_and_a_cancellation_see_the_running_machines_through() {
    on_three(12).run(async |world| {
        prepare_firmware(world, "bios-2.0.bin").await;
        start(world, over_rack(2, 0)).await;
        for (done, verb, state, then) in
            [(1, "pause", "paused", "ddpppp"), (2, "cancel", "cancelled", "ddddpp")]
        {
            world.post(&format!("{ROLLOUT}/resume"), json!({})).await;
            let is_time = |it: Value| it["counts"]["done"] == done && it["counts"]["running"] == done;
            world.wait_until("the moment", async || is_time(rollout(world).await)).await;
            assert_eq!(world.delete(ROLLOUT).await.0, 409);
            assert_eq!(world.post(&format!("{ROLLOUT}/{verb}"), json!({})).await.1["state"], state);
            stopped(world).await;
            tokio::time::sleep(MINUTE).await;
            assert_eq!(results(&rollout(world).await), then);
        }
        assert_eq!(world.post(&format!("{ROLLOUT}/resume"), json!({})).await.0, 409);
        until_all_are_free(world).await;
    });
}

#[test]
fn a_request_that_could_not_work_is_refused() {
    on_three(2).run(async |world| {
        prepare_firmware(world, "bios-2.0.bin").await;
        world.delete("/v1/nodes/sim-0001/traits").await;
        for (nodes, says) in [
            (json!({}), "needs a filter"),
            (json!({"rak": "r0"}), "is no filter"),
            (json!({"rack": "r9"}), "matches 0 nodes"),
            (json!({"name": ["sim-*"]}), "not approved for 1 of the nodes, such as sim-0001"),
        ] {
            let (status, problem) = start(world, json!({"nodes": nodes, "runbook": "CUSTOM_BIOS"})).await;
            assert!(status == 400 && text(&problem["detail"]).contains(says), "{problem}");
        }
    });
}

async fn images(world: &Simulation) -> Vec<String> {
    let members = world.list("/fleet/v1/instances?group=web").await;
    let medium =
        |it: &Value| world.sim.machine(world.sim.index_of(text(&it["node_name"])).unwrap()).media.unwrap();
    members.iter().map(|member| medium(member).rsplit('/').next().unwrap().to_owned()).collect()
}

#[test]
fn an_image_goes_over_sixteen_two_at_a_time_with_its_conductor_killed() {
    on_three(16).run(async |world| {
        groups::enrol_in_racks(world, 4).await;
        groups::create(world, "web", 16, json!({"spread_over": "rack"})).await;
        let body = json!({"group": "web", "image": world.image("good-2.iso"), "batch": 2});
        start(world, body.clone()).await;
        let mut second = body;
        second["name"] = "second".into();
        assert_eq!(world.post("/fleet/v1/rollouts", second).await.0, 409);
        let ((rollout, most), ()) = tokio::join!(stopped(world), kill_every_conductor_after(world, 7));
        assert_eq!((text(&rollout["state"]), most), ("complete", 2), "{rollout}");
        assert_eq!(images(world).await, ["good-2.iso"; 16]);
        assert!(world.machines().iter().all(|machine| machine.boots == 2));
        assert_eq!(world.get("/fleet/v1/groups/web").await.1["image"], world.image("good-2.iso"));
    });
}

#[test]
fn an_image_that_is_bad_or_meets_a_bad_host_stops_and_the_rest_run_on() {
    for (image, then, fault) in [("page.iso", "fppp", "client"), ("good-2.iso", "ddfd", "host")] {
        on_three(4).run(async |world| {
            groups::enrol_in_racks(world, 4).await;
            groups::create(world, "web", 4, json!({})).await;
            let third = world.get("/fleet/v1/instances/web-2").await.1;
            world.sim.set_faults(
                world.sim.index_of(text(&third["node_name"])).unwrap(),
                &[MachineFault::WillNotPowerOn],
            );
            start(world, json!({"group": "web", "image": world.image(image), "batch": 2})).await;
            let (rollout, _) = stopped(world).await;
            assert_eq!(
                (text(&rollout["state"]), &*results(&rollout), text(&rollout["hint"]["fault"])),
                ("failed", then, fault)
            );
            let active = world.get("/fleet/v1/groups/web").await.1["members"]["active"].take();
            assert_eq!(active, if fault == "client" { 4 } else { 3 });
        });
    }
}

/// Mends the machine, resolves its ticket, and waits until it is available.
async fn repair(world: &Simulation, index: usize) {
    world.sim.set_faults(index, &[]);
    let ticket = format!("/fleet/v1/tickets/{}/resolve", text(&host_tickets(world).await[0]["uuid"]));
    let (status, answer) = world.post(&ticket, json!({"inspected": true})).await;
    assert!(status < 300, "{answer}");
    world.wait_until("the repair", async || world.node(index).await["provision_state"] == "available").await;
}

async fn resume(world: &Simulation) -> Value {
    assert_eq!(world.post(&format!("{ROLLOUT}/resume"), json!({})).await.0, 200);
    stopped(world).await.0
}

#[test]
fn a_machine_that_failed_through_no_fault_of_its_own_has_another_turn() {
    on_three(6).run(async |world| {
        prepare_firmware(world, "missing.bin").await;
        world.launch("tenant", "good.iso", &[0]).await;
        let mut body = over_rack(2, 0);
        body["include_tenants"] = true.into();
        start(world, body).await;
        assert_eq!(results(&stopped(world).await.0), "fpp");
        let tried = updates(world)[0];
        assert_eq!((&*results(&resume(world).await), updates(world)[0]), ("fpp", 2 * tried));
    });
}

#[test]
fn a_member_that_moves_is_a_failure_and_one_that_is_lost_is_rebuilt_by_the_next_rollout() {
    for (machines, active) in [(3, 2), (2, 1)] {
        on_three(machines).run(async |world| {
            groups::enrol_in_racks(world, 1).await;
            groups::create(world, "web", 2, json!({})).await;
            let node = world.get("/fleet/v1/instances/web-0").await.1["node_name"].take();
            let index = world.sim.index_of(text(&node)).unwrap();
            world.sim.set_faults(index, &[MachineFault::WillNotPowerOn]);
            let body = json!({"group": "web", "image": world.image("good-2.iso")});
            start(world, body.clone()).await;
            let (rollout, _) = stopped(world).await;
            assert_eq!((&*results(&rollout), &rollout["machines"][0]["node_name"]), ("fp", &node));
            assert_eq!(world.get("/fleet/v1/groups/web").await.1["members"]["active"], active);

            repair(world, index).await;
            let mut next = body;
            next["name"] = "next".into();
            assert_eq!(world.post("/fleet/v1/rollouts", next.clone()).await.0, 409);
            world.post(&format!("{ROLLOUT}/cancel"), json!({})).await;
            assert_eq!(world.post("/fleet/v1/rollouts?wait=true", next).await.1["counts"]["done"], 2);
            assert_eq!(images(world).await, ["good-2.iso"; 2]);
        });
    }
}

#[test]
fn it_pauses_once_if_nothing_shows_that_the_image_starts() {
    on_three(3).run(async |world| {
        groups::enrol_in_racks(world, 1).await;
        for index in 0..3 {
            let patch = json!([{"op": "add", "path": "/driver_info/redfish_boot_progress", "value": false}]);
            assert_eq!(world.patch(&format!("/v1/nodes/{}", world.name(index)), patch).await.0, 200);
        }
        groups::create(world, "web", 3, json!({})).await;
        let body = json!({"name": "change", "group": "web", "image": world.image("good-2.iso"), "batch": 3});
        let (status, problem) = world.post("/fleet/v1/rollouts?wait=true", body).await;
        assert!(status == 409 && text(&problem["detail"]).contains("has started"), "{problem}");
        assert_eq!(results(&rollout(world).await), "dpp");
        assert_eq!(results(&resume(world).await), "ddd");
    });
}

#[test]
fn a_node_that_may_run_something_or_is_no_longer_approved_is_skipped() {
    on_three(6).run(async |world| {
        prepare_firmware(world, "bios-2.0.bin").await;
        world.put("/v1/nodes/sim-0002/states/provision", json!({"target": "manage"})).await;
        world.put("/v1/nodes/sim-0002/states/power", json!({"target": "power on"})).await;
        start(world, over_rack(1, 0)).await;
        world.delete("/v1/nodes/sim-0004/traits").await;
        assert_eq!(results(&stopped(world).await.0), "dss");
    });
}

#[test]
fn a_node_that_was_available_is_so_again_after_its_repair() {
    on_three(1).run(async |world| {
        prepare_firmware(world, "bios-2.0.bin").await;
        world.sim.set_faults(0, &[MachineFault::FailsJobs]);
        start(world, over_rack(1, 0)).await;
        assert_eq!(results(&stopped(world).await.0), "f");
        repair(world, 0).await;
    });
}

/// Returns how many commits it took.
fn firmware(crash: Option<(usize, Mishap)>) -> usize {
    on_three(5).run(async |world| {
        prepare_firmware(world, "bios-2.0.bin").await;
        let before = world.store.commits.passed();
        crash.into_iter().for_each(|(at, mishap)| world.store.commits.add(at, mishap));
        start(world, over_rack(2, 0)).await;
        let (rollout, _) = stopped(world).await;
        assert_eq!(
            (&*results(&rollout), updates(world)),
            ("ddd", vec![1, 0, 1, 0, 1]),
            "{crash:?} {rollout}"
        );
        world.store.commits.passed() - before
    })
}

#[test]
fn no_crash_updates_a_machine_twice_or_leaves_one_out() {
    let mishaps = [Mishap::CrashBefore, Mishap::CrashAfter].into_iter().cycle();
    (0..firmware(None)).zip(mishaps).for_each(|crash| _ = firmware(Some(crash)));
}

#[test]
fn its_record_is_written_twice_however_many_machines_it_has() {
    let commits = |machines| {
        on_three(machines).run(async |world| {
            world.enrol_as(|_| "fake-hardware").await;
            groups::create(world, "web", machines, json!({})).await;
            let before = world.store.events("rollout.*").len();
            let body =
                json!({"name": "change", "group": "web", "image": world.image("good-2.iso"), "batch": 4});
            let written = world.store.history().len();
            assert_eq!(world.post("/fleet/v1/rollouts?wait=true", body).await.0, 201);
            assert_eq!(world.store.events("rollout.*").len() - before, 2 * machines + 2);
            let rewrites = world.store.history()[written..]
                .iter()
                .filter(|it| format!("{it:?}").contains("live/rollout/"))
                .count();
            assert_eq!(rewrites, 2);
        })
    };
    [8, 32].into_iter().for_each(commits);
}

#[test]
fn the_groups_and_rollouts_that_format_6_stored_go_on() {
    let records = crate::formats::fixture::<String>("format-6/groups.json");
    for shape in [
        r#""is_reserving":true"#,
        r#""step":"claim_nodes""#,
        r#""change":{"image":"#,
        r#""owes_provide":true"#,
    ] {
        assert!(
            records.values().any(|value| value.starts_with(r#"{"format":6,"#) && value.contains(shape)),
            "{shape}"
        );
    }
    Scenario { stored: crate::formats::without_leases(records).stored, ..on_three(6) }.run(async |world| {
        assert_eq!(results(&stopped(world).await.0), "dd");
        assert_eq!(world.get("/fleet/v1/groups/db").await.1["members"]["active"], 2);
        assert_eq!(world.post("/fleet/v1/rollouts/os/resume", json!({})).await.0, 200);
        let is_complete = async || world.get("/fleet/v1/rollouts/os").await.1["counts"]["done"] == 2;
        world.wait_until("the image's rollout", is_complete).await;
    });
}

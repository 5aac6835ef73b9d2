//! A group is whole or absent.

use ironlease_chaos_tests::simulation::{Mishap, Reply, Scenario, Simulation};
use ironlease_sim::MachineFault;
use serde_json::{Value, json};

use crate::support::*;

pub fn on_three(machines: usize) -> Scenario {
    Scenario { conductors: 3, ..quick(1, machines) }
}

pub async fn enrol_in_racks(world: &Simulation, racks: usize) {
    world.enrol_with(|index| json!({"properties": {"rack": format!("r{}", index % racks)}})).await;
}

pub async fn create(world: &Simulation, name: &str, count: usize, mut fields: Value) -> Reply {
    (fields["name"], fields["count"]) = (name.into(), count.into());
    if fields["image"].is_null() {
        fields["image"] = world.image("good.iso").into();
    }
    world.post("/fleet/v1/groups?wait=true", fields).await
}

fn boots(world: &Simulation) -> usize {
    world.machines().iter().map(|machine| machine.boots as usize).sum()
}

async fn assert_absent(world: &Simulation) {
    assert_eq!(world.list("/fleet/v1/instances").await, [Value::Null; 0]);
    assert_eq!(world.list("/fleet/v1/vifs").await, [Value::Null; 0]);
    assert!(world.list("/fleet/v1/nodes").await.iter().all(|node| node["instance_uuid"].is_null()));
}

#[test]
fn sixteen_are_spread_over_four_racks_with_one_bad_host_among_them() {
    on_three(17).run(async |world| {
        enrol_in_racks(world, 4).await;
        // Rack r0 has five machines, so either of these may be the one that is left over.
        [0, 4].into_iter().for_each(|index| world.sim.set_faults(index, &[MachineFault::RefusesLogin]));
        let mend_one = async {
            let is_claimed = async |index| !world.node(index).await["instance_uuid"].is_null();
            world.wait_until("the claims", async || is_claimed(0).await || is_claimed(4).await).await;
            world.sim.set_faults(if is_claimed(0).await { 4 } else { 0 }, &[]);
        };
        let ((status, group), ()) =
            tokio::join!(create(world, "web", 16, json!({"spread_over": "rack"})), mend_one);
        assert_eq!(
            (status, &group["failure_domains"]),
            (201, &json!({"r0": 4, "r1": 4, "r2": 4, "r3": 4})),
            "{group}"
        );
        let members = world.list("/fleet/v1/instances?group=web").await;
        assert!(members.len() == 16 && members.iter().all(|member| member["state"] == "active"));
        assert_eq!(host_tickets(world).await.len(), 1);

        assert_eq!(world.delete("/fleet/v1/instances/web-3").await.0, 409);
        assert_eq!(world.delete("/fleet/v1/groups/web?wait=true").await.0, 204);
        assert_absent(world).await;
    });
}

#[test]
fn a_group_that_cannot_fit_touches_no_machine_and_says_whose_fault_that_is() {
    on_three(6).run(async |world| {
        enrol_in_racks(world, 3).await;
        world.put("/v1/nodes/sim-0000/maintenance", json!({})).await;
        let apart = json!({"anti_affinity": {"group": "db"}});
        for (count, fields, status, says) in [
            (16, json!({}), 422, "needs 16 nodes, and the fleet has only 6 that fit"),
            (6, json!({}), 503, "only 5 that fit are free"),
            (4, apart, 422, "each in another rack, and the fleet has only 3"),
            (2, json!({"resource_class": "gpu"}), 422, "resource_class gpu"),
            (2, json!({"image": world.image("page.iso")}), 422, "image_invalid"),
        ] {
            let (answered, problem) = create(world, "web", count, fields).await;
            assert!(answered == status && problem.to_string().contains(says), "{answered} {problem}");
            assert_eq!(world.get("/fleet/v1/groups/web").await.1["state"], "error");
            assert_absent(world).await;
            assert_eq!(world.delete("/fleet/v1/groups/web?wait=true").await.0, 204);
        }
        assert_eq!(boots(world), 0);
    });
}

#[test]
fn what_a_member_would_be_refused_is_refused_at_once() {
    on_three(2).run(async |world| {
        enrol_in_racks(world, 2).await;
        world.launch("db-1", "good.iso", &[]).await;
        for (name, count, fields, status) in [
            ("web", 0, json!({}), 400),
            ("web", 1, json!({"spread": "rack"}), 400),
            ("web", 1, json!({"spread_ovre": "rack"}), 400),
            ("web", 1, json!({"spread_over": "shelf"}), 400),
            ("web", 1, json!({"networks": ["none"]}), 400),
            ("web", 1, json!({"networks": [{"port": "p"}]}), 400),
            ("web", 1, json!({"image": "unknown"}), 422),
            ("db", 2, json!({}), 409),
        ] {
            assert_eq!(create(world, name, count, fields.clone()).await.0, status, "{fields}");
        }
        assert_eq!(world.list("/fleet/v1/groups").await, [Value::Null; 0]);
    });
}

#[test]
fn a_member_that_runs_out_of_hosts_takes_the_others_with_it() {
    on_three(3).run(async |world| {
        enrol_in_racks(world, 3).await;
        world.sim.set_faults(1, &[MachineFault::RefusesLogin]);
        let (status, problem) = create(world, "web", 3, json!({})).await;
        assert_eq!((status, text(&problem["hint"]["code"])), (502, "bmc_login_refused"));
        assert_absent(world).await;
    });
}

#[test]
fn of_two_groups_that_race_for_the_last_machines_one_gets_them() {
    for seed in 1..=4 {
        Scenario { seed, ..on_three(30) }.run(async |world| {
            enrol_in_racks(world, 3).await;
            let (first, second) =
                tokio::join!(create(world, "a", 20, json!({})), create(world, "b", 20, json!({})));
            assert_eq!([first.0.min(second.0), first.0.max(second.0)], [201, 503], "seed {seed}");
            assert_eq!(boots(world), 20);
        });
    }
}

#[test]
fn members_get_addresses_of_their_own_or_no_machine_is_touched() {
    on_three(6).run(async |world| {
        enrol_in_racks(world, 3).await;
        world.post("/fleet/v1/networks", json!({"name": "small", "cidr": "10.0.0.0/29"})).await;
        let fields = json!({"networks": ["small"]});
        assert!(create(world, "six", 6, fields.clone()).await.1.to_string().contains("no free address"));
        assert_absent(world).await;
        assert_eq!(boots(world), 0);
        assert_eq!(create(world, "five", 5, fields).await.0, 201);
        let vifs = world.list("/fleet/v1/vifs").await;
        assert_eq!(
            std::collections::BTreeSet::from_iter(vifs.iter().map(|vif| text(&vif["address"]))).len(),
            5
        );
    });
}

#[test]
fn a_request_with_no_class_takes_the_plentiful_machines_first_and_a_gpu_last() {
    on_three(7).run(async |world| {
        let class = |index| ["gpu", "gpu", "gpu", "gpu", "plain", "plain", "storage"][index];
        world.enrol_with(|index| json!({"resource_class": class(index)})).await;
        assert_eq!(create(world, "web", 2, json!({})).await.0, 201);
        assert_eq!(world.launch("db", "good.iso", &[]).await.1["node_name"], "sim-0006");
        assert_eq!(
            world.list("/fleet/v1/nodes?filter=resource_class=GPU,provision_state=available").await.len(),
            4
        );
        assert_eq!(world.launch("cache", "good.iso", &[]).await.0, 201);
    });
}

/// Returns how many commits it took.
fn life(count: usize, crash: Option<(usize, Mishap)>) -> usize {
    on_three(10).run(async |world| {
        world.enrol_as(|_| "fake-hardware").await;
        let before = world.store.commits.passed();
        crash.into_iter().for_each(|(at, mishap)| world.store.commits.add(at, mishap));
        world
            .post(
                "/fleet/v1/groups",
                json!({"name": "web", "count": count, "image": world.image("good.iso")}),
            )
            .await;
        let group = async || world.get("/fleet/v1/groups/web").await;
        world.wait_until("the group", async || group().await.1["state"] != "building").await;
        assert_eq!(group().await.1["members"]["active"], count, "{crash:?}");
        world.delete("/fleet/v1/groups/web").await;
        world.wait_until("the group to go", async || group().await.0 == 404).await;
        assert_absent(world).await;
        world.store.commits.passed() - before
    })
}

#[test]
fn no_crash_leaves_half_a_group() {
    let mishaps = [Mishap::CrashBefore, Mishap::CrashAfter].into_iter().cycle();
    (0..life(9, None)).zip(mishaps).for_each(|crash| _ = life(9, Some(crash)));
}

#[test]
fn a_group_that_is_deleted_at_any_moment_gives_every_node_back() {
    for commits in 0..12 {
        on_three(10).run(async |world| {
            enrol_in_racks(world, 3).await;
            let before = world.store.commits.passed();
            world
                .post(
                    "/fleet/v1/groups",
                    json!({"name": "web", "count": 10, "image": world.image("good.iso")}),
                )
                .await;
            while world.store.commits.passed() < before + commits {
                tokio::time::sleep(MINUTE / 60_000).await;
            }
            assert_eq!(world.delete("/fleet/v1/groups/web?wait=true").await.0, 204);
            assert_absent(world).await;
            until_all_are_free(world).await;
        });
    }
}

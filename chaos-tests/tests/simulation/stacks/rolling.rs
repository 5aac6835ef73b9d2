//! A group's `update_policy` is a rollout.

use std::cell::Cell;
use std::time::Duration;

use ironlease_chaos_tests::simulation::{Mishap, Scenario, Simulation};
use ironlease_sim::MachineFault::WillNotPowerOn;
use serde_json::{Value, json};

use super::{Heat, STACK, brisk, of};
use crate::formats::{fixture, without_leases};

/// Each member is a nested template with a server.
fn group(count: usize, image: &str, policy: Value) -> Value {
    let member = json!({
        "heat_template_version": "2021-04-16",
        "parameters": {"image": {"type": "string"}},
        "resources": {"server": super::server(json!({"image": {"get_param": "image"}}))},
    });
    let properties =
        json!({"count": count, "resource_def": {"type": "member.yaml", "properties": {"image": image}}});
    let mut body = of(
        json!({"web": {"type": "OS::Heat::ResourceGroup", "properties": properties, "update_policy": policy}}),
    );
    body["files"] = json!({"member.yaml": member.to_string()});
    body
}

fn rolling(size: usize) -> Value {
    json!({"rolling_update": {"max_batch_size": size}})
}

fn boots(world: &Simulation) -> Vec<u64> {
    let mut boots = Vec::from_iter(world.machines().iter().map(|machine| machine.boots));
    boots.sort_unstable();
    boots
}

impl Heat<'_> {
    /// The most instances that were building at one time, until the stack had this status.
    async fn busiest_until(&self, status: &str) -> usize {
        let most = Cell::new(0);
        let has_ended = async || {
            most.set(most.get().max(self.0.list("/fleet/v1/instances?state=building").await.len()));
            self.stack()
                .await
                .is_some_and(|it| !it["stack_status"].as_str().unwrap().ends_with("IN_PROGRESS"))
        };
        self.0.wait_until("the stack's operation to end", has_ended).await;
        self.expect(status).await;
        self.0
            .wait_until("its rollout to go", async || self.0.list("/fleet/v1/rollouts").await.is_empty())
            .await;
        most.get()
    }

    async fn rollout(&self) -> String {
        let first =
            self.0.wait_for("its rollout", async || self.0.list("/fleet/v1/rollouts").await.pop()).await;
        format!("/fleet/v1/rollouts/{}", first["name"].as_str().unwrap())
    }
}

/// Slow enough for every batch to be seen.
fn watchable(machines: usize) -> Scenario {
    let mut scenario = brisk(1, machines);
    scenario.sim.boot_delay = Duration::from_secs(3);
    scenario
}

#[test]
fn members_are_made_and_updated_so_many_at_a_time() {
    for (policy, at_creation, at_update) in [
        (Value::Null, 6, 6),
        (rolling(2), 6, 2),
        (
            json!({"rolling_update": {"max_batch_size": 5, "min_in_service": 3}, "batch_create": {"max_batch_size": 2}}),
            2,
            3,
        ),
    ] {
        watchable(6).run(async |world| {
            let heat = Heat::prepare(world).await;
            heat.create(group(6, "good", policy.clone())).await;
            assert_eq!(heat.busiest_until("CREATE_COMPLETE").await, at_creation, "{policy}");
            heat.update(group(6, "good2", policy.clone())).await;
            assert_eq!(
                (heat.busiest_until("UPDATE_COMPLETE").await, boots(world)),
                (at_update, vec![2; 6]),
                "{policy}"
            );
            heat.delete().await;
            heat.assert_nothing_is_left().await;
        });
    }
}

#[test]
fn it_pauses_only_after_members_that_it_has_changed() {
    brisk(1, 3).run(async |world| {
        let (heat, policy) = (Heat::prepare(world).await, json!({"rolling_update": {"pause_time": 60}}));
        heat.create(group(3, "good", policy.clone())).await;
        heat.expect("CREATE_COMPLETE").await;
        for (image, minutes) in [("good", 0), ("good2", 2)] {
            let began = world.elapsed();
            heat.update(group(3, image, policy.clone())).await;
            heat.expect("UPDATE_COMPLETE").await;
            assert_eq!((world.elapsed() - began).as_secs() / 60, minutes);
        }
    });
}

#[test]
fn an_image_that_never_boots_costs_one_member() {
    crate::support::quick(1, 4).run(async |world| {
        let heat = Heat::prepare(world).await;
        heat.create(group(4, "good", rolling(2))).await;
        heat.expect("CREATE_COMPLETE").await;
        heat.update(group(4, &world.image("never-boots.iso"), rolling(2))).await;
        heat.busiest_until("UPDATE_FAILED").await;
        assert_eq!(boots(world)[..3], [1; 3]);
    });
}

#[test]
fn no_rebuild_goes_below_min_in_service() {
    brisk(1, 2).run(async |world| {
        let (heat, policy) = (Heat::prepare(world).await, json!({"rolling_update": {"min_in_service": 2}}));
        heat.create(group(2, "good", policy.clone())).await;
        heat.expect("CREATE_COMPLETE").await;
        heat.update(group(2, "good2", policy)).await;
        let stack = heat.expect("UPDATE_FAILED").await;
        assert!(stack["stack_status_reason"].as_str().unwrap().contains("min_in_service"), "{stack}");
        assert_eq!(boots(world), [1, 1]);
    });
}

#[test]
fn a_group_that_grows_gets_its_new_members_before_any_is_rebuilt() {
    watchable(8).run(async |world| {
        let policy = json!({"rolling_update": {"max_batch_size": 4, "min_in_service": 4}});
        let heat = Heat::prepare(world).await;
        heat.create(group(4, "good", policy.clone())).await;
        heat.expect("CREATE_COMPLETE").await;
        heat.update(group(8, "good2", policy)).await;
        let has_ended = async || {
            assert!(world.list("/fleet/v1/instances?state=active").await.len() >= 4);
            heat.stack().await.unwrap()["stack_status"] == "UPDATE_COMPLETE"
        };
        world.wait_until("the update", has_ended).await;
    });
}

#[test]
fn a_member_that_is_down_stops_the_update_by_its_hosts_fault_before_any_other_is_touched() {
    crate::support::quick(1, 3).run(async |world| {
        let heat = Heat::prepare(world).await;
        heat.create(group(3, "good", rolling(1))).await;
        heat.expect("CREATE_COMPLETE").await;
        let rollouts_last = world
            .list("/fleet/v1/instances")
            .await
            .into_iter()
            .find(|it| it["name"].as_str().unwrap().contains("web-2"));
        let last = rollouts_last.unwrap();
        world
            .sim
            .set_faults(world.sim.index_of(last["node_name"].as_str().unwrap()).unwrap(), &[WillNotPowerOn]);
        let reboot = format!("/fleet/v1/instances/{}/reboot?wait=true", last["name"].as_str().unwrap());
        assert_eq!(world.post(&reboot, json!({"hard": true})).await.0, 502);
        heat.update(group(3, "good2", rolling(1))).await;
        let hint = heat.expect("UPDATE_FAILED").await["hint"].take();
        assert_eq!((&hint["code"], boots(world)), (&json!("power_on_failed"), vec![1; 3]), "{hint}");
    });
}

#[test]
fn a_rollback_waits_for_the_batch_that_was_under_way() {
    watchable(4).run(async |world| {
        let heat = Heat::prepare(world).await;
        heat.create(group(4, "good", rolling(2))).await;
        heat.expect("CREATE_COMPLETE").await;
        heat.update(group(4, "good2", rolling(2))).await;
        world.wait_until("the second batch", async || boots(world) == [2; 4]).await;
        assert!(world.post(&format!("{STACK}/actions"), json!({"cancel_update": null})).await.0 < 300);
        assert_eq!(heat.busiest_until("ROLLBACK_COMPLETE").await, 2);
    });
}

#[test]
fn its_rollout_can_be_paused_and_cancelled_and_goes_with_its_stack() {
    for (ending, most_boots) in [("resume", 6), ("cancel", 4), ("delete", 4)] {
        watchable(3).run(async |world| {
            let heat = Heat::prepare(world).await;
            heat.create(group(3, "good", rolling(1))).await;
            heat.expect("CREATE_COMPLETE").await;
            heat.update(group(3, "good2", rolling(1))).await;
            let rollout = heat.rollout().await;
            world.wait_until("a rebuild", async || boots(world)[2] == 2).await;
            world.post(&format!("{rollout}/pause"), json!({})).await;
            world
                .wait_until("the pause", async || world.get(&rollout).await.1["counts"]["running"] == 0)
                .await;
            assert_eq!(world.get(&rollout).await.1["machines"][0]["resource"], "web/0");
            if ending != "delete" {
                world.post(&format!("{rollout}/{ending}"), json!({})).await;
                heat.busiest_until(if ending == "resume" { "UPDATE_COMPLETE" } else { "UPDATE_FAILED" })
                    .await;
            }
            heat.delete().await;
            assert_eq!(
                (boots(world).iter().sum::<u64>(), world.get(&rollout).await.0),
                (most_boots, 404),
                "{ending}"
            );
            heat.assert_nothing_is_left().await;
        });
    }
}

/// Returns how many commits it took.
fn update(crash: Option<(usize, Mishap)>) -> usize {
    brisk(1, 3).run(async |world| {
        let heat = Heat::prepare_fake(world).await;
        heat.create(group(3, "good", rolling(2))).await;
        heat.expect("CREATE_COMPLETE").await;
        let before = world.store.commits.passed();
        crash.into_iter().for_each(|(at, mishap)| world.store.commits.add(at, mishap));
        heat.update(group(3, "good2", rolling(2))).await;
        assert!(heat.busiest_until("UPDATE_COMPLETE").await <= 2, "{crash:?}");
        assert!(world.list("/fleet/v1/instances").await.iter().all(|it| it["image"] == "good2"), "{crash:?}");
        world.store.commits.passed() - before
    })
}

#[test]
fn no_crash_stops_a_rolling_update() {
    let mishaps = [Mishap::CrashBefore, Mishap::CrashAfter].into_iter().cycle();
    (0..update(None)).zip(mishaps).for_each(|crash| _ = update(Some(crash)));
}

#[test]
fn the_rolling_update_that_format_6_stored_goes_on() {
    let records = fixture::<String>("format-6/rolling.json");
    for shape in [r#""gates":[{"#, r#""change":{"stack":"#, r#""kind":"server_group""#, r#""zone":"a""#] {
        assert!(
            records.values().any(|value| value.starts_with(r#"{"format":6,"#) && value.contains(shape)),
            "{shape}"
        );
    }
    without_leases(records).run(async |world| {
        Heat(world).busiest_until("UPDATE_COMPLETE").await;
        assert_eq!(
            world.list("/fleet/v1/instances").await.iter().filter(|it| it["image"] == "good2").count(),
            3
        );
        assert_eq!(world.delete(STACK).await.0, 204);
    });
}

//! A rescue ends well wherever its conductor dies.

use ironlease_chaos_tests::simulation::{Mishap, Scenario};
use serde_json::json;

use crate::support::*;

/// Returns how many commits it took.
fn rescue(crash_at: Option<usize>) -> usize {
    Scenario { conductors: 3, ..with_agent(1) }.run(async |world| {
        world.enrol_with(|_| json!({"rescue_interface": "agent"})).await;
        set(world, 0, "/instance_info/image_source", world.image("good.img").into()).await;
        world.provision(0, "deploy").await;
        world.with_firmware(world.settled()).await;
        let order = json!({"target": "rescue", "rescue_password": "hunter2"});
        assert_eq!(world.put("/v1/nodes/sim-0000/states/provision", order).await.0, 202);
        let before = world.store.commits.passed();
        crash_at.into_iter().for_each(|at| world.store.commits.add(at, Mishap::CrashBefore));
        let node = world.with_firmware(world.settled()).await.remove(0);
        assert_eq!(node["provision_state"], "rescue", "{crash_at:?}: {node}");
        world.store.commits.passed() - before
    })
}

#[test]
fn a_crash_before_any_commit_fails_no_rescue() {
    (0..rescue(None)).for_each(|at| _ = rescue(Some(at)));
}

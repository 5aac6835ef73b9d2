//! Under a network service a machine is on the right network at each start, and leaves nothing there.

use std::sync::atomic::Ordering;

use ironlease_chaos_tests::simulation::{Mishap, Scenario, Simulation};
use ironlease_sim::MachineFault;
use serde_json::{Value, json};

use crate::support::*;

const NODE: &str = "/v1/nodes/sim-0000";
const VIF: &str = "tenants-port";

pub fn with_switches() -> Scenario {
    let mut scenario = Scenario { conductors: 3, ..with_agent(1) };
    (scenario.policy.provisioning.has_fabric, scenario.policy.provisioning.leases_to_tenant) = (true, true);
    scenario
}

/// As Nova leaves a node before it deploys.
async fn prepare(world: &Simulation) {
    world.enrol_with(|_| json!({"network_interface": "neutron"})).await;
    let port = json!({"node_uuid": world.node(0).await["uuid"], "address": world.sim.machine(0).mac_address});
    assert_eq!(world.post("/v1/ports", port).await.0, 201);
    assert_eq!(world.post(&format!("{NODE}/vifs"), json!({"id": VIF})).await.0, 204);
    set(world, 0, "/automated_clean", true.into()).await;
    set(world, 0, "/instance_info", json!({"image_source": world.image("good.img"), "project_id": "blue"}))
        .await;
}

/// A request that is repeated because its conductor has died may be refused as done.
async fn order(world: &Simulation, verb: &str) {
    world.put(&format!("{NODE}/states/provision"), json!({"target": verb})).await;
}

/// Returns what the machine was connected to at each start, until it rests in that state.
async fn starts_until(world: &Simulation, state: &str) -> Vec<String> {
    let (mut boots, mut networks) = (world.sim.machine(0).boots, Vec::new());
    let watch = async {
        loop {
            tokio::time::sleep(MINUTE / 600).await;
            if std::mem::replace(&mut boots, world.sim.machine(0).boots) != boots {
                networks.push(world.switches.connected().join("+"));
            }
        }
    };
    tokio::select! {
        nodes = world.with_firmware(world.settled()) => assert_eq!(nodes[0]["provision_state"], state, "{}", nodes[0]),
        () = watch => {}
    }
    networks.dedup();
    networks
}

pub async fn assert_leaves_nothing(world: &Simulation) {
    world.wait_until("the last port to go", async || world.switches.connected().is_empty()).await;
    let node = world.get(NODE).await.1;
    assert_eq!((text(&node["provision_state"]), &node["lessee"]), ("available", &Value::Null));
    assert_eq!(host_tickets(world).await, [Value::Null; 0]);
}

/// Returns how many commits it took.
fn tenancy(crash: Option<(usize, Mishap)>) -> usize {
    with_switches().run(async |world| {
        prepare(world).await;
        let before = world.store.commits.passed();
        crash.into_iter().for_each(|(at, mishap)| world.store.commits.add(at, mishap));
        order(world, "deploy").await;
        assert_eq!(starts_until(world, "active").await, ["provisioning", VIF], "{crash:?}");
        assert_eq!(world.get(NODE).await.1["lessee"], "blue");
        order(world, "undeploy").await;
        assert_eq!(starts_until(world, "available").await, ["cleaning"], "{crash:?}");
        assert_leaves_nothing(world).await;
        world.store.commits.passed() - before
    })
}

#[test]
fn no_crash_starts_a_machine_on_the_wrong_network_or_leaves_a_port() {
    let mishaps = [Mishap::CrashBefore, Mishap::CrashAfter].into_iter().cycle();
    (0..tenancy(None)).zip(mishaps).for_each(|crash| _ = tenancy(Some(crash)));
}

#[test]
fn an_undeploy_is_taken_at_any_moment_of_a_deploy() {
    for commits in 0.. {
        let was_deploying = with_switches().run(async |world| {
            prepare(world).await;
            let before = world.store.commits.passed();
            order(world, "deploy").await;
            let is_active = async || world.get(NODE).await.1["provision_state"] == "active";
            let is_time = async || world.store.commits.passed() > before + commits || is_active().await;
            world.with_firmware(world.wait_until("the moment", is_time)).await;
            let was_deploying = !is_active().await;
            world.provision(0, "undeploy").await;
            world.with_firmware(world.settled()).await;
            assert_leaves_nothing(world).await;
            was_deploying
        });
        if !was_deploying {
            return assert!(commits > 10);
        }
    }
}

#[test]
fn an_outage_of_the_service_blames_no_host_and_is_caught_up_with() {
    with_switches().run(async |world| {
        prepare(world).await;
        world.switches.is_down.store(true, Ordering::Relaxed);
        order(world, "deploy").await;
        assert_eq!(starts_until(world, "deploy failed").await, [""; 0]);
        let hint = &world.node(0).await["hint"];
        assert_eq!((text(&hint["fault"]), text(&hint["code"])), ("service", "network_service_failed"));
        order(world, "undeploy").await;
        starts_until(world, "clean failed").await;

        world.switches.is_down.store(false, Ordering::Relaxed);
        let is_clean = async || world.node(0).await["provision_state"] == "available";
        world.with_firmware(world.wait_until("the cleaning", is_clean)).await;
        assert_leaves_nothing(world).await;
    });
}

#[test]
fn a_tenant_keeps_its_network_through_a_failed_rescue() {
    with_switches().run(async |world| {
        prepare(world).await;
        set(world, 0, "/rescue_interface", "agent".into()).await;
        order(world, "deploy").await;
        starts_until(world, "active").await;
        world.sim.set_faults(0, &[MachineFault::SilentBoot]);
        world
            .put(&format!("{NODE}/states/provision"), json!({"target": "rescue", "rescue_password": "x"}))
            .await;
        assert_eq!(starts_until(world, "rescue failed").await, ["rescuing"]);
        world.wait_until("the tenant's port", async || world.switches.connected() == [VIF]).await;
    });
}

#[test]
fn an_adoption_that_fails_tells_the_service_nothing() {
    with_switches().run(async |world| {
        prepare(world).await;
        order(world, "manage").await;
        world.sim.set_faults(0, &[MachineFault::RefusesLogin]);
        world.switches.is_down.store(true, Ordering::Relaxed);
        order(world, "adopt").await;
        starts_until(world, "adopt failed").await;
        assert!(world.store.contents().values().all(|record| !record.contains(r#""wiring":{"#)));
    });
}

#[test]
fn a_port_can_be_edited_while_its_node_waits_for_the_agent() {
    with_switches().run(async |world| {
        prepare(world).await;
        order(world, "deploy").await;
        world
            .wait_until("the wait", async || world.node(0).await["provision_state"] == "wait call-back")
            .await;
        let port = format!("/v1/ports/{}", text(&world.list("/v1/ports").await[0]["uuid"]));
        assert_eq!(world.patch(&port, json!([{"op": "add", "path": "/extra/row", "value": 1}])).await.0, 200);
        let cable = json!([{"op": "add", "path": "/physical_network", "value": "other"}]);
        assert_eq!((world.patch(&port, cable).await.0, world.delete(&port).await.0), (409, 409));
        assert_eq!(world.with_firmware(world.settled()).await[0]["provision_state"], "active");
    });
}

#[test]
fn a_tenant_whose_rebuild_has_failed_gets_its_network_back_and_can_be_rescued() {
    with_switches().run(async |world| {
        prepare(world).await;
        set(world, 0, "/rescue_interface", "agent".into()).await;
        order(world, "deploy").await;
        starts_until(world, "active").await;
        world.sim.set_faults(0, &[MachineFault::SilentBoot]);
        order(world, "rebuild").await;
        assert_eq!(starts_until(world, "deploy failed").await, ["provisioning"]);
        world.wait_until("the tenant's port", async || world.switches.connected() == [VIF]).await;

        world.sim.set_faults(0, &[]);
        world.delete(&format!("{NODE}/maintenance")).await;
        world
            .put(&format!("{NODE}/states/provision"), json!({"target": "rescue", "rescue_password": "x"}))
            .await;
        starts_until(world, "rescue").await;
    });
}

#[test]
fn a_vif_that_a_tenant_runs_on_is_given_to_no_other_node() {
    with_switches().run(async |world| {
        prepare(world).await;
        order(world, "deploy").await;
        starts_until(world, "active").await;
        let other = world.post("/v1/nodes", json!({"name": "other", "driver": "fake-hardware"})).await.1;
        world.post("/v1/ports", json!({"node_uuid": other["uuid"], "address": "52:54:00:00:00:99"})).await;
        let attach = async || world.post("/v1/nodes/other/vifs", json!({"id": VIF})).await.0;
        assert_eq!(attach().await, 409);
        order(world, "undeploy").await;
        assert_eq!(attach().await, 204);
    });
}

#[test]
fn the_conductors_own_boot_check_passes_over_a_packed_config_drive() {
    let mut scenario = with_switches();
    scenario.policy.provisioning.boot_check = ironlease_types::BootCheck::PhoneHome;
    scenario.run(async |world| {
        prepare(world).await;
        let body = json!({"target": "deploy", "configdrive": world.image("good.iso")});
        assert_eq!(world.put(&format!("{NODE}/states/provision"), body).await.0, 202);
        starts_until(world, "active").await;
    });
}

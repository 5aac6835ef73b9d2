//! Instances and stacks on a network service's network.

use std::sync::atomic::Ordering;

use ironlease_chaos_tests::simulation::Mishap;
use ironlease_sim::MachineFault;

use super::*;
use crate::support::{first_ticket, launch_with, resolve, set, text};

fn switched(machines: usize) -> Scenario {
    let mut scenario = brisk(1, machines);
    (scenario.policy.provisioning.has_fabric, scenario.timeouts.boot) = (true, Duration::from_secs(3));
    scenario
}

async fn prepare(world: &Simulation) -> Heat<'_> {
    let heat = Heat::prepare(world).await;
    for index in 0..world.sim.machine_count() {
        set(world, index, "/network_interface", "neutron".into()).await;
        let cable = json!({"switch_id": "02:00:00:00:00:01", "port_id": format!("eth{index}")});
        let (node, address) = (world.node(index).await["uuid"].take(), world.sim.machine(index).mac_address);
        let port = json!({"node_uuid": node, "address": address, "local_link_connection": cable});
        assert_eq!(world.post("/v1/ports", port).await.0, 201);
    }
    assert_eq!(world.post("/fleet/v1/networks", json!({"name": "vlan"})).await.1["in_cloud"], true);
    heat
}

/// Each port's address, and the UUID of the node that has it.
fn ports(world: &Simulation) -> Value {
    let mut ports = world.switches.ordered();
    ports.sort();
    json!(ports)
}

fn with_port(user_data: &str, image: &str) -> Value {
    let networks = json!([{"port": {"get_resource": "port"}}]);
    of(json!({
        "port": {"type": "OS::Neutron::Port", "properties": {"network": "vlan"}},
        "web": server(json!({"image": image, "networks": networks, "user_data": user_data})),
        "db": server(json!({"networks": [{"network": "vlan", "fixed_ip": "10.9.0.7"}]})),
    }))
}

async fn assert_connected(heat: &Heat<'_>) {
    let (web, db) = (heat.instance_of("web").await, heat.instance_of("db").await);
    assert_eq!(web["network_data"]["networks"][0]["ip_address"], "10.9.0.2");
    let wanted = json!([["10.9.0.2", web["node"]], ["10.9.0.7", db["node"]]]);
    heat.0.wait_until("each server to have its port", async || ports(heat.0) == wanted).await;
}

/// Returns how many commits it took.
fn life(crash: Option<(usize, Mishap)>) -> usize {
    switched(2).run(async |world| {
        let heat = prepare(world).await;
        let before = world.store.commits.passed();
        crash.into_iter().for_each(|(at, mishap)| world.store.commits.add(at, mishap));
        let mut body = with_port("", "good");
        body["stack_name"] = "app".into();
        world.post("/heat/v1/tenant/stacks", body).await;
        heat.expect("CREATE_COMPLETE").await;
        assert_connected(&heat).await;
        heat.delete().await;
        assert_eq!(ports(world), json!([]), "{crash:?}");
        assert_eq!(world.list("/fleet/v1/vifs").await, [Value::Null; 0]);
        world.store.commits.passed() - before
    })
}

#[test]
fn no_crash_leaves_a_port_or_makes_a_second() {
    let mishaps = [Mishap::CrashBefore, Mishap::CrashAfter].into_iter().cycle();
    (0..life(None)).zip(mishaps).for_each(|crash| _ = life(Some(crash)));
}

#[test]
fn a_port_follows_a_replacement_and_comes_back_from_one_that_fails() {
    for is_off in [false, true] {
        switched(3).run(async |world| {
            let heat = prepare(world).await;
            heat.create(with_port("", "good")).await;
            heat.expect("CREATE_COMPLETE").await;
            let first = heat.machine_of("web").await;
            heat.update(with_port("second", "good")).await;
            heat.expect("UPDATE_COMPLETE").await;
            assert_connected(&heat).await;

            let second = heat.machine_of("web").await;
            assert_ne!(second, first);
            if is_off {
                let power = format!("/v1/nodes/{}/states/power", world.name(second));
                world.put(&power, json!({"target": "power off"})).await;
            }
            world.settled().await;
            world.sim.set_faults(first, &[MachineFault::WillNotPowerOn]);
            heat.update(with_port("third", "good")).await;
            heat.expect("UPDATE_FAILED").await;
            world.settled().await;
            let wanted = json!(["10.9.0.2", world.node(second).await["uuid"]]);
            world.wait_until("the port to come back", async || ports(world)[0] == wanted).await;
        });
    }
}

#[test]
fn an_address_that_a_machine_may_still_use_keeps_its_port() {
    switched(2).run(async |world| {
        prepare(world).await;
        let fields = json!({"networks": ["vlan"]});
        let instance = launch_with(world, "first", "good.iso", fields.clone()).await.1;
        let index = world.sim.index_of(text(&instance["node_name"])).unwrap();
        world.sim.set_faults(index, &[MachineFault::RefusesLogin]);
        assert_eq!(world.delete("/fleet/v1/instances/first?wait=true").await.0, 204);
        let second = launch_with(world, "second", "good.iso", fields).await.1;
        assert_eq!(second["addresses"], json!(["10.9.0.3"]));
        assert_eq!(ports(world), json!([["10.9.0.2", null], ["10.9.0.3", second["node"]]]));

        world.sim.set_faults(index, &[]);
        assert_eq!(resolve(world, &first_ticket(world).await, json!({})).await.0, 200);
        world
            .wait_until("its port to go", async || ports(world) == json!([["10.9.0.3", second["node"]]]))
            .await;
    });
}

#[test]
fn a_further_attempt_gets_a_port_of_its_own_if_the_first_machine_may_be_running() {
    switched(2).run(async |world| {
        prepare(world).await;
        let faults = [MachineFault::SilentBoot, MachineFault::WillNotPowerOff];
        (0..2).for_each(|index| world.sim.set_faults(index, &faults));
        let mend_the_other = async {
            let first =
                world.wait_for("a start", async || (0..2).find(|&it| world.sim.machine(it).boots > 0)).await;
            world.sim.set_faults(1 - first, &[]);
        };
        let ((_, instance), ()) = tokio::join!(
            launch_with(world, "web", "good.iso", json!({"networks": ["vlan"]})),
            mend_the_other
        );
        assert_eq!(instance["addresses"], json!(["10.9.0.3"]), "{instance}");
        assert_eq!(ports(world), json!([["10.9.0.2", null], ["10.9.0.3", instance["node"]]]));
    });
}

#[test]
fn an_outage_fails_a_build_as_the_services_and_holds_a_deletion_up() {
    switched(3).run(async |world| {
        let heat = prepare(world).await;
        heat.create(with_port("", "good")).await;
        heat.expect("CREATE_COMPLETE").await;
        world.switches.is_down.store(true, Ordering::Relaxed);
        let (status, problem) = launch_with(world, "late", "good.iso", json!({"networks": ["vlan"]})).await;
        assert_eq!((status, text(&problem["hint"]["code"])), (503, "network_service_failed"));
        assert_eq!(problem["attempts"], json!([]));

        world.delete(STACK).await;
        world.delete("/fleet/v1/instances/late").await;
        let says_why = |text: &Value| text.to_string().contains("the network service: It is down");
        let late = async || world.get("/fleet/v1/instances/late").await.1;
        world
            .wait_until("the stack", async || says_why(&heat.stack().await.unwrap()["stack_status_reason"]))
            .await;
        world.wait_until("the instance", async || says_why(&late().await["waiting_for"])).await;
        world.switches.is_down.store(false, Ordering::Relaxed);
        world.wait_until("the stack to be gone", async || heat.stack().await.is_none()).await;
        assert_eq!(ports(world), json!([]));
    });
}

#[test]
fn what_cannot_be_had_is_the_clients_fault_and_touches_no_machine() {
    switched(2).run(async |world| {
        let heat = prepare(world).await;
        set(world, 0, "/network_interface", "flat".into()).await;
        let taken = json!({"networks": [{"network": "vlan", "fixed_ip": "10.9.0.7"}]});
        assert_eq!(launch_with(world, "first", "good.iso", taken.clone()).await.1["node_name"], "sim-0001");
        for (name, fields, code) in [
            ("taken", taken, "network_unusable"),
            ("two-cables", json!({"networks": ["vlan", "vlan"]}), "no_matching_node"),
            ("no-switch", json!({"networks": ["vlan"], "candidate_nodes": ["sim-0000"]}), "no_matching_node"),
            (
                "no-cable",
                json!({"networks": ["private"], "candidate_nodes": ["sim-0001"]}),
                "no_matching_node",
            ),
        ] {
            let hint = launch_with(world, name, "good.iso", fields).await.1["hint"].take();
            assert_eq!((text(&hint["code"]), text(&hint["field"])), (code, "networks"), "{name}");
            world.delete(&format!("/fleet/v1/instances/{name}?wait=true")).await;
        }
        let properties = json!({"network": "vlan", "fixed_ips": [{"ip_address": "10.9.0.7"}]});
        heat.create(of(json!({"port": {"type": "OS::Neutron::Port", "properties": properties}}))).await;
        assert_eq!(heat.expect("CREATE_FAILED").await["hint"]["code"], "network_unusable");
        heat.delete().await;
        assert_eq!((world.sim.machine(0).boots, world.list("/fleet/v1/vifs").await.len()), (0, 1));
    });
}

#[test]
fn a_rebuild_onto_another_address_gives_the_old_port_up() {
    switched(1).run(async |world| {
        let heat = prepare(world).await;
        let at = |address: &str| {
            of(json!({"web": server(json!({"networks": [{"network": "vlan", "fixed_ip": address}]}))}))
        };
        heat.create(at("10.9.0.7")).await;
        heat.expect("CREATE_COMPLETE").await;
        let node = heat.instance_of("web").await["node"].take();
        heat.update(at("10.8.0.1")).await;
        heat.expect("UPDATE_FAILED").await;
        assert_eq!(ports(world), json!([["10.9.0.7", node]]));
        heat.update(at("10.9.0.8")).await;
        heat.expect("UPDATE_COMPLETE").await;
        world.wait_until("the old port to go", async || ports(world) == json!([["10.9.0.8", node]])).await;
    });
}

#[test]
fn a_rebuild_that_is_refused_before_its_machine_is_touched_leaves_the_old_port_connected() {
    switched(1).with_agent().run(async |world| {
        let heat = prepare(world).await;
        let at = |address: &str| {
            let networks = json!([{"network": "vlan", "fixed_ip": address}]);
            of(json!({"web": server(json!({"image": world.image("good.img"), "networks": networks}))}))
        };
        heat.create(at("10.9.0.7")).await;
        world.with_firmware(heat.expect("CREATE_COMPLETE")).await;
        set(world, 0, "/driver_info/deploy_iso", world.image("gone.iso").into()).await;
        heat.update(at("10.9.0.8")).await;
        assert_eq!(heat.expect("UPDATE_FAILED").await["hint"]["code"], "agent_image_missing");
        let is_wired = async || !world.store.contents().values().any(|it| it.contains(r#""is_done":false"#));
        world.wait_until("the rewiring", is_wired).await;
        assert_eq!(ports(world)[0], json!(["10.9.0.7", world.node(0).await["uuid"]]));
    });
}

#[test]
fn what_format_6_stored_is_read_and_its_orders_and_deletions_end() {
    let records = crate::formats::fixture::<String>("format-6/records.json");
    for shape in
        [r#""in_fabric":{"#, r#""ordered":["#, r#""made":""#, r#""subject":{"vif""#, "network_unusable"]
    {
        let mut having = records.values().filter(|value| value.contains(shape));
        assert!(having.any(|value| value.starts_with(r#"{"format":6,"#)), "{shape}");
    }
    Scenario { stored: crate::formats::without_leases(records).stored, ..switched(2) }.run(async |world| {
        let heat = Heat(world);
        heat.expect("CREATE_COMPLETE").await;
        assert_connected(&heat).await;
        world
            .wait_until("the deletion", async || world.get("/fleet/v1/instances/going").await.0 == 404)
            .await;
        assert_eq!(world.get("/fleet/v1/instances/taken").await.1["hint"]["code"], "network_unusable");
    });
}

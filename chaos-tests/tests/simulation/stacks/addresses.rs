//! An address is free only once the machine that used it is known to have stopped.

use ironlease_chaos_tests::simulation::{Reply, SIM_URL, Simulation};
use ironlease_sim::MachineFault::{Dead, StallsBoot};
use ironlease_types::hardware::Power;
use serde_json::{Value, json};

use super::{Heat, brisk, of, server};
use crate::support::{open_tickets, resolve, text};

const ADDRESS: &str = "10.0.0.7";

fn at(address: &str) -> Value {
    json!([{"network": "private", "fixed_ip": address}])
}

fn on_port(port: Value, mut properties: Value) -> Value {
    properties["networks"] = json!([{"port": {"get_resource": "port"}}]);
    of(json!({"port": {"type": "OS::Neutron::Port", "properties": port}, "web": server(properties)}))
}

fn port_at(address: &str) -> Value {
    json!({"network": "private", "fixed_ips": [{"ip_address": address}]})
}

async fn launch_at(world: &Simulation, name: &str, address: &str) -> Reply {
    world
        .post(
            "/fleet/v1/instances?wait=true",
            json!({"name": name, "image": "good", "networks": at(address)}),
        )
        .await
}

async fn repair(world: &Simulation, machine: usize) {
    world.sim.set_faults(machine, &[]);
    assert_eq!(resolve(world, &open_tickets(world).await[0], json!({})).await.0, 200);
}

fn powered(world: &Simulation) -> Vec<usize> {
    (0..world.sim.machine_count()).filter(|&index| world.sim.machine(index).power == Power::On).collect()
}

#[test]
fn an_update_that_fails_at_its_image_check_frees_no_address() {
    let own = |image, networks| of(json!({"web": server(json!({"image": image, "networks": networks}))}));
    let ported = |image, address| on_port(port_at(address), json!({"image": image}));
    let changes: [&dyn Fn(&'static str) -> Value; 3] =
        [&|image| own(image, at("10.0.0.8")), &|image| own(image, json!([{"network": "other"}])), &|image| {
            ported(image, "10.0.0.8")
        }];
    for (first, change) in
        [own("good", at(ADDRESS)), own("good", at(ADDRESS)), ported("good", ADDRESS)].into_iter().zip(changes)
    {
        brisk(1, 2).run(async |world| {
            let heat = Heat::prepare(world).await;
            world.post("/fleet/v1/networks", json!({"name": "other", "cidr": "10.1.0.0/24"})).await;
            heat.create(first).await;
            heat.expect("CREATE_COMPLETE").await;
            heat.update(change("page")).await;
            heat.expect("UPDATE_FAILED").await;
            assert_eq!(launch_at(world, "second", ADDRESS).await.0, 409);
            assert_eq!(heat.instance_of("web").await["addresses"], json!([ADDRESS]));

            heat.update(change("good2")).await;
            heat.expect("UPDATE_COMPLETE").await;
            assert_eq!(launch_at(world, "second", ADDRESS).await.0, 201);
            world.delete("/fleet/v1/instances/second?wait=true").await;
            heat.delete().await;
            heat.assert_nothing_is_left().await;
        });
    }
}

#[test]
fn the_address_of_a_machine_that_cannot_be_shut_down_waits_for_its_repair() {
    for is_stack in [false, true] {
        brisk(1, 2).run(async |world| {
            let heat = Heat::prepare(world).await;
            if is_stack {
                heat.create(on_port(port_at(ADDRESS), json!({}))).await;
                heat.expect("CREATE_COMPLETE").await;
            } else {
                launch_at(world, "first", ADDRESS).await;
            }
            let machine = powered(world)[0];
            world.sim.set_faults(machine, &[Dead]);
            if is_stack {
                heat.delete().await;
            } else {
                assert_eq!(world.delete("/fleet/v1/instances/first?wait=true").await.0, 204);
            }
            let (status, problem) = launch_at(world, "second", ADDRESS).await;
            assert!(status == 409 && problem.to_string().contains("may still be using"), "{problem}");
            assert_eq!(heat.audit().await["leaks"], json!([]));

            repair(world, machine).await;
            assert_eq!(world.list("/fleet/v1/vifs").await, [Value::Null; 0]);
            assert_eq!(launch_at(world, "second", ADDRESS).await.0, 201);
        });
    }
}

#[test]
fn no_second_attempt_takes_the_address_of_a_machine_that_may_have_booted() {
    for (networks, status, running) in [(at(ADDRESS), 502, 1), (json!(["private"]), 201, 2)] {
        brisk(1, 2).run(async |world| {
            Heat::prepare(world).await;
            (0..2).for_each(|index| world.sim.set_faults(index, &[StallsBoot]));
            let drop_out = async {
                let machine = world.wait_for("a boot", async || powered(world).pop()).await;
                world.sim.set_faults(machine, &[Dead]);
                world.sim.set_faults(1 - machine, &[]);
                world.get("/fleet/v1/instances/web").await.1["addresses"][0].take()
            };
            let request = json!({"name": "web", "image": "good", "networks": networks});
            let (answer, first) =
                tokio::join!(biased; world.post("/fleet/v1/instances?wait=true", request), drop_out);
            assert_eq!((answer.0, powered(world).len()), (status, running), "{answer:?}");
            assert_ne!(answer.1["addresses"][0], first);
            assert_eq!(launch_at(world, "second", text(&first)).await.0, 409);
        });
    }
}

#[test]
fn a_replacement_starts_only_when_the_old_server_is_off_and_a_failed_one_brings_that_back() {
    brisk(1, 2).run(async |world| {
        let heat = Heat::prepare(world).await;
        let with = |user_data| on_port(port_at(ADDRESS), json!({"user_data": user_data}));
        heat.create(with("one")).await;
        heat.expect("CREATE_COMPLETE").await;
        let old = heat.machine_of("web").await;
        world.sim.set_faults(1 - old, &[StallsBoot]);
        heat.update(with("two")).await;
        world.wait_until("the replacement to boot", async || powered(world).contains(&(1 - old))).await;
        assert_eq!(powered(world), [1 - old]);

        world.provision(1 - old, "abort").await;
        heat.expect("UPDATE_FAILED").await;
        world.wait_until("the old server", async || heat.instance_of("web").await["state"] == "active").await;
        assert_eq!(powered(world), [old]);

        world.sim.set_faults(1 - old, &[]);
        world.settled().await;
        world.sim.set_faults(old, &[Dead]);
        heat.update(with("two")).await;
        let stack = heat.expect("UPDATE_FAILED").await;
        assert!(text(&stack["stack_status_reason"]).contains("may still be using"), "{stack}");
        assert_eq!((powered(world), &heat.instance_of("web").await["state"]), (vec![old], &json!("active")));
    });
}

async fn discard(world: &Simulation, kind: &str, uuid: &Value) -> Reply {
    world.store.damage(&format!("live/{kind}/{}", text(uuid))).await;
    let is_noticed = async || world.get("/fleet/v1/audit").await.1["unreadable"].is_array();
    world.wait_until("the damage to be noticed", is_noticed).await;
    world.delete(&format!("/fleet/v1/audit/unreadable/{kind}/{}", text(uuid))).await
}

#[test]
fn a_discarded_node_keeps_its_machines_address() {
    for is_enrolled_again in [false, true] {
        brisk(1, 2).run(async |world| {
            Heat::prepare(world).await;
            let (_, first) = launch_at(world, "first", ADDRESS).await;
            let index = powered(world)[0];
            assert_eq!(discard(world, "node", &first["node"]).await.0, 204);
            if is_enrolled_again {
                let info = world.sim.driver_info(SIM_URL, index);
                let node = json!({"uuid": first["node"], "name": world.name(index), "driver": "redfish", "driver_info": info});
                assert_eq!(world.post("/v1/nodes", node).await.0, 201);
                for verb in ["manage", "adopt"] {
                    world.provision(index, verb).await;
                    world.settled().await;
                }
            }
            assert_eq!(world.delete("/fleet/v1/instances/first?wait=true").await.0, 204);
            let (status, refusal) = launch_at(world, "second", ADDRESS).await;
            assert_eq!((status, powered(world)), (409, vec![index]), "{refusal}");
        });
    }
}

#[test]
fn a_port_is_not_discarded_while_a_machine_has_its_address() {
    brisk(1, 1).run(async |world| {
        Heat::prepare(world).await;
        launch_at(world, "first", ADDRESS).await;
        let port = world.list("/fleet/v1/vifs").await[0]["uuid"].take();
        let (status, refusal) = discard(world, "vif", &port).await;
        assert_eq!(status, 409, "{refusal}");
        world.provision(0, "undeploy").await;
        world.settled().await;
        assert_eq!(discard(world, "vif", &port).await.0, 204);
    });
}

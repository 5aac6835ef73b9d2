//! What an operator asks of a driver takes effect, or is refused.

use ironlease_chaos_tests::simulation::{SIM_URL, Scenario, Simulation};
use ironlease_sim::Sim;
use ironlease_types::hardware::BootDevice;
use serde_json::{Value, json};

use crate::support::*;

const NODE: &str = "/v1/nodes/sim-0000";

async fn set(world: &Simulation, path: &str, value: Value) {
    let (status, body) = world.patch(NODE, json!([{"op": "add", "path": path, "value": value}])).await;
    assert_eq!(status, 200, "{body}");
}

/// Returns the node afterwards.
async fn run_raid_step(world: &Simulation, step: &str, args: Value) -> Value {
    let order =
        json!({"target": "clean", "clean_steps": [{"interface": "raid", "step": step, "args": args}]});
    let (status, body) = world.put(&format!("{NODE}/states/provision"), order).await;
    assert_eq!(status, 202, "{body}");
    let ended = world.settled().await.remove(0);
    assert_eq!(ended["provision_state"], "manageable", "{ended}");
    world.get(NODE).await.1
}

#[test]
fn the_root_volume_is_the_root_device_while_it_exists_if_the_bmc_identifies_it() {
    for identifies_volumes in [true, false] {
        let mut scenario = Scenario { conductors: 1, ..quick(1, 1) };
        scenario.sim.identifies_volumes = identifies_volumes;
        scenario.run(async |world| {
            let info = world.sim.driver_info(SIM_URL, 0);
            world
                .post("/v1/nodes", json!({"name": "sim-0000", "driver": "redfish", "driver_info": info}))
                .await;
            world.provision(0, "manage").await;
            world.settled().await;
            let own = json!({"name": "/dev/sdb"});
            set(world, "/properties/root_device", own.clone()).await;

            let root = json!({"raid_level": "1", "size_gb": 100, "is_root_volume": true});
            let disks = json!([{"raid_level": "5", "size_gb": 10}, root]);
            let args = json!({"raid_config": {"logical_disks": disks}, "create_nonroot_volumes": true});
            let made = run_raid_step(world, "apply_configuration", args).await;
            let left = run_raid_step(world, "delete_configuration", json!({})).await;

            let wwn = json!({"wwn_with_extension": "0x600508b1001c4d410000000000000001"});
            let expected = if identifies_volumes { [&wwn, &Value::Null] } else { [&own, &own] };
            assert_eq!([&made, &left].map(|node| &node["properties"]["root_device"]), expected);
        });
    }
}

#[test]
fn force_persistent_boot_device_decides_whether_a_boot_device_stays() {
    for (value, stays) in [("Default", Some(BootDevice::Cdrom)), ("Never", None)] {
        Scenario { conductors: 1, ..quick(1, 1) }.run(async |world| {
            world.enrol().await;
            set(world, "/driver_info/force_persistent_boot_device", value.into()).await;
            world.deploy(0, "good.iso").await;
            assert_eq!(world.settled().await[0]["provision_state"], "active");
            assert_eq!(world.sim.machine(0).boot_device, stays, "{value}");
        });
    }
}

#[test]
fn a_key_that_nothing_would_follow_fails_validation() {
    Scenario { conductors: 1, ..quick(1, 1) }.run(async |world| {
        let (ipmi, redfish) = (Sim::ipmi_driver_info("sim-0000", 623), world.sim.driver_info(SIM_URL, 0));
        for (driver, info, interface, key, harmless, refused) in [
            ("ipmi", &ipmi, "power", "ipmi_force_boot_device", json!("True"), json!("Alwys")),
            ("redfish", &redfish, "boot", "force_persistent_boot_device", json!("Always"), json!("Nevr")),
            ("redfish", &redfish, "power", "redfish_tls_minimum_version", json!(1.2), json!("1.3")),
            ("redfish", &redfish, "power", "redfish_tls_ciphers", json!(""), json!("AES256-GCM-SHA384")),
        ] {
            let image = json!({"boot_iso": world.image("good.iso"), "image_source": world.image("good.img")});
            let node =
                json!({"name": "sim-0000", "driver": driver, "driver_info": info, "instance_info": image});
            let (status, body) = world.post("/v1/nodes", node).await;
            assert_eq!(status, 201, "{body}");
            for (value, is_valid) in [(harmless, true), (refused, false)] {
                set(world, &format!("/driver_info/{key}"), value).await;
                let result = world.get(&format!("{NODE}/validate")).await.1[interface].take();
                assert!(
                    result["result"] == is_valid && is_valid != result.to_string().contains(key),
                    "{key}: {result}"
                );
            }
            assert_eq!(world.delete(NODE).await.0, 204);
        }
    });
}

#[test]
fn a_fake_node_keeps_bios_settings_and_is_provided_in_maintenance() {
    quick(1, 1).run(async |world| {
        world.enrol_as(|_| "fake-hardware").await;
        world.provision(0, "manage").await;
        let settings = json!({"settings": [{"name": "Cores", "value": 4}, {"name": "Mode", "value": "fast"}]});
        for (step, args, kept) in [
            ("apply_configuration", settings, json!([["Cores", "4"], ["Mode", "fast"]])),
            ("factory_reset", json!({}), json!([])),
        ] {
            let body = json!({"target": "clean", "clean_steps": [{"interface": "bios", "step": step, "args": args}]});
            assert_eq!(world.put("/v1/nodes/sim-0000/states/provision", body).await.0, 202);
            world.settled().await;
            let listed = world.get("/v1/nodes/sim-0000/bios").await.1;
            let rows = listed["bios"].as_array().unwrap().iter().map(|it| json!([it["name"], it["value"]]));
            assert_eq!(Value::from_iter(rows), kept);
        }
        world.put("/v1/nodes/sim-0000/maintenance", json!({})).await;
        world.provision(0, "provide").await;
        assert_eq!(world.settled().await[0]["provision_state"], "available");
    });
}

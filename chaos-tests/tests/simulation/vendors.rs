//! Whole operations on machines with a maker's quirks.

use ironlease_chaos_tests::simulation::{Mishap, SIM_URL, Scenario, Simulation};
use ironlease_sim::MachineFault::{self, *};
use ironlease_sim::Sim;
use ironlease_types::hardware::{BootDevice, BootMode, Power};
use serde_json::{Value, json};

use crate::support::*;

const NODE: &str = "/v1/nodes/sim-0000";

/// Returns the node afterwards.
async fn ask(world: &Simulation, path: &str, body: Value) -> Value {
    let (status, answer) = world.put(&format!("{NODE}/{path}"), body).await;
    assert!(status < 300, "{answer}");
    world.settled().await.remove(0)
}

async fn assert_becomes(world: &Simulation, state: &str) {
    let node = world.settled().await.remove(0);
    assert_eq!(node["provision_state"], state, "{node}");
}

/// A request that is repeated because its conductor has died may be refused as done.
async fn order(world: &Simulation, verb: &str) {
    world.put(&format!("{NODE}/states/provision"), json!({"target": verb})).await;
}

async fn deploy_disk(world: &Simulation, mut info: Value) {
    info["image_source"] = world.image("good.img").into();
    assert_eq!(set(world, 0, "/instance_info", info).await.0, 200);
    order(world, "deploy").await;
}

#[test]
fn a_forgotten_boot_device_is_set_again_at_each_start_by_any_conductor() {
    for quirk in [OnceOnly, RefusesContinuous] {
        quick(1, 1).run(async |world| {
            world.sim.set_faults(0, &[quirk]);
            world.enrol().await;
            world.deploy(0, "good.iso").await;
            assert_becomes(world, "active").await;
            for (boots, doomed) in (2..).zip(&world.conductors()[1..]) {
                world.crash(doomed);
                ask(world, "states/power", json!({"target": "rebooting"})).await;
                let machine = world.sim.machine(0);
                assert_eq!((machine.boots, machine.booted_from), (boots, Some(BootDevice::Cdrom)), "{quirk}");
            }
            ask(world, "management/boot_device", json!({"boot_device": "pxe", "persistent": false})).await;
            for device in [Some(BootDevice::Pxe), None] {
                ask(world, "states/power", json!({"target": "rebooting"})).await;
                assert_eq!(world.sim.machine(0).booted_from, device, "{quirk}");
            }
        });
    }
}

#[test]
fn ipmi_force_boot_device_outlasts_a_bmc_that_forgets_and_the_properties_tell_the_mode() {
    quick(1, 1).run(async |world| {
        world.sim.set_faults(0, &[IpmiForgetsBootDevice, IpmiStaleBootFlags]);
        let mut info = Sim::ipmi_driver_info("sim-0000", 623);
        info.insert("ipmi_force_boot_device".into(), "True".into());
        let properties = json!({"capabilities": "boot_mode:bios"});
        world.enrol_with(|_| json!({"driver": "ipmi", "driver_info": info, "properties": properties})).await;
        assert_eq!(world.get(NODE).await.1["boot_mode"], Value::Null);
        for (persistent, second) in [(true, Some(BootDevice::Pxe)), (false, None)] {
            ask(world, "management/boot_device", json!({"boot_device": "pxe", "persistent": persistent}))
                .await;
            for device in [Some(BootDevice::Pxe), second] {
                ask(world, "states/power", json!({"target": "rebooting"})).await;
                let machine = world.sim.machine(0);
                assert_eq!((machine.booted_from, machine.boot_mode), (device, BootMode::Bios));
            }
        }
    });
}

/// A tenant with secure boot, and then one that boots by BIOS. Returns how many commits that took.
fn two_tenants_with_staged_settings(crash_at: Option<usize>) -> usize {
    Scenario { conductors: 3, ..with_agent(1) }.run(async |world| {
        let story = async {
            world.sim.set_faults(0, &[StagesSettings, PhysicalCd]);
            world.enrol_with(|_| json!({"deploy_interface": "direct"})).await;
            let before = world.store.commits.passed();
            crash_at.into_iter().for_each(|at| world.store.commits.add(at, Mishap::CrashAfter));
            for (capabilities, expected) in [
                (json!({"secure_boot": "true"}), (true, BootMode::Uefi)),
                (json!({"boot_mode": "bios"}), (false, BootMode::Bios)),
            ] {
                deploy_disk(world, json!({"capabilities": capabilities})).await;
                assert_becomes(world, "active").await;
                let machine = world.sim.machine(0);
                assert_eq!((machine.secure_boot, machine.boot_mode), expected);
                assert_eq!(
                    (machine.booted_from, &*world.system_on_disk(0)),
                    (Some(BootDevice::Disk), "good.img")
                );
                order(world, "undeploy").await;
                assert_becomes(world, "available").await;
                assert_eq!(
                    (world.sim.machine(0).power, world.sim.machine(0).secure_boot),
                    (Power::Off, false)
                );
            }
            world.store.commits.passed() - before
        };
        world.with_firmware(story).await
    })
}

#[test]
fn staged_settings_are_applied_by_a_start_wherever_the_owner_dies() {
    let commits = two_tenants_with_staged_settings(None);
    (1..commits).step_by(3).for_each(|at| _ = two_tenants_with_staged_settings(Some(at)));
}

#[test]
fn a_request_for_a_staged_setting_starts_only_a_machine_that_is_off_and_free() {
    quick(1, 1).run(async |world| {
        world.sim.set_faults(0, &[StagesSettings]);
        world.enrol().await;
        ask(world, "states/secure_boot", json!({"target": true})).await;
        let machine = world.sim.machine(0);
        assert_eq!((machine.secure_boot, machine.power, machine.boots), (true, Power::Off, 1));

        world.deploy(0, "good.iso").await;
        assert_becomes(world, "active").await;
        let node = ask(world, "states/secure_boot", json!({"target": false})).await;
        assert_eq!((text(&node["hint"]["code"]), &node["holds"]), ("restart_needed", &json!([])), "{node}");
        assert_eq!((world.sim.machine(0).boots, world.sim.machine(0).power), (2, Power::On));
    });
}

#[test]
fn a_machine_that_would_revert_its_uefi_entries_is_not_told_its_disk() {
    let rows: [(&[MachineFault], _); 2] = [(&[RevertsUefiEntries], None), (&[], Some(BootDevice::Disk))];
    for (quirks, device) in rows {
        with_agent(1).run(async |world| {
            let story = async {
                world.sim.set_faults(0, quirks);
                world.enrol_with(|_| json!({"deploy_interface": "direct", "boot_interface": "ipxe"})).await;
                deploy_disk(world, json!({})).await;
                assert_becomes(world, "active").await;
                assert_eq!(world.sim.machine(0).booted_from, device);
            };
            world.with_firmware(story).await;
        });
    }
}

#[test]
fn a_setting_that_still_waits_neither_undoes_nor_blocks_the_next_tenants() {
    let rows = [("boot_mode", json!("bios"), "uefi"), ("secure_boot", json!(true), "bios")];
    for (route, earlier, mode) in rows {
        quick(1, 1).run(async |world| {
            world.sim.set_faults(0, &[StagesSettings]);
            world.enrol().await;
            world.deploy(0, "good.iso").await;
            assert_becomes(world, "active").await;
            ask(world, &format!("states/{route}"), json!({"target": earlier})).await;
            order(world, "undeploy").await;
            assert_becomes(world, "available").await;

            set(world, 0, "/driver_info/force_persistent_boot_device", json!("Never")).await;
            set(world, 0, "/instance_info/capabilities", json!({"boot_mode": mode})).await;
            world.deploy(0, "good.iso").await;
            assert_becomes(world, "active").await;
            let machine = world.sim.machine(0);
            assert_eq!(
                (&*machine.boot_mode.to_string(), machine.booted_from),
                (mode, Some(BootDevice::Cdrom))
            );
        });
    }
}

#[test]
fn an_imported_node_keeps_the_boot_device_that_ironic_set_again() {
    for (key, name) in [("redfish_boot_device", "Cd"), ("persistent_boot_device", "cdrom")] {
        quick(1, 1).run(async |world| {
            let fields = json!({
                "uuid": "6173ecec-6ef5-11ee-834a-0a8fc3a58a71", "name": "sim-0000", "driver": "redfish",
                "driver_info": world.sim.driver_info(SIM_URL, 0), "driver_internal_info": {key: name},
                "provision_state": "active", "created_at": "2026-01-01T00:00:00Z",
            });
            let answer = world
                .post("/fleet/v1/imports", json!({"groups": [[{"kind": "node", "fields": fields}]]}))
                .await;
            let shown = world.get(&format!("{NODE}/management/boot_device")).await.1;
            assert_eq!(shown, json!({"boot_device": "cdrom", "persistent": true}), "{answer:?}");
        });
    }
}

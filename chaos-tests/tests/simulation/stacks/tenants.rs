//! An instance says what Ironic's verbs have made of its machine.

use std::time::Duration;

use ironlease_sim::MachineFault::{Dead, SilentBoot, WillNotPowerOn};
use ironlease_types::hardware::Power;
use serde_json::json;

use super::{Heat, brisk, of, server};
use crate::support::{open_tickets, resolve};

#[test]
fn a_rebuild_through_ironics_api_fails_or_succeeds_for_all_to_see() {
    let mut scenario = brisk(1, 1);
    scenario.timeouts.boot = Duration::from_secs(5);
    scenario.run(async |world| {
        let heat = Heat::prepare(world).await;
        heat.create(of(json!({"web": server(json!({}))}))).await;
        heat.expect("CREATE_COMPLETE").await;
        let rebuild = async |image| {
            let patch =
                json!([{"op": "add", "path": "/instance_info/boot_iso", "value": world.image(image)}]);
            assert_eq!(world.patch(&format!("/v1/nodes/{}", world.name(0)), patch).await.0, 200);
            world.provision(0, "rebuild").await;
            let (node, instance) = (world.settled().await.remove(0), heat.instance_of("web").await);
            json!([node["provision_state"], instance["state"], instance["image"], instance["hint"]["code"]])
        };
        // Clients that wait take `active` for success, whatever `last_error` says.
        assert_eq!(rebuild("page.iso").await, json!(["deploy failed", "active", "good", "image_invalid"]));
        assert_eq!((world.sim.machine(0).boots, world.sim.machine(0).os_running), (1, true));
        heat.snapshot().await;
        // It gets as far as for any active server that runs an ISO.
        assert_eq!(heat.expect("SNAPSHOT_FAILED").await["hint"]["code"], "capture_unsupported");

        let new = world.image("good2.iso");
        assert_eq!(rebuild("good2.iso").await, json!(["active", "active", new, null]));
        world.sim.set_faults(0, &[SilentBoot]);
        assert_eq!(rebuild("good2.iso").await, json!(["deploy failed", "error", new, "boot_silent"]));
        heat.update(of(json!({"web": server(json!({}))}))).await;
        heat.expect("UPDATE_FAILED").await;
    });
}

#[test]
fn a_server_that_a_reboot_left_off_is_in_error_until_it_has_been_started_again() {
    for (fault, step) in [(Dead, "power_off"), (Dead, "power_on"), (WillNotPowerOn, "power_on")] {
        let mut scenario = brisk(1, 1);
        (scenario.poll_interval, scenario.timeouts.power) = (Duration::from_secs(10), Duration::from_secs(5));
        scenario.run(async |world| {
            world.enrol().await;
            world.launch("web", "good.iso", &[]).await;
            let state = async || world.get("/fleet/v1/instances/web").await.1["state"].take();
            world.sim.set_faults(0, &[WillNotPowerOn]);
            world
                .put(&format!("/v1/nodes/{}/states/power", world.name(0)), json!({"target": "rebooting"}))
                .await;
            world.wait_until(step, async || world.node(0).await["step"] == step).await;
            world.sim.set_faults(0, &[fault]);
            world.settled().await;
            assert_eq!((state().await, open_tickets(world).await.len()), (json!("error"), 1), "{fault}");

            world.sim.set_faults(0, &[]);
            if fault != Dead {
                resolve(world, &open_tickets(world).await[0], json!({})).await;
            }
            world.wait_until("the server", async || state().await == "active").await;
            assert_eq!((world.sim.machine(0).power, open_tickets(world).await.len()), (Power::On, 0));
        });
    }
}

#[test]
fn a_reboot_that_fails_after_a_refused_rebuild_gets_its_ticket() {
    let mut scenario = brisk(1, 1);
    scenario.timeouts.power = Duration::from_secs(5);
    scenario.run(async |world| {
        world.enrol().await;
        world.launch("web", "good.iso", &[]).await;
        let node = format!("/v1/nodes/{}", world.name(0));
        let patch =
            json!([{"op": "add", "path": "/instance_info/boot_iso", "value": world.image("page.iso")}]);
        world.patch(&node, patch).await;
        world.provision(0, "rebuild").await;
        assert_eq!(world.settled().await[0]["provision_state"], "deploy failed");

        world.sim.set_faults(0, &[WillNotPowerOn]);
        world.put(&format!("{node}/states/power"), json!({"target": "rebooting"})).await;
        world.settled().await;
        assert_eq!(open_tickets(world).await.len(), 1);
    });
}

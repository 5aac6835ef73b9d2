//! Suspicions, and the quarantine cap, as time passes.

use futures_util::future::join_all;
use ironlease_chaos_tests::simulation::{Scenario, Simulation};
use ironlease_drivers::transport::TransportError;
use ironlease_sim::MachineFault::{Dead, RefusesMedia, SilentBoot, WillNotPowerOn};
use serde_json::{Value, json};

use crate::support::{
    MINUTE, first_ticket, hold_kinds, open_tickets, quick, resolve, text, until_all_are_free,
};

#[test]
fn a_suspicion_that_nothing_settles_expires_without_a_ticket() {
    quick(1, 1).run(async |world| {
        world.enrol().await;
        world.sim.set_faults(0, &[SilentBoot]);
        let (status, problem) = world.launch("web", "good.iso", &[]).await;
        assert_eq!((status, &problem["hint"]["certainty"]), (502, &json!("suspected")));
        assert_eq!(hold_kinds(world, 0).await, ["deploy_fault"]);

        let held_at = world.elapsed();
        until_all_are_free(world).await;
        assert_eq!((world.elapsed() - held_at + MINUTE / 2).as_secs() / 60, 120);
        assert_eq!(world.store.events("ticket.*"), []);
    });
}

#[test]
fn a_suspicion_is_confirmed_when_the_same_image_boots_elsewhere_and_not_by_another_image() {
    quick(1, 3).run(async |world| {
        world.enrol().await;
        world.sim.set_faults(0, &[SilentBoot]);
        assert_eq!(world.launch("first", "good.iso", &[0]).await.0, 502);
        assert_eq!(world.launch("other", "good-other.iso", &[1]).await.0, 201);
        tokio::time::sleep(MINUTE).await;
        assert_eq!(world.store.events("ticket.*"), []);

        assert_eq!(world.launch("same", "good.iso", &[2]).await.0, 201);
        let ticket = world.wait_for("the ticket", async || open_tickets(world).await.pop()).await;
        assert_eq!(ticket["hint"]["certainty"], "confirmed");
        let holds = world.node(0).await["holds"].take();
        assert_eq!((&holds[0]["ticket"], &holds[0]["expires"]), (&ticket["uuid"], &Value::Null));
    });
}

#[test]
fn a_crowd_with_an_image_that_never_boots_opens_no_ticket_and_frees_every_node() {
    quick(1, 12).run(async |world| {
        world.enrol().await;
        let launch = async |number| world.launch(&format!("web-{number}"), "never-boots.iso", &[]).await;
        for (status, problem) in join_all((0..4).map(launch)).await {
            assert_eq!((status, &problem["code"]), (422, &json!("image_never_boots")), "{problem}");
        }
        let blamed_at = world.elapsed();
        until_all_are_free(world).await;
        assert!(world.elapsed() - blamed_at < MINUTE, "the hosts were not cleared; their holds ran out");
        assert_eq!(world.store.events("ticket.*"), []);
    });
}

#[test]
fn an_image_that_never_boots_is_blamed_through_ironics_api_too() {
    quick(1, 3).run(async |world| {
        world.enrol().await;
        for (index, fault) in ["host", "host", "client"].into_iter().enumerate() {
            world.deploy(index, "never-boots.iso").await;
            assert_eq!(world.settled().await[index]["hint"]["fault"], fault);
        }
        tokio::time::sleep(MINUTE).await;
        assert_eq!(world.list("/v1/nodes?maintenance=true").await, [] as [Value; 0]);
    });
}

#[test]
fn a_boot_that_nobody_watched_convicts_a_bmc_that_refuses_the_image_but_no_silent_machine() {
    let after_unwatched_boot = async |world: &Simulation| {
        world.enrol().await;
        let blind = json!([{"op": "add", "path": "/driver_info/redfish_boot_progress", "value": false}]);
        world.patch("/v1/nodes/sim-0000", blind).await;
        assert_eq!(world.launch("unwatched", "never-boots.iso", &[0]).await.0, 201);
    };
    quick(1, 3).run(async |world| {
        after_unwatched_boot(world).await;
        assert_eq!(world.launch("watched", "never-boots.iso", &[1, 2]).await.1["code"], "image_never_boots");
        assert_eq!(world.store.events("ticket.*"), []);
    });
    quick(1, 2).run(async |world| {
        after_unwatched_boot(world).await;
        world.sim.set_faults(1, &[RefusesMedia]);
        assert_eq!(world.launch("refused", "never-boots.iso", &[1]).await.0, 502);
        assert_eq!(first_ticket(world).await["hint"]["code"], "media_refused");
    });
}

#[test]
fn a_mirror_that_no_bmc_can_reach_is_not_held_against_the_hosts() {
    quick(1, 4).run(async |world| {
        world.enrol().await;
        assert_eq!(world.launch("near", "good.iso", &[0]).await.0, 201);
        (1..4).for_each(|index| world.sim.set_faults(index, &[RefusesMedia]));
        let request = json!({"name": "far", "image": "http://mirror.test/images/good.iso"});
        let (status, problem) = world.post("/fleet/v1/instances?wait=true", request).await;
        assert_eq!(status, 422, "{problem}");
        assert_eq!(world.store.events("ticket.*"), []);
    });
}

#[test]
fn a_failed_lookup_of_the_image_server_is_told_from_a_name_that_does_not_exist() {
    quick(1, 1).run(async |world| {
        world.enrol().await;
        for (error, status, code) in [
            (TransportError::UnknownHost, 422, "image_host_unknown"),
            (TransportError::LookupFailed("no answer".into()), 503, "image_server_unreachable"),
        ] {
            world
                .network
                .intercept(move |request| request.uri().path().starts_with("/images").then(|| error.clone()));
            let (answered, problem) = world.launch(code, "good.iso", &[]).await;
            assert_eq!((answered, &problem["code"]), (status, &json!(code)));
        }
    });
}

fn with_room_for_one_hold(machines: usize) -> Scenario {
    let mut scenario = quick(1, machines);
    scenario.policy.min_nodes = 1;
    scenario
}

/// Machine 0 takes the only place, and machine 1 is spared.
async fn overflow_the_cap(world: &Simulation) {
    world.enrol().await;
    (0..2).for_each(|index| world.sim.set_faults(index, &[WillNotPowerOn]));
    assert_eq!(world.launch("held", "good.iso", &[0]).await.0, 502);
    let (status, problem) = world.launch("spared", "good.iso", &[1]).await;
    assert_eq!((status, &problem["code"]), (503, &json!("many_hosts_failing")));
    assert_eq!(hold_kinds(world, 1).await, [""; 0]);
}

#[test]
fn a_spared_node_cools_off_and_returns_when_it_is_well_again() {
    with_room_for_one_hold(2).run(async |world| {
        overflow_the_cap(world).await;
        let spared_at = world.elapsed();
        world.sim.set_faults(1, &[]);
        let (_, problem) = world.launch("too-soon", "good.iso", &[]).await;
        assert!(problem["detail"].to_string().contains("maintenance 1, cooling_off 1"), "{problem}");

        world.wait_until("its return", async || world.node(1).await["provision_state"] == "available").await;
        assert_eq!((world.elapsed() - spared_at).as_secs() / 60, 10);
        assert_eq!(world.launch("web", "good.iso", &[]).await.0, 201);
        assert!(open_tickets(world).await.iter().all(|ticket| ticket["node_name"] == "sim-0000"));
    });
}

#[test]
fn a_spared_node_that_is_still_broken_is_held_once_there_is_room() {
    with_room_for_one_hold(2).run(async |world| {
        overflow_the_cap(world).await;
        let first_spell = world.node(1).await["cooling_off_until"].take();
        world
            .wait_until("another spell", async || world.node(1).await["cooling_off_until"] != first_spell)
            .await;
        assert_eq!(hold_kinds(world, 1).await, [""; 0]);
        let mut tickets = open_tickets(world).await;
        tickets.retain(|ticket| ticket["node"].is_null());
        let [fleet_ticket] = tickets.try_into().unwrap();

        assert_eq!(resolve(world, &fleet_ticket, json!({})).await.0, 200);
        world.wait_until("its hold", async || hold_kinds(world, 1).await == ["deploy_fault"]).await;
        assert_eq!(hold_kinds(world, 0).await, ["deploy_fault"]);
        assert_eq!(world.node(1).await["hint"]["code"], "power_on_failed");
    });
}

#[test]
fn the_instance_of_a_spared_node_tries_elsewhere() {
    let mut scenario = quick(1, 2);
    scenario.policy.min_nodes = 0;
    scenario.run(async |world| {
        world.enrol().await;
        (0..2).for_each(|index| world.sim.set_faults(index, &[WillNotPowerOn]));
        let mend_the_other = async {
            let chosen = async || world.machines().iter().position(|machine| machine.media.is_some());
            world.sim.set_faults(1 - world.wait_for("a choice", chosen).await, &[]);
        };
        let ((), (status, instance)) =
            tokio::join!(biased; mend_the_other, world.launch("web", "good.iso", &[]));
        assert_eq!((status, &instance["attempts"][0]["hint"]["code"]), (201, &json!("many_hosts_failing")));
    });
}

#[test]
fn a_tenant_whose_bmc_was_spared_is_only_read_and_loses_its_error_when_the_bmc_is_back() {
    let mut scenario = quick(1, 1);
    scenario.policy.min_nodes = 0;
    scenario.run(async |world| {
        world.enrol().await;
        assert_eq!(world.launch("web", "good.iso", &[]).await.0, 201);
        let commands = world.sim.machine(0).commands;
        let is_cooling = async || !world.node(0).await["cooling_off_until"].is_null();
        world.sim.set_faults(0, &[Dead]);
        world.wait_until("the cooling-off", is_cooling).await;
        world.sim.set_faults(0, &[]);
        world.wait_until("its end", async || !is_cooling().await).await;
        assert_eq!(world.sim.machine(0).commands, commands);
        assert_eq!(world.node(0).await["hint"], Value::Null);
    });
}

#[test]
fn a_public_url_on_loopback_is_the_services_fault_and_touches_no_machine() {
    Scenario { conductors: 1, public_url: Some("http://127.0.0.1:6385"), ..quick(1, 2) }.run(async |world| {
        world.enrol().await;
        let commands = || world.machines().iter().map(|machine| machine.commands.len()).collect::<Vec<_>>();
        let (before, sums) = (commands(), world.image("SHA256SUMS"));
        let checksum = json!([{"op": "add", "path": "/instance_info/boot_iso_checksum", "value": sums}]);
        world.patch("/v1/nodes/sim-0000", checksum).await;
        world.deploy(0, "good.iso").await;
        world.provision(1, "manage").await;
        world.settled().await;
        let args = json!({"firmware_images": [{"url": world.image("good.iso"), "checksum": sums}]});
        let step = json!({"interface": "management", "step": "update_firmware", "args": args});
        world
            .put("/v1/nodes/sim-0001/states/provision", json!({"target": "clean", "clean_steps": [step]}))
            .await;
        for node in world.settled().await {
            assert_eq!((text(&node["hint"]["fault"]), &node["holds"]), ("service", &json!([])), "{node}");
            assert!(text(&node["hint"]["message"]).contains("Set public_url"), "{node}");
        }
        assert_eq!(commands(), before);

        // The BMC reads an ISO without a checksum from its own server.
        world
            .patch("/v1/nodes/sim-0000", json!([{"op": "add", "path": "/instance_info", "value": {}}]))
            .await;
        world.deploy(0, "good.iso").await;
        assert_eq!(world.settled().await[0]["provision_state"], "active");
    });
}

#[test]
fn a_members_ramdisk_that_is_no_initramfs_is_neither_served_nor_deployed() {
    const MAC: &str = "02-00-00-00-00-01";
    let scenario = Scenario { conductors: 1, ..quick(1, 1) };
    let mut stored = scenario.clone().run(async |world| {
        world.enrol().await;
        let info = json!({"kernel": world.image("agent.kernel"), "ramdisk": world.image("SHA256SUMS")});
        let fields = [
            ("/boot_interface", json!("ipxe")),
            ("/deploy_interface", json!("ramdisk")),
            ("/instance_info", info),
        ];
        let patch = fields.map(|(path, value)| json!({"op": "add", "path": path, "value": value}));
        world.patch("/v1/nodes/sim-0000", json!(patch)).await;
        world.post("/v1/ports", json!({"node_uuid": world.node(0).await["uuid"], "address": MAC})).await;
        world.provision(0, "deploy").await;
        assert_eq!(world.settled().await[0]["provision_state"], "active");
        world.store.contents()
    });
    // As if a member had chosen both, and the ramdisk's server had given another answer to the check.
    stored.retain(|key, _| ironlease_model::Key::parse(key).is_none_or(|key| !key.kind.is_leased()));
    let (_, record) = stored.iter_mut().find(|(key, _)| key.starts_with("live/node/")).unwrap();
    let mut node: Value = serde_json::from_str(record).unwrap();
    node["record"]["netboot"]["member_urls"] = json!([0, 1]);
    node["record"]["settings"]["member_urls"] = json!(["kernel", "ramdisk"]);
    *record = node.to_string();

    Scenario { stored, seed: 2, ..scenario }.run(async |world| {
        assert_eq!(world.get(&format!("/boot/macs/{MAC}/kernel")).await.0, 200);
        let (status, answer) = world.get(&format!("/boot/macs/{MAC}/ramdisk")).await;
        assert!(status == 502 && !answer.to_string().contains("good.iso"), "{status} {answer}");
        world.provision(0, "rebuild").await;
        let hint = world.settled().await[0]["hint"].take();
        assert_eq!((text(&hint["code"]), text(&hint["field"])), ("image_invalid", "instance_info.ramdisk"));
    });
}

//! No machine depends on a conductor that has gone.

use ironlease_chaos_tests::simulation::{Mishap, Scenario, Simulation};
use ironlease_sim::MachineFault;
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

/// Machines that are slow to start, and are waited for much longer than that.
fn slow(public_url: Option<&'static str>) -> Scenario {
    let mut scenario = Scenario { conductors: 3, public_url, ..with_agent(1) };
    (scenario.sim.boot_delay, scenario.timeouts.boot, scenario.timeouts.agent_boot) =
        (MINUTE / 2, 20 * MINUTE, 20 * MINUTE);
    scenario
}

/// Kills the owner, or every other conductor, so long after the machine's first power-on.
async fn deploy_amid_deaths(world: &Simulation, image: &str, kills_owner: bool, delay: std::time::Duration) {
    world.enrol().await;
    let kill = async {
        world.wait_until("the boot", async || world.sim.machine(0).boots == 1).await;
        sleep(delay).await;
        let owner = world.node(0).await["owner"].take();
        world
            .conductors()
            .iter()
            .filter(|name| (**name == owner) == kills_owner)
            .for_each(|name| world.crash(name));
    };
    let launch = launch_with(world, "web", image, json!({"boot_check": "phone_home"}));
    let ((), (status, instance)) = world.with_firmware(async { tokio::join!(biased; kill, launch) }).await;
    assert_eq!(status, 201, "{instance}");
    assert!(world.elapsed() < 4 * MINUTE, "it took {:?}", world.elapsed());
    assert_eq!(world.store.events("hint.*"), []);
}

#[test]
fn an_owner_that_dies_while_the_machine_is_in_firmware_costs_one_boot() {
    for image in ["good.img", "good.iso"] {
        slow(None).run(async |world| deploy_amid_deaths(world, image, true, MINUTE / 6).await);
    }
}

#[test]
fn so_does_one_whose_power_on_lands_after_its_death() {
    for image in ["good.img", "good.iso"] {
        let mut scenario = slow(None);
        // The firmware has given up on its CD before any takeover.
        scenario.sim.boot_delay = MINUTE / 60;
        scenario.run(async |world| {
            world.enrol().await;
            world.sim.set_faults(0, &[MachineFault::StallsPowerOn]);
            let kill = async {
                let is_sent = async || json!(world.sim.machine(0).commands.last())["what"] == "power_on";
                world.wait_until("the power-on", is_sent).await;
                world.crash(text(&world.node(0).await["owner"]));
                world.sim.set_faults(0, &[]);
            };
            let launch = launch_with(world, "web", image, json!({"boot_check": "phone_home"}));
            let ((), (status, instance)) =
                world.with_firmware(async { tokio::join!(biased; kill, launch) }).await;
            assert_eq!(status, 201, "{instance}");
            assert!(world.elapsed() < 4 * MINUTE, "it took {:?}", world.elapsed());
        });
    }
}

#[test]
fn so_do_bystanders_that_die_behind_a_balancer_as_they_serve_the_iso() {
    for millis in [29_000, 30_000, 31_000] {
        let delay = std::time::Duration::from_millis(millis);
        slow(Some("http://balancer.example"))
            .run(async |world| deploy_amid_deaths(world, "good.img", false, delay).await);
    }
}

#[test]
fn a_running_ramdisk_gets_its_config_drive_from_a_conductor_that_lives() {
    slow(None).run(async |world| {
        world.enrol().await;
        assert_eq!(launch_with(world, "web", "good.iso", json!({"user_data": "x"})).await.0, 201);
        let owner = text(&world.node(0).await["owner"]).to_owned();
        let is_its = || world.sim.machine(0).config_drive.is_none_or(|url| url.contains(&owner));
        assert!(is_its());
        sleep(MINUTE).await;
        world.crash(&owner);
        let died_at = world.elapsed();
        world.wait_until("another's drive", async || !is_its()).await;
        assert!(world.elapsed() - died_at < MINUTE / 4, "{:?}", world.elapsed() - died_at);
        assert_eq!((world.sim.machine(0).boots, world.sim.machine(0).os_running), (1, true));
    });
}

#[test]
fn a_running_ramdisk_keeps_its_drive_if_its_iso_cannot_be_had_any_more() {
    slow(None).run(async |world| {
        world.enrol().await;
        let fields = json!({"checksum": world.image("SHA256SUMS")});
        assert_eq!(launch_with(world, "web", "good.iso", fields).await.0, 201);
        let before = world.sim.machine(0);
        world.network.intercept(|request| {
            request
                .uri()
                .path()
                .starts_with("/images")
                .then_some(ironlease_drivers::transport::TransportError::UnknownHost)
        });
        sleep(MINUTE).await;
        world.crash(text(&world.node(0).await["owner"]));
        world.wait_until("the failure", async || world.node(0).await["hint"].is_object()).await;
        assert_eq!(
            (world.sim.machine(0).media, world.sim.machine(0).commands),
            (before.media, before.commands)
        );
    });
}

#[test]
fn a_deploy_by_ipxe_outlives_the_loss_of_any_answer_the_one_with_its_token_too() {
    for mishap in [Mishap::LostReply, Mishap::CrashAfter] {
        let is_struck = |passing: &usize| {
            with_agent(1).run(async |world| {
                world.enrol_with(|_| json!({"boot_interface": "ipxe"})).await;
                set(world, 0, "/instance_info/image_source", world.image("good.img").into()).await;
                world.provision(0, "deploy").await;
                world.store.commits.add(*passing, mishap);
                let node = world.with_firmware(world.settled()).await.remove(0);
                assert_eq!(node["provision_state"], "active", "{mishap:?} after {passing}: {node}");
                world.store.commits.struck() > 0
            })
        };
        assert!((0..).take_while(is_struck).count() > 8);
    }
}

#[test]
fn the_agent_of_a_boot_that_is_being_begun_again_is_not_taken_for_the_next() {
    assert_eq!(boots_with_a_late_heartbeat(&["deploying"]), 2);
}

#[test]
fn if_its_call_comes_only_during_the_next_boot_that_costs_one_more() {
    assert_eq!(boots_with_a_late_heartbeat(&["deploying", "wait call-back"]), 3);
}

/// The owner dies during the agent's boot, and the node passes `states` before that agent's call arrives.
fn boots_with_a_late_heartbeat(states: &[&str]) -> u64 {
    let mut scenario = slow(None);
    scenario.sim.power_delay = MINUTE / 30;
    scenario.run(async |world| {
        world.enrol().await;
        set(world, 0, "/instance_info/image_source", world.image("good.img").into()).await;
        world.provision(0, "deploy").await;
        let state = async || text(&world.node(0).await["provision_state"]).to_owned();
        world.wait_until("the boot", async || state().await == "wait call-back").await;
        let url: http::Uri = world.sim.machine(0).media.unwrap().parse().unwrap();
        let iso = world.send(http::Method::GET, url.path(), &json!(null)).await.into_body();
        let iso = axum::body::to_bytes(iso, usize::MAX).await.unwrap();
        let iso = String::from_utf8_lossy(&iso).replace('\'', "");
        let token = iso.split_once("ipa-agent-token=").unwrap().1.split(' ').next();

        world.crash(text(&world.node(0).await["owner"]));
        for wanted in states {
            world.wait_until(wanted, async || state().await == *wanted).await;
        }
        let beat = json!({"callback_url": "http://gone.agents.test", "agent_token": token});
        assert_eq!(world.post("/v1/heartbeat/sim-0000", beat).await.0, 202);
        assert_eq!(world.with_firmware(world.settled()).await[0]["provision_state"], "active");
        // The last boot is the tenant's.
        world.sim.machine(0).boots - 1
    })
}

//! No machine depends on a conductor that has gone.

use ironlease_chaos_tests::simulation::{Scenario, Simulation};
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
        assert!(world.elapsed() - died_at < MINUTE / 4);
        assert_eq!((world.sim.machine(0).boots, world.sim.machine(0).os_running), (1, true));
    });
}

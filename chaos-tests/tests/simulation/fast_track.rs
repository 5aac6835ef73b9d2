//! An agent that was left running is used only where a new one would be the same, and is nobody's fault.

use ironlease_chaos_tests::simulation::{Mishap, SIM_URL, Scenario, Simulation};
use ironlease_sim::MachineFault;
use ironlease_types::IdleAgents;
use ironlease_types::hardware::Power;
use serde_json::{Value, json};

use crate::formats::{fixture, without_leases};
use crate::support::*;

async fn run(world: &Simulation, verb: &str, ends_as: &str) {
    // A request that is repeated after a crash may be refused, because it has been taken.
    world.put("/v1/nodes/sim-0000/states/provision", json!({"target": verb})).await;
    world.settled().await;
    let node = world.node(0).await;
    assert_eq!(node["provision_state"], ends_as, "{node}");
}

async fn provide(world: &Simulation) {
    let node =
        json!({"name": world.name(0), "driver": "redfish", "driver_info": world.sim.driver_info(SIM_URL, 0)});
    assert_eq!(world.post("/v1/nodes", node).await.0, 201);
    run(world, "manage", "manageable").await;
    run(world, "provide", "available").await;
}

/// Returns how many boots that took.
async fn deploy(world: &Simulation) -> u64 {
    let before = world.sim.machine(0).boots;
    set(world, 0, "/instance_info/image_source", world.image("good.img").into()).await;
    run(world, "deploy", "active").await;
    assert_eq!(world.list("/fleet/v1/tickets").await, [Value::Null; 0]);
    world.sim.machine(0).boots - before
}

#[test]
fn a_kept_agent_is_used_unless_something_has_changed() {
    for (path, value, boots) in [
        ("/extra/note", json!("of no concern"), 1),
        ("/driver_info/kernel_append_params", json!("quiet"), 2),
        ("/driver_info/redfish_verify_ca", json!(false), 2),
        ("/instance_info/capabilities", json!({"boot_mode": "bios"}), 2),
    ] {
        with_agent(1).run(async |world| {
            let story = async {
                provide(world).await;
                assert_eq!(set(world, 0, path, value.clone()).await.0, 200);
                assert_eq!(deploy(world).await, boots, "{path}");
            };
            world.with_firmware(story).await
        });
    }
}

#[test]
fn one_that_has_gone_is_replaced_and_no_host_is_blamed() {
    for is_powered_off in [true, false] {
        with_agent(1).run(async |world| {
            // The agent ends with this firmware, and the machine stays on.
            world.with_firmware(provide(world)).await;
            if is_powered_off {
                world.put("/v1/nodes/sim-0000/states/power", json!({"target": "power off"})).await;
                world.settled().await;
            }
            assert_eq!(world.with_firmware(deploy(world)).await, 2);
        });
    }
}

#[test]
fn a_deploy_that_is_refused_for_its_image_leaves_the_agent_for_the_next() {
    with_agent(1).run(async |world| {
        let story = async {
            provide(world).await;
            set(world, 0, "/instance_info/image_source", world.image("missing.img").into()).await;
            run(world, "deploy", "deploy failed").await;
            assert_eq!(deploy(world).await, 1);
        };
        world.with_firmware(story).await
    });
}

#[test]
fn an_adoption_powers_off_an_agent_and_no_system_that_has_taken_its_place() {
    for (agent_runs, power) in [(true, "power off"), (false, "power on")] {
        with_agent(1).run(async |world| {
            let adopt = async || {
                run(world, "manage", "manageable").await;
                run(world, "adopt", "active").await;
            };
            let story = async {
                provide(world).await;
                if agent_runs {
                    adopt().await;
                }
            };
            world.with_firmware(story).await;
            if !agent_runs {
                adopt().await;
            }
            assert_eq!(world.node(0).await["power_state"], power);
        });
    }
}

#[test]
fn an_idle_agent_is_dismissed_in_time_unless_its_node_has_fast_track() {
    for (fast_track, path, value, power, boots) in [
        (false, "/extra/note", json!("of no concern"), "power off", 2),
        (true, "/extra/note", json!("of no concern"), "power on", 1),
        (false, "/driver_info/fast_track", json!("True"), "power on", 2),
        (true, "/driver_info/fast_track", json!(false), "power off", 2),
    ] {
        let mut scenario = with_agent(1);
        scenario.policy.provisioning.idle_agents = IdleAgents { stay_for: MINUTE, fast_track };
        scenario.run(async |world| {
            let story = async {
                provide(world).await;
                set(world, 0, path, value.clone()).await;
                let late = world.elapsed() + MINUTE * 2;
                world.wait_until("two minutes", async || world.elapsed() > late).await;
                let node = world.node(0).await;
                assert_eq!((text(&node["power_state"]), &node["hint"]), (power, &Value::Null), "{path}");
                assert_eq!(deploy(world).await, boots, "{path}");
            };
            world.with_firmware(story).await
        });
    }
}

#[test]
fn no_system_that_has_taken_its_place_is_powered_off_with_it() {
    let mut scenario = with_agent(1);
    scenario.policy.provisioning.idle_agents.stay_for = MINUTE;
    scenario.run(async |world| {
        world.with_firmware(provide(world)).await;
        for is_under_way in [true, false] {
            world
                .wait_until("the dismissal", async || {
                    world.node(0).await["operation"].is_null() != is_under_way
                })
                .await;
        }
        let node = world.node(0).await;
        assert_eq!((text(&node["power_state"]), &node["hint"]), ("power on", &Value::Null));
    });
}

#[test]
fn a_successor_asks_the_agent_again_before_it_powers_off() {
    let mut scenario = with_agent(1);
    scenario.policy.provisioning.idle_agents.stay_for = MINUTE / 6;
    scenario.run(async |world| {
        let until_it_has_answered = async {
            provide(world).await;
            world.sim.set_latency(MINUTE / 10);
            world.wait_until("the power-off", async || world.node(0).await["step"] == "power_off").await;
        };
        world.with_firmware(until_it_has_answered).await;
        world.crash(text(&world.node(0).await["reservation"]));
        world.wait_until("its end", async || world.node(0).await["operation"].is_null()).await;
        assert!(world.sim.machine(0).os_running);
    });
}

#[test]
fn another_machine_at_the_nodes_address_is_not_powered_off_for_its_agent() {
    for checks_identity in [true, false] {
        let mut scenario = with_agent(2);
        scenario.policy.provisioning.idle_agents.stay_for = MINUTE;
        scenario.run(async |world| {
            let story = async {
                provide(world).await;
                world.sim.set_power(1, Power::On);
                let mut other = world.sim.driver_info(SIM_URL, 1);
                other.insert("check_identity".into(), checks_identity.into());
                set(world, 0, "/driver_info", other.into()).await;
                let late = world.elapsed() + MINUTE * 3;
                world.wait_until("three minutes", async || world.elapsed() > late).await;
                assert!(world.sim.machine(1).os_running, "{checks_identity}");
            };
            world.with_firmware(story).await
        });
    }
}

#[test]
fn a_dismissal_under_way_keeps_nobody_from_the_node() {
    for as_instance in [true, false] {
        let mut scenario = with_agent(1);
        (scenario.policy.provisioning.idle_agents.stay_for, scenario.timeouts.bmc_retry) =
            (MINUTE / 6, MINUTE / 6);
        scenario.run(async |world| {
            world.with_firmware(provide(world)).await;
            world.wait_until("the dismissal", async || world.node(0).await["reservation"].is_string()).await;
            if as_instance {
                let (status, answer) =
                    world.with_firmware(launch_with(world, "web", "good.img", json!({}))).await;
                assert_eq!(status, 201, "{answer}");
            } else {
                assert_eq!(world.with_firmware(deploy(world)).await, 2);
            }
        });
    }
}

/// Runs `story` once the dismissal of an agent that answers has come to its power-off, which the BMC is slow over.
fn amid_dismissal(story: impl AsyncFnOnce(&Simulation)) {
    let mut scenario = Scenario { conductors: 1, ..with_agent(1) };
    scenario.policy.provisioning.idle_agents.stay_for = MINUTE / 6;
    scenario.run(async |world| {
        let whole = async {
            provide(world).await;
            run(world, "manage", "manageable").await;
            world.sim.set_latency(MINUTE / 10);
            world.wait_until("the power-off", async || world.node(0).await["step"] == "power_off").await;
            story(world).await;
        };
        world.with_firmware(whole).await
    });
}

#[test]
fn an_adoption_that_cuts_a_dismissal_short_still_ends_the_agent() {
    amid_dismissal(async |world| {
        run(world, "adopt", "active").await;
        assert!(!world.sim.machine(0).os_running);
    });
}

#[test]
fn a_dismissal_that_was_cut_short_or_has_failed_is_made_again_and_blames_nobody() {
    for fails in [false, true] {
        amid_dismissal(async |world| {
            if fails {
                world.sim.set_faults(0, &[MachineFault::RejectsCommands]);
            } else {
                world.delete("/v1/nodes/sim-0000/maintenance").await;
            }
            world.settled().await;
            assert!(world.sim.machine(0).os_running && world.node(0).await["hint"].is_null());
            world.sim.set_faults(0, &[]);
            world.wait_until("the second try", async || !world.sim.machine(0).os_running).await;
        });
    }
}

#[test]
fn whoever_powers_its_machine_on_gets_a_boot_and_an_indicator_leaves_it_alone() {
    for (path, body, boots) in [
        ("states/power", json!({"target": "power on"}), 2),
        ("management/indicators/1@chassis", json!({"state": "on"}), 1),
    ] {
        with_agent(1).run(async |world| {
            let story = async {
                provide(world).await;
                let (status, answer) = world.put(&format!("/v1/nodes/sim-0000/{path}"), body.clone()).await;
                assert!(status < 300, "{answer}");
                world.settled().await;
                assert_eq!(world.sim.machine(0).boots, boots, "{path}");
                assert_eq!(deploy(world).await, boots, "{path}");
            };
            world.with_firmware(story).await
        });
    }
}

#[test]
fn a_cleaning_that_fails_before_it_reaches_the_agent_powers_off() {
    with_agent(1).run(async |world| {
        let story = async {
            provide(world).await;
            run(world, "manage", "manageable").await;
            set(world, 0, "/driver_info/deploy_iso", world.image("missing.iso").into()).await;
            run(world, "provide", "clean failed").await;
            assert_eq!(world.node(0).await["power_state"], "power off");
        };
        world.with_firmware(story).await
    });
}

/// Returns how many commits it took.
fn provide_and_deploy(crash: Option<(usize, Mishap)>) -> usize {
    with_agent(1).run(async |world| {
        let story = async {
            provide(world).await;
            run(world, "manage", "manageable").await;
            set(world, 0, "/instance_info/image_source", world.image("good.img").into()).await;
            let before = world.store.commits.passed();
            crash.into_iter().for_each(|(at, mishap)| world.store.commits.add(at, mishap));
            run(world, "provide", "available").await;
            run(world, "deploy", "active").await;
            assert_eq!((world.sim.machine(0).boots, host_tickets(world).await.len()), (2, 0), "{crash:?}");
            world.store.commits.passed() - before
        };
        world.with_firmware(story).await
    })
}

#[test]
fn no_crash_costs_a_boot() {
    let mishaps = [Mishap::CrashBefore, Mishap::CrashAfter].into_iter().cycle();
    (0..provide_and_deploy(None)).zip(mishaps).for_each(|crash| _ = provide_and_deploy(Some(crash)));
}

#[test]
fn the_idle_agent_that_format_6_stored_is_read() {
    let records = fixture::<String>("format-6/idle-agent.json");
    assert!(records.values().any(|it| it.starts_with(r#"{"format":6,"#) && it.contains(r#""idle_agent":{"#)));
    let scenario = Scenario { stored: without_leases(records).stored, ..with_agent(1) };
    scenario.run(async |world| assert_eq!(world.with_firmware(deploy(world)).await, 2));
}

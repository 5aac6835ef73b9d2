//! Failures that share a cause, and the second conductor that is asked before a BMC is blamed.

use ironlease_chaos_tests::rig::{Knobs, Rig};
use ironlease_chaos_tests::simulation::{Scenario, Simulation};
use ironlease_drivers::transport::TransportError;
use ironlease_sim::MachineFault::*;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::*;

async fn in_racks_of_four(world: &Simulation) {
    world.enrol_with(|index| json!({"properties": {"rack": format!("r{}", index / 4)}})).await;
}

async fn until_in_incident(world: &Simulation, count: usize) -> Value {
    let members = async || {
        world.list("/fleet/v1/nodes").await.iter().filter(|node| !node["incident"].is_null()).count()
    };
    world.wait_until("the incident", async || members().await == count).await;
    let [ticket] = open_tickets(world).await.try_into().unwrap();
    ticket
}

async fn until_it_is_over(world: &Simulation) {
    until_all_are_free(world).await;
    world.wait_until("the ticket to close", async || open_tickets(world).await.is_empty()).await;
    assert_eq!(host_tickets(world).await, [] as [Value; 0]);
}

#[test]
fn a_dark_bmc_network_is_one_ticket_that_closes_itself_and_counts_against_no_host() {
    Scenario { conductors: 2, ..quick(1, 12) }.run(async |world| {
        in_racks_of_four(world).await;
        for outage in 1..=3 {
            (0..12).for_each(|index| world.sim.set_faults(index, &[Dead]));
            assert_eq!(until_in_incident(world, 12).await["shared"]["kind"], "conductor_group");
            (0..12).for_each(|index| world.sim.set_faults(index, &[]));
            let back_at = world.elapsed();
            until_it_is_over(world).await;
            assert!(world.elapsed() - back_at < MINUTE / 3, "{:?}", world.elapsed() - back_at);
            assert_eq!(world.store.events("ticket.opened").len(), outage);
        }
    });
}

#[test]
fn a_dark_rack_is_named_and_a_bmc_that_stays_dead_after_it_gets_its_own_ticket() {
    Scenario { conductors: 2, ..quick(1, 12) }.run(async |world| {
        in_racks_of_four(world).await;
        (4..8).for_each(|index| world.sim.set_faults(index, &[Dead]));
        assert_eq!(until_in_incident(world, 4).await["shared"], json!({"kind": "rack", "name": "r1"}));
        (5..8).for_each(|index| world.sim.set_faults(index, &[]));
        let names = async || {
            open_tickets(world).await.iter().map(|ticket| ticket["node_name"].clone()).collect::<Vec<_>>()
        };
        world.wait_until("its own ticket alone", async || names().await == ["sim-0004"]).await;
    });
}

#[test]
fn a_rack_that_has_no_power_is_one_incident() {
    let mut scenario = quick(1, 8);
    scenario.policy.remedies_at_once = 0;
    scenario.run(async |world| {
        in_racks_of_four(world).await;
        (0..4).for_each(|index| world.sim.set_faults(index, &[WillNotPowerOn]));
        assert_eq!(world.launch("web", "good.iso", &[0, 1, 2]).await.1["code"], "many_hosts_failing");
        assert_eq!(until_in_incident(world, 3).await["shared"]["name"], "r0");
        (0..4).for_each(|index| world.sim.set_faults(index, &[]));
        until_all_are_free(world).await;
        world.wait_until("the ticket to close", async || open_tickets(world).await.is_empty()).await;
    });
}

#[test]
fn a_conductor_that_is_blind_where_its_peer_is_not_hands_its_nodes_on_and_says_so() {
    let rig = Rig::new("conductor-1", Knobs::default(), || std::time::Duration::ZERO, || ());
    Scenario { conductors: 2, rig: Some(rig.clone()), ..quick(1, 8) }.run(async |world| {
        world.enrol().await;
        let its_nodes = async || {
            let nodes = world.list("/fleet/v1/nodes").await;
            (0..8).filter(|index| nodes[*index]["owner"] == "conductor-1").collect::<Vec<_>>()
        };
        let own = its_nodes().await[0];
        rig.set(Knobs { is_cut_from_bmcs: true, ..Knobs::default() });
        assert_eq!(world.launch("web", "good.iso", &[own]).await.0, 201);
        assert_eq!(first_ticket(world).await["shared"], json!({"kind": "conductor", "name": "conductor-1"}));
        assert_eq!(its_nodes().await, [0; 0]);
        assert_eq!(world.store.events("node.handed_on")[0].data["from"], "conductor-1");

        rig.set(Knobs::default());
        world.delete("/fleet/v1/instances/web?wait=true").await;
        until_it_is_over(world).await;
        assert!(!its_nodes().await.is_empty());
        assert_eq!(world.store.events("hint.*"), []);
    });
}

#[test]
fn a_conductor_without_descriptors_blames_no_host() {
    Scenario { conductors: 1, ..quick(1, 2) }.run(async |world| {
        world.enrol().await;
        let exhausted = TransportError::Exhausted("too many open files".into());
        world
            .network
            .intercept(move |request| request.uri().path().starts_with("/bmc").then(|| exhausted.clone()));
        let (status, problem) = world.launch("web", "good.iso", &[]).await;
        assert_eq!((status, text(&problem["code"])), (503, "conductor_failed"));
        sleep(5 * MINUTE).await;
        assert_eq!(world.list("/v1/nodes?maintenance=true").await, [] as [Value; 0]);
        world.network.intercept(|_| None);
        until_it_is_over(world).await;
    });
}

#[test]
fn an_agent_image_that_is_gone_is_named_touches_no_machine_and_its_cleanings_resume() {
    with_agent(3).run(async |world| {
        world
            .with_firmware(async {
                world.enrol_with(|_| json!({"automated_clean": true})).await;
                world.network.intercept(|request| {
                    request.uri().path().ends_with("agent.iso").then_some(TransportError::UnknownHost)
                });
                let boots = || world.machines().iter().map(|machine| machine.boots).collect::<Vec<_>>();
                let before = boots();
                for index in 0..3 {
                    let (status, problem) = world.launch(&format!("web-{index}"), "good.img", &[index]).await;
                    assert_eq!((status, text(&problem["code"])), (503, "agent_image_missing"));
                    assert!(text(&problem["hint"]["message"]).contains("images/agent.iso"), "{problem}");
                }
                assert_eq!(
                    until_in_incident(world, 3).await["shared"],
                    json!({"kind": "boot_file", "name": world.image("agent.iso")})
                );
                assert_eq!(boots(), before);
                world.network.intercept(|_| None);
                let back_at = world.elapsed();
                until_it_is_over(world).await;
                assert!(world.elapsed() - back_at < MINUTE);
            })
            .await
    });
}

#[test]
fn a_bmc_that_is_back_when_it_is_judged_gets_a_check_and_no_ticket() {
    quick(1, 1).run(async |world| {
        world.enrol().await;
        let cut = || TransportError::ConnectFailed("there is no route to it".into());
        world.network.intercept(move |request| request.uri().path().contains("/Actions/").then(cut));
        world.deploy(0, "good.iso").await;
        world.wait_until("its check", async || world.node(0).await["operation"] == "recheck").await;
        world.network.intercept(|_| None);
        world.wait_until("its return", async || world.node(0).await["holds"] == json!([])).await;
        assert_eq!(world.store.events("ticket.*"), []);
    });
}

#[test]
fn neighbours_that_are_held_for_other_faults_still_show_that_a_rack_is_dark() {
    quick(1, 8).run(async |world| {
        in_racks_of_four(world).await;
        for index in [0, 1] {
            ticket_for(world, index, WillNotPowerOn).await;
        }
        (0..4).for_each(|index| world.sim.set_faults(index, &[Dead]));
        world.wait_until("the incident", async || open_tickets(world).await.len() > 2).await;
        assert_eq!(host_tickets(world).await.len(), 2);
    });
}

#[test]
fn the_machines_of_a_lasting_incident_are_started_ever_more_rarely() {
    let mut scenario = quick(1, 4);
    (scenario.policy.remedies_at_once, scenario.policy.cool_off) = (0, MINUTE);
    scenario.run(async |world| {
        in_racks_of_four(world).await;
        (0..4).for_each(|index| world.sim.set_faults(index, &[WillNotPowerOn]));
        world.launch("web", "good.iso", &[0, 1, 2]).await;
        until_in_incident(world, 3).await;
        let mut commands = Vec::new();
        for _ in 0..3 {
            commands.push(world.sim.machine(0).commands.len());
            sleep(10 * MINUTE).await;
        }
        assert!(commands[1] - commands[0] >= 2 * (commands[2] - commands[1]).max(1), "{commands:?}");
    });
}

#[test]
fn a_bmc_that_is_back_is_only_suspected_where_no_check_may_be_made() {
    let mut scenario = quick(1, 1);
    scenario.policy.remedies_at_once = 0;
    scenario.run(async |world| {
        world.enrol().await;
        let cut = || TransportError::ConnectFailed("there is no route to it".into());
        world.network.intercept(move |request| request.uri().path().contains("/Actions/").then(cut));
        world.deploy(0, "good.iso").await;
        assert_eq!(first_ticket(world).await["hint"]["certainty"], "suspected");
    });
}

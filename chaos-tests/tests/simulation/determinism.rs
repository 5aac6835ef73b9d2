use futures_util::future::join_all;
use ironlease_chaos_tests::simulation::Mishap;
use ironlease_cluster::store::Changes;
use ironlease_sim::MachineFault::{CutsConnections, Dead, SilentBoot, WillNotPowerOn};
use ironlease_sim::MachineView;
use serde_json::json;

use crate::support::{quick, resolve};

/// Concurrent deploys on a fleet with faults in it, with a crash and a lost reply in their midst.
fn story(seed: u64) -> (Vec<Changes>, Vec<MachineView>) {
    quick(seed, 8).run(async |world| {
        world.enrol().await;
        for (index, fault) in [Dead, SilentBoot, WillNotPowerOn, CutsConnections].into_iter().enumerate() {
            world.sim.set_faults(index, &[fault]);
        }
        world.store.schedule(10, Mishap::LostReply);
        world.store.schedule(25, Mishap::CrashAfter);
        let launch = async |number| world.launch(&format!("web-{number}"), "good.iso", &[]).await.0;
        assert!(join_all((0..8).map(launch)).await.contains(&201));
        assert_eq!(world.crashes(), 1);

        let three_tickets = async || Some(world.list("/fleet/v1/tickets").await).filter(|all| all.len() == 3);
        let tickets = world.wait_for("a ticket for each fault", three_tickets).await;
        (0..8).for_each(|index| world.sim.set_faults(index, &[]));
        for ticket in tickets {
            resolve(world, &ticket, json!({})).await;
        }
        world.settled().await;
        (world.store.history(), world.machines())
    })
}

#[test]
fn one_seed_gives_one_history_and_another_seed_another() {
    let mut commands_of_others = Vec::new();
    for seed in 1..=3 {
        let ((history, machines), (history_again, machines_again)) = (story(seed), story(seed));
        for (first, again) in history.iter().zip(&history_again) {
            assert_eq!(first, again, "seed {seed}");
        }
        assert_eq!(history.len(), history_again.len(), "seed {seed}");
        assert_eq!(machines, machines_again, "seed {seed}");

        let commands: Vec<_> = machines.into_iter().map(|machine| machine.commands).collect();
        assert!(!commands_of_others.contains(&commands), "seed {seed} repeats another's commands");
        commands_of_others.push(commands);
    }
}

use futures_util::future::try_join_all;
use ironlease_drivers::Hardware;
use ironlease_sim::{MachineFault, Sim, SimConfig};
use ironlease_types::Cause;
use ironlease_types::hardware::Action::ReadPower;

use crate::rig::{BASE, Rig};

#[tokio::test(start_paused = true)]
async fn concurrent_actions_share_a_session_until_it_is_closed() {
    let rig = Rig::new(&[]);
    try_join_all((0..10).map(|_| rig.perform(&ReadPower))).await.unwrap();
    assert_eq!(rig.sim.machine(0).sessions, 1);
    rig.drivers.close().await;
    assert_eq!(rig.sim.machine(0).sessions, 0);
}

#[tokio::test(start_paused = true)]
async fn a_session_does_not_outlive_its_password() {
    let mut rig = Rig::new(&[]);
    rig.perform(&ReadPower).await.unwrap();
    rig.set("redfish_password", "wrong");
    assert_eq!(rig.failure(&[ReadPower]).await.cause, Cause::BmcLoginRefused);
    assert_eq!(rig.sim.machine(0).sessions, 0);
}

#[tokio::test(start_paused = true)]
async fn a_refused_password_is_sent_once() {
    // A session login is preceded by a read of the service root.
    for (auth_type, requests) in [("auto", 2), ("session", 2), ("basic", 1)] {
        let mut rig = Rig::new(&[MachineFault::RefusesLogin]);
        rig.set("redfish_auth_type", auth_type);
        assert_eq!(rig.failure(&[ReadPower]).await.cause, Cause::BmcLoginRefused);
        assert_eq!(rig.sim.machine(0).requests, requests, "{auth_type}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_auth_type_is_honoured() {
    for (auth_type, has_sessions, works) in
        [("auto", true, true), ("auto", false, true), ("session", false, false), ("basic", true, false)]
    {
        let sim = Sim::new(SimConfig { require_sessions: true, ..SimConfig::default() });
        sim.set_faults(0, if has_sessions { &[] } else { &[MachineFault::NoSessionService] });
        let mut rig = Rig::over(sim.transport(), &sim, BASE);
        rig.set("redfish_auth_type", auth_type);
        assert_eq!(rig.perform(&ReadPower).await.is_ok(), works, "{auth_type} {has_sessions}");
    }
}

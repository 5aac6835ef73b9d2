//! What spares a BMC, under both protocols.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use ironlease_drivers::{Hardware, Terms};
use ironlease_sim::{MachineFault, Sim};
use ironlease_types::Cause;
use ironlease_types::hardware::Action::ReadPower;
use tokio::time::{Instant, sleep};

use crate::rig::{BASE, OFF, Rig};

const SECOND: Duration = Duration::from_secs(1);

/// Each way to log in, with the key of its password.
fn rigs(faults: &[MachineFault]) -> [(Rig, &'static str); 3] {
    let mut basic = Rig::new(faults);
    basic.set("redfish_auth_type", "basic");
    [
        (Rig::new(faults), "redfish_password"),
        (basic, "redfish_password"),
        (Rig::ipmi(faults), "ipmi_password"),
    ]
}

#[tokio::test(start_paused = true)]
async fn requests_to_one_bmc_go_one_at_a_time() {
    let rig = Rig::new(&[]);
    rig.perform(&ReadPower).await.unwrap();
    rig.sim.set_latency(SECOND);
    let (mut rig, began) = (rig, Instant::now());
    rig.terms = Terms::one_read(30 * SECOND);
    try_join_all((0..10).map(|_| rig.perform(&ReadPower))).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 10);
}

#[tokio::test(start_paused = true)]
async fn requests_to_one_bmc_have_a_bounded_rate() {
    for (rig, _) in rigs(&[]) {
        let began = Instant::now();
        rig.run(&vec![OFF; 264]).await.unwrap();
        assert_eq!(began.elapsed().as_secs(), 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_bmc_delays_no_other() {
    for (rig, key) in rigs(&[MachineFault::Hung]) {
        let mut other = rig.bmc.clone();
        other.driver_info = crate::rig::guarded(match key {
            "ipmi_password" => Sim::ipmi_driver_info("sim-0001", 623),
            _ => rig.sim.driver_info(BASE, 1),
        });
        let hung = join_all((0..100).map(|_| rig.perform(&ReadPower)));
        let healthy = async {
            sleep(SECOND).await;
            let began = Instant::now();
            rig.drivers.perform(&other, &ReadPower, &rig.terms).await.unwrap();
            began.elapsed()
        };
        let (hung, took) = tokio::join!(hung, healthy);
        assert!(took < SECOND / 10 && hung.iter().all(Result::is_err), "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn polls_do_not_hammer_with_a_refused_password_and_try_a_new_one_at_once() {
    for (mut rig, key) in rigs(&[]) {
        rig.terms = Terms::one_read(30 * SECOND);
        rig.set(key, "wrong");
        for _ in 0..360 {
            for evidence in join_all((0..3).map(|_| rig.failure(&[ReadPower]))).await {
                assert_eq!(evidence.cause, Cause::BmcLoginRefused);
            }
            sleep(10 * SECOND).await;
        }
        // At 0, 2, 6, 14 and 30 minutes.
        assert_eq!(rig.sim.machine(0).refused_logins, 5);
        rig.set(key, "sim-secret");
        rig.perform(&ReadPower).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn operations_try_a_refused_password_three_times_and_then_slowly() {
    for (rig, _) in rigs(&[MachineFault::RefusesLogin]) {
        for _ in 0..20 {
            rig.failure(&[OFF]).await;
        }
        assert_eq!(rig.sim.machine(0).refused_logins, 3);
        rig.sim.set_faults(0, &[]);
        sleep(SECOND * rig.failure(&[OFF]).await.retry_after_secs.unwrap()).await;
        rig.perform(&OFF).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_session_table_is_waited_out() {
    for rig in [Rig::new, Rig::ipmi].map(|rig| rig(&[MachineFault::SessionsFull])) {
        let frees_a_slot = async {
            sleep(45 * SECOND).await;
            rig.sim.set_faults(0, &[]);
        };
        tokio::join!(rig.perform(&ReadPower), frees_a_slot).0.unwrap();
        assert_eq!(rig.sim.machine(0).refused_logins, 0);
    }
}

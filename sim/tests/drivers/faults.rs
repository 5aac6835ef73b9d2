use std::time::Duration;

use ironlease_sim::MachineFault::{self, *};
use ironlease_sim::{CommandKind, Sim};
use ironlease_types::Cause;
use ironlease_types::hardware::{Action, BootMode, Power};
use strum::IntoEnumIterator;
use tokio::time::{Instant, advance, timeout};

use crate::rig::{BASE, FROM_CD, LEGACY, OFF, ON, Rig, deploy, insert, reply, script};

/// Whatever is not here must not hinder a deploy.
pub const FAILURES: [(MachineFault, Cause); 20] = [
    (Dead, Cause::BmcUnreachable),
    (Hung, Cause::BmcTimeout),
    (RefusesLogin, Cause::BmcLoginRefused),
    (SessionsFull, Cause::BmcSessionsFull),
    (ServerErrors, Cause::BmcError),
    (Garbage, Cause::BmcBadReply),
    (SystemMissing, Cause::BmcSystemNotFound),
    (RejectsCommands, Cause::BmcCommandRefused),
    (NoVirtualMedia, Cause::VirtualMediaMissing),
    (IgnoresBootSettings, Cause::BootSettingIgnored),
    (WillNotPowerOn, Cause::PowerOnFailed),
    (WillNotPowerOff, Cause::PowerOffFailed),
    (RefusesMedia, Cause::MediaRefused),
    (SilentBoot, Cause::BootSilent),
    (StaysInSetup, Cause::BootSilent),
    (Wedged, Cause::PowerOnFailed),
    (UefiOnly, Cause::BootModeUnsupported),
    (StallsPowerOn, Cause::PowerOnFailed),
    (StallsBoot, Cause::BootSilent),
    (StallsMedia, Cause::MediaRefused),
];

#[tokio::test(start_paused = true)]
async fn each_failure_has_its_cause_and_leaks_no_secret() {
    let steps = [&deploy("good.iso?sig=hunter2")[..], &[OFF, LEGACY]].concat();
    for ((fault, cause), has_session) in FAILURES.into_iter().flat_map(|row| [(row, false), (row, true)]) {
        let rig = Rig::new(&[]);
        if has_session {
            rig.perform(&Action::ReadPower).await.unwrap();
        }
        rig.sim.set_faults(0, &[fault]);
        let evidence = rig.failure(&steps).await;
        assert_eq!(evidence.cause, cause, "{fault}: {evidence}");
        for secret in ["hunter2", "sim-secret", "token-"] {
            assert!(!evidence.detail.contains(secret), "{evidence}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_quirk_is_survived() {
    for quirk in MachineFault::iter().filter(|fault| FAILURES.iter().all(|(failure, _)| failure != fault)) {
        let rig = Rig::new(&[quirk]);
        for (boots, image) in [(1, "good.iso"), (2, "good2.iso")] {
            assert_eq!(rig.run(&deploy(image)).await, Ok(()), "{quirk}");
            let machine = rig.sim.machine(0);
            assert_eq!(machine.booted_image, Some(format!("{BASE}/images/{image}")), "{quirk}");
            assert_eq!((machine.boots, machine.boot_mode), (boots, BootMode::Uefi), "{quirk}");
        }
        assert_eq!(rig.run(&[OFF, Action::EjectMedia, Action::EjectMedia, LEGACY]).await, Ok(()), "{quirk}");
        let machine = rig.sim.machine(0);
        assert_eq!((machine.power, machine.media), (Power::Off, None), "{quirk}");
        assert_eq!(
            machine.boot_mode == BootMode::Bios,
            ![NoBootMode, StagesSettings].contains(&quirk),
            "{quirk}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_command_whose_answer_was_lost_is_not_repeated() {
    use CommandKind::*;
    // Each number of polls moves the cuts onto other requests.
    for polls in 0..3 {
        let rig = Rig::new(&[CutsConnections]);
        rig.run(&vec![Action::ReadPower; polls]).await.unwrap();
        rig.run(&[ON, FROM_CD, insert("good.iso")]).await.unwrap();
        assert_eq!(rig.commands(), [PowerOn, SetBootDevice, InsertMedia]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_image_that_never_boots_leaves_the_machine_silent() {
    assert_eq!(Rig::new(&[]).failure(&deploy("never-boots.iso")).await.cause, Cause::BootSilent);
}

#[tokio::test(start_paused = true)]
async fn clearly_refused_media_is_given_up_early() {
    let (rig, began) = (Rig::new(&[RefusesMedia]), Instant::now());
    rig.failure(&[insert("good.iso")]).await;
    assert_eq!(rig.commands(), [CommandKind::InsertMedia; 3]);
    assert!(began.elapsed() < Duration::from_secs(2));
}

#[tokio::test(start_paused = true)]
async fn no_time_for_retries_means_one_try() {
    let mut rig = Rig::new(&[ServerErrors]);
    rig.terms.retry_for = Duration::ZERO;
    rig.failure(&[Action::ReadPower]).await;
    assert_eq!(rig.sim.machine(0).requests, 1);
}

#[tokio::test(start_paused = true)]
async fn a_process_paused_past_its_deadline_tries_once_more() {
    for (fault, action) in [(Hung, Action::ReadPower), (StallsPowerOn, ON)] {
        let rig = Rig::new(&[fault]);
        let mut paused = Box::pin(rig.perform(&action));
        assert!(timeout(Duration::from_secs(1), &mut paused).await.is_err());
        advance(Duration::from_secs(3600)).await;
        rig.sim.set_faults(0, &[]);
        assert_eq!(paused.await.map(drop), Ok(()), "{fault}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bmc_that_echoes_its_login_is_not_quoted_on_it() {
    let transport = script(|request| {
        let message =
            format!("No luck with sim-secret or {}", request.headers()["authorization"].to_str().unwrap());
        reply(500, &[], serde_json::json!({"error": {"message": message}}).to_string())
    });
    let mut rig = Rig::over(transport, &Sim::default(), BASE);
    rig.set("redfish_auth_type", "basic");
    let evidence = rig.failure(&[Action::ReadPower]).await;
    assert!(evidence.detail.contains("(No luck with *** or Basic ***)"), "{evidence}");
}

use std::time::Duration;

use ironlease_sim::{CommandKind, MachineFault, Sim};
use ironlease_types::Cause;
use ironlease_types::hardware::{Action, BootDevice, BootMode, BootOverride, Machine, Observation, Power};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::rig::{BASE, FROM_CD, LEGACY, OFF, ON, Rig, deploy, insert, reply, script};

#[tokio::test(start_paused = true)]
async fn an_action_performed_twice_commands_once() {
    use CommandKind::*;
    let rig = Rig::new(&[]);
    let mut expected = Vec::new();
    for (action, commands) in [
        (OFF, &[][..]),
        (Action::EjectMedia, &[]),
        (insert("good.iso"), &[InsertMedia]),
        (insert("good2.iso"), &[EjectMedia, InsertMedia]),
        (
            Action::SetBootDevice { device: BootDevice::Cdrom, persistent: false, mode: None },
            &[SetBootDevice],
        ),
        (FROM_CD, &[SetBootDevice]),
        (LEGACY, &[SetBootMode]),
        (ON, &[PowerOn]),
        (Action::AwaitBoot, &[]),
        (Action::SoftPowerOff, &[SoftPowerOff]),
        (ON, &[PowerOn]),
        (OFF, &[PowerOff]),
        (Action::EjectMedia, &[EjectMedia]),
    ] {
        rig.run(&[action.clone(), action.clone()]).await.unwrap();
        expected.extend_from_slice(commands);
        assert_eq!(rig.commands(), expected, "{action:?}");
    }
    assert!(rig.sim.machine(0).commands.iter().all(|command| command.sender == "ironlease/0 (c1)"));
    assert_eq!(rig.sim.machine(1).requests, 0);
}

#[tokio::test(start_paused = true)]
async fn a_poll_sees_everything_in_one_measured_request() {
    let mut rig = Rig::new(&[]);
    rig.unset("redfish_system_id");
    rig.run(&deploy("good.iso")).await.unwrap();
    rig.terms.permits = None;
    let before = rig.sim.machine(0).requests;
    let expected = Observation {
        machine: Some(Machine::new(Some(uuid::Uuid::from_u128(1)), Some("SIM0000000"), Some("1"))),
        health: Some("OK".into()),
        power: Some(Power::On),
        boot_mode: Some(BootMode::Uefi),
        boot_override: Some(BootOverride { device: BootDevice::Cdrom, persistent: true }),
        vendor: Some("Ironlease".into()),
        serial_number: Some(rig.sim.machine(0).serial_number),
        ..Observation::default()
    };
    assert_eq!(rig.perform(&Action::ReadPower).await, Ok(expected));
    assert_eq!(rig.sim.machine(0).requests, before + 1);
    assert_eq!(rig.registry.gather()[0].get_metric()[0].get_histogram().get_sample_count(), before + 1);
}

#[tokio::test(start_paused = true)]
async fn a_successor_finishes_a_stalled_deploy_with_one_boot() {
    for stall in [MachineFault::StallsMedia, MachineFault::StallsPowerOn, MachineFault::StallsBoot] {
        let (first, steps) = (Rig::new(&[stall]), deploy("good.iso"));
        assert!(timeout(Duration::from_secs(20), first.run(&steps)).await.is_err(), "{stall}");

        let successor = Rig::over(first.sim.transport(), &first.sim, BASE);
        let mut rest = Box::pin(successor.run(&steps[1..]));
        assert!(timeout(Duration::from_secs(20), &mut rest).await.is_err(), "{stall}");
        first.sim.set_faults(0, &[]);
        rest.await.unwrap();
        assert_eq!(first.commands().iter().filter(|what| **what == CommandKind::PowerOn).count(), 1);
        assert_eq!((first.sim.machine(0).boots, first.sim.machine(0).os_running), (1, true), "{stall}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_bmc_fails_the_watch_of_a_boot_only_on_request() {
    let mut rig = Rig::new(&[MachineFault::Dead]);
    assert!(rig.perform(&Action::AwaitBoot).await.is_err());
    rig.unset("redfish_boot_progress");
    assert_eq!(rig.perform(&Action::AwaitBoot).await, Ok(Observation::default()));
}

#[tokio::test(start_paused = true)]
async fn fake_hardware_never_connects() {
    let mut rig = Rig::new(&[]);
    rig.bmc.driver = ironlease_drivers::FAKE_HARDWARE;
    assert_eq!((rig.bmc.driver.validate)(&rig.bmc.driver_info.expose()), Ok(()));
    for (action, power) in
        [(ON, Some(Power::On)), (Action::SoftPowerOff, Some(Power::Off)), (Action::ReadPower, None)]
    {
        assert_eq!(rig.perform(&action).await.unwrap().power, power);
    }
    assert_eq!(rig.sim.machine(0).requests, 0);
}

#[tokio::test(start_paused = true)]
async fn a_minimal_bmc_is_enough() {
    let state = Mutex::new(json!({"PowerState": "Off", "Links": {"ManagedBy": [{"@odata.id": "/m"}]}}));
    let transport = script(move |request| {
        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let mut state = state.lock();
        match (request.method().as_str(), request.uri().path()) {
            ("GET", "/redfish/v1/Systems/1" | "/cd") => return reply(200, &[], state.to_string()),
            ("GET", "/m") => return reply(200, &[], r#"{"VirtualMedia": {"@odata.id": "/v"}}"#),
            ("GET", "/v") => return reply(200, &[], r#"{"Members": [{"@odata.id": "/cd"}]}"#),
            ("POST", "/redfish/v1/Systems/1/Actions/ComputerSystem.Reset") => {
                state["PowerState"] = body["ResetType"].clone();
            }
            ("PATCH", "/cd") => state["Image"] = "shortened.iso".into(),
            ("PATCH", _) => {}
            _ => return reply(404, &[], ""),
        }
        reply(204, &[], "")
    });
    let mut rig = Rig::over(transport, &Sim::default(), BASE);
    rig.set("redfish_address", BASE);
    rig.set("redfish_system_id", "1");
    rig.run(&[insert("good.iso"), FROM_CD, LEGACY]).await.unwrap();
    assert_eq!(rig.perform(&ON).await.unwrap().power, Some(Power::On));
}

#[tokio::test(start_paused = true)]
async fn a_bmc_cannot_lead_the_driver_astray() {
    let elsewhere = "http://elsewhere.test/redfish/v1/Systems/1";
    let members = |links: &[&str]| json!({"Members": links.iter().map(|link| json!({"@odata.id": link})).collect::<Value>()});
    let oversized = json!({"Members": [], "Padding": "x".repeat(2 << 20)});
    for (status, location, body, cause) in [
        (302, elsewhere, json!({}), Cause::BmcBadReply),
        (302, "/again", json!({}), Cause::BmcBadReply),
        (200, "", members(&[elsewhere]), Cause::BmcBadReply),
        (200, "", json!({"Links": {"Sessions": {"@odata.id": elsewhere}}}), Cause::BmcBadReply),
        (200, "", oversized, Cause::BmcBadReply),
        (200, "", members(&["/1", "/2"]), Cause::BmcSystemNotFound),
    ] {
        let body = bytes::Bytes::from(body.to_string());
        let transport = script(move |request| {
            assert_eq!(request.uri().host(), Some("sim.test"));
            reply(status, &[("location", location)], body.clone())
        });
        let mut rig = Rig::over(transport, &Sim::default(), BASE);
        rig.unset("redfish_system_id");
        rig.terms.retry_for = Duration::ZERO;
        assert_eq!(rig.failure(&[Action::ReadPower]).await.cause, cause, "{status} {location}");
    }
}

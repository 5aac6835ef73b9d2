use std::sync::Arc;

use ironlease_drivers::NoPermit;
use ironlease_sim::MachineFault::{self, NoUsbDrive, RefusesMedia};
use ironlease_sim::{CommandKind, Sim};
use ironlease_types::Cause;
use ironlease_types::hardware::Action::{EjectConfigDrive, EjectMedia};
use parking_lot::Mutex;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::faults::FAILURES;
use crate::rig::{BASE, Rig, insert, insert_config_drive, reply, script};

#[tokio::test(start_paused = true)]
async fn the_two_drives_change_apart_under_every_quirk() {
    let is_quirk = |fault: &_| *fault != NoUsbDrive && FAILURES.iter().all(|(failure, _)| failure != fault);
    for quirk in MachineFault::iter().filter(is_quirk) {
        let (rig, cd) = (Rig::new(&[quirk]), Some("images/good.iso"));
        for (action, media, config_drive) in [
            (insert_config_drive("a"), None, Some("a")),
            (insert("good.iso"), cd, Some("a")),
            (insert_config_drive("b"), cd, Some("b")),
            (EjectConfigDrive, cd, None),
            (insert_config_drive("c"), cd, Some("c")),
            (EjectMedia, None, None),
        ] {
            assert_eq!(rig.run(std::slice::from_ref(&action)).await, Ok(()), "{quirk} {action:?}");
            let (machine, url) = (rig.sim.machine(0), |path| format!("{BASE}/{path}"));
            assert_eq!(
                (machine.media, machine.config_drive),
                (media.map(url), config_drive.map(url)),
                "{quirk}"
            );
            rig.perform(&action).await.unwrap();
            assert_eq!(rig.sim.machine(0).commands, machine.commands, "{quirk} {action:?} again");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_second_drive_costs_an_eject_no_request() {
    let rig = Rig::new(&[]);
    rig.perform(&insert("good.iso")).await.unwrap();
    let before = rig.sim.machine(0).requests;
    rig.perform(&EjectMedia).await.unwrap();
    // The system, the manager, its list, both drives; the eject; the CD drive again.
    assert_eq!(rig.sim.machine(0).requests - before, 7);
}

#[tokio::test(start_paused = true)]
async fn without_a_second_drive_only_an_insert_fails() {
    let mut rig = Rig::new(&[NoUsbDrive]);
    assert_eq!(rig.failure(&[insert_config_drive("a")]).await.cause, Cause::UserDataUnsupported);
    rig.run(&[insert("good.iso"), EjectConfigDrive, EjectMedia]).await.unwrap();
    assert_eq!(rig.commands(), [CommandKind::InsertMedia, CommandKind::EjectMedia]);
    rig.bmc.driver = ironlease_drivers::FAKE_HARDWARE;
    assert_eq!(rig.run(&[insert_config_drive("a"), EjectConfigDrive]).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_config_drive_needs_a_permit_and_keeps_its_secret() {
    let mut rig = Rig::new(&[RefusesMedia]);
    let evidence = rig.failure(&[insert_config_drive("a?token=hunter2")]).await;
    assert!(evidence.cause == Cause::MediaRefused && !evidence.detail.contains("hunter2"), "{evidence}");
    rig.terms.permits = None;
    assert_eq!(rig.perform(&insert_config_drive("a")).await, Err(NoPermit.into()));
}

#[tokio::test(start_paused = true)]
async fn a_usb_stick_is_preferred_to_a_floppy_and_the_cd_drive_is_never_taken() {
    // Each drive is named after its media types.
    for (drives, chosen) in [
        (&["/1-Floppy", "/2-CD", "/3-USBStick"][..], Some("/3-USBStick")),
        (&["/1-CD", "/2-Floppy"], Some("/2-Floppy")),
        (&["/1-CD-USBStick", "/2-CD-USBStick"], Some("/2-CD-USBStick")),
        (&["/1-CD-USBStick", "/2-DVD"], None),
    ] {
        let loaded = Arc::new(Mutex::new(None));
        let seen = loaded.clone();
        let transport = script(move |request| {
            let body = match (request.method().as_str(), request.uri().path()) {
                ("GET", "/redfish/v1/Systems/1") => json!({"VirtualMedia": {"@odata.id": "/v"}}),
                ("GET", "/v") => {
                    json!({"Members": drives.iter().map(|id| json!({"@odata.id": id})).collect::<Value>()})
                }
                ("GET", path) => {
                    let is_loaded = loaded.lock().as_deref() == Some(path);
                    json!({"MediaTypes": path.split('-').skip(1).collect::<Value>(), "Inserted": is_loaded})
                }
                (_, path) => json!(loaded.lock().insert(path.to_owned())),
            };
            reply(200, &[], body.to_string())
        });
        let mut rig = Rig::over(transport, &Sim::default(), BASE);
        rig.set("redfish_address", BASE);
        rig.set("redfish_system_id", "1");
        rig.set("redfish_auth_type", "basic");
        assert_eq!(rig.perform(&insert_config_drive("a")).await.is_ok(), chosen.is_some(), "{drives:?}");
        assert_eq!(seen.lock().as_deref(), chosen);
    }
}

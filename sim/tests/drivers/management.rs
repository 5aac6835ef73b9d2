use ironlease_sim::{CommandKind, MachineFault, Sim};
use ironlease_types::hardware::{Action, Light, Listed, Listing, Management, MediaDevice};
use ironlease_types::{Cause, Sealed};
use serde_json::{Value, json};

use crate::ipmi::NMI;
use crate::rig::{BASE, LEGACY, Rig, insert, reply, script};

impl Rig {
    pub async fn rows(&self, listing: Listing) -> Vec<Value> {
        match self.perform(&Action::List(listing)).await.unwrap().listed {
            Some(Listed::Rows(rows)) => rows,
            other => panic!("expected rows, got {other:?}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_inventory_has_the_agents_form_and_needs_no_permit() {
    let mut rig = Rig::new(&[]);
    rig.terms.permits = None;
    let seen = rig.perform(&Action::Inspect).await.unwrap();
    assert_eq!((seen.health.as_deref(), seen.secure_boot), (Some("OK"), Some(false)));
    let inventory = seen.inventory.unwrap();
    for (pointer, value) in [
        ("/cpu/count", json!(16)),
        ("/cpu/architecture", json!("x86_64")),
        ("/memory/physical_mb", json!(65536)),
        ("/disks/0/size", json!(480u64 << 30)),
        ("/disks/5/rotational", json!(true)),
        ("/interfaces/1/mac_address", json!("52:54:01:00:00:00")),
        ("/system_vendor/serial_number", json!("SIM0000000")),
        ("/boot/current_boot_mode", json!("uefi")),
    ] {
        assert_eq!(inventory.pointer(pointer), Some(&value), "{pointer}");
    }

    rig.sim.set_faults(0, &[MachineFault::BendsSchema]);
    let inventory = rig.perform(&Action::Inspect).await.unwrap().inventory.unwrap();
    assert_eq!(inventory["memory"]["physical_mb"], 65536, "the modules are summed");
    assert_eq!(inventory["interfaces"].as_array().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn restarts_never_cut_the_power_and_only_the_latest_events_are_read() {
    let rig = Rig::new(&[]);
    rig.run(&vec![Action::Manage(Management::Restart); 60]).await.unwrap();
    assert_eq!(rig.commands()[..2], [CommandKind::PowerOn, CommandKind::Restart]);
    let log = rig.perform(&Action::ReadEventLog).await.unwrap().event_log.unwrap();
    assert_eq!(log.lines().count(), 50);
    assert!(log.ends_with("OK The system began its boot 60."), "{log}");
}

#[tokio::test(start_paused = true)]
async fn the_last_page_of_a_long_event_log_is_read() {
    let transport = script(|request| {
        let link = |path: &str| json!({"@odata.id": path});
        let body = match request.uri().path() {
            "/logs" => json!({"Members": [link("/sel")]}),
            "/sel" => json!({"Entries": link("/entries")}),
            "/entries" => {
                let skip = request.uri().query().map_or(0, |query| query["$skip=".len()..].parse().unwrap());
                let entry = |at| json!({"Created": format!("{at:04}"), "Message": "Login with sim-secret"});
                json!({"Members@odata.count": 900, "Members": (skip..skip + 50).map(entry).collect::<Value>()})
            }
            _ => json!({"LogServices": link("/logs")}),
        };
        reply(200, &[], body.to_string())
    });
    let mut rig = Rig::over(transport, &Sim::default(), BASE);
    rig.set("redfish_auth_type", "basic");
    let log = rig.perform(&Action::ReadEventLog).await.unwrap().event_log.unwrap();
    assert!(log.starts_with("0850 ") && log.ends_with("0899 Login with ***"), "{log}");
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_is_sent_at_most_once() {
    for polls in 0..3 {
        let rig = Rig::new(&[MachineFault::CutsConnections]);
        for _ in 0..polls {
            rig.perform(&Action::ListTasks).await.unwrap();
        }
        let _ = rig.perform(&NMI).await;
        assert_eq!(rig.commands(), [CommandKind::InjectNmi]);
    }
}

#[tokio::test(start_paused = true)]
async fn secure_boot_is_set_once_and_needs_uefi() {
    let (rig, set) = (Rig::new(&[]), |on| Action::Manage(Management::SecureBoot(on)));
    rig.run(&[set(true), set(true), Action::Manage(Management::ResetSecureBootKeys { to_default: true })])
        .await
        .unwrap();
    assert_eq!(rig.commands(), [CommandKind::SetSecureBoot, CommandKind::ResetSecureBootKeys]);
    assert_eq!(rig.perform(&Action::ReadPower).await.unwrap().secure_boot, Some(true));
    assert_eq!(rig.failure(&[set(false), LEGACY, set(true)]).await.cause, Cause::Unsupported);
}

#[tokio::test(start_paused = true)]
async fn both_kinds_of_indicator_are_set() {
    let rig = Rig::new(&[]);
    let lights = async || match rig.perform(&Action::List(Listing::Indicators)).await.unwrap().listed {
        Some(Listed::Indicators(lights)) => lights,
        other => panic!("expected indicators, got {other:?}"),
    };
    let set = |name: &str, state| Action::Manage(Management::SetIndicator { name: name.into(), state });
    let system = lights().await.remove(1).name;
    rig.run(&[set("1@chassis", Light::On), set(&system, Light::Blinking)]).await.unwrap();
    assert_eq!(
        Vec::from_iter(lights().await.iter().map(|it| it.state)),
        [Some(Light::On), Some(Light::Blinking)]
    );
    assert_eq!(rig.failure(&[set("1@chassis", Light::Blinking)]).await.cause, Cause::Unsupported);
}

#[tokio::test(start_paused = true)]
async fn media_go_to_the_named_drive_and_are_listed_without_secrets() {
    let rig = Rig::new(&[]);
    let attach = |device| {
        Action::Manage(Management::AttachMedia { device, url: Sealed::new("nfs://files.test/a.img") })
    };
    let images = async || {
        rig.rows(Listing::VirtualMedia).await.iter().map(|row| row["image"].clone()).collect::<Value>()
    };
    rig.run(&[attach(MediaDevice::Disk), insert("boot/nodes/1/hunter2/boot.iso?token=hunter2")])
        .await
        .unwrap();
    let served = format!("{BASE}/images/boot/nodes/******/boot.iso?token=******");
    assert_eq!(images().await, json!(["nfs://files.test/a.img", served]));
    assert_eq!(rig.failure(&[attach(MediaDevice::Floppy)]).await.cause, Cause::Unsupported);
    rig.perform(&Action::Manage(Management::DetachMedia(vec![MediaDevice::Floppy, MediaDevice::Disk])))
        .await
        .unwrap();
    assert_eq!(images().await, json!([null, served]));
}

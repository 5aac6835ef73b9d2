//! What each maker's quirk calls for, beyond a deploy that succeeds.

use std::sync::Arc;

use ironlease_sim::CommandKind::*;
use ironlease_sim::MachineFault::{self, *};
use ironlease_sim::Sim;
use ironlease_types::Cause;
use ironlease_types::hardware::{Action, BootDevice, BootMode, Job, Management, Power, StagedSetting};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::ipmi::{FROM_NETWORK, boot_from};
use crate::rig::{BASE, FROM_CD, LEGACY, OFF, ON, Rig, insert, insert_config_drive, reply, script};

#[tokio::test(start_paused = true)]
async fn only_a_bmc_that_keeps_no_boot_device_says_that_it_forgets() {
    let rows = [
        (OnceOnly, true, 1),
        (RefusesContinuous, true, 3),
        (NeedsAllBootFields, false, 2),
        (BusyInSelfTest, false, 0),
    ];
    for (quirk, forgets, commands) in rows {
        let rig = Rig::new(&[quirk]);
        rig.perform(&ON).await.unwrap();
        assert_eq!(rig.perform(&FROM_CD).await.unwrap().forgets_boot_device, forgets, "{quirk}");
        assert!(commands == 0 || rig.commands().len() == 1 + commands, "{quirk}: {:?}", rig.commands());
    }
}

#[tokio::test(start_paused = true)]
async fn a_boot_device_that_is_refused_with_its_unchanged_span_goes_alone() {
    let rig = Rig::new(&[RefusesUnchangedBoot]);
    rig.perform(&FROM_CD).await.unwrap();
    assert!(!rig.perform(&FROM_NETWORK).await.unwrap().forgets_boot_device);
    assert_eq!(rig.sim.machine(0).boot_device, Some(BootDevice::Pxe));
}

#[tokio::test(start_paused = true)]
async fn a_machine_with_no_target_for_its_disk_follows_its_own_order() {
    let rig = Rig::new(&[NoDiskTarget]);
    rig.run(&[FROM_CD, boot_from(BootDevice::Disk, None), ON]).await.unwrap();
    assert_eq!(rig.sim.machine(0).booted_from, None);
    assert_eq!(rig.failure(&[boot_from(BootDevice::Bios, None)]).await.cause, Cause::Unsupported);
}

#[tokio::test(start_paused = true)]
async fn a_staged_setting_is_reported_also_to_a_successor_and_shows_after_a_start() {
    let secure = Action::Manage(Management::SecureBoot(true));
    for (action, setting) in
        [(LEGACY, StagedSetting::BootMode(BootMode::Bios)), (secure, StagedSetting::SecureBoot(true))]
    {
        let rig = Rig::new(&[StagesSettings]);
        for _ in 0..2 {
            assert_eq!(rig.perform(&action).await.unwrap().staged, Some(setting));
        }
        let wait =
            Action::AwaitJob { job: Job::ApplyStaged(setting), task: None, before: Default::default() };
        assert_eq!(rig.failure(std::slice::from_ref(&wait)).await.cause, Cause::BootSettingIgnored);
        rig.run(&[ON, wait]).await.unwrap();
        assert_eq!(rig.perform(&action).await.unwrap().staged, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_profile_is_waited_for_and_its_failure_is_no_success() {
    let rig = Rig::new(&[PhysicalCd]);
    rig.perform(&FROM_CD).await.unwrap();
    assert_eq!(
        (rig.commands(), rig.sim.machine(0).boot_device),
        (vec![ImportProfile], Some(BootDevice::Cdrom))
    );
    rig.sim.set_faults(0, &[PhysicalCd, FailsJobs]);
    assert_eq!(rig.failure(&[FROM_CD]).await.cause, Cause::BootSettingIgnored);
}

#[tokio::test(start_paused = true)]
async fn a_described_shutdown_is_used_and_a_baseboard_is_no_second_machine() {
    let mut rig = Rig::new(&[DescribesActions, HasBaseboard]);
    rig.unset("redfish_system_id");
    rig.run(&[ON, Action::SoftPowerOff, Action::ResetBmc]).await.unwrap();
    assert_eq!(
        (rig.commands(), rig.sim.machine(0).power),
        (vec![PowerOn, SoftPowerOff, ResetBmc], Power::Off)
    );
}

#[tokio::test(start_paused = true)]
async fn an_inventory_has_the_service_tag_and_neither_the_bmcs_link_nor_a_zero() {
    let inventory = async |faults: &[MachineFault]| {
        Rig::new(faults).perform(&Action::Inspect).await.unwrap().inventory.unwrap()
    };
    let (plain, odd) = (inventory(&[]).await, inventory(&[PhysicalCd, SharedBmcLink, UnknownMemory]).await);
    assert_eq!(odd["system_vendor"]["serial_number"], "TAG0000");
    assert_eq!((&odd["interfaces"], &odd["memory"]["physical_mb"]), (&plain["interfaces"], &Value::Null));
}

#[tokio::test(start_paused = true)]
async fn stale_ipmi_flags_tell_no_boot_mode() {
    let rig = Rig::ipmi(&[IpmiStaleBootFlags]);
    assert_eq!(rig.perform(&Action::ReadPower).await.unwrap().boot_mode, None);
    rig.run(&[OFF, boot_from(BootDevice::Pxe, None)]).await.unwrap();
    assert_eq!(rig.sim.machine(0).boot_mode, BootMode::Uefi);
}

/// Four drives of every kind, of which those before `first_usable` answer 400. Returns their images too.
fn universal_drives(first_usable: usize) -> (Rig, Arc<Mutex<[Value; 4]>>) {
    let images = Arc::new(Mutex::new([const { Value::Null }; 4]));
    let shown = images.clone();
    let transport = script(move |request| {
        let (path, mut images) = (request.uri().path(), images.lock());
        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let resource = match (
            request.method().as_str(),
            path.strip_prefix("/drives/").map(|at| at.parse::<usize>().unwrap()),
        ) {
            ("PATCH", Some(at)) if at < first_usable => return reply(400, &[], ""),
            ("PATCH", Some(at)) => {
                images[at] = body["Image"].clone();
                return reply(204, &[], "");
            }
            (_, Some(at)) => json!({"MediaTypes": ["CD", "USBStick"], "Image": images[at]}),
            _ if path == "/drives" => {
                json!({"Members": (0..4).map(|at| json!({"@odata.id": format!("/drives/{at}")})).collect::<Value>()})
            }
            _ => json!({"VirtualMedia": {"@odata.id": "/drives"}}),
        };
        reply(200, &[], resource.to_string())
    });
    let mut rig = Rig::over(transport, &Sim::default(), BASE);
    rig.set("redfish_auth_type", "basic");
    (rig, shown)
}

#[tokio::test(start_paused = true)]
async fn a_cd_in_a_later_drive_is_replaced_and_ejected_there_apart_from_the_config_drive() {
    let (rig, images) = universal_drives(2);
    let (cd, drive) = (|name| json!(format!("{BASE}/images/{name}")), json!(format!("{BASE}/drive.img")));
    for (action, expected) in [
        (insert("good.iso"), [cd("good.iso"), Value::Null]),
        (insert_config_drive("drive.img"), [cd("good.iso"), drive.clone()]),
        (insert("good2.iso"), [cd("good2.iso"), drive]),
        (Action::EjectConfigDrive, [cd("good2.iso"), Value::Null]),
        (Action::EjectMedia, [Value::Null, Value::Null]),
    ] {
        rig.perform(&action).await.unwrap();
        assert_eq!(images.lock()[2..], expected, "{action:?}");
    }
    assert_eq!(universal_drives(4).0.failure(&[insert("good.iso")]).await.cause, Cause::MediaRefused);
}

#[tokio::test(start_paused = true)]
async fn only_a_machine_that_boots_its_disk_is_started_without_its_boot_device() {
    for (device, power) in [(BootDevice::Disk, Power::On), (BootDevice::Cdrom, Power::Off)] {
        let mut rig = Rig::new(&[IgnoresBootSettings]);
        rig.bmc.before_start = Some(Box::new(boot_from(device, None)));
        assert_eq!((rig.perform(&ON).await.is_ok(), rig.sim.machine(0).power), (power == Power::On, power));
    }
}

#[tokio::test(start_paused = true)]
async fn secure_boot_goes_by_the_mode_of_the_next_start() {
    let rig = Rig::new(&[BootInSettings]);
    let secure = Action::Manage(Management::SecureBoot(true));
    rig.run(&[LEGACY, ON, OFF, Action::SetBootMode(BootMode::Uefi), secure]).await.unwrap();
}

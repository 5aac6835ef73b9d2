use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ironlease_drivers::console::Terminal;
use ironlease_drivers::ipmi::{Datagrams, Link};
use ironlease_drivers::{Drivers, Hardware, NoPermit};
use ironlease_sim::MachineFault::*;
use ironlease_sim::{CommandKind, Sim};
use ironlease_types::Cause;
use ironlease_types::hardware::{Action, BootDevice, BootMode, BootOverride, Management, Power};
use prometheus::Registry;
use tokio::time::{Instant, sleep};

use crate::rig::{Grants, LEGACY, OFF, ON, Rig, insert};

pub const NMI: Action = Action::Manage(Management::InjectNmi);

pub const fn boot_from(device: BootDevice, mode: Option<BootMode>) -> Action {
    Action::SetBootDevice { device, persistent: true, mode }
}

pub const FROM_NETWORK: Action = boot_from(BootDevice::Pxe, Some(BootMode::Uefi));

#[tokio::test(start_paused = true)]
async fn each_quirk_is_survived_without_a_repeated_command() {
    use CommandKind::*;
    for quirk in [
        IpmiRefusesSuite,
        IpmiInvalidRole,
        IpmiIgnoresSuite,
        IpmiBusy,
        IpmiLosesAnswers,
        IpmiHidesBootFlags,
        RefusesReachedPower,
        OneSessionSlot,
        ForgetsSessions,
    ] {
        let rig = Rig::ipmi(&[quirk]);
        let steps = [OFF, FROM_NETWORK, ON, ON, Action::SoftPowerOff, OFF, ON, OFF];
        assert_eq!(rig.run(&steps).await, Ok(()), "{quirk}");
        assert_eq!(rig.commands(), [SetBootDevice, PowerOn, SoftPowerOff, PowerOn, PowerOff], "{quirk}");
        let machine = rig.sim.machine(0);
        assert_eq!(
            (machine.boot_device, machine.boot_mode),
            (Some(BootDevice::Pxe), BootMode::Uefi),
            "{quirk}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn each_failure_has_its_cause_within_the_deadline() {
    for (fault, cause) in [
        (Dead, Cause::BmcUnreachable),
        (Garbage, Cause::BmcUnreachable),
        (RefusesLogin, Cause::BmcLoginRefused),
        (SessionsFull, Cause::BmcSessionsFull),
        (ServerErrors, Cause::BmcError),
        (RejectsCommands, Cause::BmcCommandRefused),
        (IgnoresBootSettings, Cause::BootSettingIgnored),
        (WillNotPowerOn, Cause::PowerOnFailed),
        (WillNotPowerOff, Cause::PowerOffFailed),
    ] {
        let (rig, began) = (Rig::ipmi(&[fault]), Instant::now());
        assert_eq!(rig.failure(&[FROM_NETWORK, ON, OFF]).await.cause, cause, "{fault}");
        assert!(began.elapsed() < Duration::from_secs(130), "{fault}");
    }
    assert_eq!(Rig::ipmi(&[]).failure(&[insert("good.iso")]).await.cause, Cause::Unsupported);
}

#[tokio::test(start_paused = true)]
async fn a_named_cipher_suite_is_the_only_one_tried() {
    let mut rig = Rig::ipmi(&[IpmiRefusesSuite]);
    rig.set("ipmi_cipher_suite", 17);
    assert!(rig.failure(&[ON]).await.detail.contains("cipher suite 17"));
    rig.set("ipmi_cipher_suite", "3");
    rig.perform(&ON).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_boot_mode_goes_with_every_boot_device() {
    let (rig, mode) = (Rig::ipmi(&[]), |rig: &Rig| rig.sim.machine(0).boot_mode);
    rig.perform(&boot_from(BootDevice::Pxe, None)).await.unwrap();
    assert_eq!(mode(&rig), BootMode::Uefi);
    rig.run(&[boot_from(BootDevice::Disk, None), LEGACY]).await.unwrap();
    let seen = rig.perform(&Action::ReadPower).await.unwrap();
    assert_eq!(mode(&rig), BootMode::Bios);
    assert_eq!(seen.boot_override, Some(BootOverride { device: BootDevice::Disk, persistent: true }));

    rig.sim.set_faults(0, &[IpmiHidesBootFlags]);
    for wanted in [BootMode::Uefi, BootMode::Bios] {
        rig.perform(&boot_from(BootDevice::Disk, Some(wanted))).await.unwrap();
        assert_eq!(mode(&rig), wanted);
    }
}

#[tokio::test(start_paused = true)]
async fn no_command_arrives_without_a_live_permit() {
    let (refused, lapsed, lapses_on_the_way) = (|_| Err(NoPermit), |_| Ok(0), |_| Ok(1));
    for grants in [Grants::new(refused), Grants::new(lapsed), Grants::new(lapses_on_the_way)] {
        let mut rig = Rig::ipmi(&[]);
        rig.terms.permits = Some(grants);
        for action in [ON, FROM_NETWORK, NMI] {
            assert_eq!(rig.perform(&action).await, Err(NoPermit.into()), "{action:?}");
        }
        assert_eq!(rig.commands(), []);
    }
    let (mut rig, grants) = (Rig::ipmi(&[RejectsCommands]), Grants::new(|_| Ok(usize::MAX)));
    rig.terms.permits = Some(grants.clone());
    rig.failure(&[ON]).await;
    assert!(grants.granted() > 1);
    assert_eq!(rig.commands().len(), grants.granted());
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_whose_answer_was_lost_is_not_repeated() {
    // The third request of the session is the interrupt.
    let rig = Rig::ipmi(&[IpmiLosesAnswers]);
    assert_eq!(rig.failure(&[NMI]).await.cause, Cause::BmcTimeout);
    assert_eq!(rig.commands(), [CommandKind::InjectNmi]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_never_cuts_the_power() {
    let rig = Rig::ipmi(&[]);
    rig.run(&vec![Action::Manage(Management::Restart); 2]).await.unwrap();
    assert_eq!(rig.commands(), [CommandKind::PowerOn, CommandKind::Restart]);
    assert_eq!((rig.sim.machine(0).boots, rig.sim.machine(0).power), (2, Power::On));
}

#[tokio::test(start_paused = true)]
async fn a_session_is_reused_and_is_closed_when_idle_or_at_the_end() {
    let rig = Rig::ipmi(&[]);
    rig.perform(&OFF).await.unwrap();
    let requests = rig.sim.machine(0).requests;
    rig.perform(&OFF).await.unwrap();
    assert_eq!((rig.sim.machine(0).requests, rig.sim.machine(0).sessions), (requests + 1, 1));
    sleep(Duration::from_secs(21)).await;
    assert_eq!(rig.sim.machine(0).sessions, 0);
    rig.perform(&OFF).await.unwrap();
    rig.drivers.close().await;
    assert_eq!(rig.sim.machine(0).sessions, 0);
}

#[tokio::test(start_paused = true)]
async fn only_the_latest_events_are_read() {
    let rig = Rig::ipmi(&[]);
    assert_eq!(rig.perform(&Action::ReadEventLog).await.unwrap().event_log.unwrap(), "");
    rig.run(&vec![Action::Manage(Management::Restart); 300]).await.unwrap();
    let log = rig.perform(&Action::ReadEventLog).await.unwrap().event_log.unwrap();
    assert_eq!(log.lines().count(), 50);
    assert!(log.starts_with("251 s") && log.lines().last().unwrap().starts_with("300 s"), "{log}");
}

/// Sends, before each true answer, every shortening of it and a copy with one byte changed.
struct Mangler {
    sim: Sim,
    changed_byte: usize,
}

struct Mangled(Box<dyn Link>, usize, Vec<Vec<u8>>);

#[async_trait]
impl Datagrams for Mangler {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Link>> {
        Ok(Box::new(Mangled(self.sim.connect(host, port).await?, self.changed_byte, Vec::new())))
    }
}

#[async_trait]
impl Link for Mangled {
    fn send(&mut self, datagram: &[u8]) -> io::Result<()> {
        self.0.send(datagram)
    }

    async fn receive(&mut self) -> io::Result<Vec<u8>> {
        if self.2.is_empty() {
            let answer = self.0.receive().await?;
            let mut changed = answer.clone();
            changed[self.1 % answer.len()] ^= 0x11;
            self.2 =
                (0..=answer.len()).rev().map(|length| answer[..length].to_vec()).chain([changed]).collect();
        }
        Ok(self.2.pop().unwrap())
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_answer_is_never_believed() {
    let mut successes = 0;
    for changed_byte in 0..90 {
        let mut rig = Rig::ipmi(&[]);
        rig.terms.retry_for = Duration::ZERO;
        let mangler = Arc::new(Mangler { sim: rig.sim.clone(), changed_byte });
        rig.drivers = Drivers::new(rig.sim.transport(), &Registry::new()).with_datagrams(mangler);
        if let Ok(seen) = rig.perform(&Action::ReadPower).await {
            assert_eq!((seen.power, seen.boot_override), (Some(Power::Off), None), "byte {changed_byte}");
            successes += 1;
        }
    }
    assert!(successes > 0);
}

#[tokio::test(start_paused = true)]
async fn a_console_leaves_a_bmcs_last_session_slot_to_commands() {
    let rig = Rig::ipmi(&[OneSessionSlot]);
    let (mut terminal, _keyboard, _screen) = Terminal::new(Duration::from_secs(5), true);
    let lost = rig.drivers.relay_console(&rig.bmc, &mut terminal).await.unwrap();
    assert!(lost.detail.contains("last session slot"), "{lost}");
    assert_eq!(rig.sim.machine(0).sessions, 0);
}

//! Other people's IPMI: OpenIPMI's BMC for the driver, and ipmitool for cipher suite 17, which that BMC lacks.

use ironlease_drivers::Drivers;
use ironlease_sim::Sim;
use ironlease_test_backends::OpenIpmi;
use ironlease_types::Cause;
use ironlease_types::hardware::{Action, BootDevice, BootMode, Power};
use prometheus::Registry;
use tokio::net::UdpSocket;
use tokio::process::Command;

use crate::ipmi::{FROM_NETWORK, NMI, boot_from};
use crate::rig::{OFF, ON, Rig};

async fn ipmitool(port: u16, suite: &str, command: &str) -> String {
    let output = Command::new("ipmitool")
        .args(["-I", "lanplus", "-H", "127.0.0.1", "-p", &port.to_string(), "-C", suite, "-U", "admin", "-E"])
        .args(command.split(' '))
        .env("IPMI_PASSWORD", "sim-secret")
        .output();
    let output = output.await.expect("ipmitool is needed: run the tests under scripts/with-ipmi");
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn the_driver_controls_openipmis_bmc() {
    let directory = tempfile::tempdir().unwrap();
    let peer = OpenIpmi::start(directory.path(), None).await.unwrap();
    let mut rig = Rig::ipmi(&[]);
    rig.drivers = Drivers::new(rig.sim.transport(), &Registry::new());
    rig.bmc.driver_info = crate::rig::guarded(peer.driver_info());

    rig.run(&[OFF, FROM_NETWORK, ON, ON]).await.unwrap();
    assert!(ipmitool(peer.port, "3", "power status").await.contains("is on"));
    rig.run(&[Action::SoftPowerOff, boot_from(BootDevice::Disk, Some(BootMode::Bios)), ON, OFF])
        .await
        .unwrap();
    assert_eq!(peer.changes(), ["boot pxe", "power 1", "shutdown 1", "boot default", "power 1", "power 0"]);
    let seen = rig.perform(&Action::ReadPower).await.unwrap();
    assert_eq!((seen.power, seen.boot_override.unwrap().device), (Some(Power::Off), BootDevice::Disk));
    assert_eq!(rig.failure(&[NMI]).await.cause, Cause::Unsupported);

    // Add SEL Entry: an uncorrectable memory error.
    ipmitool(peer.port, "3", "raw 0x0a 0x44 0 0 2 0 0 0 0 0x20 0 4 0x0c 0x53 0x6f 1 0xff 0xff").await;
    let log = rig.perform(&Action::ReadEventLog).await.unwrap().event_log.unwrap();
    assert!(log.ends_with("memory sensor 0x53 asserted event 0x6f, data 01ffff"), "{log}");

    for (key, value) in [("ipmi_password", "wrong"), ("ipmi_username", "nobody")] {
        rig.set(key, value);
        assert_eq!(rig.failure(&[Action::ReadPower]).await.cause, Cause::BmcLoginRefused, "{key}");
    }
}

#[tokio::test]
async fn ipmitool_agrees_with_our_end_of_both_cipher_suites() {
    let (sim, socket) = (Sim::default(), UdpSocket::bind("127.0.0.1:0").await.unwrap());
    let port = socket.local_addr().unwrap().port();
    tokio::spawn(sim.serve_ipmi(0, socket));
    for (suite, command, device, mode) in [
        ("17", "chassis bootdev pxe options=efiboot", BootDevice::Pxe, BootMode::Uefi),
        ("3", "chassis bootdev disk", BootDevice::Disk, BootMode::Bios),
    ] {
        ipmitool(port, suite, command).await;
        let machine = sim.machine(0);
        assert_eq!((machine.boot_device, machine.boot_mode, machine.sessions), (Some(device), mode, 0));
    }
}

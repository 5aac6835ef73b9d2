//! A rescue, with OpenSSH's client as the tenant.

use std::os::unix::fs::PermissionsExt;
use std::process::{Output, Stdio};

use serde_json::json;
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::guest::MAC;
use crate::lab::{Lab, NODE, from_script, until};
use crate::network::{lab_on_ipv6, start_dhcpv6};

const PASSWORD: &str = "it's $(only) a test";
const LEASED: &str = "fd77::77";
const TENANT: &str = "10.77.0.50";

async fn ssh(lab: &Lab, password: &str, command: &str) -> Output {
    let prompt = lab.guest.path("askpass");
    std::fs::write(&prompt, "#!/bin/sh\nprintf '%s\\n' \"$PASSWORD\"\n").unwrap();
    std::fs::set_permissions(&prompt, PermissionsExt::from_mode(0o755)).unwrap();
    let mut ssh = Command::new("ssh");
    // With a terminal, as a person would have.
    ssh.args("-v -tt -F none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null".split(' '));
    ssh.args("-o PreferredAuthentications=password -o NumberOfPasswordPrompts=1".split(' '));
    ssh.env("SSH_ASKPASS", prompt).env("SSH_ASKPASS_REQUIRE", "force").env("PASSWORD", password);
    ssh.args([&format!("rescue@{TENANT}"), command]).stdin(Stdio::null()).output().await.unwrap()
}

#[tokio::test]
#[ignore = "run by scripts/test-qemu"]
async fn a_rescue_gives_a_login_and_leaves_the_disk_as_it_was() {
    let lab = lab_on_ipv6().await.unwrap();
    let _dhcp = start_dhcpv6(LEASED).unwrap();
    let image = std::fs::read(from_script("QEMU_IMAGES").unwrap().join("tiny.raw")).unwrap();
    lab.guest.write_disk(0, &image).unwrap();
    let disk = std::fs::read(lab.guest.path("disk")).unwrap();
    let network_data = json!({
        "links": [
            {"id": "card", "type": "phy", "ethernet_mac_address": MAC},
            {"id": "tagged", "type": "vlan", "vlan_mac_address": MAC, "vlan_link": "card", "vlan_id": 7},
        ],
        "networks": [
            {"type": "ipv4", "link": "card", "ip_address": TENANT, "netmask": "255.255.255.0"},
            {"type": "ipv4", "link": "tagged", "ip_address": "10.78.0.50", "netmask": "255.255.255.0",
             "routes": [{"network": "10.79.0.0", "netmask": "255.255.0.0", "gateway": "10.80.0.1"}]},
        ],
        "services": [{"type": "dns", "address": "10.78.0.2"}],
    });
    let patch = json!([
        {"op": "add", "path": "/rescue_interface", "value": "agent"},
        {"op": "add", "path": "/instance_info/configdrive", "value": {"network_data": network_data}},
    ]);
    lab.stage.client().patch(NODE, patch).await.unwrap();
    lab.provision(json!({"target": "adopt"}), "active").await.unwrap();

    lab.provision(json!({"target": "rescue", "rescue_password": PASSWORD}), "rescue").await.unwrap();
    assert!(lab.guest.console().contains(&format!("listening at https://[{LEASED}]:9999")));
    until("the SSH server", async || Ok(TcpStream::connect((TENANT, 22)).await.ok())).await.unwrap();
    lab.guest.shows("10.78.0.50/24", 1).await.unwrap();
    let api = TcpStream::connect((TENANT, 9999)).await;
    assert_eq!(api.unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);

    let refused = ssh(&lab, "another password", "true").await;
    assert!(String::from_utf8_lossy(&refused.stderr).contains("Permission denied"), "{refused:?}");
    let look = "mount -t ext4 -o ro /dev/vda1 /mnt && ls -1 /mnt && umount /mnt && ip route && ip address && \
                cat /proc/net/vlan/config /etc/resolv.conf";
    let login = ssh(&lab, PASSWORD, look).await;
    let [shown, log] = [&login.stdout, &login.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(login.status.success(), "{shown}\n{log}");
    for words in ["lost+found", "10.79.0.0/16 via 10.80.0.1 dev vlan1", "| 7  | eth0", "nameserver 10.78.0.2"]
    {
        assert!(shown.contains(words), "{words} is not in {shown}");
    }
    assert!(!shown.contains(LEASED), "{shown}");
    let host_key = log.split_whitespace().find(|word| word.starts_with("SHA256:")).unwrap();
    let console = lab.guest.console();
    assert!(
        console.contains(host_key) && !console.contains(" failed: ") && !console.contains("cannot write")
    );
    assert!(std::fs::read(lab.guest.path("disk")).unwrap() == disk);
    assert!(!(console + &lab.stage.conductors[0].log()).contains(PASSWORD));

    lab.provision(json!({"target": "unrescue"}), "active").await.unwrap();
    lab.guest.shows("the guest is ready", 1).await.unwrap();
}

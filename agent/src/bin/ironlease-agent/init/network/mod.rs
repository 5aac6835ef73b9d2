//! Sets up the machine's network: what its conductor has named, and DHCP and SLAAC on every other card.

mod plan;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use ironlease_types::agent::network::{LinkKind, Network};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use self::plan::{Change, Plan, Request};
use super::busybox::{self, BUSYBOX};
use crate::{console, linux};

const SCRIPT: &str = "/run/dhcp.sh";
const DHCPCD: &str = "/usr/sbin/dhcpcd";
const DHCPCD_SETTINGS: &str = "/run/dhcpcd.conf";

pub struct Networking {
    plan: Plan,
    /// One that has ended is started again.
    clients: Vec<(Request, Child)>,
}

impl Networking {
    pub fn new(network: Network, boot_mac: Option<String>) -> Result<Self> {
        std::fs::write(SCRIPT, include_str!("dhcp.sh"))?;
        std::fs::set_permissions(SCRIPT, PermissionsExt::from_mode(0o755))?;
        // Nothing outlasts a boot, so a machine gets the same addresses again only if it goes by its cards.
        let settings = "duid ll\nslaac hwaddr\nnodev\noption dhcp6_name_servers, dhcp6_domain_search\n";
        std::fs::write(DHCPCD_SETTINGS, settings)?;
        std::fs::create_dir_all("/var/lib/dhcpcd")?;
        Ok(Self { plan: begin(network, boot_mac), clients: Vec::new() })
    }

    /// What fails is shown and passed over, since the rest may be enough to reach a conductor.
    pub fn keep_up(&mut self) {
        for change in self.plan.advance(&linux::interfaces()) {
            self.apply(change);
        }
        for (request, client) in &mut self.clients {
            if !matches!(client.try_wait(), Ok(None))
                && let Ok(new) = start_client(request)
            {
                *client = new;
            }
        }
    }

    pub fn change_to(&mut self, network: Network) {
        for (_, mut client) in self.clients.drain(..) {
            let _ = killpg(Pid::from_raw(client.id().cast_signed()), Signal::SIGKILL);
            let _ = client.wait();
        }
        for change in self.plan.undo() {
            self.apply(change);
        }
        self.plan = begin(network, None);
    }

    fn apply(&mut self, change: Change) {
        let outcome = match change {
            Change::Ip(arguments) => {
                busybox::run(&Vec::from_iter(["ip"].into_iter().chain(arguments.split(' '))))
            }
            Change::Write(path, value) => {
                std::fs::write(&path, &value).with_context(|| format!("cannot write {value} to {path}"))
            }
            // The kernel then does SLAAC by itself.
            Change::Ask(request) if request.is_ipv6 && !Path::new(DHCPCD).exists() => Ok(()),
            Change::Ask(request) => start_client(&request).map(|client| self.clients.push((request, client))),
            Change::Say(line) => return console(&line),
        };
        if let Err(error) = outcome {
            console(&format!("{error:#}"));
        }
    }
}

fn begin(network: Network, boot_mac: Option<String>) -> Plan {
    let servers: String =
        network.name_servers.iter().map(|server| format!("nameserver {server}\n")).collect();
    if let Err(error) = std::fs::write("/etc/resolv.conf", servers) {
        console(&format!("cannot write /etc/resolv.conf: {error}"));
    }
    for card in network.links.iter().filter(|link| link.kind == LinkKind::Card) {
        console(&format!("looking for the card {}", card.mac));
    }
    Plan::new(network, boot_mac)
}

fn start_client(Request { interface, is_ipv6, metric }: &Request) -> Result<Child> {
    let mut client = Command::new(if *is_ipv6 { DHCPCD } else { BUSYBOX });
    if *is_ipv6 {
        client.args(["-6", "-B", "-t", "0", "-f", DHCPCD_SETTINGS, "-c", SCRIPT, "-m", &metric.to_string()]);
    } else {
        client.args([
            "udhcpc",
            "-f",
            "-t",
            "0",
            "-T",
            "2",
            "-O",
            "mtu",
            "-O",
            "staticroutes",
            "-s",
            SCRIPT,
            "-i",
        ]);
    }
    client.arg(interface).env("METRIC", metric.to_string()).process_group(0);
    // An interface without a cable would fill the console.
    client.stdout(Stdio::null()).stderr(Stdio::null()).spawn().context("cannot start a DHCP client")
}

//! The provisioning network: one tap device in the suite's own namespace, with real dnsmasq on it.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use axum::Router;
use ironlease::local::Plan;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};

use crate::guest::Firmware;
use crate::lab::{Boot, Lab, PROGRAM, from_script};

/// `scripts/test-qemu` makes it, with this address.
pub const TAP: &str = "guest0";
pub const HOST: &str = "10.77.0.1";
const HOST_V6: &str = "fd77::1";
const RANGE: [&str; 3] = ["--range", "10.77.0.100", "10.77.0.120"];

/// A guest must have nowhere to go but the test's servers.
pub fn require_isolation() -> Result<()> {
    let devices = std::fs::read_to_string("/proc/self/net/dev")?;
    let routes = std::fs::read_to_string("/proc/self/net/route")?;
    let is_alone = devices.contains(TAP) && routes.lines().skip(1).all(|route| route.starts_with(TAP));
    ensure!(is_alone, "this is not the suite's own network namespace; run scripts/test-qemu");
    Ok(())
}

pub async fn serve(router: Router) -> Result<String> {
    let listener = TcpListener::bind((HOST, 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(url)
}

/// Writes what `ironlease dnsmasq` prints, and has dnsmasq check it.
pub async fn configure_dnsmasq(file: &Path, conductor: &str, arguments: &[&str]) -> Result<()> {
    let mut generate = Command::new(PROGRAM);
    generate.args(["dnsmasq", "--interface", TAP, "--conductor", conductor]).args(arguments);
    let generated = generate.arg("--tftp-root").arg(from_script("IPXE_DIR")?).output().await?;
    ensure!(generated.status.success(), "{}", String::from_utf8_lossy(&generated.stderr));
    std::fs::write(file, generated.stdout)?;
    let checked = Command::new("dnsmasq").args(["--test", "-C"]).arg(file).output().await?;
    ensure!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    Ok(())
}

/// Its log is `dnsmasq.log` in the directory.
pub async fn start_dnsmasq(directory: &Path, conductor: &str) -> Result<Child> {
    let file = directory.join("dnsmasq.conf");
    configure_dnsmasq(&file, conductor, &RANGE).await?;
    let mut dnsmasq = Command::new("dnsmasq");
    dnsmasq
        .args(["--no-daemon", "--leasefile-ro", "--no-ping", "--log-dhcp", "--log-facility=-", "-C"])
        .arg(file);
    dnsmasq.stdin(Stdio::null()).stderr(std::fs::File::create(directory.join("dnsmasq.log"))?);
    dnsmasq.kill_on_drop(true).spawn().context("cannot start dnsmasq")
}

/// Puts the host into that address's /64.
pub async fn add_host_address(address: &str) -> Result<()> {
    require_isolation()?;
    let mut ip = Command::new("ip");
    let status =
        ip.args(["address", "replace", &format!("{address}/64"), "dev", TAP, "nodad"]).status().await?;
    ensure!(status.success(), "ip ended with {status}");
    Ok(())
}

/// With no DHCP, and a conductor that machines know only by an IPv6 address, as if it were behind a balancer.
pub async fn lab_on_ipv6() -> Result<Lab> {
    add_host_address(HOST_V6).await?;
    let front = TcpListener::bind((HOST_V6, 0)).await?;
    let plan = Plan::embedded(PROGRAM).set("public-url", &format!("http://{}", front.local_addr()?));
    let mut lab = Lab::start(plan, Boot::VirtualMedia, Firmware::Bios, 128).await?;
    lab.dnsmasq.kill().await?;
    let conductor = lab.stage.client().url().trim_start_matches("http://").trim_end_matches('/').to_owned();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = front.accept().await {
            let Ok(mut far) = TcpStream::connect(&conductor).await else { continue };
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    Ok(lab)
}

/// It has this one address to hand out, and advertises no prefix for SLAAC.
pub fn start_dhcpv6(address: &str) -> Result<Child> {
    let mut dnsmasq = Command::new("dnsmasq");
    dnsmasq.args(["--no-daemon", "--conf-file=/dev/null", "--leasefile-ro", "--port=0", "--enable-ra"]);
    dnsmasq.arg(format!("--interface={TAP}")).arg(format!("--dhcp-range={address},{address},64"));
    dnsmasq
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .context("cannot start dnsmasq")
}

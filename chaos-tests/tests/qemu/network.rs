//! The provisioning network: one tap device in the suite's own namespace, with real dnsmasq on it.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use axum::Router;
use tokio::net::TcpListener;
use tokio::process::{Child, Command};

use crate::lab::{PROGRAM, from_script};

/// `scripts/test-qemu` makes it, with this address.
pub const TAP: &str = "guest0";
pub const HOST: &str = "10.77.0.1";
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

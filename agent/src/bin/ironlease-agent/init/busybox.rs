//! Runs the initramfs's programs. Each argument stays one word: no shell reads them.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub const BUSYBOX: &str = "/bin/busybox";
/// Where the kernel looks for its helper.
const MODPROBE: &str = "/sbin/modprobe";

/// The kernel asks for some modules by itself, and no device's alias leads to those: the Ethernet half of a
/// ConnectX-3, a PHY's driver, a checksum, a file system, bonding and VLANs.
pub fn serve_kernel() -> Result<()> {
    if !Path::new(MODPROBE).exists() {
        std::fs::create_dir_all("/sbin")?;
        std::os::unix::fs::symlink(BUSYBOX, MODPROBE).with_context(|| format!("cannot make {MODPROBE}"))?;
    }
    Ok(())
}

/// Its status is ignored: most devices have no module, and need none.
pub fn modprobe(arguments: &[&str]) -> Result<()> {
    let status = Command::new(BUSYBOX).args(["modprobe", "-q"]).args(arguments).status();
    status.map(drop).with_context(|| format!("cannot run {BUSYBOX}; put busybox-static in the initramfs"))
}

pub fn run(arguments: &[&str]) -> Result<()> {
    output_of(BUSYBOX, arguments).map(drop)
}

pub fn output_of(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).output();
    let output = output.with_context(|| format!("cannot run {program}; put it in the initramfs"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} {} failed: {}", arguments.join(" "), complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

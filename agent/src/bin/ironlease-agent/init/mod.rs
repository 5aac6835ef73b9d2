//! What the agent does as process 1, before it can be an agent.

mod devices;

use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};

use self::devices::Devices;
use crate::console;
use crate::linux::EFI_VARIABLES;

/// The kernel panics if process 1 ends, which would push the reason off the screen.
pub fn run() -> ! {
    if let Ok(Err(error)) = std::thread::spawn(boot).join() {
        console(&format!("{error:#}"));
    }
    console("stopped");
    loop {
        std::thread::park();
    }
}

fn boot() -> Result<()> {
    console(concat!("version ", env!("CARGO_PKG_VERSION")));
    for (kind, place) in [("proc", "/proc"), ("sysfs", "/sys"), ("devtmpfs", "/dev"), ("tmpfs", "/run")] {
        std::fs::create_dir_all(place)?;
        mount_virtual(kind, place)?;
    }
    let parameters = crate::invitation(&crate::kernel_command_line()?, true)?;
    std::fs::create_dir_all("/etc")?;
    // These two are built into a static C library. Any other source would be a shared object.
    std::fs::write("/etc/nsswitch.conf", "hosts: files dns\n")?;
    std::fs::write(devices::DHCP_SCRIPT, include_str!("dhcp.sh"))?;
    std::fs::set_permissions(devices::DHCP_SCRIPT, PermissionsExt::from_mode(0o755))?;

    let mut devices = Devices::new(parameters.boot_mac.clone());
    devices.settle()?;
    if std::path::Path::new(EFI_VARIABLES).exists()
        && let Err(error) = mount_virtual("efivarfs", EFI_VARIABLES)
    {
        console(&format!("{error:#}; no UEFI boot entry can be made"));
    }
    std::thread::spawn(move || devices.follow());
    crate::serve::run(parameters)
}

fn mount_virtual(kind: &str, place: &str) -> Result<()> {
    mount(Some(kind), place, Some(kind), MsFlags::MS_NOSUID, None::<&str>)
        .with_context(|| format!("cannot mount {kind} on {place}"))
}

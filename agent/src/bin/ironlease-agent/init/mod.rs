//! What the agent does as process 1, before it can be an agent.

mod busybox;
mod devices;
mod network;
mod rescue;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sys::wait::{WaitPidFlag, waitpid};

use self::devices::Devices;
use self::network::Networking;
pub use self::rescue::Rescue;
use crate::console;
use crate::linux::EFI_VARIABLES;

/// The kernel panics if process 1 ends, which would push the reason off the screen.
pub fn run() -> ! {
    std::thread::spawn(|| {
        if let Err(error) = boot() {
            console(&format!("{error:#}"));
            console("stopped");
        }
    });
    // Orphans come to this thread. The other threads wait for their own children.
    loop {
        if waitpid(None, Some(WaitPidFlag::__WNOTHREAD)).is_err() {
            std::thread::sleep(Duration::from_secs(1));
        }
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
    busybox::serve_kernel()?;

    let mut devices = Devices::new(Networking::new(parameters.network.clone(), parameters.boot_mac.clone())?);
    devices.settle()?;
    if std::path::Path::new(EFI_VARIABLES).exists()
        && let Err(error) = mount_virtual("efivarfs", EFI_VARIABLES)
    {
        console(&format!("{error:#}; no UEFI boot entry can be made"));
    }
    let (change_network, networks) = mpsc::channel();
    std::thread::spawn(move || devices.follow(networks));
    let rescue = Arc::new(Rescue::default());
    crate::serve::run(parameters, Some(rescue.clone()))?;
    console("the machine is its tenant's, and the agent's API is closed");
    rescue.tenants_network().map_or(Ok(()), |network| Ok(change_network.send(network)?))
}

fn mount_virtual(kind: &str, place: &str) -> Result<()> {
    mount(Some(kind), place, Some(kind), MsFlags::MS_NOSUID, None::<&str>)
        .with_context(|| format!("cannot mount {kind} on {place}"))
}

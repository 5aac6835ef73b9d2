//! The machine that this program runs on.

mod disks;
mod facts;
mod health;
mod ioctl;
mod memory;
mod secure_erase;
pub mod sysfs;

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ironlease_agent::inventory::{DiskFacts, DiskHealth, Inventory};
use ironlease_agent::{Capacity, EraseMethods, Login, Machine, Shutdown};
use nix::sys::reboot::{RebootMode, reboot};

pub use self::facts::interfaces;
use crate::init::Rescue;

pub const EFI_VARIABLES: &str = "/sys/firmware/efi/efivars";
const MAX_KERNEL_RECORDS: usize = 20_000;

pub struct Linux {
    /// `None` under another init, whose users and network are its own.
    pub rescue: Option<Arc<Rescue>>,
}

pub fn disks() -> Vec<DiskFacts> {
    disks::list(Path::new("/sys/block"))
}

impl Machine for Linux {
    fn inventory(&self) -> Inventory {
        facts::inventory()
    }

    fn diskless_namespaces(&self) -> Vec<DiskFacts> {
        disks::diskless_namespaces(Path::new("/sys/bus/nd/devices"))
    }

    fn open(&self, disk: &DiskFacts) -> io::Result<File> {
        // Under another init a disk may hold the running system, and then nobody else can claim it.
        if std::process::id() != 1 {
            File::options().read(true).custom_flags(nix::libc::O_EXCL).open(&disk.name)?;
        }
        File::options().read(true).write(!disk.is_read_only).open(&disk.name)
    }

    fn secure_erase(&self, disk: &DiskFacts, allowed: EraseMethods) -> io::Result<Option<&'static str>> {
        secure_erase::erase(&self.open(disk)?, disk, allowed)
    }

    fn disk_health(&self, disk: &DiskFacts) -> Option<DiskHealth> {
        health::read(disk)
    }

    /// A tenth of the free memory is left to the kernel.
    fn capacity(&self) -> Capacity {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Capacity { threads, memory_bytes: memory::counted("MemAvailable") / 10 * 9 }
    }

    fn memory_errors(&self) -> u64 {
        memory::errors()
    }

    fn efi_variables(&self) -> Option<PathBuf> {
        Some(PathBuf::from(EFI_VARIABLES)).filter(|path| path.exists())
    }

    /// Leaves time for the command's answer to be sent.
    fn shut_down(&self, how: Shutdown) -> io::Result<()> {
        let mode = if how == Shutdown::Reboot { RebootMode::RB_AUTOBOOT } else { RebootMode::RB_POWER_OFF };
        let later = std::thread::Builder::new().spawn(move || {
            std::thread::sleep(std::time::Duration::from_secs(1));
            nix::unistd::sync();
            let Err(error) = reboot(mode);
            crate::console(&format!("cannot shut down: {error}"));
        });
        later.map(drop)
    }

    fn offer_login(&self, login: Login) -> io::Result<()> {
        let rescue = self.rescue.as_ref().ok_or_else(|| io::Error::other("the agent is not its init"))?;
        rescue.open(login).map_err(|error| io::Error::other(format!("{error:#}")))
    }

    fn console(&self, line: &str) {
        crate::console(line);
    }

    fn logs(&self) -> Vec<(&'static str, Vec<u8>)> {
        let inventory = serde_json::to_vec_pretty(&self.inventory()).unwrap_or_default();
        vec![("dmesg", kernel_log().unwrap_or_default()), ("inventory.json", inventory)]
    }
}

/// Leaves out the lines that repeat the kernel's command line, which has the token.
fn kernel_log() -> io::Result<Vec<u8>> {
    let mut device = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open("/dev/kmsg")?;
    let (mut log, mut record) = (Vec::new(), [0; 8192]);
    let command_line = crate::kernel_command_line().unwrap_or_default();
    let secrets: Vec<_> = command_line
        .split_whitespace()
        .filter(|word| word.contains("token=") || word.contains("://"))
        .collect();
    for _ in 0..MAX_KERNEL_RECORDS {
        let Ok(length) = device.read(&mut record) else { break };
        let text = String::from_utf8_lossy(&record[..length]);
        if !text.contains("ipa-") && !secrets.iter().any(|secret| text.contains(secret)) {
            log.extend_from_slice(text.as_bytes());
        }
    }
    Ok(log)
}

//! All that the agent asks of the machine under it. The library reaches no device by itself.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use ironlease_types::agent::network::Network;

use crate::inventory::{DiskFacts, DiskHealth, Inventory};

/// The hardware that the agent runs on. Every method may block.
pub trait Machine: Send + Sync + 'static {
    /// Its disks are block devices as the kernel has them, with every path and any virtual media.
    fn inventory(&self) -> Inventory;

    /// The NVDIMM namespaces that have no block device, by names such as `namespace0.0`.
    fn diskless_namespaces(&self) -> Vec<DiskFacts>;

    /// For reading and, unless it is read-only, writing.
    fn open(&self, disk: &DiskFacts) -> io::Result<File>;

    /// Has the device erase itself, by a method that is `allowed`. Returns the method's name, or
    /// `None` if the device offers none of them.
    fn secure_erase(&self, disk: &DiskFacts, allowed: EraseMethods) -> io::Result<Option<&'static str>>;

    /// `None` if the disk, or the controller before it, does not tell.
    fn disk_health(&self, disk: &DiskFacts) -> Option<DiskHealth>;

    /// What a burn-in may take.
    fn capacity(&self) -> Capacity;

    /// How many errors the memory's ECC has counted since the boot.
    fn memory_errors(&self) -> u64;

    /// Where efivarfs is, unless the machine booted by BIOS.
    fn efi_variables(&self) -> Option<PathBuf>;

    fn shut_down(&self, how: Shutdown) -> io::Result<()>;

    /// Lets the user `rescue` log in over SSH, from now on.
    fn offer_login(&self, login: Login) -> io::Result<()>;

    /// Shows a line of the agent's log.
    fn console(&self, line: &str);

    /// Logs besides the agent's own, by file name.
    fn logs(&self) -> Vec<(&'static str, Vec<u8>)> {
        Vec::new()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub threads: usize,
    pub memory_bytes: u64,
}

/// What a machine is handed to its tenant with. Not `Debug`, since a hash can be cracked.
#[derive(Clone)]
pub struct Login {
    /// As `/etc/shadow` has it.
    pub password_hash: String,
    /// The tenant's own. It is to replace the agent's once the agent's API has closed.
    pub network: Option<Network>,
}

/// Which of its own erase commands a device may be sent. A secure discard is always allowed.
#[derive(Clone, Copy, Debug)]
pub struct EraseMethods {
    pub nvme: bool,
    pub ata: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    PowerOff,
    Reboot,
}

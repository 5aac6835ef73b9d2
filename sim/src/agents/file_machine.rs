//! A machine made of files, on which the simulator runs the agent.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use ironlease_agent::inventory::{
    Cpu, DiskFacts, DiskHealth, Interface, Inventory, Memory, MemoryModule, PciDevice,
};
use ironlease_agent::{Capacity, Disk, EraseMethods, Login, Machine, Shutdown, find_config_drive};
use ironlease_types::agent::network::Network;
use ironlease_types::hardware::BootMode;
use parking_lot::{Condvar, Mutex};

use super::SAMPLE_PAYLOAD_OFFSET;
use crate::MachineFault;

const MODULE_MIB: u64 = 8 << 10;
/// Many machines share the real one.
const CAPACITY: Capacity = Capacity { threads: 1, memory_bytes: 2 << 20 };
const FIRST_DISK: &str = "/dev/sda";
const PAYLOAD_BYTES: usize = 32;

/// They apply to a disk from the next time that it is opened.
#[derive(Default)]
struct DiskFaults {
    fails_reads: bool,
    fails_writes: bool,
    stalls: bool,
    /// How many threads a stall holds.
    stalled: usize,
}

/// A machine whose disks are files. It outlives the agents that boot on it. Change its fields before it is shared. A disk whose file is
/// read-only is write-protected, and one whose file is gone has been pulled out.
pub struct FileMachine {
    pub inventory: Inventory,
    /// Whether its disks can erase themselves, which keeps their files sparse.
    pub has_secure_erase: bool,
    pub has_ssh_server: bool,
    pub diskless_namespaces: Vec<DiskFacts>,
    faults: Mutex<DiskFaults>,
    stall_changed: Condvar,
    directory: PathBuf,
    /// Overrides the inventory's.
    boot_mode: Mutex<Option<BootMode>>,
    shutdown: Mutex<Option<Shutdown>>,
    login: Mutex<Option<Login>>,
    pub(super) network: Mutex<Network>,
    /// Those of the simulator's machine that it stands for.
    pub(super) conditions: Mutex<Vec<MachineFault>>,
    memory_errors: AtomicU64,
}

impl FileMachine {
    /// Makes sparse files in `directory` for `/dev/sda` and on, or keeps those that are there. It
    /// boots by UEFI.
    pub fn create(directory: &Path, macs: &[&str], disk_sizes: &[u64]) -> io::Result<Self> {
        let mut machine = Self {
            inventory: inventory(macs, disk_sizes),
            has_secure_erase: true,
            has_ssh_server: true,
            diskless_namespaces: Vec::new(),
            faults: Mutex::default(),
            stall_changed: Condvar::new(),
            directory: directory.into(),
            boot_mode: Mutex::default(),
            shutdown: Mutex::default(),
            login: Mutex::default(),
            network: Mutex::default(),
            conditions: Mutex::default(),
            memory_errors: AtomicU64::default(),
        };
        machine.inventory.boot.current_boot_mode = BootMode::Uefi;
        std::fs::create_dir_all(directory.join("efivars"))?;
        for disk in &machine.inventory.disks {
            let path = machine.path(&disk.name);
            if !path.metadata().is_ok_and(|file| file.len() == disk.size) {
                File::options().append(true).create(true).open(path)?.set_len(disk.size)?;
            }
        }
        Ok(machine)
    }

    fn has(&self, fault: MachineFault) -> bool {
        self.conditions.lock().contains(&fault)
    }

    pub fn set_boot_mode(&self, mode: BootMode) {
        *self.boot_mode.lock() = Some(mode);
    }

    pub fn fail_reads(&self, fails: bool) {
        self.faults.lock().fails_reads = fails;
    }

    /// Erasing fails too.
    pub fn fail_writes(&self, fails: bool) {
        self.faults.lock().fails_writes = fails;
    }

    /// Holds whoever opens a disk, until the stall is ended.
    pub(super) fn stall(&self, stalls: bool) {
        self.faults.lock().stalls = stalls;
        self.stall_changed.notify_all();
    }

    /// Whether a stall holds the agent now.
    pub fn is_stalled(&self) -> bool {
        self.faults.lock().stalled > 0
    }

    /// The text that a sample image's root partition starts with, on the first disk.
    pub fn payload(&self) -> io::Result<String> {
        let mut start = [0; PAYLOAD_BYTES];
        File::open(self.path(FIRST_DISK))?.read_exact_at(&mut start, SAMPLE_PAYLOAD_OFFSET)?;
        Ok(String::from_utf8_lossy(&start).trim_end_matches('\0').to_owned())
    }

    /// Changes that text, as a tenant would.
    pub fn set_payload(&self, text: &str) -> io::Result<()> {
        let disk = File::options().write(true).open(self.path(FIRST_DISK))?;
        disk.write_all_at(format!("{text:\0<PAYLOAD_BYTES$}").as_bytes(), SAMPLE_PAYLOAD_OFFSET)
    }

    /// The file behind a disk such as `/dev/sda`.
    pub fn path(&self, disk_name: &str) -> PathBuf {
        self.directory.join(disk_name.rsplit('/').next().unwrap_or(disk_name))
    }

    /// The content of the partition labelled `config-2`, as a guest would find it.
    pub fn config_drive(&self, disk_name: &str) -> io::Result<Option<Vec<u8>>> {
        let file = File::open(self.path(disk_name))?;
        let Some(drive) = find_config_drive(&Disk::new(file.try_clone()?, disk_name, 512)?)? else {
            return Ok(None);
        };
        let mut content = vec![0; (drive.end - drive.start) as usize];
        file.read_exact_at(&mut content, drive.start)?;
        Ok(Some(content))
    }

    /// What an agent has asked of the machine's power since the last call.
    pub fn take_shutdown(&self) -> Option<Shutdown> {
        self.shutdown.lock().take()
    }

    /// What its last agent was told to set up. It reaches its conductors without.
    pub fn network(&self) -> Network {
        self.network.lock().clone()
    }

    /// The login that an agent has set up since the last call. Nothing serves it.
    pub fn take_login(&self) -> Option<Login> {
        self.login.lock().take()
    }
}

fn memory(modules: u64) -> Memory {
    let module = |slot| MemoryModule {
        slot: Some(format!("DIMM {slot}")),
        size_mb: MODULE_MIB,
        ..MemoryModule::default()
    };
    let physical_mb = modules * MODULE_MIB;
    Memory { total: physical_mb << 20, physical_mb, modules: (1..=modules).map(module).collect() }
}

fn inventory(macs: &[&str], disk_sizes: &[u64]) -> Inventory {
    let interface = |(index, mac): (usize, &&str)| Interface {
        name: format!("eth{index}"),
        mac_address: mac.to_string(),
        has_carrier: true,
        ..Interface::default()
    };
    let disk = |(letter, size): (char, &u64)| DiskFacts {
        name: format!("/dev/sd{letter}"),
        model: Some("File".into()),
        serial: Some(format!("file-{letter}")),
        size: *size,
        logical_sectors: 512,
        physical_sectors: 512,
        ..DiskFacts::default()
    };
    Inventory {
        interfaces: macs.iter().enumerate().map(interface).collect(),
        disks: ('a'..='z').zip(disk_sizes).map(disk).collect(),
        cpu: Cpu { count: 4, socket_count: 1, architecture: "x86_64".into(), ..Cpu::default() },
        memory: memory(2),
        ..Inventory::default()
    }
}

impl Machine for FileMachine {
    fn inventory(&self) -> Inventory {
        let mut inventory = self.inventory.clone();
        inventory.boot.current_boot_mode = self.boot_mode.lock().unwrap_or(inventory.boot.current_boot_mode);
        if self.has(MachineFault::HalfMemory) {
            inventory.memory = memory(1);
        }
        let gpu = |bus: &str| PciDevice {
            bus: bus.into(),
            vendor_id: "10de".into(),
            product_id: "2330".into(),
            class: "030200".into(),
            revision: None,
        };
        if self.has(MachineFault::UnlistedGpus) {
            inventory.pci_devices.extend(["0000:17:00.0", "0000:65:00.0"].map(gpu));
        }
        inventory.disks.retain_mut(|disk| {
            let file = self.path(&disk.name).metadata();
            disk.is_read_only = file.as_ref().is_ok_and(|file| file.permissions().readonly());
            file.is_ok()
        });
        inventory
    }

    fn diskless_namespaces(&self) -> Vec<DiskFacts> {
        self.diskless_namespaces.clone()
    }

    /// A faulty disk is a file that is open the wrong way, so that the kernel itself fails the agent's calls.
    fn open(&self, disk: &DiskFacts) -> io::Result<File> {
        let mut faults = self.faults.lock();
        faults.stalled += 1;
        self.stall_changed.wait_while(&mut faults, |faults| faults.stalls);
        faults.stalled -= 1;
        let is_writable = !disk.is_read_only && !faults.fails_writes;
        File::options().read(!faults.fails_reads).write(is_writable).open(self.path(&disk.name))
    }

    fn secure_erase(&self, disk: &DiskFacts, _: EraseMethods) -> io::Result<Option<&'static str>> {
        if !self.has_secure_erase {
            return Ok(None);
        }
        let file = self.open(disk)?;
        file.set_len(0)?;
        file.set_len(disk.size).map(|()| Some("truncation"))
    }

    fn disk_health(&self, _: &DiskFacts) -> Option<DiskHealth> {
        let failure = self.has(MachineFault::DiskWornOut).then(|| "its reliability is degraded".into());
        Some(DiskHealth { failure, ..DiskHealth::default() })
    }

    fn capacity(&self) -> Capacity {
        CAPACITY
    }

    fn memory_errors(&self) -> u64 {
        self.memory_errors.fetch_add(self.has(MachineFault::MemoryErrors).into(), Ordering::Relaxed)
    }

    fn efi_variables(&self) -> Option<PathBuf> {
        (self.inventory().boot.current_boot_mode == BootMode::Uefi).then(|| self.directory.join("efivars"))
    }

    fn shut_down(&self, how: Shutdown) -> io::Result<()> {
        *self.shutdown.lock() = Some(how);
        Ok(())
    }

    fn offer_login(&self, login: Login) -> io::Result<()> {
        if !self.has_ssh_server {
            return Err(io::Error::other("there is no SSH server"));
        }
        *self.login.lock() = Some(login);
        Ok(())
    }

    fn console(&self, line: &str) {
        tracing::debug!(machine = %self.directory.display(), "{line}");
    }
}

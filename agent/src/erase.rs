//! Erases disks between tenants.

use std::ops::Range;

use ironlease_disk_image::MIB;
use ironlease_types::agent::{ErrorKind, Result};
use serde_json::{Map, Value};

use crate::disk::Disk;
use crate::hints::usable_disks;
use crate::host::Host;
use crate::inventory::DiskFacts;
use crate::machine::EraseMethods;
use crate::partitions::Table;
use crate::{config_drive, guard};

/// Covers a LUKS2 header with its key slots, the largest metadata at a volume's start.
const HEAD_BYTES: u64 = 16 * MIB;
/// Backup GPTs, and RAID and ZFS labels.
const TAIL_BYTES: u64 = MIB;
const MARKER: &[u8] = b"If this can be read, the device did not erase itself.";
const MARKERS: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Metadata,
    /// The device's own erase where that is quick, else the metadata.
    Express,
    /// The device's own erase, else an overwrite.
    Full,
}

/// Returns the method used on each disk.
pub fn erase_disks(host: &Host, node: &Value, depth: Depth) -> Result<Value> {
    let mut methods = Map::new();
    // A slow disk may appear while the others are being erased.
    loop {
        guard::check_namespaces(host, node)?;
        let mut disks = usable_disks(node, host.inventory().disks)?;
        disks.retain(|disk| !disk.paths().any(|path| methods.contains_key(&path.name)));
        if disks.is_empty() {
            break;
        }
        disks.iter().try_for_each(|disk| guard::check(host, disk))?;
        methods.extend(erase_at_once(host, node, &disks, depth)?);
    }
    if methods.is_empty() {
        return Err(ErrorKind::DeviceNotFound.because(
            "The agent sees no disk to erase, outside the node's skip_block_devices. Check that its image has \
             the controller's driver. If the machine has no such disk, set the node's automated_clean to false.",
        ));
    }
    Ok(methods.into())
}

fn erase_at_once(host: &Host, node: &Value, disks: &[DiskFacts], depth: Depth) -> Result<Map<String, Value>> {
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            disks.iter().map(|disk| scope.spawn(move || erase(host, node, disk, depth))).collect();
        threads.into_iter().map(|thread| thread.join()).collect()
    });
    let (mut methods, mut failures) = (Map::new(), Vec::new());
    for (disk, outcome) in disks.iter().zip(outcomes) {
        match outcome {
            Ok(Ok(method)) => {
                host.log(&format!("erased {} by {method}", disk.name));
                methods.insert(disk.name.clone(), method.into());
            }
            Ok(Err(error)) => failures.push(error.details),
            Err(_) => failures.push(format!("The thread that erased {} crashed.", disk.name)),
        }
    }
    if failures.is_empty() { Ok(methods) } else { Err(ErrorKind::Erase.because(failures.join(" "))) }
}

fn erase(host: &Host, node: &Value, facts: &DiskFacts, depth: Depth) -> Result<&'static str> {
    let setting = |name: &str, default| node["driver_internal_info"][name].as_bool().unwrap_or(default);
    if depth != Depth::Metadata {
        let allowed = EraseMethods {
            nvme: setting("agent_enable_nvme_secure_erase", true),
            ata: setting("agent_enable_ata_secure_erase", true) && depth == Depth::Full,
        };
        // The markers below would spoil the tables that lead to the metadata.
        match erase_metadata(&host.open(facts)?).and_then(|()| secure_erase(host, facts, allowed)) {
            Ok(Some(method)) => return Ok(method),
            Ok(None) => {}
            Err(error)
                if depth == Depth::Express || setting("agent_continue_if_secure_erase_failed", false) =>
            {
                host.log(&error.details);
            }
            Err(error) => return Err(error),
        }
    }
    let disk = host.open(facts)?;
    if depth != Depth::Full {
        return erase_metadata(&disk).map(|()| "metadata");
    }
    for piece in crate::disk::pieces(0..disk.size, 64 * MIB) {
        disk.overwrite(piece.clone())?;
        disk.start_flushing(piece);
    }
    disk.sync().map(|()| "overwrite")
}

/// Some devices report an erase that they did not do, so markers are written first and looked for
/// afterwards.
fn secure_erase(host: &Host, facts: &DiskFacts, allowed: EraseMethods) -> Result<Option<&'static str>> {
    let places = || (0..MARKERS).map(|index| facts.size / MARKERS * index / 4096 * 4096);
    let disk = host.open(facts)?;
    places().try_for_each(|offset| disk.write(offset, MARKER))?;
    disk.sync()?;
    // A device is not erased while it is held open.
    drop(disk);
    let path = host.working_path(facts);
    let method = host.power.change(|| host.machine.secure_erase(path, allowed))?.map_err(|error| {
        ErrorKind::Erase.because(format!("{} failed to erase itself: {error}.", facts.name))
    })?;
    let disk = host.open(facts)?;
    disk.sync()?;
    let mut is_erased = true;
    for offset in places() {
        let mut found = [0; MARKER.len()];
        disk.read(offset, &mut found)?;
        if found == MARKER {
            is_erased = false;
            disk.write(offset, &[0; MARKER.len()])?;
        }
    }
    disk.sync()?;
    if let Some(method) = method.filter(|_| !is_erased) {
        host.log(&format!("{} still holds data after its {method}", facts.name));
    }
    Ok(method.filter(|_| is_erased))
}

/// The tables go last, so that a repeat after a loss of power still finds the partitions.
fn erase_metadata(disk: &Disk) -> Result<()> {
    if let Some(table) = Table::read(disk)? {
        // It holds the tenant's secrets, and is small.
        for drive in config_drive::find(disk, &table)? {
            disk.zero(drive.bytes)?;
        }
        for partition in table.partitions(disk).into_iter().rev() {
            zero_ends(disk, partition.bytes)?;
        }
        disk.sync()?;
    }
    zero_ends(disk, 0..disk.size)?;
    disk.sync()
}

fn zero_ends(disk: &Disk, volume: Range<u64>) -> Result<()> {
    disk.zero(volume.start.max(volume.end.saturating_sub(TAIL_BYTES))..volume.end)?;
    disk.zero(volume.start..volume.end.min(volume.start + HEAD_BYTES))
}

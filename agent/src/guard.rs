//! Refuses what cannot be erased, and what must not be: a disk that other machines may use, as on a SAN.

use ironlease_disk_image::partitions::{self, Kind};
use ironlease_disk_image::{Content, MIB};
use ironlease_types::agent::{ErrorKind, Result};
use serde_json::Value;
use uuid::uuid;

use crate::disk::Disk;
use crate::hints::usable_disks;
use crate::host::Host;
use crate::inventory::DiskFacts;

const SHARED_PARTITIONS: [(Kind, &str); 3] = [
    (Kind::Gpt(uuid!("aa31e02a-400f-11db-9590-000c2911d1b8")), "a VMFS partition"),
    (Kind::Mbr(0xfb), "a VMFS partition"),
    (Kind::Gpt(uuid!("37affc90-ef7d-4e96-91c3-2d7ae055b174")), "a GPFS partition"),
];

/// The offsets in a disk or partition at which a magic number may be, as libblkid has them, and what it marks.
type Signature = (&'static [u64], &'static [u8], &'static str);

const GFS2: Signature = (&[64 << 10], b"\x01\x16\x19\x70", "a GFS2 file system");

/// ironic-python-agent guards only GFS2 and the partitions above. These count only on a disk that another
/// machine could reach, since on any other they are the tenant's own.
const SAN_CONTENT: [Signature; 4] = [
    (&[MIB], b"\x0d\xd0\x01\xc0", "a VMFS volume"),
    (&[2 * MIB], b"\x5e\xf1\xab\x2f", "a VMFS file system"),
    (&[1024, 2048, 4096, 8192], b"OCFSV2", "an OCFS2 file system"),
    (&[32], b"ORCLDISK", "an Oracle ASM disk"),
];

/// In the metadata of a volume group that lvmlockd or clvmd locks. GFS2 is usually inside one.
const SHARED_LVM: [&str; 3] = ["lock_type = \"dlm\"", "lock_type = \"sanlock\"", "\"CLUSTERED\""];

/// Refuses a disk that must not or cannot be erased or overwritten.
pub fn check(host: &Host, facts: &DiskFacts) -> Result<()> {
    let name = &facts.name;
    if host.working_path(facts).is_read_only {
        return Err(ErrorKind::Protected.because(format!(
            "{name} is write-protected, so its data cannot be replaced. \
             Unlock it, or list it in the node's skip_block_devices."
        )));
    }
    if host.guards_shared_volumes
        && let Some(volume) = shared_volume(&host.open(facts)?, may_be_shared(facts))?
    {
        return Err(ErrorKind::Protected.because(format!(
            "{name} holds {volume}, which other machines may be using. Detach it, or list it in the node's \
             skip_block_devices. To destroy it, add ipa-guard-special-filesystems=0 to the node's \
             kernel_append_params."
        )));
    }
    Ok(())
}

/// Refuses persistent memory that the agent cannot erase, and that would keep its tenant's data.
pub fn check_namespaces(host: &Host, node: &Value) -> Result<()> {
    let Some(DiskFacts { name, .. }) = usable_disks(node, host.machine.diskless_namespaces())?.pop() else {
        return Ok(());
    };
    Err(ErrorKind::Protected.because(format!(
        "The NVDIMM's {name} is in devdax mode or disabled, so it is no disk and cannot be erased. Make it one \
         with `ndctl create-namespace --force --reconfig={name} --mode=fsdax`, or list that name in the node's \
         skip_block_devices."
    )))
}

fn may_be_shared(disk: &DiskFacts) -> bool {
    !matches!(disk.tran.as_deref(), Some("sata" | "usb" | "mmc" | "pmem"))
}

fn shared_volume(disk: &Disk, may_be_shared: bool) -> Result<Option<&'static str>> {
    let partitions = partitions::in_any_table(disk, disk.size, disk.sector_bytes)?;
    let is_listed = |kind: &Kind| partitions.iter().any(|partition| partition.kind == *kind);
    if let Some((_, volume)) = SHARED_PARTITIONS.iter().find(|(kind, _)| is_listed(kind)) {
        return Ok(Some(volume));
    }
    let starts = partitions.iter().map(|partition| partition.bytes.start).chain([0]);
    for start in starts.filter(|start| *start < disk.size) {
        for (offsets, magic, volume) in SAN_CONTENT.into_iter().filter(|_| may_be_shared).chain([GFS2]) {
            for offset in offsets {
                if disk.has(start + offset, magic)? {
                    return Ok(Some(volume));
                }
            }
        }
        if may_be_shared && disk.has(start + 512, b"LABELONE")? {
            let metadata = disk.bytes_at(start, MIB as usize)?.unwrap_or_default();
            let metadata = String::from_utf8_lossy(&metadata);
            if SHARED_LVM.iter().any(|words| metadata.contains(words)) {
                return Ok(Some("part of a shared LVM volume group"));
            }
        }
    }
    Ok(None)
}

//! Chooses the drives for a volume.

use ironlease_types::hardware::LogicalDisk;
use serde_json::{Value, json};

use crate::redfish::reply::Reply;
use crate::redfish::storage;

pub const GIB: u64 = 1 << 30;

pub fn raid_type(disk: &LogicalDisk) -> String {
    format!("RAID{}", disk.level.to_string().replace('+', ""))
}

/// Ironic's name for one of Redfish's types.
pub fn raid_level(raid_type: &str) -> String {
    match raid_type.trim_start_matches("RAID") {
        level @ ("10" | "50" | "60") => format!("{}+0", &level[..1]),
        level => level.to_owned(),
    }
}

/// The request that makes the volume, from the smallest drives that are large enough. `None` if this
/// controller cannot.
pub fn plan(
    disk: &LogicalDisk,
    offered: Option<&[String]>,
    mut drives: Vec<Reply>,
    volumes: &[Reply],
) -> Option<Value> {
    if offered.is_some_and(|offered| !offered.contains(&raid_type(disk))) {
        return None;
    }
    let count = disk.drive_count;
    let share =
        disk.size_gib.unwrap_or(1).saturating_mul(GIB).div_ceil(disk.level.data_drives(count)? as u64);
    let matches = |drive: &Reply, field, wanted: &Option<String>| {
        wanted
            .as_ref()
            .is_none_or(|wanted| drive.text(field).is_some_and(|it| it.eq_ignore_ascii_case(wanted)))
    };
    drives.retain(|drive| {
        (disk.drives.is_empty() || disk.drives.contains(&drive.id()))
            && (disk.shares_drives || !storage::is_used(drive, volumes))
            && matches(drive, "/MediaType", &disk.medium)
            && matches(drive, "/Protocol", &disk.protocol)
            && drive.number("/CapacityBytes").is_some_and(|bytes| bytes >= share)
    });
    let size = |drive: &Reply| drive.number("/CapacityBytes");
    drives.sort_by_key(size);
    if disk.size_gib.is_none() {
        drives.reverse();
    }
    // Controllers do not mix media or protocols in one volume.
    let are_alike =
        |a: &Reply, b: &Reply| ["/MediaType", "/Protocol"].iter().all(|it| a.text(it) == b.text(it));
    let alike = |first| drives.iter().filter(|drive| are_alike(first, drive)).take(count).collect::<Vec<_>>();
    let chosen = drives.iter().map(alike).find(|chosen| chosen.len() == count)?;
    let links: Value = chosen.iter().map(|drive| json!({"@odata.id": drive.url.path()})).collect();
    let mut body = json!({"RAIDType": raid_type(disk), "Links": {"Drives": links}});
    if let Some(gib) = disk.size_gib {
        body["CapacityBytes"] = gib.saturating_mul(GIB).into();
    }
    Some(body)
}

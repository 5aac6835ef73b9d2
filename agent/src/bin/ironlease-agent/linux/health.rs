//! What a disk says of its own health: NVMe's log, ATA's SMART attributes, or SCSI's informational exceptions.

use std::fs::File;
use std::time::Duration;

use ironlease_agent::inventory::{DiskFacts, DiskHealth};

use super::ioctl::{AtaCommand, Direction, ata, nvme_admin, scsi};

const TIMEOUT: Duration = Duration::from_secs(30);

type Page = [u8; 512];

pub fn read(disk: &DiskFacts) -> Option<DiskHealth> {
    let (device, mut page) = (File::open(&disk.name).ok()?, [0; 512]);
    match (disk.tran.as_deref(), disk.vendor.as_deref()) {
        (Some("nvme"), _) => {
            // Get Log Page, of the whole controller: 128 words of log 2.
            nvme_admin(&device, 0x02, u32::MAX, (127 << 16) | 2, &mut page, TIMEOUT).ok()?;
            Some(of_nvme(&page))
        }
        (Some("usb"), _) => None,
        (_, Some("ATA")) => {
            let smart = |feature| {
                let (command, mut page) =
                    (AtaCommand { operation: 0xb0, feature, address: [1, 0x4f, 0xc2] }, [0; 512]);
                ata(&device, command, Direction::FromDevice, &mut page, TIMEOUT).ok().map(|()| page)
            };
            Some(of_ata(&smart(0xd0)?, &smart(0xd1)?))
        }
        _ => {
            // LOG SENSE, for the cumulative values of page 0x2f.
            scsi(
                &device,
                &[0x4d, 0, 0x6f, 0, 0, 0, 0, 0, 252, 0],
                Direction::FromDevice,
                &mut page[..252],
                TIMEOUT,
            )
            .ok()?;
            of_scsi(&page)
        }
    }
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |sum, byte| (sum << 8) | u64::from(*byte))
}

fn of_nvme(log: &Page) -> DiskHealth {
    // Bit 1 is a temperature, which a burn-in raises and which is not the disk's fault.
    const WARNINGS: [(u8, &str); 4] = [
        (0, "its spare blocks are nearly used up"),
        (2, "its reliability is degraded"),
        (3, "it has become read-only"),
        (4, "the backup of its volatile memory has failed"),
    ];
    DiskHealth {
        failure: WARNINGS.iter().find(|(bit, _)| (log[0] >> bit) & 1 == 1).map(|(_, why)| why.to_string()),
        power_on_hours: Some(number(&log[128..136])),
        media_errors: Some(number(&log[160..168])),
        percent_used: Some(log[5]),
    }
}

/// Each page has 30 entries of 12 bytes. An attribute has its id, two bytes of flags, its value, its worst and its count.
fn of_ata(values: &Page, thresholds: &Page) -> DiskHealth {
    const HOURS: u8 = 9;
    const BAD_SECTORS: [u8; 2] = [5, 197];
    fn entries(page: &Page) -> impl Iterator<Item = &[u8]> {
        page[2..362].chunks(12).filter(|entry| entry[0] != 0)
    }
    let has_failed = |entry: &&[u8]| {
        let threshold = entries(thresholds).find(|other| other[0] == entry[0]).map_or(0, |other| other[1]);
        let predicts_failure = entry[1] & 1 == 1;
        predicts_failure && (1..=threshold.min(0xfd)).contains(&entry[3])
    };
    let count = |id| entries(values).find(|entry| entry[0] == id).map(|entry| number(&entry[5..8]));
    DiskHealth {
        failure: entries(values)
            .find(has_failed)
            .map(|entry| format!("its SMART attribute {} has failed", entry[0])),
        power_on_hours: count(HOURS),
        media_errors: BAD_SECTORS.into_iter().filter_map(count).reduce(u64::saturating_add),
        percent_used: None,
    }
}

fn of_scsi(page: &Page) -> Option<DiskHealth> {
    const FAILURE_PREDICTED: u8 = 0x5d;
    let failure =
        (page[8] == FAILURE_PREDICTED).then(|| format!("it expects to fail, with code 5d/{:02x}", page[9]));
    (page[0] & 0x3f == 0x2f).then_some(DiskHealth { failure, ..DiskHealth::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_warning_about_the_disk_itself_is_a_failure() {
        let mut log = [0; 512];
        (log[0], log[5], log[129], log[160]) = (0b10, 7, 1, 3);
        let healthy = DiskHealth {
            failure: None,
            power_on_hours: Some(256),
            media_errors: Some(3),
            percent_used: Some(7),
        };
        assert_eq!(of_nvme(&log), healthy);
        log[0] = 0b110;
        assert_eq!(of_nvme(&log).failure.unwrap(), "its reliability is degraded");
    }

    #[test]
    fn an_attribute_fails_at_its_threshold_if_it_predicts_failure() {
        for (flags, value, fails) in [(0x33, 37, false), (0x33, 36, true), (0x32, 1, false)] {
            let (mut values, mut thresholds) = ([0; 512], [0; 512]);
            values[14..21].copy_from_slice(&[5, flags, 0, value, value, 0x10, 0x01]);
            thresholds[14..16].copy_from_slice(&[5, 36]);
            let health = of_ata(&values, &thresholds);
            assert_eq!((health.failure.is_some(), health.media_errors), (fails, Some(0x110)));
        }
    }

    #[test]
    fn a_scsi_disk_fails_by_its_own_prediction() {
        let mut page = [0; 512];
        assert_eq!(of_scsi(&page), None);
        (page[0], page[8]) = (0x2f, 0x0b);
        assert_eq!(of_scsi(&page), Some(DiskHealth::default()));
        page[8] = 0x5d;
        assert!(of_scsi(&page).unwrap().failure.is_some());
    }
}

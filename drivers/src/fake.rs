//! Ironic's `fake-hardware`: no machine and no state. Every action succeeds.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use ironlease_types::hardware::{
    Action, BootDevice, BootOverride, Driver, Feature, HardwareType, Indicator, Interface, Light, Listed,
    Listing, Observation, Power,
};
use ironlease_types::{Cause, Evidence};
use uuid::Uuid;

use crate::drivers::{BmcDriver, Hardware, Wiring};
use crate::gather::gather;
use crate::objects::Chunks;
use crate::{Bmc, DriverError, Terms};

const DISK_BYTES: usize = 64 << 10;
/// The end of a master boot record: four empty partition entries, and the signature.
const PARTITION_TABLE: std::ops::Range<usize> = 446..510;
const SIGNATURE: [u8; 2] = [0x55, 0xaa];

pub const FAKE_HARDWARE: Driver = Driver::of(&Fake::HARDWARE_TYPES[0]);

pub(crate) struct Fake;

impl BmcDriver for Fake {
    const HARDWARE_TYPES: &[HardwareType] = &[HardwareType {
        has_machine: false,
        interfaces: &[
            (Interface::Bios, &["fake", "no-bios"]),
            (Interface::Boot, &["fake"]),
            (Interface::Console, &["fake", "no-console"]),
            (Interface::Deploy, &["fake", "direct", "ramdisk", "custom-agent"]),
            (Interface::Firmware, &["fake", "no-firmware"]),
            (Interface::Inspect, &["fake", "no-inspect"]),
            (Interface::Management, &["fake"]),
            (Interface::Network, &["noop", "flat"]),
            (Interface::Power, &["fake"]),
            (Interface::Raid, &["fake", "no-raid"]),
            (Interface::Rescue, &["fake", "no-rescue"]),
            (Interface::Storage, &["noop", "fake"]),
            (Interface::Vendor, &["fake", "no-vendor"]),
        ],
        features: &[Feature::ListIndicators, Feature::Inventory],
        boot_devices: &[BootDevice::Pxe],
        // Ironic's fake vendor interface names these two, so clients under test expect some.
        properties: &[("B1", "An example, which nothing reads."), ("B2", "Another such example.")],
        ..HardwareType::named("fake-hardware", 1)
    }];

    fn new(_: &Wiring) -> Self {
        Self
    }
}

#[async_trait]
impl Hardware for Fake {
    async fn perform(&self, _: &Bmc, action: &Action, _: &Terms) -> Result<Observation, DriverError> {
        Ok(observation(action))
    }

    async fn read_disk(&self, _: &Bmc, seed: Uuid) -> Result<Chunks, Evidence> {
        Ok(stream::iter([Ok(fake_disk(seed))]).boxed())
    }

    async fn write_disk(&self, _: &Bmc, data: Chunks) -> Result<Uuid, Evidence> {
        let disk = gather(data, DISK_BYTES).await?.unwrap_or_default();
        let seed = disk.first_chunk().copied().map(Uuid::from_bytes).filter(|seed| fake_disk(*seed) == disk);
        seed.ok_or_else(|| {
            Evidence::new(Cause::SnapshotImageCorrupt, "The image is not the disk of a fake machine.")
        })
    }
}

fn observation(action: &Action) -> Observation {
    let nothing = Observation::default();
    match action {
        Action::SetPower(power) => Observation { power: Some(*power), ..nothing },
        Action::SoftPowerOff => Observation { power: Some(Power::Off), ..nothing },
        Action::ReadPower => {
            let boot_override = Some(BootOverride { device: BootDevice::Pxe, persistent: false });
            Observation { boot_override, ..nothing }
        }
        Action::List(Listing::Indicators) => {
            let light = |name: &str, is_read_only, states: &[Light]| Indicator {
                name: name.to_owned(),
                is_read_only,
                states: states.to_vec(),
                state: Some(Light::On),
            };
            let lights = vec![
                light("led-0@chassis", true, &[Light::Off, Light::On]),
                light("led@system", false, &[Light::Blinking, Light::Off, Light::On]),
            ];
            Observation { listed: Some(Listed::Indicators(lights)), ..nothing }
        }
        Action::List(_)
        | Action::InsertMedia(_)
        | Action::EjectMedia
        | Action::InsertConfigDrive(_)
        | Action::FindMediaDrive
        | Action::FindConfigDrive
        | Action::EjectConfigDrive
        | Action::SetBootDevice { .. }
        | Action::SetBootMode(_)
        | Action::AwaitBoot
        | Action::ResetBmc
        | Action::Inspect
        | Action::ReadEventLog
        | Action::Manage(_)
        | Action::ListTasks
        | Action::SubmitJob { .. }
        | Action::AwaitJob { .. } => nothing,
    }
}

/// The disk of a fake machine, which begins with its seed. Snapshots keep these bytes and a restore
/// checks them, so what a seed gives must never change.
fn fake_disk(seed: Uuid) -> Bytes {
    let (high, low) = seed.as_u64_pair();
    let mut disk = Vec::with_capacity(DISK_BYTES);
    disk.extend_from_slice(seed.as_bytes());
    let mut state = high ^ low.rotate_left(32);
    while disk.len() < DISK_BYTES {
        // Knuth's MMIX generator, whose upper half is the better one.
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        disk.extend_from_slice(&((state >> 32) as u32).to_be_bytes());
    }
    disk[PARTITION_TABLE].fill(0);
    disk[PARTITION_TABLE.end..][..SIGNATURE.len()].copy_from_slice(&SIGNATURE);
    disk.into()
}

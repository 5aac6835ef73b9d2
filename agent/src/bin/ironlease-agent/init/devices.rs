//! Loads drivers for the devices that appear, and sets up each network card.

use std::collections::BTreeSet;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::Result;
use ironlease_types::agent::network::Network;

use super::busybox;
use super::network::Networking;
use crate::console;
use crate::linux::{self, sysfs};

const CHECK_EVERY: Duration = Duration::from_millis(250);
/// A disk that appeared after cleaning had begun would keep its tenant's data.
const QUIET_FOR: Duration = Duration::from_secs(2);
const LONGEST_SETTLING: Duration = Duration::from_secs(30);

pub struct Devices {
    networking: Networking,
    /// The kernel's count of device events, when it was last looked at.
    events: Option<String>,
    aliases: BTreeSet<String>,
}

impl Devices {
    pub fn new(networking: Networking) -> Self {
        Self { networking, events: None, aliases: BTreeSet::new() }
    }

    /// Waits until there is a disk and devices have stopped appearing.
    pub fn settle(&mut self) -> Result<()> {
        busybox::run(&["ip", "link", "set", "lo", "up"])?;
        // A controller's driver then finds its disks before it returns.
        busybox::modprobe(&["scsi_mod", "scan=sync"])?;
        // No device has a `modalias` file that leads to these.
        busybox::modprobe(&["-a", "efivarfs", "mmc_block", "sd_mod"])?;
        // What is on USB may be only the BMC's virtual media.
        let has_disk = || linux::disks().iter().any(|disk| disk.tran.as_deref() != Some("usb"));
        let (started, mut changed) = (Instant::now(), Instant::now());
        while started.elapsed() < LONGEST_SETTLING {
            if self.take_up_new()? {
                changed = Instant::now();
            } else if changed.elapsed() >= QUIET_FOR && has_disk() {
                break;
            }
            std::thread::sleep(CHECK_EVERY);
        }
        for disk in linux::disks() {
            console(&format!("found {} of {} bytes", disk.name, disk.size));
        }
        Ok(())
    }

    /// Goes on for ever, and changes to each network that it is sent.
    pub fn follow(mut self, networks: Receiver<Network>) {
        loop {
            std::thread::sleep(QUIET_FOR);
            if let Ok(network) = networks.try_recv() {
                self.networking.change_to(network);
            }
            if let Err(error) = self.take_up_new() {
                console(&format!("{error:#}"));
            }
        }
    }

    /// Returns whether anything has happened since the last call.
    fn take_up_new(&mut self) -> Result<bool> {
        let events = sysfs::text("/sys/kernel/uevent_seqnum");
        let is_changed = events != std::mem::replace(&mut self.events, events.clone());
        if is_changed {
            self.load_drivers()?;
        }
        self.networking.keep_up();
        Ok(is_changed)
    }

    fn load_drivers(&mut self) -> Result<()> {
        let devices =
            sysfs::entries("/sys/bus").into_iter().flat_map(|bus| sysfs::entries(bus.join("devices")));
        let aliases = devices.filter_map(|device| sysfs::text(device.join("modalias")));
        let new: Vec<_> = aliases.filter(|alias| self.aliases.insert(alias.clone())).collect();
        if new.is_empty() {
            return Ok(());
        }
        busybox::modprobe(&["-a"].into_iter().chain(new.iter().map(String::as_str)).collect::<Vec<_>>())
    }
}

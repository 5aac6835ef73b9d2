//! What a command works with.

use std::sync::Arc;

use ironlease_types::agent::Result;
use serde_json::Value;

use crate::disk::{Disk, failure};
use crate::http::ImageClient;
use crate::inventory::{DiskFacts, Inventory};
use crate::journal::Journal;
use crate::machine::Machine;
use crate::power::Power;
use crate::{hints, storage};

/// The machine, with the log, the image client and the settings that every command uses.
pub struct Host {
    pub machine: Arc<dyn Machine>,
    pub power: Power,
    pub journal: Journal,
    pub images: ImageClient,
    pub guards_shared_volumes: bool,
}

impl Host {
    pub fn log(&self, text: &str) {
        self.machine.console(&self.journal.record(text));
    }

    /// With each disk once, and no virtual media.
    pub fn inventory(&self) -> Inventory {
        let inventory = self.machine.inventory();
        Inventory { disks: storage::disks(self, inventory.disks), ..inventory }
    }

    pub fn inventory_with_health(&self) -> Inventory {
        let mut inventory = self.inventory();
        for disk in &mut inventory.disks {
            disk.health = self.machine.disk_health(self.working_path(disk));
        }
        inventory
    }

    /// Of several paths to a disk, some may be on standby or broken.
    pub fn working_path<'a>(&self, disk: &'a DiskFacts) -> &'a DiskFacts {
        let works = |path: &&DiskFacts| {
            !path.is_read_only && self.open_path(path).is_ok_and(|disk| disk.read(0, &mut [0; 512]).is_ok())
        };
        if disk.other_paths.is_empty() { disk } else { disk.paths().find(works).unwrap_or(disk) }
    }

    pub fn open(&self, disk: &DiskFacts) -> Result<Disk> {
        self.open_path(self.working_path(disk))
    }

    fn open_path(&self, facts: &DiskFacts) -> Result<Disk> {
        let file = self.machine.open(facts).map_err(|error| failure(&facts.name, "opened", &error))?;
        let mut disk = Disk::new(file, &facts.name, facts.logical_sectors)?;
        disk.power = self.power.clone();
        Ok(disk)
    }

    pub fn open_root(&self, node: &Value) -> Result<Disk> {
        self.open(&hints::root_disk(node, self.inventory().disks)?)
    }
}

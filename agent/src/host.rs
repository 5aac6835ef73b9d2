//! What a command works with.

use std::sync::Arc;

use serde_json::Value;

use crate::disk::{Disk, failure};
use crate::error::Result;
use crate::hints;
use crate::http::ImageClient;
use crate::inventory::DiskFacts;
use crate::journal::Journal;
use crate::machine::Machine;
use crate::power::Power;

pub struct Host {
    pub machine: Arc<dyn Machine>,
    pub power: Power,
    pub journal: Journal,
    pub images: ImageClient,
}

impl Host {
    pub fn log(&self, text: &str) {
        self.machine.console(&self.journal.record(text));
    }

    pub fn open(&self, facts: &DiskFacts) -> Result<Disk> {
        let file = self.machine.open(facts).map_err(|error| failure(&facts.name, "opened", &error))?;
        let mut disk = Disk::new(file, &facts.name, facts.logical_sectors)?;
        (disk.power, disk.faults) = (self.power.clone(), self.machine.faults());
        Ok(disk)
    }

    pub fn open_root(&self, node: &Value) -> Result<Disk> {
        self.open(&hints::root_disk(node, self.machine.inventory().disks)?)
    }
}

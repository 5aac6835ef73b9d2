//! Machines that really boot what they are told to: the agent, on disks that are files.
//!
//! This is the one part of the simulator that runs in the background and makes connections: to the
//! conductors, as a machine would.

mod file_machine;
mod firmware;
pub(crate) mod images;
mod sample;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ironlease_types::hardware::Power;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

pub use self::file_machine::FileMachine;
pub use self::sample::{SAMPLE_PAYLOAD_OFFSET, sample_image};
use crate::{MachineFault, Sim};

/// The size of each machine's disk. The files are sparse.
pub const DISK_BYTES: u64 = 96 << 20;
const LOOK_PERIOD: Duration = Duration::from_millis(20);

/// Runs the agent on each machine that boots it. Dropping it stops them all.
pub struct Agents {
    machines: Vec<Arc<FileMachine>>,
    boot_server: Arc<Mutex<Option<String>>>,
    _running: JoinSet<()>,
}

impl Agents {
    /// Gives each machine one disk in `directory`, or keeps the one that is there.
    pub fn start(sim: &Sim, directory: &Path) -> Result<Self> {
        let (mut machines, mut running, boot_server) =
            (Vec::new(), JoinSet::new(), Arc::<Mutex<_>>::default());
        for index in 0..sim.machine_count() {
            let view = sim.machine(index);
            let mut machine =
                FileMachine::create(&directory.join(&view.name), &[&view.mac_address], &[DISK_BYTES])?;
            machine.inventory.system_vendor.serial_number = view.serial_number;
            let machine = Arc::new(machine);
            running.spawn(follow_power(sim.clone(), index, machine.clone(), boot_server.clone()));
            machines.push(machine);
        }
        Ok(Self { machines, boot_server, _running: running })
    }

    /// The conductor that DHCP would send a machine to when it boots from the network.
    pub fn set_boot_server(&self, url: &str) {
        *self.boot_server.lock() = Some(url.trim_end_matches('/').to_owned());
    }

    pub fn machine(&self, index: usize) -> &FileMachine {
        &self.machines[index]
    }
}

async fn follow_power(
    sim: Sim,
    index: usize,
    machine: Arc<FileMachine>,
    boot_server: Arc<Mutex<Option<String>>>,
) {
    /// A runtime cannot end while a stall holds one of its threads.
    struct Unstall(Arc<FileMachine>);
    impl Drop for Unstall {
        fn drop(&mut self) {
            self.0.stall(false);
        }
    }
    let (_unstall, mut last_boot) = (Unstall(machine.clone()), 0);
    let look = || {
        let view = sim.machine(index);
        machine.fail_reads(view.faults.contains(&MachineFault::DiskReadFails));
        machine.conditions.lock().clone_from(&view.faults);
        machine.stall(view.faults.contains(&MachineFault::StallsDiskRead));
        view
    };
    loop {
        let view = look();
        let is_held = [MachineFault::SilentBoot, MachineFault::StaysInSetup, MachineFault::StallsBoot]
            .iter()
            .any(|fault| view.faults.contains(fault));
        if view.power == Power::Off || view.boots == last_boot || is_held {
            sleep(LOOK_PERIOD).await;
            continue;
        }
        last_boot = view.boots;
        let is_same_boot =
            || Some(look()).is_some_and(|now| now.power == Power::On && now.boots == last_boot);
        let power_cut = async {
            while is_same_boot() {
                sleep(LOOK_PERIOD).await;
            }
        };
        let boot_server = boot_server.lock().clone();
        tokio::select! {
            () = power_cut => {}
            booted = firmware::boot(&view, machine.clone(), boot_server) => if let Err(error) = booted {
                tracing::warn!(machine = view.name, "a simulated machine does not boot: {error:#}");
            }
        }
    }
}

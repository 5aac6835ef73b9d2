//! The fleet, and the handler that every request goes through.

use ironlease_types::hardware::Power;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::StatusCode;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Map, Value, json};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::bmc::{self, Answer, Bmc};
use crate::message::{self, Request, Response};
use crate::{MachineFault, MachineView, Replay, control, images};

#[derive(Clone, Debug)]
pub struct SimConfig {
    pub machines: usize,
    /// Part of each machine's UUID, so that two simulators' machines are not taken for the same.
    pub site: u16,
    /// Added to every answer of a BMC. A request takes effect when it arrives.
    pub latency: Duration,
    /// From a power command to the new state.
    pub power_delay: Duration,
    /// From power on to a running operating system.
    pub boot_delay: Duration,
    /// Refuses basic authentication.
    pub require_sessions: bool,
    /// Shows a WWN for each RAID volume, which none of an agent's disks has.
    pub identifies_volumes: bool,
}

impl Default for SimConfig {
    fn default() -> Self {
        Self {
            machines: 10,
            site: 0,
            latency: Duration::ZERO,
            power_delay: Duration::from_millis(50),
            boot_delay: Duration::from_millis(100),
            require_sessions: false,
            identifies_volumes: false,
        }
    }
}

/// The simulator. Clones share the machines. A method that takes an index panics if it is out of range.
#[derive(Clone)]
pub struct Sim(Arc<Fleet>);

struct Fleet {
    slots: Vec<Slot>,
    latency: Mutex<Duration>,
    image_requests: AtomicU64,
    replay: Mutex<Option<Replay>>,
}

struct Slot {
    bmc: Mutex<Bmc>,
    faults_changed: Notify,
}

impl Default for Sim {
    fn default() -> Self {
        Self::new(SimConfig::default())
    }
}

impl Sim {
    pub fn new(config: SimConfig) -> Self {
        let slot = |index| Slot { bmc: Mutex::new(Bmc::new(index, &config)), faults_changed: Notify::new() };
        let slots = (0..config.machines).map(slot).collect();
        Self(Arc::new(Fleet {
            slots,
            latency: Mutex::new(config.latency),
            image_requests: AtomicU64::new(0),
            replay: Mutex::default(),
        }))
    }

    pub fn machine_count(&self) -> usize {
        self.0.slots.len()
    }

    /// The index of the machine with this name.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        let index = name.strip_prefix("sim-")?.parse().ok()?;
        (index < self.machine_count() && machine_name(index) == name).then_some(index)
    }

    /// What a node needs to reach a machine, where the simulator is served at `base_url`.
    pub fn driver_info(&self, base_url: &str, index: usize) -> Map<String, Value> {
        let prefix = bmc::path_prefix(index);
        let fields = [
            ("redfish_address", json!(format!("{}{prefix}", base_url.trim_end_matches('/')))),
            ("redfish_system_id", json!(format!("{prefix}/redfish/v1/Systems/1"))),
            ("redfish_username", json!(bmc::USERNAME)),
            ("redfish_password", json!(bmc::PASSWORD)),
            ("redfish_boot_progress", json!(true)),
        ];
        fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }

    pub fn machine(&self, index: usize) -> MachineView {
        self.0.slots[index].bmc.lock().view()
    }

    /// Switches a machine, as somebody at its button would.
    pub fn set_power(&self, index: usize, wanted: Power) {
        self.0.slots[index].bmc.lock().press_power_button(wanted);
    }

    /// As somebody in its firmware's set-up would.
    pub fn set_secure_boot(&self, index: usize, is_on: bool) {
        self.bmc(index).switch_secure_boot(is_on);
    }

    pub fn clear_boot_device(&self, index: usize) {
        self.bmc(index).clear_boot_device();
    }

    /// Replaces a machine's faults, and releases whatever the old ones held.
    pub fn set_faults(&self, index: usize, faults: &[MachineFault]) {
        let slot = &self.0.slots[index];
        slot.bmc.lock().set_faults(faults);
        slot.faults_changed.notify_waiters();
    }

    pub fn set_latency(&self, latency: Duration) {
        *self.0.latency.lock() = latency;
    }

    /// Serves a captured BMC at `/redfish/v1`, beside the machines.
    pub fn set_replay(&self, replay: Replay) {
        *self.0.replay.lock() = Some(replay);
    }

    /// How many requests have come for anything under `/images/`.
    pub fn image_requests(&self) -> u64 {
        self.0.image_requests.load(Ordering::Relaxed)
    }

    pub(crate) fn bmc(&self, index: usize) -> MutexGuard<'_, Bmc> {
        self.0.slots[index].bmc.lock()
    }

    /// `None` closes the connection unanswered.
    pub(crate) async fn handle(&self, request: Request) -> Option<Response> {
        let segments: Vec<_> =
            request.uri().path().split('/').filter(|segment| !segment.is_empty()).collect();
        match segments.as_slice() {
            ["bmc", name, "redfish", "v1", path @ ..] if let Some(index) = self.index_of(name) => {
                self.ask_bmc(&self.0.slots[index], path, &request).await
            }
            ["redfish", "v1", ..] if let Some(replay) = &mut *self.0.replay.lock() => {
                Some(replay.handle(&request))
            }
            ["images", name] => {
                self.0.image_requests.fetch_add(1, Ordering::Relaxed);
                Some(images::handle(name, &request))
            }
            ["sim", path @ ..] => Some(control::handle(self, path, &request)),
            _ => {
                let error = json!({"error": "nothing is here; GET /sim/machines lists the machines"});
                Some(message::json(StatusCode::NOT_FOUND, &error))
            }
        }
    }

    async fn ask_bmc(&self, slot: &Slot, path: &[&str], request: &Request) -> Option<Response> {
        let Answer { response, held_by, delay } = slot.bmc.lock().handle(path, request);
        if let Some(fault) = held_by {
            loop {
                // Made before the look, so that a change in between is not missed.
                let changed = slot.faults_changed.notified();
                if !slot.bmc.lock().has(fault) {
                    break;
                }
                changed.await;
            }
        }
        let delay = delay.saturating_add(*self.0.latency.lock());
        if !delay.is_zero() {
            sleep(delay).await;
        }
        response
    }
}

pub fn machine_name(index: usize) -> String {
    format!("sim-{index:04}")
}

//! What a run needs of its cluster, whether that is real or simulated.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::stream::BoxStream;
use http::Method;
use ironlease_actors::Timeouts;
use ironlease_cluster::store::{Changes, Revision, StoreError};
use ironlease_drivers::objects::ImageStore;
use ironlease_sim::{Sim, SimConfig};
use serde_json::{Map, Value};

use crate::rig::Knobs;
use crate::simulation::Reply;

/// Short, so that faults outlast them within a run.
pub(super) const TIMEOUTS: Timeouts = Timeouts {
    agent_boot: Duration::from_secs(15),
    agent_step: Duration::from_mins(1),
    job: Duration::from_hours(2),
    bmc_request: Duration::from_secs(4),
    bmc_retry: Duration::from_secs(4),
    power: Duration::from_secs(5),
    boot: Duration::from_secs(6),
    image_retry: Duration::from_secs(4),
};
pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(3);
/// Low, so that the cap on automatic holds is reached.
pub(super) const LEAST_HOLDS: usize = 1;
pub(super) const COOL_OFF: Duration = Duration::from_secs(5);
pub(super) const SUSPECT_FOR: Duration = Duration::from_secs(20);

pub(super) fn machines(machines: usize) -> SimConfig {
    let millis = Duration::from_millis;
    SimConfig {
        machines,
        latency: LATENCY,
        power_delay: millis(60),
        boot_delay: millis(300),
        ..SimConfig::default()
    }
}

pub(super) const LATENCY: Duration = Duration::from_millis(40);

/// A number is a conductor's index.
#[derive(Clone, Copy, Debug)]
pub(super) enum Trouble {
    Killed(usize),
    Terminated(usize),
    Paused(usize),
    Cut(usize, Cut),
    LeaderKilled,
    LeaderPaused,
    QuorumLost,
    QuotaFull,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Cut {
    Closed,
    /// What was sent meanwhile arrives afterwards.
    Stalled,
    RepliesStalled,
}

pub(super) trait World {
    /// How long operations may take to end once the faults have ceased.
    const TIMEOUT: Duration;

    fn now(&self) -> Duration;

    /// The machines, and the URL at which conductors reach them.
    fn sim(&self) -> (&Sim, &str);

    fn ipmi_driver_info(&self, machine: usize) -> Map<String, Value>;

    /// The name of the image on a machine's disk. It is empty if the disk is.
    fn system_on_disk(&self, machine: usize) -> String;

    fn image_store(&self) -> Arc<dyn ImageStore>;

    /// Every revision from the first.
    fn watch(&self) -> BoxStream<'static, Result<Changes, StoreError>>;

    async fn compact(&self, revision: Revision) -> Result<()>;

    /// `None` if no answer came.
    async fn call(&self, conductor: usize, method: Method, path: &str, body: &Value) -> Option<Reply>;

    /// They last across restarts.
    fn set_knobs(&self, conductor: usize, knobs: Knobs) -> Result<()>;

    async fn begin(&self, trouble: Trouble) -> Result<()>;

    async fn end(&self, trouble: Trouble) -> Result<()>;
}

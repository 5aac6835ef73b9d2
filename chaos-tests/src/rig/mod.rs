//! What the chaos harness adds to a conductor, real or simulated: faults, switches, and the notes
//! that tell the checker who wrote and who commanded what.
//!
//! All of it wraps the product's parts from outside. `ironlease` does not depend on this crate, so no
//! build of it holds any of this.

mod hardware;
mod store;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use ironlease::Wrappers;
use ironlease_cluster::Environment;
use ironlease_cluster::store::Store;
use ironlease_drivers::ipmi::Datagrams;
use ironlease_drivers::{Hardware, Transport};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::hardware::Stamp;
pub use self::store::Witness;

/// A safeguard that can be taken away, to show that the checker notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Switch {
    /// Commits compare neither the membership nor the reservation
    Fencing,
    /// Every command gets a permit
    PermitCheck,
    /// Reads do not wait for the replica
    ReadBarrier,
    /// Uploads are not recorded
    OwnershipRecords,
    /// A BMC that is out of reach is blamed as one that refuses is, with no second conductor and no probe
    SecondOpinion,
    /// Media are not ejected
    Ejection,
    /// Nodes are enrolled without automated cleaning
    Cleaning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moment {
    BeforeCommit,
    AfterCommit,
    BeforeCommand,
    AfterCommand,
}

/// One of the tasks through which a conductor uses the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Vital {
    Batcher,
    Barrier,
    Replica,
}

impl Vital {
    pub const ALL: [Self; 3] = [Self::Batcher, Self::Barrier, Self::Replica];
}

thread_local! {
    /// Set between a driver's answer and the decision about it, which begins by reading the clock.
    static DECISION_PANICS: Cell<bool> = const { Cell::new(false) };
}

/// Unlike `panic!` it prints nothing, so that a panic which is printed is the product's own.
fn inject_panic() -> ! {
    std::panic::resume_unwind(Box::new("an injected panic"))
}

/// What is wrong with one conductor at present.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Knobs {
    pub switched_off: Option<Switch>,
    pub dies_at: Option<Moment>,
    pub is_cut_from_bmcs: bool,
    pub loses_replies: bool,
    /// The store answers renewals, and fails commits and reads.
    pub store_fails: bool,
    pub panics: bool,
    pub decisions_panic: bool,
    pub panicking_task: Option<Vital>,
    pub hanging_task: Option<Vital>,
    pub disk_is_full: bool,
    pub clock_offset_secs: i64,
}

/// Clones share it.
#[derive(Clone)]
pub struct Rig(Arc<Shared>);

struct Shared {
    conductor: String,
    knobs: Mutex<Knobs>,
    /// The harness's clock, which no fault moves.
    clock: Box<dyn Fn() -> Duration + Send + Sync>,
    die: Box<dyn Fn() + Send + Sync>,
    /// The latest revision that the conductor has been told of.
    seen: AtomicI64,
    turns: AtomicU64,
}

impl Rig {
    pub fn new(
        conductor: &str,
        knobs: Knobs,
        clock: impl Fn() -> Duration + Send + Sync + 'static,
        die: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Shared {
            conductor: conductor.to_owned(),
            knobs: Mutex::new(knobs),
            clock: Box::new(clock),
            die: Box::new(die),
            seen: AtomicI64::new(0),
            turns: AtomicU64::new(0),
        }))
    }

    pub fn set(&self, knobs: Knobs) {
        *self.0.knobs.lock() = knobs;
    }

    fn knobs(&self) -> Knobs {
        *self.0.knobs.lock()
    }

    fn is_off(&self, switch: Switch) -> bool {
        self.knobs().switched_off == Some(switch)
    }

    /// For faults that strike only some of the time.
    fn strikes(&self) -> bool {
        self.0.turns.fetch_add(1, Ordering::Relaxed).is_multiple_of(2)
    }

    async fn pass(&self, task: Vital) {
        if self.knobs().panicking_task == Some(task) {
            inject_panic();
        }
        while self.knobs().hanging_task == Some(task) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn reach(&self, moment: Moment) {
        if self.knobs().dies_at == Some(moment) {
            (self.0.die)();
            std::future::pending().await
        }
    }
}

impl Wrappers for Rig {
    fn store(&self, inner: Arc<dyn Store>) -> Arc<dyn Store> {
        Arc::new(store::RiggedStore { rig: self.clone(), inner })
    }

    fn environment(&self, environment: Environment) -> Environment {
        let rig = self.clone();
        environment.with_clock_error(move || {
            if DECISION_PANICS.take() { inject_panic() } else { rig.knobs().clock_offset_secs }
        })
    }

    fn transport(&self, inner: Arc<dyn Transport>) -> Arc<dyn Transport> {
        Arc::new(hardware::RiggedWay { rig: self.clone(), inner })
    }

    fn datagrams(&self, inner: Arc<dyn Datagrams>) -> Arc<dyn Datagrams> {
        Arc::new(hardware::RiggedWay { rig: self.clone(), inner })
    }

    fn hardware(&self, inner: Arc<dyn Hardware>) -> Arc<dyn Hardware> {
        Arc::new(hardware::RiggedHardware { rig: self.clone(), inner })
    }
}

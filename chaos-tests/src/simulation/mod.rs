//! A whole cluster on one thread and a paused clock: real conductors, API and drivers over one store
//! in memory. One seed gives one history, and hours pass in moments.
//!
//! It is for tests, so whatever goes wrong here panics.

mod agents;
mod client;
mod firmware;
mod fleet;
mod member;
mod mishaps;
mod network;
mod objects;
mod store;
mod switches;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use ironlease::Wrappers;
use ironlease::config::Settings;
use ironlease_actors::Timeouts;
use ironlease_cluster::{Environment, Retention};
use ironlease_drivers::ImageLimits;
use ironlease_sim::{Sim, SimConfig};
use ironlease_types::Policy;
use tokio::time::{Instant, sleep, timeout};

pub use self::client::Reply;
pub(crate) use self::client::read;
pub use self::firmware::BREAKS_CLOUD_INIT;
pub(crate) use self::member::{Member, Start};
pub use self::mishaps::{Mishap, Schedule};
pub use self::network::{Delivery, Network, SIM_URL, WEBHOOK_SECRET};
pub use self::objects::{Objects, Upload};
pub(crate) use self::store::Link;
pub use self::store::SharedStore;
pub use self::switches::Switches;
use crate::rig::Rig;

/// How much simulated time a test may take, so that one which hangs ends.
const LONGEST_RUN: Duration = Duration::from_hours(72);
/// How much simulated time [`Simulation::wait_for`] allows.
const TIMEOUT: Duration = Duration::from_hours(4);

/// What to simulate. [`new`](Self::new) gives the defaults of `ironlease serve`.
#[derive(Clone)]
pub struct Scenario {
    pub seed: u64,
    pub conductors: usize,
    /// Of a balancer before them all. Without one, each has an address of its own.
    pub public_url: Option<&'static str>,
    pub sim: SimConfig,
    /// The unit of a machine's pauses under [`Simulation::with_firmware`].
    pub pace: Duration,
    pub policy: Policy,
    pub timeouts: Timeouts,
    pub poll_interval: Duration,
    pub lease_ttl: Duration,
    pub image_limits: ImageLimits,
    pub retention: Retention,
    /// What the one webhook is sent.
    pub webhook_events: Vec<String>,
    pub webhook_attempts: u32,
    /// What the store holds before any conductor starts.
    pub stored: BTreeMap<String, String>,
    /// Fitted into the first conductor.
    pub rig: Option<Rig>,
}

impl Scenario {
    /// Three conductors, and machines that take about as long as real ones.
    pub fn new(seed: u64, machines: usize) -> Self {
        let (secs, settings) = (Duration::from_secs, Settings::defaults().expect("the defaults are valid"));
        Self {
            seed,
            conductors: 3,
            public_url: Some("http://conductors.example"),
            sim: SimConfig {
                machines,
                latency: Duration::from_millis(20),
                power_delay: secs(2),
                boot_delay: secs(30),
                ..SimConfig::default()
            },
            pace: secs(1),
            policy: settings.policy(),
            timeouts: settings.timeouts(),
            poll_interval: settings.polls_interval,
            lease_ttl: settings.lease_ttl,
            image_limits: settings.image_limits(),
            retention: Retention { events_per_topic: settings.events_keep, compact: false },
            webhook_events: vec!["ticket.*".into()],
            webhook_attempts: 20,
            stored: BTreeMap::new(),
            rig: None,
        }
    }

    /// Gives the conductors an agent, which machines run under [`Simulation::with_firmware`].
    pub fn with_agent(mut self) -> Self {
        let (file, defaults) =
            (|name| format!("{SIM_URL}/images/agent.{name}").parse().ok(), &mut self.policy.provisioning);
        (defaults.agent_iso, defaults.agent_kernel, defaults.agent_ramdisk) =
            (file("iso"), file("kernel"), file("initramfs"));
        self
    }

    /// Runs `test` once every conductor has joined. No node is enrolled yet.
    pub fn run<T>(self, test: impl AsyncFnOnce(&Simulation) -> T) -> T {
        let runtime = || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
            runtime.expect("a runtime on this thread can be made")
        };
        actix::System::with_tokio_rt(runtime).block_on(async {
            let sim = Sim::new(self.sim.clone());
            let simulation = Rc::new(Simulation {
                network: Arc::new(Network::new(&sim)),
                disks: (0..sim.machine_count()).map(|_| RefCell::default()).collect(),
                sim,
                store: SharedStore::start(self.seed, &self.stored).await,
                objects: Arc::default(),
                switches: Arc::default(),
                effects: Arc::default(),
                scenario: self,
                began: Instant::now(),
                clock_error: ClockError::default(),
                members: RefCell::default(),
                requests: Cell::new(0),
            });
            let count = simulation.scenario.conductors;
            (0..count).for_each(|_| simulation.add_conductor());
            simulation.wait_until("the conductors to join", async || simulation.live().len() == count).await;
            let outcome = timeout(LONGEST_RUN, test(&simulation)).await;
            // Each member and its link hold one another until it crashes.
            simulation.members.take().iter().for_each(|member| member.link.crash());
            outcome.expect("the test hangs")
        })
    }
}

/// How many seconds the conductors' wall clocks are ahead.
#[derive(Default)]
struct ClockError(Arc<AtomicI64>);

impl Wrappers for ClockError {
    fn environment(&self, environment: Environment) -> Environment {
        let secs = self.0.clone();
        environment.with_clock_error(move || secs.load(Ordering::Relaxed))
    }
}

pub struct Simulation {
    pub sim: Sim,
    pub network: Arc<Network>,
    pub store: Arc<SharedStore>,
    pub objects: Arc<Objects>,
    /// The conductors have them if their policy says that there is a network service.
    pub switches: Arc<Switches>,
    /// BMC commands, webhook deliveries, and uploads to and deletes from the image store.
    pub effects: Arc<Schedule>,
    pub scenario: Scenario,
    disks: Vec<RefCell<firmware::Disk>>,
    began: Instant,
    clock_error: ClockError,
    /// Crashed ones too. They are named `conductor-1` onwards.
    members: RefCell<Vec<Rc<Member>>>,
    requests: Cell<usize>,
}

impl Simulation {
    /// Whenever a conductor crashes, one with a new name takes its place.
    fn add_conductor(self: &Rc<Self>) {
        let number = self.members.borrow().len() + 1;
        let link = Arc::new(Link::new(self.store.clone()));
        let start = Start { name: format!("conductor-{number}"), number, link, data_dir: Arc::default() };
        let member = match self.scenario.rig.as_ref().filter(|_| number == 1) {
            Some(rig) => Member::start(self, start, rig),
            None => Member::start(self, start, &self.clock_error),
        };
        let (crashed, simulation) = (member.link.crashed.clone(), self.clone());
        self.members.borrow_mut().push(Rc::new(member));
        actix::spawn(async move {
            crashed.cancelled().await;
            simulation.add_conductor();
        });
    }

    /// Lets machines reach a conductor that the caller starts and ends.
    pub(crate) fn adopt(&self, member: Rc<Member>) {
        let mut members = self.members.borrow_mut();
        members.retain(|other| other.name != member.name);
        members.push(member);
    }

    fn live(&self) -> Vec<Rc<Member>> {
        self.members.borrow().iter().filter(|member| member.is_live()).cloned().collect()
    }

    pub fn conductors(&self) -> Vec<String> {
        self.live().iter().map(|member| member.name.clone()).collect()
    }

    /// Ends a conductor as SIGKILL would. Its lease runs out by itself.
    pub fn crash(&self, name: &str) {
        let member = self.live().into_iter().find(|member| member.name == name);
        member.unwrap_or_else(|| panic!("{name} is not a live conductor")).link.crash();
    }

    pub fn set_clocks_ahead(&self, secs: i64) {
        self.clock_error.0.store(secs, Ordering::Relaxed);
    }

    pub fn crashes(&self) -> usize {
        self.members.borrow().iter().filter(|member| member.link.crashed.is_cancelled()).count()
    }

    /// Simulated time since the start.
    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// Asks again and again, often at first, until `ready` gives a value.
    pub async fn wait_for<T>(&self, what: &str, mut ready: impl AsyncFnMut() -> Option<T>) -> T {
        let began = Instant::now();
        while began.elapsed() < TIMEOUT {
            if let Some(value) = ready().await {
                return value;
            }
            sleep((began.elapsed() / 5).clamp(Duration::from_millis(10), Duration::from_secs(20))).await;
        }
        panic!("seed {}: waited {TIMEOUT:?} in vain for {what}", self.scenario.seed)
    }

    pub async fn wait_until(&self, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        self.wait_for(what, async || holds().await.then_some(())).await;
    }
}

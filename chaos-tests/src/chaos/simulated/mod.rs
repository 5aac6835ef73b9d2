//! A run in the simulation. One plan gives one history.

mod wiring;

use std::cell::{Cell, RefCell};
use std::panic;
use std::rc::Rc;
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::Result;
use futures_util::stream::BoxStream;
use http::{Method, Request};
use ironlease_cluster::store::{Changes, LeaseId, Revision, Store, StoreError};
use ironlease_drivers::objects::ImageStore;
use ironlease_sim::Sim;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout};

use self::wiring::{StoreHealth, Wired, Wiring};
use super::history::History;
use super::run::Run;
use super::world::{self, Cut, Trouble, World};
use super::{Fault, LEASE_TTL, Plan, conductor_name};
use crate::rig::{Knobs, Rig};
use crate::simulation::{self, Link, Member, Reply, SIM_URL, Scenario, Simulation, Start};

impl Plan {
    /// A short run of a small cluster. Each seed has its own choice of `faults`, since a few at a time
    /// reach states that all at once would not.
    pub fn of_seed(seed: u64, faults: &[Fault]) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let share = if faults.len() > 3 { random.random_range(0.15..0.9) } else { 1.0 };
        // Most are over in moments. It takes a long one to get as far as restoring a snapshot.
        let (most_conductors, machines, secs, calm_secs) =
            if seed.is_multiple_of(16) { (3, 4, 20, 6) } else { (2, 2, 3, 2) };
        Self {
            seed,
            conductors: random.random_range(2..=most_conductors),
            machines,
            clients: 2,
            duration: Duration::from_secs(secs),
            least_answers: 0,
            least_kills_and_pauses: 0,
            faults: faults.iter().copied().filter(|_| random.random_bool(share)).collect(),
            calm: Duration::from_secs(calm_secs),
            lull: Duration::from_secs(calm_secs),
            has_balancer: random.random_bool(0.5),
            spares_first: false,
            switched_off: None,
        }
    }
}

pub fn run(plan: &Plan) -> History {
    let mut scenario = Scenario {
        conductors: 0,
        sim: world::machines(plan.machines),
        timeouts: world::TIMEOUTS,
        poll_interval: world::POLL_INTERVAL,
        lease_ttl: LEASE_TTL,
        pace: Duration::from_millis(100),
        ..Scenario::new(plan.seed, plan.machines)
    };
    (scenario.policy.cool_off, scenario.policy.suspect_for) = (world::COOL_OFF, world::SUSPECT_FOR);
    scenario.policy.min_nodes = world::LEAST_HOLDS;
    scenario.public_url.take_if(|_| !plan.has_balancer);
    note_panics();
    scenario.run(async |simulation| {
        let world = Simulated::start(simulation, plan);
        let run = Run::new(&world, plan);
        let ended = simulation.with_firmware(run.execute()).await;
        run.history.borrow_mut().exits.extend(PANICS.take().into_iter().map(|panic| (world.now(), panic)));
        run.into_history(ended)
    })
}

thread_local! {
    /// Of the simulation that runs on this thread.
    static PANICS: RefCell<Vec<String>> = RefCell::default();
}

/// A supervisor hides a panic from the clients. The injected ones call no hook.
fn note_panics() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let printing = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            let _ = PANICS.try_with(|panics| panics.borrow_mut().push(panic.to_string()));
            printing(panic);
        }));
    });
    PANICS.take();
}

struct Simulated<'a> {
    simulation: &'a Simulation,
    began: Instant,
    hosts: Vec<Host>,
    health: Arc<StoreHealth>,
    starts: Cell<usize>,
}

/// What lasts across a conductor's restarts.
struct Host {
    wiring: Arc<Wiring>,
    data_dir: Arc<Mutex<Option<LeaseId>>>,
    knobs: Cell<Knobs>,
    process: RefCell<Option<(Rc<Member>, Rig)>>,
}

impl<'a> Simulated<'a> {
    fn start(simulation: &'a Simulation, plan: &Plan) -> Self {
        let health = Arc::<StoreHealth>::default();
        let host = |_| Host {
            wiring: Arc::new(Wiring::new(health.clone())),
            data_dir: Arc::default(),
            knobs: Cell::new(plan.first_knobs()),
            process: RefCell::default(),
        };
        let hosts = (0..plan.conductors).map(host).collect();
        let world = Self { simulation, began: Instant::now(), hosts, health, starts: Cell::new(0) };
        (0..plan.conductors).for_each(|index| world.spawn(index));
        world
    }

    fn spawn(&self, index: usize) {
        let (host, name, began) = (&self.hosts[index], conductor_name(index), self.began);
        let link = Arc::new(Link::new(self.simulation.store.clone()));
        let process = link.clone();
        let rig = Rig::new(&name, host.knobs.get(), move || began.elapsed(), move || process.crash());
        let number = self.starts.replace(self.starts.get() + 1);
        let start = Start { name, number, link, data_dir: host.data_dir.clone() };
        let member =
            Member::start(self.simulation, start, &Wired { rig: rig.clone(), wiring: host.wiring.clone() });
        let member = Rc::new(member);
        self.simulation.adopt(member.clone());
        host.process.replace(Some((member, rig)));
    }

    fn member(&self, index: usize) -> Option<Rc<Member>> {
        self.hosts[index].process.borrow().as_ref().map(|(member, _)| member.clone())
    }

    fn kill(&self, index: usize) {
        self.hosts[index].process.take().inspect(|(member, _)| member.link.crash());
    }
}

/// Each member and its link hold one another until it crashes.
impl Drop for Simulated<'_> {
    fn drop(&mut self) {
        (0..self.hosts.len()).for_each(|index| self.kill(index));
    }
}

impl World for Simulated<'_> {
    const TIMEOUT: Duration = Duration::from_mins(3);

    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn sim(&self) -> (&Sim, &str) {
        (&self.simulation.sim, SIM_URL)
    }

    fn ipmi_driver_info(&self, machine: usize) -> Map<String, Value> {
        Sim::ipmi_driver_info(&self.simulation.name(machine), 623)
    }

    fn system_on_disk(&self, machine: usize) -> String {
        self.simulation.system_on_disk(machine)
    }

    fn image_store(&self) -> Arc<dyn ImageStore> {
        self.simulation.objects.contents.clone()
    }

    fn watch(&self) -> BoxStream<'static, Result<Changes, StoreError>> {
        self.simulation.store.store.watch(0)
    }

    async fn compact(&self, revision: Revision) -> Result<()> {
        Ok(self.simulation.store.store.compact(revision).await?)
    }

    async fn call(&self, conductor: usize, method: Method, path: &str, body: &Value) -> Option<Reply> {
        let (member, awake) = (self.member(conductor)?, &self.hosts[conductor].wiring.awake);
        awake.pass().await;
        let response = member.answer(Request::builder().method(method).uri(path), body).await?;
        awake.pass().await;
        Some(simulation::read(response).await)
    }

    fn set_knobs(&self, conductor: usize, knobs: Knobs) -> Result<()> {
        let host = &self.hosts[conductor];
        host.knobs.set(knobs);
        host.process.borrow().iter().for_each(|(_, rig)| rig.set(knobs));
        self.simulation.objects.set_failing(self.hosts.iter().any(|host| host.knobs.get().disk_is_full));
        Ok(())
    }

    async fn begin(&self, trouble: Trouble) -> Result<()> {
        match trouble {
            Trouble::Killed(at) => self.kill(at),
            Trouble::Terminated(at) => {
                if let Some(member) = self.member(at) {
                    member.stop.cancel();
                    timeout(Self::TIMEOUT, member.link.crashed.cancelled()).await?;
                }
                self.kill(at);
            }
            Trouble::Paused(at) => self.hosts[at].wiring.awake.close(),
            Trouble::Cut(at, Cut::Closed) => self.hosts[at].wiring.connected.close(),
            Trouble::Cut(at, Cut::Stalled) => {
                self.hosts[at].wiring.requests.close();
                self.hosts[at].wiring.replies.close();
            }
            Trouble::Cut(at, Cut::RepliesStalled) => self.hosts[at].wiring.replies.close(),
            Trouble::LeaderKilled | Trouble::QuorumLost => self.health.reachable.close(),
            Trouble::LeaderPaused => self.health.awake.close(),
            Trouble::QuotaFull => self.health.has_room.close(),
        }
        Ok(())
    }

    async fn end(&self, trouble: Trouble) -> Result<()> {
        match trouble {
            Trouble::Killed(at) | Trouble::Terminated(at) => self.spawn(at),
            Trouble::Paused(at) => self.hosts[at].wiring.awake.open(),
            Trouble::Cut(at, _) => {
                let Wiring { connected, requests, replies, .. } = &*self.hosts[at].wiring;
                [requests, replies, connected].iter().for_each(|gate| gate.open());
            }
            Trouble::LeaderKilled | Trouble::QuorumLost => self.health.reachable.open(),
            Trouble::LeaderPaused => self.health.awake.open(),
            Trouble::QuotaFull => self.health.has_room.open(),
        }
        Ok(())
    }
}

//! One seed: its fleet, and the episodes that befall it while clients ask for instances.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join_all;
use ironlease_drivers::transport::TransportError;
use ironlease_sim::{MachineFault, Sim};
use ironlease_types::Fault;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use strum::VariantArray;
use tokio::time::sleep;

use super::tally::{Score, Truth};
use crate::rig::{Knobs, Rig};
use crate::simulation::{BREAKS_CLOUD_INIT, Scenario, Simulation};

const MACHINES: usize = 12;
const RACK_SIZE: usize = 4;
const EPISODES: usize = 4;
/// Longer than the episodes of most seeds take together.
const SUSPECT_FOR: Duration = Duration::from_mins(20);
const SAMPLE_PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Method {
    /// An ISO in a virtual drive, in a fleet that has no agent.
    Ramdisk,
    RamdiskWithAgent,
    DirectByMedia,
    DirectByIpxe,
    DirectByIpmi,
}

impl Method {
    fn is_ramdisk(self) -> bool {
        matches!(self, Self::Ramdisk | Self::RamdiskWithAgent)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, VariantArray)]
enum Episode {
    Calm,
    MissingImage,
    ImageNeverBoots,
    BrokenUserData,
    LastingHostFault,
    IntermittentHostFault,
    AgentImageRemoved,
    ImageServerDown,
    BmcNetworkDark,
    RackDark,
    BootNetworkDown,
    BlindConductor,
    NoDescriptors,
    ConductorDies,
}

struct Script<'a> {
    world: &'a Simulation,
    method: Method,
    rig: Rig,
    random: RefCell<StdRng>,
    truth: RefCell<Truth>,
}

pub fn run(seed: u64) -> Score {
    let (mut random, secs) = (StdRng::seed_from_u64(seed), Duration::from_secs);
    let method = Method::VARIANTS[seed as usize % Method::VARIANTS.len()];
    let rig = Rig::new("conductor-1", Knobs::default(), || Duration::ZERO, || ());
    let mut scenario = Scenario {
        conductors: 2,
        poll_interval: secs(20),
        rig: Some(rig.clone()),
        ..Scenario::new(seed, MACHINES)
    };
    scenario.public_url.take_if(|_| random.random_bool(0.5));
    (scenario.sim.power_delay, scenario.sim.boot_delay, scenario.sim.latency) =
        (secs(1), secs(10), Duration::ZERO);
    let timeouts = &mut scenario.timeouts;
    (timeouts.bmc_request, timeouts.bmc_retry, timeouts.power) = (secs(5), secs(10), secs(10));
    (timeouts.boot, timeouts.agent_boot, scenario.image_limits.retry_for) = (secs(50), secs(50), secs(5));
    (scenario.policy.cool_off, scenario.webhook_events) = (secs(120), vec!["stack.*".into()]);
    scenario.policy.suspect_for = SUSPECT_FOR;
    let cleans = method != Method::Ramdisk && random.random_bool(0.5);
    if method == Method::Ramdisk { scenario } else { scenario.with_agent() }.run(async |world| {
        let script = Script { world, method, rig, random: RefCell::new(random), truth: RefCell::default() };
        world.with_firmware(script.play(cleans)).await;
        script.truth.take().score(world, method).await
    })
}

impl Script<'_> {
    async fn play(&self, cleans: bool) {
        self.world.enrol_with(|index| self.node(index, cleans)).await;
        let episodes = async {
            // A first success, which a careless rule would take for a control of all that follows.
            self.befall(0, Episode::Calm).await;
            for number in 1..=EPISODES {
                self.befall(number, self.one_of(Episode::VARIANTS)).await;
            }
        };
        let sampling = async {
            loop {
                sleep(SAMPLE_PERIOD).await;
                let nodes = self.world.list("/fleet/v1/nodes").await;
                let mut truth = self.truth.borrow_mut();
                truth.sample(&nodes);
                let sound = (0..MACHINES).filter(|index| self.world.sim.machine(*index).faults.is_empty());
                sound.for_each(|index| truth.mend_host(index, self.world.elapsed()));
            }
        };
        tokio::select! {
            biased;
            () = episodes => {}
            () = sampling => {}
        }
        let is_open = |node: &Value| {
            node["holds"][0]["ticket"].is_null()
                && !(node["holds"][0].is_null() && node["cooling_off_until"].is_null())
        };
        let ends_at = self.world.elapsed() + SUSPECT_FOR;
        while self.world.elapsed() < ends_at && self.world.list("/fleet/v1/nodes").await.iter().any(is_open) {
            sleep(6 * SAMPLE_PERIOD).await;
        }
        self.world.settled().await;
    }

    fn node(&self, index: usize, cleans: bool) -> Value {
        let mut node = json!({"automated_clean": cleans, "properties": {"rack": index / RACK_SIZE}});
        if matches!(self.method, Method::DirectByIpxe | Method::DirectByIpmi) {
            node["boot_interface"] = "ipxe".into();
        }
        if self.method == Method::DirectByIpmi {
            (node["driver"], node["driver_info"]) =
                ("ipmi".into(), Sim::ipmi_driver_info(&self.world.name(index), 623).into());
        }
        node
    }

    fn tell(&self, line: String) {
        self.truth.borrow_mut().story.push((self.world.elapsed(), line));
    }

    fn one_of<T: Copy>(&self, choices: &[T]) -> T {
        *choices.choose(&mut self.random.borrow_mut()).expect("there is a choice")
    }

    fn seconds(&self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.random.borrow_mut().random_range(range.start * 1000..range.end * 1000))
    }

    async fn befall(&self, number: usize, episode: Episode) {
        use Episode::*;
        let world = self.world;
        let image = |name: &str| {
            world.image(&format!("{name}.{}", if self.method.is_ramdisk() { "iso" } else { "img" }))
        };
        let mut request = json!({"image": image("good"), "boot_check": self.one_of(&["none", "phone_home"])});
        let cause = match episode {
            MissingImage | ImageNeverBoots | BrokenUserData => Some(Fault::Client),
            Calm | LastingHostFault | IntermittentHostFault => None,
            _ => Some(Fault::Service),
        };
        match episode {
            MissingImage => request["image"] = image("missing").into(),
            ImageNeverBoots => request = json!({"image": image("never-boots"), "boot_check": "phone_home"}),
            BrokenUserData => {
                (request["boot_check"], request["user_data"]) =
                    ("phone_home".into(), format!("#!/bin/sh\n{BREAKS_CLOUD_INIT}").into())
            }
            _ => {}
        }
        self.truth.borrow_mut().begin(world.elapsed(), cause);
        self.tell(format!("{episode:?}: {request}"));
        let victim = matches!(episode, LastingHostFault | IntermittentHostFault)
            .then(|| self.break_host(episode == LastingHostFault))
            .flatten();
        if let Some(victim) = victim {
            // The broken one and two others, so that it is likely to be met.
            request["candidate_nodes"] =
                [0, 1, 5].map(|step| world.name((victim + step) % MACHINES)).to_vec().into();
        }
        let clients = (0..self.one_of(&[1, 2, 2]))
            .map(|client| self.use_instance(format!("web-{number}-{client}"), request.clone()));
        tokio::join!(biased; self.trouble(episode, victim), join_all(clients));
        // Remedies, controls and the ends of incidents take their course.
        sleep(Duration::from_secs(15)).await;
        world.settled().await;
    }

    fn break_host(&self, is_lasting: bool) -> Option<usize> {
        use MachineFault::*;
        let mut faults =
            vec![Dead, RefusesLogin, WillNotPowerOn, Wedged, IgnoresBootSettings, SilentBoot, StaysInSetup];
        match self.method {
            Method::Ramdisk | Method::RamdiskWithAgent => faults.push(RefusesMedia),
            Method::DirectByMedia => faults.extend([RefusesMedia, DiskReadFails]),
            Method::DirectByIpxe | Method::DirectByIpmi => faults.push(DiskReadFails),
        }
        let fault = self.one_of(&faults);
        let index = self.random.borrow_mut().random_range(0..MACHINES);
        let is_lasting = is_lasting && fault != Wedged;
        if !self.truth.borrow_mut().break_host(index, self.world.elapsed(), is_lasting) {
            return None;
        }
        self.tell(format!("{} has the fault {fault}.", self.world.name(index)));
        self.world.sim.set_faults(index, &[fault]);
        // With the device that it had, a machine that keeps no other would serve its tenants as before.
        if fault == IgnoresBootSettings {
            self.world.sim.clear_boot_device(index);
        }
        Some(index)
    }

    async fn use_instance(&self, name: String, mut request: Value) {
        let path = format!("/fleet/v1/instances/{name}");
        request["name"] = name.into();
        self.world.post("/fleet/v1/instances?wait=true", request).await;
        let has_ended =
            async || Some(self.world.get(&path).await.1).filter(|instance| instance["state"] != "building");
        let instance = self.world.wait_for("an instance to be built", has_ended).await;
        self.truth.borrow_mut().note_instance(instance);
        self.world.delete(&format!("{path}?wait=true")).await;
    }

    /// Begins at some moment of the deploys, and lasts for a while.
    async fn trouble(&self, episode: Episode, victim: Option<usize>) {
        let (world, lasts) = (self.world, self.seconds(20..150));
        let fail_requests = async |prefix: &'static str, error: TransportError| {
            world
                .network
                .intercept(move |request| request.uri().path().starts_with(prefix).then(|| error.clone()));
            sleep(lasts).await;
            world.network.intercept(|_| None);
        };
        let darken = async |machines: std::ops::Range<usize>| {
            let before: Vec<_> = machines.clone().map(|index| world.sim.machine(index).faults).collect();
            machines.clone().zip(&before).for_each(|(index, faults)| {
                world.sim.set_faults(index, &[faults, &[MachineFault::Dead][..]].concat())
            });
            sleep(lasts).await;
            machines.zip(&before).for_each(|(index, faults)| world.sim.set_faults(index, faults));
        };
        sleep(self.seconds(0..25)).await;
        self.tell(format!("The trouble begins, if there is any, and lasts {lasts:?}."));
        let refused = TransportError::ConnectFailed("it was refused".into());
        match episode {
            Episode::IntermittentHostFault => {
                sleep(lasts / 2).await;
                victim.into_iter().for_each(|index| world.sim.set_faults(index, &[]));
            }
            Episode::AgentImageRemoved => fail_requests("/images/agent.", refused).await,
            Episode::ImageServerDown => fail_requests("/images/", refused).await,
            Episode::NoDescriptors => {
                fail_requests("/", TransportError::Exhausted("too many open files".into())).await
            }
            Episode::BmcNetworkDark => darken(0..MACHINES).await,
            Episode::RackDark => {
                let first = RACK_SIZE * self.one_of(&[0, 1, 2]);
                darken(first..first + RACK_SIZE).await;
            }
            Episode::BootNetworkDown => {
                world.network.set_boot_network_down(true);
                sleep(lasts).await;
                world.network.set_boot_network_down(false);
            }
            Episode::BlindConductor => {
                self.rig.set(Knobs { is_cut_from_bmcs: true, ..Knobs::default() });
                sleep(lasts).await;
                self.rig.set(Knobs::default());
            }
            Episode::ConductorDies => {
                let conductors = world.conductors();
                world.crash(&conductors[self.random.borrow_mut().random_range(0..conductors.len())]);
            }
            Episode::Calm
            | Episode::MissingImage
            | Episode::ImageNeverBoots
            | Episode::BrokenUserData
            | Episode::LastingHostFault => {}
        }
    }
}

//! A run on real conductor processes and a real etcd of three members, all on loopback.

mod balancer;
mod conductor;
mod etcd;
mod gauges;
mod rigged;

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::stream::BoxStream;
use http::Method;
use ironlease::local::{self, Stage, wait_for};
use ironlease_cluster::store::{Changes, EtcdStore, Revision, Store, StoreError};
use ironlease_drivers::objects::{ImageStore, open_image_store};
use ironlease_sim::{Agents, Sim};
use nix::sys::signal::Signal;
use serde_json::{Map, Value};
use tokio::net::{TcpListener, UdpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::conductor::Conductor;
use self::etcd::Etcd;
pub use self::gauges::Gauges;
pub use self::rigged::serve;
use super::history::History;
use super::run::Run;
use super::world::{self, Cut, Trouble, World};
use super::{LEASE_TTL, Plan, conductor_name};
use crate::rig::Knobs;
use crate::simulation::Reply;

const WATCH_PERIOD: Duration = Duration::from_secs(2);
const PROGRESS_PERIOD: Duration = Duration::from_secs(10);

/// `program serve` must be [`serve`]. The conductors' logs go into `directory`.
pub async fn run(
    plan: &Plan,
    program: &Path,
    directory: &Path,
    progress: impl Fn(&str),
) -> Result<(History, Gauges)> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let world = Processes::start(plan, program, directory).await?;
    let (run, gauges) = (Run::new(&world, plan), RefCell::new(Gauges::default()));
    let watching = async {
        let mut reported = Duration::ZERO;
        loop {
            sleep(WATCH_PERIOD).await;
            for conductor in &world.conductors {
                run.history.borrow_mut().exits.extend(conductor.revive()?.map(|how| (world.now(), how)));
            }
            if plan.spares_first && !run.is_over() {
                let etcd_bytes = world.etcd.used_bytes().await;
                gauges.borrow_mut().sample(world.now(), world.conductors[0].pid(), etcd_bytes);
            }
            if world.now() >= reported + PROGRESS_PERIOD {
                reported = world.now();
                let history = run.history.borrow();
                progress(&format!(
                    "{:>5} s: {} calls answered, {} faults ({} kills and pauses), {} revisions{}",
                    reported.as_secs(),
                    run.answers.get(),
                    history.faults.len(),
                    run.kills_and_pauses.get(),
                    history.commits.len(),
                    if run.is_over() { "; tidying up" } else { "" },
                ));
            }
        }
    };
    // Returning ends the children, of which some may be frozen and would not notice the signal.
    let ended = tokio::select! {
        ended = run.execute() => ended,
        failed = watching => failed,
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow!("terminated")),
    };
    let mut history = run.into_history(ended);
    for conductor in &world.conductors {
        history.exits.extend(conductor.printed_panic()?.map(|line| (world.now(), line)));
    }
    Ok((history, gauges.take()))
}

struct Processes {
    conductors: Vec<Conductor>,
    etcd: Etcd,
    store: EtcdStore,
    images: Arc<dyn ImageStore>,
    agents: Agents,
    /// Each machine's.
    ipmi_ports: Vec<u16>,
    /// The balancer, and the IPMI services.
    _servers: JoinSet<()>,
    stage: Stage,
    began: Duration,
}

impl Processes {
    async fn start(plan: &Plan, program: &Path, directory: &Path) -> Result<Self> {
        let mut staging = local::Plan {
            etcd_members: 3,
            sim: world::machines(plan.machines),
            ..local::Plan::on_etcd(program, 0)
        };
        for (flag, time) in [
            ("lease-ttl", LEASE_TTL),
            ("timeouts-bmc-request", world::TIMEOUTS.bmc_request),
            ("timeouts-bmc-retry", world::TIMEOUTS.bmc_retry),
            ("timeouts-power", world::TIMEOUTS.power),
            ("timeouts-boot", world::TIMEOUTS.boot),
            ("timeouts-agent-boot", world::TIMEOUTS.agent_boot),
            ("timeouts-agent-step", world::TIMEOUTS.agent_step),
            ("timeouts-image-retry", world::TIMEOUTS.image_retry),
            ("polls-interval", world::POLL_INTERVAL),
            ("quarantine-cool-off", world::COOL_OFF),
            ("quarantine-suspect-for", world::SUSPECT_FOR),
        ] {
            staging = staging.set(flag, &format!("{}ms", time.as_millis()));
        }
        staging = staging.set("quarantine-min-nodes", &world::LEAST_HOLDS.to_string());
        let front = TcpListener::bind("127.0.0.1:0").await?;
        let front_url = format!("http://{}", front.local_addr()?);
        staging.flags.extend(plan.has_balancer.then(|| ("public-url".into(), front_url.clone())));
        // Few enough that the log is full early in a long run, whose store should then stop growing.
        let mut stage = staging.set("events-keep", "200").start().await?;
        let (store, began) = (crate::etcd_store(&stage), rigged::monotonic());
        let images =
            open_image_store(&stage.image_dir().display().to_string()).map_err(|why| anyhow!(why))?;
        let etcd = Etcd::new(stage.etcd.take().ok_or_else(|| anyhow!("the stage has no etcd"))?).await?;
        let mut conductors = Vec::new();
        for name in (0..plan.conductors).map(conductor_name) {
            let settings = rigged::Settings { name, began, knobs: plan.first_knobs() };
            conductors.push(Conductor::start(&mut stage, &etcd.endpoints, directory, settings).await?);
        }
        let (mut servers, mut ipmi_ports) = (JoinSet::new(), Vec::new());
        servers.spawn(balancer::balance(front, conductors.iter().map(|it| it.client.clone()).collect()));
        for machine in 0..plan.machines {
            let socket = UdpSocket::bind("127.0.0.1:0").await?;
            ipmi_ports.push(socket.local_addr()?.port());
            servers.spawn(stage.sim.serve_ipmi(machine, socket));
        }
        let agents = Agents::start(&stage.sim, &stage.files.path().join("disks"))?;
        // DHCP names one address, whatever the conductors call themselves.
        agents.set_boot_server(&front_url);
        Ok(Self { conductors, etcd, store, images, agents, ipmi_ports, _servers: servers, stage, began })
    }
}

impl World for Processes {
    const TIMEOUT: Duration = Duration::from_mins(2);

    fn now(&self) -> Duration {
        rigged::monotonic() - self.began
    }

    fn sim(&self) -> (&Sim, &str) {
        (&self.stage.sim, &self.stage.sim_url)
    }

    fn ipmi_driver_info(&self, machine: usize) -> Map<String, Value> {
        Sim::ipmi_driver_info("127.0.0.1", self.ipmi_ports[machine])
    }

    fn system_on_disk(&self, machine: usize) -> String {
        self.agents.machine(machine).payload().unwrap_or_else(|error| error.to_string())
    }

    fn image_store(&self) -> Arc<dyn ImageStore> {
        self.images.clone()
    }

    fn watch(&self) -> BoxStream<'static, Result<Changes, StoreError>> {
        self.store.watch(0)
    }

    async fn compact(&self, revision: Revision) -> Result<()> {
        wait_for("etcd to compact", async || Ok(self.store.compact(revision).await.ok())).await
    }

    async fn call(&self, conductor: usize, method: Method, path: &str, body: &Value) -> Option<Reply> {
        let request = self.conductors[conductor].client.request(method, path);
        let response = if body.is_null() { request } else { request.json(body) }.send().await.ok()?;
        let status = response.status().as_u16();
        Some((status, serde_json::from_slice(&response.bytes().await.ok()?).unwrap_or_default()))
    }

    fn set_knobs(&self, conductor: usize, knobs: Knobs) -> Result<()> {
        self.conductors[conductor].set_knobs(knobs)
    }

    async fn begin(&self, trouble: Trouble) -> Result<()> {
        match trouble {
            Trouble::Killed(at) => self.conductors[at].stop(Signal::SIGKILL).await,
            Trouble::Terminated(at) => self.conductors[at].stop(Signal::SIGTERM).await,
            Trouble::Paused(at) => self.conductors[at].signal(Signal::SIGSTOP),
            Trouble::Cut(at, how) => {
                self.conductors[at].links.iter().for_each(|link| match how {
                    Cut::Closed => link.cut(),
                    Cut::Stalled => link.stall(),
                    Cut::RepliesStalled => link.stall_replies(),
                });
                Ok(())
            }
            Trouble::LeaderKilled => self.etcd.kill_leader_and(0).await,
            Trouble::QuorumLost => self.etcd.kill_leader_and(1).await,
            Trouble::LeaderPaused => self.etcd.pause_leader().await,
            Trouble::QuotaFull => self.etcd.set_no_space(true).await,
        }
    }

    async fn end(&self, trouble: Trouble) -> Result<()> {
        match trouble {
            Trouble::Killed(at) | Trouble::Terminated(at) => self.conductors[at].spawn(),
            Trouble::Paused(at) => self.conductors[at].signal(Signal::SIGCONT),
            Trouble::Cut(at, _) => {
                self.conductors[at].links.iter().for_each(|link| link.mend());
                Ok(())
            }
            Trouble::LeaderKilled | Trouble::QuorumLost => self.etcd.restart().await,
            Trouble::LeaderPaused => self.etcd.resume().await,
            Trouble::QuotaFull => self.etcd.set_no_space(false).await,
        }
    }
}

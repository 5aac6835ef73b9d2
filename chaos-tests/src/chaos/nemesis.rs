//! Inflicts the faults, in lanes that run side by side.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use ironlease_sim::MachineFault::{self, *};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::faults::{Fault, Lane};
use super::history::Episode;
use super::run::Run;
use super::world::{Cut, LATENCY, Trouble, World};
use super::{LEASE_TTL, conductor_name};
use crate::rig::{Knobs, Moment, Vital};

const CUTS: [Cut; 3] = [Cut::Closed, Cut::Stalled, Cut::RepliesStalled];
const MOMENTS: [Moment; 4] =
    [Moment::BeforeCommit, Moment::AfterCommit, Moment::BeforeCommand, Moment::AfterCommand];
const JUMPS_SECS: [i64; 6] = [-365 * 86_400, -3600, -30, 30, 3600, 365 * 86_400];
const FAILURES: [MachineFault; 5] = [Hung, Dead, ServerErrors, Garbage, CutsConnections];
const LIES: [MachineFault; 4] = [WillNotPowerOn, WillNotPowerOff, IgnoresBootSettings, SilentBoot];
/// Keeps the lanes' random numbers apart from the clients'.
const FIRST_STREAM: usize = 1 << 16;

fn one_of<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())]
}

impl<W: World> Run<'_, W> {
    /// Returns when the run is over and every fault has been mended.
    pub async fn inflict_faults(&self) -> Result<()> {
        // Whoever stops or freezes a process holds its lock.
        let processes: Vec<_> = (0..self.plan.conductors).map(|_| Mutex::new(())).collect();
        let of_conductors =
            (0..self.plan.conductors).flat_map(|at| [(Lane::Process, at), (Lane::Surroundings, at)]);
        let of_machines = (0..self.plan.machines).map(|at| (Lane::Machine, at));
        let lanes = of_conductors.chain(of_machines).chain([(Lane::AllProcesses, 0), (Lane::Cluster, 0)]);
        let running = lanes
            .zip(FIRST_STREAM..)
            .map(|((lane, target), stream)| self.run_lane(lane, target, &processes, self.random(stream)));
        try_join_all(running).await.map(drop)
    }

    async fn run_lane(
        &self,
        lane: Lane,
        target: usize,
        processes: &[Mutex<()>],
        mut random: StdRng,
    ) -> Result<()> {
        let is_spared = self.plan.spares_first && lane == Lane::Process && target == 0;
        let mut faults = self.plan.faults.clone();
        faults.retain(|fault| {
            fault.lane() == lane && (!is_spared || matches!(fault, Fault::ShortPause | Fault::LongPause))
        });
        let calm = match lane {
            Lane::Process => self.plan.calm,
            Lane::Surroundings | Lane::Cluster => self.plan.lull,
            Lane::AllProcesses | Lane::Machine => self.plan.lull * (1 + self.plan.conductors as u32),
        };
        while let Some(&fault) = faults.choose(&mut random) {
            let next = self.world.now() + calm.mul_f64(random.random_range(0.0..2.0));
            while !self.is_over() && self.world.now() < next {
                sleep(next.saturating_sub(self.world.now()).min(LEASE_TTL)).await;
            }
            if self.is_over() {
                break;
            }
            let _turn = if lane == Lane::Process { Some(processes[target].lock().await) } else { None };
            self.inflict(fault, target, processes, &mut random).await?;
        }
        Ok(())
    }

    async fn inflict(
        &self,
        fault: Fault,
        at: usize,
        processes: &[Mutex<()>],
        random: &mut StdRng,
    ) -> Result<()> {
        let mut leases = |least: f64, most: f64| LEASE_TTL.mul_f64(random.random_range(least..most));
        let (short, long, any, outage) =
            (leases(0.05, 0.7), leases(1.1, 2.5), leases(0.2, 4.0), leases(0.0, 1.7));
        let mortal = usize::from(self.plan.spares_first)..self.plan.conductors;
        let (conductor, cluster) = (conductor_name(at), "cluster".to_owned());
        let suffer =
            async |target, trouble, time| self.note(fault, target, self.suffer(trouble, sleep(time))).await;
        let rig = async |turn: &dyn Fn(&mut Knobs, bool)| {
            self.note(fault, conductor_name(at), self.rig(at, turn, any)).await
        };
        match fault {
            Fault::Kill => suffer(conductor, Trouble::Killed(at), outage).await,
            Fault::Term => suffer(conductor, Trouble::Terminated(at), short).await,
            Fault::ShortPause => suffer(conductor, Trouble::Paused(at), short).await,
            Fault::LongPause => suffer(conductor, Trouble::Paused(at), long).await,
            Fault::KillMidStep => {
                let moment = one_of(random, &MOMENTS);
                let dying = async {
                    self.rig(at, &|knobs, on| knobs.dies_at = on.then_some(moment), outage).await?;
                    self.suffer(Trouble::Killed(at), async {}).await
                };
                self.note(fault, conductor, dying).await
            }
            Fault::TaskPanic => {
                let task = one_of(random, &Vital::ALL);
                let failing = async {
                    self.rig(at, &|knobs, on| knobs.panicking_task = on.then_some(task), long).await?;
                    self.suffer(Trouble::Killed(at), async {}).await
                };
                self.note(fault, conductor, failing).await
            }
            Fault::KillAll => {
                let _turns = join_all(processes.iter().map(Mutex::lock)).await;
                try_join_all(mortal.map(|at| suffer(conductor_name(at), Trouble::Killed(at), outage)))
                    .await
                    .map(drop)
            }
            Fault::RollingRestart => {
                for at in mortal {
                    let _turn = processes[at].lock().await;
                    suffer(conductor_name(at), Trouble::Terminated(at), Duration::ZERO).await?;
                    sleep(short).await;
                }
                Ok(())
            }
            Fault::CutEtcd => suffer(conductor, Trouble::Cut(at, one_of(random, &CUTS)), any).await,
            Fault::Compaction => {
                let compacting = async {
                    self.world.begin(Trouble::Cut(at, Cut::Closed)).await?;
                    sleep(short).await;
                    // No further than the harness's own watch has come.
                    let revision = self.state.borrow().revision;
                    self.world.compact(revision - 1).await?;
                    self.world.end(Trouble::Cut(at, Cut::Closed)).await
                };
                self.note(fault, conductor, compacting).await
            }
            Fault::CutBmcs => rig(&|knobs, on| knobs.is_cut_from_bmcs = on).await,
            Fault::LostReplies => rig(&|knobs, on| knobs.loses_replies = on).await,
            Fault::Panic => rig(&|knobs, on| knobs.panics = on).await,
            Fault::DecisionPanic => rig(&|knobs, on| knobs.decisions_panic = on).await,
            Fault::DiskFull => rig(&|knobs, on| knobs.disk_is_full = on).await,
            Fault::ClockJump => {
                let jump = one_of(random, &JUMPS_SECS);
                rig(&|knobs, on| knobs.clock_offset_secs = if on { jump } else { 0 }).await
            }
            Fault::EtcdKill => suffer(cluster, Trouble::LeaderKilled, outage).await,
            Fault::EtcdPause => suffer(cluster, Trouble::LeaderPaused, long).await,
            Fault::EtcdQuorum => suffer(cluster, Trouble::QuorumLost, long).await,
            Fault::EtcdQuota => suffer(cluster, Trouble::QuotaFull, outage).await,
            Fault::SlowBmcs => {
                let slowing = async {
                    self.world.sim().0.set_latency(Duration::from_millis(random.random_range(100..1000)));
                    sleep(any).await;
                    self.world.sim().0.set_latency(LATENCY);
                    Ok(())
                };
                self.note(fault, cluster, slowing).await
            }
            Fault::HungBmc | Fault::LyingBmc => {
                let chosen = one_of(random, if fault == Fault::HungBmc { &FAILURES[..] } else { &LIES[..] });
                let failing = async {
                    self.world.sim().0.set_faults(at, &[chosen]);
                    // Most outlast the timeouts, so that hosts are held and get tickets.
                    sleep(2 * any).await;
                    self.world.sim().0.set_faults(at, &[]);
                    Ok(())
                };
                self.note(fault, self.nodes[at].clone(), failing).await
            }
        }
    }

    async fn note(
        &self,
        fault: Fault,
        target: String,
        episode: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let began = self.world.now();
        self.kills_and_pauses.set(self.kills_and_pauses.get() + usize::from(fault.is_kill_or_pause()));
        episode.await?;
        self.history.borrow_mut().faults.push(Episode { fault, target, began, ended: self.world.now() });
        Ok(())
    }

    async fn suffer(&self, trouble: Trouble, meanwhile: impl Future<Output = ()>) -> Result<()> {
        self.world.begin(trouble).await?;
        meanwhile.await;
        self.world.end(trouble).await
    }

    async fn rig(&self, conductor: usize, turn: &dyn Fn(&mut Knobs, bool), time: Duration) -> Result<()> {
        let set = |on| {
            let knobs = &mut self.knobs.borrow_mut()[conductor];
            turn(knobs, on);
            self.world.set_knobs(conductor, *knobs)
        };
        set(true)?;
        sleep(time).await;
        set(false)
    }
}

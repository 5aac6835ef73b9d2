//! One run from start to end, and its recorders.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use futures_util::future::join_all;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::sleep;

use super::Plan;
use super::history::{Command, Commit, History};
use super::records::State;
use super::world::World;
use crate::rig::{Knobs, Stamp};

/// A BMC logs only its latest commands.
const LOG_READING_PERIOD: Duration = Duration::from_secs(5);

pub(super) struct Run<'a, W> {
    pub world: &'a W,
    pub plan: &'a Plan,
    pub history: RefCell<History>,
    /// The store as last heard of.
    pub state: RefCell<State>,
    pub knobs: RefCell<Vec<Knobs>>,
    pub nodes: Vec<String>,
    pub last_cell: Cell<u64>,
    pub answers: Cell<usize>,
    pub kills_and_pauses: Cell<usize>,
    began: Cell<Duration>,
    /// For each machine, how many of its commands have been recorded.
    commands_read: RefCell<Vec<u64>>,
}

impl<'a, W: World> Run<'a, W> {
    pub fn new(world: &'a W, plan: &'a Plan) -> Self {
        Self {
            world,
            plan,
            history: RefCell::default(),
            state: RefCell::default(),
            knobs: RefCell::new(vec![plan.first_knobs(); plan.conductors]),
            nodes: (0..plan.machines).map(|index| world.sim().0.machine(index).name).collect(),
            last_cell: Cell::new(0),
            answers: Cell::new(0),
            kills_and_pauses: Cell::new(0),
            began: Cell::default(),
            commands_read: RefCell::new(vec![0; plan.machines]),
        }
    }

    /// An error is the harness's own. What the product does wrong is in the history.
    pub async fn execute(&self) -> Result<()> {
        let script = async {
            let baseline = self.prepare().await?;
            self.began.set(self.world.now());
            let clients = join_all((0..self.plan.clients).map(|client| self.be_client(client)));
            tokio::try_join!(biased; self.inflict_faults(), async { Ok(clients.await) })?;
            self.finish(&baseline).await?;
            self.read_bmc_logs()?;
            // The logs may name reservations that the watch has yet to report.
            self.catch_up().await
        };
        let reading_logs = async {
            loop {
                sleep(LOG_READING_PERIOD).await;
                if let Err(error) = self.read_bmc_logs() {
                    return error;
                }
            }
        };
        tokio::select! {
            biased;
            Err(error) = self.record_revisions() => Err(error),
            error = reading_logs => Err(error),
            ended = script => ended,
        }
    }

    pub fn into_history(self, ended: Result<()>) -> History {
        History { cut_short: ended.err().map(|error| format!("{error:#}")), ..self.history.take() }
    }

    pub fn is_over(&self) -> bool {
        self.world.now() >= self.began.get() + self.plan.duration
            && self.answers.get() >= self.plan.least_answers
            && self.kills_and_pauses.get() >= self.plan.least_kills_and_pauses
    }

    /// Each client and each lane of faults has a stream of its own.
    pub fn random(&self, stream: usize) -> StdRng {
        StdRng::seed_from_u64(self.plan.seed.rotate_left(20) ^ stream as u64)
    }

    async fn record_revisions(&self) -> Result<Infallible> {
        let mut watch = self.world.watch();
        loop {
            let changes = watch.next().await.context("the watch ended")?;
            let commit =
                Commit::of(changes.context("the harness lost track of the store")?, self.world.now())?;
            self.state.borrow_mut().apply(&commit);
            self.history.borrow_mut().commits.push(commit);
        }
    }

    fn read_bmc_logs(&self) -> Result<()> {
        for (index, read) in self.commands_read.borrow_mut().iter_mut().enumerate() {
            let machine = self.world.sim().0.machine(index);
            let known = *read;
            for command in machine.commands.iter().filter(|command| command.sequence > known) {
                *read += 1;
                ensure!(command.sequence == *read, "the log of {} overflowed", machine.name);
                let stamp = Stamp::parse(&command.sender).with_context(|| {
                    format!("a command came from {:?}, which is not rigged", command.sender)
                })?;
                let command = Command { node: machine.name.clone(), what: command.what, stamp };
                self.history.borrow_mut().commands.push(command);
            }
        }
        Ok(())
    }
}

impl Plan {
    pub(super) fn first_knobs(&self) -> Knobs {
        Knobs { switched_off: self.switched_off, ..Knobs::default() }
    }
}

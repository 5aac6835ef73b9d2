//! Starts an actor for each subject of ours that has something to do, starts it again if it panics,
//! and looks into failures that could be either side's.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use futures_util::stream::poll_fn;
use ironlease_cluster::Changed;
use ironlease_model::{Kind, Subject};
use ironlease_types::{Evidence, Id, ImageSource};

use crate::conductor::Crew;
use crate::polls::PollSchedule;
use crate::worker::{Signal, Worker};

/// After this many panics in a row the subject's operation is failed without running its step again.
const PANIC_LIMIT: u32 = 3;

pub(crate) struct Supervisor {
    crew: Rc<Crew>,
    /// `None` while it waits to be started again after a panic.
    workers: BTreeMap<Subject, Option<Addr<Worker>>>,
    panics: BTreeMap<Subject, u32>,
}

/// A worker is gone.
pub(crate) struct Ended {
    pub subject: Subject,
    pub panicked: bool,
    /// It finished a step or a poll first, so this panic is not in a row with those before it.
    pub progressed: bool,
}

impl Message for Ended {
    type Result = ();
}

/// Asks whether the image, and not the host, explains a failure.
pub(crate) struct Probe {
    pub evidence: Evidence,
    pub image: ImageSource,
}

impl Message for Probe {
    type Result = Evidence;
}

impl Supervisor {
    pub fn new(crew: Rc<Crew>) -> Self {
        Self { crew, workers: BTreeMap::new(), panics: BTreeMap::new() }
    }

    /// An idle node has no actor, so that a large fleet costs only its records.
    fn wake(&mut self, subject: Subject, ctx: &mut Context<Self>) {
        let (session, now) = (&self.crew.session, self.crew.cluster().environment().now());
        let needs_worker = |fleet: &_| {
            (subject.is_attended(fleet, now) && session.owns(fleet, subject))
                || session.token(fleet, subject).is_some()
        };
        if self.workers.contains_key(&subject) || self.crew.cluster().peek(needs_worker) {
            self.signal(subject, Signal::Changed, ctx);
        }
    }

    fn signal(&mut self, subject: Subject, signal: Signal, ctx: &mut Context<Self>) {
        let is_poisoned = self.panics.get(&subject).is_some_and(|&panics| panics >= PANIC_LIMIT);
        let start = || Some(Worker::start(self.crew.clone(), subject, ctx.address(), is_poisoned));
        if let Some(worker) = self.workers.entry(subject).or_insert_with(start) {
            worker.do_send(signal);
        }
    }

    fn wake_all(&mut self, ctx: &mut Context<Self>) {
        let mut subjects: Vec<_> = self.workers.keys().copied().collect();
        self.crew.cluster().peek(|fleet| subjects.extend(fleet.attended()));
        subjects.into_iter().for_each(|subject| self.wake(subject, ctx));
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let mut changes = self.crew.cluster().subscribe();
        ctx.add_stream(poll_fn(move |waker| changes.poll_recv(waker)));
        self.wake_all(ctx);

        if let Some(mut schedule) = PollSchedule::new(self.crew.conductor.poll_interval) {
            ctx.run_interval(schedule.tick(), move |this, ctx| {
                for id in this.crew.cluster().peek(|fleet| schedule.due(fleet, &this.crew.session)) {
                    this.signal(Subject::Node(id), Signal::Poll, ctx);
                }
            });
        }

        let session = self.crew.session.clone();
        let ended = async move { session.while_member(std::future::pending::<()>()).await };
        ctx.spawn(ended.into_actor(self).map(|_, _, ctx| ctx.stop()));
    }
}

impl StreamHandler<Changed> for Supervisor {
    fn handle(&mut self, changed: Changed, ctx: &mut Context<Self>) {
        let Changed::Records(keys, concerned) = changed else { return self.wake_all(ctx) };
        concerned.into_iter().for_each(|subject| self.wake(subject, ctx));
        for key in keys {
            if key.kind == Kind::Node {
                self.crew.poll_failures.forget(Id::new(key.uuid));
            }
            for subject in self.crew.cluster().peek(|fleet| fleet.concerned_by(key)) {
                self.wake(subject, ctx);
            }
        }
    }
}

impl Handler<Ended> for Supervisor {
    type Result = ();

    fn handle(&mut self, Ended { subject, panicked, progressed }: Ended, ctx: &mut Context<Self>) {
        self.workers.remove(&subject);
        if !panicked {
            self.panics.remove(&subject);
            // A signal may have crossed its last look.
            return self.wake(subject, ctx);
        }
        let panics = self.panics.entry(subject).or_default();
        *panics = if progressed { 1 } else { panics.saturating_add(1) };
        let environment = self.crew.cluster().environment();
        let pause = environment.back_off(*panics, Duration::from_millis(100), Duration::from_secs(60));
        tracing::error!(%subject, panics, ?pause, "an actor panicked; starting it again from its record");
        self.crew.metrics.panics.inc();
        self.workers.insert(subject, None);
        ctx.run_later(pause, move |this, ctx| {
            this.workers.remove(&subject);
            this.signal(subject, Signal::Changed, ctx);
        });
    }
}

impl Handler<Probe> for Supervisor {
    type Result = ResponseActFuture<Self, Evidence>;

    fn handle(&mut self, Probe { evidence, image }: Probe, _: &mut Context<Self>) -> Self::Result {
        let images = self.crew.conductor.images.clone();
        Box::pin(async move { images.check(&image).await.err().unwrap_or(evidence) }.into_actor(self))
    }
}

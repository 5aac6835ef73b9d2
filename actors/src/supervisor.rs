//! The supervisor. It starts an actor for each of our records that has something to do, and starts it again if it
//! panics. It runs none of their decisions, so no record can make it panic.

use std::collections::BTreeMap;
use std::rc::Rc;

use actix::prelude::*;
use futures_util::stream::poll_fn;
use ironlease_model::reconcile::Reconciled;
use ironlease_model::{Fleet, Kind, Subject};
use ironlease_types::Id;

use crate::conductor::Shared;
use crate::faults::FaultSupervisor;
use crate::incident::IncidentActor;
use crate::instance::{GroupActor, InstanceActor};
use crate::node::{NodeActor, Poll};
use crate::polls::PollSchedule;
use crate::reconcile::{Changed, Reconciler, RecordActor};
use crate::records::DecidingActor;
use crate::stack::{StackActor, UploadActor};
use crate::vif::VifActor;
use crate::webhooks::{MembersChanged, WebhookSender};

/// After this many panics in a row the work is failed, and not tried again.
const PANIC_LIMIT: u32 = 3;

pub(crate) struct Supervisor {
    shared: Rc<Shared>,
    faults: Addr<FaultSupervisor>,
    webhooks: Vec<Addr<WebhookSender>>,
    /// `None` while it waits to be started again after a panic.
    children: BTreeMap<Subject, Option<Child>>,
    /// How many in a row, and where the last one was.
    panics: BTreeMap<Subject, (u32, Panic)>,
}

struct Child {
    changes: Recipient<Changed>,
    changes_sent: u64,
    polls: Option<Recipient<Poll>>,
}

impl Child {
    fn of<A: RecordActor>(address: Addr<A>) -> Self {
        Self { changes: address.recipient(), changes_sent: 0, polls: None }
    }
}

/// Tells the supervisor that a record's actor is gone.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Stopped {
    pub subject: Subject,
    pub exit: Exit,
}

pub(crate) enum Exit {
    Finished {
        changes_seen: u64,
    },
    /// After progress it is not in a row with the panics before it.
    Panicked {
        place: Panic,
        after_progress: bool,
    },
}

/// Where an actor panicked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Panic {
    InEffect,
    InDecision,
}

impl Supervisor {
    pub fn new(
        shared: Rc<Shared>,
        faults: Addr<FaultSupervisor>,
        webhooks: Vec<Addr<WebhookSender>>,
    ) -> Self {
        Self { shared, faults, webhooks, children: BTreeMap::new(), panics: BTreeMap::new() }
    }

    fn start_child(&self, subject: Subject, ctx: &Context<Self>) -> Child {
        match subject {
            Subject::Node(id) => {
                let node = NodeActor::new(self.reconciler(id, ctx), self.faults.clone()).start();
                Child { polls: Some(node.clone().recipient()), ..Child::of(node) }
            }
            Subject::Instance(id) => Child::of(InstanceActor(self.reconciler(id, ctx)).start()),
            Subject::Group(id) => Child::of(GroupActor(self.reconciler(id, ctx)).start()),
            Subject::Rollout(id) => Child::of(DecidingActor(self.reconciler(id, ctx)).start()),
            Subject::Stack(id) => Child::of(StackActor(self.reconciler(id, ctx)).start()),
            Subject::Upload(id) => Child::of(UploadActor(self.reconciler(id, ctx)).start()),
            Subject::Vif(id) => Child::of(VifActor(self.reconciler(id, ctx)).start()),
            Subject::Ticket(id) => Child::of(IncidentActor(self.reconciler(id, ctx)).start()),
            Subject::Allocation(id) => Child::of(DecidingActor(self.reconciler(id, ctx)).start()),
            Subject::Resource(id) => Child::of(DecidingActor(self.reconciler(id, ctx)).start()),
            Subject::Snapshot(id) => Child::of(DecidingActor(self.reconciler(id, ctx)).start()),
        }
    }

    fn reconciler<R: Reconciled>(&self, id: Id<R>, ctx: &Context<Self>) -> Rc<Reconciler<R>> {
        let panics = self.panics.get(&R::SUBJECT(id)).filter(|(count, _)| *count >= PANIC_LIMIT);
        Reconciler::new(self.shared.clone(), id, ctx.address(), panics.map(|(_, place)| *place))
    }

    /// Starts it if need be.
    fn child(&mut self, subject: Subject, ctx: &Context<Self>) -> Option<&mut Child> {
        if !self.children.contains_key(&subject) {
            self.children.insert(subject, Some(self.start_child(subject, ctx)));
        }
        self.children.get_mut(&subject)?.as_mut()
    }

    /// An idle node has no actor, so that a large fleet costs only its records.
    fn wake(&mut self, subject: Subject, ctx: &Context<Self>) {
        let session = &self.shared.session;
        let has_work = |fleet: &Fleet| {
            (fleet.is_pending(subject) && session.owns(fleet, subject))
                || session.token(fleet, subject).is_some()
        };
        if (self.children.contains_key(&subject) || session.cluster().peek(has_work))
            && let Some(child) = self.child(subject, ctx)
        {
            child.changes_sent += 1;
            child.changes.do_send(Changed);
        }
    }

    fn wake_all(&mut self, ctx: &Context<Self>) {
        let mut subjects: Vec<_> = self.children.keys().copied().collect();
        self.shared.cluster().peek(|fleet| subjects.extend(fleet.pending()));
        subjects.into_iter().for_each(|subject| self.wake(subject, ctx));
        self.wake_webhooks();
    }

    fn wake_webhooks(&self) {
        self.webhooks.iter().for_each(|sender| sender.do_send(MembersChanged));
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.shared.make_vital("supervisor", ctx);
        let mut changes = self.shared.cluster().subscribe();
        ctx.add_stream(poll_fn(move |waker| changes.poll_recv(waker)));
        self.wake_all(ctx);

        if let Some(mut schedule) = PollSchedule::new(self.shared.conductor.poll_interval) {
            ctx.run_interval(schedule.tick(), move |this, ctx| {
                // Polls that cannot keep up take longer for a round, and do not pile up as actors.
                if this.shared.poll_slots.available_permits() == 0 {
                    return;
                }
                for id in this.shared.cluster().peek(|fleet| schedule.due(fleet, &this.shared.session)) {
                    if let Some(Child { polls: Some(node), .. }) = this.child(Subject::Node(id), ctx) {
                        node.do_send(Poll);
                    }
                }
            });
        }
    }
}

impl StreamHandler<ironlease_cluster::Changed> for Supervisor {
    fn handle(&mut self, changed: ironlease_cluster::Changed, ctx: &mut Context<Self>) {
        let ironlease_cluster::Changed::Records(keys, concerned) = changed else { return self.wake_all(ctx) };
        concerned.into_iter().for_each(|subject| self.wake(subject, ctx));
        for key in keys {
            if key.kind == Kind::Member {
                self.wake_webhooks();
            }
            for subject in self.shared.cluster().peek(|fleet| fleet.concerned_by(key)) {
                self.wake(subject, ctx);
            }
        }
    }
}

impl Handler<Stopped> for Supervisor {
    type Result = ();

    fn handle(&mut self, Stopped { subject, exit }: Stopped, ctx: &mut Context<Self>) {
        let child = self.children.remove(&subject).flatten();
        match exit {
            Exit::Finished { changes_seen } => {
                self.panics.remove(&subject);
                // A message may have crossed its last look.
                if child.is_some_and(|child| child.changes_sent > changes_seen) {
                    self.wake(subject, ctx);
                }
            }
            Exit::Panicked { place, after_progress } => {
                let earlier = self.panics.get(&subject).filter(|_| !after_progress);
                let panics = earlier.map_or(1, |(count, _)| count.saturating_add(1));
                tracing::error!(%subject, panics, ?place, "an actor panicked; starting it again from its record");
                self.panics.insert(subject, (panics, place));
                self.children.insert(subject, None);
                ctx.run_later(self.shared.count_panic(panics), move |this, ctx| {
                    this.children.remove(&subject);
                    this.child(subject, ctx);
                });
            }
        }
    }
}

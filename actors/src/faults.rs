//! The fault supervisor. It hears of each failure of a node, finds out whose fault that is, and commits the
//! failed state, the hint, and the hold and ticket that quarantine the node, all in one transaction.
//!
//! A failure is a stored step before the supervisor hears of it, so after a crash the node's next owner reports it
//! again. The rules are in `model/src/decisions/faults/judgement.rs`.

use std::collections::BTreeMap;
use std::rc::Rc;

use actix::prelude::*;
use ironlease_cluster::{Error, Pulse};
use ironlease_model::faults::Probed;
use ironlease_model::node::{self, POLL_FAILURE_LIMIT, Suspect};
use ironlease_model::{Draft, Fleet, Node, Revision, Subject, reconcile};
use ironlease_types::{Evidence, Id};
use tracing::{Instrument, Span};
use uuid::Uuid;

use crate::conductor::Shared;

pub(crate) struct FaultSupervisor {
    shared: Rc<Shared>,
    /// How many polls of a node have failed in a row, since its record got this revision.
    failed_polls: BTreeMap<Id<Node>, (Revision, u32)>,
}

/// An operation has failed, and its machine has been left as safe as it can be.
#[derive(Message)]
#[rtype(result = "Committed")]
pub(crate) struct OperationFailed {
    pub node: Id<Node>,
    pub operation: Uuid,
    /// The fencing token of the node's reservation.
    pub token: Revision,
    pub suspect: Option<Suspect>,
    pub span: Span,
}

/// More has become known about a node that is suspected or cooling off, or its time is up.
#[derive(Message)]
#[rtype(result = "Committed")]
pub(crate) struct ReviewDue {
    pub node: Id<Node>,
    pub span: Span,
}

#[derive(Message)]
#[rtype(result = "Committed")]
pub(crate) struct PollFailed {
    pub node: Id<Node>,
    /// The revision of the node's record when the poll began.
    pub read_at: Revision,
    pub evidence: Evidence,
    pub span: Span,
}

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct PollAnswered {
    pub node: Id<Node>,
}

type Committed = Result<(), Error>;

impl FaultSupervisor {
    pub fn new(shared: Rc<Shared>) -> Self {
        Self { shared, failed_polls: BTreeMap::new() }
    }

    /// Each case is a task of its own, so that a slow probe or a panic concerns only its node.
    fn case(
        &self,
        span: Span,
        judge: impl AsyncFnOnce(&Shared) -> Committed + 'static,
    ) -> ResponseFuture<Committed> {
        let shared = self.shared.clone();
        let judging =
            async move { shared.session.while_member(judge(&shared)).await.unwrap_or(Err(Error::Fenced)) };
        Box::pin(judging.instrument(span))
    }
}

impl Actor for FaultSupervisor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.shared.make_vital("fault supervisor", ctx);
        ctx.run_interval(Pulse::PERIOD, |Self { shared, failed_polls }, _| {
            let is_current = |fleet: &Fleet, id, read_at| fleet.table().revision(id) == read_at;
            shared
                .cluster()
                .peek(|fleet| failed_polls.retain(|&id, &mut (read_at, _)| is_current(fleet, id, read_at)));
        });
    }
}

impl Handler<OperationFailed> for FaultSupervisor {
    type Result = ResponseFuture<Committed>;

    fn handle(&mut self, failed: OperationFailed, _: &mut Context<Self>) -> Self::Result {
        let OperationFailed { node, operation, token, suspect, span } = failed;
        self.case(span, async move |shared| {
            let mut probed = Probed::default();
            match &suspect {
                Some(Suspect::Image(image)) => {
                    probed.image = shared.conductor.images.check(image).await.err()
                }
                Some(Suspect::AgentImage) => probed.image = shared.check_agent_image(node).await.err(),
                Some(Suspect::Network) => probed = shared.explain_silence(node).await,
                None => {}
            }
            let judge = |draft: &mut Draft| {
                if shared.session.token(draft.fleet, Subject::Node(node)) == Some(token) {
                    reconcile::step(draft, node, |node, draft| {
                        node.judge_failure(draft, operation, probed.clone())
                    });
                }
            };
            shared.commit(node, judge).await.map(drop)
        })
    }
}

impl Handler<ReviewDue> for FaultSupervisor {
    type Result = ResponseFuture<Committed>;

    fn handle(&mut self, ReviewDue { node, span }: ReviewDue, _: &mut Context<Self>) -> Self::Result {
        self.case(span, async move |shared| {
            shared.commit(node, |draft| reconcile::step(draft, node, Node::review)).await.map(drop)
        })
    }
}

impl Handler<PollFailed> for FaultSupervisor {
    type Result = ResponseFuture<Committed>;

    fn handle(&mut self, failed: PollFailed, _: &mut Context<Self>) -> Self::Result {
        let PollFailed { node, read_at, evidence, span } = failed;
        let earlier = self.failed_polls.get(&node).filter(|(revision, _)| *revision == read_at);
        let count = earlier.map_or(1, |(_, count)| count.saturating_add(1));
        self.failed_polls.insert(node, (read_at, count));
        self.case(span, async move |shared| {
            let known = |fleet: &Fleet| {
                fleet.get(node).map(|node| (node.counts_failed_polls(), node.awaits_second_opinion()))
            };
            let (counts, is_second) = shared.cluster().peek(known).unwrap_or_default();
            if count < POLL_FAILURE_LIMIT && !is_second {
                return Ok(());
            }
            let is_silent = counts && evidence.cause.is_out_of_reach();
            let Probed { dark, is_back, .. } =
                if is_silent { shared.explain_silence(node).await } else { Probed::default() };
            if is_back {
                return Ok(());
            }
            let record = |draft: &mut Draft| {
                node::record_poll_failure(draft, node, read_at, evidence.clone(), dark.clone())
            };
            shared.commit(node, record).await.map(drop)
        })
    }
}

impl Handler<PollAnswered> for FaultSupervisor {
    type Result = ();

    fn handle(&mut self, PollAnswered { node }: PollAnswered, _: &mut Context<Self>) {
        self.failed_polls.remove(&node);
    }
}

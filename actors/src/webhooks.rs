//! Delivers events to webhooks: in order, at least once, from a cursor that is kept in the store.

mod signature;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use actix::prelude::*;
use async_trait::async_trait;
use ironlease_cluster::{Cluster, Error, FollowError, Lane};
use ironlease_drivers::retry_after;
use ironlease_drivers::transport::{Peer, Route, Trust};
use ironlease_model::outbox::shown_url;
use ironlease_model::{Cursor, DeadLetter, Draft, Event, Fleet, Kind, Outbox, Revision, Tag};
use ironlease_types::{Id, Sealed};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use url::Url;

use self::signature::signed_request;
use crate::conductor::Shared;
use crate::duties::keep_running;
use crate::metrics::outcome_label;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
const STORE_TROUBLE_PAUSE: Duration = Duration::from_secs(1);
/// The cursor is also stored after passing over this many revisions that held nothing to deliver.
const IDLE_STRIDE: Revision = 1000;

/// A receiver of events. It holds secrets, so it has no `Debug`.
#[derive(Clone)]
pub struct Webhook {
    pub url: Url,
    pub secret: Sealed,
    pub events: Vec<String>,
    /// After this many failures an event becomes a dead letter, and the next has its turn.
    pub max_attempts: u32,
    /// Takes the events in place of a signed POST to `url`, which then only names the outbox.
    pub receiver: Option<Arc<dyn Receiver>>,
}

/// Passes events on to a service that has a protocol of its own.
#[async_trait]
pub trait Receiver: Send + Sync {
    /// It may be given an event late, or twice. The error is a sentence.
    async fn take(&self, event: &Event, cluster: &Cluster) -> Result<(), String>;
}

impl Webhook {
    pub fn shown_url(&self) -> String {
        shown_url(self.url.as_str())
    }

    pub fn id(&self) -> Id<Outbox> {
        Outbox::id_for(self.url.as_str())
    }
}

/// The actor of one webhook. Of the members that have it in their configuration, one delivers.
pub(crate) struct WebhookSender {
    shared: Rc<Shared>,
    webhook: Webhook,
    /// Set while this member is on duty.
    delivering: Option<SpawnHandle>,
}

/// Tells a sender that another member may now be on duty.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct MembersChanged;

impl WebhookSender {
    pub fn new(shared: Rc<Shared>, webhook: Webhook) -> Self {
        Self { shared, webhook, delivering: None }
    }
}

impl Actor for WebhookSender {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.shared.stop_with_session(ctx);
    }
}

impl Handler<MembersChanged> for WebhookSender {
    type Result = ();

    fn handle(&mut self, _: MembersChanged, ctx: &mut Context<Self>) {
        let (session, outbox) = (&self.shared.session, self.webhook.id());
        let is_on_duty = session.cluster().peek(|fleet| {
            session.is_on_duty(
                outbox.uuid(),
                fleet.live_members().filter(|member| member.webhooks.contains(&outbox)),
            )
        });
        if let Some(delivering) = self.delivering.take_if(|_| !is_on_duty) {
            ctx.cancel_future(delivering);
        } else if is_on_duty && self.delivering.is_none() {
            let webhook = self.webhook.clone();
            let deliver = async move |shared: &Shared| {
                Delivery { shared, webhook: &webhook, outbox, not_before: Cell::new(None) }.run().await
            };
            self.delivering = Some(
                ctx.spawn(keep_running(self.shared.clone(), "webhook sender", deliver).into_actor(self)),
            );
        }
    }
}

/// The delivery of a webhook's events, for as long as this member is on duty.
struct Delivery<'a> {
    shared: &'a Shared,
    webhook: &'a Webhook,
    outbox: Id<Outbox>,
    /// The receiver has asked to be sent nothing before this.
    not_before: Cell<Option<Instant>>,
}

impl Delivery<'_> {
    async fn run(self) {
        let mut known_gap = 0;
        loop {
            let cursor = self.shared.cluster().watch_all(|fleet| Some(fleet.get(self.outbox)?.cursor)).await;
            tokio::select! {
                biased;
                () = self.redeliver() => {}
                served = self.serve(cursor, &mut known_gap) => if let Err(error) = served {
                    tracing::warn!(%error, webhook = %self.outbox, "cannot read the event log");
                    sleep(STORE_TROUBLE_PAUSE).await;
                }
            }
        }
    }

    /// Returns when the stored cursor is no longer where this left it.
    async fn serve(&self, mut stored: Cursor, known_gap: &mut Revision) -> Result<(), Error> {
        let following = async {
            let patterns = self.webhook.events.clone();
            let mut follower = self.shared.cluster().follow(Some(stored), patterns, *known_gap).await?;
            loop {
                for (cursor, logged) in follower.next().await? {
                    let Some(event) = logged.event() else { continue };
                    // A letter about a dead letter would breed another without end.
                    let breeds = event.event_type.starts_with(Kind::DeadLetter.word());
                    let error = self.deliver(&event).await.err().filter(|_| !breeds);
                    if !self.advance(&mut stored, cursor, error.map(|error| (Some(event), error))).await? {
                        return Ok(());
                    }
                }
                let passed = follower.cursor();
                if passed.revision - stored.revision >= IDLE_STRIDE
                    && !self.advance(&mut stored, passed, None).await?
                {
                    return Ok(());
                }
            }
        };
        match following.await {
            Ok(()) => Ok(()),
            Err(FollowError::Failed(error)) => Err(error),
            Err(FollowError::TooOld(oldest)) => {
                let lost = (None, "Events left the log before they could be delivered.".to_owned());
                // What is left of them is still delivered, unless the cursor is of another store.
                let next = if oldest.epoch == stored.epoch { stored } else { oldest };
                *known_gap = oldest.revision;
                self.advance(&mut stored, next, Some(lost)).await.map(drop)
            }
        }
    }

    async fn advance(
        &self,
        stored: &mut Cursor,
        to: Cursor,
        dead: Option<(Option<Event>, String)>,
    ) -> Result<bool, Error> {
        let from = std::mem::replace(stored, to);
        let advance = |draft: &mut Draft| {
            let advanced = Outbox::advance(draft, self.outbox, from, to);
            if let Some((event, error)) = dead.clone().filter(|_| advanced) {
                DeadLetter::file(draft, self.outbox, event, error);
            }
            advanced
        };
        self.shared.session.commit(Lane::Steps, advance).await
    }

    /// Gives each requeued dead letter one more try. Returns only if the session has ended.
    async fn redeliver(&self) {
        loop {
            let requeued = |fleet: &Fleet| {
                let letter: &DeadLetter = fleet.get(fleet.tagged(&Tag::Requeued(self.outbox)).next()?)?;
                Some((letter.id, letter.event.clone()?))
            };
            let (id, event) = self.shared.cluster().watch_all(requeued).await;
            let delivery = self.post(&event).await;
            if self
                .shared
                .session
                .commit(Lane::Steps, |draft| DeadLetter::settle(draft, id, delivery.clone()))
                .await
                .is_err()
            {
                return;
            }
        }
    }

    async fn deliver(&self, event: &Event) -> Result<(), String> {
        let _backlog = self.shared.metrics.backlog_since(self.outbox, event.at);
        let mut failures = 0;
        while let Err(error) = self.post(event).await {
            failures += 1;
            tracing::warn!(error, failures, webhook = %self.outbox, receiver = self.webhook.shown_url(), event = %event.id, "a delivery failed");
            if failures >= self.webhook.max_attempts {
                return Err(error);
            }
            sleep(self.shared.cluster().environment().back_off(failures - 1, FIRST_PAUSE, LONGEST_PAUSE))
                .await;
        }
        Ok(())
    }

    async fn post(&self, event: &Event) -> Result<(), String> {
        let delivery = match &self.webhook.receiver {
            Some(receiver) => receiver.take(event, self.shared.cluster()).await,
            None => self.post_signed(event).await,
        };
        self.shared.metrics.deliveries.with_label_values(&[outcome_label(delivery.is_ok())]).inc();
        delivery
    }

    async fn post_signed(&self, event: &Event) -> Result<(), String> {
        while let Some(time) = self.not_before.get().filter(|time| *time > Instant::now()) {
            sleep_until(time).await;
        }
        let environment = self.shared.cluster().environment();
        let route = Route::new(Peer::Operator, Trust::SystemRoots, REQUEST_TIMEOUT);
        let request = signed_request(self.webhook, event, environment.now())
            .map_err(|error| format!("No request can be made: {error}."))?;
        match timeout(REQUEST_TIMEOUT, self.shared.conductor.transport.exchange(request, &route)).await {
            Ok(Ok(response)) if response.status().is_success() => Ok(()),
            Ok(Ok(response)) => {
                let now = UNIX_EPOCH + Duration::from_secs(environment.now().as_second().unsigned_abs());
                let asked = retry_after(response.headers(), now);
                self.not_before.set(asked.map(|pause| Instant::now() + pause).max(self.not_before.get()));
                Err(format!("The receiver answered {}.", response.status()))
            }
            Ok(Err(error)) => Err(format!("The receiver cannot be reached: {error}.")),
            Err(_) => Err(format!("The receiver did not answer within {REQUEST_TIMEOUT:?}.")),
        }
    }
}

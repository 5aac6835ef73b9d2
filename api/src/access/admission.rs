//! Bounds the requests in progress and their memory, so that overload is refused instead of slowing
//! everybody.
//!
//! A request holds a turn only while the conductor works on it, and never while its client is awaited.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use futures_util::StreamExt;
use tokio::time::timeout;

use super::pace::{Buffer, Pace};
use super::shares::{Account, Client, Limit, Permit, Pool, Resource};
use super::weight::weigh;
use crate::Api;
use crate::error::{Answer, ApiError};
use crate::route::Route;

const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// A body or an answer up to this size is no more than what its connection takes anyway.
const SMALL_BYTES: usize = 32 << 10;
/// A body that is lighter once it is parsed needs only its turn.
const LIGHT_BYTES: usize = 128 << 10;
/// A handler may hold a body as it was parsed, as it was checked, and as it is stored.
const PARSED_COPIES: usize = 3;
const PARSED: Limit = Limit { total: 192 << 20, share: 64 << 20 };
const BUFFERS: Limit = Limit { total: 256 << 20, share: 64 << 20 };
const LISTS: Limit = Limit { total: 256, share: 64 };
/// A list from the event log holds thousands of parsed events while it reads on.
const LISTS_PER_LOG_READ: usize = 8;
const STREAMS: Limit = Limit { total: 3000, share: 2000 };

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How many requests each lane works on at once. One client has up to three quarters.
    pub requests: usize,
    /// How long a request waits for its turn, or for memory.
    pub queue_time: Duration,
}

#[derive(Clone, Copy)]
pub(super) enum Lane {
    Clients,
    /// Anybody can fill this one, so it is apart; and busy clients do not fail a machine's boot.
    Open,
}

pub(super) struct Admission {
    lanes: [Arc<Pool>; 2],
    queue_time: Duration,
}

/// One request on its way through.
pub(super) struct Visit {
    lane: Lane,
    account: Arc<Account>,
    pace: Arc<Pace>,
    queue_time: Duration,
}

struct Turn {
    account: Arc<Account>,
    held: Cell<Option<(Permit, Option<Arc<Buffer>>)>>,
}

tokio::task_local! {
    static TURN: Turn;
}

/// Gives up this request's turn. One that only waits for a record to change costs next to nothing.
pub(crate) fn step_aside() {
    let _ = TURN.try_with(|turn| turn.held.take());
}

/// A place for an event stream or a console of this request's client.
pub(crate) fn open_stream() -> Result<Permit, ApiError> {
    TURN.try_with(|turn| turn.account.try_take(Resource::Streams, 1)).ok().flatten().ok_or_else(|| {
        let Limit { total, share } = STREAMS;
        ApiError::unavailable(format!(
            "This conductor serves at most {total} event streams and consoles, and {share} to one client. Use another."
        ))
    })
}

/// What a stream holds while it reads the log from the store, which is as much work as a list from it.
pub(crate) async fn turn_at_log(stream: &Permit) -> Option<Permit> {
    stream.account().take(Resource::Lists, LISTS_PER_LOG_READ).await
}

/// An admission without limits.
impl Default for Admission {
    fn default() -> Self {
        let endless = || Pool::new(|_| Limit { total: u32::MAX, share: u32::MAX });
        Self { lanes: [endless(), endless()], queue_time: Duration::ZERO }
    }
}

impl Admission {
    pub fn new(Limits { requests, queue_time }: Limits) -> Self {
        let total = u32::try_from(requests).unwrap_or(u32::MAX);
        let limit = |resource| match resource {
            Resource::Turns => Limit { total, share: total - total / 4 },
            Resource::Lists => LISTS,
            Resource::Parsed => PARSED,
            Resource::Buffers => BUFFERS,
            Resource::Streams => STREAMS,
        };
        Self { lanes: [Pool::new(limit), Pool::new(limit)], queue_time }
    }

    pub fn visit(&self, lane: Lane, client: Client, pace: Arc<Pace>) -> Visit {
        Visit { lane, account: self.lanes[lane as usize].account(client), pace, queue_time: self.queue_time }
    }
}

impl Visit {
    /// Serves a request with its whole body. One that only reads may be served twice.
    pub async fn run(self, api: &Arc<Api>, route: &Route, head: Parts, body: Body) -> Answer {
        let (body, buffer) = self.receive(body).await?;
        if !head.method.is_safe() {
            let weight = weigh(&body)?;
            // A short template can compile to as much as the longest.
            let is_template = route.path.starts_with("/heat/") && !body.is_empty();
            let _parsed = match weight {
                _ if is_template => Some(self.take(Resource::Parsed, PARSED.share as usize).await?),
                LIGHT_BYTES.. => Some(self.take(Resource::Parsed, weight * PARSED_COPIES).await?),
                _ => None,
            };
            // A heavy body stays counted even if its request steps aside.
            let _buffer = buffer.clone().filter(|_| _parsed.is_some());
            let response = self.in_turn(buffer, || route.serve(api, head, body)).await?;
            // The change has been made, so this answer is sent with or without room.
            let Some(size) = large_size(&response) else { return Ok(response) };
            return self.hold(response, self.account.try_take(Resource::Buffers, size)).await;
        }

        drop((body, buffer));
        let read = |head| async {
            let _list = match list_cost(self.lane, route) {
                0 => None,
                cost => Some(self.take(Resource::Lists, cost).await?),
            };
            self.in_turn(None, || route.serve(api, head, Bytes::new())).await
        };
        let response = read(head.clone()).await?;
        let Some(size) = large_size(&response) else { return Ok(response) };
        if let Some(room) = self.account.try_take(Resource::Buffers, size) {
            return self.hold(response, Some(room)).await;
        }
        // To wait with the answer in hand would take the very memory that is lacking.
        drop(response);
        let room = self.take(Resource::Buffers, size).await?;
        // Boxed, so that the common path does not carry room for a second reading.
        self.hold(Box::pin(read(head)).await?, Some(room)).await
    }

    async fn take(&self, resource: Resource, amount: usize) -> Result<Permit, ApiError> {
        if let Some(permit) = self.account.try_take(resource, amount) {
            return Ok(permit);
        }
        timeout(self.queue_time, self.account.take(resource, amount)).await.ok().flatten().ok_or_else(|| {
            let others = match resource {
                Resource::Turns => "requests",
                Resource::Lists => "lists",
                Resource::Parsed => "large bodies and templates",
                Resource::Buffers => "large bodies and answers",
                Resource::Streams => "event streams",
            };
            let message = format!(
                "This conductor is busy with other {others}, of this client or of others. Nothing was \
                 changed; retry, here or on another."
            );
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", message)
        })
    }

    async fn in_turn<F: Future<Output = Answer>>(
        &self,
        buffer: Option<Arc<Buffer>>,
        answer: impl FnOnce() -> F,
    ) -> Answer {
        let held = Cell::new(Some((self.take(Resource::Turns, 1).await?, buffer)));
        TURN.scope(Turn { account: self.account.clone(), held }, answer()).await
    }

    /// A large body gets its room only once it has begun to arrive, since a length is quickly claimed.
    async fn receive(&self, body: Body) -> Result<(Bytes, Option<Arc<Buffer>>), ApiError> {
        if body.is_end_stream() {
            return Ok((Bytes::new(), None));
        }
        let too_large = || {
            let message = format!("The body is cut short, or larger than {MAX_BODY_BYTES} bytes. Send less.");
            ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
        };
        let most = body.size_hint().exact().map_or(Ok(MAX_BODY_BYTES), usize::try_from);
        let most = most.ok().filter(|&most| most <= MAX_BODY_BYTES).ok_or_else(too_large)?;
        let receiving = async {
            let (mut chunks, mut bytes, mut buffer) = (body.into_data_stream(), Vec::new(), None);
            self.pace.set_receiving(true);
            while let Some(chunk) = chunks.next().await {
                let chunk =
                    chunk.ok().filter(|chunk| bytes.len() + chunk.len() <= most).ok_or_else(too_large)?;
                if buffer.is_none() && bytes.len() + chunk.len() > SMALL_BYTES {
                    self.pace.set_receiving(false);
                    buffer = Some(self.pace.hold(Some(self.take(Resource::Buffers, most).await?)));
                    self.pace.set_receiving(true);
                    bytes.reserve_exact(most - bytes.len());
                }
                bytes.extend_from_slice(&chunk);
            }
            Ok((bytes.into(), buffer))
        };
        let received = timeout(BODY_TIMEOUT, receiving).await;
        self.pace.set_receiving(false);
        received.map_err(|_| {
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "too_slow", "The body did not arrive in time.")
        })?
    }

    /// Ties the room to the answer's bytes, which the server drops once it has sent them.
    async fn hold(&self, response: Response, room: Option<Permit>) -> Answer {
        struct Held {
            bytes: Bytes,
            _buffer: Arc<Buffer>,
        }
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        if large_size(&response).is_none() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let bytes = to_bytes(body, usize::MAX).await.map_err(ApiError::internal)?;
        let held = Held { bytes, _buffer: self.pace.hold(room) };
        Ok(Response::from_parts(head, Bytes::from_owner(held).into()))
    }
}

/// An answer's size, if it is large. `None` too for a stream, which is made only as fast as it is read.
fn large_size(response: &Response) -> Option<usize> {
    usize::try_from(response.body().size_hint().exact()?).ok().filter(|&size| size > SMALL_BYTES)
}

/// How many lists a read counts as. A route that names no record is taken for one.
fn list_cost(lane: Lane, route: &Route) -> usize {
    match lane {
        // No list is open to all, and a whole fleet may call from one balancer's address.
        Lane::Open => 0,
        Lane::Clients if route.reads_log => LISTS_PER_LOG_READ,
        Lane::Clients => usize::from(!route.path.contains('{')),
    }
}

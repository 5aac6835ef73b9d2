//! What signals, proxies and etcd's own troubles do to a real conductor, done to a simulated one.
//!
//! A paused conductor's timers go on running. Nothing reaches it or leaves it until it wakes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::{Request, Response};
use ironlease::Wrappers;
use ironlease_cluster::Environment;
use ironlease_cluster::store::{
    BatchOutcome, Changes, Entry, LeaseId, Revision, Select, Snapshot, Store, StoreError, Txn, Values, Write,
};
use ironlease_drivers::ipmi::{Datagrams, Link};
use ironlease_drivers::transport::{RequestBody, ResponseBody, Route, TransportError};
use ironlease_drivers::{Hardware, Transport};
use tokio::time::{sleep, timeout};

use crate::gate::Gate;
use crate::rig::Rig;

const CALL_TIMEOUT: Duration = Duration::from_secs(4);
const REFUSAL_TIME: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct StoreHealth {
    pub reachable: Gate,
    pub awake: Gate,
    pub has_room: Gate,
}

#[derive(Default)]
pub(super) struct Wiring {
    pub awake: Gate,
    pub connected: Gate,
    pub requests: Gate,
    pub replies: Gate,
    store: Arc<StoreHealth>,
}

impl Wiring {
    pub fn new(store: Arc<StoreHealth>) -> Self {
        Self { store, ..Self::default() }
    }

    async fn deliver<T>(&self, call: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        let is_cut = || self.connected.is_closed() || self.store.reachable.is_closed();
        self.awake.pass().await;
        if !is_cut() {
            self.requests.pass().await;
            self.store.awake.pass().await;
            let answer = call.await;
            self.replies.pass().await;
            self.awake.pass().await;
            if !is_cut() {
                return answer;
            }
        }
        sleep(REFUSAL_TIME).await;
        Err(StoreError::Unavailable("the connection broke".into()))
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        timeout(CALL_TIMEOUT, self.deliver(call)).await.unwrap_or_else(|_| Err(no_answer()))
    }
}

fn no_answer() -> StoreError {
    StoreError::Unavailable("it did not answer in time".into())
}

pub(super) struct Wired {
    pub rig: Rig,
    pub wiring: Arc<Wiring>,
}

impl Wrappers for Wired {
    fn store(&self, inner: Arc<dyn Store>) -> Arc<dyn Store> {
        self.rig.store(Arc::new(Through { wiring: self.wiring.clone(), inner }))
    }

    fn environment(&self, environment: Environment) -> Environment {
        self.rig.environment(environment)
    }

    fn transport(&self, inner: Arc<dyn Transport>) -> Arc<dyn Transport> {
        Arc::new(Through { wiring: self.wiring.clone(), inner: self.rig.transport(inner) })
    }

    fn datagrams(&self, inner: Arc<dyn Datagrams>) -> Arc<dyn Datagrams> {
        Arc::new(Through { wiring: self.wiring.clone(), inner: self.rig.datagrams(inner) })
    }

    fn hardware(&self, inner: Arc<dyn Hardware>) -> Arc<dyn Hardware> {
        self.rig.hardware(inner)
    }
}

struct Through<T> {
    wiring: Arc<Wiring>,
    inner: T,
}

#[async_trait]
impl Transport for Through<Arc<dyn Transport>> {
    async fn exchange(
        &self,
        request: Request<RequestBody>,
        route: &Route,
    ) -> Result<Response<ResponseBody>, TransportError> {
        self.wiring.awake.pass().await;
        let response = self.inner.exchange(request, route).await;
        self.wiring.awake.pass().await;
        response
    }
}

#[async_trait]
impl Datagrams for Through<Arc<dyn Datagrams>> {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Link>> {
        self.wiring.awake.pass().await;
        Ok(Box::new(Through { wiring: self.wiring.clone(), inner: self.inner.connect(host, port).await? }))
    }
}

#[async_trait]
impl Link for Through<Box<dyn Link>> {
    fn send(&mut self, datagram: &[u8]) -> io::Result<()> {
        if self.wiring.awake.is_closed() { Ok(()) } else { self.inner.send(datagram) }
    }

    async fn receive(&mut self) -> io::Result<Vec<u8>> {
        self.wiring.awake.pass().await;
        self.inner.receive().await
    }
}

#[async_trait]
impl Store for Through<Arc<dyn Store>> {
    async fn commit(&self, batch: &[Txn]) -> Result<BatchOutcome, StoreError> {
        let (wiring, inner, batch) = (self.wiring.clone(), self.inner.clone(), batch.to_vec());
        // A task of its own, so that it can still land after its sender has given up.
        let landing = tokio::spawn(async move {
            let committing = async {
                let puts =
                    batch.iter().flat_map(|txn| &txn.writes).any(|write| matches!(write, Write::Put { .. }));
                if puts && wiring.store.has_room.is_closed() {
                    Err(StoreError::Full)
                } else {
                    inner.commit(&batch).await
                }
            };
            wiring.deliver(committing).await
        });
        timeout(CALL_TIMEOUT, landing).await.ok().and_then(Result::ok).unwrap_or_else(|| Err(no_answer()))
    }

    async fn read(&self, selections: &[Select], values: Values) -> Result<Snapshot, StoreError> {
        self.wiring.call(self.inner.read(selections, values)).await
    }

    async fn scan(&self, prefix: &str, values: Values) -> Result<(Revision, Vec<Entry>), StoreError> {
        self.wiring.call(self.inner.scan(prefix, values)).await
    }

    fn watch(&self, after: Revision) -> BoxStream<'static, Result<Changes, StoreError>> {
        let wiring = self.wiring.clone();
        let hold_back = move |changes| {
            let wiring = wiring.clone();
            async move {
                let Wiring { awake, connected, replies, store, .. } = &*wiring;
                for gate in [&store.reachable, &store.awake, connected, replies, awake] {
                    gate.pass().await;
                }
                changes
            }
        };
        self.inner.watch(after).then(hold_back).boxed()
    }

    async fn grant_lease(&self, ttl: Duration) -> Result<LeaseId, StoreError> {
        if self.wiring.store.has_room.is_closed() {
            return Err(StoreError::Full);
        }
        self.wiring.call(self.inner.grant_lease(ttl)).await
    }

    async fn renew_lease(&self, lease: LeaseId) -> Result<Duration, StoreError> {
        self.wiring.call(self.inner.renew_lease(lease)).await
    }

    async fn lease_remaining(&self, lease: LeaseId) -> Result<Duration, StoreError> {
        self.wiring.call(self.inner.lease_remaining(lease)).await
    }

    async fn revoke_lease(&self, lease: LeaseId) -> Result<(), StoreError> {
        self.wiring.call(self.inner.revoke_lease(lease)).await
    }

    async fn compact(&self, revision: Revision) -> Result<(), StoreError> {
        self.wiring.call(self.inner.compact(revision)).await
    }
}

//! Crashes and lost replies at chosen commits and effects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use http::{Method, Request, Response};
use ironlease_drivers::objects::{Chunks, ImageStore, Listed, Uploaded};
use ironlease_drivers::transport::{RequestBody, ResponseBody, Route, Transport, TransportError};
use ironlease_types::{Cause, Evidence};
use parking_lot::Mutex;

use super::{Link, Network, Objects, Simulation};

/// What befalls the conductor that sends a commit or carries out an effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// It never arrives.
    CrashBefore,
    /// It lands, and nobody acts on that.
    CrashAfter,
    /// It lands, and its sender hears that no answer came.
    LostReply,
}

/// Counts the commits or the effects of all conductors.
#[derive(Default)]
pub struct Schedule {
    passed: AtomicUsize,
    struck: AtomicUsize,
    mishaps: Mutex<BTreeMap<usize, Mishap>>,
}

impl Schedule {
    pub fn passed(&self) -> usize {
        self.passed.load(Ordering::Relaxed)
    }

    /// Lets `passing` more pass, and strikes at the next.
    pub fn add(&self, passing: usize, mishap: Mishap) {
        self.mishaps.lock().insert(self.passed() + passing, mishap);
    }

    /// The same, in place of those that have yet to strike.
    pub fn replace(&self, passing: usize, mishap: Mishap) {
        self.mishaps.lock().clear();
        self.add(passing, mishap);
    }

    pub fn struck(&self) -> usize {
        self.struck.load(Ordering::Relaxed)
    }

    pub(super) fn next(&self) -> Option<Mishap> {
        let due = self.mishaps.lock().remove(&self.passed.fetch_add(1, Ordering::Relaxed));
        due.inspect(|_| _ = self.struck.fetch_add(1, Ordering::Relaxed))
    }
}

/// One conductor's way to everything but the store.
pub(super) struct Outlet {
    link: Arc<Link>,
    effects: Arc<Schedule>,
    network: Arc<Network>,
    objects: Arc<Objects>,
}

impl Outlet {
    pub fn new(Simulation { effects, network, objects, .. }: &Simulation, link: Arc<Link>) -> Self {
        Self { link, effects: effects.clone(), network: network.clone(), objects: objects.clone() }
    }

    async fn change<T>(&self, change: impl Future<Output = Result<T, Evidence>>) -> Result<T, Evidence> {
        let lost = || Err(Evidence::new(Cause::ImageStoreFailed, "The image store's reply was lost."));
        self.link.risk(&self.effects, change).await.unwrap_or_else(lost)
    }
}

#[async_trait]
impl Transport for Outlet {
    async fn exchange(
        &self,
        request: Request<RequestBody>,
        route: &Route,
    ) -> Result<Response<ResponseBody>, TransportError> {
        if request.method() == Method::GET {
            return self.network.exchange(request, route).await;
        }
        let answer = self.link.risk(&self.effects, self.network.exchange(request, route)).await;
        answer.unwrap_or_else(|| Err(TransportError::Dropped("the reply was lost".into())))
    }
}

#[async_trait]
impl ImageStore for Outlet {
    async fn put(&self, name: &str, data: Chunks) -> Result<Uploaded, Evidence> {
        self.change(self.objects.put(name, data)).await
    }

    async fn get(&self, name: &str) -> Result<Chunks, Evidence> {
        self.objects.get(name).await
    }

    async fn delete(&self, name: &str) -> Result<(), Evidence> {
        self.change(self.objects.delete(name)).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Evidence> {
        self.objects.list().await
    }
}

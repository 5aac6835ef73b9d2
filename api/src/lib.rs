//! HTTP, in three dialects: Ironic's at `/v1`, Heat's at `/heat/v1`, and our own at `/fleet/v1`. It
//! translates, and decides nothing.

pub mod access;
mod boot;
mod call;
mod census;
mod console;
mod edge;
mod error;
mod fleet;
mod health;
mod heat;
mod ironic;
mod metrics;
mod openapi;
mod paging;
mod traces;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};
use ironlease_cluster::Cluster;
use ironlease_drivers::Hardware;
use ironlease_drivers::objects::ImageStore;
use ironlease_model::{Fleet, Key};
use prometheus::Registry;
use tokio_util::sync::CancellationToken;

use crate::access::Gate;

/// What the handlers are handed.
pub struct Api {
    pub cluster: Cluster,
    /// For calls that only read a BMC.
    pub hardware: Arc<dyn Hardware>,
    pub bmc_request_timeout: Duration,
    pub image_store: Option<Arc<dyn ImageStore>>,
    pub image_cache: ironlease_drivers::cache::ImageCache,
    /// Its files are served to anyone, at `/boot/files`.
    pub boot_directory: Option<std::path::PathBuf>,
    /// Whether templates may have security groups, which nothing enforces.
    pub unenforced_security_groups: bool,
    pub registry: Registry,
    /// This conductor's.
    pub name: String,
    pub is_member: Arc<AtomicBool>,
    /// Ends the event streams and the requests that wait.
    pub stopping: CancellationToken,
}

type Routes = Router<Arc<Api>>;

impl Api {
    /// With no login, and no way to drain.
    pub fn into_router(self) -> Router {
        self.into_router_behind(Arc::default(), None)
    }

    /// `leaving` is cancelled when an operator drains this conductor.
    pub fn into_router_behind(self, gate: Arc<Gate>, leaving: Option<CancellationToken>) -> Router {
        let metrics = edge::HttpMetrics::new(&self.registry);
        let routes = ironic::routes().merge(fleet::routes()).merge(heat::routes()).merge(health::routes());
        let routes = routes.merge(boot::routes()).merge(console::routes()).merge(openapi::routes());
        let routes = routes.merge(leaving.map(fleet::drain::routes).unwrap_or_default());
        let api = Arc::new(self);
        let routes = routes.layer(from_fn_with_state((gate, api.clone()), access::guard));
        let routes = routes.layer(from_fn(traces::trace));
        let routes = routes.layer(from_fn_with_state(metrics, edge::measure)).with_state(api);
        // The outer router lets the edge tidy a path before it is routed.
        Router::new().fallback_service(routes).layer(from_fn(edge::handle)).layer(from_fn(traces::identify))
    }

    /// Waits for one record to reach some state. `None` if it takes too long or this conductor stops.
    async fn wait_for<T>(
        &self,
        key: Key,
        patience: Duration,
        ready: impl FnMut(&Fleet) -> Option<T>,
    ) -> Option<T> {
        access::step_aside();
        let waiting = tokio::time::timeout(patience, self.cluster.watch(key, ready));
        self.stopping.run_until_cancelled(waiting).await?.ok()
    }
}

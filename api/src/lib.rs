//! HTTP, in three dialects: Ironic's at `/v1`, Heat's at `/heat/v1`, and our own at `/fleet/v1`. It
//! translates, and decides nothing.

pub mod access;
mod boot;
mod call;
mod console;
mod edge;
mod error;
mod fleet;
mod gauges;
mod health;
mod heat;
mod ironic;
mod metrics;
mod openapi;
mod paging;
mod route;
mod search;
mod serial;
mod traces;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};
use futures_util::future::BoxFuture;
use ironlease_cluster::{Cluster, Error};
use ironlease_drivers::objects::ImageStore;
use ironlease_drivers::{Fabric, Hardware};
use ironlease_model::{Fleet, Key, Node, Record};
use ironlease_types::fleet::AuditReport;
use ironlease_types::{Id, Refusal};
use prometheus::Registry;
use tokio_util::sync::CancellationToken;

use crate::access::Gate;
use crate::route::Route;
pub use crate::serial::{SerialPorts, SerialSettings};

/// Runs an audit and, if given `true`, deletes what has leaked.
pub type Audit = Box<dyn Fn(bool) -> BoxFuture<'static, Result<AuditReport, Error>> + Send + Sync>;

/// What the handlers work with.
pub struct Api {
    pub cluster: Cluster,
    /// The drivers, for calls that only read a BMC.
    pub hardware: Arc<dyn Hardware>,
    pub fabric: Option<Arc<dyn Fabric>>,
    pub bmc_request_timeout: Duration,
    pub serial_ports: SerialPorts,
    /// What an undeploy that has been accepted is answered with, given the node as it was before.
    pub answer_to_undeploy: fn(&Node) -> Result<(), Refusal>,
    pub image_store: Option<Arc<dyn ImageStore>>,
    pub audit: Audit,
    pub image_cache: ironlease_drivers::cache::ImageCache,
    /// The directory whose files are served to anyone, at `/boot/files`.
    pub boot_directory: Option<std::path::PathBuf>,
    /// Whether templates may have security groups, which nothing enforces.
    pub unenforced_security_groups: bool,
    pub registry: Registry,
    /// This conductor's name.
    pub name: String,
    /// Ends the event streams and the requests that wait.
    pub stopping: CancellationToken,
    /// A drain cancels it, to have this conductor leave its cluster.
    pub leaving: CancellationToken,
}

/// The routes of the three APIs, which `/openapi.json` describes.
fn api_routes() -> impl Iterator<Item = Route> {
    ironic::routes().chain(fleet::routes()).chain(serial::routes()).chain(heat::routes())
}

impl Api {
    pub fn into_router(self, gate: &Arc<Gate>) -> Router {
        let durations = edge::request_durations(&self.registry).expect("a registry serves one conductor");
        let others = [health::routes(), boot::routes(), console::routes(), openapi::routes()];
        let routes = route::router(api_routes().chain(others.into_iter().flatten()), gate)
            .layer(from_fn(traces::trace))
            .layer(from_fn_with_state(durations, edge::measure))
            .with_state(Arc::new(self));
        // The outer router lets the edge tidy a path before it is routed.
        Router::new().fallback_service(routes).layer(from_fn(edge::handle)).layer(from_fn(traces::identify))
    }

    /// Waits for one record to reach some state. `None` if it takes too long or this conductor stops.
    async fn wait_for<T>(
        &self,
        key: Key,
        timeout: Duration,
        ready: impl FnMut(&Fleet) -> Option<T>,
    ) -> Option<T> {
        access::step_aside();
        let waiting = tokio::time::timeout(timeout, self.cluster.watch(key, ready));
        self.stopping.run_until_cancelled(waiting).await?.ok()
    }

    /// Waits while a record exists and `is_so` holds of it. Returns whether that has ended.
    async fn wait_while<T: Record>(&self, id: Id<T>, timeout: Duration, is_so: impl Fn(&T) -> bool) -> bool {
        let has_ended = |fleet: &Fleet| (!fleet.get(id).is_some_and(&is_so)).then_some(());
        self.wait_for(Key::of(id), timeout, has_ended).await.is_some()
    }
}

//! `ironlease serve`: puts a conductor together, and takes it apart again.
//!
//! Three sets of threads keep load on one from starving another: the API with the replica, the
//! actors, and the lease renewals.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ironlease_actors::Conductor;
use ironlease_api::Api;
use ironlease_cluster::store::{EmbeddedStore, EtcdStore, Store};
use ironlease_cluster::{Applicant, Cluster, Environment, Renewer};
use ironlease_drivers::cache::ImageCache;
use ironlease_drivers::objects::{ImageStore, open_image_store};
use ironlease_drivers::{Drivers, Fetcher, HttpTransport, ImageChecker};
use prometheus::Registry;
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::data_dir::DataDir;
use crate::{Fittings, logging, os};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How long a stop waits for the requests in flight.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

pub fn run(config: Config, fittings: &dyn Fittings) -> Result<()> {
    os::share_heaps();
    let _exporter = logging::start(&config)?;
    let api_threads = Builder::new_multi_thread().thread_name("api").enable_all().build()?;
    let lease_thread =
        Builder::new_multi_thread().thread_name("lease").worker_threads(1).enable_all().build()?;
    let served = actix::System::new().block_on(serve(config, fittings, &api_threads, &lease_thread));
    api_threads.shutdown_timeout(Duration::from_secs(1));
    lease_thread.shutdown_background();
    served
}

/// The store, the same again for renewals, and the data directory if there is one.
type Storage = (Arc<dyn Store>, Arc<dyn Store>, Option<DataDir>);

fn open_storage(config: &Config) -> Result<Storage> {
    if let Some(etcd) = &config.etcd {
        let connect = || EtcdStore::new(etcd.clone()).map(Arc::new);
        return Ok((connect()?, connect()?, config.data_dir.clone().map(DataDir::lock).transpose()?));
    }
    let data_dir = DataDir::lock(config.data_dir.clone().map_or_else(DataDir::default_path, Ok)?)?;
    let store = Arc::new(EmbeddedStore::open(&data_dir.store_file())?);
    Ok((store.clone(), store, Some(data_dir)))
}

/// A cluster's conductors have no directory in common by default, so they get no default store.
fn open_images(config: &Config, data_dir: Option<&DataDir>) -> Result<Option<Arc<dyn ImageStore>>> {
    let default = || Some(data_dir.filter(|_| config.etcd.is_none())?.image_dir().display().to_string());
    let location = config.image_store.clone().or_else(default);
    location
        .map(|location| open_image_store(&location).map_err(|why| anyhow!("cannot use --image-store: {why}")))
        .transpose()
}

fn public_url(config: &Config, listening: SocketAddr) -> Result<String> {
    Ok(match &config.public_url {
        Some(url) => url.as_str().trim_end_matches('/').to_owned(),
        None if listening.ip().is_unspecified() => {
            format!("http://{}:{}", nix::unistd::gethostname()?.display(), listening.port())
        }
        None => format!("http://{listening}"),
    })
}

async fn serve(
    config: Config,
    fittings: &dyn Fittings,
    api_threads: &Runtime,
    lease_thread: &Runtime,
) -> Result<()> {
    let terminated = os::termination()?;
    let registry = Registry::new();
    #[cfg(target_os = "linux")]
    registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
    let on_api_threads = api_threads.enter();
    let (store, lease_store, data_dir) = open_storage(&config)?;
    let image_store = open_images(&config, data_dir.as_ref())?;
    let listener = os::listen(config.listen)?;
    let public_url = public_url(&config, listener.local_addr()?)?;
    let environment = fittings.environment(Environment::system());
    let cluster = Cluster::start(fittings.store(store), config.policy, environment, &registry);
    drop(on_api_threads);
    tracing::info!(
        url = format!("http://{}", listener.local_addr()?),
        name = config.name,
        version = VERSION,
        "listening"
    );

    let transport = Arc::new(crate::telemetry::Traced(HttpTransport::new()));
    let user_agent = format!("ironlease/{VERSION} ({})", config.name);
    let drivers = Drivers::new(fittings.transport(transport.clone()), &registry).with_user_agent(&user_agent);
    let hardware = fittings.hardware(Arc::new(drivers));
    let (is_member, stopping) = (Arc::new(AtomicBool::new(false)), CancellationToken::new());
    let fetcher = Fetcher::new(transport.clone(), config.image_limits, config.allowed_image_hosts);
    let cache_dir = data_dir.as_ref().map(DataDir::cache_dir);
    let api = Api {
        image_cache: ImageCache::open(fetcher.clone(), cache_dir.as_deref(), config.image_cache_bytes)
            .context("cannot make the image cache in the data directory")?,
        boot_directory: config.boot_directory,
        cluster: cluster.clone(),
        hardware: hardware.clone(),
        bmc_request_timeout: config.timeouts.bmc_request,
        image_store: image_store.clone(),
        unenforced_security_groups: config.unenforced_security_groups,
        registry: registry.clone(),
        name: config.name.clone(),
        is_member: is_member.clone(),
        stopping: stopping.clone(),
    };
    let serving =
        axum::serve(listener, api.into_router()).with_graceful_shutdown(stopping.clone().cancelled_owned());
    let serving = api_threads.spawn(serving.into_future());

    // The directory stays locked until this function returns, which is after the applicant has gone.
    let data_dir = Arc::new(data_dir);
    let applicant = Applicant {
        name: config.name,
        conductor_group: config.conductor_group,
        public_url,
        version: VERSION.into(),
        lease_ttl: config.lease_ttl,
        webhooks: config
            .webhooks
            .iter()
            .map(|webhook| (webhook.shown_url(), webhook.events.clone()))
            .collect(),
        renewer: Renewer { store: lease_store, runtime: lease_thread.handle().clone() },
        last_lease: data_dir.iter().find_map(DataDir::last_lease),
        remember_lease: Box::new({
            let data_dir = data_dir.clone();
            move |lease| data_dir.iter().for_each(|dir| dir.remember_lease(lease))
        }),
    };
    let conductor = Conductor {
        cluster: cluster.clone(),
        hardware,
        images: ImageChecker::with_fetcher(fetcher),
        transport,
        timeouts: config.timeouts,
        image_store,
        audit_interval: config.audit_interval,
        poll_interval: config.poll_interval,
        webhooks: config.webhooks,
        retention: config.retention,
        is_member,
    };

    let mut conducting = std::pin::pin!(conductor.run(applicant, &registry, stopping.clone()));
    let outcome = tokio::select! {
        refused = &mut conducting => return Ok(refused?),
        why = cluster.failure() => Err(anyhow!(why)).context("cannot use the store"),
        () = terminated => Ok(()),
    };
    tracing::info!("stopping: handing the work over");
    stopping.cancel();
    let _ = tokio::join!(conducting, tokio::time::timeout(STOP_PATIENCE, serving));
    outcome
}

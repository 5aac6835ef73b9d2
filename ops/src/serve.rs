//! `ironlease serve`: puts a conductor together, and takes it apart again.
//!
//! Three sets of threads keep load on one from starving another: the API with the replica, the
//! actors, and the lease renewals.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::future::maybe_done;
use ironlease_actors::{Audit, Conductor, OwnStore};
use ironlease_api::{Api, SerialPorts};
use ironlease_cluster::{Applicant, Cluster, Environment, Renewer, Retention};
use ironlease_drivers::cache::ImageCache;
use ironlease_drivers::transport::Proxy;
use ironlease_drivers::{Drivers, Fetcher, HttpTransport, ImageChecker};
use ironlease_openstack::{Glance, nova};
use ironlease_types::secret::mask_url;
use prometheus::Registry;
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::data_dir::{DataDir, IMAGE_CACHE};
use crate::server::Front;
use crate::storage::{Images, Storage, run_if_admitted};
use crate::watermark::WatermarkFile;
use crate::{Wrappers, admin, logging, os};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How long a stop waits for the requests in flight.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub fn run(config: Config, wrappers: &dyn Wrappers) -> Result<()> {
    config.require_key_for_remote_etcd()?;
    let _exporter = logging::start(&config)?;
    let api_threads = Builder::new_multi_thread().thread_name("api").enable_all().build()?;
    let lease_thread =
        Builder::new_multi_thread().thread_name("lease").worker_threads(1).enable_all().build()?;
    let served = actix::System::new().block_on(serve(config, wrappers, &api_threads, &lease_thread));
    api_threads.shutdown_timeout(Duration::from_secs(1));
    lease_thread.shutdown_background();
    served
}

/// Opens the store, with keys that follow their file and, if it is embedded, a socket for backups.
fn open_storage(config: &Config) -> Result<Storage> {
    let mut storage = config.open_storage()?;
    let store = storage.store.clone();
    config.security.keys.follow(move |keyring| store.set_keyring(keyring))?;
    match config.embedded_dir()? {
        None => storage.data_dir = config.settings.data_dir.clone().map(DataDir::lock).transpose()?,
        Some(directory) => {
            if let Err(error) = admin::socket::offer(&directory, storage.store.clone()) {
                tracing::warn!(%error, "cannot make a socket in the data directory; stop this conductor to back it up");
            }
        }
    }
    Ok(storage)
}

async fn serve(
    config: Config,
    wrappers: &dyn Wrappers,
    api_threads: &Runtime,
    lease_thread: &Runtime,
) -> Result<()> {
    let terminated = os::termination()?;
    let (registry, stopped) = (Registry::new(), CancellationToken::new());
    #[cfg(target_os = "linux")]
    registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
    config.security.register(&registry)?;
    let on_api_threads = api_threads.enter();
    let Storage { store, for_renewals: lease_store, data_dir } = open_storage(&config)?;
    let images = config.open_images()?;
    let front = Front::open(&config)?;
    let settings = &config.settings;
    let public_url = front.public_url.clone();
    let environment = wrappers.environment(Environment::system());
    let watermark = WatermarkFile::of(&config, data_dir.as_ref())
        .inspect_err(|error| {
            tracing::warn!(
                error = format!("{error:#}"),
                "nothing is remembered over a restart; pass --data-dir"
            )
        })
        .ok();
    let past = watermark.as_ref().map(WatermarkFile::past).unwrap_or_default();
    let cluster =
        Cluster::start(wrappers.store(Arc::new(store)), settings.policy(), environment, past, &registry);
    let watermarking = watermark.map(|file| api_threads.spawn(file.follow(cluster.clone(), stopped.clone())));
    drop(on_api_threads);
    tracing::info!(
        url = front.url,
        public_url = mask_url(&public_url),
        name = config.name,
        version = VERSION,
        "listening"
    );

    let own_store = images
        .map(|Images { store, location }| Arc::new(OwnStore { store, location, cluster: cluster.clone() }));
    let image_store = own_store.clone().map(|store| store as _);
    let transport = Arc::new(crate::telemetry::Traced(HttpTransport::default()));
    let user_agent = format!("ironlease/{VERSION} ({})", config.name);
    let drivers = Drivers::new(wrappers.transport(transport.clone()), &registry)
        .with_user_agent(&user_agent)
        .with_datagrams(wrappers.datagrams(Arc::new(ironlease_drivers::ipmi::Udp)));
    let hardware = wrappers.hardware(Arc::new(drivers));
    let stopping = CancellationToken::new();
    let allowed_hosts = settings.images_allowed_hosts.clone().unwrap_or_default();
    let fetcher = Fetcher::new(transport.clone(), settings.image_limits(), allowed_hosts)
        .with_proxy(settings.images_proxy.clone().map(Proxy), settings.images_no_proxy.clone())
        .with_service(config.cloud.clone().map(|cloud| Arc::new(Glance(cloud)) as _));
    let cache_dir = data_dir.as_ref().map(|dir| dir.path.join(IMAGE_CACHE));
    let image_cache = ImageCache::open(fetcher, cache_dir.as_deref(), settings.images_cache_size)
        .context("cannot make the image cache in the data directory")?;
    // A drain ends only the membership, and a stop ends that too.
    let leaving = stopping.child_token();
    let fabric = config.cloud.clone().map(|cloud| Arc::new(settings.neutron(cloud)) as _);
    let api = Api {
        fabric: fabric.clone(),
        audit: Box::new(
            Audit { cluster: cluster.clone(), image_store: image_store.clone(), fabric: fabric.clone() }
                .on_request(),
        ),
        image_cache: image_cache.clone(),
        boot_directory: settings.boot_directory.clone(),
        cluster: cluster.clone(),
        hardware: hardware.clone(),
        bmc_request_timeout: settings.timeouts_bmc_request,
        answer_to_undeploy: if config.cloud.is_some() { nova::answer_to_undeploy } else { |_| Ok(()) },
        serial_ports: SerialPorts::new(settings.serial()),
        image_store: image_store.clone(),
        unenforced_security_groups: settings.stacks_unenforced_security_groups,
        registry: registry.clone(),
        name: config.name.clone(),
        stopping: stopping.clone(),
        leaving: leaving.clone(),
    };
    let router = api.into_router(&front.gate);
    let mut serving = maybe_done(api_threads.spawn(front.serve(router, stopping.clone())));

    // The directory stays locked until this function returns, which is after the applicant has gone.
    let data_dir = Arc::new(data_dir);
    let applicant = Applicant {
        name: config.name,
        conductor_group: settings.conductor_group.clone().unwrap_or_default(),
        public_url,
        version: VERSION.into(),
        lease_ttl: settings.lease_ttl,
        webhooks: config.webhooks.iter().map(|hook| (hook.url.to_string(), hook.events.clone())).collect(),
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
        fabric,
        images: ImageChecker::with_cache(image_cache),
        transport,
        timeouts: settings.timeouts(),
        image_store,
        audit_interval: settings.audit_interval,
        poll_interval: settings.polls_interval,
        webhooks: config.webhooks,
        retention: Retention {
            events_per_topic: settings.events_keep,
            compact: settings.etcd_compaction && config.etcd.is_some(),
        },
    };

    // This is the actors' thread. Thousands of deploys can wait a moment, and a client should not.
    os::let_other_threads_go_first();
    let mut conducting = std::pin::pin!(async {
        let (name, stop) = (applicant.name.clone(), leaving.clone());
        let running = async { Ok(conductor.run(applicant, &registry, leaving).await?) };
        run_if_admitted(own_store, name, stop, running).await?;
        stopping.cancelled().await;
        anyhow::Ok(())
    });
    let outcome = tokio::select! {
        refused = &mut conducting => return refused,
        why = cluster.failure() => Err(anyhow!(why)).context("cannot use the store"),
        () = &mut serving => Err(anyhow!("the API's server has ended, which is a bug in Ironlease")),
        () = terminated => Ok(()),
    };
    tracing::info!("stopping: handing the work over");
    stopping.cancel();
    let _ = tokio::join!(conducting, tokio::time::timeout(STOP_TIMEOUT, serving));
    stopped.cancel();
    futures_util::future::join_all(watermarking).await;
    outcome
}

//! One conductor, put together as `ironlease serve` does it.

use std::sync::Arc;

use axum::Router;
use ironlease::Wrappers;
use ironlease_actors::{Audit, Conductor, Webhook};
use ironlease_api::Api;
use ironlease_cluster::store::LeaseId;
use ironlease_cluster::{Applicant, Cluster, Environment, Past, Renewer};
use ironlease_drivers::{Drivers, ImageChecker};
use ironlease_types::Sealed;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::Simulation;
use super::mishaps::Outlet;
use super::network::{WEBHOOK_SECRET, WEBHOOK_URL};
use super::store::Link;

pub struct Start {
    pub name: String,
    /// No two starts of one simulation share it.
    pub number: usize,
    pub link: Arc<Link>,
    /// All that a conductor keeps there is its last lease.
    pub data_dir: Arc<Mutex<Option<LeaseId>>>,
}

pub struct Member {
    pub name: String,
    pub public_url: String,
    pub link: Arc<Link>,
    pub router: Router,
    /// SIGTERM.
    pub stop: CancellationToken,
    cluster: Cluster,
}

impl Member {
    pub fn start(simulation: &Simulation, start: Start, wrappers: &dyn Wrappers) -> Self {
        let (Simulation { scenario, began, .. }, Start { name, number, link, data_dir }) =
            (simulation, start);
        let (registry, store) = (Registry::new(), wrappers.store(link.clone()));
        let outlet = Arc::new(Outlet::new(simulation, link.clone()));
        let (network, objects) = (&outlet, &outlet);
        let environment = Environment::seeded(scenario.seed.rotate_left(32) ^ number as u64, *began);
        let environment = wrappers.environment(environment);
        let cluster =
            Cluster::start(store.clone(), scenario.policy.clone(), environment, Past::default(), &registry);
        link.serve(cluster.clone());

        let drivers = Drivers::new(wrappers.transport(network.clone()), &registry)
            .with_user_agent(&name)
            .with_datagrams(wrappers.datagrams(simulation.sim.datagrams()));
        let hardware = wrappers.hardware(Arc::new(drivers));
        let stop = CancellationToken::new();
        let fetcher =
            ironlease_drivers::Fetcher::new(network.clone(), scenario.image_limits, Default::default());
        let fabric = scenario.policy.provisioning.has_fabric.then(|| simulation.switches.clone() as _);
        let api = Api {
            audit: Box::new(
                Audit {
                    cluster: cluster.clone(),
                    image_store: Some(objects.clone()),
                    fabric: fabric.clone(),
                }
                .on_request(),
            ),
            image_cache: ironlease_drivers::cache::ImageCache::disabled(fetcher),
            boot_directory: None,
            cluster: cluster.clone(),
            hardware: hardware.clone(),
            bmc_request_timeout: scenario.timeouts.bmc_request,
            answer_to_undeploy: |_| Ok(()),
            fabric: fabric.clone(),
            serial_ports: Default::default(),
            image_store: Some(objects.clone()),
            unenforced_security_groups: false,
            registry: registry.clone(),
            name: name.clone(),
            stopping: stop.clone(),
            leaving: stop.child_token(),
        };
        let webhook = Webhook {
            url: WEBHOOK_URL.parse().expect("it is a URL"),
            secret: Sealed::new(WEBHOOK_SECRET),
            events: scenario.webhook_events.clone(),
            max_attempts: scenario.webhook_attempts,
            receiver: None,
        };
        let public_url = scenario.public_url.map_or(format!("http://{name}.example"), Into::into);
        let last_lease = *data_dir.lock();
        let applicant = Applicant {
            name: name.clone(),
            conductor_group: String::new(),
            public_url: public_url.clone(),
            version: "simulated".into(),
            lease_ttl: scenario.lease_ttl,
            webhooks: vec![(webhook.url.to_string(), webhook.events.clone())],
            renewer: Renewer { store, runtime: Handle::current() },
            last_lease,
            remember_lease: Box::new(move |lease| *data_dir.lock() = Some(lease)),
        };
        let conductor = Conductor {
            cluster: cluster.clone(),
            hardware,
            fabric: fabric.clone(),
            images: ImageChecker::new(network.clone(), scenario.image_limits),
            transport: network.clone(),
            timeouts: scenario.timeouts,
            image_store: Some(objects.clone()),
            audit_interval: std::time::Duration::ZERO,
            poll_interval: scenario.poll_interval,
            webhooks: vec![webhook],
            retention: scenario.retention,
        };
        let (stopped, process) = (stop.clone(), link.clone());
        let running = async move {
            conductor.run(applicant, &registry, stopped).await.expect("no live conductor has its name");
            process.crash();
        };
        actix::spawn(link.crashed.clone().run_until_cancelled_owned(running));
        let (failing, stopping) = (cluster.clone(), stop.clone());
        actix::spawn(link.crashed.clone().run_until_cancelled_owned(async move {
            failing.failure().await;
            stopping.cancel();
        }));
        Self { name, public_url, link, router: api.into_router(&Arc::default()), stop, cluster }
    }

    pub fn is_live(&self) -> bool {
        self.cluster.is_member() && !self.link.crashed.is_cancelled()
    }
}

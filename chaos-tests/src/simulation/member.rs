//! One conductor, put together as `ironlease serve` does it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use ironlease_actors::{Conductor, Webhook};
use ironlease_api::Api;
use ironlease_cluster::{Applicant, Cluster, Environment, Renewer};
use ironlease_drivers::{Drivers, ImageChecker};
use ironlease_model::secret::Sealed;
use prometheus::Registry;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::Simulation;
use super::network::{WEBHOOK_SECRET, WEBHOOK_URL};
use super::store::Link;

pub struct Member {
    pub name: String,
    pub link: Arc<Link>,
    pub router: Router,
    is_member: Arc<AtomicBool>,
}

impl Member {
    pub fn start(simulation: &Simulation, number: usize) -> Self {
        let Simulation { scenario, network, store, objects, began, .. } = simulation;
        let name = format!("conductor-{number}");
        let (registry, link) = (Registry::new(), Arc::new(Link::new(store.clone())));
        let environment = Environment::seeded(scenario.seed.rotate_left(32) ^ number as u64, *began);
        let cluster = Cluster::start(link.clone(), scenario.policy.clone(), environment, &registry);
        link.serve(cluster.clone());

        let hardware = Arc::new(Drivers::new(network.clone(), &registry).with_user_agent(&name));
        let (is_member, never) = (Arc::new(AtomicBool::new(false)), CancellationToken::new());
        let fetcher =
            ironlease_drivers::Fetcher::new(network.clone(), scenario.image_limits, Default::default());
        let api = Api {
            image_cache: ironlease_drivers::cache::ImageCache::disabled(fetcher),
            boot_directory: None,
            cluster: cluster.clone(),
            hardware: hardware.clone(),
            bmc_request_timeout: scenario.timeouts.bmc_request,
            image_store: Some(objects.clone()),
            unenforced_security_groups: false,
            registry: registry.clone(),
            name: name.clone(),
            is_member: is_member.clone(),
            stopping: never.clone(),
        };
        let webhook = Webhook {
            url: WEBHOOK_URL.parse().expect("it is a URL"),
            secret: Sealed::new(WEBHOOK_SECRET),
            events: scenario.webhook_events.clone(),
            max_attempts: scenario.webhook_attempts,
        };
        let applicant = Applicant {
            name: name.clone(),
            conductor_group: String::new(),
            public_url: "http://conductors.example".into(),
            version: "simulated".into(),
            lease_ttl: scenario.lease_ttl,
            webhooks: vec![(webhook.shown_url(), webhook.events.clone())],
            renewer: Renewer { store: link.clone(), runtime: Handle::current() },
            last_lease: None,
            remember_lease: Box::new(drop),
        };
        let conductor = Conductor {
            cluster,
            hardware,
            images: ImageChecker::new(network.clone(), scenario.image_limits),
            transport: network.clone(),
            timeouts: scenario.timeouts,
            image_store: Some(objects.clone()),
            audit_interval: std::time::Duration::ZERO,
            poll_interval: scenario.poll_interval,
            webhooks: vec![webhook],
            retention: scenario.retention,
            is_member: is_member.clone(),
        };
        let running =
            async move { conductor.run(applicant, &registry, never).await.expect("its name is new") };
        actix::spawn(link.crashed.clone().run_until_cancelled_owned(running));
        Self { name, link, router: api.into_router(), is_member }
    }

    pub fn is_live(&self) -> bool {
        self.is_member.load(Ordering::Relaxed) && !self.link.crashed.is_cancelled()
    }
}

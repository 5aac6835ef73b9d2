//! A conductor's configuration, checked.

mod file;
pub(crate) mod parse;
mod security;
mod settings;
mod sources;
mod text;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ironlease_actors::{Timeouts, Webhook};
use ironlease_api::SerialSettings;
use ironlease_cluster::store::EtcdConfig;
use ironlease_drivers::ImageLimits;
use ironlease_openstack::{Cloud, nova};
use ironlease_types::agent::SecureErase;
use ironlease_types::names::check_name;
use ironlease_types::{IdleAgents, Policy, Provisioning, Sealed};

use self::security::Security;
use self::settings::WebhookSettings;
pub use self::settings::{SETTINGS, Setting, Settings};
pub(crate) use self::sources::Given;
use self::text::Texts;

const MAX_WEBHOOKS: usize = 16;
/// A call may try three members in this time, and a read's patience has room for a second call.
const ETCD_CALL_TIMEOUT: Duration = Duration::from_secs(4);

/// The settings, and what is made of several of them. It holds secrets, so it has no `Debug`.
pub(crate) struct Config {
    pub settings: Settings,
    pub name: String,
    pub etcd: Option<EtcdConfig>,
    pub security: Security,
    pub cloud: Option<Arc<Cloud>>,
    pub webhooks: Vec<Webhook>,
}

/// Whether a conductor would accept this configuration file.
pub fn check_file(path: &Path) -> Result<()> {
    Config::load(Given { file: Some(path.into()), texts: Texts::new() })?.require_key_for_remote_etcd()
}

impl Config {
    pub fn load(given: Given) -> Result<Self> {
        let (texts, webhooks) = given.resolve()?;
        let settings = Settings::read(&texts)?;
        let host_name = || nix::unistd::gethostname().map(|name| name.display().to_string());
        let name = settings
            .name
            .clone()
            .map_or_else(host_name, Ok)
            .context("this machine has no name; pass --name")?;
        check_name("conductor name", &name)?;
        ensure!(
            settings.agent_kernel.is_some() == settings.agent_ramdisk.is_some(),
            "agent.kernel and agent.ramdisk go together; set both"
        );
        let [kernels, ramdisks] = [&settings.agent_kernel_by_arch, &settings.agent_ramdisk_by_arch]
            .map(|urls| urls.iter().flatten().map(|(architecture, _)| architecture));
        ensure!(
            kernels.eq(ramdisks),
            "agent.kernel_by_arch and agent.ramdisk_by_arch go together; name the same architectures in both"
        );
        let (etcd, security) = (settings.etcd(), Security::new(&settings)?);
        let (cloud, mut webhooks) = (settings.cloud()?, checked_webhooks(&webhooks)?);
        webhooks.extend(cloud.clone().map(nova::power_events));
        Ok(Self { settings, name, etcd, security, cloud, webhooks })
    }
}

impl Settings {
    pub fn defaults() -> Result<Self> {
        Self::read(&sources::defaults(SETTINGS))
    }

    fn etcd(&self) -> Option<EtcdConfig> {
        Some(EtcdConfig {
            endpoints: self.etcd.clone()?,
            prefix: self.etcd_prefix.clone(),
            ca_file: self.etcd_ca_file.clone(),
            cert_file: self.etcd_cert_file.clone(),
            key_file: self.etcd_key_file.clone(),
            username: self.etcd_username.clone(),
            password: self.etcd_password.clone(),
            call_timeout: ETCD_CALL_TIMEOUT,
        })
    }

    pub fn timeouts(&self) -> Timeouts {
        Timeouts {
            bmc_request: self.timeouts_bmc_request,
            bmc_retry: self.timeouts_bmc_retry,
            power: self.timeouts_power,
            boot: self.timeouts_boot,
            agent_boot: self.timeouts_agent_boot,
            agent_step: self.timeouts_agent_step,
            job: self.timeouts_job,
            image_retry: self.timeouts_image_retry,
        }
    }

    pub fn serial(&self) -> SerialSettings {
        SerialSettings {
            address: self.serial_address,
            ports: self.serial_ports.clone(),
            allowed_networks: self.serial_allowed_networks.clone().unwrap_or_default(),
        }
    }

    pub fn image_limits(&self) -> ImageLimits {
        ImageLimits {
            max_size_bytes: self.images_max_size,
            request_timeout: self.timeouts_image_request,
            retry_for: self.timeouts_image_retry,
        }
    }

    pub fn policy(&self) -> Policy {
        let with_ramdisk = |(architecture, kernel)| {
            Some((architecture, (kernel, self.agent_ramdisk_by_arch.as_ref()?.get(&architecture)?.clone())))
        };
        let kernels = self.agent_kernel_by_arch.clone().into_iter().flatten();
        Policy {
            provisioning: Provisioning {
                agent_iso: self.agent_iso.clone(),
                agent_kernel: self.agent_kernel.clone(),
                agent_ramdisk: self.agent_ramdisk.clone(),
                agent_iso_by_arch: self.agent_iso_by_arch.clone().unwrap_or_default(),
                agent_kernel_by_arch: kernels.filter_map(with_ramdisk).collect(),
                agent_parameters: self.agent_kernel_parameters.clone().unwrap_or_default(),
                idle_agents: IdleAgents { stay_for: self.agent_idle_for, fast_track: self.agent_fast_track },
                automated_clean: self.clean_automated,
                clean_priorities: self.clean_priorities.clone().unwrap_or_default(),
                secure_erase: SecureErase {
                    nvme: self.clean_nvme_secure_erase,
                    ata: self.clean_ata_secure_erase,
                    overwrites_on_failure: self.clean_overwrite_if_secure_erase_fails,
                },
                boot_check: self.deploy_boot_check,
                has_image_service: self.openstack_cloud.is_some(),
                has_fabric: self.openstack_cloud.is_some(),
                leases_to_tenant: self.auth_keystone,
            },
            default_network: self.stacks_default_network.clone().unwrap_or_default(),
            quarantine_on: self.quarantine_on,
            max_share: self.quarantine_max_share,
            min_nodes: self.quarantine_min_nodes,
            cool_off: self.quarantine_cool_off,
            suspect_for: self.quarantine_suspect_for,
            relapse_limit: self.quarantine_relapse_limit,
            relapse_window: self.quarantine_relapse_window,
            remedies_at_once: self.quarantine_remedies_at_once,
            failure_domains: self.placement_failure_domains.clone().unwrap_or_default(),
        }
    }
}

fn checked_webhooks(all: &[Texts]) -> Result<Vec<Webhook>> {
    ensure!(all.len() <= MAX_WEBHOOKS, "there may be at most {MAX_WEBHOOKS} webhooks");
    let mut webhooks = Vec::<Webhook>::new();
    for texts in all {
        let WebhookSettings { url, secret, events, max_attempts } = WebhookSettings::read(texts)?;
        let webhook = Webhook {
            url,
            secret: Sealed::new(&secret),
            events,
            max_attempts: max_attempts as u32,
            receiver: None,
        };
        let is_new = webhooks.iter().all(|other| other.id() != webhook.id());
        ensure!(is_new, "two webhooks at {} have the same URL; merge their events", webhook.shown_url());
        webhooks.push(webhook);
    }
    Ok(webhooks)
}

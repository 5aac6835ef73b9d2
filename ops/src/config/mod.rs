//! A conductor's configuration, checked.

mod file;
pub(crate) mod parse;
mod provisioning;
mod security;
mod settings;
mod sources;
mod texts;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ironlease_actors::{Timeouts, Webhook};
use ironlease_cluster::Retention;
use ironlease_cluster::store::EtcdConfig;
use ironlease_drivers::ImageLimits;
use ironlease_types::names::{check_name, conductor_group};
use ironlease_types::{AllowedHosts, Policy, Sealed};

use self::security::Security;
pub use self::settings::{SETTINGS, Setting};
pub(crate) use self::sources::Given;
use self::texts::Texts;
use crate::logging::LogFormat;

const WEBHOOK_DEFAULTS: [(&str, &str); 4] =
    [("url", ""), ("secret", ""), ("events", "*"), ("max_attempts", "20")];
const MAX_WEBHOOKS: usize = 16;
/// A call may try three members in this time, and a read's patience has room for a second call.
const ETCD_CALL_TIMEOUT: Duration = Duration::from_secs(4);

/// It holds secrets, so it has no `Debug`.
pub(crate) struct Config {
    pub listen: SocketAddr,
    pub security: Security,
    pub name: String,
    pub conductor_group: String,
    pub data_dir: Option<PathBuf>,
    pub etcd: Option<EtcdConfig>,
    pub image_store: Option<String>,
    pub public_url: Option<url::Url>,
    pub unenforced_security_groups: bool,
    pub audit_interval: Duration,
    pub lease_ttl: Duration,
    pub log_level: tracing::Level,
    pub log_format: LogFormat,
    pub tracing_endpoint: Option<url::Url>,
    pub tracing_sample_ratio: f64,
    pub timeouts: Timeouts,
    pub poll_interval: Duration,
    pub image_limits: ImageLimits,
    pub image_cache_bytes: u64,
    pub allowed_image_hosts: AllowedHosts,
    pub boot_directory: Option<PathBuf>,
    pub policy: Policy,
    pub retention: Retention,
    pub webhooks: Vec<Webhook>,
}

/// Whether a conductor would accept this configuration file.
pub fn check_file(path: &Path) -> Result<()> {
    Config::load(Given::only(path))?.require_key_for_remote_etcd()
}

impl Config {
    pub fn load(given: Given) -> Result<Self> {
        let (texts, webhooks) = given.resolve()?;
        let (any_time, some_time) =
            (parse::duration(Duration::ZERO), parse::duration(Duration::from_millis(10)));
        let listen = texts.get("listen", parse::address)?;
        let name = match texts.string("name", parse::text)? {
            Some(name) => name,
            None => nix::unistd::gethostname()
                .context("this machine has no name; pass --name")?
                .to_string_lossy()
                .into(),
        };
        check_name("conductor name", &name)?;
        let etcd = etcd(&texts)?;
        Ok(Self {
            listen,
            security: Security::load(&texts, listen)?,
            name,
            conductor_group: texts
                .string("conductor_group", |group| Ok(conductor_group(group)?))?
                .unwrap_or_default(),
            data_dir: texts.path("data_dir")?,
            image_store: texts.string("image_store", parse::image_store)?,
            public_url: texts.optional("public_url", parse::http_url)?,
            unenforced_security_groups: texts.get("stacks.unenforced_security_groups", parse::switch)?,
            audit_interval: texts.get("audit.interval", &any_time)?,
            lease_ttl: texts.get("lease_ttl", parse::duration(Duration::from_secs(2)))?,
            log_level: texts.get("log_level", parse::word("error, warn, info or debug"))?,
            log_format: texts.get("log_format", parse::word("text, json or auto"))?,
            tracing_endpoint: texts.optional("tracing.endpoint", parse::http_url)?,
            tracing_sample_ratio: texts.get("tracing.sample_ratio", parse::share)?,
            timeouts: Timeouts {
                bmc_request: texts.get("timeouts.bmc_request", &some_time)?,
                bmc_retry: texts.get("timeouts.bmc_retry", &any_time)?,
                power: texts.get("timeouts.power", &some_time)?,
                boot: texts.get("timeouts.boot", &some_time)?,
                agent_boot: texts.get("timeouts.agent_boot", &some_time)?,
                agent_step: texts.get("timeouts.agent_step", &some_time)?,
                job: texts.get("timeouts.job", &some_time)?,
                image_retry: texts.get("timeouts.image_retry", &any_time)?,
            },
            poll_interval: texts.get("polls.interval", &any_time)?,
            image_cache_bytes: texts.get("images.cache_size", parse::bytes)?,
            allowed_image_hosts: allowed_image_hosts(&texts)?,
            boot_directory: texts.string("boot.directory", parse::path)?,
            image_limits: ImageLimits {
                max_size_bytes: texts.get("images.max_size", parse::bytes)?,
                request_timeout: texts.get("timeouts.image_request", &some_time)?,
                retry_for: texts.get("timeouts.image_retry", &any_time)?,
            },
            policy: Policy {
                provisioning: provisioning::provisioning(&texts)?,
                default_network: texts.string("stacks.default_network", parse::text)?.unwrap_or_default(),
                quarantine_on: texts.get("quarantine.on", parse::word("host or any"))?,
                max_share: texts.get("quarantine.max_share", parse::share)?,
                min_nodes: texts.get("quarantine.min_nodes", parse::count(0))?,
                cool_off: texts.get("quarantine.cool_off", &some_time)?,
                suspect_for: texts.get("quarantine.suspect_for", &some_time)?,
                relapse_limit: texts.get("quarantine.relapse_limit", parse::count(1))?,
                relapse_window: texts.get("quarantine.relapse_window", &any_time)?,
                failure_domains: texts.list("placement.failure_domains", Ok)?.unwrap_or_default(),
            },
            retention: Retention {
                events_per_topic: texts.get("events.keep", parse::count(100))?,
                compact: texts.get("etcd_compaction", parse::switch)? && etcd.is_some(),
            },
            etcd,
            webhooks: checked_webhooks(&webhooks)?,
        })
    }
}

fn allowed_image_hosts(texts: &Texts) -> Result<AllowedHosts> {
    const KEY: &str = "images.allowed_hosts";
    let hosts = texts.list(KEY, |hosts| Ok(AllowedHosts::new(&hosts)?))?;
    let remedy = "list the hosts that images may come from, or remove the setting to allow any";
    Ok(texts.unless_empty(KEY, hosts, remedy)?.unwrap_or_default())
}

fn etcd(texts: &Texts) -> Result<Option<EtcdConfig>> {
    let remedy = "list etcd's client URLs, or remove the setting to use the embedded store";
    let etcd = EtcdConfig {
        endpoints: texts.unless_empty("etcd", texts.list("etcd", Ok)?, remedy)?.unwrap_or_default(),
        prefix: texts.required("etcd_prefix", texts.string("etcd_prefix", parse::text)?)?,
        ca_file: texts.path("etcd_ca_file")?,
        cert_file: texts.path("etcd_cert_file")?,
        key_file: texts.path("etcd_key_file")?,
        username: texts.string("etcd_username", parse::text)?,
        password: texts.string("etcd_password", parse::text)?,
        call_timeout: ETCD_CALL_TIMEOUT,
    };
    Ok(Some(etcd).filter(|etcd| !etcd.endpoints.is_empty()))
}

fn checked_webhooks(all: &[Texts]) -> Result<Vec<Webhook>> {
    ensure!(all.len() <= MAX_WEBHOOKS, "there may be at most {MAX_WEBHOOKS} webhooks");
    let mut webhooks = Vec::<Webhook>::new();
    for texts in all {
        let webhook = Webhook {
            url: texts.get("url", parse::http_url)?,
            secret: Sealed::new(&texts.required("secret", texts.string("secret", parse::text)?)?),
            events: texts.required("events", texts.list("events", event_patterns)?)?,
            max_attempts: texts.get("max_attempts", parse::count(1))? as u32,
        };
        let url = webhook.shown_url();
        ensure!(
            webhooks.iter().all(|other| other.id() != webhook.id()),
            "two webhooks at {url} have the same URL; merge their events"
        );
        webhooks.push(webhook);
    }
    Ok(webhooks)
}

/// A misspelt pattern would silently match nothing.
fn event_patterns(patterns: Vec<String>) -> Result<Vec<String>> {
    for pattern in &patterns {
        ironlease_model::check_pattern(pattern)?;
    }
    Ok(patterns)
}

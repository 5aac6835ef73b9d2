//! Every setting, declared once: its meaning, name, type, default, and how its text is read.
//!
//! The field `timeouts_power` is the key `timeouts.power` of the file, the flag `--timeouts-power` and the
//! variable `IRONLEASE_TIMEOUTS_POWER`. Its doc comment is its line in `--help` and in the manual.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use ipnet::IpNet;
use ironlease_types::names::conductor_group;
use ironlease_types::{AllowedHosts, Architecture, BootCheck, ImageUrl, QuarantineOn};
use tracing::Level;
use url::Url;

use super::parse::*;
use super::text::Texts;
use crate::logging::LogFormat;

pub const VARIABLE_PREFIX: &str = "IRONLEASE_";
/// The first words of names that are headings in the file.
const SECTIONS: &str = "agent audit auth boot clean deploy encryption events images limits openstack placement polls \
                        quarantine serial stacks timeouts tls tracing";
/// The shortest wait that can be set where zero makes no sense.
const MOMENT: Duration = Duration::from_millis(10);

/// What is declared of a setting, apart from its type.
pub struct Setting {
    pub name: &'static str,
    /// The default's text, unless there is none or it depends on the machine.
    pub default: Option<&'static str>,
    pub help: &'static str,
}

impl Setting {
    pub fn key(&self) -> String {
        let is_in_section = SECTIONS.split(' ').any(|section| self.name.starts_with(&format!("{section}_")));
        if is_in_section { self.name.replacen('_', ".", 1) } else { self.name.into() }
    }

    pub fn flag(&self) -> String {
        self.name.replace('_', "-")
    }

    pub fn variable(&self) -> String {
        format!("{VARIABLE_PREFIX}{}", self.name.to_uppercase())
    }
}

/// Makes a struct and the list of its settings. After each `=>` stands a method of [`super::text::Text`].
macro_rules! settings {
    ($($list:ident, struct $struct:ident {
        $(#[doc = $help:literal] $name:ident: $type:ty $(= $default:literal)? => $read:ident $how:tt,)*
    })*) => {$(
        pub struct $struct {
            $(#[doc = $help] pub $name: $type,)*
        }

        pub const $list: &[Setting] =
            &[$(Setting { name: stringify!($name), default: <[&str]>::first(&[$($default)?]).copied(), help: $help.trim_ascii() },)*];

        impl $struct {
            pub(super) fn read(texts: &Texts) -> Result<Self> {
                let by_name: BTreeMap<_, _> = $list.iter().map(|one| (one.name, &texts[&one.key()])).collect();
                Ok(Self { $($name: by_name[stringify!($name)].$read $how?,)* })
            }
        }
    )*};
}

settings! {
    SETTINGS, struct Settings {
        /// Address and port of the API
        listen: SocketAddr = "127.0.0.1:6385" => required(address),
        /// Listen off loopback, although no login is set
        allow_unauthenticated: bool = "false" => required(switch),
        /// With no login, further names by which a browser may reach the API; its addresses, localhost, the host name and public_url's always can
        allowed_hosts: Option<Vec<String>> => list(host_names),
        /// A second address, without TLS, that serves machines and BMCs only what needs no login
        machine_listen: Option<SocketAddr> => optional(address),
        /// This conductor's name, unique in its cluster; by default the host name
        name: Option<String> => string(text),
        /// The group of nodes that this conductor may own
        conductor_group: Option<String> => string(|group| Ok(conductor_group(group)?)),
        /// Directory of the embedded store, by default ~/.local/share/ironlease. With etcd it is optional, and lets a restart skip the wait for its old lease
        data_dir: Option<PathBuf> => path(),
        /// etcd's client URLs, separated by commas; without them the store is embedded
        etcd: Option<Vec<String>> => filled_list(Ok, "list etcd's client URLs, or remove the setting to use the embedded store"),
        /// Prefix of this cluster's keys in etcd
        etcd_prefix: String = "/ironlease" => required_string(),
        /// CA certificates for etcd; by default the system's
        etcd_ca_file: Option<PathBuf> => path(),
        /// Client certificate for etcd
        etcd_cert_file: Option<PathBuf> => path(),
        /// Key of that certificate
        etcd_key_file: Option<PathBuf> => path(),
        /// User name for etcd
        etcd_username: Option<String> => string(text),
        /// Password for etcd. Other users can see a flag, so prefer the file or the variable
        etcd_password: Option<String> => string(text),
        /// Compact etcd's history, if etcd holds nothing but this cluster and the login may
        etcd_compaction: bool = "true" => required(switch),
        /// A directory or s3://bucket/prefix for snapshots' images, the same for all conductors. With the embedded store it is by default in the data directory
        image_store: Option<String> => string(image_store),
        /// Where BMCs and machines reach this API for boot files, config drives, and ISOs and firmware that have a checksum; by default the listening address
        public_url: Option<Url> => optional(http_url),
        /// How long a silent conductor keeps its nodes; 2s at least
        lease_ttl: Duration = "5s" => required(duration(Duration::from_secs(2))),
        /// error, warn, info or debug
        log_level: Level = "info" => required(word("error, warn, info or debug")),
        /// text, json, or auto for text on a terminal and json elsewhere
        log_format: LogFormat = "auto" => required(word("text, json or auto")),
        /// An OpenTelemetry collector that takes OTLP over HTTP, such as http://127.0.0.1:4318; without one no spans are made
        tracing_endpoint: Option<Url> => optional(http_url),
        /// The share of requests without a traceparent that start a trace
        tracing_sample_ratio: f64 = "1" => required(share),
        /// Users for HTTP basic, with bcrypt hashes. Setting it turns logins on
        auth_htpasswd_file: Option<PathBuf> => path(),
        /// Those users' roles and projects; without it every user is an admin
        auth_roles_file: Option<PathBuf> => path(),
        /// Bearer tokens, as `ironlease token` writes them. Setting it turns logins on
        auth_tokens_file: Option<PathBuf> => path(),
        /// Let callers log in with Keystone's tokens. It needs openstack.cloud, and turns logins on
        auth_keystone: bool = "false" => required(switch),
        /// The id of the project in which the role `service` makes an admin; by default the one that openstack.cloud logs in to
        auth_keystone_service_project: Option<String> => string(text),
        /// The entry of clouds.yaml that this conductor logs in with. Setting it joins the conductor to that cloud
        openstack_cloud: Option<String> => string(text),
        /// That file; by default where OpenStack's own tools look
        openstack_clouds_file: Option<PathBuf> => path(),
        /// The Neutron network, by name or id, on which an agent deploys a node whose network_interface is neutron. It also stands for each of the next four that is not set
        openstack_provisioning_network: Option<String> => string(text),
        /// The network on which an agent cleans a node
        openstack_cleaning_network: Option<String> => string(text),
        /// The network on which an agent inspects a node
        openstack_inspection_network: Option<String> => string(text),
        /// The network on which an agent prepares a rescue
        openstack_rescuing_network: Option<String> => string(text),
        /// The network on which an agent services a node, or captures its disk
        openstack_servicing_network: Option<String> => string(text),
        /// The IPv4 address of a TFTP server that has iPXE, for nodes that boot by PXE from Neutron's DHCP
        openstack_tftp_server: Option<Ipv4Addr> => optional(word("an IPv4 address")),
        /// The API's certificate chain, in PEM. Setting it turns TLS on
        tls_cert_file: Option<PathBuf> => path(),
        /// Key of that certificate
        tls_key_file: Option<PathBuf> => path(),
        /// Keys for the secrets in the store, as `ironlease key new` prints them; the first encrypts
        encryption_key_file: Option<PathBuf> => path(),
        /// Write secrets to an etcd off loopback, although no key is set
        allow_unencrypted: bool = "false" => required(switch),
        /// How many requests are worked on at once
        limits_requests: usize = "1024" => required(count(1)),
        /// How long a further request waits for its turn before it gets 503
        limits_queue_time: Duration = "10s" => required(duration(Duration::ZERO)),
        /// How many connections are served at once; at most a third of the limit on open files
        limits_connections: usize = "20000" => required(count(1)),
        /// How long a connection may take over its handshake or a request's headers, or be idle
        limits_header_time: Duration = "2m" => required(duration(Duration::from_millis(100))),
        /// One request to a BMC
        timeouts_bmc_request: Duration = "30s" => required(duration(MOMENT)),
        /// How long a failing BMC is tried before the step fails
        timeouts_bmc_retry: Duration = "2m" => required(duration(Duration::ZERO)),
        /// How long a machine may take to reach a power state
        timeouts_power: Duration = "3m" => required(duration(MOMENT)),
        /// How long a machine may take to start its operating system, where its BMC or a boot check shows that
        timeouts_boot: Duration = "20m" => required(duration(MOMENT)),
        /// How long a machine may take from power on to its agent's first call
        timeouts_agent_boot: Duration = "20m" => required(duration(MOMENT)),
        /// How long one of an agent's steps may run. erase_devices gets longer if its largest disk would take that at 50 MB/s
        timeouts_agent_step: Duration = "24h" => required(duration(MOMENT)),
        /// How long a BIOS, RAID or firmware job may run
        timeouts_job: Duration = "2h" => required(duration(MOMENT)),
        /// How long an image server may stay silent
        timeouts_image_request: Duration = "30s" => required(duration(MOMENT)),
        /// How long a failing image server or image store is tried
        timeouts_image_retry: Duration = "2m" => required(duration(Duration::ZERO)),
        /// URL of the agent's ISO, for nodes on virtual media that name none
        agent_iso: Option<ImageUrl> => optional(parsed),
        /// URL of the agent's kernel, for nodes that name none
        agent_kernel: Option<ImageUrl> => optional(parsed),
        /// URL of that kernel's initramfs
        agent_ramdisk: Option<ImageUrl> => optional(parsed),
        /// The agent's ISO for each architecture, such as aarch64=URL. It comes before agent.iso and agent.kernel
        agent_iso_by_arch: Option<BTreeMap<Architecture, ImageUrl>> => entries(by_architecture),
        /// The agent's kernel for each architecture, likewise
        agent_kernel_by_arch: Option<BTreeMap<Architecture, ImageUrl>> => entries(by_architecture),
        /// The initramfs of each of those kernels
        agent_ramdisk_by_arch: Option<BTreeMap<Architecture, ImageUrl>> => entries(by_architecture),
        /// Added to the agent's kernel command line
        agent_kernel_parameters: Option<String> => strings(kernel_parameters),
        /// How long a machine stays on with its agent after an inspection or a cleaning, so that the next operation needs no boot
        agent_idle_for: Duration = "15m" => required(duration(Duration::ZERO)),
        /// Leave it on until the next operation, however late that comes
        agent_fast_track: bool = "false" => required(switch),
        /// Have an agent erase a node's disks before it becomes available, unless the node says otherwise
        clean_automated: bool = "true" => required(switch),
        /// Priorities of clean steps in place of the agent's own, such as erase_devices=0,erase_devices_express=10. A custom step is named with its interface: deploy.my_step=20
        clean_priorities: Option<BTreeMap<String, u32>> => entries(priorities),
        /// Let an agent erase an NVMe drive by formatting it
        clean_nvme_secure_erase: bool = "true" => required(switch),
        /// Let an agent use a SATA disk's security erase
        clean_ata_secure_erase: bool = "true" => required(switch),
        /// Overwrite a disk whose secure erase has failed, in place of failing the cleaning. An overwrite misses remapped and spare blocks
        clean_overwrite_if_secure_erase_fails: bool = "false" => required(switch),
        /// What shows that a deployed system is up, unless its request says: none, phone_home or tcp:PORT
        deploy_boot_check: BootCheck = "none" => required(parsed),
        /// How often each node's power is read; 0s turns polls off
        polls_interval: Duration = "1m" => required(duration(Duration::ZERO)),
        /// The largest image that is accepted
        images_max_size: u64 = "64GiB" => required(bytes),
        /// Disk space for the images and boot files that this conductor serves to machines
        images_cache_size: u64 = "20GiB" => required(bytes),
        /// The only hosts that images and boot files may come from, such as images.example, *.example or 10.0.0.0/24; by default any
        images_allowed_hosts: Option<AllowedHosts> => filled_list(
            |hosts| Ok(AllowedHosts::new(&hosts)?),
            "list the hosts that images may come from, or remove the setting to allow any"
        ),
        /// An HTTP proxy through which conductors fetch images, checksums, firmware and boot files, such as http://proxy.example:3128
        images_proxy: Option<Url> => optional(http_url),
        /// Hosts that are reached without that proxy, written as in images.allowed_hosts
        images_no_proxy: Option<AllowedHosts> => filled_list(
            |hosts| Ok(AllowedHosts::new(&hosts)?),
            "list the hosts that need no proxy, or remove the setting"
        ),
        /// A directory whose files are served to anyone at /boot/files, for UEFI HTTP boot
        boot_directory: Option<PathBuf> = "/usr/lib/ipxe" => string(path),
        /// This conductor's own address at which serial consoles get TCP ports, for Nova's proxy
        serial_address: IpAddr = "127.0.0.1" => required(own_address),
        /// The range that those ports are taken from
        serial_ports: RangeInclusive<u16> = "10000-29999" => required(port_range),
        /// Who may connect to them beside this machine, such as 10.0.0.7 or 10.0.1.0/24. They take no login
        serial_allowed_networks: Option<Vec<IpNet>> => list(networks),
        /// host: only a host's fault holds its node. any: every failed deploy does
        quarantine_on: QuarantineOn = "host" => required(word("host or any")),
        /// Automation holds at most this share of a conductor group
        quarantine_max_share: f64 = "0.1" => required(share),
        /// Automation may hold this many nodes of a group, whatever the share
        quarantine_min_nodes: usize = "5" => required(count(0)),
        /// How long a node that the cap spared is left out before it is judged again
        quarantine_cool_off: Duration = "10m" => required(duration(MOMENT)),
        /// How long a suspected fault holds its node
        quarantine_suspect_for: Duration = "2h" => required(duration(MOMENT)),
        /// A node's ticket needs a person if it is this many within the relapse window
        quarantine_relapse_limit: usize = "3" => required(count(1)),
        /// How long a ticket counts towards that limit
        quarantine_relapse_window: Duration = "24h" => required(duration(Duration::ZERO)),
        /// On how many nodes of a conductor group a BMC reset, a power cycle and a boot of the agent are tried at a time; 0 turns that off
        quarantine_remedies_at_once: usize = "5" => required(count(0)),
        /// The node properties that instances can be spread over
        placement_failure_domains: Option<Vec<String>> = "rack,row,room,zone,pdu" => list(Ok),
        /// The network of servers that name none, if it exists
        stacks_default_network: Option<String> = "private" => string(text),
        /// Accept security groups in templates, and report that they are not enforced
        stacks_unenforced_security_groups: bool = "false" => required(switch),
        /// How often the audit for leaks runs by itself; 0s turns that off
        audit_interval: Duration = "1h" => required(duration(Duration::ZERO)),
        /// How many events of each topic (node, hint, ticket and so on) are kept
        events_keep: usize = "50000" => required(count(100)),
    }

    WEBHOOK_SETTINGS, struct WebhookSettings {
        /// Where its events are posted
        url: Url => required(http_url),
        /// The key of its signatures
        secret: String => required_string(),
        /// Patterns of the types of event that it is sent
        events: Vec<String> = "*" => required_list(event_patterns),
        /// How often an event is tried before it becomes a dead letter
        max_attempts: usize = "20" => required(count(1)),
    }
}

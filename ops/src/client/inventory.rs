//! `ironlease network`, `keypair` and `audit`: what stacks stand on, and the proof that they leave nothing.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use ironlease_model::Key;
use ironlease_types::fleet::{AuditReport, NewKeyPair, NewNetwork};
use serde_json::json;

use super::output::{Columns, table};
use super::selection::Listing;
use super::{Console, query, say, typed};
use crate::text_file;

#[derive(Subcommand)]
pub enum NetworkAction {
    /// Add a network, whose addresses are then handed out to instances and ports
    Add {
        name: String,
        /// Such as 10.0.0.0/24. Without it, the network is one that Neutron already has
        cidr: Option<String>,
        /// That network's name or UUID in Neutron, if it is not NAME
        #[arg(long, value_name = "NETWORK", conflicts_with = "cidr")]
        cloud_network: Option<String>,
        /// By default the first address; empty for none
        #[arg(long)]
        gateway: Option<String>,
        /// Name servers
        #[arg(long, value_delimiter = ',')]
        dns: Vec<IpAddr>,
    },
    /// List the networks
    List(Listing),
    /// List the addresses that have been handed out
    Addresses {
        network: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Delete a network that has no address in use
    Delete { network: String },
}

impl NetworkAction {
    pub(super) async fn run(self, console: &Console) -> Result<()> {
        const NETWORKS: &Columns = &["name", "uuid", "cidr", "gateway", "stack"];
        const VIFS: &Columns = &["address", "network=network_name", "port=uuid", "instance", "stack"];
        match self {
            Self::Add { name, cidr, cloud_network, gateway, dns } => {
                console
                    .create(
                        "networks",
                        NewNetwork { name, cidr, cloud_network, gateway, dns_nameservers: Some(dns) },
                    )
                    .await
            }
            Self::List(listing) => console.list("networks", &listing, NETWORKS).await,
            Self::Addresses { network, listing } => {
                console
                    .list(&format!("vifs?{}", query(&[("network", network.as_deref())])), &listing, VIFS)
                    .await
            }
            Self::Delete { network } => {
                console.delete("networks", &network, &format!("Deleted the network {network}.")).await
            }
        }
    }
}

#[derive(Subcommand)]
pub enum KeypairAction {
    /// Add a public key
    Add {
        name: String,
        #[arg(value_name = "FILE.pub")]
        file: PathBuf,
    },
    /// List the key pairs
    List(Listing),
    /// Delete a key pair; instances that have it keep it
    Delete { keypair: String },
}

impl KeypairAction {
    pub(super) async fn run(self, console: &Console) -> Result<()> {
        const COLUMNS: &Columns = &["name", "stack", "created=created_at"];
        match self {
            Self::Add { name, file } => {
                let key = text_file::read(&file, text_file::MAX_BYTES)?;
                ensure!(
                    !key.contains("PRIVATE KEY"),
                    "{} is a private key, and was not sent; give its .pub file",
                    file.display()
                );
                console.create("keypairs", NewKeyPair { name, public_key: key }).await
            }
            Self::List(listing) => console.list("keypairs", &listing, COLUMNS).await,
            Self::Delete { keypair } => {
                console.delete("keypairs", &keypair, &format!("Deleted the key pair {keypair}.")).await
            }
        }
    }
}

#[derive(clap::Args)]
pub struct Audit {
    /// Delete the leaked objects that this cluster made
    #[arg(long)]
    repair: bool,
    /// Delete this record, which the audit lists as unreadable
    #[arg(long, value_name = "KEY", conflicts_with = "repair")]
    discard: Option<String>,
}

impl Audit {
    pub(super) async fn run(self, console: &Console) -> Result<()> {
        let client = &console.client;
        if let Some(name) = &self.discard {
            let key =
                Key::parse(name).context("give the key as the audit lists it, such as live/node/UUID")?;
            client.delete(&format!("/fleet/v1/audit/unreadable/{}/{}", key.kind.word(), key.uuid)).await?;
            return console.done(&format!("Discarded {key}."));
        }
        let report = if self.repair {
            client.post("/fleet/v1/audit/repair", json!({})).await?
        } else {
            client.get("/fleet/v1/audit").await?
        };
        let AuditReport { leaks, missing, unreadable, repaired, .. } = typed(&report)?;
        let left = leaks.len() + missing.len() + unreadable.len();
        if console.as_json {
            console.show(&report)?;
        } else {
            const COLUMNS: &Columns = &["kind", "name", "detail"];
            let lists = [repaired.unwrap_or_default(), leaks, missing, unreadable];
            for (heading, findings) in ["Deleted", "Leaked", "Missing", "Unreadable"].into_iter().zip(lists) {
                let rows = Vec::from_iter(findings.iter().map(|finding| json!(finding)));
                if !rows.is_empty() {
                    say(format!("{heading}:\n{}", table(&rows, COLUMNS)))?;
                }
            }
            if left == 0 {
                say("Nothing has leaked, and nothing is missing.")?;
            }
        }
        ensure!(left == 0, "the audit has findings: {left}");
        Ok(())
    }
}

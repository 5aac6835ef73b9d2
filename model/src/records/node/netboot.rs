//! One boot of a machine from files that the conductors serve: an agent's, or a tenant's ramdisk.

use std::net::IpAddr;

use ironlease_types::agent::{Address, Catalogue};
use ironlease_types::{Chooser, Id, IdleAgents, ImageUrl, Sealed, Timestamp, Unknown, is_default};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::records::{BootFiles, Node, Trial};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Netboot {
    /// The URL of an ISO, or those of a kernel and its ramdisk. They are fixed for this boot, so that
    /// conductors serve the same whatever their own configuration.
    pub(crate) urls: Vec<Sealed>,
    /// The places in `urls` of those that a project's member chose.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) member_urls: Vec<usize>,
    /// What a tenant's ISO was verified to have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) digest: Option<String>,
    pub(crate) parameters: String,
    /// The node's `network_data` for ironlease-agent's kernel line. Nodes share their `trial` whatever it is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) network: Option<String>,
    pub secret: Sealed,
    pub agent: Option<AgentSession>,
    /// It matters only to a boot from the network. Unset in a boot that was stored before there were windows
    /// and keys: that machine has nothing to show, so it is asked for nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) window: Option<BootWindow>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Netboot {
    pub(crate) fn files(&self) -> Option<BootFiles> {
        let mut urls = self.urls.iter().enumerate().map(|(at, url)| {
            let chooser = if self.member_urls.contains(&at) { Chooser::Member } else { Chooser::Admin };
            ImageUrl::of_image(url.expose()).ok()?.chosen_by(chooser).ok()
        });
        Some(match (urls.next()??, urls.next()) {
            (iso, None) => BootFiles::Iso(iso),
            (kernel, Some(ramdisk)) => BootFiles::Kernel { kernel, ramdisk: ramdisk? },
        })
    }

    /// An agent image that starts on no machine is nobody's hardware fault.
    pub(crate) fn trial(&self) -> Id<Trial> {
        let parts = self.urls.iter().map(|url| url.expose().as_bytes()).chain([self.parameters.as_bytes()]);
        Id::derived(&parts.collect::<Vec<_>>())
    }
}

/// The time after a power-on in which a machine can fetch its files.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BootWindow {
    /// For a tenant's files. An agent's are offered for as long as its operation waits for it.
    pub(crate) until: Option<Timestamp>,
    /// The first to ask since the power-on.
    pub(crate) taker: Option<IpAddr>,
    /// A taker that had its address to itself. It gets a tenant's files at any time, because no conductor
    /// hears of a restart from within.
    pub(crate) machine: Option<IpAddr>,
    #[serde(flatten)]
    unknown: Unknown,
}

/// One run of an agent. It is part of the node's record, so a new owner carries on with the same token.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct AgentSession {
    pub token: Sealed,
    /// A lookup needs no login, so it hands the token out only once.
    pub token_is_out: bool,
    /// From its first heartbeat.
    pub address: Option<Address>,
    /// How many of the commands in the agent's own list are settled. One beyond them is the current step's.
    pub commands_settled: usize,
    pub catalogue: Catalogue,
    /// Stands for how its machine was reached when it was booted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) way_to_machine: Option<Id<Node>>,
    /// Set from the end of one operation until it answers in the next.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_kept: bool,
    /// When its dismissal last began. Its machine may go off at any moment, so it serves no operation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) dismissed_at: Option<Timestamp>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl AgentSession {
    /// Opens the tenant's image. It says nothing about the token, which must not stand in a path.
    pub fn image_secret(&self) -> Sealed {
        self.token.derive(b"image")
    }

    /// Shows that a caller has read this boot's kernel line.
    pub fn boot_key(&self) -> Sealed {
        self.token.derive(b"boot")
    }
}

impl Node {
    pub(crate) fn has_fast_track(&self, policy: IdleAgents) -> bool {
        self.settings.fast_track().unwrap_or(policy.fast_track) && !self.settings.retired
    }

    pub(crate) fn agent(&self) -> Option<&AgentSession> {
        self.netboot.as_ref()?.agent.as_ref()
    }

    pub(crate) fn agent_mut(&mut self) -> Option<&mut AgentSession> {
        self.netboot.as_mut()?.agent.as_mut()
    }

    /// `None` until an agent has called back, and again once it is no longer needed.
    pub fn agent_address(&self) -> Option<&Address> {
        self.agent()?.address.as_ref()
    }
}

//! How a node's `network_data` gets to its agent, and whether the agent can reach a conductor with it.
//!
//! ironlease-agent is told on its kernel line, however it boots. Any other agent needs a config drive, in a
//! second virtual drive.

use std::net::IpAddr;

use ironlease_types::agent::network::{Link, LinkKind, Network};
use ironlease_types::{Cause, Evidence, Object, is_loopback};
use serde_json::Value;
use url::{Host, Url};

use super::translate::translate;
use crate::cache::Fleet;
use crate::decisions::node::agent_image;
use crate::records::{Node, Step, Work};
use crate::transaction::Draft;

/// For the network, the node's own parameters and, twice, the conductors' addresses. Keys, paths and names take
/// the rest of a kernel's 2,048.
const ROOM_BYTES: usize = 1250;

fn refused(why: impl std::fmt::Display, remedy: &str) -> Evidence {
    Evidence::new(
        Cause::PropertiesInvalid,
        format!("The agent cannot use the node's network_data: {why}. {remedy}"),
    )
}

impl Work {
    /// Whether `FindMediaDrive` is for the second drive. A check that looks for the first does so before any agent.
    pub(in crate::decisions::node) fn finds_config_drive(&self) -> bool {
        self.has_agent_image
    }
}

impl Node {
    pub(in crate::decisions::node) fn has_network_data(&self) -> bool {
        self.settings.network_data != Object::default()
    }

    /// Whether its parts fit together. A node is allowed to have one that does not, as in Ironic.
    pub(crate) fn check_network_data(&self) -> Result<Network, Evidence> {
        translate(&Value::Object(self.settings.network_data.to_map()))
            .map_err(|why| refused(why, "Correct it."))
    }

    /// Whether the node has ports, and the network names none of them.
    fn is_foreign(&self, fleet: &Fleet, network: &Network) -> bool {
        self.ports(fleet).next().is_some()
            && !self.ports(fleet).any(|port| names_card(network, &port.settings.address))
    }

    /// For ironlease-agent, whose other kernel `parameters` these are. `None` if the node has no `network_data`.
    pub(in crate::decisions::node) fn agents_network(
        &self,
        fleet: &Fleet,
        parameters: &str,
    ) -> Result<Option<String>, Evidence> {
        if !self.has_network_data() {
            return Ok(None);
        }
        let network = self.check_network_data()?;
        if !network.links.is_empty() && self.is_foreign(fleet, &network) {
            let why = "none of its links has the MAC address of one of the node's ports";
            return Err(refused(why, "Correct the address, or create that port."));
        }
        let conductors = self.conductor_urls(fleet, "");
        // The agent asks for an address on each card that is not named.
        let has_other_card = self.ports(fleet).any(|port| !names_card(&network, &port.settings.address));
        let leads_there = |url: &String| has_other_card || leads_to(&network, url);
        if let Some(url) = conductors.first().filter(|_| !conductors.iter().any(leads_there)) {
            let remedy = "Add the route or the name server, or list the link that has DHCP or SLAAC.";
            return Err(refused(format!("it gives no way to {url}"), remedy));
        }
        let text = network.to_string();
        let bytes = text.len() + parameters.len() + 2 * conductors.concat().len();
        if let Some(excess @ 1..) = bytes.checked_sub(ROOM_BYTES) {
            let why =
                format!("with kernel_append_params it is {excess} bytes too long for the kernel's line");
            return Err(refused(why, "Leave out the links and routes that the agent does not need."));
        }
        Ok(Some(text))
    }

    /// For an operation that has found its agent's image, and has yet to touch the machine.
    pub(in crate::decisions::node) fn plan_agents_network(
        &self,
        draft: &Draft,
        work: &mut Work,
        is_own_agent: bool,
    ) -> Result<(), Evidence> {
        work.has_own_agent = is_own_agent;
        if !self.has_network_data() {
            return Ok(());
        }
        if is_own_agent {
            let (_, parameters) = agent_image(draft.policy, self, &work.goal)?;
            return self.agents_network(draft.fleet, &parameters).map(drop);
        }
        if self.boots_from_media() {
            work.insert([Step::FindMediaDrive]);
            return Ok(());
        }
        // An agent does as much without being told.
        let is_plain = |link: &Link| link.kind == LinkKind::Card && link.addresses.is_empty();
        if self.check_network_data().is_ok_and(|network| network.links.iter().all(is_plain)) {
            return Ok(());
        }
        let why = "only ironlease-agent can be told it when it boots from the network";
        Err(refused(why, "Use that agent or virtual media, or unset network_data."))
    }

    /// Says what the node's `network_data` has to do with the failure of this step.
    pub(in crate::decisions::node) fn with_network_in_mind(
        &self,
        step: &Step,
        evidence: Evidence,
    ) -> Evidence {
        match evidence.cause {
            Cause::UserDataUnsupported if *step == Step::FindMediaDrive => {
                refused("it needs a config drive, unless the agent is ironlease-agent", &evidence.detail)
            }
            Cause::AgentSilent if self.has_network_data() => evidence
                .and("It was given the node's network_data, so compare that with the switch's settings."),
            _ => evidence,
        }
    }

    /// Whether the agent that it boots is to find the node's `network_data` on a config drive.
    pub(in crate::decisions::node) fn agent_needs_config_drive(&self) -> bool {
        self.has_network_data() && self.netboot.as_ref().is_none_or(|netboot| netboot.network.is_none())
    }

    /// What its tenant's system is reached by, for a rescue. A config drive is the tenant's own, and may hold
    /// anything: one that gives its cards no address leaves the machine with its agent's.
    pub(in crate::decisions::node) fn rescue_network(&self, fleet: &Fleet, work: &Work) -> Option<Network> {
        let has_address = |link: &Link| !link.addresses.is_empty() || link.asks_ipv4 || link.asks_ipv6;
        let network =
            translate(&self.told_networks()).ok().filter(|network| !self.is_foreign(fleet, network));
        network.filter(|network| work.has_own_agent && network.links.iter().any(has_address))
    }
}

fn names_card(network: &Network, address: &str) -> bool {
    network.links.iter().any(|link| link.kind == LinkKind::Card && link.mac == address)
}

/// False only if it cannot. What DHCP or a router will say is not known.
fn leads_to(network: &Network, conductor: &str) -> bool {
    let reaches = |address: IpAddr| {
        network.links.iter().any(|link| {
            let mut known = link.addresses.iter().chain(link.routes.iter().map(|route| &route.to));
            known.any(|subnet| subnet.contains(&address))
                || if address.is_ipv4() { link.asks_ipv4 } else { link.asks_ipv6 }
        })
    };
    match Url::parse(conductor).ok().as_ref().and_then(Url::host) {
        _ if network.links.is_empty() || is_loopback(conductor) => true,
        Some(Host::Ipv4(address)) => reaches(address.into()),
        Some(Host::Ipv6(address)) => reaches(address.into()),
        Some(Host::Domain(_)) | None => {
            network.name_servers.iter().copied().any(reaches)
                || network.links.iter().any(|link| link.asks_ipv4 || link.asks_ipv6)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conductor_is_out_of_reach_only_if_nothing_can_lead_there() {
        for (settings, conductor, is_reached) in [
            ("ip=10.0.0.5/24", "10.0.0.1", true),
            ("ip=10.0.0.5/24", "10.0.1.1", false),
            ("ip=10.0.0.5/24,route=0.0.0.0/0@10.0.0.1", "10.0.1.1", true),
            ("ip=10.0.0.5/24,route=0.0.0.0/0@10.0.0.1", "[fd00::1]", false),
            ("ip=fd00::5/64", "[fd00::1]", true),
            ("ip=auto4", "10.0.1.1", true),
            ("ip=auto4", "[fd00::1]", false),
            ("ip=auto6", "conductor.example", true),
            ("ip=10.0.0.5/24", "conductor.example", false),
            ("ip=10.0.0.5/24,dns=10.0.1.2", "conductor.example", false),
            ("ip=10.0.0.5/24,dns=10.0.0.2", "conductor.example", true),
        ] {
            let network = format!("card=52:54:00:00:00:01,{settings}").parse().unwrap();
            assert_eq!(
                leads_to(&network, &format!("http://{conductor}:6385")),
                is_reached,
                "{settings} {conductor}"
            );
        }
    }
}

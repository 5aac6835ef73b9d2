//! An agent's calls. Any conductor takes them, and writes only what is news.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use ironlease_types::agent::Address;
use ironlease_types::names::{MAX_NAME_CHARS, check_length, normalize_mac};
use ironlease_types::{Id, ImageUrl, Refusal, RefusalKind, Sealed};

use crate::cache::Fleet;
use crate::decisions::node::BootOffer;
use crate::records::{Kind, Node, Port, Step, Tag};
use crate::transaction::Draft;

const MAX_CERTIFICATE_BYTES: usize = 16 << 10;

/// What an agent that has no token yet says about its machine.
pub struct Identity {
    pub node: Option<Id<Node>>,
    pub mac_addresses: Vec<String>,
}

/// Why a caller is taken for a machine's agent. Addresses and UUIDs are no reason: they are no secret.
pub enum Proof {
    None,
    /// It has this key from its kernel line.
    Key(Sealed),
    /// The boot with this secret is from an ISO that takes no kernel parameters, so its agent has nothing
    /// to show.
    UnpatchedIso(Sealed),
}

impl Proof {
    pub(crate) fn holds_for(&self, node: &Node) -> bool {
        match self {
            Self::None => node.has_keyless_agent(),
            Self::Key(key) => node.agent().is_some_and(|agent| agent.boot_key().matches(key.expose())),
            Self::UnpatchedIso(secret) => {
                node.netboot.as_ref().is_some_and(|netboot| netboot.secret == *secret)
            }
        }
    }
}

impl Identity {
    /// The nodes that have a port with one of its addresses, each with how many.
    fn owners<'a>(&self, fleet: &'a Fleet) -> Vec<(&'a Node, usize)> {
        let addresses: BTreeSet<_> =
            self.mac_addresses.iter().filter_map(|it| normalize_mac(it).ok()).collect();
        let mut counts = BTreeMap::<_, usize>::new();
        for port in addresses.iter().filter_map(|address| fleet.table::<Port>().with("address", address)) {
            *counts.entry(port.settings.node).or_default() += 1;
        }
        counts.into_iter().filter_map(|(id, count)| Some((fleet.get(id)?, count))).collect()
    }

    /// Machines can share an address, such as that of the link to their BMCs. So the node must be the one that fits
    /// best, and one that fits only in part is not taken while the caller may be from a node with no ports.
    fn node_by_addresses<'a>(&self, fleet: &'a Fleet) -> Option<&'a Node> {
        let fit = |&(node, count): &(&Node, usize)| (count, count == fleet.count(&Tag::PortOf(node.id)));
        let owners = self.owners(fleet);
        let best = owners.iter().map(fit).max()?;
        let [&(node, _)] = owners.iter().filter(|owner| fit(owner) == best).collect::<Vec<_>>()[..] else {
            return None;
        };
        let may_be_caller =
            |other: &Node| other.is_starting_agent() && fleet.count(&Tag::PortOf(other.id)) == 0;
        (best.1 || !at_work(fleet).any(may_be_caller)).then_some(node)
    }

    /// A key is of one boot, so it tells the node whatever the addresses are.
    fn node<'a>(&self, fleet: &'a Fleet, proof: &Proof) -> Option<&'a Node> {
        match (self.node, proof) {
            (Some(id), _) => fleet.get(id),
            (None, Proof::Key(_)) => {
                let owners = self.owners(fleet).into_iter().map(|(node, _)| node);
                owners.chain(at_work(fleet)).find(|node| proof.holds_for(node))
            }
            (None, Proof::None | Proof::UnpatchedIso(_)) => self.node_by_addresses(fleet),
        }
    }

    /// What its machine is starting an agent from, if that is virtual media.
    pub fn starting_medium(&self, fleet: &Fleet) -> Option<BootOffer> {
        let node = self.node(fleet, &Proof::None)?;
        node.boot_offer(fleet).filter(|_| node.boots_from_media() && node.is_starting_agent())
    }

    /// The refusal is the same whatever its reason, so that it tells a stranger nothing.
    pub(crate) fn awaited_node(
        &self,
        draft: &mut Draft,
        proof: &Proof,
        is_awaited: impl Fn(&Node) -> bool,
    ) -> Result<Node, Refusal> {
        let node = self
            .node(draft.fleet, proof)
            .and_then(|node| draft.get(node.id))
            .filter(|node| !node.is_observed() && is_awaited(node));
        node.ok_or_else(|| {
            Refusal::new(
                RefusalKind::NotFound,
                "No node with that UUID or those addresses awaits this agent.",
            )
        })
    }
}

fn at_work(fleet: &Fleet) -> impl Iterator<Item = &Node> {
    fleet.listed(&Tag::Pending(Kind::Node))
}

/// Until its machine is off, or has had the time to restart, whatever calls is from an earlier boot.
fn is_stale(node: &Node) -> bool {
    let precedes_boot = |step: &Step| matches!(step, Step::SetBootDevice { .. } | Step::Pause { .. });
    let mut steps = node.work.iter().flat_map(|work| &work.steps);
    // The start that applies a setting is not the agent's.
    let next = steps.find(|step| precedes_boot(step) || (step.traits().waits && **step != Step::AwaitJob));
    node.agent_address().is_none() && next.is_some_and(precedes_boot)
}

/// Returns the node, and its agent's token if the medium cannot carry that and nobody has had it yet.
pub fn look_up(
    draft: &mut Draft,
    identity: &Identity,
    proof: &Proof,
) -> Result<(Node, Option<Sealed>), Refusal> {
    let is_refuted = |node: &Node| !matches!(proof, Proof::None) && !proof.holds_for(node);
    let mut node = identity
        .awaited_node(draft, proof, |node| node.agent().is_some() && !is_stale(node) && !is_refuted(node))?;
    let needs_token = match proof {
        Proof::None | Proof::Key(_) => proof.holds_for(&node) && !node.boots_from_media(),
        Proof::UnpatchedIso(_) => true,
    };
    let Some(agent) = node.agent_mut().filter(|agent| needs_token && agent.address.is_none()) else {
        return Ok((node, None));
    };
    let token = (!mem::replace(&mut agent.token_is_out, true)).then(|| agent.token.clone());
    let servers = node.possible_servers(draft.fleet);
    // An agent cannot go on without the one answer that has its token. If that may be lost, so is this boot.
    match &mut node.work {
        Some(work) if token.is_some() => work.served_by = servers,
        Some(work) if !work.token_was_missed => (work.token_was_missed, work.owed_retry) = (true, true),
        _ if token.is_some() => {}
        _ => return Ok((node, None)),
    }
    draft.put(node.clone());
    Ok((node, token))
}

pub struct Heartbeat {
    pub token: Sealed,
    pub address: Address,
}

pub fn heartbeat(draft: &mut Draft, ident: &str, beat: &Heartbeat) -> Result<(), Refusal> {
    let address = &beat.address;
    address.url.parse::<ImageUrl>().map_err(|why| Refusal::invalid(format!("callback_url {why}.")))?;
    check_length("agent_version", address.version.as_deref(), MAX_NAME_CHARS)?;
    check_length("agent_verify_ca", address.certificate.as_deref(), MAX_CERTIFICATE_BYTES)?;
    let mut node = draft.require::<Node>(ident)?;
    let is_too_late = is_stale(&node);
    // As in Ironic, one that nothing waits for is let pass.
    let Some(agent) = node.agent_mut() else { return Ok(()) };
    if !agent.token.matches(beat.token.expose()) {
        return Err(Refusal::invalid("The agent token is not that of this node's current boot."));
    }
    match &agent.address {
        Some(known) if known.url == address.url => {}
        Some(_) => return Err(Refusal::invalid("The agent's callback_url cannot change while it runs.")),
        // A boot that is begun again keeps its token, and gets another certificate.
        None if is_too_late => {}
        None => {
            (agent.address, agent.token_is_out) = (Some(address.clone()), true);
            draft.put(node);
        }
    }
    Ok(())
}

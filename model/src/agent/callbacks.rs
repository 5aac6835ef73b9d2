//! An agent's calls. Any conductor takes them, and writes only what is news.

use super::Address;
use crate::image_url::ImageUrl;
use crate::names::{MAX_NAME_CHARS, check_length};
use crate::node::{Node, Step};
use crate::port::{Port, normalize_mac};
use crate::secret::Sealed;
use crate::{Draft, Id, Refusal, RefusalKind};

const MAX_CERTIFICATE_BYTES: usize = 16 << 10;

/// What an agent that has no token yet says about its machine.
pub struct Identity {
    pub node: Option<Id<Node>>,
    pub mac_addresses: Vec<String>,
}

impl Identity {
    /// The refusal is the same whatever its reason, so that it tells a stranger nothing.
    pub(crate) fn awaited_node(
        &self,
        draft: &mut Draft,
        is_awaited: impl Fn(&Node) -> bool,
    ) -> Result<Node, Refusal> {
        let ports = draft.fleet.table::<Port>();
        let owners = self
            .mac_addresses
            .iter()
            .filter_map(|address| ports.with("address", &normalize_mac(address).ok()?));
        let mut owners = owners.map(|port| port.settings.node);
        let by_ports = owners.next().filter(|&first| owners.all(|other| other == first));
        let node = self
            .node
            .or(by_ports)
            .and_then(|id| draft.get(id))
            .filter(|node| !node.observed && is_awaited(node));
        node.ok_or_else(|| {
            Refusal::new(RefusalKind::NotFound, "No node with that UUID or those addresses awaits an agent.")
        })
    }
}

/// Returns the node, and its agent's token if nobody has had that yet.
pub fn look_up(draft: &mut Draft, identity: &Identity) -> Result<(Node, Option<Sealed>), Refusal> {
    // Until its machine is off, or has had the time to restart, whatever calls is from an earlier boot.
    let is_stale = |node: &Node| {
        let precedes_boot = |step: &Step| matches!(step, Step::SetBootDevice { .. } | Step::Pause { .. });
        let mut steps = node.work.iter().flat_map(|work| &work.steps);
        let next = steps.find(|step| precedes_boot(step) || step.waits());
        node.agent_address().is_none() && next.is_some_and(precedes_boot)
    };
    let mut node = identity.awaited_node(draft, |node| node.agent().is_some() && !is_stale(node))?;
    let is_private = node.has_token_in_medium();
    let token = node.agent_mut().filter(|agent| !agent.token_is_out && !is_private).map(|agent| {
        agent.token_is_out = true;
        agent.token.clone()
    });
    if token.is_some() {
        draft.put(node.clone());
    }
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
    // As in Ironic, one that nothing waits for is let pass.
    let Some(agent) = node.agent_mut() else { return Ok(()) };
    if !agent.token.matches(beat.token.expose()) {
        return Err(Refusal::invalid("The agent token is not that of this node's current boot."));
    }
    match &agent.address {
        Some(known) if known.url == address.url => {}
        Some(_) => return Err(Refusal::invalid("The agent's callback_url cannot change while it runs.")),
        None => {
            (agent.address, agent.token_is_out) = (Some(address.clone()), true);
            draft.put(node);
        }
    }
    Ok(())
}

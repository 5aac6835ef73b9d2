//! Who is given what a node boots by iPXE.
//!
//! Firmware can show only its MAC address, which is no secret. So the files are offered only while a
//! machine that a conductor has powered on needs them, and only to the first address that asks and to
//! whoever has the key from the script that it was sent.

use std::net::IpAddr;
use std::time::Duration;

use ironlease_types::hardware::{Management, Power};
use ironlease_types::{Architecture, Id, Sealed, Timestamp, after};
use serde_json::json;

use super::ending::tidy_up;
use super::netboot::suit_agent_to;
use crate::records::{BootWindow, Goal, Node, Step, Work};
use crate::transaction::Draft;

/// A deploy can end at the power-on, and a large server then takes a quarter of an hour to reach iPXE.
const TENANT_WINDOW: Duration = Duration::from_mins(30);

/// Whoever asks for a machine's files.
#[derive(Clone)]
pub struct Requester {
    pub address: IpAddr,
    /// It knows itself by that address, so no proxy or NAT that others share stands between.
    pub is_direct: bool,
    /// From its script. A balancer may send each of a machine's requests from another address.
    pub key: Option<String>,
    /// As its iPXE says.
    pub architecture: Option<Architecture>,
}

impl BootWindow {
    /// It is new with each window of a tenant, and says nothing about the boot's `secret`.
    fn key(&self, secret: &Sealed) -> Sealed {
        secret.derive(format!("files until {}", json!(self.until)).as_bytes())
    }

    fn is_held_by(&self, requester: &Requester, secret: &Sealed) -> bool {
        self.taker == Some(requester.address)
            || requester.key.as_ref().is_some_and(|key| self.key(secret).matches(key))
    }
}

impl Node {
    pub(super) fn boots_tenant_by_ipxe(&self) -> bool {
        self.netboot.is_some() && self.agent().is_none() && !self.boots_from_media()
    }
}

/// Opens the window anew if the machine is about to start. To power on one that is on starts nothing.
pub(super) fn prepare(node: &mut Node, work: &Work, now: Timestamp) {
    let is_starting = match work.steps.front() {
        Some(Step::PowerOn) => {
            let restarts = node.settings.disable_power_off && !matches!(work.goal, Goal::Power(_));
            restarts || node.power != Some(Power::On)
        }
        Some(Step::Manage(Management::Restart)) => true,
        _ => false,
    };
    let is_tenants = node.boots_tenant_by_ipxe();
    let Some(netboot) = node.netboot.as_mut().filter(|_| is_starting) else { return };
    if is_tenants {
        netboot.window.get_or_insert_default().until = Some(after(now, TENANT_WINDOW));
    }
    if let Some(window) = &mut netboot.window {
        window.taker = None;
    }
}

/// The key for the URLs in the node's script, if `requester` may have its files. If it is the first, no
/// other address may without that key.
pub fn admit(draft: &mut Draft, id: Id<Node>, requester: &Requester) -> Option<Sealed> {
    let mut node = draft.get(id)?;
    let (is_starting, address) = (node.is_starting_agent(), Some(requester.address));
    let netboot = node.netboot.as_mut()?;
    let Some(window) = &mut netboot.window else { return Some(BootWindow::default().key(&netboot.secret)) };
    let is_open = match &netboot.agent {
        Some(agent) => is_starting && !agent.token_is_out,
        None => window.until > Some(draft.now),
    };
    let key = window.key(&netboot.secret);
    if is_open && window.taker.is_none() {
        // A later request may be another's, from behind the same balancer.
        window.machine = address.filter(|_| requester.is_direct && netboot.agent.is_none());
        window.taker = address;
        let servers = node.possible_servers(draft.fleet);
        let refusal =
            requester.architecture.and_then(|own| suit_agent_to(draft.policy, &mut node, own).err());
        let key = refusal.is_none().then_some(key);
        if let Some(mut work) = node.work.take() {
            work.served_by = servers;
            refusal.into_iter().for_each(|evidence| tidy_up(&node, &mut work, evidence));
            node.work = Some(work);
        }
        draft.put(node);
        return key;
    }
    (window.machine == address || (is_open && window.is_held_by(requester, &netboot.secret))).then_some(key)
}

/// Closes a tenant's window, now that `requester` has been sent the last of the files.
pub fn finish(draft: &mut Draft, id: Id<Node>, requester: &Requester) {
    let Some(mut node) = draft.get(id) else { return };
    let Some(netboot) = &mut node.netboot else { return };
    let window = netboot.window.as_mut().filter(|window| window.is_held_by(requester, &netboot.secret));
    let Some(was_open) = window.map(|window| window.until.take().is_some()) else { return };
    let was_served = node.work.as_mut().is_some_and(|work| !std::mem::take(&mut work.served_by).is_empty());
    if was_open || was_served {
        draft.put(node);
    }
}

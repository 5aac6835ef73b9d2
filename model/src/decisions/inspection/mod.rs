//! What a machine is found to consist of, and what follows from that for its node.

mod findings;
mod gpus;
mod order;
pub mod rules;

use ironlease_types::{Cause, Evidence, Id, Refusal, Sealed};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use self::findings::{add_ports, found_ports};
use crate::decisions::agent::{Identity, Proof};
use crate::decisions::node::inspected_by_agent;
use crate::records::{DecodeError, FoundPort, Node, Step, decode};
use crate::transaction::Draft;

/// Sealed, this fits one transaction beside the node and its first ports.
const MAX_BYTES: usize = 384 << 10;

/// What an inspection found. It is bulk, so it stays out of the replica. It goes with its node.
#[derive(Clone, Serialize, Deserialize)]
pub struct Inspected {
    /// In ironic-python-agent's form.
    pub inventory: Value,
    pub plugin_data: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inspector {
    Agent,
    Bmc,
}

impl Inspected {
    pub fn key(node: Id<Node>) -> String {
        format!("inventories/{node}")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        decode::<Sealed>(bytes)?.0.open().ok_or(DecodeError::Damaged(0))
    }

    pub(crate) fn discard(draft: &mut Draft, node: Id<Node>) {
        draft.put_bulk(Self::key(node), None);
    }

    /// Fills the node's properties, traits and ports, runs the rules, and compares it with its order. Returns the ports
    /// that are left to add.
    pub(crate) fn apply(
        mut self,
        draft: &mut Draft,
        node: &mut Node,
        by: Inspector,
    ) -> Result<Vec<FoundPort>, Evidence> {
        if let Some(error) = self.plugin_data["error"].as_str().filter(|error| !error.is_empty()) {
            return Err(Evidence::new(
                Cause::AgentStepFailed,
                format!("The agent could not inspect its machine: {error}"),
            ));
        }
        findings::fill_properties(node, &self)?;
        gpus::give_traits(node, &self, by);
        let compared = order::compare(draft, node, &self, by);
        // The ports of a machine that may not be the one ordered may be another node's.
        let is_doubted = by == Inspector::Bmc && node.intake.as_ref().is_some_and(|it| !it.doubts.is_empty());
        let left = if compared.is_ok() && !is_doubted {
            add_ports(draft, node, found_ports(&self.inventory))
        } else {
            Vec::new()
        };
        findings::list_interfaces(&mut self);
        rules::apply(draft, node, &self.inventory, &mut self.plugin_data)?;
        let sealed = Sealed::of(&self);
        if sealed.expose().len() > MAX_BYTES {
            let detail = format!("The inventory is larger than {MAX_BYTES} bytes; run fewer collectors.");
            return Err(Evidence::new(Cause::Unsupported, detail));
        }
        draft.put_bulk(Self::key(node.id), Some(sealed));
        compared.map(|()| left)
    }
}

/// An agent's report, which names its machine by its addresses unless `node` is given.
pub fn parse(node: Option<Id<Node>>, mut body: Map<String, Value>) -> Result<(Identity, Inspected), Refusal> {
    let inventory = body.remove("inventory").filter(Value::is_object);
    let inventory = inventory.ok_or_else(|| Refusal::invalid("The body needs an object named inventory."))?;
    // They are large, and may hold the agent's token.
    body.remove("logs");
    let mac_addresses = found_ports(&inventory).into_iter().map(|port| port.address).collect();
    Ok((Identity { node, mac_addresses }, Inspected { inventory, plugin_data: body.into() }))
}

pub fn receive(
    draft: &mut Draft,
    identity: &Identity,
    proof: &Proof,
    report: &Inspected,
) -> Result<Node, Refusal> {
    let is_awaited = |node: &Node| {
        node.work
            .as_ref()
            .is_some_and(|work| work.steps.front() == Some(&Step::AwaitInventory) && !work.is_aborted())
    };
    let node = identity.awaited_node(draft, proof, |node| is_awaited(node) && proof.holds_for(node))?;
    Ok(inspected_by_agent(draft, node, report.clone()))
}

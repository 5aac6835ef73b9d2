//! What a placement asks for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::names::{self, MAX_NAME_CHARS, MAX_RESOURCE_CLASS_CHARS, check_length, quoted};
use crate::node::Node;
use crate::{Fleet, Id, Policy, Refusal, Unknown};

/// For `candidate_nodes`, and again for `exclude_nodes`.
pub const MAX_LISTED_NODES: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Needs {
    pub resource_class: Option<String>,
    pub traits: BTreeSet<String>,
    /// Empty means any.
    pub candidate_nodes: Vec<Id<Node>>,
    pub exclude_nodes: Vec<Id<Node>>,
    /// Only nodes with this owner or lessee.
    pub owner: Option<String>,
    pub spread: Option<Spread>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// Keeps the instances of a group apart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spread {
    pub group: String,
    /// The node property that names the failure domain.
    pub over: String,
    /// Anti-affinity: fail rather than share a domain.
    pub strict: bool,
}

impl Spread {
    /// The request's field.
    pub fn field(&self) -> &'static str {
        if self.strict { "anti_affinity" } else { "spread" }
    }
}

/// An instance's place in a failure domain. It is a unique value, so two conductors cannot both
/// believe that they took the first place in one rack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub domain: String,
    pub number: usize,
}

impl Slot {
    pub(crate) const FIELD: &str = "slot";

    pub(crate) fn unique_value(&self, spread: &Spread) -> String {
        format!("{}/{}/{}/{}", spread.group, spread.over, self.number, self.domain)
    }
}

impl Needs {
    pub(crate) fn check(&self, policy: &Policy) -> Result<(), Refusal> {
        check_length("resource_class", self.resource_class.as_deref(), MAX_RESOURCE_CLASS_CHARS)?;
        check_length("owner", self.owner.as_deref(), MAX_NAME_CHARS)?;
        names::check_traits(&self.traits)?;
        let Some(spread) = &self.spread else { return Ok(()) };
        names::check_name("group", &spread.group)?;
        if policy.failure_domains.contains(&spread.over) {
            return Ok(());
        }
        Err(Refusal::invalid(format!(
            "'{}' is not a failure domain. Use one of {}, or add it to placement.failure_domains.",
            quoted(&spread.over),
            policy.failure_domains.join(", ")
        )))
    }
}

/// Turns the names and UUIDs of a request's `field` into ids, in order and without repeats. Unless
/// they `must_exist`, a UUID may be that of a node which has since been deleted.
pub fn resolve_nodes(
    fleet: &Fleet,
    field: &str,
    idents: &[String],
    must_exist: bool,
) -> Result<Vec<Id<Node>>, Refusal> {
    if idents.len() > MAX_LISTED_NODES {
        return Err(Refusal::invalid(format!(
            "{field} lists more than {MAX_LISTED_NODES} nodes. Use a trait instead."
        )));
    }
    let resolve = |ident: &String| match (fleet.table::<Node>().find(ident), ident.parse()) {
        (Some(node), _) => Ok(node.id),
        (None, Ok(uuid)) if !must_exist => Ok(Id::new(uuid)),
        (None, _) => {
            Err(Refusal::invalid(format!("{field} names the node {}, which does not exist.", quoted(ident))))
        }
    };
    Ok(idents.iter().map(resolve).collect::<Result<indexmap::IndexSet<_>, _>>()?.into_iter().collect())
}

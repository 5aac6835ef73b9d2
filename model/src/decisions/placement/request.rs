//! Checks what a placement asks for.

use ironlease_types::names::{
    MAX_NAME_CHARS, MAX_RESOURCE_CLASS_CHARS, check_length, check_name, check_traits, quoted,
};
use ironlease_types::{Id, Policy, Refusal};

use crate::cache::Fleet;
use crate::records::{Needs, Node};

/// For `candidate_nodes`, and again for `exclude_nodes`.
pub const MAX_LISTED_NODES: usize = 1000;

impl Needs {
    pub(crate) fn check(&self, policy: &Policy) -> Result<(), Refusal> {
        check_length("resource_class", self.resource_class.as_deref(), MAX_RESOURCE_CLASS_CHARS)?;
        check_length("owner", self.owner.as_deref(), MAX_NAME_CHARS)?;
        check_traits(&self.traits)?;
        let Some(spread) = &self.spread else { return Ok(()) };
        check_name("group", &spread.group)?;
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

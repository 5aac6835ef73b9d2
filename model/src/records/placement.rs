//! What a placement asks for, and Ironic's allocations.

use std::collections::BTreeSet;

use ironlease_types::{Hint, Id, Object, Timestamp, Unknown};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::{Kind, Node, Record, Summary, Tag};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Allocation {
    pub id: Id<Allocation>,
    pub name: Option<String>,
    pub needs: Needs,
    pub extra: Object,
    pub node: Option<Id<Node>>,
    /// Why no node was found.
    pub hint: Option<Hint>,
    pub created_at: Timestamp,
    pub updated_at: Option<Timestamp>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Allocation {
    fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    fn tags(&self) -> Vec<Tag> {
        (self.state() == AllocationState::Allocating)
            .then_some(Tag::Pending(Kind::Allocation))
            .into_iter()
            .collect()
    }

    fn summary(&self) -> Option<Summary<'_>> {
        Some(Summary::Allocation {
            uuid: self.id.uuid(),
            name: self.name(),
            state: self.state(),
            node: self.node,
        })
    }

    fn touch(&mut self, now: Timestamp) {
        self.updated_at = Some(now);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AllocationState {
    Allocating,
    Active,
    Error,
}

impl Allocation {
    pub fn state(&self) -> AllocationState {
        match (self.node, &self.hint) {
            (Some(_), _) => AllocationState::Active,
            (None, Some(_)) => AllocationState::Error,
            (None, None) => AllocationState::Allocating,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Needs {
    pub resource_class: Option<String>,
    /// It comes from a template's hidden parameter.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resource_class_is_hidden: bool,
    pub traits: BTreeSet<String>,
    /// Empty means any.
    pub candidate_nodes: Vec<Id<Node>>,
    pub exclude_nodes: Vec<Id<Node>>,
    /// Only nodes with this owner or lessee.
    pub owner: Option<String>,
    pub spread: Option<Spread>,
    /// Only nodes with this `zone` property, in lower case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub zone_is_hidden: bool,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Needs {
    pub(crate) const ZONE: &str = "zone";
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

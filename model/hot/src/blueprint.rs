//! What a compilation gives.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Expr, Kind, TemplateError};

/// A stack as it should be, with groups and nested templates flattened.
#[derive(Clone, PartialEq)]
pub struct Blueprint {
    pub description: String,
    /// The main template, parsed.
    pub template: Value,
    /// As Heat shows them: pseudo parameters included, hidden ones masked.
    pub parameters: BTreeMap<String, String>,
    /// The `Parameters` of Heat's `/validate`.
    pub parameter_schema: Value,
    /// The parameters that an update may not change, each with a digest of its value to compare.
    pub immutable: BTreeMap<String, String>,
    /// By path: `web`, `group/0`, `group/0/server`.
    pub resources: BTreeMap<String, Definition>,
    /// By the path of each resource group.
    pub removals: BTreeMap<String, Removals>,
    pub outputs: BTreeMap<String, Output>,
    pub lookups: Vec<Lookup>,
    pub warnings: Vec<String>,
    /// The first property that asks for what nothing would do. A request is refused for it, but a stack
    /// that already has it can still be shown, rolled back and deleted.
    pub without_effect: Option<TemplateError>,
}

impl fmt::Debug for Blueprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blueprint").field("resources", &self.resources.keys()).finish_non_exhaustive()
    }
}

/// The members that a group's `removal_policies` keep out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Removals {
    pub indexes: BTreeSet<i64>,
    /// In `removal_policies_mode: update`. In its default mode Heat adds the indexes to the earlier ones.
    pub replaces_earlier: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// As written, before the resource registry is applied.
    pub type_name: String,
    pub kind: Kind,
    /// An empty map for containers and external resources.
    pub properties: Expr,
    /// Includes every path that `properties` and `metadata` read.
    pub depends_on: BTreeSet<String>,
    pub external_id: Option<String>,
    pub deletion_policy: DeletionPolicy,
    pub metadata: Expr,
    /// The properties, and perhaps `external_id`, that may be made from a hidden parameter.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub hidden: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pacing: Option<Pacing>,
}

/// A group's `update_policy`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pacing {
    pub create: Option<Pace>,
    pub update: Option<Pace>,
    /// Their names, in their order.
    pub members: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    pub batch: usize,
    pub pause_secs: u32,
    /// `min_in_service` leaves no member to be rebuilt.
    pub keeps_all_in_service: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Retain,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub description: String,
    pub value: Expr,
}

/// Something that a custom constraint says must exist. It may hold a secret, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct Lookup {
    pub kind: LookupKind,
    pub value: String,
    /// Such as `parameters.image`.
    pub place: String,
    /// The value may come from a hidden parameter, so no message may quote it.
    pub hidden: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LookupKind {
    Keypair,
    Flavor,
    Image,
    Network,
    Subnet,
    Port,
}

//! The nodes, grouped by all that placement can tell apart. A request looks at each group once, so
//! its cost follows the variety of a fleet and not its size.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use serde_json::{Map, Value};

use crate::Id;
use crate::node::{Node, State};

/// Whether a node can be chosen now and, if not, the first reason why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    InMaintenance,
    CoolingOff,
    InUse,
    NotAvailable,
    FreeWithPowerUnknown,
    Free,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Profile {
    pub standing: Standing,
    /// One for each of the pool's failure domains.
    pub domains: Vec<Option<String>>,
    pub resource_class: Option<String>,
    pub traits: BTreeSet<String>,
    pub owner: Option<String>,
    pub lessee: Option<String>,
    pub conductor_group: String,
}

#[derive(Default)]
pub(crate) struct Pool {
    pub(super) failure_domains: Vec<String>,
    pub(super) groups: BTreeMap<Profile, IndexSet<Id<Node>>>,
}

impl Pool {
    pub(crate) fn new(failure_domains: Vec<String>) -> Self {
        Self { failure_domains, groups: BTreeMap::new() }
    }

    pub(crate) fn replace(&mut self, old: Option<&Node>, new: Option<&Node>) {
        let [old, new] = [old, new].map(|node| node.map(|node| (self.profile(node), node.id)));
        if old == new {
            return;
        }
        if let Some((profile, id)) = old
            && self.groups.get_mut(&profile).is_some_and(|ids| ids.swap_remove(&id) && ids.is_empty())
        {
            self.groups.remove(&profile);
        }
        if let Some((profile, id)) = new {
            self.groups.entry(profile).or_default().insert(id);
        }
    }

    pub(super) fn profile(&self, node: &Node) -> Profile {
        let settings = &node.settings;
        let names_a_domain = self.failure_domains.iter().any(|key| settings.properties.text().contains(key));
        let properties = if names_a_domain { settings.properties.to_map() } else { Map::new() };
        let domain = |key: &String| match properties.get(key)? {
            Value::String(text) => {
                Some(text.trim().to_lowercase()).filter(|text| (1..=255).contains(&text.len()))
            }
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        };
        Profile {
            standing: standing(node),
            domains: self.failure_domains.iter().map(domain).collect(),
            resource_class: settings.resource_class.clone(),
            traits: settings.traits.clone(),
            owner: settings.owner.clone(),
            lessee: settings.lessee.clone(),
            conductor_group: settings.conductor_group.clone(),
        }
    }
}

fn standing(node: &Node) -> Standing {
    if node.in_maintenance() {
        Standing::InMaintenance
    } else if node.cooling.is_some() {
        Standing::CoolingOff
    } else if node.is_claimed() {
        Standing::InUse
    } else if node.state != State::Available || node.work.is_some() {
        Standing::NotAvailable
    } else if node.power.is_none() {
        Standing::FreeWithPowerUnknown
    } else {
        Standing::Free
    }
}

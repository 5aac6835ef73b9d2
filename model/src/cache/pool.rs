//! The nodes, grouped by what requests filter on. A request looks at each group once, so its cost
//! follows the variety of a fleet and not its size. Failure domains would multiply that variety by
//! thousands, so they are columns of small numbers within a group, which only a spread has to read.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use ironlease_types::hardware::BootMode;
use ironlease_types::{Architecture, Id, Object, State};
use serde::Deserialize;
use serde_json::Value;

use super::Fleet;
use crate::records::{Node, as_word, capabilities};

/// Whether a node can be chosen now and, if not, the first reason why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    InMaintenance,
    CoolingOff,
    InUse,
    NotAvailable,
    Observed,
    FreeWithPowerUnknown,
    Free,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Profile {
    pub standing: Standing,
    pub resource_class: Option<String>,
    pub traits: BTreeSet<String>,
    pub owner: Option<String>,
    pub lessee: Option<String>,
    pub conductor_group: String,
    pub hardware: Hardware,
}

/// What an image may depend on. Each is unset if it is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hardware {
    pub architecture: Option<Architecture>,
    pub boot_mode: Option<BootMode>,
    pub needs_signatures: bool,
    /// Ironic's `local_gb`, which leaves one GiB of the root disk out.
    pub disk_gib: Option<u64>,
}

impl Hardware {
    pub(crate) fn of(node: &Node) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Stated {
            cpu_arch: Value,
            local_gb: Value,
            capabilities: Value,
        }
        if !node.settings.driver.has_machine {
            return Self::default();
        }
        let stated: Stated = serde_json::from_str(node.settings.properties.text()).unwrap_or_default();
        let usual_mode = capabilities(Some(&stated.capabilities))
            .and_then(|it| as_word(it.get("boot_mode")?).parse().ok());
        Self {
            architecture: stated.cpu_arch.as_str().and_then(|name| name.trim().parse().ok()),
            boot_mode: usual_mode.or(node.boot_mode),
            needs_signatures: node.needs_signatures(),
            disk_gib: as_word(&stated.local_gb).parse().ok().filter(|gib| *gib > 0),
        }
    }
}

/// The place of a domain's name in the pool's list of them.
pub(crate) type Domain = u32;

#[derive(Default)]
pub(crate) struct Bucket {
    pub ids: IndexSet<Id<Node>>,
    /// One column for each of the pool's failure domains, in the order of `ids`.
    pub domains: Vec<Vec<Option<Domain>>>,
}

#[derive(Default)]
pub(crate) struct Pool {
    pub(crate) failure_domains: Vec<String>,
    /// Every rack, row and so on that a node has been in.
    pub(crate) domain_names: IndexSet<String>,
    pub(crate) groups: BTreeMap<Profile, Bucket>,
}

impl Pool {
    pub(crate) fn new(failure_domains: Vec<String>) -> Self {
        Self { failure_domains, ..Self::default() }
    }

    pub(crate) fn replace(&mut self, old: Option<&Node>, new: Option<&Node>) {
        let [old, new] =
            [old, new].map(|node| node.map(|node| (Profile::of(node), node.id, &node.settings.properties)));
        if old == new {
            return;
        }
        if let Some((profile, id, _)) = old
            && let Some(group) = self.groups.get_mut(&profile)
            && let Some((index, _)) = group.ids.swap_remove_full(&id)
        {
            group.domains.iter_mut().for_each(|column| _ = column.swap_remove(index));
            if group.ids.is_empty() {
                self.groups.remove(&profile);
            }
        }
        if let Some((profile, id, properties)) = new {
            let domains = self.domains(properties);
            let group = self.groups.entry(profile).or_default();
            group.domains.resize_with(domains.len(), Vec::new);
            if group.ids.insert(id) {
                group.domains.iter_mut().zip(domains).for_each(|(column, domain)| column.push(domain));
            }
        }
    }

    fn domains(&mut self, properties: &Object) -> Vec<Option<Domain>> {
        let names = self.domain_names_in(properties).into_iter();
        names.map(|name| self.domain_names.insert_full(name?).0.try_into().ok()).collect()
    }

    /// One for each of the failure domains.
    pub(crate) fn domain_names_in(&self, properties: &Object) -> Vec<Option<String>> {
        let names_a_domain = self.failure_domains.iter().any(|key| properties.text().contains(key));
        let properties = if names_a_domain { properties.to_map() } else { serde_json::Map::new() };
        let name = |key: &String| match properties.get(key)? {
            Value::String(text) => {
                Some(text.trim().to_lowercase()).filter(|text| (1..=255).contains(&text.len()))
            }
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        };
        self.failure_domains.iter().map(name).collect()
    }

    pub(crate) fn column_of(&self, key: &str) -> Option<usize> {
        self.failure_domains.iter().position(|own| own == key)
    }

    pub(crate) fn domain(&self, name: &str) -> Option<Domain> {
        self.domain_names.get_index_of(name)?.try_into().ok()
    }

    /// Each node's rack, or whatever else `key` names.
    pub(crate) fn domains_by(&self, key: &str) -> impl Iterator<Item = Domain> {
        let columns = self.column_of(key).into_iter();
        columns
            .flat_map(|column| self.groups.values().flat_map(move |group| &group.domains[column]))
            .flatten()
            .copied()
    }

    /// The nodes of a conductor group that are in one failure domain, which is given by its place and name.
    pub(crate) fn nodes_in(&self, conductor_group: &str, column: usize, name: &str) -> Vec<Id<Node>> {
        let wanted = self.domain(name);
        let groups = self.groups.iter().filter(|(profile, _)| profile.conductor_group == conductor_group);
        let placed = groups.flat_map(|(_, group)| group.ids.iter().zip(&group.domains[column]));
        placed.filter(|(_, domain)| domain.is_some() && **domain == wanted).map(|(id, _)| *id).collect()
    }
}

impl Profile {
    /// As far as its class and its traits tell.
    pub(crate) fn has_gpu(&self) -> bool {
        self.resource_class.iter().chain(&self.traits).any(|name| names_gpu(name))
    }

    pub(crate) fn of(node: &Node) -> Self {
        let settings = &node.settings;
        Self {
            standing: standing(node),
            resource_class: settings.resource_class.clone(),
            traits: settings.traits.clone(),
            owner: settings.owner.clone(),
            lessee: settings.lessee.clone(),
            conductor_group: settings.conductor_group.clone(),
            hardware: Hardware::of(node),
        }
    }
}

impl Fleet {
    /// A node's rack and the like, by the property's name.
    pub fn failure_domains_of(&self, node: &Node) -> BTreeMap<String, String> {
        let named =
            self.pool.failure_domains.iter().zip(self.pool.domain_names_in(&node.settings.properties));
        named.filter_map(|(key, name)| Some((key.clone(), name?))).collect()
    }

    pub(crate) fn has_resource_class(&self, class: &str) -> bool {
        self.pool.groups.keys().any(|profile| profile.resource_class.as_deref() == Some(class))
    }
}

pub(crate) fn names_gpu(name: &str) -> bool {
    name.as_bytes().windows(3).any(|part| part.eq_ignore_ascii_case(b"gpu"))
}

fn standing(node: &Node) -> Standing {
    if node.in_maintenance() {
        Standing::InMaintenance
    } else if node.cooling.is_some() {
        Standing::CoolingOff
    } else if node.is_claimed() {
        Standing::InUse
    } else if node.state != State::Available || !node.takes_requests() {
        Standing::NotAvailable
    } else if node.is_observed() {
        Standing::Observed
    } else if node.power.is_none() {
        Standing::FreeWithPowerUnknown
    } else {
        Standing::Free
    }
}

impl Node {
    /// Whether an instance could have it now.
    pub fn is_free(&self) -> bool {
        matches!(standing(self), Standing::Free | Standing::FreeWithPowerUnknown)
    }
}

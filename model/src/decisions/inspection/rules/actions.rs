//! A rule's actions. They work on JSON copies, which become records again when every rule has run.

use std::collections::BTreeMap;

use ironlease_types::hardware::Interface;
use ironlease_types::names::{normalize_mac, quoted};
use ironlease_types::{Id, Object, Refusal};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use strum::IntoEnumIterator;

use super::operation::{Args, Bound, Operation, Signature};
use super::text::{Budget, Scope, python_text};
use crate::cache::Fleet;
use crate::decisions::port;
use crate::records::{Node, NodeSettings, Port, PortSettings, Tag};
use crate::transaction::Draft;

/// They share the inspection's transaction.
const MAX_CHANGED_PORTS: usize = 4;
const MAX_LOG_LINES: usize = 20;
const MAX_LOG_LINE_CHARS: usize = 500;
const MAX_PATH_PARTS: usize = 16;

#[rustfmt::skip]
const SIGNATURES: &[Signature] = &[
    ("fail",                  &["msg"],                      &[],         &[]),
    ("log",                   &["msg"],                      &["level"],  &["msg"]),
    ("set-attribute",         &["path", "value"],            &[],         &["value"]),
    ("extend-attribute",      &["path", "value"],            &["unique"], &["value"]),
    ("del-attribute",         &["path"],                     &[],         &[]),
    ("set-capability",        &["name", "value"],            &[],         &["value"]),
    ("unset-capability",      &["name"],                     &[],         &[]),
    ("add-trait",             &["name"],                     &[],         &[]),
    ("remove-trait",          &["name"],                     &[],         &[]),
    ("set-plugin-data",       &["path", "value"],            &[],         &["value"]),
    ("extend-plugin-data",    &["path", "value"],            &["unique"], &["value"]),
    ("unset-plugin-data",     &["path"],                     &[],         &[]),
    ("set-port-attribute",    &["port_id", "path", "value"], &[],         &["value"]),
    ("extend-port-attribute", &["port_id", "path", "value"], &["unique"], &["value"]),
    ("del-port-attribute",    &["port_id", "path"],          &[],         &[]),
];

/// What rules may change, beside a node's interfaces. Stored settings have them under Ironic's names.
const NODE_FIELDS: [&str; 14] = [
    "name",
    "driver",
    "driver_info",
    "instance_info",
    "properties",
    "extra",
    "resource_class",
    "shard",
    "owner",
    "lessee",
    "description",
    "automated_clean",
    "disable_power_off",
    "network_data",
];
const PORT_FIELDS: [&str; 9] = [
    "name",
    "description",
    "vendor",
    "category",
    "physical_network",
    "pxe_enabled",
    "local_link_connection",
    "is_smartnic",
    "extra",
];

pub fn check(action: &mut Operation) -> Result<(), String> {
    if action.op == "api-call" {
        return Err("api-call is not supported. Have a webhook receive the node's events.".into());
    }
    action.multiple = None;
    Bound::new(SIGNATURES, &action.op, &action.args).map(drop)
}

/// What rules read and change.
pub struct Subject<'a> {
    /// A rule has run its `fail` action.
    pub is_rejected: bool,
    fleet: &'a Fleet,
    id: Id<Node>,
    /// With its secrets masked.
    node: Value,
    ports: BTreeMap<Id<Port>, Value>,
    inventory: &'a Value,
    pub plugin_data: Value,
    pub log: Vec<String>,
}

impl<'a> Subject<'a> {
    pub fn new(fleet: &'a Fleet, node: &Node, inventory: &'a Value, plugin_data: Value) -> Self {
        let (settings, mut view) = (&node.settings, json!(node.settings));
        view["uuid"] = json!(node.id);
        view["provision_state"] = json!(node.state);
        view["driver_info"] = json!(settings.driver_info.shown());
        view["instance_info"] = json!(settings.instance_info.shown());
        for interface in Interface::iter() {
            view[format!("{interface}_interface")] = settings.implementation(interface).into();
        }
        Self {
            is_rejected: false,
            fleet,
            id: node.id,
            node: view,
            ports: BTreeMap::new(),
            inventory,
            plugin_data,
            log: Vec::new(),
        }
    }

    pub fn scope<'s>(&'s self, budget: &'s Budget) -> Scope<'s> {
        let Self { node, inventory, plugin_data, .. } = self;
        Scope { node, inventory, plugin_data, item: None, absent_is_null: false, budget }
    }

    pub fn perform(&mut self, action: &Operation, budget: &Budget) -> Result<(), String> {
        let bound = Bound::new(SIGNATURES, &action.op, &action.args)?;
        action.items().into_iter().try_for_each(|item| {
            let args = bound.filled(&self.scope(budget), item)?;
            self.perform_once(&action.op, &args, budget)
        })
    }

    fn perform_once(&mut self, op: &str, args: &Args, budget: &Budget) -> Result<(), String> {
        let text = |name| args.get(name).map(python_text).unwrap_or_default();
        match op {
            "fail" => {
                self.is_rejected = true;
                return Err(text("msg"));
            }
            "log" if self.log.len() >= MAX_LOG_LINES => {}
            "log" => self.log.push(text("msg").chars().take(MAX_LOG_LINE_CHARS).collect()),
            "add-trait" | "remove-trait" => {
                let (traits, name) = (list(&mut self.node["traits"], budget)?, text("name"));
                traits.retain(|other| *other != name);
                traits.extend((op == "add-trait").then(|| name.into()));
            }
            "set-capability" | "unset-capability" => {
                let (slot, name) = (slot(&mut self.node, &["properties", "capabilities"])?, text("name"));
                let (old, new) = (slot.as_str().unwrap_or_default(), format!("{name}:{}", text("value")));
                budget.spend(old.len())?;
                let others =
                    old.split(',').filter(|pair| !pair.is_empty() && pair.split(':').next() != Some(&name));
                *slot = Vec::from_iter((op == "set-capability").then_some(&*new).into_iter().chain(others))
                    .join(",")
                    .into();
            }
            _ => self.edit(op, args, budget)?,
        }
        Ok(())
    }

    /// Sets, extends or deletes what is at a path.
    fn edit(&mut self, op: &str, args: &Args, budget: &Budget) -> Result<(), String> {
        let arg = |name| args.get(name).unwrap_or(&Value::Null);
        let path = python_text(arg("path"));
        let parts: Vec<_> =
            path.trim_matches('/').split(if path.contains('/') { '/' } else { '.' }).collect();
        let Some((last, parents)) = parts.split_last().filter(|_| parts.len() <= MAX_PATH_PARTS) else {
            return Err(format!("A path has at most {MAX_PATH_PARTS} parts."));
        };
        let is_interface =
            parts[0].strip_suffix("_interface").is_some_and(|name| name.parse::<Interface>().is_ok());
        let (verb, object) = op.split_once('-').unwrap_or_default();
        let root = match object {
            "plugin-data" => &mut self.plugin_data,
            "attribute" if is_interface || NODE_FIELDS.contains(&parts[0]) => &mut self.node,
            "port-attribute" if PORT_FIELDS.contains(&parts[0]) => self.port(&python_text(arg("port_id")))?,
            _ => return Err(format!("A rule cannot change '{}'.", quoted(parts[0]))),
        };
        match verb {
            "set" => *slot(root, &parts)? = arg("value").clone(),
            "extend" => {
                let items = list(slot(root, &parts)?, budget)?;
                if *arg("unique") != true || !items.contains(arg("value")) {
                    items.push(arg("value").clone());
                }
            }
            _ => {
                let parent = parents.iter().try_fold(root, |value, key| value.get_mut(key));
                let removed = parent.and_then(Value::as_object_mut).and_then(|map| map.remove(*last));
                if removed.is_none() && verb == "del" {
                    return Err(format!("Nothing is at {}.", quoted(&path)));
                }
            }
        }
        Ok(())
    }

    /// By UUID or MAC address, of those that the node had before this inspection.
    fn port(&mut self, ident: &str) -> Result<&mut Value, String> {
        let (fleet, address) = (self.fleet, normalize_mac(ident).ok());
        let mut ports = fleet.listed::<Port>(&Tag::PortOf(self.id));
        let port = ports
            .find(|port| {
                uuid::Uuid::try_parse(ident) == Ok(port.id.uuid())
                    || Some(&port.settings.address) == address.as_ref()
            })
            .ok_or_else(|| format!("The node has no port {}.", quoted(ident)))?;
        if self.ports.len() >= MAX_CHANGED_PORTS && !self.ports.contains_key(&port.id) {
            return Err(format!("Rules change at most {MAX_CHANGED_PORTS} ports of a node."));
        }
        Ok(self.ports.entry(port.id).or_insert_with(|| json!(port.settings)))
    }

    /// Writes the ports, and returns the node's new settings.
    pub fn save(&self, draft: &mut Draft, node: &Node) -> Result<NodeSettings, Refusal> {
        for (&id, view) in &self.ports {
            let (Some(port), Some(before)) = (draft.get(id), self.fleet.get(id)) else { continue };
            // The inspection may have changed it too.
            let (before, mut merged) = (json!(before.settings), json!(port.settings));
            for field in PORT_FIELDS.into_iter().filter(|&field| view[field] != before[field]) {
                merged[field] = view[field].clone();
            }
            let settings: PortSettings = parse(merged, &["extra", "local_link_connection"])?;
            port::update(draft, port, settings)?;
        }

        let (old, mut stored) = (&node.settings, json!(node.settings));
        for field in NODE_FIELDS.into_iter().chain(["traits"]) {
            stored[field] = self.node[field].clone();
        }
        for (field, guarded) in [("driver_info", &old.driver_info), ("instance_info", &old.instance_info)] {
            stored[field] = json!(guarded.edited(field, object(field, &self.node[field])?)?);
        }
        let mut new: NodeSettings = parse(stored, &["properties", "extra", "network_data"])?;
        new.interfaces.retain(|interface, name| {
            interface.offered(new.driver).contains(&name.as_str())
                || (*interface == Interface::Network && old.uses_fabric())
        });
        for interface in Interface::iter() {
            match self.node[format!("{interface}_interface")].as_str() {
                Some(name) if name == old.implementation(interface) => {}
                Some(name) => _ = new.interfaces.insert(interface, name.to_owned()),
                None => _ = new.interfaces.remove(&interface),
            }
        }
        let namesake = new.name.as_deref().and_then(|name| self.fleet.table::<Node>().with("name", name));
        match namesake.filter(|other| other.id != node.id) {
            Some(other) => Err(Refusal::conflict(format!("Another node has the name {}.", other.label()))),
            None => new.checked(draft.policy),
        }
    }
}

/// The place at a path, made if need be.
fn slot<'v>(root: &'v mut Value, path: &[&str]) -> Result<&'v mut Value, String> {
    path.iter().try_fold(root, |value, &key| {
        if value.is_null() {
            *value = Map::new().into();
        }
        let map = value
            .as_object_mut()
            .ok_or_else(|| format!("What should hold '{}' is no object.", quoted(key)))?;
        Ok(map.entry(key).or_insert(Value::Null))
    })
}

/// The list in a slot, which is about to be searched.
fn list<'v>(slot: &'v mut Value, budget: &Budget) -> Result<&'v mut Vec<Value>, String> {
    if slot.is_null() {
        *slot = Value::Array(Vec::new());
    }
    let items = slot.as_array_mut().ok_or("Only a list can be extended.")?;
    budget.spend(items.len() * 16).map(|()| items)
}

fn object(field: &str, value: &Value) -> Result<Map<String, Value>, Refusal> {
    let map = if value.is_null() { Some(Map::new()) } else { value.as_object().cloned() };
    map.ok_or_else(|| Refusal::invalid(format!("{field} must be an object.")))
}

/// Settings from their stored form, in which `objects` are still to be checked.
fn parse<T: DeserializeOwned>(mut stored: Value, objects: &[&str]) -> Result<T, Refusal> {
    for &field in objects {
        stored[field] = json!(Object::new(field, &object(field, &stored[field])?)?);
    }
    if let Some(map) = stored.as_object_mut() {
        map.retain(|_, value| !value.is_null());
    }
    // The parser's own message could quote a secret.
    serde_json::from_str(&stored.to_string())
        .map_err(|_| Refusal::invalid("A field has a value of the wrong type."))
}

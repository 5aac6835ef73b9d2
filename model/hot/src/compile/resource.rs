//! Turns one resource into definitions.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::handle::Handle;
use super::{Compiler, settled};
use crate::error::{Result, TemplateError, Under, refuse};
use crate::expr::Node;
use crate::kind::unsupported_type;
use crate::limits::{DEFINITION_BYTES, RESOURCES};
use crate::properties::check::Checker;
use crate::source::missing_file;
use crate::template::is_file_name;
use crate::{Definition, DeletionPolicy, Expr, Kind};

const MAY_BE_EXTERNAL: [Kind; 7] =
    [Kind::Server, Kind::Port, Kind::Net, Kind::Subnet, Kind::KeyPair, Kind::SecurityGroup, Kind::None];

pub struct Resource {
    pub type_name: String,
    pub properties: Node,
    pub metadata: Node,
    pub external_id: Option<String>,
    pub update_policy: Node,
}

/// Where a resource goes, with what it passes on to its members.
#[derive(Clone, Default)]
pub struct Placement {
    pub path: String,
    pub depends_on: BTreeSet<String>,
    pub deletion_policy: DeletionPolicy,
}

impl Placement {
    pub fn child_path(&self, name: &str) -> String {
        if self.path.is_empty() { name.to_owned() } else { format!("{}/{name}", self.path) }
    }

    pub fn child(&self, name: &str) -> Self {
        Self { path: self.child_path(name), ..self.clone() }
    }
}

pub enum Implementation {
    BuiltIn(Kind),
    /// A key of `files`.
    Template(String),
}

pub fn too_many<T>() -> Result<T> {
    refuse!(
        "the stack exceeds the limit of {RESOURCES} resources, counting groups and their members; split it up"
    )
}

impl Compiler<'_> {
    pub(super) fn expand(&mut self, resource: Resource, placement: &Placement) -> Result<Handle> {
        self.resource_count += 1;
        if self.resource_count > RESOURCES {
            return too_many();
        }
        let Resource { type_name, properties, metadata, external_id, update_policy } = resource;
        let implementation = self.implementation(&type_name).under("type")?;
        let kind = if let Implementation::BuiltIn(kind) = implementation { kind } else { Kind::Container };
        if external_id.is_some() && !MAY_BE_EXTERNAL.contains(&kind) {
            return refuse!("nothing of this type exists outside a stack; remove this").under("external_id");
        }
        let metadata = as_map(metadata).under("metadata")?;
        let properties = as_map(properties).under("properties")?;
        if properties.is_opaque() && kind != Kind::None {
            settled(&properties, "the set of properties").under("properties")?;
            return Ok(Handle::Unknown);
        }
        let empty = || Node::Value(json!({}));
        let (handle, properties) = match implementation {
            Implementation::Template(file) => {
                (self.expand_template(&file, properties, &metadata, placement)?, empty())
            }
            Implementation::BuiltIn(Kind::Container) => {
                (self.expand_group(properties, placement).under("properties")?, empty())
            }
            Implementation::BuiltIn(kind) => {
                let checked = self.check(kind, &properties, external_id.is_some()).under("properties")?;
                self.check_security_groups(kind, &checked, &properties)?;
                let is_unused = external_id.is_some() || kind == Kind::None;
                if !is_unused {
                    self.note_idle_flag(kind, &properties, &placement.path)?;
                }
                (Handle::Leaf(placement.path.clone(), kind), if is_unused { empty() } else { properties })
            }
        };

        let mut depends_on = placement.depends_on.clone();
        depends_on
            .extend(properties.references().into_iter().chain(metadata.references()).map(str::to_owned));
        match &handle {
            Handle::Group { members, .. } => {
                depends_on.extend(members.iter().map(|(name, _)| placement.child_path(name)))
            }
            Handle::Nested { resources, .. } => {
                depends_on.extend(resources.keys().map(|name| placement.child_path(name)))
            }
            _ => {}
        }
        let mut hidden = self.hidden_among(&properties);
        if external_id.as_ref().is_some_and(|id| self.discretion.is_secret(id)) {
            hidden.insert("external_id".to_owned());
        }

        let definition = Definition {
            type_name,
            kind,
            properties: Expr(properties),
            depends_on,
            external_id,
            deletion_policy: placement.deletion_policy,
            metadata: Expr(metadata),
            hidden,
            pacing: self.pacing(update_policy, &handle).under("update_policy")?,
        };
        self.budget.spend(check_size(&definition)?)?;
        self.resources.insert(placement.path.clone(), definition);
        Ok(handle)
    }

    pub(super) fn implementation(&self, type_name: &str) -> Result<Implementation> {
        let name =
            self.environment.resolve(type_name, |file| self.enclosing.iter().any(|outer| outer == file))?;
        self.budget.spend(name.len())?;
        if let Some(kind) = Kind::of(&name) {
            return Ok(Implementation::BuiltIn(kind));
        }
        let quoted = if self.discretion.may_quote(type_name) { &name } else { crate::error::MASK };
        match self.source.file(&name, self.enclosing.last().map(String::as_str)) {
            Some((file, _)) => Ok(Implementation::Template(file.clone())),
            None if is_file_name(&name) => missing_file(quoted),
            None => Err(unsupported_type(quoted)),
        }
    }

    pub(super) fn check(&self, kind: Kind, properties: &Node, external: bool) -> Result<Value> {
        Checker { may_quote: &|key| self.discretion.may_quote(key), external }
            .properties(kind, properties.clone())
    }

    /// The names of the properties that hold a secret, or read one from another resource.
    fn hidden_among(&self, properties: &Node) -> BTreeSet<String> {
        let has_secret = |path: &str| {
            self.resources.get(path).is_some_and(|other| match other.kind {
                Kind::Server => other.hidden.contains("name") || other.hidden.contains("tags"),
                _ => !other.hidden.is_empty(),
            })
        };
        let is_hidden =
            |node: &Node| node.references().into_iter().any(has_secret) || self.discretion.holds_secret(node);
        let entries = properties.clone().into_entries().into_iter().flatten();
        entries.filter(|(_, node)| is_hidden(node)).map(|(name, _)| name).collect()
    }
}

fn as_map(node: Node) -> Result<Node> {
    node.check_depth()?;
    match node {
        Node::Value(Value::Null) => Ok(Node::Value(json!({}))),
        node if node.is_map() || node.is_opaque() => Ok(node),
        _ => refuse!("this must be a map; write `key: value` lines and check their indentation"),
    }
}

pub fn check_size(definition: &Definition) -> Result<usize> {
    let bytes = serde_json::to_vec(definition).map_err(|error| TemplateError::new(error.to_string()))?.len();
    if bytes > DEFINITION_BYTES {
        return refuse!(
            "the resource exceeds the limit of {} KiB; have its machine download large data",
            DEFINITION_BYTES >> 10
        );
    }
    Ok(bytes)
}

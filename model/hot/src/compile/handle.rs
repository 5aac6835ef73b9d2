//! What `get_resource` and `get_attr` mean for each sort of resource.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Compiler, settled};
use crate::error::{Result, refuse, unknown};
use crate::expr::Node;
use crate::limits::NODE_WEIGHT;
use crate::{Kind, python};

pub enum Handle {
    /// Not expanded yet; references to it serve only to find the order.
    Pending(String),
    /// Its shape awaits a parameter under inspection.
    Unknown,
    Leaf(String, Kind),
    Group {
        path: String,
        members: Vec<(String, Handle)>,
        removed: Vec<String>,
    },
    Nested {
        path: String,
        resources: BTreeMap<String, Handle>,
        outputs: BTreeMap<String, Node>,
    },
}

impl Handle {
    pub fn reference(&self, compiler: &Compiler) -> Result<Node> {
        let node = match self {
            Self::Unknown => Node::unset(),
            Self::Leaf(path, Kind::CloudConfig | Kind::SoftwareConfig | Kind::MultipartMime) => {
                Node::Attribute(path.clone(), "config".to_owned())
            }
            Self::Leaf(path, Kind::RandomString) => Node::Attribute(path.clone(), "value".to_owned()),
            Self::Nested { path, outputs, .. } => {
                outputs.get("OS::stack_id").cloned().unwrap_or_else(|| Node::Id(path.clone()))
            }
            Self::Pending(path) | Self::Leaf(path, _) | Self::Group { path, .. } => Node::Id(path.clone()),
        };
        compiler.budget.spend(node.weight())?;
        Ok(node)
    }

    /// `keys` is an attribute's name and a path into its value; without any, all attributes.
    pub fn attribute(&self, keys: &[Node], compiler: &Compiler) -> Result<Node> {
        let Some((name, rest)) = keys.split_first() else { return self.all_attributes(compiler) };
        match settled(name, "the attribute's name")? {
            Some(name) => self.named_attribute(&python::text(name), rest, compiler),
            None => Ok(Node::unset()),
        }
    }

    fn all_attributes(&self, compiler: &Compiler) -> Result<Node> {
        let names: Vec<&str> = match self {
            Self::Pending(_) | Self::Unknown => return self.reference(compiler),
            Self::Leaf(_, kind) => kind.attributes().iter().copied().filter(|name| *name != "show").collect(),
            Self::Group { .. } => vec!["refs", "refs_map", "removed_rsrc_list"],
            Self::Nested { outputs, .. } => outputs.keys().map(String::as_str).collect(),
        };
        let entries =
            names.into_iter().map(|name| Ok((name.to_owned(), self.named_attribute(name, &[], compiler)?)));
        entries.collect::<Result<_>>().map(Node::map)
    }

    fn named_attribute(&self, name: &str, rest: &[Node], compiler: &Compiler) -> Result<Node> {
        compiler.budget.spend(NODE_WEIGHT * (1 + rest.len()) + name.len())?;
        let select = |node: &Node| node.select(rest, &Value::Null, &compiler.budget);
        let quoted = compiler.discretion.quote(name);
        match self {
            Self::Pending(_) | Self::Unknown => self.reference(compiler),
            Self::Leaf(_, Kind::None) => Ok(Node::NULL),
            Self::Leaf(path, kind) if kind.attributes().contains(&name) => {
                select(&Node::Attribute(path.clone(), name.to_owned()))
            }
            Self::Leaf(_, kind) => Err(unknown("or unsupported attribute", quoted, kind.attributes())),
            Self::Nested { outputs, .. } if outputs.contains_key(name) => select(&outputs[name]),
            _ if name.starts_with("resource.") => self.member_attribute(name, rest, compiler),
            Self::Nested { outputs, .. } => Err(unknown("output", quoted, outputs.keys())),
            Self::Group { members, removed, .. } => {
                let each = |of: &dyn Fn(&Handle) -> Result<Node>| -> Result<Vec<Node>> {
                    members.iter().map(|(_, member)| of(member)).collect()
                };
                let by_name = |nodes: Vec<Node>| {
                    Node::map(members.iter().map(|(name, _)| name.clone()).zip(nodes).collect())
                };
                match name {
                    "refs" => select(&Node::list(each(&|member| member.reference(compiler))?)),
                    "refs_map" => select(&by_name(each(&|member| member.reference(compiler))?)),
                    "removed_rsrc_list" => select(&Node::Value(removed.as_slice().into())),
                    "attributes" if rest.is_empty() => {
                        refuse!("`attributes` must be followed by a member's attribute")
                    }
                    "attributes" => each(&|member| member.attribute(rest, compiler)).map(by_name),
                    _ => each(&|member| member.named_attribute(name, rest, compiler)).map(Node::list),
                }
            }
        }
    }

    /// `resource.NAME` or `resource.NAME.ATTRIBUTE`.
    fn member_attribute(&self, written: &str, rest: &[Node], compiler: &Compiler) -> Result<Node> {
        let mut parts = written.splitn(3, '.').skip(1);
        let name = parts.next().unwrap_or_default();
        let member = match self {
            Self::Group { members, .. } => {
                members.iter().find(|(other, _)| other == name).map(|(_, member)| member)
            }
            Self::Nested { resources, .. } => resources.get(name),
            _ => None,
        };
        match (member, parts.next()) {
            (None, _) => refuse!(
                "`{}` names no member; check the name and the count",
                compiler.discretion.quote(written)
            ),
            (Some(member), Some(attribute)) => member.named_attribute(attribute, rest, compiler),
            (Some(member), None) if rest.is_empty() => member.reference(compiler),
            (Some(member), None) => member.attribute(rest, compiler),
        }
    }
}

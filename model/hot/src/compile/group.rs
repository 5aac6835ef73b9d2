//! Expands an `OS::Heat::ResourceGroup`.

use std::collections::BTreeSet;

use ironlease_types::json::items;
use serde_json::Value;

use super::handle::Handle;
use super::resource::{Placement, Resource};
use super::{Compiler, settled};
use crate::error::{Result, Under};
use crate::expr::Node;
use crate::functions::{Function, substitute_index};
use crate::limits::{Budget, MAP_WEIGHT};
use crate::{Kind, Removals, python};

impl Compiler<'_> {
    pub(super) fn expand_group(&mut self, properties: Node, placement: &Placement) -> Result<Handle> {
        let checked = self.check(Kind::Container, &properties, false)?;
        let part = |path: &str| {
            let keys: Vec<Node> = path.split('.').map(Node::text).collect();
            properties.select(&keys, &Value::Null, &self.budget)
        };
        let mut is_settled = true;
        for path in ["count", "index_var", "removal_policies", "resource_def.type"] {
            is_settled &= settled(&part(path)?, &format!("`{path}`")).under(path)?.is_some();
        }
        let (member_properties, metadata) =
            (part("resource_def.properties")?, part("resource_def.metadata")?);
        let Some(type_name) = checked["resource_def"]["type"].as_str() else { return Ok(Handle::Unknown) };
        let index_var = checked["index_var"].as_str().unwrap_or("%index%");
        // Under inspection, one member stands for any number.
        let count = checked["count"].as_u64().unwrap_or(1) as usize;
        if count == 0 {
            self.implementation(type_name).under("resource_def.type")?;
        }
        let lists = items(&checked["removal_policies"]).flat_map(|policy| items(&policy["resource_list"]));
        let removed: BTreeSet<i64> = lists.filter_map(python::integer).collect();
        let mut members = Vec::new();
        for name in (0..).filter(|index| !removed.contains(index)).take(count).map(|index| index.to_string())
        {
            self.discretion.learn_indexed(&member_properties, index_var, &name);
            let resource = Resource {
                type_name: type_name.to_owned(),
                properties: with_index(&member_properties, index_var, &name, &self.budget)?,
                metadata: with_index(&metadata, index_var, &name, &self.budget)?,
                external_id: None,
                update_policy: Node::NULL,
            };
            let handle = self.expand(resource, &placement.child(&name)).under("resource_def")?;
            members.push((name, handle));
        }
        if !is_settled {
            return Ok(Handle::Unknown);
        }
        let names = removed.iter().map(i64::to_string).collect();
        let replaces_earlier = checked["removal_policies_mode"] == "update";
        self.removals.insert(placement.path.clone(), Removals { indexes: removed, replaces_earlier });
        Ok(Handle::Group { path: placement.path.clone(), members, removed: names })
    }
}

fn with_index(node: &Node, index_var: &str, index: &str, budget: &Budget) -> Result<Node> {
    let descend = |item| with_index(item, index_var, index, budget);
    match node {
        Node::Value(value) => substitute_index(value, index_var, index, budget).map(Node::Value),
        Node::List(items) => items.iter().map(descend).collect::<Result<_>>().map(Node::List),
        Node::Map(entries) => {
            budget.spend(MAP_WEIGHT + entries.keys().map(String::len).sum::<usize>())?;
            let entries = entries.iter().map(|(key, item)| Ok((key.clone(), descend(item)?)));
            entries.collect::<Result<_>>().map(Node::Map)
        }
        // Heat replaces the index in a function's result, not in its argument.
        _ if may_contain(node, index_var) => Node::call(
            Function::Index,
            Node::List(vec![node.copy(budget)?, Node::text(index_var), Node::text(index)]),
            budget,
        ),
        _ => node.copy(budget),
    }
}

fn may_contain(node: &Node, index_var: &str) -> bool {
    node.parts().any(|part| match part {
        Node::Value(value) => value.to_string().contains(index_var),
        Node::Attribute(_, name) => name == "value" || name == "config",
        _ => false,
    })
}

//! The order of resources.

use std::collections::{BTreeMap, BTreeSet};

use super::Compiler;
use super::resource::check_size;
use crate::error::{Result, Under, refuse};
use crate::expr::Node;
use crate::{Definition, Kind};

/// The names, each after all that it needs. Needs outside the graph are passed over.
pub fn sorted<'a, T>(
    graph: &'a BTreeMap<String, T>,
    needs: impl Fn(&'a T) -> &'a BTreeSet<String>,
) -> Result<Vec<&'a str>> {
    let mut order = Vec::new();
    let (mut entered, mut done) = (BTreeSet::new(), BTreeSet::new());
    for (start, item) in graph {
        if !entered.insert(start) {
            continue;
        }
        let mut trail = vec![(start, needs(item).iter())];
        while let Some((name, remaining)) = trail.last_mut() {
            let Some(next) = remaining.next() else {
                done.insert(*name);
                order.push(name.as_str());
                trail.pop();
                continue;
            };
            let Some(item) = graph.get(next).filter(|_| !done.contains(next)) else { continue };
            if !entered.insert(next) {
                let cycle: Vec<&str> =
                    trail.iter().map(|(name, _)| name.as_str()).skip_while(|name| name != next).collect();
                return refuse!(
                    "resources depend on one another in a cycle: {} -> {next}; remove one reference",
                    cycle.join(" -> ")
                )
                .under(outermost(next));
            }
            trail.push((next, needs(item).iter()));
        }
    }
    Ok(order)
}

fn outermost(path: &str) -> &str {
    path.split('/').next().unwrap_or(path)
}

impl Compiler<'_> {
    /// A network has no addresses until its subnets exist, though nothing refers to them.
    pub(super) fn depend_on_subnets(&mut self) -> Result<()> {
        let mut subnets: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (path, subnet) in self.resources.iter().filter(|(_, definition)| definition.kind == Kind::Subnet)
        {
            for network in networks_of(subnet) {
                if self.resources.get(network).is_some_and(|network| network.kind == Kind::Net) {
                    subnets.entry(network.to_owned()).or_default().push(path.clone());
                }
            }
        }
        if subnets.is_empty() {
            return Ok(());
        }
        for (path, definition) in
            self.resources.iter_mut().filter(|(_, user)| matches!(user.kind, Kind::Port | Kind::Server))
        {
            let needed: Vec<&String> =
                networks_of(definition).filter_map(|network| subnets.get(network)).flatten().collect();
            definition.depends_on.extend(needed.into_iter().cloned());
            check_size(definition)
                .and_then(|bytes| self.budget.spend(bytes))
                .under(outermost(path))
                .under("resources")?;
        }
        sorted(&self.resources, |definition| &definition.depends_on).map(drop).under("resources")
    }
}

fn networks_of(definition: &Definition) -> impl Iterator<Item = &str> {
    let entries = if let Node::Map(entries) = &definition.properties.0 { Some(entries) } else { None };
    ["network", "network_id", "networks"]
        .into_iter()
        .filter_map(move |key| entries?.get(key))
        .flat_map(Node::references)
}

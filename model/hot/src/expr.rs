//! What is left of a template's value once all that is known has been evaluated.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Result;
use crate::functions::Function;
use crate::limits::{self, Budget, DEPTH, MAP_WEIGHT, NODE_WEIGHT};
use crate::python;

/// Tells an expression about the resources that exist. What is missing evaluates to null.
pub trait Resolver {
    fn id(&self, path: &str) -> Option<String>;
    fn attribute(&self, path: &str, name: &str) -> Option<Value>;
}

/// A value that may depend on resources. Its JSON form is stored, so it must stay readable.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Expr(pub(crate) Node);

impl Expr {
    pub fn evaluate(&self, resolver: &dyn Resolver) -> Result<Value> {
        self.evaluate_within(resolver, &Budget::new())
    }

    /// They share the limits of one. From the first that does not fit, each is an error.
    pub fn evaluate_together<'a>(
        all: impl Iterator<Item = &'a Self>,
        resolver: &dyn Resolver,
    ) -> Vec<Result<Value>> {
        let (budget, mut held) = (Budget::new(), 0);
        let evaluate = |expr: &Self| {
            if held <= limits::VALUE_BYTES {
                let value = expr.evaluate_within(resolver, &budget)?;
                held += limits::weight(&value);
                if held <= limits::VALUE_BYTES {
                    return Ok(value);
                }
            }
            crate::error::refuse!(
                "the values together exceed the limit of {} MiB; ask for this one by itself",
                limits::VALUE_BYTES >> 20
            )
        };
        all.map(evaluate).collect()
    }

    fn evaluate_within(&self, resolver: &dyn Resolver, budget: &Budget) -> Result<Value> {
        let value = self.0.evaluate(resolver, budget)?;
        limits::check_depth(&value)?;
        limits::check_weight(limits::weight(&value))?;
        Ok(value)
    }

    /// The paths of the resources that evaluation asks about.
    pub fn references(&self) -> BTreeSet<&str> {
        self.0.references()
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expr").field("references", &self.references()).finish_non_exhaustive()
    }
}

/// Invariant: a part without references is a `Value`, so equal meanings compare equal.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Node {
    #[serde(rename = "v")]
    Value(Value),
    #[serde(rename = "l")]
    List(Vec<Node>),
    #[serde(rename = "m")]
    Map(BTreeMap<String, Node>),
    #[serde(rename = "id")]
    Id(String),
    #[serde(rename = "attr")]
    Attribute(String, String),
    #[serde(rename = "fn")]
    Call(Function, Box<Node>),
}

impl Node {
    pub const NULL: Self = Self::Value(Value::Null);

    pub fn text(text: &str) -> Self {
        Self::Value(text.into())
    }

    /// Stands for a parameter without a value while a template is only inspected. No resource has
    /// the empty path.
    pub fn unset() -> Self {
        Self::Id(String::new())
    }

    pub fn is_unset(&self) -> bool {
        self.references().contains("")
    }

    pub fn list(items: Vec<Node>) -> Self {
        if items.iter().any(|item| item.known().is_none()) {
            return Self::List(items);
        }
        Self::Value(items.into_iter().filter_map(Self::into_known).collect())
    }

    pub fn map(entries: BTreeMap<String, Node>) -> Self {
        if entries.values().any(|item| item.known().is_none()) {
            return Self::Map(entries);
        }
        Self::Value(entries.into_iter().filter_map(|(key, item)| Some((key, item.into_known()?))).collect())
    }

    /// Applies a function now if its argument allows, and otherwise leaves the call for later.
    pub fn call(function: Function, argument: Node, budget: &Budget) -> Result<Self> {
        if !function.takes(&argument) {
            return function.misused();
        }
        let all = |has_shape: fn(&Node) -> bool| matches!(&argument, Self::List(parts) if parts.iter().all(has_shape));
        match (function, all(Self::is_list), all(Self::is_map), argument) {
            (_, _, _, Self::Value(argument)) => function.apply(&argument, budget).map(Self::Value),
            // These two need only their parts' shapes, and what they give can then be checked early.
            (Function::ListConcat, true, _, Self::List(parts)) => {
                Ok(Self::list(parts.into_iter().filter_map(Self::into_items).flatten().collect()))
            }
            (Function::MapMerge, _, true, Self::List(parts)) => {
                Ok(Self::map(parts.into_iter().filter_map(Self::into_entries).flatten().collect()))
            }
            (.., argument) => Ok(Self::Call(function, Box::new(argument))),
        }
    }

    pub fn known(&self) -> Option<&Value> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }

    fn into_known(self) -> Option<Value> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }

    pub fn is_list(&self) -> bool {
        matches!(self, Self::List(_) | Self::Value(Value::Array(_)))
    }

    pub fn is_map(&self) -> bool {
        matches!(self, Self::Map(_) | Self::Value(Value::Object(_)))
    }

    /// Not even the shape is known yet.
    pub fn is_opaque(&self) -> bool {
        matches!(self, Self::Id(_) | Self::Attribute(..) | Self::Call(..))
    }

    pub fn into_items(self) -> Option<Vec<Node>> {
        match self {
            Self::List(items) => Some(items),
            Self::Value(Value::Array(items)) => Some(items.into_iter().map(Self::Value).collect()),
            _ => None,
        }
    }

    pub fn into_entries(self) -> Option<BTreeMap<String, Node>> {
        match self {
            Self::Map(entries) => Some(entries),
            Self::Value(Value::Object(map)) => {
                Some(map.into_iter().map(|(key, item)| (key, Self::Value(item))).collect())
            }
            _ => None,
        }
    }

    /// A copy of the part at `path`, or `missing` if there is none.
    pub fn select(&self, path: &[Node], missing: &Value, budget: &Budget) -> Result<Self> {
        let Some((key, rest)) = path.split_first() else { return self.copy(budget) };
        let keys: Option<Vec<&Value>> = path.iter().map(Self::known).collect();
        let child = match (self, key.known(), keys) {
            (Self::Value(value), _, Some(keys)) => {
                return budget
                    .copy(keys.into_iter().try_fold(value, python::child).unwrap_or(missing))
                    .map(Self::Value);
            }
            (Self::List(items), Some(key), _) => python::index(key, items.len()).map(|index| &items[index]),
            (Self::Map(entries), Some(key), _) => entries.get(&python::text(key)),
            _ => {
                let argument = vec![
                    self.copy(budget)?,
                    Self::list(path.to_vec()).copy(budget)?,
                    Self::Value(missing.clone()),
                ];
                return Self::call(Function::Path, Self::list(argument), budget);
            }
        };
        child.map_or_else(|| Ok(Self::Value(missing.clone())), |child| child.select(rest, missing, budget))
    }

    pub fn copy(&self, budget: &Budget) -> Result<Self> {
        self.check_depth()?;
        budget.hold(self.weight())?;
        Ok(self.clone())
    }

    pub fn weight(&self) -> usize {
        let own = |node: &Node| match node {
            Self::Value(value) => limits::weight(value),
            Self::Map(entries) => MAP_WEIGHT + entries.keys().map(String::len).sum::<usize>(),
            Self::Id(path) | Self::Attribute(path, _) => NODE_WEIGHT + path.len(),
            Self::List(_) | Self::Call(..) => NODE_WEIGHT,
        };
        self.parts().map(own).sum()
    }

    pub fn check_depth(&self) -> Result<()> {
        if self.fits_depth(DEPTH) { Ok(()) } else { limits::too_deep() }
    }

    /// Counts the levels of the JSON form.
    fn fits_depth(&self, levels: usize) -> bool {
        match self {
            Self::Value(value) => levels >= 1 && limits::fits_depth(value, levels - 1),
            Self::Id(_) => levels >= 1,
            _ if levels < 2 => false,
            Self::Attribute(..) => true,
            Self::List(items) => items.iter().all(|item| item.fits_depth(levels - 2)),
            Self::Map(entries) => entries.values().all(|item| item.fits_depth(levels - 2)),
            Self::Call(_, argument) => argument.fits_depth(levels - 2),
        }
    }

    /// Itself and all that is in it, in no particular order.
    pub fn parts(&self) -> impl Iterator<Item = &Node> {
        let mut waiting = Vec::new();
        std::iter::successors(Some(self), move |&node| {
            match node {
                Self::List(items) => waiting.extend(items),
                Self::Map(entries) => waiting.extend(entries.values()),
                Self::Call(_, argument) => waiting.push(&**argument),
                Self::Value(_) | Self::Id(_) | Self::Attribute(..) => {}
            }
            waiting.pop()
        })
    }

    /// The path of the resource that this very part asks about.
    fn reference(&self) -> Option<&str> {
        if let Self::Id(path) | Self::Attribute(path, _) = self { Some(path) } else { None }
    }

    pub fn references(&self) -> BTreeSet<&str> {
        self.parts().filter_map(Self::reference).collect()
    }

    fn evaluate(&self, resolver: &dyn Resolver, budget: &Budget) -> Result<Value> {
        match self {
            Self::Value(value) => budget.copy(value),
            Self::List(items) => items.iter().map(|item| item.evaluate(resolver, budget)).collect(),
            Self::Map(entries) => entries
                .iter()
                .map(|(key, item)| Ok((key.clone(), item.evaluate(resolver, budget)?)))
                .collect(),
            Self::Id(path) => Ok(resolver.id(path).into()),
            Self::Attribute(path, name) => {
                let value = resolver.attribute(path, name).unwrap_or_default();
                limits::check_depth(&value)?;
                budget.hold(limits::weight(&value))?;
                Ok(value)
            }
            Self::Call(function, argument) => function.apply(&argument.evaluate(resolver, budget)?, budget),
        }
    }
}

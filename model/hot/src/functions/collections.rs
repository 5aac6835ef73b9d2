//! Functions on lists and maps.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{list, map, mismatch, string};
use crate::error::{Result, refuse};
use crate::limits::{Budget, MAP_WEIGHT, NODE_WEIGHT, check_depth, check_weight, weight};
use crate::python;

pub fn repeat(argument: &Value, budget: &Budget) -> Result<Value> {
    let permutations = match &argument["permutations"] {
        Value::Null => true,
        Value::Bool(permutations) => *permutations,
        other => return mismatch("true or false", other),
    };
    let mut loops: Vec<(&str, Vec<String>)> = Vec::new();
    for (placeholder, values) in map(&argument["for_each"])? {
        loops.push(match values {
            Value::Object(map) => (placeholder, map.keys().cloned().collect()),
            _ => (placeholder, list(values)?.iter().map(python::text).collect()),
        });
    }
    let lengths = || loops.iter().map(|(_, values)| values.len());
    let count = match lengths().next() {
        None => return refuse!("`for_each` is empty; give it a placeholder and a list"),
        Some(_) if permutations => lengths().fold(1, usize::saturating_mul),
        Some(first) if lengths().all(|length| length == first) => first,
        Some(_) => return refuse!("without permutations the lists must have the same length"),
    };
    check_weight(count.saturating_mul(NODE_WEIGHT))?;
    let (mut copies, mut total) = (Vec::new(), 0);
    for turn in 0..count {
        budget.spend(loops.len() * NODE_WEIGHT)?;
        let mut stride = count;
        let mut chosen = Vec::new();
        for (placeholder, values) in &loops {
            stride = if permutations { stride / values.len() } else { 1 };
            chosen.push((*placeholder, values[turn / stride % values.len()].as_str()));
        }
        let copy = substitute(&argument["template"], &chosen, &chosen, budget)?;
        total += weight(&copy);
        check_weight(total)?;
        copies.push(copy);
    }
    Ok(copies.into())
}

/// A group replaces its `index_var` in values, but not in keys.
pub fn substitute_index(value: &Value, index_var: &str, index: &str, budget: &Budget) -> Result<Value> {
    substitute(value, &[(index_var, index)], &[], budget)
}

type Replacements<'a> = &'a [(&'a str, &'a str)];

fn substitute(
    value: &Value,
    in_values: Replacements,
    in_keys: Replacements,
    budget: &Budget,
) -> Result<Value> {
    budget.spend(if value.is_object() { MAP_WEIGHT } else { NODE_WEIGHT })?;
    let descend = |item| substitute(item, in_values, in_keys, budget);
    match value {
        Value::String(text) => replace_each(text, in_values, budget).map(Value::String),
        Value::Array(items) => items.iter().map(descend).collect(),
        Value::Object(map) => {
            map.iter().map(|(key, item)| Ok((replace_each(key, in_keys, budget)?, descend(item)?))).collect()
        }
        _ => Ok(value.clone()),
    }
}

fn replace_each(text: &str, replacements: Replacements, budget: &Budget) -> Result<String> {
    budget.spend(text.len())?;
    let mut text = text.to_owned();
    for (from, to) in replacements {
        budget.spend(text.len() / 4 + from.len() + 1)?;
        let count = text.matches(from).count();
        if count > 0 {
            let added = count.saturating_mul(to.len() + 1);
            check_weight(added.saturating_add(text.len()))?;
            budget.spend(added)?;
            text = text.replace(from, to);
        }
    }
    Ok(text)
}

pub fn merge(maps: &[Value]) -> Result<Value> {
    let mut merged = Map::new();
    for entries in maps {
        merged.extend(map(entries)?.map(|(key, value)| (key.clone(), value.clone())));
    }
    Ok(merged.into())
}

pub fn replace_in_map(original: &Value, changes: &Value, budget: &Budget) -> Result<Value> {
    for (section, replacements) in map(changes)? {
        if section != "keys" && section != "values" {
            return refuse!("its second argument may have only `keys` and `values`");
        }
        map(replacements).map(drop)?;
    }
    let mut replaced = Map::new();
    for (key, value) in map(original)? {
        let new_key =
            changes["keys"].get(key).filter(|new| !new.is_null()).map_or(Ok(key.as_str()), string)?;
        budget.spend(new_key.len())?;
        if replaced.contains_key(new_key) || (new_key != key && original.get(new_key).is_some()) {
            return refuse!("a new key collides with another key; choose distinct ones");
        }
        let is_scalar = !value.is_array() && !value.is_object();
        let new_value = is_scalar.then(|| changes["values"].get(python::text(value))).flatten();
        replaced.insert(new_key.to_owned(), budget.copy(new_value.unwrap_or(value))?);
    }
    Ok(replaced.into())
}

pub fn filter(unwanted: &Value, items: &Value) -> Result<Value> {
    if python::is_empty(items) {
        return Ok(items.clone());
    }
    let unwanted: BTreeSet<String> = list(unwanted)?.iter().map(Value::to_string).collect();
    Ok(list(items)?.iter().filter(|item| !unwanted.contains(&item.to_string())).cloned().collect())
}

pub fn concat(lists: &[Value]) -> Result<Vec<&Value>> {
    Ok(lists.iter().map(list).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

pub fn concat_unique(lists: &[Value]) -> Result<Value> {
    let mut seen = BTreeSet::new();
    Ok(concat(lists)?.into_iter().filter(|item| seen.insert(item.to_string())).cloned().collect())
}

pub fn contains(wanted: &Value, within: &Value) -> Result<Value> {
    Ok(Value::Bool(match within {
        Value::String(text) => text.contains(string(wanted)?),
        _ => list(within)?.iter().any(|item| python::equal(item, wanted)),
    }))
}

pub fn select(key: &Value, within: &Value, budget: &Budget) -> Result<Value> {
    let parsed = within.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let within = parsed.as_ref().unwrap_or(within);
    check_depth(within)?;
    if !within.is_array() && !within.is_object() && !python::is_empty(within) {
        return mismatch("a list or a map", within);
    }
    python::child(within, key).map_or_else(|| Ok("".into()), |item| budget.copy(item))
}

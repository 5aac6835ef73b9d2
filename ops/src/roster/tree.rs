//! Rosters in YAML and JSON.

use anyhow::{Result, bail};
use ironlease_hot::Lines;
use ironlease_types::names::quoted;
use ironlease_types::secret::is_secret_name;
use serde_json::Value;

use super::columns::{Column, plain};
use super::row::find_exposed;
use super::{Chassis, Roster};

/// Takes a list of nodes, a map of nodes by name, or either under `nodes`, with or without `chassis`.
pub fn read(text: &str) -> Result<Roster> {
    let (document, lines) = ironlease_hot::read_data(text)?;
    let (mut roster, source) = (Roster::default(), text.lines().collect::<Vec<_>>());
    roster.check_slips(&document, &lines, &source);
    if !roster.problems.is_empty() {
        // What the slips made of secrets must not be quoted as keys.
        return Ok(roster);
    }
    let is_section = |key: &String| matches!(plain(key).as_str(), "nodes" | "chassis");
    match &document {
        Value::Object(sections) if sections.keys().any(is_section) => {
            for (section, value) in sections {
                let lines = lines.below(section);
                match plain(section).as_str() {
                    "nodes" => roster.add_nodes(value, lines, None),
                    "chassis" => roster.add_chassis(value, lines),
                    _ => roster.pass_over(section, value, lines, &source),
                }
            }
        }
        Value::Object(_) | Value::Array(_) => roster.add_nodes(&document, &lines, None),
        _ => bail!("it holds no list of nodes; write `nodes:` and then `- name: ...` for each"),
    }
    Ok(roster)
}

/// A value's line of the file. A very long one, as in minified JSON, reads as empty: searches would take minutes.
fn source_line<'a>(source: &[&'a str], lines: &Lines) -> &'a str {
    source.get(lines.line().wrapping_sub(1)).copied().filter(|line| line.len() <= 4096).unwrap_or_default()
}

/// Whether a value has a key that is a column of this kind, at any depth.
fn has_column(value: &Value, is_sought: fn(&Column) -> bool) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| has_column(item, is_sought)),
        Value::Object(map) => (map.iter()).any(|(key, item)| {
            Column::named(key).as_ref().is_some_and(is_sought) || has_column(item, is_sought)
        }),
        _ => false,
    }
}

/// TripleO's names have units and drivers that they would not have in another file. Its sizes are often made up, and so
/// are no order.
fn from_tripleo<'a>(column: &'a str, value: &Value) -> (&'a str, Value) {
    match column {
        "cpu" => ("properties.cpus", value.clone()),
        "memory" => ("properties.memory_mb", value.clone()),
        "disk" => ("properties.local_gb", value.clone()),
        "pm_type" if value.as_str().is_some_and(|driver| driver.ends_with("_ipmitool")) => {
            (column, "ipmi".into())
        }
        _ => (column, value.clone()),
    }
}

/// The number tells nodes apart in JSON that has only one line.
fn place(lines: &Lines, noun: &str, index: usize) -> String {
    format!("line {} ({noun} {})", lines.line(), index + 1)
}

impl Roster {
    /// Adds a problem for each key whose value YAML has swallowed.
    fn check_slips(&mut self, value: &Value, lines: &Lines, source: &[&str]) {
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            self.check_slips(item, lines.below(&index.to_string()), source);
        }
        for (key, item) in value.as_object().into_iter().flatten() {
            let lines = lines.below(key);
            if !item.is_null() {
                self.check_slips(item, lines, source);
                continue;
            }
            let line = source_line(source, lines);
            let written = || line.split_once(&format!("{key}:")).map_or("", |(_, rest)| rest.trim());
            let (column, message) = match key.split_once([':', '=']) {
                Some((name, _)) if Column::named(name).is_some() || is_secret_name(name) => {
                    (name, "a colon and a space must follow the key; write key: value")
                }
                None if is_secret_name(key)
                    && written().starts_with(['#', '&'])
                    && !written().starts_with("# ") =>
                {
                    (key.as_str(), "YAML reads no value that starts with # or &; put it in quotes")
                }
                _ => continue,
            };
            self.complain(&format!("line {}", lines.line()), column, message);
        }
    }

    /// Ignores a section beside `nodes` and `chassis`, unless it holds what was meant for them.
    fn pass_over(&mut self, section: &str, value: &Value, lines: &Lines, source: &[&str]) {
        let keys = value.as_object().into_iter().flat_map(|map| map.keys());
        let mut own_lines = keys.map(|key| lines.below(key)).chain([lines]);
        let has_anchor = own_lines.any(|lines| source_line(source, lines).contains(" &"));
        let is_title = matches!(plain(section).as_str(), "name" | "description");
        let lists_nodes = value.is_array() && has_column(value, Column::identifies_node);
        let is_for_nodes = has_column(value, Column::locates_machine)
            || has_column(value, Column::holds_secret)
            || Column::named(section).is_some() && !is_title;
        if lists_nodes || is_for_nodes && !has_anchor {
            let message = "only `nodes` and `chassis` are read, so this would be lost; move it under `nodes`, \
                           check its indentation, or give it an anchor that nodes merge with <<";
            self.complain(&format!("line {}", lines.line()), section, message);
        } else {
            self.notes.push(format!("The section '{}' is ignored.", quoted(section)));
        }
    }

    fn add_nodes(&mut self, nodes: &Value, lines: &Lines, chassis: Option<usize>) {
        let nodes: Vec<_> = match nodes {
            Value::Array(nodes) => {
                nodes.iter().enumerate().map(|(at, node)| (at.to_string(), false, node)).collect()
            }
            Value::Object(nodes) => nodes.iter().map(|(name, node)| (name.clone(), true, node)).collect(),
            Value::Null => Vec::new(),
            _ => return self.complain(&format!("line {}", lines.line()), "nodes", "write a list"),
        };
        for (index, (key, is_name, node)) in nodes.into_iter().enumerate() {
            let place = place(lines.below(&key), "node", index);
            let Some(node) = node.as_object() else {
                let message = "a node must be a map of keys and values; check the indentation";
                self.complain(&place, "nodes", message);
                continue;
            };
            let is_tripleos = node.contains_key("pm_addr");
            let cells = node.iter().map(|(column, value)| {
                if is_tripleos { from_tripleo(column, value) } else { (column.as_str(), value.clone()) }
            });
            let name = (is_name && !node.contains_key("name")).then(|| ("name", key.into()));
            self.add_row(place, chassis, cells.chain(name).collect());
        }
    }

    fn add_chassis(&mut self, all: &Value, lines: &Lines) {
        if all.is_null() {
            return;
        }
        let maps =
            all.as_array().and_then(|all| all.iter().map(Value::as_object).collect::<Option<Vec<_>>>());
        let Some(maps) = maps else {
            let place = format!("line {}", lines.line());
            return self.complain(&place, "chassis", "write a list of maps");
        };
        for (index, fields) in maps.into_iter().enumerate() {
            let (lines, mut fields) = (lines.below(&index.to_string()), fields.clone());
            let nodes = fields.remove("nodes").unwrap_or_default();
            let place = place(lines, "chassis", index);
            if let Some((path, message)) = find_exposed(&fields) {
                self.complain(&place, &path, message);
            }
            self.chassis.push(Chassis { place, fields });
            self.add_nodes(&nodes, lines.below("nodes"), Some(self.chassis.len() - 1));
        }
    }
}

/// Block YAML, in which a text is bare only if no YAML reader could take it for anything else.
pub fn to_yaml(value: &Value) -> String {
    let mut yaml = String::new();
    write_block(&mut yaml, value, 0);
    yaml
}

/// The first line's indentation has been written.
fn write_block(yaml: &mut String, value: &Value, indent: usize) {
    let margin = |index| " ".repeat(if index == 0 { 0 } else { indent });
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                *yaml += &format!("{}- ", margin(index));
                write_block(yaml, item, indent + 2);
            }
        }
        Value::Object(map) if !map.is_empty() => {
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_by_key(|(key, _)| *key != "name");
            for (index, (key, item)) in entries.into_iter().enumerate() {
                let has_parts = item.as_array().is_some_and(|items| !items.is_empty())
                    || item.as_object().is_some_and(|map| !map.is_empty());
                let gap = if has_parts { format!("\n{}", " ".repeat(indent + 2)) } else { " ".into() };
                *yaml += &format!("{}{}:{gap}", margin(index), yaml_text(key));
                write_block(yaml, item, indent + 2);
            }
        }
        Value::String(text) => *yaml += &format!("{}\n", yaml_text(text)),
        _ => *yaml += &format!("{value}\n"),
    }
}

fn yaml_text(text: &str) -> String {
    const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._/".contains(c));
    if is_word && !KEYWORDS.contains(&text.to_ascii_lowercase().as_str()) {
        return text.to_owned();
    }
    let is_special = |c: char| c.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c);
    let text = text.replace('\\', r"\\").replace('"', r#"\""#);
    format!("\"{}\"", ironlease_types::json::escape(&text, is_special))
}

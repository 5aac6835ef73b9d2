//! Rosters in YAML and JSON.

use anyhow::{Result, bail};
use ironlease_hot::Lines;
use ironlease_model::names::quoted;
use serde_json::Value;

use super::{Chassis, Problem, Roster};

/// Takes a list of nodes, a map of nodes by name, or either under `nodes`, with or without `chassis`.
pub fn read(text: &str) -> Result<Roster> {
    let (document, lines) = ironlease_hot::read_data(text)?;
    let mut roster = Roster::default();
    match &document {
        Value::Object(sections) if sections.contains_key("nodes") || sections.contains_key("chassis") => {
            for (section, value) in sections {
                match section.as_str() {
                    "nodes" => roster.add_nodes(value, lines.below(section), None),
                    "chassis" => roster.add_chassis(value, lines.below(section)),
                    _ => roster.notes.push(format!("The section '{}' is ignored.", quoted(section))),
                }
            }
        }
        Value::Object(_) | Value::Array(_) => roster.add_nodes(&document, &lines, None),
        _ => bail!("it holds no list of nodes; write `nodes:` and then `- name: ...` for each"),
    }
    Ok(roster)
}

/// The number tells nodes apart in JSON that has only one line.
fn place(lines: &Lines, noun: &str, index: usize) -> String {
    format!("line {} ({noun} {})", lines.line(), index + 1)
}

impl Roster {
    fn add_nodes(&mut self, nodes: &Value, lines: &Lines, chassis: Option<usize>) {
        let nodes: Vec<_> = match nodes {
            Value::Array(nodes) => {
                nodes.iter().enumerate().map(|(at, node)| (at.to_string(), false, node)).collect()
            }
            Value::Object(nodes) => nodes.iter().map(|(name, node)| (name.clone(), true, node)).collect(),
            Value::Null => Vec::new(),
            _ => {
                return self.problems.push(Problem::new(
                    &format!("line {}", lines.line()),
                    "nodes",
                    "write a list",
                ));
            }
        };
        for (index, (key, is_name, node)) in nodes.into_iter().enumerate() {
            let place = place(lines.below(&key), "node", index);
            let Some(node) = node.as_object() else {
                let message = "a node must be a map of keys and values; check the indentation";
                self.problems.push(Problem::new(&place, "nodes", message));
                continue;
            };
            let cells = node.iter().map(|(column, value)| (column.as_str(), value.clone()));
            let name = (is_name && !node.contains_key("name")).then(|| ("name", key.into()));
            self.add_row(place, chassis, cells.chain(name).collect());
        }
    }

    fn add_chassis(&mut self, all: &Value, lines: &Lines) {
        let maps =
            all.as_array().and_then(|all| all.iter().map(Value::as_object).collect::<Option<Vec<_>>>());
        let Some(maps) = maps else {
            let place = format!("line {}", lines.line());
            return self.problems.push(Problem::new(&place, "chassis", "write a list of maps"));
        };
        for (index, fields) in maps.into_iter().enumerate() {
            let (lines, mut fields) = (lines.below(&index.to_string()), fields.clone());
            let nodes = fields.remove("nodes").unwrap_or_default();
            self.chassis.push(Chassis { place: place(lines, "chassis", index), fields });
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
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c) => {
            format!("\\u{:04x}", c as u32)
        }
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

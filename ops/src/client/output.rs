//! Tables for people, and JSON for programs.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result};
use comfy_table::Table;
use comfy_table::presets::NOTHING;
use ironlease_types::json::items;
use serde_json::{Value, json};

/// A table's columns. Each is a field's name, or a heading and the path to its value, as in `code=hint/code`.
pub type Columns = [&'static str];

const FIRST_FIELDS: [&str; 7] =
    ["name", "uuid", "state", "provision_state", "power_state", "node_name", "hint"];

/// Unlike `println!`, this survives a reader that has gone.
pub fn say(text: impl AsRef<str>) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", text.as_ref())?)
}

/// Other people's text must not steer the terminal, or pass for a line of its own.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

pub fn hint_line(hint: &Value) -> Option<String> {
    let text = |key: &str| hint[key].as_str();
    let advice = match (text("field"), hint["retry_after_secs"].as_u64()) {
        (Some(field), _) => format!(" (field: {field})"),
        (_, Some(secs)) => format!(" (retry after {secs} s)"),
        _ => String::new(),
    };
    Some(format!("[{}/{}/{}] {}{advice}", text("fault")?, text("code")?, text("retry")?, text("message")?))
}

/// Such as `3 active, 1 building`.
pub fn tally(counts: &BTreeMap<String, usize>) -> String {
    let some = counts.iter().filter(|(_, count)| **count > 0);
    Vec::from_iter(some.map(|(state, count)| format!("{count} {state}"))).join(", ")
}

pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => match text.parse::<ironlease_types::Timestamp>() {
            Ok(time) => format!("{time:.0}"),
            Err(_) => printable(text),
        },
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => {
            let separator = if items.iter().all(Value::is_string) { ", " } else { "\n" };
            Vec::from_iter(items.iter().map(cell)).join(separator)
        }
        Value::Object(map) => hint_line(value).map(|line| printable(&line)).unwrap_or_else(|| {
            let set = map.iter().filter(|(_, value)| !value.is_null());
            Vec::from_iter(set.map(|(key, value)| format!("{}={}", printable(key), cell(value)))).join(" ")
        }),
        other => other.to_string(),
    }
}

fn render(rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Each column's heading and path.
fn split(columns: &Columns) -> impl Iterator<Item = (&'static str, &'static str)> {
    columns.iter().map(|&column| column.split_once('=').unwrap_or((column, column)))
}

/// Reads the column with this heading, or of this field.
pub fn column(columns: &Columns, heading: &str) -> Result<impl Fn(&Value) -> Value + use<>> {
    let is_named =
        |name: &str| name.replace(' ', "_").eq_ignore_ascii_case(&heading.replace([' ', '-'], "_"));
    let (_, path) =
        split(columns).find(|(own, path)| is_named(own) || is_named(path)).with_context(|| {
            let known = Vec::from_iter(split(columns).map(|(own, _)| own)).join(", ");
            format!("there is no column {heading:?}; use one of {known}")
        })?;
    Ok(move |item: &Value| item.pointer(&format!("/{path}")).cloned().unwrap_or_default())
}

pub fn table(items: &[Value], columns: &Columns) -> String {
    let columns = split(columns);
    let (heading, pointers): (_, Vec<_>) =
        columns.map(|(heading, path)| (heading.to_uppercase(), format!("/{path}"))).unzip();
    let row =
        |item: &Value| pointers.iter().map(|at| cell(item.pointer(at).unwrap_or(&Value::Null))).collect();
    render(std::iter::once(heading).chain(items.iter().map(row)))
}

/// One resource, a field to a line, without those that are empty. What is inside a field is indented below it.
pub fn record(item: &Value) -> String {
    let mut rows = Vec::new();
    add_fields(&mut rows, item, "");
    render(rows.into_iter())
}

fn add_fields(rows: &mut Vec<Vec<String>>, item: &Value, indent: &str) {
    let numbered = items(item).zip(1..).map(|(value, number): (_, usize)| (number.to_string(), value));
    let named = item.as_object().into_iter().flatten().map(|(key, value)| (printable(key), value));
    let mut fields = Vec::from_iter(named.chain(numbered));
    fields.retain(|(_, value)| ![json!(null), json!(""), json!([]), json!({})].contains(value));
    let has_parts = |value: &Value| {
        (value.is_object() && hint_line(value).is_none()) || items(value).any(Value::is_object)
    };
    fields.sort_by_key(|(key, value)| {
        let place = FIRST_FIELDS.iter().position(|first| first == key).unwrap_or(FIRST_FIELDS.len());
        (item.is_object() && has_parts(value), place)
    });
    for (key, value) in fields {
        let shown = match value {
            _ if has_parts(value) => String::new(),
            // A log's lines stay in their column, so none can pass for a field.
            Value::String(text) if text.contains('\n') => {
                Vec::from_iter(text.lines().map(printable)).join("\n")
            }
            _ => cell(value),
        };
        rows.push(vec![format!("{indent}{key}"), shown]);
        if has_parts(value) {
            add_fields(rows, value, &format!("{indent}  "));
        }
    }
}

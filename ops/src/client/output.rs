//! Tables for people, and JSON for programs.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result};
use comfy_table::Table;
use comfy_table::presets::NOTHING;
use serde_json::Value;

/// A table's columns. Each is a field's name, or a heading and the path to its value, as in `code=hint/code`.
pub type Columns = [&'static str];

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

/// By the column with this heading. Items that have nothing there come last.
pub fn sort_by(items: &mut [Value], columns: &Columns, heading: &str) -> Result<()> {
    let (_, path) = split(columns).find(|(own, _)| own.eq_ignore_ascii_case(heading)).with_context(|| {
        let known = Vec::from_iter(split(columns).map(|(own, _)| own)).join(", ");
        format!("there is no column {heading:?} to sort by; use one of {known}")
    })?;
    items.sort_by_cached_key(|item| {
        let value = item.pointer(&format!("/{path}")).unwrap_or(&Value::Null);
        (value.is_null(), cell(value))
    });
    Ok(())
}

pub fn table(items: &[Value], columns: &Columns) -> String {
    let columns = split(columns);
    let (heading, pointers): (_, Vec<_>) =
        columns.map(|(heading, path)| (heading.to_uppercase(), format!("/{path}"))).unzip();
    let row =
        |item: &Value| pointers.iter().map(|at| cell(item.pointer(at).unwrap_or(&Value::Null))).collect();
    render(std::iter::once(heading).chain(items.iter().map(row)))
}

/// One resource, a field to a line.
pub fn record(item: &Value) -> String {
    render(item.as_object().into_iter().flatten().map(|(key, value)| vec![printable(key), cell(value)]))
}

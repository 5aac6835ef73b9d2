//! Rosters as spreadsheets save them.

use anyhow::{Context, Result};
use icu_normalizer::ComposingNormalizerBorrowed;
use ironlease_types::names::quoted;
use serde_json::Value;

use super::columns::Column;
use super::records::{Quotes, Record, find_header, find_table_above, records};
use super::{Problem, Roster};

/// Reads a text whose lines end in `\n`.
pub fn read(text: &str) -> Result<Roster> {
    let (delimiter, line) = find_header(text)
        .context("no row names the columns; start with one such as name,bmc_address,username,password,mac")?;
    let mut above: Vec<_> = records(text, delimiter).filter(|record| !record.is_blank()).collect();
    let below = above.split_off(above.partition_point(|record| record.line <= line));
    let header = above.remove(above.len() - 1);
    let mut roster = Roster::default();
    if let Some(first) = find_table_above(text, line) {
        roster.problems.push(second_table(first, &header));
    } else if let Some(node) = above.iter().find(|record| record.is_node_under(&header)) {
        let message =
            format!("this seems to be a node, but the header is in row {line}; move the header above it");
        roster.complain(&place(node), "1", message);
    }
    let is_secret = |(index, _)| {
        let name = Some(header.text(index)).filter(|name| !name.is_empty());
        name.and_then(|name| roster.column(&place(&header), name)).is_some_and(|column| column.holds_secret())
    };
    let is_secret: Vec<_> = header.cells.iter().enumerate().map(is_secret).collect();

    let rows = roster.rows_of_table(&header, below);
    // Some programs end each row with a separator, but not the header.
    let is_even = rows.len() > 1 && rows.iter().all(|row| row.cells.len() == rows[0].cells.len());
    for row in &rows {
        if let Some(problem) = check_shape(row, &header, is_even) {
            roster.problems.push(problem);
            continue;
        }
        let cell = |(index, _): (usize, &str)| {
            let (cell, is_secret) = (&row.cells[index], is_secret[index]);
            let is_exact = is_secret && cell.quotes == Quotes::Closed;
            (
                header.text(index),
                if is_exact { cell.text.clone() } else { tidy(&cell.text, is_secret) }.into(),
            )
        };
        roster.add_row(place(row), None, row.filled().map(cell).collect());
    }
    Ok(roster)
}

fn place(record: &Record) -> String {
    format!("row {}", record.line)
}

fn second_table(first_line: usize, header: &Record) -> Problem {
    let message = format!(
        "a second table seems to start here, with other columns than the one in row {first_line}; \
         put all nodes under one header, or each table into a file of its own"
    );
    Problem::new(&place(header), "1", message)
}

impl Roster {
    /// The records that stand for nodes: without comments, and without repeats of the header with their titles.
    fn rows_of_table(&mut self, header: &Record, records: Vec<Record>) -> Vec<Record> {
        let name_index = header.name_index().unwrap_or_default();
        let (mut rows, mut last_line) = (Vec::<Record>::new(), header.line);
        for record in records {
            let is_alone = record.filled().count() == 1;
            if record.text(0).starts_with("# ") && (is_alone || name_index == 0) {
                continue;
            }
            if record.repeats(header) {
                let is_title = |row: &mut Record| row.filled().count() == 1 && header.filled().count() > 1;
                while let Some(title) = rows.pop_if(is_title) {
                    self.notes.push(format!("Row {} is taken for a title, and ignored.", title.line));
                }
            } else if record.is_other_header(name_index, record.line > last_line + 1) {
                self.problems.push(second_table(header.line, &record));
                break;
            } else {
                last_line = record.line;
                rows.push(record);
            }
        }
        rows
    }
}

/// The problem, if a row's cells may not be under the names that they were meant for.
fn check_shape(row: &Record, header: &Record, may_be_longer: bool) -> Option<Problem> {
    let problem = |index: usize, message: &str| {
        let name = Some(quoted(header.text(index))).filter(|name| !name.is_empty());
        Some(Problem::new(&place(row), &name.unwrap_or((index + 1).to_string()), message))
    };
    let (count, expected) = (row.cells.len(), header.cells.len());
    let named = header.filled().last().map_or(0, |(index, _)| index + 1);
    if let Some(index) = row.cells.iter().position(|cell| cell.quotes == Quotes::Open) {
        problem(index, "a quote is never closed; close it at the cell's end, and double each quote inside")
    } else if let Some((index, _)) = row.filled().find(|(index, _)| header.text(*index).is_empty()) {
        problem(index, "the header has no name for this column; put a value that has the separator in quotes")
    } else if count < named || count < expected && row.text(count - 1).is_empty() {
        let message = format!(
            "the row has only {count} of the header's {expected} cells, so it is unclear which are missing; \
             add a separator for each empty cell"
        );
        problem(count.min(named - 1), &message)
    } else if count > expected && !may_be_longer {
        let message = format!(
            "the row has {count} cells and the header {expected}; put a value that has the separator in \
             quotes, or remove the separators at the end"
        );
        problem(expected, &message)
    } else {
        None
    }
}

fn tidy(cell: &str, is_secret: bool) -> String {
    // Quotes after the separator's space are none to CSV.
    let quoted = cell.strip_prefix(' ').and_then(|cell| cell.trim().strip_prefix('"')?.strip_suffix('"'));
    if is_secret {
        return quoted.unwrap_or(cell.trim()).to_owned();
    }
    let cell = quoted.unwrap_or(cell).trim();
    let cell = cell.strip_prefix('\'').filter(|rest| looks_like_formula(rest)).unwrap_or(cell);
    ComposingNormalizerBorrowed::new_nfc().normalize(cell).into_owned()
}

/// Whether a spreadsheet would run it. Apostrophes in front count too, so that they survive an export.
fn looks_like_formula(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(['=', '+', '-', '@'])
}

fn escape(text: &str) -> String {
    if looks_like_formula(text) { format!("'{text}") } else { text.to_owned() }
}

/// The cell that reads back as exactly this value, if there is one.
pub fn cell_for(column: &str, value: &Value) -> Option<String> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Array(words) if words.iter().all(Value::is_string) => {
            words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
        }
        _ => ascii_json(value),
    };
    let cell = escape(&text);
    let read_back = Column::named(column)?.shape.read(tidy(&cell, false).into());
    (!cell.is_empty() && !cell.contains('\r') && read_back.as_ref() == Ok(value)).then_some(cell)
}

/// JSON in ASCII with escapes, which no tidying changes.
fn ascii_json(value: &Value) -> String {
    ironlease_types::json::escape(&value.to_string(), |c| !matches!(c, ' '..='~'))
}

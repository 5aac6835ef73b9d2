//! Rosters as spreadsheets save them.

use anyhow::{Context, Result};
use icu_normalizer::ComposingNormalizerBorrowed;
use serde_json::Value;

use super::columns::{Column, Target};
use super::{Problem, Roster};

/// How far down the header may be, under titles and notes.
const MAX_ROWS_ABOVE_HEADER: usize = 20;

/// Each record, with the line on which it starts.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (usize, csv::StringRecord)> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    reader.into_records().map_while(Result::ok).map(|record| {
        let (line, byte) = record.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
        // The position is that of the empty lines before it.
        (line + text.bytes().skip(byte).take_while(|&byte| byte == b'\n').count(), record)
    })
}

/// The delimiter and the header's index with which the most columns are known.
fn find_header(text: &str) -> Option<(u8, usize)> {
    let candidates = [b',', b';', b'\t'].into_iter().flat_map(|delimiter| {
        records(text, delimiter).take(MAX_ROWS_ABOVE_HEADER).enumerate().filter_map(
            move |(index, (_, record))| {
                let known: Vec<_> = record.iter().filter_map(Column::named).collect();
                known.iter().any(Column::identifies_node).then_some((known.len(), delimiter, index))
            },
        )
    });
    let best = candidates.min_by_key(|&(known, _, index)| (std::cmp::Reverse(known), index));
    best.map(|(_, delimiter, index)| (delimiter, index))
}

pub fn read(text: &str) -> Result<Roster> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (delimiter, above) = find_header(&text)
        .context("no row names the columns; start with one such as name,bmc_address,username,password,mac")?;
    let mut records = records(&text, delimiter).skip(above).peekable();
    let (line, header) = records.next().unwrap_or_default();
    let mut roster = Roster::default();
    let names: Vec<_> = header.iter().map(str::trim).collect();
    let column =
        |name: &&str| (!name.is_empty()).then(|| roster.column(&format!("row {line}"), name)).flatten();
    let is_secret: Vec<_> =
        names.iter().map(column).map(|column| column.is_some_and(holds_password)).collect();
    while let Some((line, record)) = records.next() {
        let place = format!("row {line}");
        let filled: Vec<_> = record.iter().enumerate().filter(|(_, cell)| !cell.trim().is_empty()).collect();
        if filled.is_empty() || matches!(filled[..], [(0, comment)] if comment.starts_with("# ")) {
            continue;
        }
        let stray = filled.iter().find(|(index, _)| names.get(*index).is_none_or(|name| name.is_empty()));
        if let Some((index, _)) = stray {
            let message =
                "the header has no name for this column; put a value that has the separator in quotes";
            roster.problems.push(Problem::new(&place, &(index + 1).to_string(), message));
        } else if let Some((index, cell)) = filled.last().filter(|_| records.peek().is_none())
            && cell.contains('\n')
            && text.matches('"').count() % 2 == 1
        {
            roster.problems.push(Problem::new(&place, names[*index], "a quote is never closed; close it"));
        } else {
            let cell =
                |&(index, cell): &(usize, &str)| (names[index], Value::from(tidy(cell, is_secret[index])));
            roster.add_row(place, None, filled.iter().map(cell).collect());
        }
    }
    Ok(roster)
}

fn holds_password(column: Column) -> bool {
    match column.target {
        Target::Bmc(key) => key == "password",
        Target::Key(_, key) => key.ends_with("password"),
        _ => false,
    }
}

fn tidy(cell: &str, is_secret: bool) -> String {
    // Quotes after the separator's space are none to CSV.
    let quoted = cell.strip_prefix(' ').and_then(|cell| cell.trim().strip_prefix('"')?.strip_suffix('"'));
    let cell = quoted.unwrap_or(cell).trim();
    if is_secret {
        return cell.to_owned();
    }
    let cell = cell.strip_prefix('\'').filter(|rest| looks_like_formula(rest)).unwrap_or(cell);
    ComposingNormalizerBorrowed::new_nfc().normalize(cell).into_owned()
}

/// Also if it has the apostrophes that make a formula text, so that those survive too.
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

/// With escapes, which no tidying changes.
fn ascii_json(value: &Value) -> String {
    let escape = |c: char| match c {
        ' '..='~' => c.to_string(),
        _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    value.to_string().chars().map(escape).collect()
}

//! The rows of a CSV text, and which of them name columns.

use ironlease_types::hardware::Driver;
use ironlease_types::names::is_unreserved;

use super::columns::{Column, plain};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How far down the header may be, under titles and notes.
const MAX_ROWS_ABOVE_HEADER: usize = 20;

pub struct Record {
    /// The line on which it starts.
    pub line: usize,
    pub cells: Vec<Cell>,
}

pub struct Cell {
    pub text: String,
    pub quotes: Quotes,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Quotes {
    None,
    Closed,
    /// It starts with a quote, and does not end with the matching one.
    Open,
}

/// The records of a text whose lines end in `\n`.
pub fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Record> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    reader.into_records().map_while(Result::ok).map(|record| {
        let (line, byte) = record.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
        // The position is that of the empty lines before it.
        let from_position = text.get(byte..).unwrap_or_default();
        let mut source = from_position.trim_start_matches('\n');
        let line = line + from_position.len() - source.len();
        Record { line, cells: record.iter().map(|cell| Cell::take(cell, &mut source)).collect() }
    })
}

impl Cell {
    /// Compares a cell with the start of `source`, and moves past it. The reader itself accepts any quoting.
    fn take(text: &str, source: &mut &str) -> Self {
        let (mut cell, mut length) = (Self { text: text.to_owned(), quotes: Quotes::None }, text.len());
        if source.starts_with('"') {
            length += text.matches('"').count() + 2;
            let inner = source.get(1..length).and_then(|written| written.trim_end().strip_suffix('"'));
            cell = match inner.map(|inner| inner.replace("\"\"", "\"")) {
                Some(inner) if inner.trim_end() == text.trim_end() => {
                    Self { text: inner, quotes: Quotes::Closed }
                }
                _ => Self { quotes: Quotes::Open, ..cell },
            };
        }
        *source = source.get(length + 1..).unwrap_or_default();
        cell
    }
}

/// Whether a cell holds an address, a number or a driver, as no column's name does.
fn is_value(text: &str) -> bool {
    let is_address = !text.contains(' ') && text.trim_end_matches(['.', ':']).contains(['.', ':']);
    (is_address || text.parse::<u64>().is_ok() || text.parse::<Driver>().is_ok())
        && Column::named(text).is_none()
}

impl Record {
    /// The cells that have more than spaces, trimmed, each with its index.
    pub fn filled(&self) -> impl Iterator<Item = (usize, &str)> {
        self.cells.iter().map(|cell| cell.text.trim()).enumerate().filter(|(_, text)| !text.is_empty())
    }

    pub fn text(&self, index: usize) -> &str {
        self.cells.get(index).map_or("", |cell| cell.text.trim())
    }

    /// Whether it is empty, or only a rule such as `---,---`.
    pub fn is_blank(&self) -> bool {
        self.filled().all(|(_, text)| text.chars().all(|c| "-=_:".contains(c)))
    }

    /// Which cell would name the column of nodes' names or UUIDs.
    pub fn name_index(&self) -> Option<usize> {
        let identifies = |text| Column::named(text).is_some_and(|column| column.identifies_node());
        self.filled().find(|&(_, text)| identifies(text)).map(|(index, _)| index)
    }

    fn known_columns(&self) -> usize {
        self.filled().filter(|(_, text)| Column::named(text).is_some()).count()
    }

    fn has_value(&self) -> bool {
        self.filled().any(|(_, text)| is_value(text))
    }

    /// Whether it has the names of `header`, in whatever spelling.
    pub fn repeats(&self, header: &Self) -> bool {
        let count = header.filled().count();
        let is_same = |(index, name): (usize, &str)| {
            let target = |text| Column::named(text).map(|column| column.target);
            // Alone in its row, `server` under `name` is a node.
            let is_synonym =
                || count > 1 && target(name).is_some_and(|own| target(self.text(index)) == Some(own));
            plain(self.text(index)) == plain(name) || is_synonym()
        };
        self.filled().count() == count && header.filled().all(is_same)
    }

    /// Whether it reads as a header, although it stands where a node's name is expected in `name_index`.
    pub fn is_other_header(&self, name_index: usize, follows_gap: bool) -> bool {
        let is_misplaced = Column::named(self.text(name_index)).is_some();
        (is_misplaced || follows_gap && self.name_index().is_some())
            && self.known_columns() > 1
            && !self.has_value()
    }

    /// Whether it reads as a node of the table that `header` starts, and as no title.
    pub fn is_node_under(&self, header: &Self) -> bool {
        let name = self.text(header.name_index().unwrap_or_default());
        let is_full = 2 * self.filled().count() > header.filled().count().max(3);
        !name.is_empty() && is_unreserved(name) && is_full && self.has_value()
    }
}

/// The delimiter and the header's line with which the most columns are known.
pub fn find_header(text: &str) -> Option<(u8, usize)> {
    let candidates = DELIMITERS.into_iter().flat_map(|delimiter| {
        let headers = records(text, delimiter).take(MAX_ROWS_ABOVE_HEADER);
        let headers = headers.filter(|record| record.name_index().is_some());
        headers.map(move |record| (record.known_columns(), delimiter, record.line))
    });
    let best = candidates.min_by_key(|&(known, _, line)| (std::cmp::Reverse(known), line));
    best.map(|(_, delimiter, line)| (delimiter, line))
}

/// The line of a header above `line` that has a row of its own under it, whatever its delimiter.
pub fn find_table_above(text: &str, line: usize) -> Option<usize> {
    DELIMITERS.into_iter().find_map(|delimiter| {
        let above = records(text, delimiter).take_while(|record| record.line < line);
        let above: Vec<_> = above.filter(|record| !record.is_blank()).collect();
        above.iter().zip(above.iter().skip(1)).find_map(|(header, row)| {
            let name = row.text(header.name_index()?);
            // In `Name,Hall 2` the second cell is a title, and names no column.
            let is_header = header.known_columns() > 1
                || !header.filled().any(|(_, text)| text.contains(|c: char| c.is_ascii_digit()));
            (is_header && !name.is_empty() && is_unreserved(name)).then_some(header.line)
        })
    })
}

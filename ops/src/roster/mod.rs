//! Files that list nodes: `ironlease enroll` and `ironlease export`.

mod address;
mod columns;
mod enroll;
mod export;
mod intake;
mod metal3;
mod plan;
mod records;
mod row;
mod table;
mod tree;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ironlease_types::names::quoted;
use serde_json::{Map, Value, json};

use self::columns::Column;
pub use self::enroll::Enroll;
pub use self::export::Export;
pub use self::row::Row;
use crate::client::{Failure, printable};
use crate::text_file;

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_PROBLEMS_SHOWN: usize = 100;

type Fields = Map<String, Value>;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Csv,
    Yaml,
    Json,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "csv" | "tsv" | "txt" => Some(Self::Csv),
            "yaml" | "yml" => Some(Self::Yaml),
            "json" => Some(Self::Json),
            _ => None,
        }
    }
}

/// What a file holds. A row with a problem is not among `rows`.
#[derive(Default)]
pub struct Roster {
    pub rows: Vec<Row>,
    pub problems: Vec<Problem>,
    notes: Vec<String>,
    chassis: Vec<Chassis>,
    /// The names met so far.
    columns: BTreeMap<String, Option<Column>>,
}

struct Chassis {
    place: String,
    fields: Fields,
}

impl Roster {
    pub fn read(path: &Path, format: Option<Format>) -> Result<Self> {
        let unreadable = || format!("cannot read {}", path.display());
        let unknown =
            "its name does not end in .csv, .yaml or .json; save it as one of these, or give --format";
        let format = format.or_else(|| Format::of(path)).context(unknown).with_context(unreadable)?;
        let text = text_file::with_line_feeds(&text_file::read(path, MAX_FILE_BYTES)?);
        let read = || {
            ensure!(!text.trim().is_empty(), "it is empty");
            match format {
                Format::Csv => table::read(&text),
                _ if metal3::is_manifest(&text) => metal3::read(&text),
                _ => tree::read(&text),
            }
        };
        read().with_context(unreadable)
    }

    fn complain(&mut self, place: &str, column: &str, message: impl Into<String>) {
        self.problems.push(Problem::new(place, column, message));
    }

    /// Says on standard error what of the file is not used.
    pub fn print_notes(&self) {
        self.notes.iter().for_each(|note| eprintln!("{}", printable(note)));
    }

    /// Adds a problem for each row that has the name, UUID or instance of an earlier one.
    pub fn check_repeats(&mut self) {
        let mut places = BTreeMap::new();
        for row in &self.rows {
            for field in ["name", "uuid", "instance_uuid"] {
                let Some(value) = row.text(field) else { continue };
                let first = *places.entry((field, value)).or_insert(&row.place);
                let message = || format!("'{}' is also in {first}; keep one of them", quoted(value));
                self.problems.extend((*first != row.place).then(|| row.problem(field, message())));
            }
        }
    }
}

#[derive(serde::Serialize)]
pub struct Problem {
    place: String,
    column: String,
    message: String,
}

impl Problem {
    fn new(place: &str, column: &str, message: impl Into<String>) -> Self {
        Self { place: place.into(), column: column.into(), message: message.into() }
    }

    /// Prints the problems in the order of the file, and returns the command's error.
    pub fn report(mut problems: Vec<Self>, file: &Path, consequence: &str) -> anyhow::Error {
        let number =
            |problem: &Self| problem.place.split(' ').nth(1).and_then(|number| number.parse::<usize>().ok());
        problems.sort_by_key(number);
        for problem in problems.iter().take(MAX_PROBLEMS_SHOWN) {
            eprintln!("{}", printable(&format!("{}: {problem}", file.display())));
        }
        let count = match problems.len() {
            1 => "1 problem".to_owned(),
            count @ ..=MAX_PROBLEMS_SHOWN => format!("{count} problems"),
            count => format!("{count} problems (--json lists them all)"),
        };
        let detail = format!("{} has {count}; {consequence}", file.display());
        let status = Some(reqwest::StatusCode::BAD_REQUEST);
        Failure { status, body: json!({"detail": detail, "problems": problems}) }.into()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, column {}: {}", self.place, self.column, self.message)
    }
}

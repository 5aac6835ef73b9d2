//! Filtering and sorting a list, and giving a verb many records.

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use futures_util::{StreamExt, stream};
use ironlease_types::fleet::parse_filter;
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::output::{Columns, cell, column, table};
use super::{AT_ONCE, Console, Failure, say};

#[derive(Args, Default)]
pub struct Listing {
    /// Only those with such a value in a column, as in name=web-*,db-*; may be repeated
    #[arg(long, value_name = "COLUMN=PATTERN")]
    pub filter: Vec<String>,
    /// A column to sort by
    #[arg(long, value_name = "COLUMN")]
    pub sort: Option<String>,
}

/// In this form `web-9` comes before `web-10`.
fn with_long_numbers(text: &str) -> String {
    let runs = text.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
    let padded = |run| match String::from_utf8_lossy(run) {
        digits if run[0].is_ascii_digit() => format!("{digits:0>20}"),
        other => other.to_lowercase(),
    };
    runs.map(padded).collect()
}

impl Listing {
    /// Items that have nothing in the column that is sorted by come last.
    pub(super) fn apply(&self, mut items: Vec<Value>, columns: &Columns) -> Result<Vec<Value>> {
        for text in &self.filter {
            for (heading, patterns) in parse_filter(text).map_err(|why| anyhow!(why))? {
                let patterns =
                    Vec::from_iter(patterns.iter().map(|it| WildMatch::new_case_insensitive(it.trim())));
                let read = column(columns, &heading)?;
                let matches = |value: &Value| patterns.iter().any(|pattern| pattern.matches(&cell(value)));
                items.retain(|item| match read(item) {
                    Value::Array(values) => values.iter().any(matches),
                    value => !value.is_null() && matches(&value),
                });
            }
        }
        if let Some(heading) = &self.sort {
            let read = column(columns, heading)?;
            items.sort_by_cached_key(|item| (read(item).is_null(), with_long_numbers(&cell(&read(item)))));
        }
        Ok(items)
    }
}

#[derive(Args)]
pub struct Chosen {
    #[arg(required_unless_present = "filter", value_name = "NAME")]
    names: Vec<String>,
    /// In place of names: all that `list` shows with this filter; may be repeated
    #[arg(long, value_name = "NAME=PATTERN", conflicts_with = "names")]
    filter: Vec<String>,
}

impl Chosen {
    /// `list` gives the records that a filter matches.
    pub(super) async fn names(
        self,
        list: impl AsyncFnOnce(Listing) -> Result<Vec<Value>>,
    ) -> Result<Vec<String>> {
        if self.filter.is_empty() {
            return Ok(self.names);
        }
        let found = list(Listing { filter: self.filter, sort: None }).await?;
        ensure!(!found.is_empty(), "nothing matches the filter; try it with `list`");
        Ok(found
            .iter()
            .filter_map(|it| Some(it["name"].as_str().or(it["uuid"].as_str())?.to_owned()))
            .collect())
    }
}

impl Console {
    /// Does the same to each, some at a time. One that fails stops no other, and gives the exit status. `act` gives the
    /// record as it ends, which is shown whole if it is the only one.
    pub(super) async fn for_each(
        &self,
        names: &[String],
        act: impl AsyncFn(&Self, &str) -> Result<Value>,
    ) -> Result<()> {
        if let [only] = names {
            return self.show(&act(self, only).await?);
        }
        let quiet = Self { client: self.client.clone(), as_json: true };
        let mut ended =
            stream::iter(names).map(async |name| (name, act(&quiet, name).await)).buffered(AT_ONCE);
        let (mut results, mut failures) = (Vec::new(), Vec::new());
        while let Some((name, outcome)) = ended.next().await {
            let reason = outcome.as_ref().err().map(|error| format!("{error:#}"));
            let result = if reason.is_none() { "done" } else { "failed" };
            self.progress(&format!("{} of {}: {name} {result}", results.len() + 1, names.len()));
            results.push(json!({"name": name, "result": result, "reason": reason}));
            failures.extend(outcome.err());
        }
        if !self.as_json {
            say(table(&results, &["name", "result", "reason"]))?;
        }
        let Some(first) = failures.first() else { return self.report(&json!({"results": results}), &[]) };
        let fault = first.downcast_ref::<Failure>().map(Failure::fault);
        let detail = format!("{} of the {} failed", failures.len(), names.len());
        Err(Failure { status: None, body: json!({"detail": detail, "fault": fault, "results": results}) }
            .into())
    }
}

//! What an import did, and what it could not carry.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use ironlease_types::fleet::{EntryKind, EntryResult, Outcome};
use serde::Serialize;
use serde_json::json;

use super::Source;
use crate::client::batch::{Group, Tally};
use crate::client::{Client, Console};

/// How many records are named with one remark.
const MAX_NAMES_SHOWN: usize = 10;

#[derive(Default, Serialize)]
pub struct ImportSummary {
    dry_run: bool,
    counts: Tally,
    not_imported: Vec<Remark>,
    notes: Vec<Remark>,
}

#[derive(Serialize)]
struct Remark {
    kind: String,
    name: String,
    message: String,
}

impl ImportSummary {
    pub fn new(dry_run: bool) -> Self {
        Self { dry_run, ..Self::default() }
    }

    pub fn note(&mut self, kind: &str, name: &str, message: &str) {
        self.notes.push(Remark { kind: kind.into(), name: name.into(), message: message.into() });
    }

    pub fn add_outcomes(&mut self, groups: &[Group], reports: &[Vec<EntryResult>]) {
        for (entry, report) in groups.iter().flatten().zip(reports.iter().flatten()) {
            self.counts.add(entry, report.outcome);
            let (kind, name) = (entry.kind.to_string(), entry.label());
            report.notes.iter().for_each(|note| self.note(&kind, name, note));
            if report.outcome == Outcome::Refused {
                let mut message = report.message.clone().unwrap_or_default();
                let is_mappable = |field: &&str| *field == "driver" || field.ends_with("_interface");
                if let Some(field) = report.field.as_deref().filter(is_mappable)
                    && let Some(old) = entry.fields.get(field).and_then(|old| old.as_str())
                {
                    message += &format!(" To replace it, give --map {field}:{old}=NEW.");
                }
                self.not_imported.push(Remark { kind, name: name.into(), message });
            }
        }
    }

    /// Notes the observed nodes that the source lacks. They may have come from another, so none is deleted.
    pub async fn add_departed(
        &mut self,
        conductor: &Client,
        source: &Source,
        group: Option<&str>,
    ) -> Result<()> {
        let listed: BTreeSet<_> =
            source.of(EntryKind::Node).filter_map(|node| node["uuid"].as_str()).collect();
        for node in super::cutover::nodes_in(conductor, group).await? {
            if node.observed && !listed.contains(node.uuid.to_string().as_str()) {
                let message =
                    "It is observed here, and the source does not list it. If it is gone, delete it here.";
                self.note("node", &node.label(), message);
            }
        }
        Ok(())
    }

    /// Fails if anything was left behind.
    pub fn show(&self, console: &Console) -> Result<()> {
        let mut lines: Vec<_> = self.counts.lines().collect();
        lines.extend(lines.is_empty().then(|| "The source has nothing to import.".into()));
        lines.extend(section("Notes:", &self.notes));
        lines.extend(section("Not imported:", &self.not_imported));
        lines.push(if self.dry_run {
            "This was a dry run: nothing was changed.".into()
        } else {
            "Imported nodes are only observed until `ironlease cutover`.".into()
        });
        console.conclude(json!(self), &lines, "records that cannot be imported", self.not_imported.len())
    }
}

/// A fleet's nodes are much alike, so each thing is said once, with the records that it is true of.
fn section(heading: &str, remarks: &[Remark]) -> Vec<String> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for remark in remarks {
        names.entry((&remark.kind, &remark.message)).or_default().push(remark.name.as_str());
    }
    let lines = names.into_iter().map(|((kind, message), names)| {
        let (shown, more) = names.split_at(names.len().min(MAX_NAMES_SHOWN));
        let more =
            if more.is_empty() { String::new() } else { format!(" and {} more (see --json)", more.len()) };
        format!("  {kind} {}{more}: {message}", shown.join(", "))
    });
    (!remarks.is_empty()).then(|| heading.to_owned()).into_iter().chain(lines).collect()
}

//! `ironlease enroll`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use ironlease_types::fleet::{EntryKind, EntryResult, Outcome};
use serde_json::{Value, json};

use super::intake::{self, Intake};
use super::plan::Plan;
use super::{Format, Problem, Roster};
use crate::client::Console;
use crate::client::batch::{self, Group, Tally};

const ROUTE: &str = "/fleet/v1/enrolments";

#[derive(clap::Args)]
pub struct Enroll {
    /// The roster, with columns such as name, bmc_address, username, password, mac, rack and traits
    file: PathBuf,
    /// The file's format; by default, what the file's name says
    #[arg(long)]
    format: Option<Format>,
    /// Check everything, say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    intake: Intake,
}

impl Enroll {
    pub async fn run(self, console: &Console) -> Result<()> {
        let mut roster = Roster::read(&self.file, self.format)?;
        roster.print_notes();
        roster.check_repeats();
        for row in roster.rows.iter().filter(|_| self.intake.is_asked_for()) {
            let message = "the host is in use, and an intake would erase it; take it out of the file, or leave --to out";
            roster.problems.extend(row.in_use_by.map(|field| Problem::new(&row.place, field, message)));
        }
        let Plan { groups, problems: of_plan, .. } = Plan::new(&console.client, &roster).await?;
        let mut reports = batch::send_in_order(&console.client, ROUTE, true, &groups).await?;
        let mut problems = std::mem::take(&mut roster.problems);
        for later in [of_plan, roster.refusals(&reports).collect()] {
            // A later check may find the same fault in other words.
            let cell = |problem: &Problem| (problem.place.clone(), problem.column.clone());
            let faulty: BTreeSet<_> = problems.iter().map(cell).collect();
            problems.extend(later.into_iter().filter(|problem| !faulty.contains(&cell(problem))));
        }
        if !problems.is_empty() {
            return Err(Problem::report(problems, &self.file, "nothing was changed"));
        }
        if !self.dry_run {
            reports = batch::send_in_order(&console.client, ROUTE, false, &groups).await?;
            let problems: Vec<_> = roster.refusals(&reports).collect();
            if !problems.is_empty() {
                let consequence = "the fleet changed after the check, and only the other rows were applied";
                return Err(Problem::report(problems, &self.file, consequence));
            }
        }
        let (mut document, mut lines) = self.summary(&groups, &reports);
        let nodes = Vec::from_iter(groups.iter().flatten().filter(|entry| entry.kind == EntryKind::Node));
        if self.intake.is_asked_for() && self.dry_run {
            let erased = intake::would_erase(console, &nodes).await?;
            let names = if erased.is_empty() { "no node".into() } else { erased.join(", ") };
            lines.push(format!("The intake would erase the disks of {names}."));
            document["would_erase"] = erased.into();
        } else if self.intake.is_asked_for() {
            lines.iter().for_each(|line| console.progress(line));
            let uuids = Vec::from_iter(nodes.iter().filter_map(|node| node.text("uuid")));
            return self.intake.run(console, &uuids, document).await;
        }
        console.report(&document, &lines)
    }

    /// For programs, and for people.
    fn summary(&self, groups: &[Group], reports: &[Vec<EntryResult>]) -> (Value, Vec<String>) {
        let (mut tally, mut changes, mut lines) = (Tally::default(), Vec::new(), Vec::new());
        for (entry, report) in groups.iter().flatten().zip(reports.iter().flatten()) {
            tally.add(entry, report.outcome);
            let (kind, label, outcome) = (entry.kind, entry.label(), report.outcome);
            lines.extend(report.notes.iter().map(|note| format!("{kind} {label}: {note}")));
            if outcome == Outcome::Unchanged {
                continue;
            }
            if self.dry_run || outcome == Outcome::Updated {
                lines.push(format!("{kind} {label}: {outcome} {}", report.changed.join(", ")));
            }
            changes.push(json!({"kind": kind, "name": label, "outcome": outcome, "changed": report.changed, "notes": report.notes}));
        }
        lines.extend(tally.lines());
        lines.extend(groups.is_empty().then(|| "The file lists no nodes.".into()));
        lines.extend(self.dry_run.then(|| "This was a dry run: nothing was changed.".into()));
        lines.iter_mut().for_each(|line| line.truncate(line.trim_end().len()));
        (json!({"dry_run": self.dry_run, "counts": tally, "changes": changes}), lines)
    }
}

impl Roster {
    /// The problems in `reports`, which are those of a [`Plan`]'s groups.
    fn refusals(&self, reports: &[Vec<EntryResult>]) -> impl Iterator<Item = Problem> {
        let (of_chassis, of_rows) = reports.split_at(self.chassis.len());
        let refusal =
            |report: &EntryResult| Some((report.field.clone().unwrap_or_default(), report.message.clone()?));
        let chassis = self.chassis.iter().zip(of_chassis).filter_map(move |(chassis, reports)| {
            refusal(reports.first()?).map(|(field, message)| Problem::new(&chassis.place, &field, message))
        });
        let rows = self.rows.iter().zip(of_rows).flat_map(move |(row, reports)| {
            let parts = std::iter::once(None).chain(row.portgroups.iter().chain(&row.ports).map(Some));
            parts.zip(reports).filter_map(move |(part, report)| {
                let (field, message) = refusal(report)?;
                Some(match part {
                    Some(part) => Problem::new(&row.place, &part.column, message),
                    None => row.problem(if field.is_empty() { "name" } else { &field }, message),
                })
            })
        });
        chassis.chain(rows)
    }
}

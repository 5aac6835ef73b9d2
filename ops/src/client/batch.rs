//! Sends many records to `/fleet/v1/enrolments` or `/fleet/v1/imports`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use ironlease_types::fleet::{Batch, BatchResult, Entry, EntryResult, MAX_GROUPS, Outcome};
use serde_json::json;

use super::{Client, typed};

/// Leaves room under the 1 MiB that a body may have.
const MAX_BATCH_BYTES: usize = 900 << 10;

/// Entries that are taken in order, such as a node and then its ports.
pub type Group = Vec<Entry>;
/// For each group, one result for each entry.
type Reports = Vec<Vec<EntryResult>>;

/// The groups are taken in any order.
async fn send(client: &Client, route: &str, dry_run: bool, groups: &[Group]) -> Result<Reports> {
    let (mut reports, mut rest) = (Vec::new(), groups);
    while !rest.is_empty() {
        let mut bytes = 0;
        let fitting = rest.iter().take(MAX_GROUPS).take_while(|group| {
            bytes += json!(group).to_string().len();
            bytes <= MAX_BATCH_BYTES
        });
        let batch;
        (batch, rest) = rest.split_at(fitting.count().max(1));
        let body = Batch { dry_run, groups: batch.to_vec() };
        let BatchResult { groups: answered } = typed(&client.post(route, json!(body)).await?)?;
        ensure!(answered.iter().map(Vec::len).eq(batch.iter().map(Vec::len)), "the answer is incomplete");
        reports.extend(answered);
    }
    Ok(reports)
}

/// Sends what others refer to before them: chassis, then nodes, each parent before its children.
/// The reports are in the order of `groups`.
pub async fn send_in_order(client: &Client, route: &str, dry_run: bool, groups: &[Group]) -> Result<Reports> {
    const REFERENCES: [&str; 2] = ["chassis_uuid", "parent_node"];
    let mut reports = vec![Vec::new(); groups.len()];
    let mut waiting: BTreeMap<usize, Group> = groups.iter().cloned().enumerate().collect();
    let head = |group: &Group, field: &str| group.first()?.text(field).map(str::to_owned);
    let places: BTreeMap<_, _> =
        groups.iter().enumerate().filter_map(|(place, group)| Some((head(group, "uuid")?, place))).collect();
    let referred = |group: &Group, field: &str| places.get(&head(group, field)?).copied();
    while !waiting.is_empty() {
        let waits = |group: &Group, field| referred(group, field).is_some_and(|it| waiting.contains_key(&it));
        let is_ready = |group: &Group| !REFERENCES.into_iter().any(|field| waits(group, field));
        let mut ready: Vec<_> =
            waiting.iter().filter(|(_, group)| is_ready(group)).map(|(&place, _)| place).collect();
        if ready.is_empty() {
            // A cycle, which the conductor refuses.
            ready = waiting.keys().copied().collect();
        }
        let mut wave: Vec<_> = ready.iter().filter_map(|place| waiting.remove(place)).collect();
        for (group, field) in (0..wave.len()).flat_map(|group| REFERENCES.map(|field| (group, field))) {
            // A dry run has not made what it refers to.
            let first_report = referred(&wave[group], field).and_then(|place| reports[place].first());
            if dry_run && first_report.is_some_and(|report: &EntryResult| report.outcome == Outcome::Created)
            {
                wave[group][0].fields.remove(field);
            }
        }
        let answered = send(client, route, dry_run, &wave).await?;
        for (place, report) in ready.into_iter().zip(answered) {
            reports[place] = report;
        }
    }
    Ok(reports)
}

/// How many records of each kind had each outcome.
#[derive(Default, serde::Serialize)]
pub struct Tally(BTreeMap<String, BTreeMap<Outcome, usize>>);

impl Tally {
    pub fn add(&mut self, entry: &Entry, outcome: Outcome) {
        *self.0.entry(entry.kind.to_string()).or_default().entry(outcome).or_default() += 1;
    }

    /// Such as `node: 2 created, 8 unchanged`.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(kind, counts)| {
            let counts: Vec<_> = counts.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
            format!("{kind}: {}", counts.join(", "))
        })
    }
}

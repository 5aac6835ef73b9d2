//! Taking many records at once, from a roster or from another service.

mod copy;
mod enrol;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt};
use ironlease_model::plain::MAX_PER_NODE;
use ironlease_model::{Draft, Node, Record, import};
use ironlease_types::fleet::{Batch, BatchResult, Entry, EntryKind, EntryResult, MAX_GROUPS, Outcome};
use ironlease_types::hardware::Driver;
use ironlease_types::{Id, MASK, Refusal};
use serde_json::Value;
use strum::IntoEnumIterator;

use crate::call::{Call, ok};
use crate::error::{Answer, ApiError};
use crate::ironic::document::parse_uuid;
use crate::route::{Route, Rule, post};

/// How many groups are in progress at once: about what the store takes in one batch.
const GROUPS_AT_ONCE: usize = 64;
/// How many of an entry's fields are tried, in the search for the one at fault.
const MAX_SUSPECTS: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Enrol,
    Import,
}

pub fn routes() -> Vec<Route> {
    let (enrol, import) = (|call| take(call, Mode::Enrol), |call| take(call, Mode::Import));
    let routes = [
        post("/fleet/v1/enrolments", Rule::Admin, enrol, "Create or update the records of a roster"),
        post("/fleet/v1/imports", Rule::Admin, import, "Copy records that another service shows"),
    ];
    routes.map(|route| route.body::<Batch>().answers::<BatchResult>()).into()
}

async fn take(call: Call, mode: Mode) -> Answer {
    let Batch { dry_run, groups } = call.json()?;
    if groups.len() > MAX_GROUPS {
        return Err(ApiError::invalid(format!("A request has at most {MAX_GROUPS} groups. Send several.")));
    }
    // Nodes that join one chassis or parent all rewrite it, and those of one BMC may be twins, so they take turns.
    let bmc_of = |head: &Entry| {
        let driver: Driver = head.text("driver")?.parse().ok()?;
        Some((driver.address)(head.fields.get("driver_info")?.as_object()?)?.bmc)
    };
    let mut lanes = BTreeMap::<_, Vec<_>>::new();
    for (index, group) in groups.iter().enumerate() {
        let shared = group.first().and_then(|head| head.text("chassis_uuid").or(head.text("parent_node")));
        let shared = shared.map(str::to_owned).or_else(|| bmc_of(group.first()?));
        lanes.entry(shared.ok_or(index)).or_default().push(index);
    }
    let importer = Importer { call: &call, mode, dry_run };
    let in_turn = |lane: Vec<usize>| async {
        let mut reports = Vec::new();
        for index in lane {
            reports.push((index, importer.group(&groups[index]).await?));
        }
        Answer::Ok(reports)
    };
    let running: Vec<_> = lanes.into_values().map(in_turn).collect();
    let mut reports: Vec<_> =
        futures_util::stream::iter(running).buffer_unordered(GROUPS_AT_ONCE).try_concat().await?;
    reports.sort_by_key(|(index, _)| *index);
    Ok(ok(&BatchResult { groups: reports.into_iter().map(|(_, reports)| reports).collect() }))
}

/// Takes the groups of one request.
#[derive(Clone, Copy)]
struct Importer<'a> {
    call: &'a Call,
    mode: Mode,
    dry_run: bool,
}

impl Importer<'_> {
    /// The first entry is a node if there are others, which are its parts.
    async fn group(self, entries: &[Entry]) -> Result<Vec<EntryResult>, ApiError> {
        let Some((head, parts)) = entries.split_first() else { return Ok(Vec::new()) };
        let is_crowded = |kind| parts.iter().filter(|part| part.kind == kind).count() > MAX_PER_NODE;
        if let Some(kind) = EntryKind::iter().find(|&kind| is_crowded(kind)) {
            let message = format!("A node has at most {MAX_PER_NODE} of the kind {kind}. List fewer.");
            return Ok(stop_at(refused(Refusal::invalid(message), None), parts));
        }
        let node =
            id_of::<Node>(head).ok().filter(|_| self.mode == Mode::Import && head.kind == EntryKind::Node);
        let listed: BTreeSet<_> =
            parts.iter().filter_map(|part| id_of::<()>(part).ok()).map(Id::uuid).collect();
        let prune = |draft: &mut Draft| node.map_or(0, |node| import::prune(draft, node, &listed));
        if self.dry_run {
            return self.rehearse(head, parts, prune).await;
        }

        let taking = self.call.transact(|draft| {
            let report = self.entry(draft, head);
            if let Some(node) = node.filter(|_| report.outcome == Outcome::Refused) {
                import::mark_out_of_date(draft, node);
            }
            Ok(report)
        });
        let mut reports = vec![taking.await?];
        if stops(&reports[0]) {
            return Ok(stop_at(reports.remove(0), parts));
        }
        // First, so that a part that replaces another can have its address.
        while node.is_some() && self.call.transact(|draft| Ok(prune(draft))).await? > 0 {
            note_pruning(&mut reports[0]);
        }
        for part in parts {
            reports.push(self.call.transact(|draft| Ok(self.entry(draft, part))).await?);
        }
        Ok(reports)
    }

    /// Decides all in one draft, so that the parts find their node, and throws that away.
    async fn rehearse(
        self,
        head: &Entry,
        parts: &[Entry],
        prune: impl Fn(&mut Draft) -> usize,
    ) -> Result<Vec<EntryResult>, ApiError> {
        let mut reports = Vec::new();
        let decide = |draft: &mut Draft| {
            reports = vec![self.entry(draft, head)];
            if stops(&reports[0]) {
                reports = stop_at(reports.remove(0), parts);
            } else if prune(draft) > 0 {
                note_pruning(&mut reports[0]);
                // The addresses of what was pruned are not free until a commit, so they cannot be checked.
                let unchecked =
                    |part| self.decide(draft, part).unwrap_or_else(|refusal| refused(refusal, None));
                reports.extend(parts.iter().map(unchecked));
            } else {
                reports.extend(parts.iter().map(|part| self.entry(draft, part)));
            }
            Err::<(), _>(Refusal::conflict("This is a dry run."))
        };
        match self.call.api.cluster.transact(&self.call.origin, decide).await {
            Ok(()) | Err(ironlease_cluster::Error::Refused(_)) => Ok(reports),
            Err(error) => Err(error.into()),
        }
    }

    fn decide(self, draft: &mut Draft, entry: &Entry) -> Result<EntryResult, Refusal> {
        match self.mode {
            Mode::Enrol => enrol::decide(draft, entry, self.call),
            Mode::Import => copy::decide(draft, entry, self.call),
        }
    }

    fn entry(self, draft: &mut Draft, entry: &Entry) -> EntryResult {
        import::attempt(draft, true, |draft| self.decide(draft, entry)).unwrap_or_else(|refusal| {
            let field = self.field_at_fault(draft, entry, &refusal);
            refused(refusal, field)
        })
    }

    /// The key that the refusal starts with or else the field without which it would not be given.
    fn field_at_fault(self, draft: &mut Draft, entry: &Entry, refusal: &Refusal) -> Option<String> {
        if refusal.message.starts_with("driver_info.") {
            return refusal.message.split(' ').next().map(Into::into);
        }
        // Without these an entry is refused for their absence, so they are what is left.
        let is_needed = |name: &str| ["driver", "address", "provision_state"].contains(&name);
        let is_given = |name: &str| ["uuid", "node_uuid", "created_at", "driver_info"].contains(&name);
        let mut suspects: Vec<_> =
            entry.fields.keys().filter(|name| !is_given(name)).take(MAX_SUSPECTS).collect();
        suspects.sort_by_key(|name| is_needed(name));
        let is_at_fault = |name: &&String| {
            let mut without = entry.clone();
            without.fields.remove(*name);
            import::attempt(draft, false, |draft| self.decide(draft, &without)).err().as_ref()
                != Some(refusal)
                && (!is_needed(name) || entry.text(name).is_some_and(|value| refusal.message.contains(value)))
        };
        suspects.into_iter().find(is_at_fault).cloned()
    }
}

fn refused(refusal: Refusal, field: Option<String>) -> EntryResult {
    EntryResult { message: Some(refusal.message), field, ..Outcome::Refused.into() }
}

fn stops(head: &EntryResult) -> bool {
    matches!(head.outcome, Outcome::Refused | Outcome::Kept)
}

fn stop_at(head: EntryResult, parts: &[Entry]) -> Vec<EntryResult> {
    let of_parts = if head.outcome == Outcome::Kept { Outcome::Kept } else { Outcome::Skipped };
    std::iter::once(head).chain(parts.iter().map(|_| of_parts.into())).collect()
}

fn note_pruning(node: &mut EntryResult) {
    const NOTE: &str = "Its ports and other parts that the source no longer has are deleted.";
    if node.notes.last().is_none_or(|last| last != NOTE) {
        node.notes.push(NOTE.into());
    }
}

fn id_of<T>(entry: &Entry) -> Result<Id<T>, Refusal> {
    parse_uuid("uuid", entry.text("uuid").unwrap_or_default()).map(Id::new)
}

fn compare<T: Record>(old: Option<&T>, new: &T) -> EntryResult {
    match old.map(|old| import::changed_fields(old, new)) {
        None => Outcome::Created.into(),
        Some(changed) if changed.is_empty() => Outcome::Unchanged.into(),
        Some(changed) => EntryResult { changed, ..Outcome::Updated.into() },
    }
}

fn has_mask(value: &Value) -> bool {
    value.to_string().contains(MASK)
}

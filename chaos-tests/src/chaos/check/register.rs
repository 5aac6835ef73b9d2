//! Invariant 3: what clients were told, against the store and against one another.
//!
//! Each node's cell is a register, and no value is written twice.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ironlease_model::Key;
use porcupine_rs::{CheckResult, Model, check_operations_timeout};

use super::{Findings, Rule};
use crate::chaos::history::{Answer, History};
use crate::chaos::records::Record;
use crate::chaos::workload::Operation;

/// For one node's search.
const TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Clone)]
struct Register;

#[derive(Clone, Debug)]
enum Access {
    Read(u64),
    Write(u64),
}

impl Model for Register {
    type State = u64;
    type Op = Access;
    type Metadata = ();

    fn init() -> u64 {
        0
    }

    fn step(state: &u64, access: &Access) -> (bool, u64) {
        match *access {
            Access::Read(value) => (value == *state, *state),
            Access::Write(value) => (true, value),
        }
    }
}

pub(super) fn check(history: &History, findings: &mut Findings) {
    let (landed, records) = what_landed(history, findings);
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for call in &history.calls {
        let (node, cell) = (&call.subject, call.cell);
        if call.made.is_some_and(|uuid| !records.contains(&uuid)) {
            let detail = format!("{} of {node} was acknowledged, and the store never had it", call.operation);
            findings.add(Rule::LostWrite, call.ended, detail);
        }
        let (access, ended) = match (call.operation, &call.answer, landed.get(&cell)) {
            (Operation::ReadNode, Answer::Done, _) => (Access::Read(cell), call.ended),
            (Operation::PatchNode, Answer::Done, Some(_)) => (Access::Write(cell), call.ended),
            (Operation::PatchNode, Answer::Done, None) => {
                let detail = format!("{cell} was acknowledged for {node}, and the store never had it");
                findings.add(Rule::LostWrite, call.ended, detail);
                continue;
            }
            (Operation::PatchNode, Answer::Refused, Some(&at)) => {
                findings.add(Rule::PhantomWrite, at, format!("{cell} was refused for {node}, and written"));
                (Access::Write(cell), at.max(call.ended))
            }
            // The store says whether an unanswered write landed, and by when.
            (Operation::PatchNode, _, Some(&at)) => (Access::Write(cell), at.max(call.ended)),
            _ => continue,
        };
        by_node.entry(node).or_default().push(porcupine_rs::Operation::<Register> {
            client_id: None,
            call_time: call.began.as_micros() as i64,
            return_time: ended.as_micros() as i64,
            op: access,
            metadata: None,
        });
    }
    for (node, accesses) in by_node {
        let detail = match check_operations_timeout(&accesses, TIMEOUT) {
            CheckResult::Ok => continue,
            CheckResult::Illegal => "fits no order of that node's reads and writes",
            CheckResult::Unknown => "could not be put in order in time",
        };
        let Some(read) = first_misfit(&accesses) else { continue };
        let (at, access) = (Duration::from_micros(read.call_time as u64), &read.op);
        findings.add(Rule::NotLinearizable, at, format!("{access:?} of {node} {detail}"));
    }
}

/// Writes alone always have an order, so some read is the first that spoils it.
fn first_misfit(
    accesses: &[porcupine_rs::Operation<Register>],
) -> Option<&porcupine_rs::Operation<Register>> {
    let (reads, writes): (Vec<_>, Vec<_>) = accesses.iter().partition(|it| matches!(it.op, Access::Read(_)));
    let places: Vec<_> = (0..reads.len()).collect();
    let fitting = places.partition_point(|&last| {
        let part: Vec<_> = writes.iter().chain(&reads[..=last]).map(|access| (*access).clone()).collect();
        matches!(check_operations_timeout(&part, TIMEOUT), CheckResult::Ok)
    });
    reads.get(fitting).copied().or(accesses.last())
}

/// When each value was first seen in the store, and the UUID of every record that it ever had.
fn what_landed(
    history: &History,
    findings: &mut Findings,
) -> (BTreeMap<u64, Duration>, BTreeSet<uuid::Uuid>) {
    let (mut landed, mut records, mut cells) = (BTreeMap::new(), BTreeSet::new(), BTreeMap::new());
    for commit in &history.commits {
        for (key, record) in commit.puts() {
            records.extend(Key::parse(key).map(|key| key.uuid));
            if let Record::Node(node) = record
                && cells.insert(key, node.cell).unwrap_or(0) != node.cell
                && (node.cell == 0 || landed.insert(node.cell, commit.at).is_some())
            {
                let detail = format!("revision {} took {} back to {}", commit.revision, node.name, node.cell);
                findings.add(Rule::PhantomWrite, commit.at, detail);
            }
        }
    }
    (landed, records)
}

//! Invariant 3 for the calls that write no cell: what was acknowledged is in the store's history.

use std::collections::BTreeMap;
use std::time::Duration;

use ironlease_cluster::store::Revision;

use super::{Findings, Rule};
use crate::chaos::history::{Answer, History};
use crate::chaos::records::{Node, Record};
use crate::chaos::workload::Operation;

/// What is true of a node right after this operation.
fn effect(operation: Operation) -> Option<fn(&Node) -> bool> {
    fn goal(node: &Node) -> &str {
        node.work.as_ref().map_or("", |work| work.goal)
    }
    Some(match operation {
        Operation::Hold => |node| node.is_held_by_operator,
        Operation::Release => |node| !node.in_maintenance(),
        Operation::Deploy => |node| goal(node) == "deploy",
        Operation::Undeploy => |node| goal(node) == "undeploy" || node.is_to_undeploy,
        Operation::Provide => |node| goal(node) == "provide",
        Operation::Power => |node| goal(node) == "power",
        _ => return None,
    })
}

pub(super) fn check(history: &History, findings: &mut Findings) {
    let (mut versions, mut cells) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for commit in &history.commits {
        for (_, record) in commit.puts() {
            let Record::Node(node) = record else { continue };
            versions.entry(&node.name).or_default().push((commit, node));
            cells.entry(node.cell).or_insert(commit.revision);
        }
    }
    // The harness hears of a revision late. But a cell that was sent after an answer has a later revision.
    let patches = history.calls.iter().filter(|call| call.operation == Operation::PatchNode);
    let landmarks: BTreeMap<Duration, Revision> =
        patches.filter_map(|call| Some((call.began, *cells.get(&call.cell)?))).collect();
    for call in history.calls.iter().filter(|call| call.answer == Answer::Done) {
        let (Some(effect), Some(versions)) = (effect(call.operation), versions.get(&call.subject)) else {
            continue;
        };
        let landmark = landmarks.range(call.ended + Duration::from_micros(1)..).next();
        let newest = landmark.map_or(Revision::MAX, |(_, revision)| *revision);
        let oldest = versions.partition_point(|(commit, _)| commit.at < call.began).saturating_sub(1);
        let mut meanwhile = versions[oldest..].iter().take_while(|(commit, _)| commit.revision <= newest);
        if !meanwhile.any(|(_, node)| effect(node)) {
            let detail = format!(
                "{} of {} was acknowledged, and the store never had it",
                call.operation, call.subject
            );
            findings.add(Rule::LostWrite, call.ended, detail);
        }
    }
}

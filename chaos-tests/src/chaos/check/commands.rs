//! Invariant 2: the BMCs' logs against the store's reservations.
//!
//! A permit comes from a read of the reservation, and ends a fixed time after that read began. So a
//! command that was stamped later than that after its reservation ended had none. A slow machine can
//! only make the end seem later and the command earlier, so it raises no false alarm.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Findings, Rule};
use crate::chaos::Fault;
use crate::chaos::history::{History, Tenure};

/// What the docs promise. It is not the product's constant, so that raising that one is noticed.
const PERMIT_LIFETIME: Duration = Duration::from_secs(2);

/// A permit ends before its lease does, unless a troubled etcd has ended the lease early.
fn grace(history: &History, tenure: &Tenure) -> Duration {
    let was_troubled = history.faults.iter().any(|episode| {
        matches!(episode.fault, Fault::EtcdPause | Fault::EtcdKill | Fault::EtcdQuorum)
            && tenure.ended.is_some_and(|at| (episode.began..episode.ended + PERMIT_LIFETIME).contains(&at))
    });
    if tenure.ended_with_lease && !was_troubled { Duration::ZERO } else { PERMIT_LIFETIME }
}

pub(super) fn check(history: &History, findings: &mut Findings) {
    let tenures = history.tenures();
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for command in &history.commands {
        let (stamp, node) = (&command.stamp, &command.node);
        let of_node = tenures.get(node).map_or(&[][..], Vec::as_slice);
        let known = &of_node[..of_node.partition_point(|tenure| tenure.token <= stamp.seen)];
        let why = match known.iter().rfind(|tenure| tenure.holder == stamp.conductor) {
            None => "which it had never reserved".to_owned(),
            Some(tenure) => match tenure.ended.and_then(|ended| stamp.at.checked_sub(ended)) {
                Some(late) if late > grace(history, tenure) => {
                    format!("{late:.1?} after its reservation ended")
                }
                _ => {
                    by_node.entry(node).or_default().push((stamp.at, tenure.token, command));
                    continue;
                }
            },
        };
        let detail = format!("{} sent {} to {node}, {why}", stamp.conductor, command.what);
        findings.add(Rule::CommandWithoutPermit, stamp.at, detail);
    }
    for (node, mut commands) in by_node {
        commands.sort_by_key(|(at, token, _)| (*at, *token));
        for pair in commands.windows(2) {
            let [(_, newer, first), (at, older, second)] = pair else { continue };
            if older < newer && first.stamp.conductor != second.stamp.conductor {
                let (former, successor) = (&second.stamp.conductor, &first.stamp.conductor);
                let detail = format!(
                    "{former} sent {} to {node} after its successor {successor} had begun",
                    second.what
                );
                findings.add(Rule::OverlappingPermits, *at, detail);
            }
        }
    }
}

//! Invariants 1 and 4: who may write, and what a reservation hangs on.

use std::time::Duration;

use ironlease_model::{Key, Kind};

use super::{Findings, Rule};
use crate::chaos::history::Commit;
use crate::chaos::records::{Holder, Node, Record, State, key};

/// Steps that only the holder of the reservation can have carried out.
const HARDWARE_STEPS: [&str; 10] = [
    "power_on",
    "power_off",
    "insert_media",
    "eject_media",
    "insert_config_drive",
    "eject_config_drive",
    "set_boot_device",
    "await_boot",
    "capture_disk",
    "restore_disk",
];

pub(super) fn check_writers(before: &State, commit: &Commit, findings: &mut Findings) {
    let revision = commit.revision;
    for (key, record) in commit.puts() {
        match (record, before.get(key)) {
            (Record::Reservation(new), Some(Record::Reservation(old))) => {
                let detail =
                    format!("revision {revision} gave {key} to {} while {} held it", new.name, old.name);
                findings.add(Rule::TwoHolders, commit.at, detail);
            }
            (Record::Witness(witness), _) => {
                let writer = &witness.conductor;
                let stands = |(key, at): &(String, _)| before.records.get(key).map_or(0, |it| it.0) == *at;
                if !witness.members.iter().all(stands) {
                    let detail = format!("revision {revision} is {writer}'s, whose membership had ended");
                    findings.add(Rule::FencedWrite, commit.at, detail);
                }
                let member = witness.members.iter().find_map(|(key, _)| match before.get(key) {
                    Some(Record::Member(member)) if member.name == *writer => Some(member),
                    _ => None,
                });
                for (key, record) in commit.puts().filter(|(key, _)| witness.keys.contains(key)) {
                    if witness.members.is_empty() && is_a_step(before.get(key), record) {
                        let detail = format!("in revision {revision} {writer} moved {key} on, with no fence");
                        findings.add(Rule::FencedWrite, commit.at, detail);
                    }
                    if let Record::Node(new) = record
                        && let Some(why) = trespass(before, key, new, member)
                    {
                        let detail = format!("in revision {revision} {writer} moved {} on, {why}", new.name);
                        findings.add(Rule::FencedWrite, commit.at, detail);
                    }
                }
            }
            _ => {}
        }
    }
}

/// Whether only an actor makes this change. A request needs no membership.
fn is_a_step(old: Option<&Record>, new: &Record) -> bool {
    match (old, new) {
        (_, Record::Reservation(_)) => true,
        (Some(Record::Node(Node { work: Some(old), .. })), Record::Node(Node { work: Some(new), .. })) => {
            old.id == new.id && old.has_failed == new.has_failed && new.steps_left < old.steps_left
        }
        (Some(Record::Instance { node: None, .. }), Record::Instance { node: Some(_), .. }) => true,
        (Some(Record::Stack { is_busy: true, .. }), Record::Stack { is_busy: false, .. }) => true,
        _ => false,
    }
}

/// Why `writer` had no right to this version of a node.
fn trespass(before: &State, node_key: &str, new: &Node, writer: Option<&Holder>) -> Option<String> {
    let Record::Node(Node { work: Some(work), .. }) = before.get(node_key)? else { return None };
    let has_given_way = work.gives_way && new.work.as_ref().is_none_or(|next| next.id != work.id);
    // An agent's inventory ends the wait for it, at whichever conductor it arrives.
    let has_inventory = work.step == "await_inventory"
        && new.work.as_ref().is_some_and(|next| {
            next.id == work.id && (next.step == "add_ports" || next.has_failed) && next.step != work.step
        });
    if new.work.as_ref() == Some(work) || has_given_way || has_inventory {
        return None;
    }
    match before.get(&key(Kind::Reservation, Key::parse(node_key)?.uuid)) {
        Some(Record::Reservation(holder)) => {
            (writer != Some(holder)).then(|| format!("which {} held", holder.name))
        }
        _ => {
            let is_past_it = new.work.as_ref().is_none_or(|next| {
                next.id != work.id
                    || (next.steps_left < work.steps_left && next.has_failed == work.has_failed)
            });
            (is_past_it && HARDWARE_STEPS.contains(&work.step))
                .then(|| format!("past {}, with no reservation", work.step))
        }
    }
}

pub(super) fn check_leases(state: &State, at: Duration, findings: &mut Findings) {
    for (uuid, record) in state.all(Kind::Reservation) {
        let Record::Reservation(holder) = record else { continue };
        let is_holder =
            |(_, record): (_, &Record)| matches!(record, Record::Member(member) if member == holder);
        if holder.lease.is_none() || !state.all(Kind::Member).any(is_holder) {
            let detail =
                format!("at revision {} {} holds {uuid} on no member's lease", state.revision, holder.name);
            findings.add(Rule::ReservationOutlivesLease, at, detail);
        }
    }
}

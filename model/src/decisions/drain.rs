//! Whether a conductor may leave its cluster.

use ironlease_types::Refusal;
use ironlease_types::names::quoted;

use crate::cache::Fleet;
use crate::records::Member;

/// Refuses to drain the last conductor of a group.
pub fn require_successor(fleet: &Fleet, name: &str) -> Result<(), Refusal> {
    let Some(Member { conductor_group: group, .. }) = fleet.member(name) else { return Ok(()) };
    if fleet.live_members().any(|other| other.name != name && other.conductor_group == *group) {
        return Ok(());
    }
    Err(Refusal::conflict(format!(
        "{name} is the last conductor of the group '{}', whose nodes would wait. Start another, or force it (--force).",
        quoted(group)
    )))
}

//! Creating, changing and deleting, which are the same for every [`Plain`] record.

use ironlease_types::{Id, Refusal, Unknown};

use crate::records::{Fields, Node, Plain, Record, Tag};
use crate::transaction::Draft;

/// Of ports, of port groups, of volume connectors and of volume targets.
pub const MAX_PER_NODE: usize = 256;

/// The rules for what users may set.
pub trait Settings: Fields {
    /// Checks them against the rest of the fleet, and gives them their stored form.
    fn admitted(self, draft: &mut Draft, old: Option<&Plain<Self>>) -> Result<Self, Refusal>;

    /// Whether the node's state lets a user change these settings to `new`.
    fn permit_change(&self, _new: &Self, _node: &Node) -> Result<(), Refusal> {
        Ok(())
    }

    fn permit_deletion(_record: &Plain<Self>, _draft: &Draft) -> Result<(), Refusal> {
        Ok(())
    }
}

pub fn create<S: Settings>(
    draft: &mut Draft,
    id: Option<Id<Plain<S>>>,
    settings: S,
) -> Result<Plain<S>, Refusal> {
    let settings = settings.admitted(draft, None)?;
    let id = id.unwrap_or_else(|| draft.new_id());
    draft.create(Plain { id, created_at: draft.now, updated_at: None, settings, unknown: Unknown::new() })
}

/// Whatever its node is doing: for an inspection or an import. A user's request goes through [`edit`].
pub fn update<S: Settings>(
    draft: &mut Draft,
    mut record: Plain<S>,
    settings: S,
) -> Result<Plain<S>, Refusal> {
    let mut settings = settings.admitted(draft, Some(&record))?;
    *settings.unknown() = std::mem::take(record.settings.unknown());
    Ok(draft.put_announced(Plain { settings, updated_at: Some(draft.now), ..record }))
}

pub fn edit<S: Settings>(draft: &mut Draft, record: Plain<S>, settings: S) -> Result<Plain<S>, Refusal> {
    let old = record.settings.clone();
    let updated = update(draft, record, settings)?;
    for node in [old.node(), updated.settings.node()] {
        if let Some(mut node) = editable_node(draft, node)? {
            old.permit_change(&updated.settings, &node)?;
            // A port's address or cable may have changed.
            if node.settings.uses_fabric() && node.is_occupied() {
                node.follow_vifs(draft);
                draft.put(node);
            }
        }
    }
    Ok(updated)
}

pub fn delete<S: Settings>(draft: &mut Draft, record: &Plain<S>) -> Result<(), Refusal> {
    editable_node(draft, record.settings.node())?;
    S::permit_deletion(record, draft)?;
    draft.delete(record.id);
    Ok(())
}

fn editable_node(draft: &mut Draft, id: Option<Id<Node>>) -> Result<Option<Node>, Refusal> {
    let node = id.and_then(|id| draft.get(id));
    node.iter().try_for_each(|node| node.require_editable_parts(draft.fleet))?;
    Ok(node)
}

/// Makes a record one of at most `most` that `index` lists under `owner`. The owner is rewritten, so that a
/// deletion of it which did not see the newcomer cannot commit.
pub(crate) fn join<T: Record>(
    draft: &mut Draft,
    owner: Id<T>,
    index: &Tag,
    most: usize,
) -> Result<T, Refusal> {
    let noun = T::KIND.noun();
    let record = draft.get(owner).ok_or_else(|| Refusal::invalid(Refusal::not_found(noun, owner).message))?;
    if draft.fleet.count(index) >= most {
        return Err(Refusal::invalid(format!(
            "{noun} {owner} has at most {most} of these. Remove one first."
        )));
    }
    draft.put(record.clone());
    Ok(record)
}

/// Hangs a record on its node, unless it hangs there already.
pub(crate) fn join_node<S: Settings>(
    draft: &mut Draft,
    new: &S,
    old: Option<&Plain<S>>,
    index: fn(Id<Node>) -> Tag,
) -> Result<(), Refusal> {
    match new.node().filter(|&node| old.is_none_or(|old| old.settings.node() != Some(node))) {
        Some(node) => join(draft, node, &index(node), MAX_PER_NODE).map(drop),
        None => Ok(()),
    }
}

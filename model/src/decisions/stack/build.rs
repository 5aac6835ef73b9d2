//! Brings one resource to its goal. What it creates commits together with the record that owns it.

use ironlease_hot::{Change, Definition, DeletionPolicy, Kind, Properties};
use ironlease_types::{Id, Refusal, Sealed, Unknown};
use uuid::Uuid;

use super::attributes::find_existing;
use super::{Attributes, inventory, server};
use crate::cache::Fleet;
use crate::records::{
    Instance, Part, Physical, Progress, Record, Resource, Saved, Snapshot, Stack, StackAction, Stage, Status,
    Tag, Vif,
};
use crate::transaction::{Draft, require_external_seen};

/// A resource's record holds several of these, and must fit one transaction.
const MAX_VALUE_BYTES: usize = 64 * 1024;

/// The resource that is being built, and what it is built for.
pub(super) struct ResourceBuild<'a> {
    pub stack: &'a Stack,
    pub resource: &'a Resource,
    /// What the snapshot that is being restored has of this resource.
    pub saved: Option<&'a Saved>,
}

enum Built {
    Unchanged(Physical),
    Changed(Physical),
    Started(Physical),
    /// It has made room, and goes on in the next commit.
    NotYet,
}

pub(super) fn step(
    draft: &mut Draft,
    stack: &Stack,
    resource: &mut Resource,
    restores: Option<Id<Snapshot>>,
) {
    let fleet = draft.fleet;
    let action = if resource.current.is_some() { StackAction::Update } else { StackAction::Create };
    if let Some(pending) = resource.pending.take() {
        let settle = if pending.kind == Kind::Port { inventory::settle_port } else { server::settle };
        return settle(draft, stack, resource, pending);
    }
    let depths = resource
        .depends_on
        .iter()
        .filter_map(|&id| fleet.get(id))
        .map(|dependency| dependency.depth.saturating_add(1));
    resource.depth = depths.max().unwrap_or(0);
    let part = restores.and_then(|snapshot| fleet.get(Part::id_for(snapshot, resource.id())));
    draft.acting_for = fleet.creator(stack.id);
    let building = ResourceBuild { stack, resource, saved: part.map(|part| &part.saved) };
    let built = draft.all_or_nothing(|draft| {
        let definition =
            resource.definition().ok_or_else(|| Refusal::invalid("Its definition cannot be read."))?;
        build(draft, &building, &definition)
    });
    match built {
        Err(refusal) => resource.fail(draft, stack, action, refusal),
        Ok(Built::NotYet) => {}
        Ok(Built::Unchanged(physical)) if resource.status.stage == Stage::Complete => {
            (resource.current, resource.progress) = (Some(physical), Progress::Done);
        }
        Ok(Built::Unchanged(physical) | Built::Changed(physical)) => {
            resource.complete(draft, stack, action, physical)
        }
        Ok(Built::Started(physical)) => {
            resource.leftovers.retain(|leftover| leftover.id != physical.id);
            (resource.pending, resource.progress) = (Some(physical), Progress::Working);
            resource.enter(draft, stack, action, Stage::InProgress);
        }
    }
}

impl Resource {
    pub(super) fn install(&mut self, physical: Physical) {
        self.leftovers.retain(|leftover| leftover.id != physical.id);
        let id = physical.id;
        if let Some(former) = self.current.replace(physical).filter(|former| former.id != id) {
            self.retire(former);
        }
    }

    pub(super) fn complete(
        &mut self,
        draft: &mut Draft,
        stack: &Stack,
        action: StackAction,
        physical: Physical,
    ) {
        let reason = match physical.kind {
            Kind::SecurityGroup => "accepted, and not enforced: no switch or firewall is programmed",
            _ => "state changed",
        };
        self.install(physical);
        self.progress = Progress::Done;
        self.report(draft, stack, Status::new(action, Stage::Complete, reason));
    }
}

/// What it would take to make `physical` what `wanted` says.
pub(super) fn change(fleet: &Fleet, physical: &Physical, wanted: &Properties) -> Change {
    match (physical.properties().filter(|_| physical.is_sound(fleet)), wanted) {
        // Its name is unique, so an old and a new one cannot stand side by side.
        (Some(Properties::KeyPair(old)), Properties::KeyPair(new)) if old.name == new.name && old != *new => {
            Change::InPlace
        }
        (Some(old), _) => wanted.change_from(&old),
        (None, _) => Change::Replace,
    }
}

/// Servers go first, dependents before what they depend on; then what servers stand on.
fn rank(kind: Kind, depth: u16) -> u32 {
    match kind {
        Kind::Server => 4 + u32::from(depth),
        Kind::Port => 3,
        Kind::Subnet => 2,
        Kind::Net => 1,
        _ => 0,
    }
}

fn bounded(value: &impl serde::Serialize) -> Result<Sealed, Refusal> {
    let too_large = || {
        Refusal::invalid(format!(
            "Its properties or its result are larger than {MAX_VALUE_BYTES} bytes. Split it."
        ))
    };
    Some(Sealed::of(value)).filter(|sealed| sealed.expose().len() <= MAX_VALUE_BYTES).ok_or_else(too_large)
}

fn build(draft: &mut Draft, building: &ResourceBuild, definition: &Definition) -> Result<Built, Refusal> {
    let (fleet, resource, kind) = (draft.fleet, building.resource, definition.kind);
    let mut physical = Physical {
        kind,
        id: Uuid::nil(),
        properties: None,
        attributes: None,
        is_external: definition.external_id.is_some(),
        is_retained: definition.deletion_policy == DeletionPolicy::Retain,
        run: resource.run,
        rank: rank(kind, resource.depth),
        unknown: Unknown::new(),
    };
    let is_current = |id| resource.current.as_ref().is_some_and(|current| current.id == id);
    if let Some(ident) = &definition.external_id {
        physical.id = find_existing(fleet, kind, ident)?;
        require_external_seen(draft, kind, physical.id)?;
        return Ok(if is_current(physical.id) {
            Built::Unchanged(physical)
        } else {
            Built::Changed(physical)
        });
    }

    let written = definition.properties.evaluate(&Attributes { fleet, stack: building.stack.id })?;
    let wanted = Properties::parse(kind, &written)?;
    physical.properties = Some(bounded(&wanted)?);
    let usable =
        resource.current.iter().chain(&resource.leftovers).map(|old| (old, change(fleet, old, &wanted)));
    // The one that needs least done to it: after a failed replacement, a rollback finds the old one.
    let old = usable.filter(|(_, change)| *change != Change::Replace).min_by_key(|(_, change)| *change);
    let old_id = old.map(|(old, _)| old.id);

    if let Some((old, _)) = old.filter(|(_, change)| *change < Change::Rebuild && building.is_update()) {
        server::require_no_news(fleet, building, old, &wanted)?;
    }

    let is_down = |old: &Physical| old.instance(fleet).is_some_and(Instance::is_down);
    let is_unchanged =
        old.is_some_and(|(old, change)| change == Change::None && is_current(old.id) && !is_down(old));
    if let Some((old, _)) = old.filter(|_| is_unchanged && building.saved.is_none()) {
        return Ok(Built::Unchanged(Physical {
            id: old.id,
            attributes: old.attributes.clone(),
            run: old.run,
            ..physical
        }));
    }
    physical.id = match &wanted {
        Properties::Server(wanted) => {
            let (id, is_building) = server::build(draft, building, wanted, &definition.hidden, old)?;
            let physical = Physical { id, ..physical };
            return Ok(if is_building { Built::Started(physical) } else { Built::Changed(physical) });
        }
        Properties::Port(wanted) => match inventory::port(draft, building, wanted, old_id)? {
            Some(id) if draft.peek(Id::new(id)).is_some_and(Vif::awaits_port) => {
                return Ok(Built::Started(Physical { id, ..physical }));
            }
            Some(id) => id,
            None => return Ok(Built::NotYet),
        },
        Properties::Net(wanted) => inventory::network(draft, building, wanted, old_id)?,
        Properties::Subnet(wanted) => inventory::subnet(draft, building, wanted, old_id)?,
        Properties::KeyPair(wanted) => inventory::key_pair(draft, building, wanted, old_id)?,
        _ => {
            let kept =
                old.filter(|(_, change)| *change == Change::None).and_then(|(old, _)| old.attributes.clone());
            physical.attributes = match (building.saved, kept) {
                (Some(Saved::Attributes(saved)), _) => Some(saved.clone()),
                (_, Some(kept)) => Some(kept),
                _ => wanted.local_attributes(draft.random())?.as_ref().map(bounded).transpose()?,
            };
            old_id.unwrap_or_else(|| draft.new_id::<()>().uuid())
        }
    };
    Ok(Built::Changed(physical))
}

impl ResourceBuild<'_> {
    /// As against a rollback or a restore, which must go back whatever it takes.
    pub fn is_update(&self) -> bool {
        self.stack.status.action == StackAction::Update
    }

    pub fn hides_name(&self) -> bool {
        self.resource.definition().is_some_and(|definition| definition.hidden.contains("name"))
    }

    /// For what the template leaves unnamed.
    pub fn made_up_name(&self, draft: &mut Draft) -> String {
        let keep = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
        let plain = |text: &str| text.chars().take(100).map(keep).collect::<String>();
        let random = draft.new_id::<()>().uuid().as_fields().0;
        format!("{}-{}-{random:08x}", plain(&self.stack.name), plain(&self.resource.path))
    }

    /// Whether this run is going to delete it, so that what it has may be passed on.
    pub fn is_outgoing(&self, fleet: &Fleet, id: Uuid) -> bool {
        let goes = |physical: &Physical| physical.id == id && !physical.is_retained && !physical.is_external;
        let mut others = fleet.listed::<Resource>(&Tag::Follows(id));
        self.resource.physicals().any(goes)
            || others.any(|other| other.stack == self.stack.id && other.leftovers.iter().any(goes))
    }
}

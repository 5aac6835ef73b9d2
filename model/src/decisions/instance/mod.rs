//! What users ask of an instance: create, rebuild and delete.

mod attempts;
mod condition;
mod config_drive;
mod interfaces;
mod leaving;
mod links;
mod member;
mod payload;
mod replace;
mod rivals;
mod step;
mod verbs;

use ironlease_types::names::check_name;
use ironlease_types::{BootCheck, Hint, Id, Refusal, State, invalid_field};

pub(crate) use self::condition::{note_down, note_rebuilt, note_refusal, note_running};
pub use self::interfaces::Attachment;
pub(crate) use self::interfaces::{plug, take_ports};
pub(crate) use self::leaving::lose_node;
pub(crate) use self::links::places;
pub use self::payload::{MAX_GUEST_DATA_BYTES, PayloadRequest, concealed};
pub use self::replace::replace;
pub use self::step::ImageCheck;
pub(crate) use self::step::update_catalogue;
pub use self::verbs::{node_of, rebuild_by_name};
use crate::cache::Fleet;
use crate::records::{Instance, InstanceState, Needs, Node, Payload, Stack};
use crate::transaction::Draft;

pub const DEFAULT_ATTEMPTS: usize = 3;
pub const MAX_ATTEMPTS: usize = 10;

pub struct InstanceRequest<'a> {
    pub name: &'a str,
    pub payload: PayloadRequest<'a>,
    pub needs: Needs,
    pub attachments: &'a [Attachment],
    pub max_attempts: usize,
    pub boot_check: Option<&'a str>,
}

impl Instance {
    /// Not yet written, although its addresses are. It may share those of an outgoing instance of its stack.
    pub(crate) fn new(
        draft: &mut Draft,
        request: InstanceRequest,
        stack: Option<Id<Stack>>,
        is_outgoing: &dyn Fn(Id<Self>) -> bool,
    ) -> Result<Self, Refusal> {
        check_name("instance name", request.name)?;
        request.needs.check(draft.policy)?;
        if let Some(Err(why)) = request.boot_check.map(str::parse::<BootCheck>) {
            return Err(Refusal::invalid(format!("boot_check {why}.")));
        }
        if !(1..=MAX_ATTEMPTS).contains(&request.max_attempts) {
            return Err(Refusal::invalid(format!("max_attempts must be from 1 to {MAX_ATTEMPTS}.")));
        }
        let mut instance = Self {
            id: draft.new_id(),
            name: request.name.to_owned(),
            state: InstanceState::Building,
            needs: request.needs,
            max_attempts: request.max_attempts,
            payload: Payload::new(draft, &request.payload)?,
            boot_check: request.boot_check.map(Into::into),
            stack,
            created_at: draft.now,
            ..Self::default()
        };
        let check = instance.chosen_boot_check().and_then(|check| check.parse().ok());
        if matches!(check, Some(BootCheck::Tcp(None, _))) && request.attachments.is_empty() {
            let problem =
                "is a port with no address. Give the instance a network, or use tcp:ADDRESS:PORT or none";
            return Err(Hint::new(&invalid_field("boot_check", problem), None, draft.now).into());
        }
        interfaces::attach(draft, &mut instance, request.attachments, is_outgoing)?;
        Ok(instance)
    }

    fn begin_rebuild(&mut self, fleet: &Fleet, payload: Payload) -> Result<(), Refusal> {
        if let Some(node) = self.node.and_then(|id| fleet.get(id)) {
            node.require_unprotected()?;
            let of_hold = node.automatic_hold().and_then(|hold| {
                let ticket = hold.ticket().and_then(|id| fleet.get(id));
                ticket.map(|it| &it.hint).or(node.failure.as_ref().map(|it| &it.hint)).cloned()
            });
            if let Some(mut hint) = of_hold {
                hint.message.push_str(" It is held for that. Resolve its ticket, or replace the instance.");
                return Err(hint.into());
            }
            node.require_rebuildable()?;
        }
        self.rebuild = Some(Box::new(payload));
        if !self.is_down() {
            self.hint = None;
        }
        self.state = InstanceState::Building;
        Ok(())
    }

    /// Its own, or else that of its image.
    fn chosen_boot_check(&self) -> Option<&str> {
        self.boot_check.as_deref().or(self.payload.declared.boot_check.as_deref())
    }
}

pub fn create(draft: &mut Draft, request: InstanceRequest) -> Result<Id<Instance>, Refusal> {
    let instance = Instance::new(draft, request, None, &|_| false)?;
    Ok(draft.create(instance)?.id)
}

/// Has an instance deployed again on its node. The caller writes it.
pub(crate) fn rebuild(
    draft: &mut Draft,
    instance: &mut Instance,
    payload: &PayloadRequest,
    attachments: &[Attachment],
    is_outgoing: &dyn Fn(Id<Instance>) -> bool,
) -> Result<(), Refusal> {
    let payload = Payload::new(draft, payload)?;
    instance.begin_rebuild(draft.fleet, payload)?;
    let former = instance.interfaces.clone();
    interfaces::attach(draft, instance, attachments, is_outgoing)?;
    instance.former_interfaces = (former != instance.interfaces).then_some(former);
    Ok(())
}

/// Has an instance that is down started again. The caller writes it.
pub(crate) fn restart(draft: &mut Draft, instance: &mut Instance) -> Result<(), Refusal> {
    if instance.node.and_then(|id| draft.get(id)).is_some_and(|node| node.may_restart()) {
        instance.state = InstanceState::Building;
        return Ok(());
    }
    let why = instance.hint.as_ref().map_or("", |hint| &hint.message);
    Err(Refusal::conflict(format!(
        "The server is down, and its node is held or not active. Have the node mended, or delete the instance {} \
         so that an update replaces it. {why}",
        instance.id
    )))
}

impl Node {
    fn may_restart(&self) -> bool {
        self.state == State::Active && !self.in_maintenance()
    }

    fn require_rebuildable(&self) -> Result<(), Refusal> {
        self.require_unprotected()?;
        if self.in_maintenance() || self.state == State::Deleting {
            return Err(Refusal::conflict(format!(
                "Node {} is in maintenance or being undeployed, so its server cannot be rebuilt.",
                self.label()
            )));
        }
        Ok(())
    }
}

/// Accepted in any state. The record goes when its node has been given back.
pub fn delete(draft: &mut Draft, ident: &str) -> Result<Instance, Refusal> {
    let instance = draft.require::<Instance>(ident)?;
    if let Some(group) = instance.group.and_then(|id| draft.get(id)).filter(|group| !group.is_emptying()) {
        return Err(Refusal::conflict(format!(
            "The instance is a member of the group {}, which is whole or absent. Delete the group.",
            group.name
        )));
    }
    if let Some(node) = instance.node.and_then(|id| draft.get(id)) {
        node.require_unprotected()?;
    }
    Ok(draft.put_announced(Instance { state: InstanceState::Deleting, ..instance }))
}

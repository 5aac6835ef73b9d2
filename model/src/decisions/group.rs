//! Builds a group, all or none, and deletes it.
//!
//! Invariant: no member touches its machine until every member has one, and a group that cannot be whole has none left
//! by the time that it is in error.

use ironlease_types::names::{check_name, quoted};
use ironlease_types::{Cause, CheckedImage, Evidence, Hint, Id, Refusal, Timestamp, Unknown};

use crate::cache::Fleet;
use crate::decisions::instance::{self, Attachment, ImageCheck, InstanceRequest};
use crate::decisions::placement::{Demand, Search, place_some_of};
use crate::decisions::reconcile::{Ended, Next, Reconciled};
use crate::records::{Group, GroupStep, Instance, InstanceState, Kind, Node, Subject, Tag, Vif};
use crate::transaction::Draft;

pub const MAX_MEMBERS: usize = 10_000;
/// A transaction takes 64 writes. A member needs its record, name, slot and event, and its node's record, claim and event.
const WRITES_AT_ONCE: usize = 60;
const WRITES_PER_MEMBER: usize = 7;
/// A record, its event and two addresses.
const WRITES_PER_INTERFACE: usize = 4;

pub fn create(draft: &mut Draft, request: InstanceRequest, count: usize) -> Result<Id<Group>, Refusal> {
    if !(1..=MAX_MEMBERS).contains(&count) {
        return Err(Refusal::invalid(format!("count must be from 1 to {MAX_MEMBERS}.")));
    }
    let (fleet, name) = (draft.fleet, request.name);
    check_name("group name", name)?;
    let network = |attachment: &Attachment| match attachment {
        Attachment::New(request) if request.addresses.is_empty() => request
            .find_network(fleet)
            .map(|network| network.id)
            .map_err(|missing| Refusal::invalid(missing.message)),
        _ => {
            Err(Refusal::invalid("A group's members cannot share a port or a fixed_ip. Name only networks."))
        }
    };
    let networks = request.attachments.iter().map(network).collect::<Result<_, _>>()?;
    let last = format!("{name}-{}", count - 1);
    // Whatever would be refused of a member is refused now.
    let template = draft.rehearse(|draft| {
        let member = Instance::new(draft, InstanceRequest { name: &last, ..request }, None, &|_| false)?;
        draft.put(Instance { name: member.id.to_string(), ..member.clone() });
        Ok(Instance { interfaces: Vec::new(), ..member })
    })?;
    let group = Group {
        id: draft.new_id(),
        name: name.into(),
        state: InstanceState::Building,
        step: GroupStep::CheckImage,
        count,
        template: Box::new(template),
        networks,
        hint: None,
        created_at: draft.now,
        updated_at: None,
        unknown: Unknown::new(),
    };
    let mut names = (0..count).map(|number| group.member_name(number));
    let is_new = fleet.table::<Group>().find(name).is_none();
    match names.find(|name| is_new && fleet.table::<Instance>().find(name).is_some()) {
        Some(taken) => Err(Refusal::conflict(format!(
            "A member would be called {}, as an instance already is. Choose another name.",
            quoted(&taken)
        ))),
        None => Ok(draft.create(group)?.id),
    }
}

/// Accepted in any state. The record goes after its last member.
pub fn delete(draft: &mut Draft, ident: &str) -> Result<Group, Refusal> {
    let group = draft.require::<Group>(ident)?;
    let mut nodes = group.members(draft.fleet).filter_map(|member| draft.fleet.get(member.node?));
    nodes.try_for_each(Node::require_unprotected)?;
    Ok(draft.put_announced(Group { state: InstanceState::Deleting, ..group }))
}

impl Group {
    pub fn members<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Instance> + use<'a> {
        fleet.listed(&Tag::MemberOf(self.id))
    }

    pub fn count_in(&self, fleet: &Fleet, state: InstanceState) -> usize {
        fleet.count(&Tag::MemberIn(self.id, state))
    }

    fn claimed(&self, fleet: &Fleet) -> usize {
        fleet.count(&Tag::MemberOf(self.id))
    }

    fn vifs<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Vif> + use<'a> {
        let has_ports = self.networks.iter().filter_map(|&id| fleet.get(id)).any(|it| it.in_fabric.is_some());
        has_ports.then(|| self.members(fleet)).into_iter().flatten().flat_map(|member| member.vifs(fleet))
    }

    /// Groups claim in the order of their creation, so that two cannot each take half of what one needs.
    fn awaits_its_turn(&self, fleet: &Fleet) -> bool {
        fleet.listed::<Self>(&Tag::Pending(Kind::Group)).any(|other| {
            let is_ahead = (other.created_at, other.id) < (self.created_at, self.id)
                && other.is_at(GroupStep::ClaimNodes)
                && other.claimed(fleet) < other.count;
            let can_move = |id| Subject::Instance(id).obstacle(fleet).is_none();
            let is_giving_back = other.is_emptying() && fleet.tagged(&Tag::Reserving(other.id)).any(can_move);
            (is_ahead || is_giving_back) && Subject::Group(other.id).obstacle(fleet).is_none()
        })
    }

    /// Completes "It is waiting for".
    pub fn waiting_for(&self, fleet: &Fleet) -> Option<String> {
        if let Some(obstacle) = Subject::Group(self.id).obstacle(fleet).filter(|_| self.is_busy()) {
            Some(obstacle.to_string())
        } else if self.is_at(GroupStep::ClaimNodes) && self.awaits_its_turn(fleet) {
            Some("another group to claim or give back its nodes".into())
        } else {
            let mut nodes = self.members(fleet).filter_map(|member| fleet.get(member.node?));
            let protected = self.is_emptying().then(|| nodes.find(|node| node.settings.protected))??;
            Some(format!("the node {} to be no longer protected", protected.label()))
        }
    }

    /// Those that have yet to be told to go, and may.
    fn deletable<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Instance> + use<'a> {
        let (id, states) = (self.id, [InstanceState::Building, InstanceState::Error, InstanceState::Active]);
        let members =
            states.into_iter().flat_map(move |state| fleet.listed::<Instance>(&Tag::MemberIn(id, state)));
        members
            .filter(|member| member.node.and_then(|id| fleet.get(id)).is_none_or(|it| !it.settings.protected))
    }

    /// A member for which the others must go. Those of a restored group may have been in use for long, and so stay.
    fn failed_member<'a>(&self, fleet: &'a Fleet) -> Option<&'a Instance> {
        let keeps_members = self.step == GroupStep::Deploy && fleet.was_restored_after(self.created_at);
        fleet.listed(&Tag::MemberIn(self.id, InstanceState::Error)).next().filter(|_| !keeps_members)
    }

    fn claim_some(&self, draft: &mut Draft) -> Result<(), Refusal> {
        let (fleet, template, claimed) = (draft.fleet, &self.template, self.claimed(draft.fleet));
        let search = Search { image: template.image_needs(), ..Search::new(&template.needs) };
        let at_once = WRITES_AT_ONCE / (WRITES_PER_MEMBER + WRITES_PER_INTERFACE * self.networks.len());
        let is_cabled = |node: &Node| instance::places(fleet, node, self.networks.iter().copied()).is_some();
        let needs_cables = draft.policy.provisioning.has_fabric && !self.networks.is_empty();
        let demand = Demand { count: self.count, claimed, at_once };
        let placed = place_some_of(draft, &search, demand, needs_cables.then_some(&is_cabled));
        for (number, place) in
            (claimed..).zip(placed.map_err(|evidence| Hint::new(&evidence, None, draft.now))?)
        {
            if draft.has_room() {
                self.add_member(draft, number, place)?;
            }
        }
        Ok(())
    }

    fn undo(&mut self, hint: Hint) {
        (self.step, self.hint) = (GroupStep::Undo, Some(hint));
    }

    /// For a failure that no member has published.
    fn fail(&mut self, draft: &mut Draft, hint: Hint) {
        draft.publish(&hint);
        self.undo(hint);
    }
}

impl Reconciled for Group {
    type Effect = ImageCheck;
    type Outcome = CheckedImage;
    const SUBJECT: fn(Id<Self>) -> Subject = Subject::Group;

    fn next(&self, fleet: &Fleet, now: Timestamp) -> Next<ImageCheck> {
        let claimed = self.claimed(fleet);
        let decide_if = |is_due: bool| if is_due { Next::Decide } else { Next::Wait };
        match self.step {
            _ if !self.is_busy() => Next::Idle,
            _ if self.is_emptying() && (claimed == 0 || self.deletable(fleet).next().is_some()) => {
                Next::Decide
            }
            // Nothing announces that a node is no longer protected.
            _ if self.is_emptying() && claimed > self.count_in(fleet, InstanceState::Deleting) => {
                Next::look_again_soon(now)
            }
            _ if self.is_emptying() => Next::Wait,
            _ if self.failed_member(fleet).is_some() => Next::Decide,
            GroupStep::CheckImage => match self.template.check(fleet) {
                Some(Ok(check)) => Next::perform(self.id.uuid(), 1, "check_image", check),
                _ => Next::Decide,
            },
            GroupStep::ClaimNodes if claimed < self.count && self.awaits_its_turn(fleet) => {
                Next::look_again_soon(now)
            }
            GroupStep::ClaimNodes if claimed >= self.count && self.vifs(fleet).any(Vif::awaits_port) => {
                Next::look_again_soon(now)
            }
            GroupStep::ClaimNodes => Next::Decide,
            GroupStep::Deploy | GroupStep::Undo => {
                let ended =
                    [InstanceState::Active, InstanceState::Error].map(|state| self.count_in(fleet, state));
                decide_if(ended.iter().sum::<usize>() == self.count)
            }
        }
    }

    fn step(mut self, draft: &mut Draft, ended: Option<Ended<Self>>) {
        let (fleet, now) = (draft.fleet, draft.now);
        if self.is_emptying() {
            for member in self.deletable(fleet).take(WRITES_AT_ONCE / 2) {
                if draft.has_room() {
                    draft.put_announced(Instance { state: InstanceState::Deleting, ..member.clone() });
                }
            }
            return match self.state {
                _ if self.claimed(fleet) > 0 => {}
                InstanceState::Deleting => draft.delete(self.id),
                _ => draft.put(Self { state: InstanceState::Error, ..self }),
            };
        }
        let failed = self.failed_member(fleet);
        match (self.step, ended.or_else(|| self.template.check(fleet)?.err().map(Err)), failed) {
            (.., Some(Instance { name, hint, .. })) => {
                let ended = || Hint::new(&Evidence::new(Cause::Aborted, "Its deploy was ended."), None, now);
                let mut hint = hint.clone().unwrap_or_else(ended);
                hint.message = format!("Member {name}: {}", hint.message);
                self.undo(hint);
            }
            (_, Some(Err(evidence)), _) => {
                self.fail(draft, Hint::new(&self.template.located(evidence), None, now))
            }
            (_, Some(Ok(image)), _) => {
                instance::update_catalogue(draft, &self.template, &image);
                self.template.checked = Some(self.template.payload.as_declared(image));
                self.step = GroupStep::ClaimNodes;
            }
            (GroupStep::ClaimNodes, ..) if self.claimed(fleet) < self.count => {
                draft.acting_for = fleet.creator(self.id);
                let Err(refusal) = draft.all_or_nothing(|draft| self.claim_some(draft)) else { return };
                let refused =
                    || Hint::new(&Evidence::new(Cause::ResourceRefused, &refusal.message), None, now);
                self.fail(draft, refusal.hint.clone().map_or_else(refused, |hint| *hint));
            }
            (GroupStep::ClaimNodes, ..) => match self.vifs(fleet).find_map(Vif::failure) {
                Some(evidence) => self.fail(draft, Hint::new(evidence, None, now)),
                None => self.step = GroupStep::Deploy,
            },
            _ => self.state = InstanceState::Active,
        }
        draft.put(self);
    }

    /// A deletion is never given up.
    fn give_up(mut self, draft: &mut Draft, evidence: Evidence) {
        if self.is_busy() && !self.is_emptying() {
            self.fail(draft, Hint::new(&evidence, None, draft.now));
            draft.put(self);
        }
    }
}

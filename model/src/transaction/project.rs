//! Which projects a record belongs to, and what a request that is confined to one may write.
//!
//! A kind of record that is not named here belongs to no project, so no confined request sees it.

use std::net::IpAddr;

use ironlease_hot::Kind as ResourceKind;
use ironlease_types::names::quoted;
use ironlease_types::{BootCheck, Chooser, Hint, Id, Refusal, RefusalKind};
use serde_json::Value;
use uuid::Uuid;

use super::Draft;
use crate::cache::Fleet;
use crate::records::{
    Allocation, Claim, Goal, Group, Image, Instance, Key, KeyPair, Kind, Network, Node, NodeSettings, Port,
    PortGroup, Record, Resource, Rollout, Snapshot, Stack, Stop, Subnet, Ticket, Turn, Vif, VolumeConnector,
    VolumeTarget,
};

#[derive(Default)]
struct Tenancy<'a> {
    /// They may see it and change it.
    holders: [Option<&'a str>; 2],
    /// It may only see it.
    watcher: Option<&'a str>,
    /// Every project may see it and use it.
    is_shared: bool,
}

impl<'a> Tenancy<'a> {
    fn held_by(project: Option<&'a str>) -> Self {
        Self { holders: [project, None], ..Self::default() }
    }

    fn of_node(node: &'a Node) -> Self {
        let (owner, lessee) = (node.settings.owner.as_deref(), node.settings.lessee.as_deref());
        // The service that manages the tenant would not learn of what its project did here.
        let (holder, watcher) = if node.is_managed_for_lessee() { (None, lessee) } else { (lessee, None) };
        Self { holders: [owner, holder], watcher, is_shared: false }
    }

    fn is_held_by(&self, project: &str) -> bool {
        self.holders.contains(&Some(project))
    }

    fn is_seen_by(&self, project: &str) -> bool {
        self.is_shared || self.is_held_by(project) || self.watcher == Some(project)
    }
}

/// The records as they are, or as a draft would leave them. It still shows what the draft deletes.
#[derive(Clone, Copy)]
struct Lens<'a> {
    fleet: &'a Fleet,
    draft: Option<&'a Draft<'a>>,
}

impl<'a> Lens<'a> {
    fn get<T: Record>(self, uuid: Uuid) -> Option<&'a T> {
        self.draft.and_then(|draft| draft.peek(Id::new(uuid))).or_else(|| self.fleet.get(Id::new(uuid)))
    }

    fn creator<T: Record>(self, id: Id<T>) -> Option<&'a str> {
        if self.fleet.get(id).is_some() { self.fleet.creator(id) } else { self.draft?.project() }
    }

    fn of<T: Record>(self, id: Id<T>) -> Tenancy<'a> {
        self.tenancy(Key::of(id)).unwrap_or_default()
    }

    /// What an admin puts into a catalogue is for everybody.
    fn catalogued<T: Record>(self, id: Id<T>, stack: Option<Id<Stack>>) -> Tenancy<'a> {
        let creator = self.creator(id);
        let alone = Tenancy { is_shared: creator.is_none(), ..Tenancy::held_by(creator) };
        stack.map_or(alone, |stack| self.of(stack))
    }

    /// `None` if there is no such record, or if its kind belongs to no project.
    fn tenancy(self, Key { kind, uuid }: Key) -> Option<Tenancy<'a>> {
        Some(match kind {
            Kind::Node => Tenancy::of_node(self.get(uuid)?),
            Kind::Port => self.of(self.get::<Port>(uuid)?.settings.node),
            Kind::PortGroup => self.of(self.get::<PortGroup>(uuid)?.settings.node),
            Kind::VolumeConnector => self.of(self.get::<VolumeConnector>(uuid)?.settings.node),
            Kind::VolumeTarget => self.of(self.get::<VolumeTarget>(uuid)?.settings.node),
            Kind::Ticket => Tenancy { watcher: None, ..self.of(self.get::<Ticket>(uuid)?.node?) },
            Kind::Allocation => Tenancy::held_by(self.get::<Allocation>(uuid)?.needs.owner.as_deref()),
            Kind::Instance => {
                let Instance { stack, needs, .. } = self.get(uuid)?;
                stack.map_or(Tenancy::held_by(needs.owner.as_deref()), |stack| self.of(stack))
            }
            Kind::Group => Tenancy::held_by(self.get::<Group>(uuid)?.template.needs.owner.as_deref()),
            Kind::Rollout => Tenancy::held_by(self.get::<Rollout>(uuid)?.owner.as_deref()),
            Kind::Turn => self.of(self.get::<Turn>(uuid)?.rollout),
            // An admin's stack places its servers on any node, so its project may only look at it.
            Kind::Stack => {
                let Stack { id, project, .. } = self.get(uuid)?;
                Tenancy { watcher: Some(project), ..Tenancy::held_by(self.creator(*id)) }
            }
            Kind::Resource => self.of(self.get::<Resource>(uuid)?.stack),
            Kind::Snapshot => self.of(self.get::<Snapshot>(uuid)?.stack),
            Kind::Image => {
                let Image { id, disk, .. } = self.get(uuid)?;
                disk.as_ref().map_or_else(|| self.catalogued(*id, None), |disk| self.of(disk.snapshot))
            }
            Kind::KeyPair => self.get(uuid).map(|pair: &KeyPair| self.catalogued(pair.id, pair.stack))?,
            Kind::Network => match self.get(uuid)? {
                Network { in_fabric: Some(facts), .. } => Tenancy {
                    is_shared: facts.project.is_none(),
                    ..Tenancy::held_by(facts.project.as_deref())
                },
                Network { id, stack, .. } => self.catalogued(*id, *stack),
            },
            Kind::Subnet => self.of(self.get::<Subnet>(uuid)?.network),
            Kind::Vif => match self.get(uuid)? {
                Vif { stack: Some(stack), .. } => self.of(*stack),
                Vif { instance: Some(instance), .. } => self.of(*instance),
                Vif { id, .. } => Tenancy::held_by(self.creator(*id)),
            },
            _ => return None,
        })
    }

    /// An instance with no owner can be placed on any node, also on a project's.
    fn hosts_an_admins_instance(self, node: &Node) -> bool {
        matches!(node.claim, Some(Claim::Instance(id)) if self.of(id).holders == [None, None])
    }

    fn is_default_network(self, key: Key, draft: &Draft) -> bool {
        self.get(key.uuid).is_some_and(|network: &Network| network.name == draft.policy.default_network)
    }

    /// The addresses of a record that a conductor's boot check may connect to.
    fn addresses(self, Key { kind, uuid }: Key) -> Vec<IpAddr> {
        let addresses = match kind {
            Kind::Instance => self.get(uuid).and_then(|instance: &Instance| {
                Some(vec![instance.boot_check.as_ref()?.parse::<BootCheck>().ok()?.stated_address()?])
            }),
            Kind::Vif => {
                self.get(uuid).map(|vif: &Vif| vif.addresses.iter().map(|fixed| fixed.address).collect())
            }
            _ => None,
        };
        addresses.unwrap_or_default()
    }

    /// The record whose tenancy decides whether a project may use this one.
    fn used_by(self, Key { kind, uuid }: Key) -> Option<Key> {
        match kind {
            Kind::Instance => self.get::<Instance>(uuid)?.catalogue_entry_to_deploy().map(Key::of),
            Kind::Rollout => self.get::<Rollout>(uuid)?.payload()?.catalogue_entry.map(Key::of),
            Kind::Vif => Some(Key::of(self.get::<Vif>(uuid)?.network)),
            _ => None,
        }
    }
}

impl Fleet {
    /// The project that the request which made this record was confined to.
    pub(crate) fn creator<T: Record>(&self, id: Id<T>) -> Option<&str> {
        self.table().stored(id)?.context.project.as_deref()
    }

    /// The one test of what a request that is confined to `project` may read.
    pub fn shows_to(&self, project: &str, key: Key) -> bool {
        Lens { fleet: self, draft: None }.tenancy(key).is_some_and(|tenancy| tenancy.is_seen_by(project))
    }
}

/// The projects that may read an event: those that its subject belonged to when it happened. A
/// node's next lessee therefore reads nothing about the last one.
pub(crate) fn audience(draft: &Draft, event_type: &str, subject: Uuid, data: &Value) -> Vec<String> {
    let topic = event_type.split('.').next().unwrap_or_default();
    let about = |kind, uuid| Lens { fleet: draft.fleet, draft: Some(draft) }.tenancy(Key { kind, uuid });
    let tenancies = if topic == Hint::TOPIC {
        let instance = data["instance"].as_str().and_then(|uuid| uuid.parse().ok());
        [about(Kind::Node, subject), instance.and_then(|uuid| about(Kind::Instance, uuid))]
    } else {
        [Kind::ALL.iter().find(|kind| kind.word() == topic).and_then(|&kind| about(kind, subject)), None]
    };
    let projects = tenancies.iter().flatten().flat_map(|of| of.holders.into_iter().chain([of.watcher]));
    let mut projects: Vec<_> = projects.flatten().map(str::to_owned).collect();
    projects.sort_unstable();
    projects.dedup();
    projects
}

/// Refuses a confined draft that writes what its project does not hold, or uses what it cannot see.
/// Every commit passes here, so no handler has to remember it.
pub(crate) fn require_within(draft: &Draft) -> Result<(), Refusal> {
    let Some(project) = draft.project() else { return Ok(()) };
    let (before, after) =
        (Lens { fleet: draft.fleet, draft: None }, Lens { fleet: draft.fleet, draft: Some(draft) });
    for key in draft.written_keys() {
        if let Some(used) = after.used_by(key).filter(|used| before.used_by(key) != Some(*used)) {
            require_seen(draft, used)?;
        }
        if [before, after].iter().filter_map(|lens| lens.tenancy(key)).any(|of| !of.is_held_by(project)) {
            return Err(foreign(key.kind, project));
        }
        let is_barred = |address: &IpAddr| {
            !Chooser::Member.may_reach(*address) && !before.addresses(key).contains(address)
        };
        if let Some(address) = after.addresses(key).into_iter().find(is_barred) {
            return Err(admins_address(&address.to_string()));
        }
        match key.kind {
            Kind::Node => {
                if let Some((old, new)) = before.get(key.uuid).zip(after.get(key.uuid)) {
                    require_tenant_edit((old, new))?;
                    if before.hosts_an_admins_instance(old) && is_to_be_erased(new) && !is_to_be_erased(old) {
                        return Err(foreign(Kind::Instance, project));
                    }
                }
            }
            // It would become the network of every other project's servers.
            Kind::Network
                if after.is_default_network(key, draft) && !before.is_default_network(key, draft) =>
            {
                return Err(forbidden("Only an admin can create the default network. Choose another name."));
            }
            _ => {}
        }
    }
    Ok(())
}

/// For what a template's `external_id` names, whose attributes the stack can then read.
pub(crate) fn require_external_seen(draft: &Draft, kind: ResourceKind, uuid: Uuid) -> Result<(), Refusal> {
    let kind = match kind {
        ResourceKind::Server => Kind::Instance,
        ResourceKind::Port => Kind::Vif,
        ResourceKind::Net => Kind::Network,
        ResourceKind::Subnet => Kind::Subnet,
        ResourceKind::KeyPair => Kind::KeyPair,
        _ => Kind::Resource,
    };
    require_seen(draft, Key { kind, uuid })
}

fn require_seen(draft: &Draft, key: Key) -> Result<(), Refusal> {
    let tenancy = || Lens { fleet: draft.fleet, draft: Some(draft) }.tenancy(key).unwrap_or_default();
    match draft.project() {
        Some(project) if !tenancy().is_seen_by(project) => Err(foreign(key.kind, project)),
        _ => Ok(()),
    }
}

/// What stands here is all that a tenant may edit, so a new setting is an admin's until it is added.
fn require_tenant_edit((old, new): (&Node, &Node)) -> Result<(), Refusal> {
    if let Some(key) = new.settings.key_beyond_members(&old.settings) {
        return Err(admins_address(&format!("The address in instance_info.{key}")));
    }
    let asked = (*new.settings).clone();
    let allowed = NodeSettings {
        instance_info: asked.instance_info,
        member_urls: asked.member_urls,
        instance_uuid: asked.instance_uuid,
        instance_name: asked.instance_name,
        extra: asked.extra,
        description: asked.description,
        protected: asked.protected,
        protected_reason: asked.protected_reason,
        ..(*old.settings).clone()
    };
    let holds = |node: &Node| node.holds.iter().map(|hold| hold.kind()).collect::<Vec<_>>();
    if allowed == *new.settings && holds(old) == holds(new) {
        return Ok(());
    }
    Err(forbidden(
        "A member can change only a node's instance_info, instance_uuid, instance_name, extra, description, \
         protected and protected_reason. Ask an admin for the rest.",
    ))
}

fn is_to_be_erased(node: &Node) -> bool {
    node.work
        .as_ref()
        .is_some_and(|work| matches!(work.goal, Goal::Deploy | Goal::Undeploy) || work.stop == Stop::Undeploy)
}

fn foreign(kind: Kind, project: &str) -> Refusal {
    forbidden(format!(
        "The {} does not belong to the project '{}'. Use one that does, or ask an admin.",
        kind.noun().to_lowercase(),
        quoted(project)
    ))
}

fn admins_address(what: &str) -> Refusal {
    forbidden(format!(
        "{what} is a loopback, link-local or metadata address, which a member cannot choose. Use another, or ask an admin."
    ))
}

fn forbidden(message: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::Forbidden, message)
}

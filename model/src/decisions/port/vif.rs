//! Ironic's VIFs: which of a node's ports or port groups carries each virtual interface of its tenant.

use ironlease_types::names::quoted;
use ironlease_types::{Id, Refusal};

use crate::cache::Fleet;
use crate::records::{Goal, Node, Port, PortGroup, Tag};
use crate::transaction::Draft;

/// As many as one transaction can detach.
pub const MAX_VIFS_PER_NODE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Port(Id<Port>),
    Group(Id<PortGroup>),
}

impl Carrier {
    /// The port, or the group that it is in.
    pub(crate) fn of(port: &Port) -> Self {
        port.settings.group.map_or(Self::Port(port.id), Self::Group)
    }
}

pub fn attached(fleet: &Fleet, node: Id<Node>) -> Vec<(&str, Carrier)> {
    let ports = fleet.listed::<Port>(&Tag::PortOf(node));
    let groups = fleet.listed::<PortGroup>(&Tag::PortGroupOf(node));
    let ports = ports.filter_map(|port| Some((port.settings.vif.as_deref()?, Carrier::Port(port.id))));
    let groups = groups.filter_map(|group| Some((group.settings.vif.as_deref()?, Carrier::Group(group.id))));
    ports.chain(groups).collect()
}

/// The nodes that it is attached to.
pub(crate) fn nodes_with<'a>(fleet: &'a Fleet, vif: &str) -> impl Iterator<Item = &'a Node> + use<'a> {
    let ports = fleet.listed::<Port>(&Tag::PortWith(vif.into())).map(|port| port.settings.node);
    let groups = fleet.listed::<PortGroup>(&Tag::PortGroupWith(vif.into())).map(|group| group.settings.node);
    ports.chain(groups).filter_map(|id| fleet.get(id))
}

/// Best first: groups, then ports that boot, then other ports. A group and its ports exclude each other.
fn free(fleet: &Fleet, node: Id<Node>) -> Vec<Carrier> {
    let is_free = |group: &&PortGroup| {
        group.settings.vif.is_none()
            && group.ports(fleet).next().is_some()
            && group.ports(fleet).all(|port| port.settings.vif.is_none())
    };
    let groups = fleet.listed::<PortGroup>(&Tag::PortGroupOf(node)).filter(is_free);
    let mut ports: Vec<&Port> = fleet.listed(&Tag::PortOf(node)).collect();
    ports.retain(|port| {
        let group = port.settings.group.and_then(|id| fleet.get(id)).map(|group| &group.settings);
        port.settings.vif.is_none()
            && group.is_none_or(|group| group.vif.is_none() && group.standalone_ports_supported)
    });
    ports.sort_by_key(|port| !port.settings.pxe_enabled);
    groups
        .map(|group| Carrier::Group(group.id))
        .chain(ports.iter().map(|port| Carrier::Port(port.id)))
        .collect()
}

fn set(draft: &mut Draft, carrier: Carrier, vif: Option<&str>) {
    let (vif, now) = (vif.map(str::to_owned), Some(draft.now));
    match carrier {
        Carrier::Port(id) => {
            let Some(mut port) = draft.get(id) else { return };
            (port.settings.vif, port.updated_at) = (vif, now);
            draft.put(port);
        }
        Carrier::Group(id) => {
            let Some(mut group) = draft.get(id) else { return };
            (group.settings.vif, group.updated_at) = (vif, now);
            draft.put(group);
        }
    }
}

fn physical_network(fleet: &Fleet, carrier: Carrier) -> Option<&str> {
    let port = match carrier {
        Carrier::Port(id) => fleet.get(id),
        Carrier::Group(id) => fleet.get(id)?.ports(fleet).next(),
    };
    port?.settings.physical_network.as_deref()
}

/// To `wanted`, or else to the best that is free. If the VIF is known to be on some `physical_networks`, a carrier on
/// one of those comes first, and then one that names none.
pub fn attach(
    draft: &mut Draft,
    mut node: Node,
    vif: &str,
    wanted: Option<Carrier>,
    physical_networks: &[String],
) -> Result<(), Refusal> {
    node.require_editable_parts(draft.fleet)?;
    let (attached, label, shown) = (attached(draft.fleet, node.id), node.label(), quoted(vif));
    let is_attached = attached.iter().any(|(other, _)| *other == vif);
    // Nothing is done with it there, and Ironic takes any.
    let is_formality = !node.settings.uses_fabric();
    if is_formality && (is_attached || attached.len() >= MAX_VIFS_PER_NODE) {
        return Ok(());
    }
    if is_attached {
        return Err(Refusal::conflict(format!("The VIF {shown} is attached to node {label} already.")));
    }
    // A node whose deploy has failed keeps it until its undeploy has ended, and its client may be faster.
    let is_using =
        |other: &&Node| other.settings.uses_fabric() && (other.is_occupied() || other.is_deploying());
    if let Some(other) = nodes_with(draft.fleet, vif).find(is_using).filter(|_| !is_formality) {
        return Err(Refusal::conflict(format!(
            "The VIF {shown} is in use on node {}. Detach it there first.",
            other.label()
        )));
    }
    if attached.len() >= MAX_VIFS_PER_NODE {
        return Err(Refusal::invalid(format!(
            "A node has at most {MAX_VIFS_PER_NODE} VIFs. Detach one first."
        )));
    }
    let cabled_to =
        |carrier| physical_network(draft.fleet, carrier).filter(|_| !physical_networks.is_empty());
    let fits = |&free: &Carrier| {
        wanted.is_none_or(|wanted| wanted == free)
            && cabled_to(free).is_none_or(|own| physical_networks.iter().any(|it| it == own))
    };
    let carrier =
        free(draft.fleet, node.id).into_iter().filter(fits).min_by_key(|&it| cabled_to(it).is_none());
    if carrier.is_none() && is_formality {
        return Ok(());
    }
    let carrier = carrier.ok_or_else(|| {
        Refusal::invalid(format!(
            "Node {label} has no such free port or port group for the VIF {shown}. Add one, or detach another VIF."
        ))
    })?;
    set(draft, carrier, Some(vif));
    node.follow_vifs(draft);
    node.put_edited(draft, &["vifs"]);
    Ok(())
}

pub fn detach(draft: &mut Draft, mut node: Node, vif: &str) -> Result<(), Refusal> {
    node.require_editable_parts(draft.fleet)?;
    let found = attached(draft.fleet, node.id).into_iter().find(|(other, _)| *other == vif);
    if found.is_none() && !node.settings.uses_fabric() {
        return Ok(());
    }
    let (_, carrier) = found.ok_or_else(|| {
        Refusal::invalid(format!("The VIF {} is not attached to node {}.", quoted(vif), node.label()))
    })?;
    set(draft, carrier, None);
    node.follow_vifs(draft);
    node.put_edited(draft, &["vifs"]);
    Ok(())
}

impl Node {
    fn is_deploying(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.goal == Goal::Deploy && !work.is_aborted())
    }

    /// Before a deploy there is nothing to connect.
    pub(crate) fn follow_vifs(&mut self, draft: &Draft) {
        if self.is_occupied() {
            self.rewire_later(draft);
        }
    }
}

/// For an instance's deploy. What a client had attached before would put the instance on that client's network.
pub(crate) fn replace_all(draft: &mut Draft, node: Id<Node>, wanted: &[(&str, Carrier)]) {
    let old = attached(draft.fleet, node);
    old.iter().filter(|it| !wanted.contains(it)).for_each(|&(_, carrier)| set(draft, carrier, None));
    wanted.iter().filter(|it| !old.contains(it)).for_each(|&(vif, carrier)| set(draft, carrier, Some(vif)));
}

/// For when the tenant leaves. Returns false if the commit had no room for the rest of the leaving.
pub(crate) fn detach_all(draft: &mut Draft, node: Id<Node>) -> bool {
    attached(draft.fleet, node).into_iter().enumerate().all(|(done, (_, carrier))| {
        done < MAX_VIFS_PER_NODE && {
            set(draft, carrier, None);
            draft.has_room()
        }
    })
}

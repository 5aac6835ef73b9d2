//! Moves a machine between networks, where a network service is to do that.
//!
//! An operation connects the machine before each start. All else, such as taking an agent's ports away, follows when
//! the node is idle, and is tried until it succeeds. So an outage of the service fails only what it must.

use ironlease_types::Id;
use ironlease_types::fabric::{AgentPorts, Bond, Link, NetworkBoot, Purpose, Wish};
use ironlease_types::hardware::{BootMode, Interface};

use crate::cache::{Fleet, Hardware};
use crate::decisions::port::vif::{self, Carrier};
use crate::records::{Goal, Node, Place, Port, PortGroup, Revision, Step, Tag, Wiring, Work};
use crate::transaction::Draft;

impl Node {
    /// Has the service look at it again, once it is idle.
    pub(crate) fn rewire_later(&mut self, draft: &Draft) {
        if self.wiring.is_some() || (self.settings.uses_fabric() && draft.policy.provisioning.has_fabric) {
            let unknown = if self.is_occupied() { Place::Tenant } else { Place::Nowhere };
            self.wiring = Some(Wiring { place: self.wiring.map_or(unknown, |it| it.place), is_done: false });
        }
    }

    /// Where the machine has to be moved before its next start, if anywhere.
    pub(super) fn place_to_start_in(&self, work: &Work) -> Option<Place> {
        let place = match (&work.goal, self.agent().is_some()) {
            _ if !self.settings.uses_fabric() => return None,
            (Goal::Power(_) | Goal::BootSettings, _) => return None,
            (Goal::Deploy, true) => Place::Agent(Purpose::Provisioning),
            (Goal::Inspect, true) => Place::Agent(Purpose::Inspection),
            (Goal::Rescue, true) => Place::Agent(Purpose::Rescuing),
            (Goal::Service | Goal::Capture { .. }, true) => Place::Agent(Purpose::Servicing),
            (_, true) => Place::Agent(Purpose::Cleaning),
            (goal, false) if *goal == Goal::Deploy || self.is_occupied() => Place::Tenant,
            (_, false) => return None,
        };
        (self.wiring != Some(Wiring { place, is_done: true })).then_some(place)
    }

    /// The service's options for a network boot name a conductor, which may have gone.
    pub(super) fn doubt_boot_options(&mut self) {
        let is_told = self.netboot.is_some() && !self.boots_from_media();
        self.wiring.iter_mut().for_each(|wiring| wiring.is_done &= !is_told);
    }

    pub(super) fn begin_move(&mut self, work: &mut Work, place: Place) {
        self.wiring = Some(Wiring { place, is_done: false });
        work.insert([Step::Connect, Step::PowerOn]);
    }

    /// The networks are those of the tenant's ports that are now connected.
    pub(super) fn note_connected(&mut self, work: &mut Work, networks: &[String]) {
        self.wiring.iter_mut().for_each(|wiring| wiring.is_done = true);
        let agent = self.netboot.as_ref().filter(|it| it.agent.is_some() && !networks.is_empty());
        work.network_trial =
            agent.map(|it| Id::derived(&[it.trial().uuid().as_bytes(), networks.join(" ").as_bytes()]));
    }

    /// For the step [`Step::Connect`], or else for a node that [needs rewiring](Self::needs_rewiring).
    pub fn wish(&self, fleet: &Fleet) -> Wish {
        let moving_to = self.wiring.filter(|_| self.work.is_some()).map(|wiring| wiring.place);
        let place = moving_to.unwrap_or(self.resting_place());
        let place = if self.settings.uses_fabric() { place } else { Place::Nowhere };
        let attached = vif::attached(fleet, self.id).into_iter();
        let mut vifs =
            Vec::from_iter(attached.filter_map(|(id, on)| Some((id.to_owned(), link(fleet, on)?))));
        let is_new = !self.is_occupied() && self.work.as_ref().is_some_and(|work| work.goal == Goal::Deploy);
        let needed_vifs = vifs.iter().filter(|_| is_new).map(|(id, _)| id.clone()).collect();
        vifs.retain(|(id, _)| !self.has_yielded(fleet, id));
        // Without a switch to program, an agent that works for the tenant runs on the tenant's ports.
        let shares = |purpose| {
            !self.settings.is_switched()
                && !vifs.is_empty()
                && !matches!(purpose, Purpose::Cleaning | Purpose::Inspection)
        };
        let for_agent = match place {
            Place::Agent(purpose) if !shares(purpose) => Some(self.agent_ports(fleet, purpose)),
            _ => None,
        };
        vifs.retain(|_| for_agent.is_none() && place != Place::Nowhere);
        let ports = self.ports(fleet).map(|port| port.settings.address.clone());
        let bonds = fleet
            .listed::<PortGroup>(&Tag::PortGroupOf(self.id))
            .filter_map(|it| it.settings.address.clone());
        Wish {
            cluster: fleet.cluster_id(),
            node: self.id.uuid(),
            mac_addresses: ports.chain(bonds).collect(),
            is_switched: self.settings.is_switched(),
            vifs,
            needed_vifs,
            for_agent,
            boot: self.network_boot(fleet),
        }
    }

    /// Whether a VIF of its instance's is also on the machine of one that supersedes it.
    fn has_yielded(&self, fleet: &Fleet, vif: &str) -> bool {
        let is_rival = |other: &Self| other.id != self.id && other.instance(fleet).is_some();
        self.work.is_none() && self.is_known_off() && vif::nodes_with(fleet, vif).any(is_rival)
    }

    fn agent_ports(&self, fleet: &Fleet, purpose: Purpose) -> AgentPorts {
        let ports = self.ports(fleet).filter(|port| port.settings.pxe_enabled || self.boots_from_media());
        let network = self.settings.driver_info.shown().to_map().remove(&format!("{purpose}_network"));
        AgentPorts {
            purpose,
            network: network.and_then(|name| name.as_str().map(Into::into)),
            links: ports.map(link_of_port).collect(),
            has_static_addresses: self.boots_from_media() && self.has_network_data(),
        }
    }

    fn network_boot(&self, fleet: &Fleet) -> Option<NetworkBoot> {
        self.netboot.as_ref().filter(|_| !self.boots_from_media())?;
        let is_bios = self.presumed_boot_mode() == Some(BootMode::Bios);
        Some(NetworkBoot {
            conductor: self.conductor_urls(fleet, "").into_iter().next()?,
            ipxe: NetworkBoot::ipxe_for(Hardware::of(self).architecture, is_bios),
            is_by_http: self.settings.implementation(Interface::Boot).starts_with("http"),
        })
    }
}

/// For the wish of a node that was idle, and had this revision.
pub fn record_rewiring(draft: &mut Draft, id: Id<Node>, read_at: Revision) {
    if let Some(mut node) = super::poll::unchanged(draft, id, read_at) {
        let place = node.resting_place();
        node.wiring = (place == Place::Tenant && node.settings.uses_fabric())
            .then_some(Wiring { place, is_done: true });
        draft.put(node);
    }
}

fn link_of_port(port: &Port) -> Link {
    let settings = &port.settings;
    Link {
        mac_address: settings.address.clone(),
        physical_network: settings.physical_network.clone(),
        cables: vec![settings.local_link_connection.clone()],
        bond: None,
    }
}

fn link(fleet: &Fleet, carrier: Carrier) -> Option<Link> {
    let group: &PortGroup = match carrier {
        Carrier::Port(id) => return fleet.get(id).map(link_of_port),
        Carrier::Group(id) => fleet.get(id)?,
    };
    let (settings, first) = (&group.settings, link_of_port(group.ports(fleet).next()?));
    let (name, mode, properties) =
        (settings.name.clone(), settings.mode.clone(), settings.properties.clone());
    Some(Link {
        mac_address: group.bond_address(fleet)?.into(),
        physical_network: first.physical_network,
        cables: group.ports(fleet).map(|port| port.settings.local_link_connection.clone()).collect(),
        bond: Some(Bond { id: group.id.uuid(), name, mode, properties }),
    })
}

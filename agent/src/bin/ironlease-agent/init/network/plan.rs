//! Decides what to do about a network's links as the machine's cards appear. It changes nothing itself.

use std::collections::BTreeMap;

use ironlease_agent::inventory::Interface;
use ironlease_types::agent::network::{Link, LinkKind, Network, Route};

/// The links that the network names come first, in its order, then the card that booted, then any other.
const BOOT_CARDS_METRIC: usize = 1000;

#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    /// The arguments of `ip`. No word of them has a space.
    Ip(String),
    /// A file under `/sys` or `/proc`, and its new content.
    Write(String, String),
    Ask(Request),
    Say(String),
}

/// For addresses, by a client that is to keep running.
#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    pub interface: String,
    pub is_ipv6: bool,
    pub metric: usize,
}

pub struct Plan {
    network: Network,
    boot_mac: Option<String>,
    /// Of the links that exist, by their places.
    names: BTreeMap<usize, String>,
    /// Those that have been dealt with.
    cards: Vec<String>,
}

impl Plan {
    pub fn new(network: Network, boot_mac: Option<String>) -> Self {
        Self { network, boot_mac, names: BTreeMap::new(), cards: Vec::new() }
    }

    /// What is to be done now that the machine has these cards. A bond does not wait for all of its members.
    pub fn advance(&mut self, cards: &[Interface]) -> Vec<Change> {
        let mut new: Vec<_> = cards.iter().filter(|card| !self.cards.contains(&card.name)).collect();
        self.cards.extend(new.iter().map(|card| card.name.clone()));
        let (mut changes, mut fresh) = (Vec::new(), Vec::new());
        for (place, link) in self.network.links.iter().enumerate() {
            if !self.names.contains_key(&place) {
                let below = link.on.iter().find_map(|below| self.names.get(below));
                let name = match &link.kind {
                    LinkKind::Card => {
                        let found = new.iter().position(|card| card.mac_address == link.mac);
                        found.map(|at| new.remove(at).name.clone())
                    }
                    // The driver makes a bond0 of its own, and no bond is in the first place.
                    LinkKind::Bond(_) => below.map(|_| format!("bond{place}")),
                    LinkKind::Vlan(_) => below.map(|_| format!("vlan{place}")),
                };
                let Some(name) = name else { continue };
                changes.extend(make(link, &name, below.map_or("", String::as_str)));
                if !self.is_member(place) {
                    changes.extend(configure(link, &name, place + 1));
                }
                self.names.insert(place, name);
                fresh.push(place);
            }
            if let LinkKind::Bond(_) = link.kind {
                let members = link.on.iter().filter(|member| fresh.contains(member));
                let list = format!("/sys/class/net/{}/bonding/slaves", self.names[&place]);
                changes.extend(
                    members.map(|member| Change::Write(list.clone(), format!("+{}", self.names[member]))),
                );
            }
        }
        for card in new {
            let rank = self.cards.iter().position(|name| *name == card.name).unwrap_or_default() + 1;
            let has_booted = self.boot_mac.as_ref() == Some(&card.mac_address);
            let link =
                Link { mac: card.mac_address.clone(), asks_ipv4: true, asks_ipv6: true, ..Link::default() };
            changes.extend(configure(
                &link,
                &card.name,
                BOOT_CARDS_METRIC + if has_booted { 0 } else { rank },
            ));
        }
        changes
    }

    /// What leaves the cards as they were found. A link that is down has no routes and no IPv6 addresses.
    pub fn undo(&self) -> Vec<Change> {
        let made = self.names.values().filter(|name| !self.cards.contains(name));
        let mut changes: Vec<_> = made.rev().map(|name| Change::Ip(format!("link delete {name}"))).collect();
        for card in &self.cards {
            changes.push(Change::Ip(format!("link set dev {card} down")));
            changes.push(Change::Ip(format!("link set dev {card} mtu 1500")));
            changes.push(Change::Ip(format!("-4 address flush dev {card}")));
            // dhcpcd takes these two from the kernel.
            for (setting, value) in [("accept_ra", "1"), ("addr_gen_mode", "0")] {
                changes
                    .push(Change::Write(format!("/proc/sys/net/ipv6/conf/{card}/{setting}"), value.into()));
            }
        }
        changes
    }

    fn is_member(&self, place: usize) -> bool {
        self.network
            .links
            .iter()
            .any(|link| matches!(link.kind, LinkKind::Bond(_)) && link.on.contains(&place))
    }
}

/// The kernel loads the modules for these by itself.
fn make(link: &Link, name: &str, below: &str) -> Vec<Change> {
    let mut changes = match &link.kind {
        LinkKind::Card => return Vec::new(),
        LinkKind::Vlan(id) => {
            vec![Change::Ip(format!("link add link {below} name {name} type vlan id {id}"))]
        }
        LinkKind::Bond(options) => {
            let options = options.iter().map(|it| {
                Change::Write(format!("/sys/class/net/{name}/bonding/{}", it.name), it.value.clone())
            });
            [Change::Ip(format!("link add name {name} type bond"))].into_iter().chain(options).collect()
        }
    };
    changes.push(Change::Ip(format!("link set dev {name} address {}", link.mac)));
    changes
}

fn configure(link: &Link, name: &str, metric: usize) -> Vec<Change> {
    let mut commands = Vec::from_iter(link.mtu.map(|mtu| format!("link set dev {name} mtu {mtu}")));
    commands.push(format!("link set dev {name} up"));
    commands.extend(link.addresses.iter().map(|address| format!("address add {address} dev {name}")));
    for Route { to, gateway } in &link.routes {
        // The kernel takes only a gateway that it knows to be on the link.
        let unknown = gateway.filter(|gateway| !link.addresses.iter().any(|own| own.contains(gateway)));
        commands.extend(unknown.map(|gateway| format!("route replace {gateway} dev {name} metric {metric}")));
        let via = gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
        commands.push(format!("route replace {to}{via} dev {name} metric {metric}"));
    }
    let families = [(link.asks_ipv4, false), (link.asks_ipv6, true)].into_iter().filter(|(asks, _)| *asks);
    let requests =
        families.map(|(_, is_ipv6)| Change::Ask(Request { interface: name.into(), is_ipv6, metric }));
    let asking = (link.asks_ipv4 || link.asks_ipv6).then(|| "asking for an address".to_owned());
    let has: Vec<_> = link.addresses.iter().map(ToString::to_string).chain(asking).collect();
    let said = (!has.is_empty()).then(|| Change::Say(format!("{name} ({}): {}", link.mac, has.join(", "))));
    commands.into_iter().map(Change::Ip).chain(requests).chain(said).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mac(number: u8) -> String {
        format!("52:54:00:00:00:{number:02x}")
    }

    /// `eth0` and on, with the MAC addresses of these numbers.
    fn cards(numbers: &[u8]) -> Vec<Interface> {
        let card = |(at, number): (usize, &u8)| Interface {
            name: format!("eth{at}"),
            mac_address: mac(*number),
            ..Interface::default()
        };
        numbers.iter().enumerate().map(card).collect()
    }

    fn lines(changes: Vec<Change>) -> Vec<String> {
        let line = |change| match change {
            Change::Ip(arguments) => Some(arguments),
            Change::Write(path, value) => {
                Some(format!("{} {value}", path.trim_start_matches("/sys/class/net/")))
            }
            Change::Ask(it) => {
                Some(format!("ask{} {} {}", if it.is_ipv6 { 6 } else { 4 }, it.interface, it.metric))
            }
            Change::Say(_) => None,
        };
        changes.into_iter().filter_map(line).collect()
    }

    #[test]
    fn a_card_that_is_not_named_asks_for_addresses_and_ranks_last() {
        let mut plan = Plan::new(format!("card={},ip=auto6", mac(3)).parse().unwrap(), Some(mac(2)));
        let mut asked = lines(plan.advance(&cards(&[1, 2, 3])));
        asked.retain(|line| line.starts_with("ask"));
        assert_eq!(
            asked,
            ["ask6 eth2 1", "ask4 eth0 1001", "ask6 eth0 1001", "ask4 eth1 1000", "ask6 eth1 1000"]
        );
        assert_eq!(plan.advance(&cards(&[1, 2, 3])), []);
    }

    #[test]
    fn a_vlan_on_a_bond_starts_with_the_first_member_and_takes_up_the_second() {
        let (one, two) = (mac(1), mac(2));
        let network = format!(
            "card={one},card={two},bond={one},on=0,on=1,mode=802.3ad,miimon=100,mtu=9000,\
             vlan={one},on=2,id=7,ip=10.0.0.5/24,route=0.0.0.0/0@10.0.0.1"
        );
        let mut plan = Plan::new(network.parse().unwrap(), None);
        assert_eq!(plan.advance(&[]), []);
        assert_eq!(
            lines(plan.advance(&cards(&[2]))),
            [
                "link add name bond2 type bond",
                "bond2/bonding/mode 802.3ad",
                "bond2/bonding/miimon 100",
                "link set dev bond2 address 52:54:00:00:00:01",
                "link set dev bond2 mtu 9000",
                "link set dev bond2 up",
                "bond2/bonding/slaves +eth0",
                "link add link bond2 name vlan3 type vlan id 7",
                "link set dev vlan3 address 52:54:00:00:00:01",
                "link set dev vlan3 up",
                "address add 10.0.0.5/24 dev vlan3",
                "route replace 0.0.0.0/0 via 10.0.0.1 dev vlan3 metric 4",
            ]
        );
        assert_eq!(lines(plan.advance(&cards(&[2, 1]))), ["bond2/bonding/slaves +eth1"]);
        assert_eq!(
            lines(plan.undo())[..3],
            ["link delete vlan3", "link delete bond2", "link set dev eth0 down"]
        );
    }

    #[test]
    fn a_gateway_outside_the_links_subnets_gets_a_route_first() {
        let network = format!("card={},ip=10.0.0.5/32,route=0.0.0.0/0@10.9.0.1,route=10.1.0.0/16", mac(1));
        assert_eq!(
            lines(Plan::new(network.parse().unwrap(), None).advance(&cards(&[1])))[2..],
            [
                "route replace 10.9.0.1 dev eth0 metric 1",
                "route replace 0.0.0.0/0 via 10.9.0.1 dev eth0 metric 1",
                "route replace 10.1.0.0/16 dev eth0 metric 1",
            ]
        );
    }
}

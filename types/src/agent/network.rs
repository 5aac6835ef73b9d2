//! The network that ironlease-agent is to set up, in a form that is short enough for a kernel's command line.
//!
//! It is a list of settings, separated by commas. `card`, `bond` and `vlan` each begin a link, and the
//! settings that follow are that link's. `on` names an earlier link by its place, from 0:
//!
//! ```text
//! card=52:54:00:12:34:56,vlan=52:54:00:12:34:56,on=0,id=7,ip=10.0.0.5/24,route=0.0.0.0/0@10.0.0.1,dns=10.0.0.2
//! ```

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use crate::names::normalize_mac;

pub const KERNEL_PARAMETER: &str = "ironlease.network";

/// The settings of Linux's bonding driver that are passed on, in the order in which it takes them. Each has its
/// words, in the order of their numbers, or else is a number.
pub const BOND_OPTIONS: [(&str, &[&str]); 6] = [
    (
        "mode",
        &["balance-rr", "active-backup", "balance-xor", "broadcast", "802.3ad", "balance-tlb", "balance-alb"],
    ),
    ("miimon", &[]),
    ("updelay", &[]),
    ("downdelay", &[]),
    ("xmit_hash_policy", &["layer2", "layer3+4", "layer2+3", "encap2+3", "encap3+4", "vlan+srcmac"]),
    ("lacp_rate", &["slow", "fast"]),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    /// Each comes after those that it is on.
    pub links: Vec<Link>,
    pub name_servers: Vec<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub kind: LinkKind,
    /// A card is found by it, and any other link is given it.
    pub mac: String,
    /// The places of a bond's members, or of the link that carries a VLAN.
    pub on: Vec<usize>,
    pub mtu: Option<u16>,
    pub addresses: Vec<IpNet>,
    pub routes: Vec<Route>,
    pub asks_ipv4: bool,
    /// By SLAAC or DHCPv6, as its routers advertise.
    pub asks_ipv6: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum LinkKind {
    #[default]
    Card,
    Bond(Vec<BondOption>),
    Vlan(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub to: IpNet,
    /// `None` for a network that is on the link itself.
    pub gateway: Option<IpAddr>,
}

/// One of [`BOND_OPTIONS`], with a value that it can have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BondOption {
    pub name: &'static str,
    pub value: String,
}

impl BondOption {
    /// A word may be given by its number.
    pub fn new(name: &str, value: &str) -> Option<Self> {
        let (name, words) = BOND_OPTIONS.into_iter().find(|(known, _)| *known == name)?;
        let value = match value.parse::<u16>() {
            Ok(number) if words.is_empty() => number.to_string(),
            Ok(number) => words.get(usize::from(number))?.to_string(),
            Err(_) => words.iter().find(|word| **word == value)?.to_string(),
        };
        Some(Self { name, value })
    }
}

impl Display for Network {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut settings = Vec::new();
        for link in &self.links {
            let (kind, own) = match &link.kind {
                LinkKind::Card => ("card", Vec::new()),
                LinkKind::Bond(options) => {
                    ("bond", options.iter().map(|it| format!("{}={}", it.name, it.value)).collect())
                }
                LinkKind::Vlan(id) => ("vlan", vec![format!("id={id}")]),
            };
            settings.push(format!("{kind}={}", link.mac));
            settings.extend(link.on.iter().map(|place| format!("on={place}")).chain(own));
            settings.extend(link.mtu.map(|mtu| format!("mtu={mtu}")));
            settings.extend(link.addresses.iter().map(|address| format!("ip={address}")));
            settings.extend(link.asks_ipv4.then(|| "ip=auto4".into()));
            settings.extend(link.asks_ipv6.then(|| "ip=auto6".into()));
            settings.extend(link.routes.iter().map(|Route { to, gateway }| match gateway {
                Some(gateway) => format!("route={to}@{gateway}"),
                None => format!("route={to}"),
            }));
        }
        settings.extend(self.name_servers.iter().map(|server| format!("dns={server}")));
        formatter.write_str(&settings.join(","))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a network's setting is unknown, malformed or out of place")]
pub struct BadNetwork;

impl FromStr for Network {
    type Err = BadNetwork;

    fn from_str(text: &str) -> Result<Self, BadNetwork> {
        let mut network = Self::default();
        for setting in text.split(',') {
            setting.split_once('=').and_then(|(name, value)| network.take(name, value)).ok_or(BadNetwork)?;
        }
        let is_whole = |link: &Link| match link.kind {
            LinkKind::Card => link.on.is_empty(),
            LinkKind::Bond(_) => !link.on.is_empty(),
            LinkKind::Vlan(id) => link.on.len() == 1 && id != 0,
        };
        if network.links.iter().all(is_whole) { Ok(network) } else { Err(BadNetwork) }
    }
}

impl Network {
    fn take(&mut self, name: &str, value: &str) -> Option<()> {
        let begun = |kind| Some(Link { kind, mac: normalize_mac(value).ok()?, ..Link::default() });
        match name {
            "card" => self.links.push(begun(LinkKind::Card)?),
            "bond" => self.links.push(begun(LinkKind::Bond(Vec::new()))?),
            "vlan" => self.links.push(begun(LinkKind::Vlan(0))?),
            "dns" => self.name_servers.push(value.parse().ok()?),
            _ => {
                let (link, earlier) = self.links.split_last_mut()?;
                link.take(name, value, earlier.len())?;
            }
        }
        Some(())
    }
}

impl Link {
    fn take(&mut self, name: &str, value: &str, place: usize) -> Option<()> {
        match (name, &mut self.kind) {
            ("on", _) => self.on.push(value.parse().ok().filter(|below| *below < place)?),
            ("mtu", _) => self.mtu = Some(value.parse().ok()?),
            ("ip", _) if value == "auto4" => self.asks_ipv4 = true,
            ("ip", _) if value == "auto6" => self.asks_ipv6 = true,
            ("ip", _) => self.addresses.push(value.parse().ok()?),
            ("route", _) => self.routes.push(match value.split_once('@') {
                Some((to, gateway)) => Route { to: to.parse().ok()?, gateway: Some(gateway.parse().ok()?) },
                None => Route { to: value.parse().ok()?, gateway: None },
            }),
            ("id", LinkKind::Vlan(id)) => *id = value.parse().ok()?,
            (_, LinkKind::Bond(options)) => options.push(BondOption::new(name, value)?),
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CARD: &str = "card=52:54:00:00:00:01";

    #[test]
    fn a_network_is_read_as_it_was_written() {
        let text = format!(
            "{CARD},bond=52:54:00:00:00:02,on=0,mode=802.3ad,xmit_hash_policy=layer3+4,mtu=9000,ip=auto4,ip=auto6,\
             vlan=52:54:00:00:00:02,on=1,id=7,ip=fd00::5/64,route=::/0@fd00::1,route=fd01::/64,dns=fd00::2"
        );
        let network: Network = text.parse().unwrap();
        assert_eq!((&network.links[2].kind, &network.links[2].on), (&LinkKind::Vlan(7), &vec![1]));
        assert_eq!(network.to_string(), text);
    }

    #[test]
    fn only_known_settings_in_their_places_are_taken() {
        for rest in [
            "",
            "id=7",
            "on=0",
            "ip=10.0.0.5",
            "route=default",
            "card=eth0",
            "vlan=52:54:00:00:00:01,on=0",
            "vlan=52:54:00:00:00:01,on=1,id=7",
            "bond=52:54:00:00:00:01",
            "bond=52:54:00:00:00:01,on=0,mode=7",
            "bond=52:54:00:00:00:01,on=0,../mtu=1",
        ] {
            assert_eq!(format!("{CARD},{rest}").parse::<Network>(), Err(BadNetwork), "{rest}");
        }
        assert_eq!("mtu=1500".parse::<Network>(), Err(BadNetwork));
    }
}

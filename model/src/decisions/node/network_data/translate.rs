//! Turns `network_data.json` into the network that ironlease-agent sets up, or says why none can be made of it.

use std::net::IpAddr;

use ipnet::IpNet;
use ironlease_types::agent::network::{BOND_OPTIONS, BondOption, Link, LinkKind, Network, Route};
use ironlease_types::names::normalize_mac;
use serde_json::Value;

use crate::records::as_word;

const MAX_LINKS: usize = 32;
/// Without it a bond never notices that a member has lost its cable.
const DEFAULT_MIIMON: &str = "100";
const DEFAULT_MTU: u16 = 1500;
const LEAST_IPV4_MTU: u16 = 68;
const LEAST_IPV6_MTU: u16 = 1280;

/// A part of the document, which knows its place for a message.
struct Part<'a> {
    place: String,
    value: &'a Value,
}

impl<'a> Part<'a> {
    fn list(&self, key: &str) -> Vec<Part<'a>> {
        let entries = self.value[key].as_array().into_iter().flatten().enumerate();
        entries
            .map(|(index, value)| Part { place: format!("{}.{key}[{index}]", self.place), value })
            .collect()
    }

    fn text(&self, key: &str) -> &'a str {
        self.value[key].as_str().unwrap_or_default()
    }

    fn wrong(&self, key: &str, problem: &str) -> String {
        format!("{}.{key} {problem}", self.place)
    }

    fn address(&self, key: &str) -> Result<IpAddr, String> {
        let address = self.text(key).split('/').next().unwrap_or_default();
        address.parse().map_err(|_| self.wrong(key, "must be an IP address"))
    }

    /// With the length that follows it, or else that of the `netmask` beside it.
    fn subnet(&self, key: &str) -> Result<IpNet, String> {
        if self.text(key).contains('/') {
            return self.text(key).parse().map_err(|_| self.wrong(key, "has a malformed prefix length"));
        }
        let (address, mask) = (self.address(key)?, self.address("netmask").ok());
        let mask = mask.filter(|mask| mask.is_ipv4() == address.is_ipv4());
        mask.and_then(|mask| IpNet::with_netmask(address, mask).ok())
            .ok_or_else(|| self.wrong("netmask", &format!("must be a mask of the family of {key}")))
    }

    fn mac(&self, key: &str) -> Result<String, String> {
        normalize_mac(self.text(key)).map_err(|_| self.wrong(key, "must be a MAC address"))
    }
}

/// The links so far, with the ids by which the document names them.
#[derive(Default)]
struct Translation<'a> {
    ids: Vec<&'a str>,
    network: Network,
}

pub(super) fn translate(data: &Value) -> Result<Network, String> {
    let (data, mut made) = (Part { place: "network_data".into(), value: data }, Translation::default());
    let mut links = data.list("links");
    if links.len() > MAX_LINKS {
        return Err(data.wrong("links", &format!("has more than {MAX_LINKS} entries")));
    }
    links.sort_by_key(|link| ["bond", "vlan"].iter().position(|kind| *kind == link.text("type")));
    links.iter().try_for_each(|link| made.add_link(link))?;
    made.add_name_servers(&data)?;
    data.list("networks").iter().try_for_each(|network| made.add_network(network))?;
    Ok(made.network)
}

impl<'a> Translation<'a> {
    /// The place of the link that something is to be put on.
    fn free_link(&self, part: &Part, key: &str, id: &str) -> Result<usize, String> {
        let place = self.ids.iter().position(|known| *known == id);
        let place = place.ok_or_else(|| part.wrong(key, "names no link that it can be on"))?;
        let has_it = |link: &Link| matches!(link.kind, LinkKind::Bond(_)) && link.on.contains(&place);
        if self.network.links.iter().any(has_it) {
            return Err(part.wrong(key, "names a member of a bond"));
        }
        Ok(place)
    }

    fn add_link(&mut self, part: &Part<'a>) -> Result<(), String> {
        if self.ids.contains(&part.text("id")) {
            return Err(part.wrong("id", "is another link's too"));
        }
        let mtu = Some(&part.value["mtu"]).filter(|mtu| !mtu.is_null()).map(|mtu| {
            let mtu = as_word(mtu).parse().ok().filter(|mtu| *mtu >= LEAST_IPV4_MTU);
            mtu.ok_or_else(|| part.wrong("mtu", &format!("must be from {LEAST_IPV4_MTU} to 65535")))
        });
        let mtu = mtu.transpose()?;
        let link = match part.text("type") {
            "bond" => self.bond(part)?,
            "vlan" => self.vlan(part, mtu)?,
            _ => self.card(part)?,
        };
        self.ids.push(part.text("id"));
        self.network.links.push(Link { mtu, ..link });
        Ok(())
    }

    fn card(&self, part: &Part) -> Result<Link, String> {
        let mac = part.mac("ethernet_mac_address")?;
        if self.network.links.iter().any(|card| card.mac == mac) {
            return Err(part.wrong("ethernet_mac_address", "is another card's too"));
        }
        Ok(Link { mac, ..Link::default() })
    }

    fn bond(&self, part: &Part) -> Result<Link, String> {
        let member = |id: &Part| self.free_link(part, "bond_links", id.value.as_str().unwrap_or_default());
        let mut on = part.list("bond_links").iter().map(member).collect::<Result<Vec<_>, _>>()?;
        on.sort_unstable();
        on.dedup();
        if on.is_empty() || on.iter().any(|member| self.network.links[*member].kind != LinkKind::Card) {
            return Err(part.wrong("bond_links", "must name one card or more, and only cards"));
        }
        let mut options = Vec::new();
        for (name, words) in BOND_OPTIONS {
            let key = format!("bond_{name}");
            let value = match &part.value[&key] {
                Value::Null if name == "miimon" => DEFAULT_MIIMON.into(),
                Value::Null => continue,
                value => as_word(value),
            };
            let expected = if words.is_empty() { "a number to 65535".into() } else { words.join(" or ") };
            let option = BondOption::new(name, &value);
            options.push(option.ok_or_else(|| part.wrong(&key, &format!("must be {expected}")))?);
        }
        Ok(Link {
            kind: LinkKind::Bond(options),
            mac: part.mac("ethernet_mac_address")?,
            on,
            ..Link::default()
        })
    }

    fn vlan(&mut self, part: &Part, mtu: Option<u16>) -> Result<Link, String> {
        let id = as_word(&part.value["vlan_id"]).parse().ok().filter(|id| (1..=4094).contains(id));
        let kind = LinkKind::Vlan(id.ok_or_else(|| part.wrong("vlan_id", "must be from 1 to 4094"))?);
        let on = vec![self.free_link(part, "vlan_link", part.text("vlan_link"))?];
        if self.network.links.iter().any(|other| other.kind == kind && other.on == on) {
            return Err(part.wrong("vlan_id", "is on that link twice"));
        }
        // A VLAN's frames must fit the link that carries them.
        let below = &mut self.network.links[on[0]];
        match below.mtu {
            Some(own) if mtu > Some(own) => return Err(part.wrong("mtu", "is above that of its vlan_link")),
            None if mtu > Some(DEFAULT_MTU) => below.mtu = mtu,
            _ => {}
        }
        Ok(Link { kind, mac: part.mac("vlan_mac_address")?, on, ..Link::default() })
    }

    fn add_network(&mut self, part: &Part) -> Result<(), String> {
        let place = self.free_link(part, "link", part.text("link"))?;
        let (link, is_ipv4) = (&mut self.network.links[place], part.text("type").starts_with("ipv4"));
        let other_family = "is not of the family that the network's type names";
        match part.text("type") {
            "ipv4" | "ipv6" => {
                let address = part.subnet("ip_address")?;
                if address.addr().is_ipv4() != is_ipv4 {
                    return Err(part.wrong("ip_address", other_family));
                }
                link.addresses.push(address);
            }
            "ipv4_dhcp" => link.asks_ipv4 = true,
            // Nova writes the last two.
            "ipv6_dhcp" | "ipv6_slaac" | "ipv6_dhcpv6-stateful" | "ipv6_dhcpv6-stateless" => {
                link.asks_ipv6 = true
            }
            _ => return Err(part.wrong("type", "is unknown")),
        }
        if !is_ipv4 && link.mtu.is_some_and(|mtu| mtu < LEAST_IPV6_MTU) {
            return Err(part.wrong("link", &format!("has an mtu below the {LEAST_IPV6_MTU} that IPv6 needs")));
        }
        for route in part.list("routes") {
            let (to, gateway) = (route.subnet("network")?.trunc(), route.address("gateway")?);
            if to.addr().is_ipv4() != is_ipv4 || gateway.is_ipv4() != is_ipv4 {
                return Err(format!("{} {other_family}", route.place));
            }
            let gateway = Some(gateway).filter(|gateway| !gateway.is_unspecified());
            self.network.links[place].routes.push(Route { to, gateway });
            self.add_name_servers(&route)?;
        }
        self.add_name_servers(part)
    }

    fn add_name_servers(&mut self, part: &Part) -> Result<(), String> {
        for service in part.list("services").iter().filter(|service| service.text("type") == "dns") {
            let server = service.address("address")?;
            if !self.network.name_servers.contains(&server) {
                self.network.name_servers.push(server);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sample() -> Value {
        let mac = "52:54:00:00:00:0A";
        json!({
            "links": [
                {"id": "v", "type": "vlan", "vlan_link": "b", "vlan_id": 7, "vlan_mac_address": mac, "mtu": 9000},
                {"id": "b", "type": "bond", "bond_links": ["c0", "c1"], "bond_mode": "4", "ethernet_mac_address": mac,
                 "bond_xmit_hash_policy": "layer3+4"},
                {"id": "c0", "type": "phy", "ethernet_mac_address": mac, "mtu": null},
                {"id": "c1", "type": "phy", "ethernet_mac_address": "52-54-00-00-00-0b"},
            ],
            "networks": [
                {"type": "ipv4", "link": "v", "ip_address": "10.0.0.5", "netmask": "255.255.255.0",
                 "routes": [{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "10.0.0.1"}]},
                {"type": "ipv6", "link": "v", "ip_address": "fd00::5/64",
                 "routes": [{"network": "fd01::9", "netmask": "ffff:ffff::", "gateway": "::"}],
                 "services": [{"type": "dns", "address": "fd00::2"}, {"type": "dns", "address": "10.0.0.2"}]},
                {"type": "ipv4_dhcp", "link": "b"},
                {"type": "ipv6_slaac", "link": "b"},
            ],
            "services": [{"type": "dns", "address": "10.0.0.2"}],
        })
    }

    #[test]
    fn links_come_after_those_that_they_are_on() {
        let network = translate(&sample()).unwrap();
        assert_eq!(
            network.to_string(),
            "card=52:54:00:00:00:0a,card=52:54:00:00:00:0b,\
             bond=52:54:00:00:00:0a,on=0,on=1,mode=802.3ad,miimon=100,xmit_hash_policy=layer3+4,mtu=9000,ip=auto4,ip=auto6,\
             vlan=52:54:00:00:00:0a,on=2,id=7,mtu=9000,ip=10.0.0.5/24,ip=fd00::5/64,\
             route=0.0.0.0/0@10.0.0.1,route=fd01::/32,dns=10.0.0.2,dns=fd00::2"
        );
        assert_eq!(network.to_string().parse(), Ok(network));
    }

    #[test]
    fn what_the_kernel_would_refuse_is_refused_by_its_place() {
        for (list, index, key, value, refusal) in [
            ("links", 0, "vlan_id", json!(4095), "links[0].vlan_id must be"),
            ("links", 0, "vlan_link", json!("v"), "links[0].vlan_link names no link"),
            ("links", 0, "vlan_link", json!("c0"), "links[0].vlan_link names a member"),
            ("links", 0, "mtu", json!(1000), "networks[1].link has an mtu below"),
            ("links", 1, "mtu", json!(1500), "links[0].mtu is above"),
            ("links", 1, "mtu", json!(9), "links[1].mtu must be"),
            ("links", 1, "bond_links", json!([]), "links[1].bond_links must name"),
            ("links", 1, "bond_mode", json!("lacp; reboot"), "links[1].bond_mode must be balance-rr or"),
            ("links", 1, "bond_miimon", json!(-1), "links[1].bond_miimon must be a number"),
            ("links", 3, "id", json!("c0"), "links[3].id is another"),
            (
                "links",
                3,
                "ethernet_mac_address",
                json!("52540000000a"),
                "links[3].ethernet_mac_address is another",
            ),
            ("networks", 0, "link", json!("eth0"), "networks[0].link names no link"),
            ("networks", 0, "ip_address", Value::Null, "networks[0].ip_address must be"),
            ("networks", 0, "netmask", json!("255.0.255.0"), "networks[0].netmask must be"),
            ("networks", 0, "netmask", json!("ffff::"), "networks[0].netmask must be"),
            ("networks", 0, "type", json!("ipv6"), "networks[0].ip_address is not of the family"),
            ("networks", 0, "type", json!("ipv6_dhcp"), "networks[0].routes[0] is not of the family"),
            ("networks", 1, "ip_address", json!("fd00::5/200"), "networks[1].ip_address has a malformed"),
        ] {
            let mut data = sample();
            data[list][index][key] = value;
            let why = translate(&data).unwrap_err();
            assert!(why.starts_with(&format!("network_data.{refusal}")), "{why}");
        }
        let many = json!({"links": vec![json!({}); MAX_LINKS + 1]});
        assert_eq!(translate(&many).unwrap_err(), "network_data.links has more than 32 entries");
    }
}

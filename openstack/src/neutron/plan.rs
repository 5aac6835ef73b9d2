//! From the ports that Neutron has of a node to the next change that brings them nearer to its wish.

use ironlease_types::fabric::{Link, NetworkBoot, Wish};
use serde_json::{Map, Value, json};
use uuid::Uuid;

const HOST: &str = "binding:host_id";
const PROFILE: &str = "binding:profile";
const OPTIONS: &str = "extra_dhcp_opts";
/// The DHCP options of a network boot: the file for iPXE and for firmware, the TFTP server, and HTTP boot's class.
const BOOT_OPTIONS: [&str; 5] = ["tag:ipxe,67", "tag:!ipxe,67", "66", "255", "tag:!ipxe,60"];

/// In each port that a cluster makes. Its `device_id` is the node.
pub fn mark(cluster: Uuid) -> String {
    format!("For an agent of the Ironlease cluster {cluster}")
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Create(Value),
    Update { id: String, fields: Value },
    Delete { id: String },
}

/// A wish, with what had to be looked up for it.
pub struct Plan<'a> {
    pub wish: &'a Wish,
    /// For the agent's ports: a network's id, with the links that can be on it.
    pub agent: Option<(String, Vec<&'a Link>)>,
    /// The value of each of [`BOOT_OPTIONS`].
    pub options: [Option<String>; 5],
}

/// `None` if firmware would need a TFTP server, and none is named.
pub fn boot_options(boot: Option<&NetworkBoot>, tftp_server: Option<&str>) -> Option<[Option<String>; 5]> {
    let Some(NetworkBoot { conductor, ipxe, is_by_http }) = boot else { return Some(Default::default()) };
    let script = Some(format!("{conductor}/boot/ipxe"));
    Some(if *is_by_http {
        [script, Some(format!("{conductor}/boot/files/{ipxe}")), None, None, Some("HTTPClient".into())]
    } else {
        [script, Some(ipxe.to_string()), Some(tftp_server?.into()), Some(tftp_server?.into()), None]
    })
}

fn id_of(port: &Value) -> String {
    port["id"].as_str().unwrap_or_default().into()
}

fn is_bound(port: &Value) -> bool {
    port[HOST].as_str().is_some_and(|host| !host.is_empty())
}

impl Plan<'_> {
    /// Whether a port that has one of the machine's addresses is this node's to change. A made-up address that a
    /// project has chosen for a port of its own is not, and nor is a port that is bound elsewhere.
    pub fn is_left_over(port: &Value) -> bool {
        port["binding:vnic_type"] == "baremetal" && !is_bound(port)
    }

    fn is_made(&self, port: &Value) -> bool {
        port["description"] == mark(self.wish.cluster) && port["device_id"] == self.wish.node.to_string()
    }

    /// The link that a port is wanted on.
    pub fn link_of(&self, port: &Value) -> Option<&Link> {
        if !self.is_made(port) {
            return self.wish.vifs.iter().find(|(id, _)| port["id"] == *id).map(|(_, link)| link);
        }
        let (_, links) = self.agent.as_ref().filter(|(network, _)| port["network_id"] == *network)?;
        links.iter().copied().find(|link| port["mac_address"] == link.mac_address)
    }

    /// What is not wanted goes first: a network has each MAC address once, and a switch port one network.
    pub fn next(&self, ports: &[Value]) -> Option<Change> {
        if let Some(port) = ports.iter().find(|port| self.link_of(port).is_none()) {
            let id = id_of(port);
            return Some(if self.is_made(port) { Change::Delete { id } } else { self.release(port) });
        }
        let update = ports.iter().find_map(|port| self.update(port, self.link_of(port)?));
        update.or_else(|| {
            let (network, links) = self.agent.as_ref()?;
            let link = links.iter().find(|link| ports.iter().all(|port| self.link_of(port) != Some(link)))?;
            let own = json!({
                "network_id": network, "description": mark(self.wish.cluster), "device_id": self.wish.node,
                "device_owner": "baremetal:none", "mac_address": link.mac_address,
            });
            let mut fields = self.binding(link);
            fields.extend(own.as_object().cloned().unwrap_or_default());
            fields.extend(options_for(&Value::Null, &self.options));
            Some(Change::Create(fields.into()))
        })
    }

    /// A tenant's port is unbound, and then given a made-up address again, which frees the machine's.
    pub fn release(&self, port: &Value) -> Change {
        let mut fields =
            if is_bound(port) { json!({HOST: "", PROFILE: {}}) } else { json!({"mac_address": null}) };
        fields.as_object_mut().into_iter().for_each(|it| it.extend(options_for(port, &Default::default())));
        Change::Update { id: id_of(port), fields }
    }

    fn update(&self, port: &Value, link: &Link) -> Option<Change> {
        let mut fields = Map::new();
        if port["mac_address"] == link.mac_address {
            let binding = self.binding(link);
            // Neutron binds again only when it is told to.
            let is_stale = binding.iter().any(|(key, value)| port[key] != *value);
            fields.extend(binding.into_iter().filter(|_| is_stale));
            fields.extend(options_for(port, &self.options));
        } else if is_bound(port) {
            fields.extend([(HOST.into(), json!("")), (PROFILE.into(), json!({}))]);
        } else {
            fields.insert("mac_address".into(), link.mac_address.clone().into());
        }
        (!fields.is_empty()).then(|| Change::Update { id: id_of(port), fields: fields.into() })
    }

    fn binding(&self, link: &Link) -> Map<String, Value> {
        let mut profile = json!({});
        if self.wish.is_switched {
            profile["local_link_information"] = json!(link.cables);
            link.physical_network.iter().for_each(|name| profile["physical_network"] = json!(name));
            link.bond.iter().for_each(|bond| {
                let named = |(key, value): (String, Value)| (format!("bond_{}", key.trim_start_matches("bond_")), value);
                let properties = Map::from_iter(bond.properties.to_map().into_iter().map(named));
                profile["local_group_information"] =
                    json!({"id": bond.id, "name": bond.name, "bond_mode": bond.mode, "bond_properties": properties});
            });
        }
        let binding =
            [(HOST, json!(self.wish.node)), ("binding:vnic_type", json!("baremetal")), (PROFILE, profile)];
        binding.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

/// The field that gives a port these boot options, unless it has them. Its other options stay.
fn options_for(port: &Value, wanted: &[Option<String>; 5]) -> Option<(String, Value)> {
    let set = |name: &str| {
        port[OPTIONS].as_array()?.iter().find(|it| it["opt_name"] == name)?["opt_value"].as_str()
    };
    // A port that boots nothing of ours keeps a TFTP server that its tenant has named.
    if wanted[0].is_none() && !set(BOOT_OPTIONS[0]).is_some_and(|file| file.ends_with("/boot/ipxe")) {
        return None;
    }
    let differing =
        BOOT_OPTIONS.into_iter().zip(wanted).filter(|(name, value)| set(name) != value.as_deref());
    let options: Vec<_> = differing
        .map(|(name, value)| json!({"opt_name": name, "opt_value": value, "ip_version": 4}))
        .collect();
    (!options.is_empty()).then(|| (OPTIONS.into(), options.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAC: &str = "52:54:00:00:00:01";

    /// Makes each change as Neutron would, which lets no network have an address twice and no bound port change its own.
    fn fulfil(plan: &Plan, ports: &mut Vec<Value>) {
        for _ in 0..10 {
            let is_ours =
                |port: &&Value| is_bound(port) || port["mac_address"] == MAC || plan.link_of(port).is_some();
            match plan.next(&Vec::from_iter(ports.iter().filter(is_ours).cloned())) {
                None => return,
                Some(Change::Create(mut port)) => {
                    port["id"] = "made".into();
                    ports.push(port);
                }
                Some(Change::Delete { id }) => ports.retain(|port| port["id"] != id),
                Some(Change::Update { id, fields }) => {
                    let port = ports.iter_mut().find(|port| port["id"] == id).unwrap();
                    assert!(fields.get("mac_address").is_none() || !is_bound(port));
                    fields
                        .as_object()
                        .into_iter()
                        .flatten()
                        .for_each(|(key, value)| port[key] = value.clone());
                }
            }
            assert!(ports.iter().filter(|port| port["mac_address"] == MAC).count() < 2, "{ports:?}");
        }
        panic!("the changes do not end: {ports:?}");
    }

    #[test]
    fn a_machine_moves_between_its_tenants_port_and_its_agents_on_one_network() {
        let link = Link { mac_address: MAC.into(), physical_network: None, cables: Vec::new(), bond: None };
        let (node, mac_addresses, vifs) = (Uuid::from_u128(1), vec![MAC.into()], Vec::new());
        let nowhere = Wish {
            cluster: Uuid::nil(),
            node,
            mac_addresses,
            is_switched: false,
            vifs,
            needed_vifs: Vec::new(),
            for_agent: None,
            boot: None,
        };
        let tenant = Wish { vifs: vec![("vif".into(), link.clone())], ..nowhere.clone() };
        let boot = NetworkBoot { conductor: "http://c".into(), ipxe: "snponly.efi", is_by_http: false };
        assert_eq!(boot_options(Some(&boot), None), None);
        let options = boot_options(Some(&boot), Some("10.0.0.1")).unwrap();
        let mut ports = vec![json!({"id": "vif", "network_id": "flat", "mac_address": "fa:16:3e:00:00:01"})];
        let values = |port: &Value| {
            Value::from_iter(port[OPTIONS].as_array().unwrap().iter().map(|it| it["opt_value"].clone()))
        };
        let by_pxe = json!(["http://c/boot/ipxe", "snponly.efi", "10.0.0.1", "10.0.0.1"]);

        fulfil(&Plan { wish: &tenant, agent: None, options: options.clone() }, &mut ports);
        assert_eq!(
            (&ports[0]["mac_address"], &ports[0][HOST], values(&ports[0])),
            (&json!(MAC), &json!(node), by_pxe.clone())
        );

        fulfil(&Plan { wish: &nowhere, agent: Some(("flat".into(), vec![&link])), options }, &mut ports);
        assert!(!is_bound(&ports[0]) && values(&ports[0]) == json!([null, null, null, null]));
        assert_eq!(
            (&ports[1]["mac_address"], &ports[1]["device_id"], values(&ports[1])),
            (&json!(MAC), &json!(node), by_pxe)
        );

        fulfil(&Plan { wish: &nowhere, agent: None, options: Default::default() }, &mut ports);
        assert_eq!(Vec::from_iter(ports.iter().map(id_of)), ["vif"]);
    }
}

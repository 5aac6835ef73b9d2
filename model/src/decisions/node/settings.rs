//! Checks of what users set on a node.

use std::collections::BTreeSet;

use ironlease_types::hardware::Interface;
use ironlease_types::names::{
    MAX_NAME_CHARS, MAX_RESOURCE_CLASS_CHARS, MAX_TEXT_CHARS, check_length, check_name, check_traits,
    conductor_group, quoted,
};
use ironlease_types::{Guarded, Policy, Refusal};
use serde_json::json;

use super::network_data;
use crate::records::{FABRIC_INTERFACES, NodeSettings};

impl NodeSettings {
    /// The traits that the instance asks for, which the node must have.
    pub fn instance_traits(&self) -> Result<Vec<String>, Refusal> {
        let asked = self.instance_info.shown().to_map().remove("traits").unwrap_or_default();
        let asked = serde_json::from_value::<Option<Vec<String>>>(asked)
            .map_err(|_| Refusal::invalid("instance_info.traits must be a list of strings."))?
            .unwrap_or_default();
        match asked.iter().find(|name| !self.traits.contains(*name)) {
            Some(name) => Err(Refusal::invalid(format!(
                "instance_info.traits has {}, which the node lacks. Add that trait to the node, or leave it out.",
                quoted(name)
            ))),
            None => Ok(asked),
        }
    }

    /// Does nothing if `instance_info` has no room for them.
    pub(crate) fn set_instance_traits(&mut self, traits: Option<&BTreeSet<String>>) {
        let mut info = self.instance_info.expose();
        info.remove("traits");
        info.extend(traits.map(|traits| ("traits".to_owned(), json!(traits))));
        if let Ok(info) = Guarded::new("instance_info", info) {
            self.instance_info = info;
        }
    }

    fn check_interfaces(&self, policy: &Policy) -> Result<(), Refusal> {
        for (interface, name) in &self.interfaces {
            let offered = interface.offered(self.driver);
            let why = match name.as_str() {
                name if offered.contains(&name) => continue,
                name if *interface == Interface::Network && FABRIC_INTERFACES.contains(&name) => {
                    if policy.provisioning.has_fabric {
                        continue;
                    }
                    " It needs Neutron: set the conductors' openstack.cloud."
                }
                "cinder" => " It needs Cinder, which Ironlease does not use.",
                _ => "",
            };
            return Err(Refusal::invalid(format!(
                "The driver {} has no {interface}_interface '{}'.{why} Use one of: {}; or leave it out.",
                self.driver,
                quoted(name),
                offered.join(", ")
            )));
        }
        Ok(())
    }

    pub(crate) fn checked(self, policy: &Policy) -> Result<Self, Refusal> {
        self.check_interfaces(policy)?;
        network_data::check(&self.network_data)?;
        self.name.as_deref().map_or(Ok(()), |name| check_name("node name", name))?;
        check_traits(&self.traits)?;
        for (field, text, max_chars) in [
            ("resource_class", &self.resource_class, MAX_RESOURCE_CLASS_CHARS),
            ("shard", &self.shard, MAX_NAME_CHARS),
            ("owner", &self.owner, MAX_NAME_CHARS),
            ("lessee", &self.lessee, MAX_NAME_CHARS),
            ("instance_name", &self.instance_name, MAX_NAME_CHARS),
            ("description", &self.description, MAX_TEXT_CHARS),
            ("protected_reason", &self.protected_reason, MAX_TEXT_CHARS),
            ("retired_reason", &self.retired_reason, MAX_TEXT_CHARS),
        ] {
            check_length(field, text.as_deref(), max_chars)?;
        }
        Ok(Self {
            conductor_group: conductor_group(&self.conductor_group)?,
            protected_reason: self.protected_reason.filter(|_| self.protected),
            retired_reason: self.retired_reason.filter(|_| self.retired),
            ..self
        })
    }
}

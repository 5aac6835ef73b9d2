//! A command for an agent, in no protocol's words. Sending it twice is the same as sending it once: the
//! driver first looks whether the agent already has it.

use ironlease_types::agent::{Call, CalledNode, CalledPort, Request};

use crate::cache::Fleet;
use crate::records::{Node, Port};

impl Node {
    /// `None` while no agent is running.
    pub(crate) fn agent_call(&self, fleet: &Fleet, request: Request) -> Option<Call> {
        let (agent, settings) = (self.agent()?, &self.settings);
        let node = CalledNode {
            uuid: self.id.uuid(),
            name: settings.name.clone(),
            driver: settings.driver.name,
            driver_info: self.driver_info_for_agent(),
            instance_info: settings.instance_info.shown().clone(),
            instance_uuid: settings.instance_uuid,
            properties: settings.properties.clone(),
            extra: settings.extra.clone(),
            traits: settings.traits.clone(),
            raid_config: self.raid_config.clone(),
            target_raid_config: settings.target_raid_config.clone(),
        };
        let port = |Port { id, settings, .. }: &Port| CalledPort {
            uuid: id.uuid(),
            address: settings.address.to_string(),
            pxe_enabled: settings.pxe_enabled,
        };
        Some(Call {
            address: agent.address.clone()?,
            token: agent.token.clone(),
            commands_settled: agent.commands_settled,
            node,
            ports: self.ports(fleet).map(port).collect(),
            versions: agent.catalogue.versions.clone(),
            request,
            disk_bytes: self.largest_disk_bytes,
        })
    }
}

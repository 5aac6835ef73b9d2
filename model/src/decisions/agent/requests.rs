//! A command for an agent, in no protocol's words. Sending it twice is the same as sending it once: the
//! driver first looks whether the agent already has it.

use ironlease_types::agent::{Call, Request};
use serde_json::json;

use crate::cache::Fleet;
use crate::records::Node;

impl Node {
    /// `None` while no agent is running.
    pub(crate) fn agent_call(&self, fleet: &Fleet, request: Request) -> Option<Call> {
        let (agent, settings) = (self.agent()?, &self.settings);
        let node = json!({
            "uuid": self.id,
            "name": settings.name,
            "driver": settings.driver,
            "driver_info": settings.driver_info.shown(),
            "driver_internal_info": {"is_whole_disk_image": true},
            "instance_info": settings.instance_info.shown(),
            "instance_uuid": settings.instance_uuid,
            "properties": settings.properties,
            "extra": settings.extra,
            "traits": settings.traits,
            "raid_config": self.raid_config,
            "target_raid_config": settings.target_raid_config,
        });
        let ports = self.ports(fleet).map(|port| {
            json!({"uuid": port.id, "address": port.settings.address, "pxe_enabled": port.settings.pxe_enabled})
        });
        Some(Call {
            address: agent.address.clone()?,
            token: agent.token.clone(),
            commands_settled: agent.commands_settled,
            subject: json!({"node": node, "ports": ports.collect::<Vec<_>>()}),
            versions: agent.catalogue.versions.clone(),
            request,
        })
    }
}

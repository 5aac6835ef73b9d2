//! A node's VIFs and children, and the shards that nodes are in.

use std::collections::BTreeMap;

use ironlease_model::port::vif::{self, Carrier};
use ironlease_model::{Node, Tag};
use ironlease_types::Id;
use ironlease_types::names::{is_unreserved, quoted};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use crate::call::{Call, ok};
use crate::error::{Answer, ApiError};
use crate::ironic::version::since;
use crate::openapi::object;
use crate::route::{Route, Rule, delete, get, post};

pub fn routes() -> Vec<Route> {
    vec![
        get("/v1/nodes/{node}/vifs", Rule::OWN_NODE, vifs, "List its VIFs").since(since::VIFS),
        post("/v1/nodes/{node}/vifs", Rule::Admin, attach, "Attach a VIF")
            .since(since::VIFS)
            .body::<NewVif>(),
        delete("/v1/nodes/{node}/vifs/{vif}", Rule::Admin, detach, "Detach a VIF").since(since::VIFS),
        get("/v1/nodes/{node}/children", Rule::WholeFleet, children, "List its children")
            .since(since::CHILD_NODES),
        get("/v1/shards", Rule::WholeFleet, shards, "Count the nodes of each shard")
            .since(since::SHARDS)
            .query(""),
        post("/v1/events", Rule::Admin, neutron_events, "Take Neutron's events, and do nothing with them")
            .since(since::NEUTRON_EVENTS)
            .body_schema(|_| object("events:map[]")),
    ]
}

async fn vifs(call: Call) -> Answer {
    call.read(|fleet| {
        let vifs = vif::attached(fleet, call.record::<Node>(fleet)?.id).into_iter();
        Ok(ok(&json!({"vifs": vifs.map(|(id, _)| json!({"id": id})).collect::<Vec<_>>()})))
    })
    .await
}

/// A VIF to attach. Ironic lets a client add other keys.
#[derive(Deserialize, JsonSchema)]
struct NewVif {
    id: String,
    port_uuid: Option<Uuid>,
    portgroup_uuid: Option<Uuid>,
}

async fn attach(call: Call) -> Answer<()> {
    let NewVif { id, port_uuid, portgroup_uuid } = call.json()?;
    if id.is_empty() || !is_unreserved(&id) {
        return Err(ApiError::invalid(format!(
            "The VIF's id '{}' is neither a UUID nor a name.",
            quoted(&id)
        )));
    }
    if port_uuid.is_some() && portgroup_uuid.is_some() {
        return Err(ApiError::invalid("A VIF takes port_uuid or portgroup_uuid, and not both."));
    }
    let wanted =
        port_uuid.map(Id::new).map(Carrier::Port).or(portgroup_uuid.map(Id::new).map(Carrier::Group));
    let mut physical_networks = Vec::new();
    if let Some(fabric) = &call.api.fabric
        && call.node().await?.settings.uses_fabric()
    {
        let found = fabric.physical_networks(&id).await.map_err(|evidence| call.refusal_for(evidence))?;
        let unknown = || ApiError::invalid(format!("The network service has no port {}.", quoted(&id)));
        physical_networks = found.ok_or_else(unknown)?;
    }
    call.on_node(|draft, node| vif::attach(draft, node, &id, wanted, &physical_networks)).await
}

async fn detach(call: Call) -> Answer<()> {
    call.on_node(|draft, node| vif::detach(draft, node, call.parameter(1))).await
}

/// A step that waits for a port asks for its state.
async fn neutron_events(call: Call) -> Answer<()> {
    let message =
        "These events are Neutron's, and this conductor is joined to no cloud. Turn its notifier off.";
    call.api.fabric.as_ref().map(drop).ok_or_else(|| ApiError::invalid(message))
}

async fn children(call: Call) -> Answer {
    call.read(|fleet| {
        let parent = call.record::<Node>(fleet)?.id;
        let children: Vec<_> = fleet.tagged::<Node>(&Tag::ChildOf(parent)).collect();
        let link =
            json!({"href": format!("{}/v1/nodes?parent_node={parent}", call.base_url), "rel": "children"});
        Ok(ok(&json!({"children": children, "links": link})))
    })
    .await
}

/// The largest first. Nodes without a shard count as Python spells null.
async fn shards(call: Call) -> Answer {
    call.read(|fleet| {
        let mut counts = BTreeMap::<_, usize>::new();
        for node in fleet.table::<Node>().iter() {
            *counts.entry(node.settings.shard.as_deref()).or_default() += 1;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let shards =
            counts.into_iter().map(|(name, count)| json!({"name": name.unwrap_or("None"), "count": count}));
        Ok(ok(&json!({"shards": shards.collect::<Vec<_>>()})))
    })
    .await
}

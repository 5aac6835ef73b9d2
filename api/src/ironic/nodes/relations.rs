//! A node's VIFs and children, and the shards that nodes are in.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{delete, get, post};
use ironlease_model::names::{is_unreserved, quoted};
use ironlease_model::node::Node;
use ironlease_model::port::Port;
use ironlease_model::port::group::PortGroup;
use ironlease_model::port::vif::{self, Carrier};
use ironlease_model::{Id, Refusal, Tag};
use serde::Deserialize;
use serde_json::json;

use crate::Routes;
use crate::call::{Call, ok};
use crate::error::{Answer, ApiError};
use crate::ironic::version::since;

pub fn routes() -> Routes {
    Routes::new()
        .route("/v1/nodes/{node}/vifs", get(vifs).post(attach))
        .route("/v1/nodes/{node}/vifs/{vif}", delete(detach))
        .route("/v1/nodes/{node}/children", get(children))
        .route("/v1/shards", get(shards))
        .route("/v1/events", post(neutron_events))
}

async fn vifs(call: Call) -> Answer {
    call.version.require_route(since::VIFS)?;
    call.read(|fleet| {
        let vifs = vif::attached(fleet, call.record::<Node>(fleet)?.id).into_iter();
        Ok(ok(&json!({"vifs": vifs.map(|(id, _)| json!({"id": id})).collect::<Vec<_>>()})))
    })
    .await
}

async fn attach(call: Call) -> Answer {
    /// Ironic lets a client add other keys.
    #[derive(Deserialize)]
    struct Body {
        id: String,
        port_uuid: Option<Id<Port>>,
        portgroup_uuid: Option<Id<PortGroup>>,
    }
    call.version.require_route(since::VIFS)?;
    let Body { id, port_uuid, portgroup_uuid } = call.json()?;
    if id.is_empty() || !is_unreserved(&id) {
        return Err(ApiError::invalid(format!(
            "The VIF's id '{}' is neither a UUID nor a name.",
            quoted(&id)
        )));
    }
    if port_uuid.is_some() && portgroup_uuid.is_some() {
        return Err(ApiError::invalid("A VIF takes port_uuid or portgroup_uuid, and not both."));
    }
    let wanted = port_uuid.map(Carrier::Port).or(portgroup_uuid.map(Carrier::Group));
    call.on_node(|draft, node| vif::attach(draft, node, &id, wanted)).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn detach(call: Call) -> Answer {
    call.version.require_route(since::VIFS)?;
    call.on_node(|draft, node| vif::detach(draft, node, call.parameter(1))).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn neutron_events(call: Call) -> Answer {
    call.version.require_route(since::NEUTRON_EVENTS)?;
    Err(Refusal::invalid("These events are Neutron's, which Ironlease does not use. Turn its notifier off.")
        .into())
}

async fn children(call: Call) -> Answer {
    call.version.require_route(since::CHILD_NODES)?;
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
    call.version.require_route(since::SHARDS)?;
    call.allow_params(&[])?;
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

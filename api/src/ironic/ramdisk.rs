//! The routes that an agent calls, and the inventory that it leaves.

use std::sync::Arc;

use ironlease_model::agent::{self, Heartbeat, Identity};
use ironlease_model::{Fleet, Node, inspection};
use ironlease_types::agent::Address;
use ironlease_types::{Id, MASK, Object, Refusal, Sealed};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::document::parse_uuid;
use super::version::since;
use crate::boot::keys::Isos;
use crate::call::{Call, ok};
use crate::error::Answer;
use crate::openapi::object;
use crate::route::{Route, Rule, get, post};

/// An agent calls about twice in this time. Only its first call is news, since its conductor polls it.
const HEARTBEAT_TIMEOUT_SECS: u32 = 300;
/// What an agent reads from a lookup, to choose its disk and partition table. The rest of a node is not for
/// a route without a login, and comes with each command.
const LOOKED_UP: [&str; 5] =
    ["root_device", "skip_block_devices", "capabilities", "deploy_boot_mode", "image_type"];

pub fn routes() -> Vec<Route> {
    let isos = Arc::<Isos>::default();
    let same_isos = isos.clone();
    let inspected = move |call| continue_inspection(call, same_isos.clone());
    let heartbeat = |path| {
        post(path, Rule::Open, heartbeat, "For an agent: say where it listens")
            .since(since::RAMDISK_ROUTES)
            .body::<Beat>()
            .status(202)
    };
    vec![
        get("/v1/lookup", Rule::Open, move |call| look_up(call, isos.clone()), "For an agent: find its node")
            .since(since::RAMDISK_ROUTES)
            .query("addresses node_uuid:uuid"),
        heartbeat("/v1/heartbeat"),
        heartbeat("/v1/heartbeat/{node}"),
        post("/v1/continue_inspection", Rule::Open, inspected, "For an agent: hand in an inventory")
            .query("node_uuid:uuid")
            .body_schema(|_| object("inventory!:map")),
        get("/v1/nodes/{node}/inventory", Rule::OWN_NODE, inventory, "Show what the last inspection found")
            .since(since::INVENTORY),
    ]
}

fn named_node(call: &Call) -> Result<Option<Id<Node>>, Refusal> {
    call.param("node_uuid").map(|uuid| parse_uuid("node_uuid", uuid).map(Id::new)).transpose()
}

fn looked_up(object: &Object) -> Map<String, Value> {
    object.to_map().into_iter().filter(|(key, _)| LOOKED_UP.contains(&key.as_str())).collect()
}

async fn look_up(call: Call, isos: Arc<Isos>) -> Answer {
    let addresses =
        call.param("addresses").unwrap_or_default().split(',').filter(|address| !address.is_empty());
    let identity = Identity { node: named_node(&call)?, mac_addresses: addresses.map(Into::into).collect() };
    if identity.node.is_none() && identity.mac_addresses.is_empty() {
        return Err(Refusal::invalid("A lookup needs addresses or node_uuid.").into());
    }
    let proof = isos.proof(&call, &identity).await?;
    let (node, token) = call.transact(|draft| agent::look_up(draft, &identity, &proof)).await?;
    let settings = &node.settings;
    Ok(ok(&json!({
        "node": {
            "uuid": node.id,
            "properties": looked_up(&settings.properties),
            "instance_info": looked_up(settings.instance_info.shown()),
            "driver_internal_info": {},
        },
        "config": {
            "heartbeat_timeout": HEARTBEAT_TIMEOUT_SECS,
            "agent_token": token.as_ref().map_or(MASK, Sealed::expose),
            "agent_token_required": true,
            "agent_md5_checksum_enable": true,
        },
    })))
}

#[derive(Deserialize, JsonSchema)]
struct Beat {
    /// The node, if the path names none.
    node_ident: Option<String>,
    callback_url: String,
    #[schemars(required)]
    agent_token: Option<String>,
    agent_version: Option<String>,
    agent_verify_ca: Option<String>,
}

async fn heartbeat(call: Call) -> Answer<()> {
    let body: Beat = call.json()?;
    let token = body.agent_token.ok_or_else(|| Refusal::invalid("A heartbeat needs its agent_token."))?;
    let address =
        Address { url: body.callback_url, certificate: body.agent_verify_ca, version: body.agent_version };
    let beat = Heartbeat { token: Sealed::new(&token), address };
    let node = call.named("node").or(body.node_ident.as_deref());
    let node = node.ok_or_else(|| Refusal::invalid("Name the node in the path, or as node_ident."))?;
    call.transact(|draft| agent::heartbeat(draft, node, &beat)).await
}

/// An agent that names no version gets the short answer that Ironic's Inspector gave.
async fn continue_inspection(call: Call, isos: Arc<Isos>) -> Answer {
    let names_version = call.version != super::Version::EARLIEST;
    if names_version {
        call.version.require_route(since::CONTINUE_INSPECTION)?;
    }
    let (identity, report) = inspection::parse(named_node(&call)?, call.json()?)?;
    let proof = isos.proof(&call, &identity).await?;
    let node = call.transact(|draft| inspection::receive(draft, &identity, &proof, &report)).await?;
    Ok(ok(&if names_version {
        json!({"node": {"uuid": node.id}, "uuid": node.id})
    } else {
        json!({"uuid": node.id})
    }))
}

async fn inventory(call: Call) -> Answer {
    let find = |fleet: &Fleet| {
        fleet.require::<Node>(call.ident()).map(|node| (node.id, call.is_only_tenant_of(node)))
    };
    let (id, is_hidden) = call.read(find).await?;
    let report = call.api.cluster.inventory(id).await?.filter(|_| !is_hidden);
    Ok(ok(&report.ok_or_else(|| Refusal::not_found("The inventory of node", call.ident()))?))
}

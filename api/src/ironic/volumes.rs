//! Volume connectors and targets.

use ironlease_model::{ConnectorSettings, Node, Tag, TargetSettings, VolumeConnector, VolumeTarget};
use ironlease_types::{Id, Refusal, Unknown};
use serde_json::json;

use super::collection::{self, Parsed, Rules};
use super::document::Document;
use super::listing::{Filter, Listed, Match, list_below};
use super::ports::by_node;
use super::resource::Access::{CreateOnly, ReadOnly, Writable};
use super::resource::Json::{Integer, Map, Text, Time, Uuid};
use super::resource::{Field, Resource, Scene, field, links};
use super::version::since;
use crate::call::{Call, ok};
use crate::error::Answer;
use crate::route::{Route, Rule, get};

pub fn routes() -> Vec<Route> {
    let (of_node, own_node) = ("/v1/nodes/{node}/volume", Rule::OWN_NODE);
    let others = [
        get("/v1/volume", Rule::OWN, index, "Link to volume connectors and targets").since(since::VOLUMES),
        get(of_node, own_node, index, "Link to its volume connectors and targets").since(since::VOLUMES),
        list_below::<Node, VolumeConnector>(&format!("{of_node}/connectors"), own_node, "node"),
        list_below::<Node, VolumeTarget>(&format!("{of_node}/targets"), own_node, "node"),
    ];
    let targets =
        collection::routes::<VolumeTarget>(Rules::to_read(Rule::OWN, Rule::own::<VolumeTarget>()), others);
    collection::routes::<VolumeConnector>(Rules::to_read(Rule::OWN, Rule::own::<VolumeConnector>()), targets)
}

async fn index(call: Call) -> Answer {
    let node = match call.named("node") {
        Some(ident) => call.node().await.map(|_| format!("nodes/{ident}/"))?,
        None => String::new(),
    };
    let below = |part| links(&call, format!("{node}volume/{part}"));
    Ok(ok(&json!({"links": below(""), "connectors": below("connectors"), "targets": below("targets")})))
}

impl Resource for VolumeConnector {
    const PLURAL: &str = "connectors";
    const PATH: &str = "volume/connectors";
    const SINCE: u32 = since::VOLUMES;
    const HAS_NAMES: bool = false;
    const REQUIRED: &[&str] = &["node_uuid", "type", "connector_id"];
    const BRIEF: &[&str] = &["uuid", "node_uuid", "type", "connector_id"];
    #[rustfmt::skip]
    const FIELDS: &[Field<Self>] = &[
        field("uuid",         32, Uuid, CreateOnly, |c, _| c.id.into()),
        field("created_at",   32, Time, ReadOnly,   |c, _| c.created_at.into()),
        field("updated_at",   32, Time, ReadOnly,   |c, _| c.updated_at.into()),
        field("node_uuid",    32, Uuid, Writable,   |c, _| c.settings.node.into()),
        field("type",         32, Text, Writable,   |c, _| (&c.settings.connector_type).into()),
        field("connector_id", 32, Text, Writable,   |c, _| (&c.settings.connector_id).into()),
        field("extra",        32, Map,  Writable,   |c, _| (&c.settings.extra).into()),
    ];
}

impl Listed for VolumeConnector {
    const FILTERS: &[Filter<Self>] = &[("node", 32, Match::Custom(by_node))];
    const DETAIL_SINCE: u32 = since::VOLUMES;
    const OF_NODE: Option<fn(Id<Node>) -> Tag> = Some(Tag::ConnectorOf);
}

impl Parsed for ConnectorSettings {
    fn parse(document: &Document, _: Option<&Self>, _: Scene) -> Result<Self, Refusal> {
        Ok(Self {
            node: document.required_id("node_uuid")?,
            connector_type: document.required_text("type")?,
            connector_id: document.required_text("connector_id")?,
            extra: document.object("extra")?,
            unknown: Unknown::new(),
        })
    }
}

impl Resource for VolumeTarget {
    const PLURAL: &str = "targets";
    const PATH: &str = "volume/targets";
    const SINCE: u32 = since::VOLUMES;
    const HAS_NAMES: bool = false;
    const REQUIRED: &[&str] = &["node_uuid", "volume_type", "volume_id", "boot_index"];
    const BRIEF: &[&str] = &["uuid", "node_uuid", "volume_type", "boot_index", "volume_id"];
    #[rustfmt::skip]
    const FIELDS: &[Field<Self>] = &[
        field("uuid",        32, Uuid,    CreateOnly, |t, _| t.id.into()),
        field("created_at",  32, Time,    ReadOnly,   |t, _| t.created_at.into()),
        field("updated_at",  32, Time,    ReadOnly,   |t, _| t.updated_at.into()),
        field("node_uuid",   32, Uuid,    Writable,   |t, _| t.settings.node.into()),
        field("volume_type", 32, Text,    Writable,   |t, _| (&t.settings.volume_type).into()),
        field("volume_id",   32, Text,    Writable,   |t, _| (&t.settings.volume_id).into()),
        field("boot_index",  32, Integer, Writable,   |t, _| t.settings.boot_index.into()),
        field("properties",  32, Map,     Writable,   |t, _| t.settings.properties.shown().into()),
        field("extra",       32, Map,     Writable,   |t, _| (&t.settings.extra).into()),
    ];
}

impl Listed for VolumeTarget {
    const FILTERS: &[Filter<Self>] = &[("node", 32, Match::Custom(by_node))];
    const DETAIL_SINCE: u32 = since::VOLUMES;
    const OF_NODE: Option<fn(Id<Node>) -> Tag> = Some(Tag::TargetOf);
}

impl Parsed for TargetSettings {
    fn parse(document: &Document, old: Option<&Self>, _: Scene) -> Result<Self, Refusal> {
        let properties = old.map(|old| old.properties.clone()).unwrap_or_default();
        Ok(Self {
            node: document.required_id("node_uuid")?,
            volume_type: document.required_text("volume_type")?,
            volume_id: document.required_text("volume_id")?,
            boot_index: document.integer("boot_index")?.unwrap_or_default(),
            properties: properties.edited("properties", document.map("properties")?)?,
            extra: document.object("extra")?,
            unknown: Unknown::new(),
        })
    }
}

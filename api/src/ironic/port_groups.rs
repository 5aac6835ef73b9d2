//! Port groups.

use ironlease_model::port::group::DEFAULT_MODE;
use ironlease_model::{Node, PortGroup, PortGroupSettings, Tag};
use ironlease_types::names::normalize_mac;
use ironlease_types::{Id, Refusal, Unknown};

use super::collection::{self, Parsed, Rules};
use super::document::Document;
use super::listing::Match::Custom;
use super::listing::{Filter, Listed, by, list_below, list_route};
use super::ports::{by_conductor_groups, by_node, by_shards, internal_info};
use super::resource::Access::{CreateOnly, ReadOnly, Writable};
use super::resource::Json::{Flag, Links, Map, Text, Time, Uuid};
use super::resource::{Field, Resource, Scene, Shown, Usage, field, links};
use super::version::since;
use crate::route::{Route, Rule};

pub fn routes() -> Vec<Route> {
    let of_node =
        |path| list_below::<Node, PortGroup>(path, Rule::OWN_NODE, "node").since(since::PORT_GROUP_LINKS);
    let others = [
        list_route::<PortGroup>("/v1/portgroups/detail", Rule::OWN),
        of_node("/v1/nodes/{node}/portgroups"),
        of_node("/v1/nodes/{node}/portgroups/detail"),
    ];
    collection::routes::<PortGroup>(Rules::to_read(Rule::OWN, Rule::own::<PortGroup>()), others)
}

impl Resource for PortGroup {
    const PLURAL: &str = "portgroups";
    const UNVERSIONED: &[(&[Usage], &[&str])] =
        &[(&[Usage::Create, Usage::Patch, Usage::Choose, Usage::Sort], &["physical_network", "category"])];
    const SINCE: u32 = since::PORT_GROUPS;
    const REQUIRED: &[&str] = &["node_uuid"];
    const BRIEF: &[&str] = &["uuid", "address", "name"];
    #[rustfmt::skip]
    const FIELDS: &[Field<Self>] = &[
        field("uuid",                       23,  Uuid,  CreateOnly, |g, _| g.id.into()),
        field("created_at",                 23,  Time,  ReadOnly,   |g, _| g.created_at.into()),
        field("updated_at",                 23,  Time,  ReadOnly,   |g, _| g.updated_at.into()),
        field("name",                       23,  Text,  Writable,   |g, _| (&g.settings.name).into()),
        field("address",                    23,  Text,  Writable,   |g, _| (&g.settings.address).into()),
        field("node_uuid",                  23,  Uuid,  Writable,   |g, _| g.settings.node.into()),
        field("extra",                      23,  Map,   Writable,   |g, _| (&g.settings.extra).into()),
        field("internal_info",              23,  Map,   ReadOnly,   |g, _| internal_info(&g.settings.vif)),
        field("standalone_ports_supported", 23,  Flag,  Writable,   |g, _| g.settings.standalone_ports_supported.into()),
        field("ports",                      23,  Links, ReadOnly,   |g, s| Shown::Links(links(s.call, format!("portgroups/{}/ports", g.id)))),
        field("mode",                       26,  Text,  Writable,   |g, _| (&g.settings.mode).into()),
        field("properties",                 26,  Map,   Writable,   |g, _| (&g.settings.properties).into()),
        field("physical_network",           102, Text,  Writable,   |g, _| (&g.settings.physical_network).into()),
        field("category",                   103, Text,  Writable,   |g, _| (&g.settings.category).into()),
        // Ironic makes those only with Neutron.
        field("dynamic_portgroup",          111, Flag,  ReadOnly,   |_, _| false.into()),
    ];
}

impl Listed for PortGroup {
    #[rustfmt::skip]
    const FILTERS: &[Filter<Self>] = &[
        ("node",             23,  Custom(by_node)),
        ("address",          23,  Custom(|v, _| by(Some(normalize_mac(v)?), |g, v| g.settings.address == *v))),
        ("conductor_groups", 23,  Custom(by_conductor_groups)),
        ("shard",            106, Custom(by_shards)),
    ];
    const OF_NODE: Option<fn(Id<Node>) -> Tag> = Some(Tag::PortGroupOf);
}

impl Parsed for PortGroupSettings {
    fn parse(document: &Document, old: Option<&Self>, _: Scene) -> Result<Self, Refusal> {
        let node = document.required_id("node_uuid")?;
        let mode =
            if old.is_some() { Some(document.required_text("mode")?) } else { document.text("mode")? };
        Ok(Self {
            node,
            name: document.text("name")?,
            address: document.text("address")?,
            mode: mode.filter(|mode| !mode.is_empty()).unwrap_or_else(|| DEFAULT_MODE.into()),
            standalone_ports_supported: document.flag("standalone_ports_supported")?.unwrap_or(true),
            physical_network: document.text("physical_network")?,
            category: document.text("category")?,
            properties: document.object("properties")?,
            extra: document.object("extra")?,
            vif: old.filter(|old| old.node == node).and_then(|old| old.vif.clone()),
            unknown: Unknown::new(),
        })
    }
}

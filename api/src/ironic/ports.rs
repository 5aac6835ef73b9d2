//! Ports.

use ironlease_model::plain::Settings;
use ironlease_model::{Fleet, Node, NodeSettings, Plain, Port, PortGroup, PortSettings, Tag};
use ironlease_types::names::normalize_mac;
use ironlease_types::{Id, Object, Refusal, Unknown};
use serde_json::json;

use super::collection::{self, Parsed, Rules};
use super::document::Document;
use super::listing::Match::Custom;
use super::listing::{Filter, Listed, Test, by, contains, items, list_below, list_route, scope_of_node};
use super::resource::Access::{CreateOnly, Input, ReadOnly, Writable};
use super::resource::Json::{Flag, Map, Text, Time, Uuid};
use super::resource::{Field, Resource, Scene, Shown, Usage, field, find, referred};
use super::version::{Version, since};
use crate::call::Call;
use crate::paging::Scope;
use crate::route::{Route, Rule};

const VTEP_KEY: &str = "vtep-logical-switch";

pub fn routes() -> Vec<Route> {
    let of_group = |path| list_below::<PortGroup, Port>(path, Rule::own::<PortGroup>(), "portgroup");
    let others = [
        list_route::<Port>("/v1/ports/detail", Rule::OWN),
        list_below::<Node, Port>("/v1/nodes/{node}/ports", Rule::OWN_NODE, "node"),
        list_below::<Node, Port>("/v1/nodes/{node}/ports/detail", Rule::OWN_NODE, "node"),
        of_group("/v1/portgroups/{portgroup}/ports").since(since::PORT_GROUP_LINKS),
        of_group("/v1/portgroups/{portgroup}/ports/detail").since(since::PORT_GROUP_LINKS),
    ];
    collection::routes::<Port>(Rules::to_read(Rule::OWN, Rule::own::<Port>()), others)
}

fn knows_vtep(version: Version) -> bool {
    version.has(since::LINK_VTEP) && !version.has(since::NO_LINK_VTEP)
}

fn link<'a>(port: &'a Port, scene: Scene<'a>) -> Shown<'a> {
    let link = &port.settings.local_link_connection;
    let is_vtep = link.text().contains(VTEP_KEY) && link.to_map().contains_key(VTEP_KEY);
    if is_vtep && !knows_vtep(scene.call.version) { Shown::empty_object() } else { link.into() }
}

pub(super) fn internal_info(vif: &Option<String>) -> Shown<'_> {
    vif.as_ref().map_or_else(Shown::empty_object, |vif| Shown::Json(json!({"tenant_vif_port_id": vif})))
}

impl Resource for Port {
    const PLURAL: &str = "ports";
    const UNVERSIONED: &[(&[Usage], &[&str])] = &[(
        &[Usage::Patch],
        &["name", "description", "vendor", "category", "available_for_dynamic_portgroup"],
    )];
    const REQUIRED: &[&str] = &["address"];
    const BRIEF: &[&str] = &["uuid", "address"];
    #[rustfmt::skip]
    const FIELDS: &[Field<Self>] = &[
        field("uuid",                  1,   Uuid, CreateOnly, |p, _| p.id.into()),
        field("created_at",            1,   Time, ReadOnly,   |p, _| p.created_at.into()),
        field("updated_at",            1,   Time, ReadOnly,   |p, _| p.updated_at.into()),
        field("address",               1,   Text, Writable,   |p, _| (&p.settings.address).into()),
        field("node_uuid",             1,   Uuid, Writable,   |p, _| p.settings.node.into()),
        field("extra",                 1,   Map,  Writable,   |p, _| (&p.settings.extra).into()),
        field("internal_info",         18,  Map,  ReadOnly,   |p, _| internal_info(&p.settings.vif)),
        field("local_link_connection", 19,  Map,  Writable,   link),
        field("pxe_enabled",           19,  Flag, Writable,   |p, _| p.settings.pxe_enabled.into()),
        field("portgroup_uuid",        24,  Uuid, Writable,   |p, _| p.settings.group.into()),
        field("physical_network",      34,  Text, Writable,   |p, _| (&p.settings.physical_network).into()),
        field("is_smartnic",           53,  Flag, Writable,   |p, _| p.settings.is_smartnic.into()),
        field("name",                  88,  Text, Writable,   |p, _| (&p.settings.name).into()),
        field("node_ident",            94,  Text, Input,      |_, _| Shown::Null),
        field("description",           97,  Text, Writable,   |p, _| (&p.settings.description).into()),
        field("vendor",                100, Text, Writable,   |p, _| (&p.settings.vendor).into()),
        field("category",              101, Text, Writable,   |p, _| (&p.settings.category).into()),
        field("available_for_dynamic_portgroup", 111, Flag, Writable, |p, _| (!p.settings.shuns_dynamic_groups).into()),
    ];
}

type Made<S> = Result<Test<Plain<S>>, Refusal>;

pub(super) fn by_node<S: Settings>(ident: &str, fleet: &Fleet) -> Made<S> {
    by(find::<Node>(fleet, ident)?.id, |record, node| record.settings.node() == Some(*node))
}

/// Whether something about a record's node is in a list.
fn by_nodes<S: Settings>(list: &str, read: fn(&NodeSettings) -> Option<&String>) -> Made<S> {
    let wanted = items(list);
    Ok(Box::new(move |record, scene| {
        let node = record.settings.node().and_then(|id| scene.fleet.get(id));
        node.and_then(|node| read(&node.settings)).is_some_and(|value| wanted.contains(value))
    }))
}

pub(super) fn by_shards<S: Settings>(shards: &str, _: &Fleet) -> Made<S> {
    by_nodes(shards, |node| node.shard.as_ref())
}

pub(super) fn by_conductor_groups<S: Settings>(groups: &str, _: &Fleet) -> Made<S> {
    by_nodes(&groups.to_lowercase(), |node| Some(&node.conductor_group))
}

impl Listed for Port {
    #[rustfmt::skip]
    const FILTERS: &[Filter<Self>] = &[
        ("node",                 1,  Custom(by_node)),
        ("node_uuid",            1,  Custom(by_node)),
        ("address",              1,  Custom(|v, _| by(normalize_mac(v)?, |p, v| p.settings.address == *v))),
        ("portgroup",            24, Custom(|v, f| by(find::<PortGroup>(f, v)?.id, |p, v| p.settings.group == Some(*v)))),
        ("shard",                82, Custom(by_shards)),
        ("description_contains", 1,  Custom(|v, _| by(v.to_lowercase(), |p, v| contains(&p.settings.description, v)))),
        ("conductor_groups",     1,  Custom(by_conductor_groups)),
    ];
    const OF_NODE: Option<fn(Id<Node>) -> Tag> = Some(Tag::PortOf);

    fn scope(call: &Call, fleet: &Fleet) -> Scope<Self> {
        let group = call.param("portgroup").and_then(|ident| PortGroup::id_of(fleet, ident));
        match (call.param("address").map(normalize_mac), group) {
            (Some(Ok(address)), _) => Scope::one(fleet.table().with("address", &address)),
            (_, Some(group)) => Scope::Tagged(Tag::InPortGroup(group)),
            _ => scope_of_node(call, fleet),
        }
    }
}

fn parse_link(document: &Document, old: Option<&PortSettings>, version: Version) -> Result<Object, Refusal> {
    const FIELD: &str = "local_link_connection";
    // This version may not show what is there.
    if let Some(old) = old.filter(|_| !document.is_given(FIELD)) {
        return Ok(old.local_link_connection.clone());
    }
    let link = document.map(FIELD)?;
    if link.contains_key("network_type") {
        version.require(since::LINK_NETWORK_TYPE, "network_type")?;
    }
    if link.contains_key(VTEP_KEY) && !knows_vtep(version) {
        let message = format!(
            "{VTEP_KEY} needs an API version from 1.{} to 1.{}.",
            since::LINK_VTEP,
            since::NO_LINK_VTEP - 1
        );
        return Err(Refusal::new(ironlease_types::RefusalKind::TooNew, message));
    }
    Object::new(FIELD, &link)
}

impl Parsed for PortSettings {
    fn parse(document: &Document, old: Option<&Self>, Scene { fleet, call }: Scene) -> Result<Self, Refusal> {
        let node = match document.text("node_ident")? {
            Some(_) if document.value("node_uuid").is_some() => {
                return Err(Refusal::invalid("Give node_uuid or node_ident, and not both."));
            }
            Some(ident) => referred(fleet, &ident)?,
            None => document.required_id("node_uuid")?,
        };
        let port = Self {
            node,
            address: document.required_text("address")?,
            name: document.text("name")?,
            description: document.text("description")?,
            vendor: document.text("vendor")?,
            category: document.text("category")?,
            physical_network: document.text("physical_network")?,
            pxe_enabled: document.flag("pxe_enabled")?.unwrap_or(true),
            local_link_connection: parse_link(document, old, call.version)?,
            extra: document.object("extra")?,
            group: document.id("portgroup_uuid")?,
            is_smartnic: document.flag("is_smartnic")?.unwrap_or(false),
            shuns_dynamic_groups: document.flag("available_for_dynamic_portgroup")? == Some(false),
            vif: old.filter(|old| old.node == node).and_then(|old| old.vif.clone()),
            unknown: Unknown::new(),
        };
        let group = port.group.and_then(|id| fleet.get(id)).filter(|group| group.settings.node == node);
        let Some(group) = group else { return Ok(port) };
        if document.is_given("pxe_enabled") && port.pxe_enabled && !group.settings.standalone_ports_supported
        {
            return Err(Refusal::conflict(format!(
                "The ports of the port group {} do not work alone, so none can have pxe_enabled.",
                group.id
            )));
        }
        let stays = old.is_some_and(|old| old.group == port.group);
        if stays && document.is_given("physical_network") && call.version.has(since::GROUP_PHYSICAL_NETWORK) {
            return Err(Refusal::invalid(
                "The port is in a port group. Change the group's physical_network.",
            ));
        }
        Ok(port)
    }
}

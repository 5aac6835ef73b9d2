//! Enrolling, editing and deleting nodes.

mod fields;
mod filters;
mod history;
mod management;
mod provision;
mod relations;
mod states;

use std::collections::BTreeMap;

use ironlease_model::node::{self, Deletion};
use ironlease_model::{Draft, Node, NodeSettings};
use ironlease_types::hardware::Interface;
use ironlease_types::names::quoted;
use ironlease_types::{Id, Refusal, State};
use strum::IntoEnumIterator;

use super::collection::{self, Editable, Rules};
use super::document::Document;
use super::listing::list_route;
use super::resource::{Scene, referred};
use super::traits;
use super::version::since;
use crate::access::policy::forbidden;
use crate::call::{Call, parse_word};
use crate::route::{Route, Rule};

/// The names that no node may have: they are, or in Ironic would be, routes below `/v1/nodes`.
const RESERVED_NAMES: [&str; 8] =
    ["detail", "maintenance", "management", "ports", "states", "traits", "validate", "vendor_passthru"];

pub fn routes() -> Vec<Route> {
    let others = [
        vec![list_route::<Node>("/v1/nodes/detail", Rule::OWN)],
        states::routes(),
        provision::routes(),
        management::routes(),
        history::routes(),
        relations::routes(),
        traits::routes::<Node>(Rule::OWN_NODE),
    ];
    let rules = Rules { update: Rule::OWN_NODE, ..Rules::to_read(Rule::OWN, Rule::OWN_NODE) };
    collection::routes::<Node>(rules, others.into_iter().flatten())
}

fn check_name(name: &str, call: &Call) -> Result<(), Refusal> {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    };
    let why = if RESERVED_NAMES.contains(&name) {
        "is reserved"
    } else if !call.version.has(since::ANY_NODE_NAME) && !name.trim_end_matches('.').split('.').all(is_label)
    {
        "is no host name, as it must be before API version 1.10"
    } else {
        return Ok(());
    };
    Err(Refusal::invalid(format!("The word '{}' {why}, and cannot be a node's name.", quoted(name))))
}

/// A node's interfaces: those that the request names, and those chosen before unless it resets them.
fn interfaces(
    document: &Document,
    old: &NodeSettings,
    call: &Call,
) -> Result<BTreeMap<Interface, String>, Refusal> {
    if call.param("reset_interfaces").is_some() {
        call.version.require(since::RESET_INTERFACES, "reset_interfaces")?;
    }
    let resets = call.flag("reset_interfaces")?;
    if resets && !document.is_given("driver") {
        return Err(Refusal::invalid("reset_interfaces goes only with a change of the driver."));
    }
    let mut chosen = BTreeMap::new();
    for interface in Interface::iter() {
        let field = format!("{interface}_interface");
        let kept = old.interfaces.get(&interface).filter(|_| !resets).cloned();
        let name = if document.is_given(&field) { document.text(&field)? } else { kept };
        chosen.extend(name.map(|name| (interface, name)));
    }
    Ok(chosen)
}

pub fn settings(
    document: &Document,
    old: Option<&NodeSettings>,
    scene: Scene,
) -> Result<NodeSettings, Refusal> {
    let driver = parse_word("driver", &document.required_text("driver")?)?;
    let name = document.text("name")?;
    name.as_deref()
        .filter(|_| document.is_given("name"))
        .map_or(Ok(()), |name| check_name(name, scene.call))?;
    for (flag, reason) in [("protected", "protected_reason"), ("retired", "retired_reason")] {
        if document.is_given(reason) && document.text(reason)?.is_some() && document.flag(flag)? != Some(true)
        {
            return Err(Refusal::invalid(format!("{reason} can be set only while {flag} is true.")));
        }
    }
    let old = old.cloned().unwrap_or_else(|| NodeSettings::new(driver));
    let chassis = document.id("chassis_uuid")?;
    if old.chassis.is_some() && chassis.is_none() {
        scene.call.version.require(since::UNSET_CHASSIS, "Taking a node out of its chassis")?;
    }
    Ok(NodeSettings {
        name,
        driver,
        chassis,
        parent: document.text("parent_node")?.map(|ident| referred(scene.fleet, &ident)).transpose()?,
        interfaces: interfaces(document, &old, scene.call)?,
        driver_info: old.driver_info.edited("driver_info", document.map("driver_info")?)?,
        instance_info: old.instance_info.edited("instance_info", document.map("instance_info")?)?,
        properties: document.object("properties")?,
        extra: document.object("extra")?,
        network_data: document.object("network_data")?,
        resource_class: document.text("resource_class")?,
        conductor_group: document.text("conductor_group")?.unwrap_or_default(),
        shard: document.text("shard")?,
        owner: document.text("owner")?,
        lessee: document.text("lessee")?,
        description: document.text("description")?,
        automated_clean: document.flag("automated_clean")?,
        disable_power_off: document.flag("disable_power_off")?.unwrap_or(false),
        protected: document.flag("protected")?.unwrap_or(false),
        protected_reason: document.text("protected_reason")?,
        retired: document.flag("retired")?.unwrap_or(false),
        retired_reason: document.text("retired_reason")?,
        instance_uuid: document.uuid("instance_uuid")?,
        instance_name: document.text("instance_name")?,
        ..old
    })
}

fn with_maintenance(draft: &mut Draft, node: Node, document: &Document) -> Result<Node, Refusal> {
    let wanted = document.flag("maintenance")?.unwrap_or(false);
    if wanted == node.in_maintenance() { Ok(node) } else { node::set_maintenance(draft, node, wanted, None) }
}

impl Editable for Node {
    const PATCH_QUERY: &str = "reset_interfaces:flag";
    const DELETE_QUERY: &str = "force:flag";

    fn create(draft: &mut Draft, document: &Document, call: &Call) -> Result<Self, Refusal> {
        if document.flag("console_enabled")? == Some(true) {
            return Err(Refusal::invalid("A new node has no console. Leave console_enabled out."));
        }
        let settings = settings(document, None, Scene { fleet: draft.fleet, call })?;
        let state = if call.version.has(since::ENROLL_STATE) { State::Enroll } else { State::Available };
        let node = node::create(draft, document.id("uuid")?, settings, state)?;
        let boot_mode = document.text("boot_mode")?.map(|word| parse_word("boot mode", &word)).transpose()?;
        let node = node::presume_boot_settings(draft, node, boot_mode, document.flag("secure_boot")?);
        with_maintenance(draft, node, document)
    }

    fn update(mut self, draft: &mut Draft, document: &Document, call: &Call) -> Result<Self, Refusal> {
        // Even with no change: an answer that depended on the value would confirm a guessed password.
        if call.own_project().is_some() && document.is_given("driver_info") {
            return Err(forbidden("Only an admin can change driver_info.".into()));
        }
        // Maintenance does not wait for an operation to end.
        if !document.gives_only("maintenance") {
            let settings = settings(document, Some(&self.settings), Scene { fleet: draft.fleet, call })?;
            self = node::update(draft, self, settings)?;
        }
        with_maintenance(draft, self, document)
    }

    fn delete(self, draft: &mut Draft, call: &Call) -> Result<Deletion, Refusal> {
        if call.flag("force")? { node::force_delete(draft, self) } else { node::delete(draft, self) }
    }

    fn node(&self) -> Option<Id<Node>> {
        Some(self.id)
    }
}

//! Enrolling, editing and deleting nodes.

mod fields;
mod management;
mod states;
mod traits;

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use ironlease_cluster::Error;
use ironlease_drivers::Bmc;
use ironlease_model::hardware::Driver;
use ironlease_model::names::quoted;
use ironlease_model::node::{self, Deletion, Interface, Node, NodeSettings, State};
use ironlease_model::{Draft, Id, Key, Refusal, RefusalKind};
use strum::IntoEnumIterator;

use super::document::{Document, Patch};
use super::listing::list;
use super::resource::{Scene, show};
use super::version::since;
use crate::Routes;
use crate::call::{Call, parse_word};
use crate::error::{Answer, ApiError};

/// As in Ironic, a request waits this long for a node's operation to end before it is refused.
const BUSY_PATIENCE: Duration = Duration::from_secs(2);
/// They are, or in Ironic would be, routes below `/v1/nodes`.
const RESERVED_NAMES: [&str; 8] =
    ["detail", "maintenance", "management", "ports", "states", "traits", "validate", "vendor_passthru"];

pub fn routes() -> Routes {
    Routes::new()
        .route("/v1/nodes", get(list::<Node>).post(create))
        .route("/v1/nodes/detail", get(list::<Node>))
        .route("/v1/nodes/{node}", get(show::<Node>).patch(update).delete(delete))
        .merge(states::routes())
        .merge(management::routes())
        .merge(traits::routes())
}

impl Call {
    /// Decides about the node that the path names.
    async fn on_node<T>(
        &self,
        mut decide: impl FnMut(&mut Draft, Node) -> Result<T, Refusal>,
    ) -> Result<T, ApiError> {
        let (ident, cluster) = (self.versioned_ident::<Node>()?, &self.api.cluster);
        let mut decide = |draft: &mut Draft| draft.require(ident).and_then(|node| decide(draft, node));
        let first_try = cluster.transact(&self.origin, &mut decide).await;
        if matches!(&first_try, Err(Error::Refused(refusal)) if refusal.kind == RefusalKind::Busy)
            && let Some(id) = cluster.peek(|fleet| fleet.table::<Node>().find(ident).map(|node| node.id))
        {
            self.api
                .wait_for(Key::of(id), BUSY_PATIENCE, |fleet| {
                    fleet.get(id).is_none_or(|node| node.work.is_none()).then_some(())
                })
                .await;
            return self.transact(decide).await;
        }
        Ok(first_try?)
    }

    async fn node(&self) -> Result<Node, ApiError> {
        let ident = self.versioned_ident::<Node>()?;
        self.read(|fleet| fleet.require(ident).cloned()).await
    }
}

fn bmc(node: &Node) -> Bmc {
    Bmc { driver: node.settings.driver, driver_info: node.settings.driver_info.expose() }
}

/// `is_given` says which fields the request named: an interface that it did not follows the driver.
fn settings(
    document: &Document,
    old: Option<&NodeSettings>,
    is_given: impl Fn(&str) -> bool,
) -> Result<NodeSettings, Refusal> {
    let driver: Driver = parse_word("driver", &document.required_text("driver")?)?;
    for interface in Interface::iter() {
        let (field, offered) = (format!("{interface}_interface"), interface.implementation(driver));
        if let Some(asked) = document.text(&field)?.filter(|asked| is_given(&field) && asked != offered) {
            return Err(Refusal::invalid(format!(
                "The driver {driver} has no {field} '{}'. Use '{offered}', or leave it out.",
                quoted(&asked)
            )));
        }
    }
    let name = document.text("name")?;
    if let Some(name) = name.as_deref().filter(|name| RESERVED_NAMES.contains(name)) {
        return Err(Refusal::invalid(format!("The word '{name}' is reserved, and cannot be a node's name.")));
    }
    for (flag, reason) in [("protected", "protected_reason"), ("retired", "retired_reason")] {
        if is_given(reason) && document.text(reason)?.is_some() && document.flag(flag)? != Some(true) {
            return Err(Refusal::invalid(format!("{reason} can be set only while {flag} is true.")));
        }
    }
    let old = old.cloned().unwrap_or_else(|| NodeSettings::new(driver));
    Ok(NodeSettings {
        name,
        driver,
        driver_info: old.driver_info.edited("driver_info", document.map("driver_info")?)?,
        instance_info: old.instance_info.edited("instance_info", document.map("instance_info")?)?,
        properties: document.object("properties")?,
        extra: document.object("extra")?,
        resource_class: document.text("resource_class")?,
        conductor_group: document.text("conductor_group")?.unwrap_or_default(),
        shard: document.text("shard")?,
        owner: document.text("owner")?,
        lessee: document.text("lessee")?,
        description: document.text("description")?,
        automated_clean: document.flag("automated_clean")?,
        protected: document.flag("protected")?.unwrap_or(false),
        protected_reason: document.text("protected_reason")?,
        retired: document.flag("retired")?.unwrap_or(false),
        retired_reason: document.text("retired_reason")?,
        instance_uuid: document.uuid("instance_uuid")?,
        instance_name: document.text("instance_name")?,
        ..old
    })
}

async fn create(call: Call) -> Answer {
    call.allow_params(&[])?;
    let document = Document::posted::<Node>(&call, &["uuid"])?;
    let (id, settings) = (document.uuid("uuid")?.map(Id::new), settings(&document, None, |_| true)?);
    let state = if call.version.has(since::ENROLL_STATE) { State::Enroll } else { State::Available };
    let in_maintenance = document.flag("maintenance")? == Some(true);
    let creating = call.transact(|draft| {
        let node = node::create(draft, id, settings.clone(), state)?;
        if in_maintenance { node::set_maintenance(draft, node, true, None) } else { Ok(node) }
    });
    call.show_written(StatusCode::CREATED, &creating.await?)
}

async fn update(call: Call) -> Answer {
    // Interfaces always follow the driver, which is all that reset_interfaces asks for.
    call.allow_params(&["reset_interfaces"])?;
    let patch = Patch::parse::<Node>(&call)?;
    let updating = call.on_node(|draft, mut node| {
        let document = patch.apply(&node, Scene { fleet: draft.fleet, call: &call })?;
        if !patch.touches_only("maintenance") {
            let settings = settings(&document, Some(&node.settings), |field| patch.touches(field))?;
            node = node::update(draft, node, settings)?;
        }
        let in_maintenance = document.flag("maintenance")?.unwrap_or(false);
        if in_maintenance == node.in_maintenance() {
            Ok(node)
        } else {
            node::set_maintenance(draft, node, in_maintenance, None)
        }
    });
    call.show_written(StatusCode::OK, &updating.await?)
}

async fn delete(call: Call) -> Answer {
    call.allow_params(&[])?;
    while call.on_node(node::delete).await? == Deletion::Begun {}
    Ok(StatusCode::NO_CONTENT.into_response())
}

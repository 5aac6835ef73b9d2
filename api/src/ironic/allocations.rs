//! Allocations.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use ironlease_model::allocation::{self, Allocation, AllocationState};
use ironlease_model::node::{Claim, Node};
use ironlease_model::placement::{Needs, resolve_nodes};
use ironlease_model::{Fleet, Id, Refusal, RefusalKind};
use serde_json::json;

use super::document::Document;
use super::listing::{Filter, Listed, Match, list};
use super::resource::Access::{ReadOnly, Writable};
use super::resource::{Field, Resource, Scene, Selection, Shown, field, show};
use super::version::since;
use crate::Routes;
use crate::call::{Call, ok, parse_word};
use crate::error::{Answer, ApiError};

pub fn routes() -> Routes {
    let existing =
        |call: Call| call.version.require_route(since::ALLOCATIONS).map(|()| call).map_err(ApiError::from);
    Routes::new()
        .route(
            "/v1/allocations",
            get(async move |call| list::<Allocation>(existing(call)?).await)
                .post(async move |call| create(existing(call)?).await),
        )
        .route(
            "/v1/allocations/{allocation}",
            get(async move |call| show::<Allocation>(existing(call)?).await)
                .delete(async move |call| delete(existing(call)?).await),
        )
        .route(
            "/v1/nodes/{node}/allocation",
            get(async move |call| show_of_node(existing(call)?).await)
                .delete(async move |call| delete_of_node(existing(call)?).await),
        )
}

impl Resource for Allocation {
    const PLURAL: &str = "allocations";
    const BRIEF: &[&str] = &[];
    #[rustfmt::skip]
    const FIELDS: &[Field<Self>] = &[
        field("uuid",            52, ReadOnly, |a, _| a.id.into()),
        field("name",            52, Writable, |a, _| (&a.name).into()),
        field("created_at",      52, ReadOnly, |a, _| a.created_at.into()),
        field("updated_at",      52, ReadOnly, |a, _| a.updated_at.into()),
        field("state",           52, ReadOnly, |a, _| Shown::word(a.state())),
        field("node_uuid",       52, ReadOnly, |a, _| a.node.into()),
        field("last_error",      52, ReadOnly, |a, _| a.hint.as_ref().map(|hint| hint.one_line()).into()),
        field("resource_class",  52, Writable, |a, _| (&a.needs.resource_class).into()),
        field("traits",          52, Writable, |a, _| Shown::Json(json!(a.needs.traits))),
        field("candidate_nodes", 52, Writable, |a, _| Shown::Json(json!(a.needs.candidate_nodes))),
        field("owner",           60, Writable, |a, _| (&a.needs.owner).into()),
        field("extra",           52, Writable, |a, _| (&a.extra).into()),
    ];
}

impl Listed for Allocation {
    const FILTERS: &[Filter<Self>] = &[
        ("resource_class", 52, Match::Text),
        ("owner", 60, Match::Text),
        (
            "state",
            52,
            Match::Custom(|word, _| {
                let state: AllocationState = parse_word("allocation state", word)?;
                Ok(Box::new(move |allocation, _| allocation.state() == state))
            }),
        ),
        (
            "node",
            52,
            Match::Custom(|ident, fleet| {
                let node =
                    fleet.require::<Node>(ident).map_err(|missing| Refusal::invalid(missing.message))?.id;
                Ok(Box::new(move |allocation, _| allocation.node == Some(node)))
            }),
        ),
    ];
}

async fn create(call: Call) -> Answer {
    let document = Document::posted::<Allocation>(&call, &["uuid"])?;
    let creating = call.transact(|draft| {
        let needs = Needs {
            resource_class: Some(document.required_text("resource_class")?),
            traits: document.texts("traits")?.into_iter().collect(),
            candidate_nodes: resolve_nodes(
                draft.fleet,
                "candidate_nodes",
                &document.texts("candidate_nodes")?,
                true,
            )?,
            owner: document.text("owner")?,
            ..Needs::default()
        };
        let id = document.uuid("uuid")?.map(Id::new);
        allocation::create(draft, id, document.text("name")?, needs, document.object("extra")?)
    });
    call.show_written(StatusCode::CREATED, &creating.await?)
}

async fn delete(call: Call) -> Answer {
    call.transact(|draft| allocation::delete(draft, call.ident())).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

fn of_node<'a>(fleet: &'a Fleet, ident: &str) -> Result<&'a Allocation, Refusal> {
    let node = fleet.require::<Node>(ident)?;
    let allocation = if let Some(Claim::Allocation(id)) = node.claim { fleet.get(id) } else { None };
    allocation.ok_or_else(|| {
        Refusal::new(RefusalKind::NotFound, format!("Node {} has no allocation.", node.label()))
    })
}

async fn show_of_node(call: Call) -> Answer {
    let selection = Selection::of(&call, false)?;
    call.read(|fleet| Ok(ok(&selection.show(of_node(fleet, call.ident())?, Scene { fleet, call: &call }))))
        .await
}

async fn delete_of_node(call: Call) -> Answer {
    call.transact(|draft| allocation::delete(draft, &of_node(draft.fleet, call.ident())?.id.to_string()))
        .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

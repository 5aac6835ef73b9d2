//! Ports.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use ironlease_model::node::Node;
use ironlease_model::port::{self, Port, PortSettings, normalize_mac};
use ironlease_model::{Fleet, Id, Refusal, Tag, Unknown};

use super::document::{Document, Patch};
use super::listing::{Filter, Listed, Match, list};
use super::resource::Access::{DefaultOnly, ReadOnly, Writable};
use super::resource::{Field, Resource, Scene, Shown, field, show};
use super::version::since;
use crate::Routes;
use crate::call::Call;
use crate::error::Answer;
use crate::paging::Scope;

pub fn routes() -> Routes {
    Routes::new()
        .route("/v1/ports", get(list::<Port>).post(create))
        .route("/v1/ports/detail", get(list::<Port>))
        .route("/v1/ports/{port}", get(show::<Port>).patch(update).delete(delete))
        .route("/v1/nodes/{node}/ports", get(list_of_node))
        .route("/v1/nodes/{node}/ports/detail", get(list_of_node))
}

impl Resource for Port {
    const PLURAL: &str = "ports";
    const BRIEF: &[&str] = &["uuid", "address"];
    #[rustfmt::skip]
    const FIELDS: &[Field<Self>] = &[
        field("uuid",                  1,   ReadOnly,    |p, _| p.id.into()),
        field("created_at",            1,   ReadOnly,    |p, _| p.created_at.into()),
        field("updated_at",            1,   ReadOnly,    |p, _| p.updated_at.into()),
        field("address",               1,   Writable,    |p, _| (&*p.settings.address).into()),
        field("node_uuid",             1,   Writable,    |p, _| p.settings.node.into()),
        field("extra",                 1,   Writable,    |p, _| (&p.settings.extra).into()),
        field("local_link_connection", 19,  Writable,    |p, _| (&p.settings.local_link_connection).into()),
        field("pxe_enabled",           19,  Writable,    |p, _| p.settings.pxe_enabled.into()),
        field("physical_network",      34,  Writable,    |p, _| (&p.settings.physical_network).into()),
        field("name",                  88,  Writable,    |p, _| (&p.settings.name).into()),
        field("description",           97,  Writable,    |p, _| (&p.settings.description).into()),
        field("vendor",                100, Writable,    |p, _| (&p.settings.vendor).into()),
        field("category",              101, Writable,    |p, _| (&p.settings.category).into()),
        field("internal_info",         18,  ReadOnly,    |_, _| Shown::empty_object()),
        field("portgroup_uuid",        24,  DefaultOnly, |_, _| Shown::Null),
        field("is_smartnic",           53,  DefaultOnly, |_, _| false.into()),
    ];
}

fn by_node(ident: &str, fleet: &Fleet) -> Result<super::listing::Test<Port>, Refusal> {
    let node = fleet.require::<Node>(ident)?.id;
    Ok(Box::new(move |port, _| port.settings.node == node))
}

impl Listed for Port {
    const FILTERS: &[Filter<Self>] = &[
        ("node", 1, Match::Custom(by_node)),
        ("node_uuid", 1, Match::Custom(by_node)),
        (
            "address",
            1,
            Match::Custom(|address, _| {
                let address = normalize_mac(address)?;
                Ok(Box::new(move |port, _| port.settings.address == address))
            }),
        ),
    ];

    fn scope(call: &Call, fleet: &Fleet) -> Scope<Self> {
        let node = call
            .param("node")
            .or(call.param("node_uuid"))
            .and_then(|ident| fleet.table::<Node>().find(ident));
        match (call.param("address").map(normalize_mac), node) {
            (Some(Ok(address)), _) => Scope::one(fleet.table().with("address", &address)),
            (_, Some(node)) => Scope::tagged(fleet, &Tag::PortOf(node.id)),
            _ => Scope::All,
        }
    }
}

async fn list_of_node(mut call: Call) -> Answer {
    let ident = call.versioned_ident::<Node>()?.to_owned();
    call.query.insert("node".into(), ident);
    list::<Port>(call).await
}

fn settings(document: &Document, fleet: &Fleet) -> Result<PortSettings, Refusal> {
    let node = match document.text("node_ident")? {
        Some(ident) => fleet.require::<Node>(&ident).map_err(|missing| Refusal::invalid(missing.message))?.id,
        None => Id::new(super::document::parse_uuid("node_uuid", &document.required_text("node_uuid")?)?),
    };
    Ok(PortSettings {
        node,
        address: document.required_text("address")?,
        name: document.text("name")?,
        description: document.text("description")?,
        vendor: document.text("vendor")?,
        category: document.text("category")?,
        physical_network: document.text("physical_network")?,
        pxe_enabled: document.flag("pxe_enabled")?.unwrap_or(true),
        local_link_connection: document.object("local_link_connection")?,
        extra: document.object("extra")?,
        unknown: Unknown::new(),
    })
}

async fn create(call: Call) -> Answer {
    call.allow_params(&[])?;
    let document = Document::posted::<Port>(&call, &["uuid", "node_ident"])?;
    if document.text("node_ident")?.is_some() {
        call.version.require(since::PORT_NODE_IDENT, "node_ident")?;
    }
    let id = document.uuid("uuid")?.map(Id::new);
    let port = call.transact(|draft| port::create(draft, id, settings(&document, draft.fleet)?)).await?;
    call.show_written(StatusCode::CREATED, &port)
}

async fn update(call: Call) -> Answer {
    call.allow_params(&[])?;
    let patch = Patch::parse::<Port>(&call)?;
    let updating = call.transact(|draft| {
        let port = draft.require::<Port>(call.ident())?;
        let document = patch.apply(&port, Scene { fleet: draft.fleet, call: &call })?;
        port::update(draft, port, settings(&document, draft.fleet)?)
    });
    call.show_written(StatusCode::OK, &updating.await?)
}

async fn delete(call: Call) -> Answer {
    call.transact(|draft| draft.require::<Port>(call.ident()).map(|port| draft.delete(port.id))).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

//! Allocations.

use axum::http::StatusCode;
use ironlease_model::node::Deletion;
use ironlease_model::placement::resolve_nodes;
use ironlease_model::{Allocation, AllocationState, Claim, Draft, Fleet, Needs, Node, Subject, allocation};
use ironlease_types::{Id, Refusal, RefusalKind};
use serde_json::json;

use super::collection::{self, Editable, Rules};
use super::document::Document;
use super::listing::{Filter, Listed, Match, by};
use super::resource::Access::{CreateOnly, Input, ReadOnly, Writable};
use super::resource::Json::{Map, Text, Texts, Time, Uuid};
use super::resource::{Field, Resource, Scene, Selection, Shown, Usage, field, referred};
use super::version::since;
use crate::call::{Call, parse_word};
use crate::error::Answer;
use crate::route::{Route, Rule, delete, get};

pub fn routes() -> Vec<Route> {
    let (own, of_node) = (Rule::own::<Allocation>(), "/v1/nodes/{node}/allocation");
    let others = [
        get(of_node, Rule::OWN_NODE, show_of_node, "Show its allocation").shows::<Allocation>(),
        delete(of_node, Rule::OWN_NODE, delete_of_node, "Delete its allocation").since(since::ALLOCATIONS),
    ];
    let rules = Rules { list: Rule::OWN, show: own, create: Rule::OWN, update: own, delete: own };
    collection::routes::<Allocation>(rules, others)
}

impl Resource for Allocation {
    const PLURAL: &str = "allocations";
    const UNVERSIONED: &[(&[Usage], &[&str])] = &[(&[Usage::Sort], &["owner"])];
    const SINCE: u32 = since::ALLOCATIONS;
    const WRITES_SINCE: u32 = since::ALLOCATIONS;
    const BRIEF: &[&str] = &[];
    #[rustfmt::skip]
    const FIELDS: &[Field<Self>] = &[
        field("uuid",            52, Uuid,  CreateOnly, |a, _| a.id.into()),
        field("name",            52, Text,  Writable,   |a, _| (&a.name).into()),
        field("created_at",      52, Time,  ReadOnly,   |a, _| a.created_at.into()),
        field("updated_at",      52, Time,  ReadOnly,   |a, _| a.updated_at.into()),
        field("state",           52, Text,  ReadOnly,   |a, _| Shown::word(a.state())),
        field("node_uuid",       52, Uuid,  ReadOnly,   |a, _| a.node.into()),
        field("last_error",      52, Text,  ReadOnly,   |a, scene| last_error(a, scene.fleet).into()),
        field("resource_class",  52, Text,  CreateOnly, |a, _| (&a.needs.resource_class).into()),
        field("traits",          52, Texts, CreateOnly, |a, _| Shown::Json(json!(a.needs.traits))),
        field("candidate_nodes", 52, Texts, CreateOnly, |a, _| Shown::Json(json!(a.needs.candidate_nodes))),
        field("extra",           52, Map,   Writable,   |a, _| (&a.extra).into()),
        field("node",            52, Text,  Input,      |_, _| Shown::Null),
        field("owner",           60, Text,  CreateOnly, |a, _| (&a.needs.owner).into()),
    ];
}

impl Listed for Allocation {
    #[rustfmt::skip]
    const FILTERS: &[Filter<Self>] = &[
        ("resource_class", 52, Match::Text),
        ("state",          52, Match::Custom(|v, _| by(parse_word::<AllocationState>("allocation state", v)?, |a, v| a.state() == *v))),
        ("node",           52, Match::Custom(|v, f| by(referred::<Node>(f, v)?, |a, v| a.node == Some(*v)))),
        ("owner",          60, Match::Text),
    ];
}

impl Editable for Allocation {
    const PATCH_SINCE: u32 = since::ALLOCATION_PATCH;

    fn create(draft: &mut Draft, document: &Document, call: &Call) -> Result<Self, Refusal> {
        let candidates = |idents: &[String]| resolve_nodes(draft.fleet, "candidate_nodes", idents, true);
        let needs = Needs {
            resource_class: document.text("resource_class")?.filter(|class| !class.is_empty()),
            traits: document.texts("traits")?.into_iter().collect(),
            candidate_nodes: candidates(&document.texts("candidate_nodes")?)?,
            owner: document.text("owner")?.or_else(|| call.own_project()),
            ..Needs::default()
        };
        let (id, name, extra) = (document.id("uuid")?, document.text("name")?, document.object("extra")?);
        let invalid = |refusal: Refusal| Refusal::invalid(refusal.message);
        match document.text("node")? {
            Some(node) => {
                call.version.require(since::ALLOCATION_BACKFILL, "node").map_err(invalid)?;
                call.require::<Node>(draft.fleet, &node).map_err(invalid)?;
                let node = draft.require(&node)?;
                allocation::backfill(draft, id, name, needs, extra, node)
            }
            None if needs.resource_class.is_some() => allocation::create(draft, id, name, needs, extra),
            None => Err(Refusal::invalid("'resource_class' is a required property, unless node is given.")),
        }
    }

    fn update(self, draft: &mut Draft, document: &Document, _: &Call) -> Result<Self, Refusal> {
        allocation::update(draft, self, document.text("name")?, document.object("extra")?)
    }

    fn delete(self, draft: &mut Draft, _: &Call) -> Result<Deletion, Refusal> {
        allocation::delete(draft, &self.id.to_string()).map(|()| Deletion::Done)
    }

    fn node(&self) -> Option<Id<Node>> {
        self.node
    }
}

fn of_node(node: &Node) -> Result<String, Refusal> {
    match node.claim {
        Some(Claim::Allocation(id)) => Ok(id.to_string()),
        _ => Err(Refusal::new(RefusalKind::NotFound, format!("Node {} has no allocation.", node.label()))),
    }
}

async fn show_of_node(call: Call) -> Answer {
    let selection = Selection::<Allocation>::of(&call, false)?;
    call.read(|fleet| {
        // Ironic treats the node as a filter here.
        let node = fleet.require(call.ident()).map_err(|missing| Refusal::invalid(missing.message))?;
        let allocation = call.require(fleet, &of_node(node)?)?;
        Ok(selection.answer(StatusCode::OK, allocation, Scene { fleet, call: &call }))
    })
    .await
}

async fn delete_of_node(call: Call) -> Answer<()> {
    call.on_node(|draft, node| allocation::delete(draft, &of_node(&node)?)).await
}

/// Ironic has no other place to say why an allocation waits.
fn last_error(allocation: &Allocation, fleet: &Fleet) -> Option<String> {
    let is_allocating = allocation.state() == AllocationState::Allocating;
    let obstacle = is_allocating.then(|| Subject::Allocation(allocation.id).obstacle(fleet)).flatten();
    let waiting = obstacle.map(|obstacle| format!("It is waiting for {obstacle}."));
    allocation.hint.as_ref().map(|hint| hint.one_line()).or(waiting)
}

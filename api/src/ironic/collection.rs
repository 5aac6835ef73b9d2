//! Showing, creating, patching and deleting, the same for every resource.

use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::{ETAG, IF_MATCH};
use axum::response::IntoResponse;
use ironlease_cluster::Error;
use ironlease_model::node::Deletion;
use ironlease_model::plain::{self, Settings};
use ironlease_model::{Draft, Node, Plain, Revision};
use ironlease_types::{Id, Refusal, RefusalKind};

use super::document::{Document, Patch};
use super::listing::{Listed, list_route};
use super::resource::{Resource, Scene, Selection};
use super::schemas;
use crate::call::Call;
use crate::error::{Answer, ApiError};
use crate::route::{Route, Rule, delete, get, patch, post};

/// As in Ironic, a request waits this long for a node's operation to end before it is refused.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

pub trait Editable: Listed {
    const PATCH_SINCE: u32 = Self::WRITES_SINCE;
    const PATCH_QUERY: &str = "";
    const DELETE_QUERY: &str = "";

    fn create(draft: &mut Draft, document: &Document, call: &Call) -> Result<Self, Refusal>;

    fn update(self, draft: &mut Draft, document: &Document, call: &Call) -> Result<Self, Refusal>;

    fn delete(self, draft: &mut Draft, call: &Call) -> Result<Deletion, Refusal>;

    /// The node whose operation can hold up a change.
    fn node(&self) -> Option<Id<Node>>;
}

/// All that a plain record needs to be [`Editable`].
pub trait Parsed: Settings {
    fn parse(document: &Document, old: Option<&Self>, scene: Scene) -> Result<Self, Refusal>;
}

impl<S: Parsed> Editable for Plain<S>
where
    Self: Listed,
{
    fn create(draft: &mut Draft, document: &Document, call: &Call) -> Result<Self, Refusal> {
        let scene = Scene { fleet: draft.fleet, call };
        plain::create(draft, document.id("uuid")?, S::parse(document, None, scene)?)
    }

    fn update(self, draft: &mut Draft, document: &Document, call: &Call) -> Result<Self, Refusal> {
        let settings = S::parse(document, Some(&self.settings), Scene { fleet: draft.fleet, call })?;
        plain::edit(draft, self, settings)
    }

    fn delete(self, draft: &mut Draft, _: &Call) -> Result<Deletion, Refusal> {
        plain::delete(draft, &self).map(|()| Deletion::Done)
    }

    fn node(&self) -> Option<Id<Node>> {
        self.settings.node()
    }
}

/// Who may use each of a collection's routes.
pub struct Rules {
    pub list: Rule,
    pub show: Rule,
    pub create: Rule,
    pub update: Rule,
    pub delete: Rule,
}

impl Rules {
    /// The rules of a collection that only admins write.
    pub fn to_read(list: Rule, show: Rule) -> Self {
        Self { list, show, create: Rule::Admin, update: Rule::Admin, delete: Rule::Admin }
    }
}

/// The five routes that list, show, create, patch and delete a `T`, and then `others`.
pub fn routes<T: Editable>(rules: Rules, others: impl IntoIterator<Item = Route>) -> Vec<Route> {
    let (all, one, plural) = (format!("/v1/{}", T::PATH), item_path::<T>(), T::PLURAL);
    let writes = [
        post(&all, rules.create, create::<T>, format!("Add to the {plural}"))
            .method_since(T::WRITES_SINCE)
            .query("")
            .body_schema(schemas::posted::<T>)
            .status(201)
            .answer_schema(schemas::record::<T>),
        patch(&one, rules.update, update::<T>, format!("Change one of the {plural} by a JSON Patch"))
            .method_since(T::PATCH_SINCE)
            .query(T::PATCH_QUERY)
            .body_schema(schemas::patch::<T>)
            .answer_schema(schemas::record::<T>),
        delete(&one, rules.delete, remove::<T>, format!("Delete one of the {plural}"))
            .method_since(T::WRITES_SINCE)
            .query(T::DELETE_QUERY),
    ];
    let reads = [
        list_route::<T>(all, rules.list),
        get(one, rules.show, show::<T>, format!("Show one of the {plural}")).shows::<T>(),
    ];
    reads.into_iter().chain(writes.map(|route| route.since(T::SINCE))).chain(others).collect()
}

impl Route {
    /// Says that the route answers with one `T`.
    pub(super) fn shows<T: Resource>(self) -> Self {
        self.since(T::SINCE).query("fields").answer_schema(schemas::record::<T>)
    }
}

/// Such as `/v1/nodes/{node}`.
pub fn item_path<T: Resource>() -> String {
    format!("/v1/{}/{{{}}}", T::PATH, T::KIND.word())
}

fn etag(revision: Revision) -> String {
    format!("\"{revision}\"")
}

pub async fn show<T: Resource>(call: Call) -> Answer {
    call.read(|fleet| {
        let record = call.record::<T>(fleet)?;
        let body =
            Selection::<T>::of(&call, false)?.answer(StatusCode::OK, record, Scene { fleet, call: &call });
        Ok(([(ETAG, etag(fleet.table().revision(record.id())))], body).into_response())
    })
    .await
}

async fn create<T: Editable>(call: Call) -> Answer {
    let document = Document::posted::<T>(&call)?;
    let record = call.transact(|draft| T::create(draft, &document, &call)).await?;
    let location = format!("/v1/{}/{}", T::PATH, record.id());
    Ok(call.located(&location, show_written(&call, StatusCode::CREATED, &record)?))
}

async fn update<T: Editable>(call: Call) -> Answer {
    let patch = Patch::parse::<T>(&call)?;
    let updating = call.on_record(|draft, record: T| {
        let document = patch.apply(&record, Scene { fleet: draft.fleet, call: &call })?;
        if patch.only_tests() { Ok(record) } else { record.update(draft, &document, &call) }
    });
    show_written(&call, StatusCode::OK, &updating.await?)
}

async fn remove<T: Editable>(call: Call) -> Answer<()> {
    while call.on_record(|draft, record: T| record.delete(draft, &call)).await? == Deletion::Begun {}
    Ok(())
}

/// Answers with a record just written. If it has changed again already, its ETag matches nothing.
fn show_written<T: Resource>(call: &Call, status: StatusCode, record: &T) -> Answer {
    let selection = Selection::of(call, false)?;
    Ok(call.api.cluster.peek(|fleet| {
        let text = |record: &T| serde_json::to_vec(record).ok();
        let stored = fleet.table().stored(record.id()).filter(|stored| text(&stored.record) == text(record));
        let body = selection.answer(status, record, Scene { fleet, call });
        ([(ETAG, etag(stored.map_or(0, |stored| stored.modified)))], body).into_response()
    }))
}

impl Call {
    fn allows_revision(&self, revision: Revision) -> bool {
        let (mut lists, etag) = (self.headers.get_all(IF_MATCH).iter().peekable(), etag(revision));
        let allows = |list: &str| list.split(',').any(|tag| tag.trim() == "*" || tag.trim() == etag);
        lists.peek().is_none() || lists.any(|list| list.to_str().is_ok_and(allows))
    }

    /// Decides about the record that the path names, if `If-Match` allows.
    pub(crate) async fn on_record<T: Editable, V>(
        &self,
        mut decide: impl FnMut(&mut Draft, T) -> Result<V, Refusal>,
    ) -> Result<V, ApiError> {
        let mut decide = |draft: &mut Draft| {
            let record = self.record::<T>(draft.fleet)?;
            draft.depend_on(record.id());
            let is_allowed = self.allows_revision(draft.fleet.table().revision(record.id()));
            is_allowed.then(|| decide(draft, record.clone())).transpose()
        };
        let cluster = &self.api.cluster;
        let mut decided = cluster.transact(&self.origin, &mut decide).await;
        if matches!(&decided, Err(Error::Refused(refusal)) if refusal.kind == RefusalKind::Busy)
            && let Some(node) = cluster.peek(|fleet| self.record::<T>(fleet).ok()?.node())
        {
            self.api.wait_while(node, BUSY_TIMEOUT, |node| node.work.is_some()).await;
            decided = cluster.transact(&self.origin, decide).await;
        }
        decided?.ok_or_else(|| {
            let message = "The resource has changed since the ETag in If-Match was given. Read it again.";
            ApiError::new(StatusCode::PRECONDITION_FAILED, "changed", message)
        })
    }
}

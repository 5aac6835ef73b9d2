//! Showing, creating, patching and deleting, the same for every resource.

use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::{ETAG, IF_MATCH};
use axum::response::IntoResponse;
use axum::routing::get;
use ironlease_cluster::Error;
use ironlease_model::node::{Deletion, Node};
use ironlease_model::plain::{self, Plain, Settings};
use ironlease_model::{Draft, Id, Key, Refusal, RefusalKind, Revision};

use super::document::{Document, Patch};
use super::listing::{Listed, list};
use super::resource::{Resource, Scene, Selection};
use crate::Routes;
use crate::call::Call;
use crate::error::{Answer, ApiError};

/// As in Ironic, a request waits this long for a node's operation to end before it is refused.
const BUSY_PATIENCE: Duration = Duration::from_secs(2);

pub trait Editable: Listed {
    const REQUIRED: &[&str];
    /// A write is a 405 before this version and, failing that, a 404 before the resource's own.
    const WRITES_SINCE: u32 = 1;
    const PATCH_SINCE: u32 = Self::WRITES_SINCE;
    const PATCH_PARAMETERS: &[&str] = &[];
    const DELETE_PARAMETERS: &[&str] = &[];

    fn create(draft: &mut Draft, document: &Document, call: &Call) -> Result<Self, Refusal>;

    fn update(self, draft: &mut Draft, document: &Document, call: &Call) -> Result<Self, Refusal>;

    fn delete(self, draft: &mut Draft, call: &Call) -> Result<Deletion, Refusal>;

    /// The node whose operation can hold up a change.
    fn node(&self) -> Option<Id<Node>>;
}

/// All that a plain record needs to be [`Editable`].
pub trait Parsed: Settings {
    const REQUIRED: &[&str];
    /// See [`Editable::WRITES_SINCE`].
    const WRITES_SINCE: u32 = 1;

    fn parse(document: &Document, old: Option<&Self>, scene: Scene) -> Result<Self, Refusal>;
}

impl<S: Parsed> Editable for Plain<S>
where
    Self: Listed,
{
    const REQUIRED: &[&str] = S::REQUIRED;
    const WRITES_SINCE: u32 = S::WRITES_SINCE;

    fn create(draft: &mut Draft, document: &Document, call: &Call) -> Result<Self, Refusal> {
        plain::create(
            draft,
            document.id("uuid")?,
            S::parse(document, None, Scene { fleet: draft.fleet, call })?,
        )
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

pub fn routes<T: Editable>() -> Routes {
    Routes::new()
        .route(&format!("/v1/{}", T::PATH), get(list::<T>).post(create::<T>))
        .route(&item_path::<T>(), get(show::<T>).patch(update::<T>).delete(delete::<T>))
}

/// Such as `/v1/nodes/{node}`.
pub fn item_path<T: Resource>() -> String {
    format!("/v1/{}/{{{}}}", T::PATH, T::KIND.word())
}

fn etag(revision: Revision) -> String {
    format!("\"{revision}\"")
}

pub async fn show<T: Resource>(call: Call) -> Answer {
    call.version.require_route(T::SINCE)?;
    call.allow_params(&["fields"])?;
    call.read(|fleet| {
        let record = call.record::<T>(fleet)?;
        let body =
            Selection::<T>::of(&call, false)?.answer(StatusCode::OK, record, Scene { fleet, call: &call });
        Ok(([(ETAG, etag(fleet.table().revision(record.id())))], body).into_response())
    })
    .await
}

fn admit<T: Editable>(call: &Call, since: u32, parameters: &[&str]) -> Result<(), ApiError> {
    call.version.require_method(since)?;
    call.version.require_route(T::SINCE)?;
    Ok(call.allow_params(parameters)?)
}

async fn create<T: Editable>(call: Call) -> Answer {
    admit::<T>(&call, T::WRITES_SINCE, &[])?;
    let document = Document::posted::<T>(&call)?;
    let record = call.transact(|draft| T::create(draft, &document, &call)).await?;
    let location = format!("/v1/{}/{}", T::PATH, record.id());
    Ok(call.located(&location, show_written(&call, StatusCode::CREATED, &record)?))
}

async fn update<T: Editable>(call: Call) -> Answer {
    admit::<T>(&call, T::PATCH_SINCE, T::PATCH_PARAMETERS)?;
    let patch = Patch::parse::<T>(&call)?;
    let updating = call.on_record(|draft, record: T| {
        let document = patch.apply(&record, Scene { fleet: draft.fleet, call: &call })?;
        if patch.only_tests() { Ok(record) } else { record.update(draft, &document, &call) }
    });
    show_written(&call, StatusCode::OK, &updating.await?)
}

async fn delete<T: Editable>(call: Call) -> Answer {
    admit::<T>(&call, T::WRITES_SINCE, T::DELETE_PARAMETERS)?;
    while call.on_record(|draft, record: T| record.delete(draft, &call)).await? == Deletion::Begun {}
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// If the record has changed again already, its ETag is one that matches nothing.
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
    pub(super) async fn on_record<T: Editable, V>(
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
            self.api
                .wait_for(Key::of(node), BUSY_PATIENCE, |fleet| {
                    fleet.get(node).is_none_or(|node| node.work.is_none()).then_some(())
                })
                .await;
            decided = cluster.transact(&self.origin, decide).await;
        }
        decided?.ok_or_else(|| {
            let message = "The resource has changed since the ETag in If-Match was given. Read it again.";
            ApiError::new(StatusCode::PRECONDITION_FAILED, "changed", message)
        })
    }
}

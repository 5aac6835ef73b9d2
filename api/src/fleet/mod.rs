//! What Ironic lacks: ownership, hints, tickets, instances, images and events.

mod audit;
mod conductors;
mod cutover;
mod deploys;
mod events;
mod groups;
mod history;
mod images;
mod imports;
mod instances;
mod keypairs;
mod networks;
mod nodes;
mod rollouts;
mod tickets;
mod webhooks;

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use ironlease_model::{Fleet, Key, Record};
use ironlease_types::{Id, Refusal};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use crate::call::{Call, json_bytes, json_response, ok};
use crate::error::{Answer, ApiError};
use crate::openapi::object;
use crate::paging::{MAX_PAGE_BYTES, Scope};
use crate::route::{Route, Rule, get};

/// How long `?wait=true` waits. After that, or if this conductor stops, the answer is 202.
const WAIT_TIMEOUT: Duration = Duration::from_hours(2);

pub fn routes() -> impl Iterator<Item = Route> {
    [
        nodes::routes(),
        conductors::routes(),
        history::routes(),
        tickets::routes(),
        instances::routes(),
        groups::routes(),
        rollouts::routes(),
        images::routes(),
        events::routes(),
        webhooks::routes(),
        networks::routes(),
        keypairs::routes(),
        deploys::routes(),
        audit::routes(),
        imports::routes(),
        cutover::routes(),
    ]
    .into_iter()
    .flatten()
}

/// A record that this API lists and shows.
trait HasView: Record {
    /// Its collection's name, in paths and in pages.
    const PLURAL: &str;
    type View: Serialize + JsonSchema;

    fn view(&self, fleet: &Fleet) -> Self::View;

    /// What of that the caller may see.
    fn view_for(&self, _: &Call, fleet: &Fleet) -> Self::View {
        self.view(fleet)
    }
}

/// The schema of a page that has its items under `plural`.
fn page_schema<T: JsonSchema>(plural: &str, generator: &mut SchemaGenerator) -> Schema {
    let mut page = object(&format!("{plural}! next!"));
    page.ensure_object()["properties"] = json!({plural: generator.subschema_for::<Vec<T>>(), "next": generator.subschema_for::<Option<String>>()});
    page
}

impl Route {
    /// Says that the route answers with a [`page`] of `T`.
    fn pages<T: HasView>(self) -> Self {
        self.query("limit:integer marker").answer_schema(|named| page_schema::<T::View>(T::PLURAL, named))
    }
}

/// The route that shows the `T` that its path names.
fn show<T: HasView>(path: &str, rule: Rule, summary: &str) -> Route {
    let show = async |call: Call| {
        call.read(|fleet| Ok(ok(&fleet.require::<T>(call.ident())?.view_for(&call, fleet)))).await
    };
    get(path, rule, show, summary).answers::<T::View>()
}

/// The route that lists every `T`, with no filters.
fn list_all<T: HasView>(path: &str, rule: Rule, summary: &str) -> Route {
    let list = async |call: Call| call.read(|fleet| page::<T>(&call, fleet, Scope::All, |_| true)).await;
    get(path, rule, list, summary).pages::<T>()
}

/// Answers the POST that made a record.
fn created<T: HasView>(call: &Call, id: Id<T>) -> Answer {
    let view = call.peek_at(id, T::view)?;
    Ok(call.located(&format!("/fleet/v1/{}/{id}", T::PLURAL), json_response(StatusCode::CREATED, &view)))
}

/// Answers the POST that began a piece of work, once that has ended if the request waits. `outcome` is `None` until then.
async fn begun<T: HasView>(
    call: &Call,
    id: Id<T>,
    success: StatusCode,
    outcome: fn(&T, &Fleet) -> Option<Result<(), ApiError>>,
) -> Answer {
    let (waits, path) = (call.flag("wait")?, format!("/fleet/v1/{}/{id}", T::PLURAL));
    if waits {
        let has_ended =
            |fleet: &Fleet| fleet.get(id).is_none_or(|it| outcome(it, fleet).is_some()).then_some(());
        call.api.wait_for(Key::of(id), WAIT_TIMEOUT, has_ended).await;
    }
    let answer = |fleet: &Fleet| {
        let record = fleet.get(id)?;
        Some(match outcome(record, fleet).filter(|_| waits) {
            None => json_response(StatusCode::ACCEPTED, &record.view(fleet)),
            Some(Ok(())) => json_response(success, &record.view(fleet)),
            Some(Err(error)) => error.with("instance", &path).with("uuid", id).into_response(),
        })
    };
    Ok(call.located(&path, call.api.cluster.peek(answer).ok_or_else(|| deleted(id))?))
}

fn deleted<T: Record>(id: Id<T>) -> ApiError {
    let message = format!("The {} {id} has been deleted meanwhile.", T::KIND.noun().to_lowercase());
    ApiError::new(StatusCode::GONE, "deleted", message)
}

/// Answers the DELETE that has told a record to go, once it has gone if the request waits.
async fn going<T: HasView>(call: &Call, record: &T) -> Answer {
    if call.flag("wait")? && call.api.wait_while(record.id(), WAIT_TIMEOUT, |_| true).await {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(json_response(StatusCode::ACCEPTED, &call.api.cluster.peek(|fleet| record.view(fleet))))
}

/// Deletes a record that nothing else depends on.
async fn remove<T: HasView>(call: Call) -> Answer<()> {
    call.transact(|draft| draft.require::<T>(call.ident()).map(|record| draft.delete(record.id()))).await
}

/// One page of the records that match, oldest first. `next` is set only if more records match.
fn page<T: HasView>(
    call: &Call,
    fleet: &Fleet,
    scope: Scope<T>,
    matches: impl Fn(&T) -> bool,
) -> Result<Response, Refusal> {
    let limit = call.limit()?;
    let mut matching = scope
        .records(fleet, call.marker(fleet)?, false)
        .filter(|record| call.sees(fleet, *record) && matches(record));
    let mut out = format!(r#"{{"{}":["#, T::PLURAL).into_bytes();
    let last = matching.by_ref().enumerate().find(|&(place, record)| {
        out.extend((place > 0).then_some(b','));
        // Writing a value to memory cannot fail.
        let _ = serde_json::to_writer(&mut out, &record.view_for(call, fleet));
        place + 1 == limit || out.len() > MAX_PAGE_BYTES
    });
    let next =
        last.filter(|_| matching.next().is_some()).map(|(_, last)| call.next_url(limit, last.id(), None));
    out.extend(format!(r#"],"next":{}}}"#, json!(next)).bytes());
    Ok(json_bytes(StatusCode::OK, out))
}

/// A filter's UUID or name. A UUID need not exist any more, because history outlives its subject.
fn filter_id<T: Record>(call: &Call, fleet: &Fleet, name: &str) -> Result<Option<Id<T>>, Refusal> {
    let resolve = |ident| Uuid::try_parse(ident).map(Id::new).or_else(|_| fleet.require(ident).map(T::id));
    call.param(name).map(resolve).transpose()
}

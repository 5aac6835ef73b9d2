//! What Ironic lacks: ownership, hints, tickets, instances, images and events.

mod audit;
mod conductors;
mod cutover;
mod deploys;
mod events;
mod failures;
mod groups;
mod history;
mod images;
mod imports;
mod instances;
mod keypairs;
mod login;
mod networks;
mod nodes;
mod pages;
mod rollouts;
mod stacks;
mod tickets;
mod webhooks;

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use ironlease_model::{Fleet, Key, Record};
use ironlease_types::{Id, Refusal};
use schemars::JsonSchema;
use serde::Serialize;
use uuid::Uuid;

use self::pages::{list_all, page, page_schema};
use crate::call::{Call, json_response, ok};
use crate::error::{Answer, ApiError};
use crate::route::{Route, Rule, get};
use crate::search::Search;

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
        stacks::routes(),
        login::routes(),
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

    /// It may look only at what its view shows to anybody.
    fn is_found(&self, search: &Search, _: &Fleet) -> bool {
        search.finds(&[self.name()], &[Some(self.id().uuid())])
    }
}

/// The route that shows the `T` that its path names.
fn show<T: HasView>(path: &str, rule: Rule, summary: &str) -> Route {
    let show = async |call: Call| {
        call.read(|fleet| Ok(ok(&fleet.require::<T>(call.ident())?.view_for(&call, fleet)))).await
    };
    get(path, rule, show, summary).answers::<T::View>()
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

/// A filter's UUID or name. A UUID need not exist any more, because history outlives its subject.
fn filter_id<T: Record>(call: &Call, fleet: &Fleet, name: &str) -> Result<Option<Id<T>>, Refusal> {
    let resolve = |ident| Uuid::try_parse(ident).map(Id::new).or_else(|_| fleet.require(ident).map(T::id));
    call.param(name).map(resolve).transpose()
}

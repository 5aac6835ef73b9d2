//! The pages of a list.

use axum::http::StatusCode;
use axum::response::Response;
use ironlease_model::Fleet;
use ironlease_types::Refusal;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde_json::json;

use super::{HasView, Search};
use crate::call::{Call, json_bytes};
use crate::openapi::object;
use crate::paging::{MAX_PAGE_BYTES, Scope};
use crate::route::{Route, Rule, get};

/// The schema of a page that has its items under `plural`.
pub(super) fn page_schema<T: JsonSchema>(plural: &str, generator: &mut SchemaGenerator) -> Schema {
    let mut page = object(&format!("{plural}! next!"));
    page.ensure_object()["properties"] = json!({
        plural: generator.subschema_for::<Vec<T>>(),
        "next": generator.subschema_for::<Option<String>>(),
        "total": generator.subschema_for::<usize>(),
    });
    page
}

impl Route {
    /// Says that the route answers with a [`page`] of `T`.
    pub(super) fn pages<T: HasView>(self) -> Self {
        self.query("limit:integer marker search count:flag sort_dir:asc|desc")
            .answer_schema(|named| page_schema::<T::View>(T::PLURAL, named))
    }
}

/// The route that lists every `T`, with no filters but the search.
pub(super) fn list_all<T: HasView>(path: &str, rule: Rule, summary: &str) -> Route {
    let list = async |call: Call| call.read(|fleet| page::<T>(&call, fleet, Scope::All, |_| true)).await;
    get(path, rule, list, summary).pages::<T>()
}

/// One page of the records that match, oldest first unless the request says otherwise.
pub(super) fn page<T: HasView>(
    call: &Call,
    fleet: &Fleet,
    scope: Scope<T>,
    matches: impl Fn(&T) -> bool,
) -> Result<Response, Refusal> {
    let search = Search::of(call)?;
    let is_wanted = |record: &&T| {
        call.sees(fleet, *record) && matches(record) && (search.is_empty() || record.is_found(&search, fleet))
    };
    let total =
        call.flag("count")?.then(|| scope.clone().records(fleet, None, false).filter(is_wanted).count());
    let records = scope.records(fleet, call.marker(fleet)?, call.sorts_descending()?).filter(is_wanted);
    write_page(call, T::PLURAL, total, records, |record| {
        (record.id().to_string(), record.view_for(call, fleet))
    })
}

/// `show` gives an item's marker and its view. `next` is set only if there are more items.
pub(super) fn write_page<Item, View: Serialize>(
    call: &Call,
    plural: &str,
    total: Option<usize>,
    mut items: impl Iterator<Item = Item>,
    show: impl Fn(Item) -> (String, View),
) -> Result<Response, Refusal> {
    let limit = call.limit()?;
    let mut out = format!(r#"{{"{plural}":["#).into_bytes();
    let last = items.by_ref().map(show).enumerate().find_map(|(place, (marker, view))| {
        out.extend((place > 0).then_some(b','));
        // Writing a value to memory cannot fail.
        let _ = serde_json::to_writer(&mut out, &view);
        (place + 1 == limit || out.len() > MAX_PAGE_BYTES).then_some(marker)
    });
    let next = last.filter(|_| items.next().is_some()).map(|marker| call.next_url(limit, marker, None));
    let total = total.map(|total| format!(r#","total":{total}"#)).unwrap_or_default();
    out.extend(format!(r#"],"next":{}{total}}}"#, json!(next)).bytes());
    Ok(json_bytes(StatusCode::OK, out))
}

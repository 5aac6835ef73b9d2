//! Past hints and a record's events, read from the event log.

use ironlease_model::{Cursor, Event, Fleet, Group, Instance, Key, Kind, Node, Rollout, Stack, Ticket};
use ironlease_types::{Fault, Hint, Id, Refusal};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{HasView, Search, filter_id, page_schema};
use crate::call::{Call, ok, parse_word};
use crate::error::Answer;
use crate::route::{Route, Rule, get};

/// The log has no index of its texts, so a search reads this many events for each page.
const SEARCHED_AT_ONCE: usize = 2000;

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/hints", Rule::OWN, hints, "List past failures, newest first")
            .query("node instance limit:integer marker search")
            .choice::<Fault>("fault")
            .answer_schema(|named| page_schema::<Hint>("hints", named))
            .reading_log(),
        events_route::<Node>(),
        events_route::<Instance>(),
        events_route::<Group>(),
        events_route::<Rollout>(),
        events_route::<Stack>(),
        events_route::<Ticket>(),
    ]
}

fn events_route<T: HasView>() -> Route {
    let path = format!("/fleet/v1/{}/{{id}}/events", T::PLURAL);
    let find: Find = |fleet, ident| Ok(Key::of(fleet.require::<T>(ident)?.id()));
    get(path, Rule::own::<T>(), move |call| events(call, find), "List its events, newest first")
        .query("limit:integer marker search")
        .answer_schema(|named| page_schema::<Map<String, Value>>("events", named))
        .reading_log()
}

type Find = fn(&Fleet, &str) -> Result<Key, Refusal>;

/// Searches its type, its user, the name of its node, and the texts in its data.
fn is_found(event: &Event, search: &Search, node_name: Option<&str>) -> bool {
    let (mut texts, mut uuids) =
        (vec![Some(event.event_type.as_str()), event.by.as_deref(), node_name], Vec::new());
    let mut values = vec![&event.data];
    while let Some(value) = values.pop() {
        match value {
            Value::Object(fields) => values.extend(fields.values()),
            Value::Array(items) => values.extend(items),
            Value::String(text) => match Uuid::try_parse(text) {
                Ok(uuid) => uuids.push(Some(uuid)),
                Err(_) => texts.push(Some(text)),
            },
            _ => {}
        }
    }
    search.finds(&texts, &uuids)
}

async fn hints(call: Call) -> Answer {
    let page = LogPage::of(&call)?;
    let fault = call.param("fault").map(|word| parse_word::<Fault>("fault", word)).transpose()?;
    let filters = |fleet: &Fleet| {
        Ok((filter_id::<Node>(&call, fleet, "node")?, filter_id::<Instance>(&call, fleet, "instance")?))
    };
    let (node, instance) = call.read(filters).await?;
    let wanted = [("fault", json!(fault)), ("instance", json!(instance))];
    let node_name = |event: &Event| {
        call.api.cluster.peek(|fleet| {
            let node = fleet.get::<Node>(Id::new(event.subject)).filter(|node| call.sees(fleet, *node));
            node?.settings.name.clone()
        })
    };
    let is_wanted = |event: &Event| {
        call.is_among(&event.projects)
            && wanted.iter().all(|(key, value)| value.is_null() || event.data[key] == *value)
    };
    let read = page.read(&call, (Hint::TOPIC, node.map(Id::uuid)), is_wanted).await?;
    let (events, next) = page.cut(&call, read, node_name);
    Ok(ok(&json!({"hints": Value::from_iter(events.into_iter().map(|event| event.data)), "next": next})))
}

/// Lists a record's own events, and a node's hints.
async fn events(call: Call, find: Find) -> Answer {
    let page = LogPage::of(&call)?;
    let key = call.read(|fleet| find(fleet, call.ident())).await?;
    let mut read = Vec::new();
    for topic in [key.kind.word()].into_iter().chain((key.kind == Kind::Node).then_some(Hint::TOPIC)) {
        read.extend(page.read(&call, (topic, Some(key.uuid)), |event| call.is_among(&event.projects)).await?);
    }
    read.sort_unstable_by_key(|(cursor, _)| std::cmp::Reverse(*cursor));
    let (events, next) = page.cut(&call, read, |_| None);
    Ok(ok(&json!({"events": events, "next": next})))
}

/// The part of the log that a request asks for.
struct LogPage {
    limit: usize,
    before: Option<Cursor>,
    search: Search,
}

impl LogPage {
    fn of(call: &Call) -> Result<Self, Refusal> {
        let before = call.param("marker").map(str::parse).transpose()?;
        Ok(Self { limit: call.limit()?, before, search: Search::of(call)? })
    }

    /// How many events it looks at.
    fn span(&self) -> usize {
        if self.search.is_empty() { self.limit } else { SEARCHED_AT_ONCE }
    }

    /// One more than its span, which shows whether there is a next page.
    async fn read(
        &self,
        call: &Call,
        of: (&str, Option<Uuid>),
        is_wanted: impl Fn(&Event) -> bool,
    ) -> Answer<Vec<(Cursor, Event)>> {
        Ok(call.api.cluster.history(of, self.before, self.span() + 1, is_wanted).await?)
    }

    /// Its events, and the link to the next page if the log goes on.
    fn cut(
        &self,
        call: &Call,
        read: Vec<(Cursor, Event)>,
        node_name: impl Fn(&Event) -> Option<String>,
    ) -> (Vec<Event>, Option<String>) {
        let (mut events, count) = (Vec::new(), read.len());
        for (looked_at, (cursor, event)) in (1..).zip(read) {
            if self.search.is_empty() || is_found(&event, &self.search, node_name(&event).as_deref()) {
                events.push(event);
            }
            if events.len() == self.limit || looked_at == self.span() {
                return (events, (looked_at < count).then(|| call.next_url(self.limit, cursor, None)));
            }
        }
        (events, None)
    }
}

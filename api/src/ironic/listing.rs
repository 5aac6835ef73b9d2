//! Lists: filters, sorting and paging, the same for every resource.

use ironlease_model::{Fleet, Node, Position, Tag};
use ironlease_types::names::quoted;
use ironlease_types::{Id, Refusal};
use serde::{Deserialize, Serialize};

use super::resource::{Access, Field, Json, Resource, Scene, Selection, Shown, Usage, unknown};
use super::schemas;
use super::version::since;
use crate::call::{Call, parse_flag};
use crate::error::Answer;
use crate::paging::{PLACE, Scope};
use crate::route::{Parameter, Route, Rule, get};
use crate::search::Search;

pub type Test<T> = Box<dyn Fn(&T, Scene) -> bool>;

pub enum Match<T> {
    /// The field of the filter's name equals the value.
    Text,
    Flag,
    Uuid,
    /// Makes the test from the value.
    Custom(fn(&str, &Fleet) -> Result<Test<T>, Refusal>),
}

/// Name, first version, and how it matches.
pub type Filter<T> = (&'static str, u32, Match<T>);

/// A test that compares each record with a value.
pub fn by<T: 'static, V: 'static>(value: V, test: fn(&T, &V) -> bool) -> Result<Test<T>, Refusal> {
    Ok(Box::new(move |record, _| test(record, &value)))
}

/// The items of a parameter that is a list.
pub fn items(list: &str) -> Vec<String> {
    list.split(',').map(|item| item.trim().to_owned()).collect()
}

/// Whether a text has a part, without regard to case, as Ironic's databases search.
pub fn contains(text: &Option<String>, lower_case_part: &str) -> bool {
    text.as_ref().is_some_and(|text| text.to_lowercase().contains(lower_case_part))
}

pub trait Listed: Resource {
    const FILTERS: &[Filter<Self>] = &[];
    const DEFAULT_SORT_KEY: &str = "id";
    /// The version from which it takes `?detail=`.
    const DETAIL_SINCE: u32 = since::DETAIL_PARAMETER;
    /// The index of those that belong to one node.
    const OF_NODE: Option<fn(Id<Node>) -> Tag> = None;

    /// Whether the request must ask for it to see it.
    fn is_left_out(&self, _call: &Call) -> bool {
        false
    }

    /// Narrows the search by an index. The filters still apply.
    fn scope(call: &Call, fleet: &Fleet) -> Scope<Self> {
        scope_of_node(call, fleet)
    }
}

/// The records in a node's index, if the request names a node.
pub fn scope_of_node<T: Listed>(call: &Call, fleet: &Fleet) -> Scope<T> {
    let node = call.param("node").or(call.param("node_uuid")).and_then(|ident| Node::id_of(fleet, ident));
    T::OF_NODE.zip(node).map_or(Scope::All, |(index, node)| Scope::Tagged(index(node)))
}

fn tests<T: Listed>(call: &Call, fleet: &Fleet) -> Result<Vec<Test<T>>, Refusal> {
    let given = T::FILTERS.iter().filter_map(|filter| Some((filter, call.param(filter.0)?)));
    given
        .map(|((name, since, how), value)| {
            if call.uri.path().trim_end_matches('/').ends_with("/detail") {
                T::require_field(call, Usage::FilterInDetail, name, *since)?;
            } else {
                call.version.require(*since, name)?;
            }
            let wanted = match how {
                Match::Custom(make) => return make(value, fleet),
                Match::Text => value.to_owned(),
                Match::Flag => parse_flag(name, value)?.to_string(),
                Match::Uuid => super::document::parse_uuid(name, value)?.to_string(),
            };
            let field = T::field(name);
            Ok(Box::new(move |record: &T, scene: Scene| {
                field.is_some_and(|field| (field.read)(record, scene).text().as_deref() == Some(&wanted))
            }) as Test<T>)
        })
        .collect()
}

/// The route that lists `T`, in detail if its path ends with `/detail`.
pub fn list_route<T: Listed>(path: impl Into<String>, rule: Rule) -> Route {
    lists::<T>(get(path, rule, list::<T>, format!("List {}", T::PLURAL)))
}

/// The route that lists the `T` of the `Owner` that its path names, by giving that to `filter`.
pub fn list_below<Owner: Resource, T: Listed>(path: &str, rule: Rule, filter: &'static str) -> Route {
    let list = move |mut call: Call| async move {
        let ident = call.versioned_ident::<Owner>()?.to_owned();
        call.query.insert(filter.into(), ident);
        list::<T>(call).await
    };
    lists::<T>(get(path, rule, list, format!("List {}", T::PLURAL)))
}

fn lists<T: Listed>(mut route: Route) -> Route {
    route.query.extend(T::FILTERS.iter().map(|(name, since, how)| {
        let shape = match how {
            Match::Flag => "flag",
            Match::Uuid => "uuid",
            Match::Text | Match::Custom(_) => "text",
        };
        Parameter { name, shape: shape.into(), since: Some(*since) }
    }));
    let route = route.query("limit:integer marker search count:flag").query(PLACE);
    let route = route.query("sort_key sort_dir:asc|desc fields detail:flag");
    route.since(T::SINCE).answer_schema(schemas::page::<T>)
}

async fn list<T: Listed>(call: Call) -> Answer {
    if call.param("detail").is_some() && !call.version.has(T::DETAIL_SINCE) {
        return Err(Refusal::invalid(format!(
            "The detail parameter needs API version 1.{}.",
            T::DETAIL_SINCE
        ))
        .into());
    }
    let in_detail = call.uri.path().ends_with("/detail") || call.flag("detail")?;
    if in_detail && call.param("fields").is_some() {
        return Err(Refusal::invalid("A list cannot have both detail and fields. Drop one.").into());
    }
    let (selection, order, limit) =
        (Selection::<T>::of(&call, !in_detail)?, Order::<T>::of(&call)?, call.limit()?);
    let (search, counts) = (Search::of(&call)?, call.flag("count")?);
    call.read(|fleet| {
        let (scene, tests) = (Scene { fleet, call: &call }, tests::<T>(&call, fleet)?);
        let matches = |record: &&T| {
            call.sees(fleet, *record)
                && tests.iter().all(|test| test(record, scene))
                && !record.is_left_out(&call)
                && (search.is_empty() || is_found(*record, &selection, &search, scene))
        };
        let records = order.page(scene, limit, matches)?;
        let total =
            counts.then(|| T::scope(&call, fleet).records(fleet, None, false).filter(matches).count());
        let next = |last: &T| {
            call.next_url(limit, last.ident(), serde_json::to_string(&order.place(last, scene)).ok())
        };
        Ok(selection.answer_page(&records, limit, total, next, scene))
    })
    .await
}

/// It looks at the texts and UUIDs that the answer would show, and so reveals no more than that.
fn is_found<T: Listed>(record: &T, selection: &Selection<T>, search: &Search, scene: Scene) -> bool {
    let fields = selection.0.iter().filter(|field| matches!(field.json, Json::Text | Json::Uuid));
    let values = Vec::from_iter(fields.map(|field| (field.read)(record, scene)));
    let (texts, uuids): (Vec<_>, Vec<_>) = values
        .iter()
        .map(|value| match value {
            Shown::Text(text) => (Some(&**text), None),
            Shown::Uuid(uuid) => (None, Some(*uuid)),
            _ => (None, None),
        })
        .unzip();
    search.finds(&texts, &uuids)
}

/// A sort key's value.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
enum Rank {
    Null,
    Integer(i64),
    Text(String),
}

/// Where a record stands in a list: by the sort key, and then by creation.
type Place<T> = (Rank, Position<T>);

struct Order<T: 'static> {
    /// The field to sort by. `None` sorts by creation alone.
    field: Option<&'static Field<T>>,
    descending: bool,
}

impl<T: Listed> Order<T> {
    fn of(call: &Call) -> Result<Self, Refusal> {
        let (descending, key) =
            (call.sorts_descending()?, call.param("sort_key").unwrap_or(T::DEFAULT_SORT_KEY));
        let field = T::field(key);
        field.map_or(Ok(()), |field| T::require_field(call, Usage::Sort, key, field.since))?;
        let has_order = |field: &Field<T>| {
            field.access != Access::Input
                && !matches!(field.json, Json::Map | Json::Texts | Json::Maps | Json::Links)
        };
        if key == "id" || field.is_some_and(has_order) {
            return Ok(Self { field, descending });
        }
        Err(Refusal::invalid(format!("{} cannot be sorted by '{}'.", T::PLURAL, quoted(key))))
    }

    fn rank(&self, record: &T, scene: Scene) -> Rank {
        match self.field.map_or(Shown::Null, |field| (field.read)(record, scene)) {
            Shown::Integer(number) => Rank::Integer(number),
            other => other.text().map_or(Rank::Null, |text| Rank::Text(text.into())),
        }
    }

    fn place(&self, record: &T, scene: Scene) -> Place<T> {
        (self.rank(record, scene), scene.fleet.table().position(record.id()).unwrap_or((0, record.id())))
    }

    /// Where the marker stood when our `next` link was made or, if the client made its own, was last seen.
    fn marker(&self, scene: Scene) -> Result<Option<Place<T>>, Refusal> {
        let Some(marker) = scene.call.param("marker") else { return Ok(None) };
        let id =
            T::id_of(scene.fleet, marker).ok_or_else(|| Refusal::invalid(unknown::<T>(marker).message))?;
        let linked = scene.call.param(PLACE).and_then(|place| serde_json::from_str::<Place<T>>(place).ok());
        let remembered = || {
            let (created, record) = scene.fleet.table().last_known(id)?;
            // Its place in a sorted list would tell another project what its field holds.
            let record = record.filter(|record| scene.call.sees(scene.fleet, *record));
            Some((if self.field.is_some() { self.rank(record?, scene) } else { Rank::Null }, (created, id)))
        };
        let place = linked.filter(|(_, (_, of))| *of == id).or_else(remembered);
        place.map(Some).ok_or_else(|| unknown::<T>(marker))
    }

    fn page<'a>(
        &self,
        scene: Scene<'a>,
        limit: usize,
        matches: impl Fn(&&T) -> bool,
    ) -> Result<Vec<&'a T>, Refusal> {
        let Scene { fleet, call } = scene;
        let (after, scope) = (self.marker(scene)?, T::scope(call, fleet));
        if self.field.is_none() {
            let records = scope.records(fleet, after.map(|(_, position)| position), self.descending);
            return Ok(records.filter(matches).take(limit).collect());
        }
        let order = |a: &Place<T>, b: &Place<T>| if self.descending { b.cmp(a) } else { a.cmp(b) };
        let is_after = |place: &Place<T>| after.as_ref().is_none_or(|after| order(place, after).is_gt());
        let placed = scope.records(fleet, None, false).filter(matches).map(|it| (self.place(it, scene), it));
        let mut placed: Vec<_> = placed.filter(|(place, _)| is_after(place)).collect();
        if placed.len() > limit {
            placed.select_nth_unstable_by(limit, |(a, _), (b, _)| order(a, b));
            placed.truncate(limit);
        }
        placed.sort_unstable_by(|(a, _), (b, _)| order(a, b));
        Ok(placed.into_iter().map(|(_, record)| record).collect())
    }
}

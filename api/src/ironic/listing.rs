//! Lists: filters, sorting and paging, the same for every resource.

use ironlease_model::names::quoted;
use ironlease_model::{Fleet, Refusal};
use serde::Serialize;

use super::resource::{Resource, Scene, Selection, Shown};
use super::version::since;
use crate::call::{Call, ok, parse_flag};
use crate::error::Answer;
use crate::paging::Scope;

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

pub trait Listed: Resource {
    const FILTERS: &[Filter<Self>];

    /// Narrows the search by an index. The filters still apply.
    fn scope(_call: &Call, _fleet: &Fleet) -> Scope<Self> {
        Scope::All
    }
}

fn tests<T: Listed>(call: &Call, fleet: &Fleet) -> Result<Vec<Test<T>>, Refusal> {
    let given = T::FILTERS.iter().filter_map(|filter| Some((filter, call.param(filter.0)?)));
    given
        .map(|((name, since, how), value)| {
            call.version.require(*since, &format!("The filter {name}"))?;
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

/// `GET /v1/<plural>`, and `/detail` below it.
pub async fn list<T: Listed>(call: Call) -> Answer {
    let shared = ["limit", "marker", "sort_key", "sort_dir", "fields", "detail"];
    call.allow_params(&T::FILTERS.iter().map(|filter| filter.0).chain(shared).collect::<Vec<_>>())?;
    if call.param("detail").is_some() && !call.version.has(since::DETAIL_PARAMETER) {
        return Err(Refusal::invalid(format!(
            "The detail parameter needs API version 1.{}.",
            since::DETAIL_PARAMETER
        ))
        .into());
    }
    let in_detail = call.uri.path().ends_with("/detail") || call.flag("detail")?;
    if in_detail && call.param("fields").is_some() {
        return Err(Refusal::invalid("A list cannot have both detail and fields. Drop one.").into());
    }
    let (selection, limit) = (Selection::<T>::of(&call, !in_detail)?, call.limit()?);
    call.read(|fleet| {
        let scene = Scene { fleet, call: &call };
        let records = page::<T>(scene, limit)?;
        let next =
            records.last().filter(|_| records.len() == limit).map(|last| call.next_url(limit, last.id()));
        let records: Vec<_> = records.into_iter().map(|record| selection.show(record, scene)).collect();
        Ok(ok(&Page { records: [(T::PLURAL, records)].into(), next }))
    })
    .await
}

#[derive(Serialize)]
struct Page<V> {
    #[serde(flatten)]
    records: std::collections::BTreeMap<&'static str, Vec<V>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

fn page<'a, T: Listed>(scene: Scene<'a>, limit: usize) -> Result<Vec<&'a T>, Refusal> {
    let Scene { fleet, call } = scene;
    let descending = match call.param("sort_dir").unwrap_or("asc") {
        "asc" => false,
        "desc" => true,
        other => {
            return Err(Refusal::invalid(format!("sort_dir must be asc or desc, not '{}'.", quoted(other))));
        }
    };
    let (tests, marker, scope) = (tests::<T>(call, fleet)?, call.marker::<T>(fleet)?, T::scope(call, fleet));
    let matches = |record: &&T| tests.iter().all(|test| test(record, scene));
    let sort_key = call.param("sort_key").unwrap_or("id");
    if sort_key == "id" {
        return Ok(scope.records(fleet, marker, descending).filter(matches).take(limit).collect());
    }

    let unsortable =
        || Refusal::invalid(format!("{} cannot be sorted by '{}'.", T::PLURAL, quoted(sort_key)));
    let field = T::field(sort_key).ok_or_else(unsortable)?;
    call.version.require(field.since, sort_key)?;
    let key = |record: &T| match (field.read)(record, scene) {
        Shown::Object(_) | Shown::Links(_) | Shown::Json(_) => Err(unsortable()),
        value => Ok((value.text().map(String::from), fleet.table().position(record.id()))),
    };
    let order = |a: &_, b: &_| if descending { Ord::cmp(b, a) } else { Ord::cmp(a, b) };
    let after = marker.map(key).transpose()?;
    let keyed = scope.records(fleet, None, false).filter(matches).map(|record| Ok((key(record)?, record)));
    let mut keyed = keyed.collect::<Result<Vec<_>, Refusal>>()?;
    keyed.retain(|(key, _)| after.as_ref().is_none_or(|after| order(key, after).is_gt()));
    keyed.sort_unstable_by(|(a, _), (b, _)| order(a, b));
    Ok(keyed.into_iter().take(limit).map(|(_, record)| record).collect())
}

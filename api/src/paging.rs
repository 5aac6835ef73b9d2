//! Pages of a list, in the order of creation.

use std::collections::BTreeSet;
use std::ops::{Bound, RangeBounds};

use ironlease_model::{Fleet, Position, Record, Tag};
use ironlease_types::names::quoted;
use ironlease_types::{Id, Refusal};
use uuid::Uuid;

use crate::call::Call;

pub const MAX_LIMIT: usize = 1000;
/// A page ends with the record that takes it past this size.
pub const MAX_PAGE_BYTES: usize = 8 << 20;
pub const PLACE: &str = "marker_place";

/// Which records can match, as far as an index knows.
#[derive(Clone)]
pub enum Scope<T> {
    All,
    Tagged(Tag),
    Only(Vec<Id<T>>),
}

impl<T: Record> Scope<T> {
    pub fn one(record: Option<&T>) -> Self {
        Self::Only(record.map(T::id).into_iter().collect())
    }

    /// The records after `marker`, oldest first unless `descending`.
    pub fn records<'a>(
        self,
        fleet: &'a Fleet,
        marker: Option<Position<T>>,
        descending: bool,
    ) -> Box<dyn Iterator<Item = &'a T> + 'a> {
        let table = fleet.table::<T>();
        let marker = marker.map_or(Bound::Unbounded, Bound::Excluded);
        let range = if descending { (Bound::Unbounded, marker) } else { (marker, Bound::Unbounded) };
        let oldest_first: Box<dyn DoubleEndedIterator<Item = &T>> = match self {
            Self::All => Box::new(table.between(range.0, range.1)),
            Self::Tagged(tag) => {
                Box::new(fleet.tagged_between(&tag, range.0, range.1).filter_map(|(_, id)| table.get(id)))
            }
            Self::Only(ids) => {
                let positions: BTreeSet<_> = ids.into_iter().filter_map(|id| table.position(id)).collect();
                let within = positions.into_iter().filter(move |position| range.contains(position));
                Box::new(within.filter_map(|(_, id)| table.get(id)))
            }
        };
        if descending { Box::new(oldest_first.rev()) } else { Box::new(oldest_first) }
    }
}

impl Call {
    pub fn limit(&self) -> Result<usize, Refusal> {
        let Some(text) = self.param("limit") else { return Ok(MAX_LIMIT) };
        match text.parse::<u128>() {
            Ok(limit @ 1..) => Ok(limit.min(MAX_LIMIT as u128) as usize),
            _ => {
                Err(Refusal::invalid(format!("The limit must be a positive number, not '{}'.", quoted(text))))
            }
        }
    }

    pub fn sorts_descending(&self) -> Result<bool, Refusal> {
        match self.param("sort_dir").unwrap_or("asc") {
            "asc" => Ok(false),
            "desc" => Ok(true),
            other => Err(Refusal::invalid(format!("sort_dir must be asc or desc, not '{}'.", quoted(other)))),
        }
    }

    /// A record that was deleted lately still marks its place.
    pub fn marker<T: Record>(&self, fleet: &Fleet) -> Result<Option<Position<T>>, Refusal> {
        let position = |marker: &str| {
            let id = Uuid::try_parse(marker).map(Id::new).or_else(|_| fleet.require(marker).map(T::id))?;
            let known =
                fleet.table().last_known(id).ok_or_else(|| Refusal::not_found(T::KIND.noun(), marker))?;
            Ok((known.0, id))
        };
        self.param("marker").map(position).transpose()
    }

    /// This request again, for the page after `marker`. `place` says where the marker stands, in case it is
    /// deleted or changed meanwhile.
    pub fn next_url(&self, limit: usize, marker: impl ToString, place: Option<String>) -> String {
        let kept = self.query.iter().filter(|(name, _)| !matches!(name.as_str(), "limit" | "marker" | PLACE));
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(kept)
            .extend_pairs(place.map(|place| (PLACE, place)))
            .append_pair("limit", &limit.to_string())
            .append_pair("marker", &marker.to_string())
            .finish();
        format!("{}{}?{query}", self.base_url, self.uri.path())
    }
}

//! Reading the event log: its tail from memory, and the rest from the store.

mod follower;
mod listings;
mod recent;

use std::sync::Arc;

use ironlease_model::{Cursor, Event, Fleet, Identity, Logged, Position};
use ironlease_types::Id;
use uuid::Uuid;

pub(crate) use self::follower::LONG_BACKLOGS;
pub use self::follower::{FollowError, Follower};
use self::listings::Listing;
pub(crate) use self::listings::Listings;
pub(crate) use self::recent::Recent;
use crate::store::{Entry, MAX_TXN_OPS, Revision, Select, Values};
use crate::{Cluster, Error};

type Place = Position<Event>;

fn place(entry: &Entry) -> Option<Place> {
    Event::parse_key(&entry.key).map(|(_, id)| (entry.modified, id))
}

fn epoch(fleet: &Fleet) -> u32 {
    fleet.get(Identity::ID).map_or(0, |identity| identity.epoch)
}

impl Cluster {
    /// Up to `limit` wanted events of a topic, newest first, from before the cursor.
    pub async fn history(
        &self,
        (topic, subject): (&str, Option<Uuid>),
        before: Option<Cursor>,
        limit: usize,
        is_wanted: impl Fn(&Event) -> bool,
    ) -> Result<Vec<(Cursor, Event)>, Error> {
        let epoch = self.read(epoch).await?;
        let listing = self.listing(Event::prefix(topic, subject), before).await?;
        let is_older = |place: &Place| before.is_none_or(|before| *place < (before.revision, before.event));
        let keys = &listing.keys[..listing.keys.partition_point(|(place, _)| is_older(place))];
        let mut found = Vec::new();
        for chunk in keys.rchunks(MAX_TXN_OPS) {
            let events = self.fetch(epoch, chunk).await?.into_iter().rev();
            let events = events.filter_map(|(cursor, logged)| Some((cursor, logged.event()?)));
            found.extend(events.filter(|(_, event)| is_wanted(event)));
            if found.len() >= limit {
                break;
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    /// A first page is always listed anew, and few readers ask for a second.
    async fn listing(&self, prefix: String, before: Option<Cursor>) -> Result<Arc<Listing>, Error> {
        if let Some(kept) = before.and_then(|before| self.0.listings.find(&prefix, before.revision)) {
            return Ok(kept);
        }
        let (revision, keys) = self.scan_log(&prefix).await?;
        let listing = Arc::new(Listing { prefix, revision, keys });
        if before.is_some() {
            self.0.listings.keep(listing.clone());
        }
        Ok(listing)
    }

    /// One subject's events of a topic, oldest first. `choose` narrows the list of their ids to those
    /// that are worth fetching.
    pub async fn events_of(
        &self,
        (topic, subject): (&str, Uuid),
        choose: impl FnOnce(&[Id<Event>]) -> std::ops::Range<usize>,
    ) -> Result<Vec<Event>, Error> {
        let (_, keys) = self.scan_log(&Event::prefix(topic, Some(subject))).await?;
        let chosen = choose(&keys.iter().map(|((_, id), _)| *id).collect::<Vec<_>>());
        let mut events = Vec::new();
        for chunk in keys.get(chosen).unwrap_or_default().chunks(MAX_TXN_OPS) {
            events.extend(self.fetch(0, chunk).await?.into_iter().filter_map(|(_, logged)| logged.event()));
        }
        Ok(events)
    }

    /// The keys under a prefix, oldest first.
    pub(crate) async fn scan_log(&self, prefix: &str) -> Result<(Revision, Vec<(Place, String)>), Error> {
        let (revision, entries) = self.0.store.scan(prefix, Values::Omit).await?;
        let mut keys: Vec<_> =
            entries.into_iter().filter_map(|entry| Some((place(&entry)?, entry.key))).collect();
        keys.sort_unstable_by_key(|(place, _)| *place);
        Ok((revision, keys))
    }

    async fn fetch(&self, epoch: u32, keys: &[(Place, String)]) -> Result<Vec<(Cursor, Logged)>, Error> {
        let selections: Vec<_> = keys.iter().map(|(_, key)| Select::Key(key.clone())).collect();
        let entries = self.0.store.read(&selections, Values::Include).await?.entries;
        let read = |entry: &Entry| {
            let logged = Logged::read(&entry.value)?;
            Some((Cursor { epoch, revision: entry.modified, event: logged.id }, logged))
        };
        Ok(entries.iter().flatten().filter_map(read).collect())
    }
}

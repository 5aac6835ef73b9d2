//! Reading the event log: its tail from memory, and the rest from the store.

use std::collections::VecDeque;

use bytes::Bytes;
use ironlease_model::event::{Cursor, Event};
use ironlease_model::upkeep::{Identity, Sweep};
use ironlease_model::{Fleet, Id};
use uuid::Uuid;

use crate::replica::wait_on;
use crate::store::{Entry, MAX_TXN_OPS, Revision, Select, Values};
use crate::{Cluster, Error};

/// How much of the log's tail each conductor keeps in memory.
const RECENT_BYTES: usize = 1 << 20;
/// How many keys one follower remembers from a scan. One that is further behind scans again.
const BACKLOG_KEYS: usize = 10_000;

type Place = (Revision, Id<Event>);

/// Every event after revision `floor`, in order.
pub(crate) struct Recent {
    floor: Revision,
    events: VecDeque<(Place, Bytes)>,
    bytes: usize,
}

fn place(entry: &Entry) -> Option<Place> {
    Event::parse_key(&entry.key).map(|(_, id)| (entry.modified, id))
}

impl Recent {
    pub fn after(floor: Revision) -> Self {
        Self { floor, events: VecDeque::new(), bytes: 0 }
    }

    /// Takes one revision's entries, and keeps those that are events.
    pub fn append(&mut self, entries: Vec<Entry>) {
        // Copied, since a slice would keep the whole message that it came in.
        let copied = |entry: &Entry| Some((place(entry)?, Bytes::copy_from_slice(&entry.value)));
        let mut events: Vec<_> = entries.iter().filter_map(copied).collect();
        events.sort_by_key(|(place, _)| *place);
        self.bytes += events.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        self.events.extend(events);
        while self.bytes > RECENT_BYTES {
            let Some(((revision, _), bytes)) = self.events.pop_front() else { break };
            self.floor = revision;
            self.bytes -= bytes.len();
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    /// Carries the oldest cursor that would do.
    #[error("The events after that cursor are no longer kept. Read the current state, then follow from now.")]
    TooOld(Cursor),
    #[error(transparent)]
    Failed(#[from] Error),
}

/// A reader of the log. It is only a cursor: nothing is queued for it, so a slow one harms nobody.
pub struct Follower {
    cluster: Cluster,
    patterns: Vec<String>,
    cursor: Cursor,
    /// Events behind the tail that are still to be fetched.
    backlog: VecDeque<(Place, String)>,
    /// Where the cursor stands when the backlog has been read.
    backlog_end: Option<Cursor>,
}

fn epoch(fleet: &Fleet) -> u32 {
    fleet.get(Identity::ID).map_or(0, |identity| identity.epoch)
}

impl Cluster {
    /// The events of matching types after `cursor`, or from now on.
    pub async fn follow(
        &self,
        cursor: Option<Cursor>,
        patterns: Vec<String>,
    ) -> Result<Follower, FollowError> {
        let now = self.read(|fleet| Cursor::after(epoch(fleet), fleet.revision)).await?;
        let cursor = cursor.unwrap_or(now);
        let follower =
            Follower { cluster: self.clone(), patterns, cursor, backlog: VecDeque::new(), backlog_end: None };
        follower.require_kept()?;
        Ok(follower)
    }

    /// Up to `limit` wanted events of a topic, newest first, from before the cursor.
    pub async fn history(
        &self,
        (topic, subject): (&str, Option<Uuid>),
        before: Option<Cursor>,
        limit: usize,
        is_wanted: impl Fn(&Event) -> bool,
    ) -> Result<Vec<(Cursor, Event)>, Error> {
        let epoch = self.read(epoch).await?;
        let (_, mut keys) = self.scan_log(&Event::prefix(topic, subject)).await?;
        keys.retain(|(place, _)| before.is_none_or(|before| *place < (before.revision, before.event)));
        let mut found = Vec::new();
        for chunk in keys.rchunks(MAX_TXN_OPS) {
            let events = self.fetch(epoch, chunk).await?;
            found.extend(events.into_iter().rev().filter(|(_, event)| is_wanted(event)));
            if found.len() >= limit {
                break;
            }
        }
        found.truncate(limit);
        Ok(found)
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
            events.extend(self.fetch(0, chunk).await?.into_iter().map(|(_, event)| event));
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

    async fn fetch(&self, epoch: u32, keys: &[(Place, String)]) -> Result<Vec<(Cursor, Event)>, Error> {
        let selections: Vec<_> = keys.iter().map(|(_, key)| Select::Key(key.clone())).collect();
        let entries = self.0.store.read(&selections, Values::Include).await?.entries;
        Ok(entries.iter().flatten().filter_map(|entry| decode(epoch, entry.modified, &entry.value)).collect())
    }
}

fn decode(epoch: u32, revision: Revision, bytes: &[u8]) -> Option<(Cursor, Event)> {
    let event = Event::decode(bytes).ok()?;
    Some((Cursor { epoch, revision, event: event.id }, event))
}

impl Follower {
    /// Everything up to here has been returned or passed over.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Waits until the log has grown, and returns the matching part, which may be empty. Dropping the
    /// future loses nothing.
    pub async fn next(&mut self) -> Result<Vec<(Cursor, Event)>, FollowError> {
        let mut events = match self.backlog_end {
            Some(end) => self.read_backlog(end).await?,
            None => self.read_tail().await?,
        };
        events.retain(|(_, event)| event.matches(&self.patterns));
        Ok(events)
    }

    fn require_kept(&self) -> Result<(), FollowError> {
        let oldest = self.cluster.peek(|fleet| {
            Cursor::after(epoch(fleet), fleet.get(Sweep::ID).map_or(0, |sweep| sweep.horizon(&self.patterns)))
        });
        if self.cursor.epoch == oldest.epoch && self.cursor >= oldest {
            Ok(())
        } else {
            Err(FollowError::TooOld(oldest))
        }
    }

    async fn read_tail(&mut self) -> Result<Vec<(Cursor, Event)>, FollowError> {
        let (replica, Cursor { epoch, revision, event }) = (&self.cluster.0.replica, self.cursor);
        let tail = wait_on(&replica.advanced, || {
            let recent = &replica.state.read().recent;
            if self.cursor < Cursor::after(epoch, recent.floor) {
                return Some(None);
            }
            let start = recent.events.partition_point(|(place, _)| *place <= (revision, event));
            let tail: Vec<_> = recent.events.range(start..).take(MAX_TXN_OPS).cloned().collect();
            (!tail.is_empty()).then_some(Some(tail))
        });
        let Some(tail) = tail.await else { return self.list_backlog().await.map(|()| Vec::new()) };
        if let Some(&((revision, event), _)) = tail.last() {
            self.cursor = Cursor { epoch, revision, event };
        }
        Ok(tail.iter().filter_map(|((revision, _), bytes)| decode(epoch, *revision, bytes)).collect())
    }

    async fn list_backlog(&mut self) -> Result<(), FollowError> {
        let (scanned_at, mut keys) = self.cluster.scan_log(Event::PREFIX).await?;
        // A sweep moves the horizon before it deletes, so a gap in the scan shows here.
        self.cluster.catch_up().await?;
        self.require_kept()?;
        let Cursor { epoch, revision, event } = self.cursor;
        keys.retain(|(place, _)| *place > (revision, event));
        self.backlog_end = Some(match keys.get(BACKLOG_KEYS - 1) {
            Some(&((revision, event), _)) => Cursor { epoch, revision, event },
            None => Cursor::after(epoch, scanned_at),
        });
        self.backlog = keys.into_iter().take(BACKLOG_KEYS).collect();
        Ok(())
    }

    async fn read_backlog(&mut self, end: Cursor) -> Result<Vec<(Cursor, Event)>, FollowError> {
        let chunk: Vec<_> = self.backlog.iter().take(MAX_TXN_OPS).cloned().collect();
        let Some(&((revision, event), _)) = chunk.last() else {
            (self.cursor, self.backlog_end) = (end, None);
            return Ok(Vec::new());
        };
        let events = self.cluster.fetch(end.epoch, &chunk).await?;
        if events.len() < chunk.len() {
            self.cluster.catch_up().await?;
            self.require_kept()?;
        }
        self.backlog.drain(..chunk.len());
        self.cursor = Cursor { revision, event, ..end };
        Ok(events)
    }
}

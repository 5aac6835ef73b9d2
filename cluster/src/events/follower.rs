//! Following the log from a cursor.

use std::collections::VecDeque;
use std::sync::Arc;

use ironlease_model::{Cursor, Event, Logged, Sweep};
use tokio::sync::OwnedSemaphorePermit;

use super::{Place, epoch};
use crate::replica::{State, wait_on};
use crate::store::{MAX_TXN_OPS, Revision};
use crate::{Cluster, Error};

/// How many keys one follower remembers from a scan. One that is further behind scans again.
const BACKLOG_KEYS: usize = 10_000;
/// How many followers may remember that many at once. The others remember fewer.
pub const LONG_BACKLOGS: usize = 32;
const SHORT_BACKLOG_KEYS: usize = 500;

type Events = Vec<(Cursor, Arc<Logged>)>;

#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    /// Carries the oldest cursor after which nothing is missing.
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
    long_backlog: Option<OwnedSemaphorePermit>,
    /// The reader knows that events up to this revision may be missing.
    known_gap: Revision,
}

impl Cluster {
    /// The events of matching types after `cursor`, or from now on. Of those up to the revision `known_gap`,
    /// the reader takes what is left.
    pub async fn follow(
        &self,
        cursor: Option<Cursor>,
        patterns: Vec<String>,
        known_gap: Revision,
    ) -> Result<Follower, FollowError> {
        let now = self.read(|fleet| Cursor::after(epoch(fleet), fleet.revision)).await?;
        let follower = Follower {
            cluster: self.clone(),
            patterns,
            cursor: cursor.unwrap_or(now),
            backlog: VecDeque::new(),
            backlog_end: None,
            long_backlog: None,
            known_gap,
        };
        follower.require_kept()?;
        Ok(follower)
    }
}

impl Follower {
    /// Everything up to here has been returned or passed over.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Whether more is waiting than one call of [`next`](Self::next) returns.
    pub fn is_behind(&self) -> bool {
        let recent = &self.cluster.0.replica.state.read().recent;
        recent.following((self.cursor.revision, self.cursor.event)).len() >= MAX_TXN_OPS
            || self.backlog_end.is_some()
            || self.cursor < Cursor::after(self.cursor.epoch, recent.floor)
    }

    /// Waits until the log has grown, and returns the matching part, which may be empty. Dropping the
    /// future loses nothing.
    pub async fn next(&mut self) -> Result<Events, FollowError> {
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
        if self.cursor.epoch == oldest.epoch && (self.cursor >= oldest || oldest.revision <= self.known_gap) {
            Ok(())
        } else {
            Err(FollowError::TooOld(oldest))
        }
    }

    async fn read_tail(&mut self) -> Result<Events, FollowError> {
        let (replica, Cursor { epoch, revision, event }) = (&self.cluster.0.replica, self.cursor);
        let tail = wait_on(&replica.advanced, || {
            let State { fleet, recent, .. } = &*replica.state.read();
            if self.cursor < Cursor::after(epoch, recent.floor) || super::epoch(fleet) != epoch {
                return Some(None);
            }
            let tail = recent.following((revision, event)).take(MAX_TXN_OPS).cloned();
            let tail: Events =
                tail.map(|((revision, event), logged)| (Cursor { epoch, revision, event }, logged)).collect();
            (!tail.is_empty()).then_some(Some(tail))
        });
        let Some(tail) = tail.await else { return self.list_backlog().await.map(|()| Vec::new()) };
        self.cursor = tail.last().map_or(self.cursor, |(cursor, _)| *cursor);
        Ok(tail)
    }

    async fn list_backlog(&mut self) -> Result<(), FollowError> {
        let (scanned_at, mut keys) = self.cluster.scan_log(Event::PREFIX).await?;
        // A sweep moves the horizon before it deletes, so a gap in the scan shows here.
        self.cluster.catch_up().await?;
        self.require_kept()?;
        let Cursor { epoch, revision, event } = self.cursor;
        keys.retain(|(place, _)| *place > (revision, event));
        self.long_backlog = self.cluster.0.backlogs.clone().try_acquire_owned().ok();
        let most = if self.long_backlog.is_some() { BACKLOG_KEYS } else { SHORT_BACKLOG_KEYS };
        self.backlog_end = Some(match keys.get(most - 1) {
            Some(&((revision, event), _)) => Cursor { epoch, revision, event },
            None => Cursor::after(epoch, scanned_at),
        });
        self.backlog = keys.drain(..most.min(keys.len())).collect();
        Ok(())
    }

    async fn read_backlog(&mut self, end: Cursor) -> Result<Events, FollowError> {
        let chunk: Vec<_> = self.backlog.iter().take(MAX_TXN_OPS).cloned().collect();
        let Some(&((revision, event), _)) = chunk.last() else {
            (self.cursor, self.backlog_end, self.long_backlog) = (end, None, None);
            self.backlog.shrink_to_fit();
            return Ok(Vec::new());
        };
        let events = self.cluster.fetch(end.epoch, &chunk).await?;
        if events.len() < chunk.len() {
            self.cluster.catch_up().await?;
            self.require_kept()?;
        }
        self.backlog.drain(..chunk.len());
        self.cursor = Cursor { revision, event, ..end };
        Ok(events.into_iter().map(|(cursor, logged)| (cursor, Arc::new(logged))).collect())
    }
}

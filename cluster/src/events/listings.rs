//! The keys of the histories that are being paged through, so that each page need not list them again.
//!
//! A listing stays right for whatever is older than it: an event is never rewritten, and one that has
//! been swept is missed when it is fetched.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Place;
use crate::store::Revision;

/// About 16 MiB.
const MAX_KEYS: usize = 100_000;
const MAX_LISTINGS: usize = 16;

pub(super) struct Listing {
    pub prefix: String,
    pub revision: Revision,
    /// Oldest first.
    pub keys: Vec<(Place, String)>,
}

#[derive(Default)]
pub(crate) struct Listings(Mutex<VecDeque<Arc<Listing>>>);

impl Listings {
    /// One that has every key up to this revision.
    pub(super) fn find(&self, prefix: &str, revision: Revision) -> Option<Arc<Listing>> {
        self.0.lock().iter().find(|it| it.prefix == prefix && it.revision >= revision).cloned()
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(super) fn keep(&self, listing: Arc<Listing>) {
        let mut kept = self.0.lock();
        kept.retain(|other| other.prefix != listing.prefix);
        kept.push_back(listing);
        while kept.len() > MAX_LISTINGS || kept.iter().map(|it| it.keys.len()).sum::<usize>() > MAX_KEYS {
            kept.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_serves_only_its_own_past_and_the_oldest_makes_room() {
        let listings = Listings::default();
        let keep = |prefix: &str, keys| {
            let keys = vec![((1, ironlease_types::Id::new(uuid::Uuid::nil())), String::new()); keys];
            listings.keep(Arc::new(Listing { prefix: prefix.into(), revision: 7, keys }));
        };
        let has = |prefix, revision| listings.find(prefix, revision).is_some();
        keep("a", MAX_KEYS);
        assert_eq!([has("a", 7), has("a", 8), has("b", 7)], [true, false, false]);
        keep("b", 1);
        assert_eq!([has("a", 7), has("b", 7)], [false, true]);
    }
}

//! The connections of one port: which get a place, and which are too slow to keep theirs.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{AbortHandle, AbortRegistration};
use ironlease_api::access::Pace;
use parking_lot::Mutex;
use tokio::time::Instant;

/// How long a stalled connection keeps a place or memory that another waits for.
const GRACE: Duration = Duration::from_secs(1);
/// Readers that have stalled for this long each hold a piece of a file or of the event log.
const LONG_STALL: Duration = Duration::from_secs(10);
const MAX_STALLED: usize = 1024;
const MAX_STALLED_PER_ADDRESS: usize = 128;
const REVIEW_PERIOD: Duration = Duration::from_millis(250);

pub struct Connections {
    most: usize,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    by_address: BTreeMap<IpAddr, BTreeMap<u64, (Arc<Pace>, AbortHandle)>>,
    count: usize,
    last_id: u64,
}

/// A connection's place, until it is dropped.
pub struct Place {
    connections: Arc<Connections>,
    address: IpAddr,
    id: u64,
}

pub enum Full {
    Port,
    /// An eighth of the places is kept from any one address.
    Address,
}

impl Open {
    fn close(&mut self, address: IpAddr, id: u64) {
        let Some(own) = self.by_address.get_mut(&address) else { return };
        if let Some((_, connection)) = own.remove(&id) {
            connection.abort();
            self.count -= 1;
        }
        if own.is_empty() {
            self.by_address.remove(&address);
        }
    }

    fn longest_stalled(&self, only_of: Option<IpAddr>) -> Option<(IpAddr, u64)> {
        let now = Instant::now();
        let addresses =
            self.by_address.iter().filter(|(address, _)| only_of.is_none_or(|only| only == **address));
        let stalls = addresses.flat_map(|(&address, own)| {
            own.iter().filter_map(move |(&id, (pace, _))| Some((pace.stall(now)?.time, address, id)))
        });
        stalls.max().filter(|(time, ..)| *time >= GRACE).map(|(_, address, id)| (address, id))
    }
}

impl Connections {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, open: Mutex::default() })
    }

    /// Gives a new connection a place: a free one, or that of the one which has been idle or stalled the longest.
    pub fn admit(
        self: &Arc<Self>,
        address: IpAddr,
        pace: Arc<Pace>,
    ) -> Result<(Place, AbortRegistration), Full> {
        let mut open = self.open.lock();
        let has_share = open.by_address.get(&address).map_or(0, BTreeMap::len) >= self.most - self.most / 8;
        if has_share || open.count >= self.most {
            let slowest = open.longest_stalled(has_share.then_some(address));
            let (address, id) = slowest.ok_or(if has_share { Full::Address } else { Full::Port })?;
            open.close(address, id);
        }
        let (id, (handle, registration)) = (open.last_id + 1, AbortHandle::new_pair());
        open.by_address.entry(address).or_default().insert(id, (pace, handle));
        (open.count, open.last_id) = (open.count + 1, id);
        Ok((Place { connections: self.clone(), address, id }, registration))
    }

    /// Closes, for ever, the stalled connections whose memory is needed.
    pub async fn review(self: Arc<Self>) {
        loop {
            tokio::time::sleep(REVIEW_PERIOD).await;
            for address in self.close_stalled() {
                tracing::debug!(%address, "closed a stalled connection, whose memory was needed");
            }
        }
    }

    fn close_stalled(&self) -> Vec<IpAddr> {
        let (mut open, now) = (self.open.lock(), Instant::now());
        let (mut closing, mut kept) = (Vec::new(), 0);
        for (&address, own) in &open.by_address {
            let most = MAX_STALLED.min(kept + MAX_STALLED_PER_ADDRESS);
            for (id, stall) in own.iter().filter_map(|(&id, (pace, _))| Some((id, pace.stall(now)?))) {
                let is_long = stall.is_blocked && stall.time >= LONG_STALL;
                if (stall.is_in_the_way && stall.time >= GRACE) || (is_long && kept == most) {
                    closing.push((address, id));
                } else {
                    kept += usize::from(is_long);
                }
            }
        }
        closing.iter().for_each(|&(address, id)| open.close(address, id));
        closing.into_iter().map(|(address, _)| address).collect()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.connections.open.lock().close(self.address, self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_so_many_readers_may_stall_and_one_that_reads_on_stays() {
        let (connections, address) = (Connections::new(1000), IpAddr::from([127, 0, 0, 1]));
        let blocked = |_| {
            let pace = Arc::new(Pace::default());
            pace.set_blocked(true);
            (connections.admit(address, pace.clone()).ok().unwrap(), pace)
        };
        let readers: Vec<_> = (0..MAX_STALLED_PER_ADDRESS + 3).map(blocked).collect();
        assert_eq!(connections.close_stalled().len(), 0);
        tokio::time::advance(LONG_STALL).await;
        readers[0].1.count_moved(1 << 20);
        readers[1].1.count_moved(1);
        assert_eq!(connections.close_stalled().len(), 2);
    }
}

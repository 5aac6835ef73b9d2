//! What requests compete for. No client can hold more than its share, so some is always left for others.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use strum::{EnumCount, VariantArray};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A login, or else an address.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Client {
    User(String),
    Address(IpAddr),
}

#[derive(Clone, Copy, EnumCount, VariantArray)]
pub(super) enum Resource {
    /// Requests that are being worked on.
    Turns,
    /// Requests in progress that make a list.
    Lists,
    /// Bytes that large bodies take once they are parsed.
    Parsed,
    /// Bytes of large bodies and answers on their way.
    Buffers,
    /// Event streams.
    Streams,
}

#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub total: u32,
    pub share: u32,
}

type Each<T> = [T; Resource::COUNT];

pub(super) struct Pool {
    limits: Each<Limit>,
    free: Each<Arc<Semaphore>>,
    /// The accounts of the clients that hold or await something.
    accounts: Mutex<BTreeMap<Client, Weak<Account>>>,
}

/// What one client has left.
pub(super) struct Account {
    pool: Arc<Pool>,
    client: Client,
    free: Each<Arc<Semaphore>>,
}

/// Some of a resource, until it is dropped.
pub(crate) struct Permit {
    /// The pool's, and the client's own.
    _held: [OwnedSemaphorePermit; 2],
    account: Arc<Account>,
    resource: usize,
}

impl Pool {
    pub fn new(limit: impl Fn(Resource) -> Limit) -> Arc<Self> {
        let limits: Each<_> = std::array::from_fn(|index| limit(Resource::VARIANTS[index]));
        let free = limits.map(|limit| Arc::new(Semaphore::new(limit.total as usize)));
        Arc::new(Self { limits, free, accounts: Mutex::default() })
    }

    pub fn account(self: &Arc<Self>, client: Client) -> Arc<Account> {
        let mut accounts = self.accounts.lock();
        accounts.get(&client).and_then(Weak::upgrade).unwrap_or_else(|| {
            let free = self.limits.map(|limit| Arc::new(Semaphore::new(limit.share as usize)));
            let account = Arc::new(Account { pool: self.clone(), client: client.clone(), free });
            accounts.insert(client, Arc::downgrade(&account));
            account
        })
    }
}

impl Account {
    /// More than a share counts as all of it. The client's own requests queue first among themselves, so
    /// that they are never many in the queue of all.
    pub async fn take(self: &Arc<Self>, resource: Resource, amount: usize) -> Option<Permit> {
        let (resource, amount) = self.clamp(resource, amount);
        let own = self.free[resource].clone().acquire_many_owned(amount).await.ok()?;
        let pooled = self.pool.free[resource].clone().acquire_many_owned(amount).await.ok()?;
        Some(Permit { account: self.clone(), resource, _held: [pooled, own] })
    }

    pub fn try_take(self: &Arc<Self>, resource: Resource, amount: usize) -> Option<Permit> {
        let (resource, amount) = self.clamp(resource, amount);
        let own = self.free[resource].clone().try_acquire_many_owned(amount).ok()?;
        let pooled = self.pool.free[resource].clone().try_acquire_many_owned(amount).ok()?;
        Some(Permit { account: self.clone(), resource, _held: [pooled, own] })
    }

    fn clamp(&self, resource: Resource, amount: usize) -> (usize, u32) {
        (resource as usize, amount.min(self.pool.limits[resource as usize].share as usize) as u32)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let mut accounts = self.pool.accounts.lock();
        // The client may have a new one already.
        if accounts.get(&self.client).is_some_and(|account| account.strong_count() == 0) {
            accounts.remove(&self.client);
        }
    }
}

impl Permit {
    pub(super) fn account(&self) -> &Arc<Account> {
        &self.account
    }

    /// How much of its resource all clients hold.
    pub fn total_held(&self) -> usize {
        let pool = &self.account.pool;
        pool.limits[self.resource].total as usize - pool.free[self.resource].available_permits()
    }

    /// Whether a request waits for it. A semaphore sets all that it has aside for its first waiter.
    pub(super) fn is_wanted(&self) -> bool {
        [&self.account.free, &self.account.pool.free]
            .iter()
            .any(|free| free[self.resource].available_permits() == 0)
    }
}

//! Seeded random histories, compared step by step with a map.

use std::collections::BTreeMap;

use ironlease_cluster::store::{
    BatchOutcome, Change, Changes, Entry, Guard, LeaseId, Revision, Store, StoreError, Txn, Values, Write,
};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use crate::support::{LONG_TTL, next};

const SEEDS: u64 = 4;
const STEPS: usize = 100;
const KEYS: usize = 12;

#[derive(Default)]
struct Model {
    entries: BTreeMap<String, Entry>,
    live_leases: Vec<LeaseId>,
    history: Vec<Changes>,
}

impl Model {
    fn revision(&self) -> Revision {
        self.history.len() as Revision + 1
    }

    fn holds(&self, guard: &Guard) -> bool {
        self.entries.get(&guard.key).map_or(0, |entry| entry.modified) == guard.at
    }

    fn commit(&mut self, batch: &[Txn]) -> Result<BatchOutcome, StoreError> {
        let holds = |txn: &Txn| txn.guards.iter().all(|guard| self.holds(guard));
        let applied = batch.iter().map(holds).collect();
        let writes: Vec<_> =
            batch.iter().filter(|txn| holds(txn)).flat_map(|txn| txn.writes.clone()).collect();
        let is_dead = |lease| !self.live_leases.contains(lease);
        if writes.iter().any(|write| matches!(write, Write::Put { lease: Some(lease), .. } if is_dead(lease)))
        {
            return Err(StoreError::LeaseGone);
        }
        self.apply(writes);
        Ok(BatchOutcome { revision: self.revision(), applied })
    }

    fn revoke(&mut self, lease: LeaseId) {
        self.live_leases.retain(|live| *live != lease);
        let held = self.entries.values().filter(|entry| entry.lease == Some(lease));
        self.apply(held.map(|entry| Write::Delete { key: entry.key.clone() }).collect());
    }

    fn apply(&mut self, writes: Vec<Write>) {
        let revision = self.revision() + 1;
        let apply = |write| match write {
            Write::Put { key, value, lease } => {
                let created = self.entries.get(&key).map_or(revision, |entry| entry.created);
                let entry = Entry { key: key.clone(), value, created, modified: revision, lease };
                self.entries.insert(key, entry.clone());
                Some(Change::Put(entry))
            }
            Write::Delete { key } => self.entries.remove(&key).map(|_| Change::Delete { key }),
        };
        let changes: Vec<_> = writes.into_iter().filter_map(apply).collect();
        if !changes.is_empty() {
            self.history.push(Changes { revision, changes });
        }
    }
}

fn random_txn(rng: &mut StdRng, model: &Model, keys: &[String], leases: &[LeaseId]) -> Txn {
    let mut txn = Txn::default();
    for key in keys.iter().cloned() {
        let known = model.entries.get(&key).map_or([0, 0, 1], |entry| [0, entry.created, entry.modified]);
        let at = *known.choose(rng).unwrap();
        if rng.random_ratio(1, 3) {
            txn.guards.push(Guard { key: key.clone(), at });
        }
        let value = rng.random::<u32>().to_string().into();
        match rng.random_range(0..5) {
            0 => txn.writes.push(Write::Delete { key }),
            1 => txn.writes.push(Write::Put { key, value, lease: leases.choose(rng).copied() }),
            2 => txn.writes.push(Write::Put { key, value, lease: None }),
            _ => {}
        }
    }
    txn
}

pub async fn random_histories_match_the_model(store: &dyn Store) {
    let mut model = Model::default();
    let mut watch = store.watch(1);
    let mut keys: Vec<_> = (0..KEYS).map(|n| format!("k{n}")).collect();
    for seed in 0..SEEDS {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (mut leases, watched) = (Vec::new(), model.history.len());
        for step in 0..STEPS {
            match (rng.random_range(0..20), leases.choose(rng).copied()) {
                (0 | 1, _) => {
                    let lease = store.grant_lease(LONG_TTL).await.unwrap();
                    leases.push(lease);
                    model.live_leases.push(lease);
                }
                (2, Some(lease)) => {
                    store.revoke_lease(lease).await.unwrap();
                    model.revoke(lease);
                }
                _ => {
                    keys.shuffle(rng);
                    let shares = keys.chunks(rng.random_range(1..4)).take(rng.random_range(1..5));
                    let batch: Vec<_> = shares.map(|keys| random_txn(rng, &model, keys, &leases)).collect();
                    assert_eq!(store.commit(&batch).await, model.commit(&batch), "seed {seed}, step {step}");
                }
            }
            let expected = (model.revision(), model.entries.values().cloned().collect());
            assert_eq!(store.scan("", Values::Include).await, Ok(expected), "seed {seed}, step {step}");
        }
        for expected in &model.history[watched..] {
            assert_eq!(next(&mut watch).await.as_ref(), Ok(expected), "seed {seed}");
        }
    }
}

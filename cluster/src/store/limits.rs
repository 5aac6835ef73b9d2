//! The checks that both stores make, so that what works on one works on the other.

use std::collections::BTreeMap;

use super::{Guard, MAX_BATCH_BYTES, MAX_BATCH_TXNS, MAX_TXN_OPS, Select, StoreError, Txn};

pub fn check_selections(selections: &[Select]) -> Result<(), StoreError> {
    at_most(MAX_TXN_OPS, selections.len(), "selections in one read")
}

pub fn check_batch(batch: &[Txn]) -> Result<(), StoreError> {
    at_most(MAX_BATCH_TXNS, batch.len(), "transactions in one batch")?;
    let mut bytes = 0;
    let mut writers = BTreeMap::new();
    for (index, txn) in batch.iter().enumerate() {
        at_most(MAX_TXN_OPS, txn.guards.len(), "guards in one transaction")?;
        at_most(MAX_TXN_OPS, txn.writes.len(), "writes in one transaction")?;
        for write in &txn.writes {
            let key = write.key();
            bytes += write.bytes();
            if writers.insert(key, index).is_some() {
                return Err(StoreError::Rejected(format!(
                    "one batch writes the key {key:?} twice: write it once, or use two batches"
                )));
            }
        }
    }
    for (index, txn) in batch.iter().enumerate() {
        for Guard { key, .. } in &txn.guards {
            bytes += key.len();
            if writers.get(key.as_str()).is_some_and(|&writer| writer != index) {
                return Err(StoreError::Rejected(format!(
                    "one transaction writes the key {key:?} that another guards: use two batches"
                )));
            }
        }
    }
    at_most(MAX_BATCH_BYTES, bytes, "bytes of keys and values in one batch")
}

fn at_most(limit: usize, found: usize, what: &str) -> Result<(), StoreError> {
    if found > limit {
        return Err(StoreError::Rejected(format!(
            "the store takes at most {limit} {what}, not {found}: send less at a time"
        )));
    }
    Ok(())
}

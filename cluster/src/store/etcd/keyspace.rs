//! Translates between the store's relative keys and etcd's requests and replies.

use etcd_client::proto::{PbKeyValue, PbRangeResponse};
use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, TxnOp};

use crate::store::{Entry, Guard, LeaseId, Select, StoreError, Txn, Values, Write};

/// Every key of a batch carries the prefix, and the batch must still fit in one request.
const MAX_PREFIX_BYTES: usize = 128;
/// etcd reads lease 0 as no lease at all. It never grants this one either, and does refuse it.
const NEVER_GRANTED: i64 = -1;

pub(super) struct Keyspace {
    /// Ends in a slash, which keeps `/a` apart from `/ab`.
    root: String,
}

impl Keyspace {
    pub fn new(prefix: &str) -> Result<Self, StoreError> {
        let prefix = prefix.trim_end_matches('/');
        if prefix.is_empty() || prefix.len() > MAX_PREFIX_BYTES {
            return Err(StoreError::Rejected(format!(
                "etcd's key prefix must be a name of 1 to {MAX_PREFIX_BYTES} bytes, such as /ironlease"
            )));
        }
        Ok(Self { root: format!("{prefix}/") })
    }

    pub fn absolute(&self, key: &str) -> String {
        format!("{}{key}", self.root)
    }

    /// The first key that is past all those with this prefix.
    pub fn end_of(&self, prefix: &str) -> Vec<u8> {
        let mut end = self.absolute(prefix).into_bytes();
        if let Some(last) = end.last_mut() {
            // UTF-8 has no byte 0xff.
            *last += 1;
        }
        end
    }

    pub fn range(&self, select: &Select, values: Values) -> (String, GetOptions) {
        match select {
            Select::Key(key) => (self.absolute(key), get_options(values)),
            Select::Prefix(prefix) => {
                (self.absolute(prefix), get_options(values).with_range(self.end_of(prefix)))
            }
        }
    }

    pub fn operation(&self, txn: &Txn) -> TxnOp {
        // Some versions of etcd apply their quota and permissions only to writes that are not nested.
        if let ([], [write]) = (txn.guards.as_slice(), txn.writes.as_slice()) {
            return self.write(write);
        }
        let compare =
            |Guard { key, at }: &Guard| Compare::mod_revision(self.absolute(key), CompareOp::Equal, *at);
        let guards: Vec<_> = txn.guards.iter().map(compare).collect();
        let writes: Vec<_> = txn.writes.iter().map(|write| self.write(write)).collect();
        TxnOp::txn(etcd_client::Txn::new().when(guards).and_then(writes))
    }

    fn write(&self, write: &Write) -> TxnOp {
        match write {
            Write::Put { key, value, lease } => {
                let options = lease.map(|LeaseId(id)| {
                    PutOptions::new().with_lease(if id == 0 { NEVER_GRANTED } else { id })
                });
                TxnOp::put(self.absolute(key), value.to_vec(), options)
            }
            Write::Delete { key } => TxnOp::delete(self.absolute(key), None),
        }
    }

    /// `None` for a key that is not text, which no conductor can have written.
    pub fn entry(&self, pair: PbKeyValue) -> Option<Entry> {
        Some(Entry {
            key: str::from_utf8(&pair.key).ok()?.strip_prefix(&self.root)?.to_owned(),
            value: pair.value.into(),
            created: pair.create_revision,
            modified: pair.mod_revision,
            lease: (pair.lease != 0).then_some(LeaseId(pair.lease)),
        })
    }

    pub fn entries(&self, range: PbRangeResponse) -> Vec<Entry> {
        range.kvs.into_iter().filter_map(|pair| self.entry(pair)).collect()
    }
}

pub(super) fn get_options(values: Values) -> GetOptions {
    match values {
        Values::Include => GetOptions::new(),
        Values::Omit => GetOptions::new().with_keys_only(),
    }
}

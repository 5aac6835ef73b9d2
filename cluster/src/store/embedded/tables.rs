//! How keys, revisions and lease attachments are laid out in redb.

use std::ops::RangeInclusive;

use bytes::Bytes;
use redb::{
    Builder, Database, Error, ReadOnlyTable, ReadableDatabase, ReadableTable, Table, TableDefinition,
    TableError, WriteTransaction,
};

use crate::store::{Change, Entry, Guard, LeaseId, Revision, Select, Snapshot, Values, Write};

pub(super) const LAYOUT_VERSION: i64 = 1;
/// The kernel caches the file too, so a miss here costs only a system call.
const CACHE_BYTES: usize = 512 << 10;

/// Created, modified, lease, value.
type Row<'a> = (Revision, Revision, Option<i64>, &'a [u8]);

const ENTRIES: TableDefinition<&str, Row> = TableDefinition::new("entries");
const LEASED_KEYS: TableDefinition<(i64, &str), ()> = TableDefinition::new("leased_keys");
/// Its name and types must never change: they are how any version recognises the file.
const META: TableDefinition<&str, i64> = TableDefinition::new("ironlease");
const LAYOUT: &str = "layout";
const REVISION: &str = "revision";
const TIMES_OPENED: &str = "times_opened";

pub(super) fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

/// `None` for some other program's database.
pub(super) fn layout_of(database: &impl ReadableDatabase) -> Result<Option<i64>, Error> {
    match database.begin_read()?.open_table(META) {
        Ok(meta) => Ok(meta.get(LAYOUT)?.map(|version| version.value())),
        Err(TableError::Storage(error)) => Err(error.into()),
        Err(_) => Ok(None),
    }
}

pub(super) fn stamp_layout(transaction: &WriteTransaction) -> Result<(), Error> {
    transaction.open_table(META)?.insert(LAYOUT, LAYOUT_VERSION)?;
    Ok(())
}

pub(super) fn count_opening(transaction: &WriteTransaction) -> Result<i64, Error> {
    let mut meta = transaction.open_table(META)?;
    let times_opened = meta.get(TIMES_OPENED)?.map_or(0, |count| count.value()) + 1;
    meta.insert(TIMES_OPENED, times_opened)?;
    Ok(times_opened)
}

fn revision_in(meta: &impl ReadableTable<&'static str, i64>) -> Result<Revision, Error> {
    Ok(meta.get(REVISION)?.map_or(1, |revision| revision.value()))
}

fn entry(key: &str, (created, modified, lease, value): Row, values: Values) -> Entry {
    let value = match values {
        Values::Include => Bytes::copy_from_slice(value),
        Values::Omit => Bytes::new(),
    };
    Entry { key: key.to_owned(), value, created, modified, lease: lease.map(LeaseId) }
}

/// The store as it was at one revision.
pub(super) struct View {
    pub revision: Revision,
    entries: ReadOnlyTable<&'static str, Row<'static>>,
}

impl View {
    pub fn of(database: &Database) -> Result<Self, Error> {
        let transaction = database.begin_read()?;
        let revision = revision_in(&transaction.open_table(META)?)?;
        Ok(Self { revision, entries: transaction.open_table(ENTRIES)? })
    }

    pub fn read(&self, selections: &[Select], values: Values) -> Result<Snapshot, Error> {
        let entries = selections.iter().map(|select| self.select(select, values));
        Ok(Snapshot { revision: self.revision, entries: entries.collect::<Result<_, _>>()? })
    }

    pub fn satisfies(&self, guards: &[Guard]) -> Result<bool, Error> {
        for Guard { key, at } in guards {
            if self.entries.get(key.as_str())?.map_or(0, |row| row.value().1) != *at {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn select(&self, select: &Select, values: Values) -> Result<Vec<Entry>, Error> {
        let mut found = Vec::new();
        match select {
            Select::Key(key) => {
                found.extend(self.entries.get(key.as_str())?.map(|row| entry(key, row.value(), values)));
            }
            Select::Prefix(prefix) => {
                for pair in self.entries.range(prefix.as_str()..)? {
                    let (key, row) = pair?;
                    if !key.value().starts_with(prefix) {
                        break;
                    }
                    found.push(entry(key.value(), row.value(), values));
                }
            }
        }
        Ok(found)
    }
}

/// The next revision, while it is being written.
pub(super) struct Draft<'t> {
    revision: Revision,
    changes: Vec<Change>,
    entries: Table<'t, &'static str, Row<'static>>,
    leased_keys: Table<'t, (i64, &'static str), ()>,
    meta: Table<'t, &'static str, i64>,
}

impl<'t> Draft<'t> {
    pub fn begin(transaction: &'t WriteTransaction) -> Result<Self, Error> {
        let meta = transaction.open_table(META)?;
        Ok(Self {
            revision: revision_in(&meta)? + 1,
            changes: Vec::new(),
            entries: transaction.open_table(ENTRIES)?,
            leased_keys: transaction.open_table(LEASED_KEYS)?,
            meta,
        })
    }

    pub fn write(&mut self, write: &Write) -> Result<(), Error> {
        match write {
            Write::Put { key, value, lease } => self.put(key, value, lease.map(|lease| lease.0)),
            Write::Delete { key } => self.delete(key),
        }
    }

    pub fn delete_keys_of(&mut self, leases: RangeInclusive<i64>) -> Result<(), Error> {
        let mut keys = Vec::new();
        for pair in self.leased_keys.range((*leases.start(), "")..)? {
            let (attachment, _) = pair?;
            let (lease, key) = attachment.value();
            if !leases.contains(&lease) {
                break;
            }
            keys.push(key.to_owned());
        }
        keys.iter().try_for_each(|key| self.delete(key))
    }

    /// A draft that changed nothing does not use up its revision.
    pub fn finish(mut self) -> Result<Vec<Change>, Error> {
        if !self.changes.is_empty() {
            self.meta.insert(REVISION, self.revision)?;
        }
        Ok(self.changes)
    }

    fn put(&mut self, key: &str, value: &[u8], lease: Option<i64>) -> Result<(), Error> {
        let (created, old_lease) = self.entries.get(key)?.map_or((self.revision, None), |row| {
            let (created, _, lease, _) = row.value();
            (created, lease)
        });
        if let Some(old_lease) = old_lease {
            self.leased_keys.remove((old_lease, key))?;
        }
        if let Some(lease) = lease {
            self.leased_keys.insert((lease, key), ())?;
        }
        let row = (created, self.revision, lease, value);
        self.entries.insert(key, row)?;
        self.changes.push(Change::Put(entry(key, row, Values::Include)));
        Ok(())
    }

    fn delete(&mut self, key: &str) -> Result<(), Error> {
        let Some(row) = self.entries.remove(key)? else { return Ok(()) };
        if let (_, _, Some(lease), _) = row.value() {
            self.leased_keys.remove((lease, key))?;
        }
        self.changes.push(Change::Delete { key: key.to_owned() });
        Ok(())
    }
}

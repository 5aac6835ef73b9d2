//! One table for each kind of record, and the changes that the watch applies to them.

use std::sync::Arc;

use ironlease_types::Id;

use super::{Fleet, Table};
use crate::records::{self, DecodeError, Key, Kind, Record, Revision, Stored, Subject, decode, with_kinds};

macro_rules! define_tables {
    ($($record:ident $table:ident $noun:literal $(= Plain<$settings:ident>)? $(=> $id:expr)?,)*) => {
        #[derive(Default)]
        pub(super) struct Tables {
            $($table: Table<records::$record>,)*
        }

        impl Tables {
            pub fn of<T: Record>(&self) -> &Table<T> {
                let table: &dyn std::any::Any = match T::KIND {
                    $(Kind::$record => &self.$table,)*
                };
                table.downcast_ref().expect("each kind has one type")
            }

            pub fn of_mut<T: Record>(&mut self) -> &mut Table<T> {
                let table: &mut dyn std::any::Any = match T::KIND {
                    $(Kind::$record => &mut self.$table,)*
                };
                table.downcast_mut().expect("each kind has one type")
            }
        }

        enum AnyRow {
            $($record(Id<records::$record>, Option<Stored<records::$record>>),)*
        }

        impl Row {
            pub fn decode(key: Key, bytes: &[u8], created: Revision, modified: Revision) -> Result<Self, DecodeError> {
                Ok(Self(match key.kind {
                    $(Kind::$record => {
                        let (record, context) = decode(bytes)?;
                        let stored = Stored { record: Arc::new(record), created, modified, context };
                        AnyRow::$record(Id::new(key.uuid), Some(stored))
                    })*
                }))
            }

            pub fn deleted(key: Key) -> Self {
                Self(match key.kind {
                    $(Kind::$record => AnyRow::$record(Id::new(key.uuid), None),)*
                })
            }
        }

        impl Fleet {
            pub(super) fn created(&self, key: Key) -> Option<Revision> {
                match key.kind {
                    $(Kind::$record => Some(self.tables.$table.stored(Id::new(key.uuid))?.created),)*
                }
            }

            /// Returns the subjects that the old or the new version names as concerned.
            pub fn apply(&mut self, row: Row) -> Vec<Subject> {
                match row.0 {
                    $(AnyRow::$record(id, stored) => self.set(id, stored),)*
                }
            }
        }
    };
}

with_kinds!(define_tables);

/// A new version of one record, or its deletion, ready to be applied to a [`Fleet`].
pub struct Row(AnyRow);

//! Records and pure decisions. No I/O, no clock, no async.
//!
//! Each layer uses only those before it: `records`, `cache`, `transaction`, `decisions`. A decision reads a
//! [`Fleet`] and writes into a [`Draft`], which becomes one store transaction that holds only if nothing that
//! the decision read has changed since.

mod cache;
mod decisions;
mod records;
mod transaction;

pub use self::cache::*;
pub use self::decisions::*;
pub use self::records::*;
pub use self::transaction::*;

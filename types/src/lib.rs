//! The plain types that every other crate shares. It depends on none of them.

pub mod agent;
mod backoff;
mod boot_check;
mod checksum;
mod config_drive;
pub mod device_hints;
mod driver_step;
pub mod fabric;
pub mod fleet;
pub mod hardware;
mod hint;
mod id;
mod image_check;
mod image_url;
pub mod json;
mod logs;
pub mod names;
mod object;
pub mod ordered;
mod policy;
mod refusal;
pub mod secret;
mod state;
mod verdict;

pub use jiff::Timestamp;

pub use self::backoff::*;
pub use self::boot_check::*;
pub use self::checksum::*;
pub use self::config_drive::*;
pub use self::driver_step::*;
pub use self::hint::*;
pub use self::id::*;
pub use self::image_check::*;
pub use self::image_url::*;
pub use self::logs::*;
pub use self::object::*;
pub use self::policy::*;
pub use self::refusal::*;
pub use self::secret::{Guarded, MASK, Sealed};
pub use self::state::*;
pub use self::verdict::*;

/// Fields of a stored record that a later release wrote. They are written back unchanged.
pub type Unknown = std::collections::BTreeMap<String, serde_json::Value>;

/// `start + span`, or the end of time.
pub fn after(start: Timestamp, span: std::time::Duration) -> Timestamp {
    start.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// A field that most records leave alone is not stored.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Whether a record says that something happened well after `now`. A clock was wrong then or is wrong
/// now, so a timer set at that time counts as due: otherwise it would run for as long as the error.
pub fn is_from_the_future(time: Timestamp, now: Timestamp) -> bool {
    time > after(now, std::time::Duration::from_secs(30))
}

//! Records that hold nothing but what users set.

mod chassis;
mod port;
mod steps;
mod volume;

use ironlease_types::{Id, Timestamp, Unknown};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::chassis::*;
pub use self::port::*;
pub use self::steps::*;
pub use self::volume::*;
use super::{Node, OfPlainKind, Record, Summary, Tag};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plain<S> {
    pub id: Id<Plain<S>>,
    pub created_at: Timestamp,
    pub updated_at: Option<Timestamp>,
    pub settings: S,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

/// What users set of a [`Plain`] record, and how the cache indexes it.
pub trait Fields: OfPlainKind + Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    fn summary(&self, uuid: Uuid) -> Summary<'_>;

    fn name(&self) -> Option<&str> {
        None
    }

    fn unique_values(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    fn tags(&self) -> Vec<Tag> {
        Vec::new()
    }

    /// The node that it hangs on.
    fn node(&self) -> Option<Id<Node>> {
        None
    }
}

impl<S: Fields> Record for Plain<S> {
    fn name(&self) -> Option<&str> {
        self.settings.name()
    }

    fn unique_values(&self) -> Vec<(&'static str, String)> {
        self.settings.unique_values()
    }

    fn tags(&self) -> Vec<Tag> {
        self.settings.tags()
    }

    fn summary(&self) -> Option<Summary<'_>> {
        Some(self.settings.summary(self.id.uuid()))
    }
}

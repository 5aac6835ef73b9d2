//! The records behind the objects in the image store.

use ironlease_types::{Id, Timestamp, Unknown};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Image, Kind, Record, Snapshot, Subject, Tag, Trouble};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Upload {
    pub id: Id<Upload>,
    pub image: Id<Image>,
    pub snapshot: Id<Snapshot>,
    pub state: UploadState,
    /// Set while the image store refuses to delete the object.
    pub trouble: Option<Trouble>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Upload {
    fn tags(&self) -> Vec<Tag> {
        let is_pending = !matches!(self.state, UploadState::Open | UploadState::Stored);
        [Tag::UploadOf(self.snapshot)]
            .into_iter()
            .chain(is_pending.then_some(Tag::Pending(Kind::Upload)))
            .collect()
    }

    fn concerns(&self) -> Vec<Subject> {
        vec![Subject::Snapshot(self.snapshot)]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UploadState {
    /// Bytes may be on their way.
    #[default]
    Open,
    Stored,
    /// Its snapshot is being deleted. It goes when no instance runs its image.
    Released,
    Doomed {
        /// The uploader never reported, so it may yet finish.
        unsettled: bool,
    },
    Tombstone {
        sweeps: usize,
        next_sweep: Timestamp,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoreMark {
    /// Of the object.
    pub name: String,
    pub generation: u64,
    /// As the conductor that made the mark was configured.
    pub(crate) location: String,
    /// The cluster's epoch at the time.
    pub(crate) epoch: u32,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for StoreMark {}

impl StoreMark {
    pub const ID: Id<Self> = Id::new(Uuid::nil());
}

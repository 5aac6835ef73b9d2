//! Deletes the objects that uploads have put into the image store.
//!
//! Invariant: an object is written only under the name of an upload that is already recorded, and
//! that record goes only after the object has. Each attempt has a name of its own, so a fenced
//! uploader that finishes late can spoil nothing; it leaves an object that a tombstone still names.

pub mod mark;

use std::time::Duration;

use ironlease_types::{Evidence, Id, Timestamp, after};

use crate::cache::Fleet;
use crate::decisions::reconcile::{Ended, Next, Reconciled};
use crate::records::{Identity, Image, Snapshot, Subject, Tag, Trouble, Upload, UploadState};
use crate::transaction::Draft;

/// How long after its deletion an unsettled upload's object is deleted again, each time.
const SWEEPS: [Duration; 3] = [Duration::from_secs(30), Duration::from_mins(10), Duration::from_hours(24)];

impl Fleet {
    /// All of this cluster's objects are in one folder, so clusters can share an image store.
    pub fn object_folder(&self) -> String {
        format!("{}/", self.cluster_id())
    }

    pub fn cluster_id(&self) -> uuid::Uuid {
        self.get(Identity::ID).map_or(Identity::ID, |identity| identity.cluster).uuid()
    }

    pub fn object_name(&self, upload: Id<Upload>) -> String {
        format!("{}{upload}.img", self.object_folder())
    }
}

impl Upload {
    pub(crate) fn open(draft: &mut Draft, image: Id<Image>, snapshot: Id<Snapshot>) -> Id<Self> {
        let id = draft.new_id();
        draft.put(Self { id, image, snapshot, ..Self::default() });
        id
    }

    pub(crate) fn set_state(draft: &mut Draft, id: Id<Self>, state: UploadState) {
        if let Some(upload) = draft.get(id) {
            draft.put(Self { state, ..upload });
        }
    }

    pub(crate) fn is_in_use(&self, fleet: &Fleet) -> bool {
        fleet.count(&Tag::Runs(self.image)) > 0
    }

    /// Whether the deletion of its snapshot has to wait for it.
    pub(crate) fn holds_up_deletion(&self, fleet: &Fleet) -> bool {
        match self.state {
            UploadState::Tombstone { .. } => false,
            UploadState::Released => !self.is_in_use(fleet),
            _ => true,
        }
    }
}

/// Its effect is the deletion of the object with this name.
impl Reconciled for Upload {
    type Effect = String;
    type Outcome = ();
    const SUBJECT: fn(Id<Self>) -> Subject = Subject::Upload;

    fn next(&self, fleet: &Fleet, now: Timestamp) -> Next<String> {
        let due = match self.state {
            UploadState::Open | UploadState::Stored => return Next::Idle,
            UploadState::Released if self.is_in_use(fleet) => return Next::Wait,
            UploadState::Released | UploadState::Doomed { .. } => None,
            UploadState::Tombstone { next_sweep, .. } => Some(next_sweep),
        };
        match self.trouble.as_ref().map_or(due, |trouble| trouble.next_try(now)) {
            Some(time) if time > now => Next::At(time),
            _ if matches!(self.state, UploadState::Released) => Next::Decide,
            _ => Next::perform(self.id.uuid(), 1, "delete_object", fleet.object_name(self.id)),
        }
    }

    fn step(self, draft: &mut Draft, ended: Option<Ended<Self>>) {
        let swept = |sweeps: usize| {
            let next_sweep = after(draft.now, *SWEEPS.get(sweeps)?);
            Some(UploadState::Tombstone { sweeps, next_sweep })
        };
        let state = match (self.state, ended) {
            (UploadState::Released, _) => {
                draft.delete(self.image);
                Some(UploadState::Doomed { unsettled: false })
            }
            (_, Some(Err(evidence))) => return self.give_up(draft, evidence),
            (UploadState::Doomed { unsettled: true }, _) => swept(0),
            (UploadState::Tombstone { sweeps, .. }, _) => swept(sweeps + 1),
            _ => None,
        };
        match state {
            Some(state) => draft.put(Self { state, trouble: None, ..self }),
            None => draft.delete(self.id),
        }
    }

    /// An object is never given up. The record shows the trouble, and says when to try again.
    fn give_up(self, draft: &mut Draft, evidence: Evidence) {
        let trouble = Some(Trouble::after(self.trouble.as_ref(), evidence, draft.now));
        draft.put(Self { trouble, ..self });
    }
}

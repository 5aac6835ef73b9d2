//! Copying a running node's disk into the image store.

use ironlease_types::Id;

use crate::records::{DiskContent, Goal, Image, Node, Step, Upload, UploadState};
use crate::transaction::Draft;

pub(crate) fn start_capture(draft: &mut Draft, node: &mut Node, image: Id<Image>, upload: Id<Upload>) {
    node.failure = None;
    // Only an agent can read a real disk, and only while the tenant's system is down. A BMC that is out
    // already fails the first step, which is known to have stopped nothing.
    let by_agent =
        [&[Step::CheckBmc, Step::TryShutDown, Step::NeedAgent, Step::CaptureDisk][..], &Step::BACK_TO_TENANT]
            .concat();
    let steps = if node.boots_from_disk() { by_agent } else { vec![Step::CaptureDisk] };
    node.start(draft, Goal::Capture { image, upload }, &steps);
}

/// The former owner may still be writing, so the new one gets an object of its own.
pub(super) fn take_over(draft: &mut Draft, goal: &mut Goal) {
    let Goal::Capture { image, upload } = goal else { return };
    let Some(mut record) = draft.get(*image) else { return };
    let Some(disk) = &mut record.disk else { return };
    Upload::set_state(draft, *upload, UploadState::Doomed { unsettled: true });
    *upload = Upload::open(draft, *image, disk.snapshot);
    disk.upload = *upload;
    draft.put(record);
}

pub(super) fn succeed(draft: &mut Draft, goal: &Goal, content: DiskContent) {
    let Goal::Capture { image, upload } = *goal else { return };
    Upload::set_state(draft, upload, UploadState::Stored);
    if let Some(mut record) = draft.get(image) {
        record.disk.iter_mut().for_each(|disk| disk.content = Some(content.clone()));
        draft.put(record);
    }
}

/// A request that timed out may still land, so even a reported failure leaves a tombstone.
pub(super) fn fail(draft: &mut Draft, image: Id<Image>, upload: Id<Upload>) {
    Upload::set_state(draft, upload, UploadState::Doomed { unsettled: true });
    draft.delete(image);
}

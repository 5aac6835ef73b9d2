//! Firmware that has a checksum. A BMC verifies none, so it is given a conductor's verified copy.

use ironlease_types::hardware::{Action, Job};
use ironlease_types::{Evidence, ImageUrl, Sealed};

use crate::cache::Fleet;
use crate::records::{Node, Step, VerifiedFirmware, Work};
use crate::transaction::Draft;

impl Work {
    /// Records what the finished `step` found.
    pub(super) fn note_firmware(&mut self, draft: &mut Draft, step: &Step, digest: String) {
        if let Step::CheckFirmware(location) = step {
            self.firmware.retain(|earlier| earlier.url != location.url);
            self.firmware.push(VerifiedFirmware {
                url: location.url.clone(),
                digest,
                secret: draft.new_secret(),
            });
        }
    }
}

impl Node {
    pub fn firmware_offers(&self) -> impl Iterator<Item = &VerifiedFirmware> {
        self.work.iter().flat_map(|work| &work.firmware)
    }

    /// Points an update at the verified copy, if there is one. BMCs go by a file's name, so that is kept.
    pub(super) fn with_verified_firmware(
        &self,
        work: &Work,
        fleet: &Fleet,
        mut action: Action,
    ) -> Result<Action, Evidence> {
        if let Action::SubmitJob { job: Job::UpdateFirmware { url, .. }, .. } = &mut action
            && let Some(verified) =
                work.firmware.iter().find(|verified| verified.url.expose() == url.expose().trim())
        {
            let source = verified.url();
            let name = source.as_ref().and_then(ImageUrl::file_name).unwrap_or("firmware.bin");
            let copy =
                self.url_at_owner(fleet, &self.boot_path(&verified.secret, &format!("firmware/{name}")))?;
            *url = Sealed::new(copy.expose().as_str());
        }
        Ok(action)
    }
}

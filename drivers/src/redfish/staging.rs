//! Tells a setting that waits for the machine's next start from one that is only slow to show.

use std::time::Duration;

use ironlease_types::hardware::{PENDING_MESSAGE, StagedSetting};
use ironlease_types::{Cause, Evidence};
use tokio::time::Instant;

use super::Progress;
use super::client::Client;
use super::reply::Reply;

const TIME_TO_SHOW: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Staging {
    taken_at: Option<Instant>,
}

impl Staging {
    /// Whether the BMC holds the change, after this answer to it. A former owner may have staged it.
    pub fn is_taken_by(&mut self, reply: &Reply) -> bool {
        let is_taken = reply.status.is_success() || reply.message_ids().any(|id| id == PENDING_MESSAGE);
        self.taken_at = is_taken.then(Instant::now);
        is_taken
    }

    pub fn is_taken(&self) -> bool {
        self.taken_at.is_some()
    }

    /// For a setting that was taken and does not show.
    pub fn wait(&self, client: &mut Client<'_>, setting: StagedSetting) -> Progress {
        if self.taken_at.is_some_and(|at| at.elapsed() >= TIME_TO_SHOW.min(client.terms.settle_for / 2)) {
            client.observation.staged = Some(setting);
            return Progress::Done;
        }
        let detail = format!("The BMC accepted {setting} and does not show it.");
        Progress::Waiting(Evidence::new(Cause::BootSettingIgnored, detail))
    }
}

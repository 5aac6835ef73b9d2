//! Boots from the virtual CD drive of a BMC whose `Cd` is the physical one, by importing a configuration profile.

use ironlease_types::hardware::{IMPORT_PROFILE_ACTION, virtual_cd_profile};
use ironlease_types::{Cause, Evidence};
use url::Url;

use crate::action_loop::{Pass, PassError, Progress};
use crate::redfish::client::Client;
use crate::redfish::jobs::tasks::{self, Stage};
use crate::redfish::reply::Reply;
use crate::redfish::system;

const WHAT: &str = "the profile that boots the virtual CD";

/// Where a profile goes.
pub struct Importer {
    manager_id: String,
    target: Url,
}

/// `None` if a boot target of Redfish's leads to the virtual drive.
pub async fn importer(client: &mut Client<'_>, system: &Reply) -> Pass<Option<Importer>> {
    let vendor = system::vendor(system);
    if !vendor.may_lack_standard_cd() {
        return Ok(None);
    }
    let managers = system::managers(client, system).await?;
    let managers = client.get_all(managers).await?;
    let manager = managers.iter().min_by_key(|manager| manager.text("/ManagerType") != Some("BMC"));
    let Some((manager, firmware)) = manager.and_then(|it| Some((it, it.label("/FirmwareVersion")?))) else {
        // To guess wrongly would be to boot the old disk, and call that a success.
        return Err(PassError::transient(
            Cause::BmcBadReply,
            "The BMC does not show its firmware's version.",
        ));
    };
    if vendor.has_standard_cd(&firmware) {
        return Ok(None);
    }
    let mut actions = manager.body["Actions"]["Oem"].as_object().into_iter().flatten();
    let import = actions.find(|(name, _)| format!("#{name}").ends_with(IMPORT_PROFILE_ACTION));
    let target = import.and_then(|(_, action)| action["target"].as_str()).ok_or_else(|| {
        let detail = format!(
            "Under firmware {firmware} the BMC boots a virtual CD only by a configuration profile, and it offers no \
             import of one. Update it, or use the boot interface ipxe."
        );
        PassError::fatal(Cause::VirtualMediaMissing, detail)
    })?;
    Ok(Some(Importer { manager_id: manager.id(), target: manager.follow(target)? }))
}

/// The setting cannot be read back, so its task is the evidence. Importing it twice does no harm.
#[derive(Default)]
pub enum Import {
    #[default]
    Unsent,
    Needless,
    Running(String),
    Ended,
}

impl Import {
    /// `None` if this BMC needs no profile.
    pub async fn pass(
        &mut self,
        client: &mut Client<'_>,
        system: &Reply,
        persistent: bool,
    ) -> Pass<Option<Progress>> {
        match self {
            Self::Needless => Ok(None),
            Self::Ended => Ok(Some(Progress::Done)),
            Self::Unsent => {
                let Some(Importer { manager_id, target }) = importer(client, system).await? else {
                    *self = Self::Needless;
                    return Ok(None);
                };
                let reply =
                    client.command(client.post(target, virtual_cd_profile(&manager_id, persistent))).await?;
                if !reply.status.is_success() {
                    let is_waiting = reply.is_busy();
                    return match client.rejected(WHAT, &reply) {
                        // Another job can take minutes.
                        PassError::Transient(evidence) if is_waiting => Ok(Some(Progress::Waiting(evidence))),
                        error => Err(error),
                    };
                }
                *self = tasks::announced_in(&reply).map_or(Self::Ended, Self::Running);
                Ok(Some(Progress::Commanded))
            }
            Self::Running(path) => {
                let failed = |why: &str| {
                    Evidence::new(Cause::BootSettingIgnored, format!("The import of {WHAT} {why}"))
                };
                match tasks::read(client, path).await?.stage {
                    Stage::Completed | Stage::AwaitsRestart => {
                        *self = Self::Ended;
                        Ok(Some(Progress::Done))
                    }
                    Stage::Failed(why) => Err(failed(&format!("failed: {why}")).into()),
                    // An iDRAC names a task before it has made it.
                    Stage::Running | Stage::Gone => {
                        Ok(Some(Progress::Waiting(failed("did not end in time."))))
                    }
                }
            }
        }
    }
}

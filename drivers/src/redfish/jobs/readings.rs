//! The evidence for jobs whose request does not say what their result will look like.

use ironlease_types::hardware::{Job, Readings};

use super::bios;
use crate::action_loop::Pass;
use crate::redfish::client::Client;
use crate::redfish::{listings, system};

pub async fn take(client: &mut Client<'_>, job: &Job) -> Pass<Readings> {
    let component = match job {
        Job::UpdateFirmware { component, .. } => component.as_deref(),
        Job::ActivateFirmware => None,
        Job::ResetBios => {
            let system = system::read(client).await?;
            return Ok([("settings".to_owned(), bios::digest(client, &system).await?)].into());
        }
        Job::ApplyBios(_) | Job::CreateVolume(_) | Job::DeleteVolumes | Job::ApplyStaged(_) => {
            return Ok(Readings::new());
        }
    };
    let rows = listings::firmware(client).await?;
    let versions =
        rows.iter().filter_map(|row| row["component"].as_str().zip(row["current_version"].as_str()));
    let concerned = versions.filter(|(name, _)| component.is_none_or(|wanted| wanted == *name));
    Ok(concerned.map(|(name, version)| (name.to_owned(), version.to_owned())).collect())
}

/// What has only appeared or vanished has not changed: a BMC shows some parts only while they have power.
pub async fn have_changed(client: &mut Client<'_>, job: &Job, before: &Readings) -> Pass<bool> {
    let now = take(client, job).await?;
    Ok(before.iter().any(|(name, then)| now.get(name).is_some_and(|now| now != then)))
}

//! Storage controllers, with their drives and volumes.

use ironlease_types::Cause;

use super::client::Client;
use super::reply::Reply;
use super::{Pass, PassError};

/// For a reader that can do without them: some BMCs answer 500 for storage that they know nothing of.
pub async fn known_controllers(client: &mut Client<'_>, system: &Reply) -> Pass<Vec<Reply>> {
    for _ in 0..2 {
        match client.members(system, "Storage").await {
            // If the whole BMC is in trouble, this read fails too.
            Err(PassError::Transient(evidence)) if evidence.cause == Cause::BmcError => {
                client.get(&system.url).await?
            }
            result => return result,
        };
    }
    Ok(Vec::new())
}

pub async fn drives(client: &mut Client<'_>, controller: &Reply) -> Pass<Vec<Reply>> {
    let mut drives = client.get_all(controller.links("/Drives")?).await?;
    drives.retain(Reply::is_present);
    Ok(drives)
}

/// Some controllers also list each bare drive as a volume. Those are left out.
pub async fn volumes(client: &mut Client<'_>, controller: &Reply) -> Pass<Vec<Reply>> {
    let mut volumes = client.members(controller, "Volumes").await?;
    volumes.retain(|it| it.text("/VolumeType") != Some("RawDevice") && it.text("/RAIDType") != Some("None"));
    Ok(volumes)
}

pub fn is_used(drive: &Reply, volumes: &[Reply]) -> bool {
    volumes.iter().any(|volume| volume.links("/Links/Drives").is_ok_and(|drives| drives.contains(&drive.url)))
}

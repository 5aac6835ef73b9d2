//! Storage controllers, with their drives and volumes.

use super::Setback;
use super::client::Client;
use super::reply::Reply;

pub async fn controllers(client: &mut Client<'_>, system: &Reply) -> Result<Vec<Reply>, Setback> {
    client.members(system, "Storage").await
}

pub async fn drives(client: &mut Client<'_>, controller: &Reply) -> Result<Vec<Reply>, Setback> {
    let mut drives = client.get_all(controller.links("/Drives")?).await?;
    drives.retain(Reply::is_present);
    Ok(drives)
}

/// Some controllers also list each bare drive as a volume. Those are left out.
pub async fn volumes(client: &mut Client<'_>, controller: &Reply) -> Result<Vec<Reply>, Setback> {
    let mut volumes = client.members(controller, "Volumes").await?;
    volumes.retain(|it| it.text("/VolumeType") != Some("RawDevice") && it.text("/RAIDType") != Some("None"));
    Ok(volumes)
}

pub fn is_used(drive: &Reply, volumes: &[Reply]) -> bool {
    volumes.iter().any(|volume| volume.links("/Links/Drives").is_ok_and(|drives| drives.contains(&drive.url)))
}

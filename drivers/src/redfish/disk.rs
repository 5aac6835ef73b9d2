//! A simulated machine's disk, through a link that no real BMC has.

use bytes::Bytes;
use http::Method;
use ironlease_types::{Cause, Evidence};
use url::Url;

use super::client::Client;
use super::wire::Call;
use super::{Progress, Setback, system};
use crate::MAX_DISK_BYTES;

const DISK_LINK: &str = "/Oem/Ironlease/Disk/@odata.id";

pub async fn read(client: &mut Client<'_>, disk: &mut Bytes) -> Result<Progress, Setback> {
    let url = find(client).await?;
    let call = Call::new(Method::GET, url, client.terms.request_timeout).for_disk();
    let reply = client.read(call).await?;
    if !reply.status.is_success() {
        return Err(client.rejected("a read of the disk", &reply));
    }
    *disk = reply.bytes.ok_or_else(|| Setback::Final(too_large().into()))?;
    Ok(Progress::Done)
}

/// It replaces the whole disk, so it is safe to repeat.
pub async fn write(client: &mut Client<'_>, disk: &Bytes) -> Result<Progress, Setback> {
    let url = find(client).await?;
    let call = Call::new(Method::PUT, url, client.terms.request_timeout).with_disk(disk.clone());
    let reply = client.command(call).await?;
    if !reply.status.is_success() {
        return Err(client.rejected("a write of the disk", &reply));
    }
    Ok(Progress::Done)
}

pub fn too_large() -> Evidence {
    let detail = format!("The disk has more than the {MAX_DISK_BYTES} bytes that can pass through a BMC.");
    Evidence::new(Cause::CaptureUnsupported, detail)
}

async fn find(client: &mut Client<'_>) -> Result<Url, Setback> {
    let link = system::read(client).await?.link(DISK_LINK)?;
    link.ok_or_else(|| {
        Setback::last(Cause::CaptureUnsupported, "The machine's BMC gives no access to its disk.")
    })
}

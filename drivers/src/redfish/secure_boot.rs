//! Secure boot, and its keys.

use ironlease_types::hardware::BootMode;
use ironlease_types::{Cause, Evidence};
use serde_json::json;

use super::client::Client;
use super::reply::Reply;
use super::{Pass, PassError, Progress, system};

/// Records its state, as part of the action's observation.
pub async fn observe(client: &mut Client<'_>, system: &Reply) {
    // An account or a licence that may not read it can still control the machine.
    let resource = client.follow(system, "SecureBoot").await.ok().flatten();
    client.observation.secure_boot = resource.as_ref().and_then(|it| it.body["SecureBootEnable"].as_bool());
}

async fn require(client: &mut Client<'_>) -> Pass<Reply> {
    let system = system::read(client).await?;
    let resource = client.follow(&system, "SecureBoot").await?;
    let resource = resource.ok_or_else(|| PassError::unsupported("The machine has no secure boot."))?;
    client.observation.secure_boot = resource.body["SecureBootEnable"].as_bool();
    Ok(resource)
}

pub async fn set(client: &mut Client<'_>, wanted: bool) -> Pass {
    let resource = require(client).await?;
    if client.observation.secure_boot == Some(wanted) {
        return Ok(Progress::Done);
    }
    if client.has_commanded {
        let detail =
            "The BMC accepted the change of secure boot and does not show it. Some do after a restart.";
        return Ok(Progress::Waiting(Evidence::new(Cause::BootSettingIgnored, detail)));
    }
    if wanted && client.observation.boot_mode == Some(BootMode::Bios) {
        return Err(PassError::unsupported("Secure boot needs the boot mode uefi."));
    }
    let call = client.patch(&resource, json!({"SecureBootEnable": wanted}));
    client.accepted(call, "a change of secure boot").await
}

/// Doing it twice is the same as doing it once.
pub async fn reset_keys(client: &mut Client<'_>, to_default: bool) -> Pass {
    let target = require(client).await?.link("/Actions/#SecureBoot.ResetKeys/target")?;
    let target = target.ok_or_else(|| PassError::unsupported("The BMC cannot reset secure boot's keys."))?;
    let kind = if to_default { "ResetAllKeysToDefault" } else { "DeleteAllKeys" };
    client.accepted(client.post(target, json!({"ResetKeysType": kind})), kind).await?;
    Ok(Progress::Done)
}

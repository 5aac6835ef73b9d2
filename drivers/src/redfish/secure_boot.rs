//! Secure boot, and its keys.

use ironlease_types::hardware::{BootMode, StagedSetting};
use serde_json::json;

use super::boot::BootSettings;
use super::client::Client;
use super::reply::Reply;
use super::staging::Staging;
use super::{Pass, PassError, Progress};

/// Records its state, as part of the action's observation.
pub async fn observe(client: &mut Client<'_>, system: &Reply) {
    // An account or a licence that may not read it can still control the machine.
    let resource = client.follow(system, "SecureBoot").await.ok().flatten();
    client.observation.secure_boot = resource.as_ref().and_then(|it| it.body["SecureBootEnable"].as_bool());
}

pub async fn require(client: &mut Client<'_>) -> Pass<Reply> {
    // The boot mode that counts is the next start's.
    let system = BootSettings::read(client).await?.system;
    let resource = client.follow(&system, "SecureBoot").await?;
    let resource = resource.ok_or_else(|| PassError::unsupported("The machine has no secure boot."))?;
    client.observation.secure_boot = resource.body["SecureBootEnable"].as_bool();
    Ok(resource)
}

pub async fn set(client: &mut Client<'_>, wanted: bool, staging: &mut Staging) -> Pass {
    let resource = require(client).await?;
    if client.observation.secure_boot == Some(wanted) {
        return Ok(Progress::Done);
    }
    if staging.is_taken() {
        return Ok(staging.wait(client, StagedSetting::SecureBoot(wanted)));
    }
    if wanted && client.observation.boot_mode == Some(BootMode::Bios) {
        return Err(PassError::unsupported("Secure boot needs the boot mode uefi."));
    }
    let reply = client.command(client.patch(&resource, json!({"SecureBootEnable": wanted}))).await?;
    if staging.is_taken_by(&reply) {
        Ok(Progress::Commanded)
    } else {
        Err(client.rejected("a change of secure boot", &reply))
    }
}

/// Doing it twice is the same as doing it once.
pub async fn reset_keys(client: &mut Client<'_>, to_default: bool) -> Pass {
    let target = require(client).await?.link("/Actions/#SecureBoot.ResetKeys/target")?;
    let target = target.ok_or_else(|| PassError::unsupported("The BMC cannot reset secure boot's keys."))?;
    let kind = if to_default { "ResetAllKeysToDefault" } else { "DeleteAllKeys" };
    client.accepted(client.post(target, json!({"ResetKeysType": kind})), kind).await?;
    Ok(Progress::Done)
}

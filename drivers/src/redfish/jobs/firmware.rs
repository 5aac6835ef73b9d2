//! Firmware updates. The BMC fetches the image itself.

use std::time::Duration;

use ironlease_types::hardware::{Job, Readings, Submitted};
use ironlease_types::{Cause, Sealed};
use serde_json::json;
use url::Url;

use super::tasks::{self, Stage};
use super::{Look, Request, Trace, readings, unfinished};
use crate::action_loop::{Pass, PassError, Progress};
use crate::redfish::client::Client;
use crate::redfish::offer::Offer;
use crate::redfish::reply::label;
use crate::transport::split_login;

const MAX_DOWNLOAD_TIME: Duration = Duration::from_mins(10);
pub const PROTOCOL: &str = "TransferProtocol";

/// `SimpleUpdate`, and where it goes.
pub async fn offer(client: &mut Client<'_>) -> Pass<(Offer, Url)> {
    let unsupported = || PassError::unsupported("The BMC does not offer SimpleUpdate.");
    let service = client.get(&client.in_root("UpdateService")).await?.ok_or_else(unsupported)?;
    let offer = Offer::read(client, &service, "UpdateService.SimpleUpdate").await?;
    let target = offer.target.clone().ok_or_else(unsupported)?;
    Ok((offer, target))
}

pub(super) async fn update(client: &mut Client<'_>, image: &Sealed) -> Pass<Look> {
    let image = Url::parse(image.expose())
        .map_err(|_| PassError::fatal(Cause::StepInvalid, "The firmware's URL is malformed."))?;
    let (offer, target) = offer(client).await?;
    let (address, login) = split_login(&image);
    let mut body = json!({"ImageURI": address.as_str()});
    let protocol = address.scheme().to_ascii_uppercase();
    if offer.choose(PROTOCOL, &[&protocol]).is_some() {
        body[PROTOCOL] = protocol.into();
    } else if offer.requires(PROTOCOL) {
        let taken = label(&offer.allowed(PROTOCOL).join(", "));
        return Err(PassError::unsupported(format!(
            "The BMC fetches firmware over {taken}, and not over {protocol}."
        )));
    }
    if let Some((username, password)) = login {
        body[if offer.lists("User") { "User" } else { "Username" }] = username.into();
        body["Password"] = password.into();
    }
    let mut call = client.post(target, body);
    // Some BMCs download the whole image before they answer.
    call.timeout = call.timeout.max(client.terms.settle_for.min(MAX_DOWNLOAD_TIME));
    // They may list no task until then, either.
    Ok(Look::Wanted(Box::new(Request { call, needs_reboot: false, trace: Trace::Perhaps })))
}

/// Sends nothing. It asks for the restart once no task runs, and names the task that waits for it.
pub async fn activate(client: &mut Client<'_>) -> Pass {
    let mut staged = None;
    for path in tasks::list(client).await?.unwrap_or_default() {
        match tasks::read(client, &path).await?.stage {
            Stage::Running => return Ok(unfinished(&Job::ActivateFirmware)),
            Stage::AwaitsRestart => staged = Some(path),
            Stage::Completed | Stage::Failed(_) | Stage::Gone => {}
        }
    }
    let before = match staged {
        Some(_) => readings::take(client, &Job::ActivateFirmware).await.unwrap_or_default(),
        None => Readings::new(),
    };
    client.observation.submitted = Some(Submitted { task: staged, needs_reboot: true, before });
    Ok(Progress::Done)
}

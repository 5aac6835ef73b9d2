//! Restarts the BMC itself.

use serde_json::json;
use url::Url;

use super::client::Client;
use super::offer::Offer;
use super::system;
use super::wire::Call;
use crate::action_loop::{Pass, PassError, Progress};

/// With the kind of reset that it asks for.
pub async fn reset_call(client: &mut Client<'_>) -> Pass<(&'static str, Call)> {
    let system = system::read(client).await?;
    let hosts = system::hosts(client).await?;
    let managers = system::managers(client, &system).await?;
    let is_own = |host: &Url| {
        host.path().trim_end_matches('/').eq_ignore_ascii_case(system.url.path().trim_end_matches('/'))
    };
    let manager = match (&hosts[..], &managers[..]) {
        ([host], [manager, ..]) if is_own(host) => client.get(manager).await?,
        // Another machine's drives and jobs would go with it.
        _ => None,
    };
    let unsupported = || PassError::unsupported("The BMC offers no reset, or has other machines too.");
    let manager = manager.ok_or_else(unsupported)?;
    let offer = Offer::read(client, &manager, "Manager.Reset").await?;
    let target = offer.target.clone().ok_or_else(unsupported)?;
    let kind = offer.choose("ResetType", &["GracefulRestart", "ForceRestart"]).ok_or_else(unsupported)?;
    Ok((kind, client.post(target, json!({"ResetType": kind}))))
}

pub async fn reset(client: &mut Client<'_>) -> Pass {
    let (_, call) = reset_call(client).await?;
    match client.accepted(call, "a reset of itself").await {
        // It may restart before it answers.
        Err(PassError::Transient(evidence)) if evidence.cause.is_out_of_reach() => Ok(Progress::Done),
        Err(PassError::Transient(evidence)) => Err(evidence.into()),
        accepted => accepted.map(|_| Progress::Done),
    }
}

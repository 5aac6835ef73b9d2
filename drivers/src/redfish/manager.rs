//! Restarts the BMC itself.

use serde_json::json;

use super::client::Client;
use super::system;
use crate::action_loop::{Pass, PassError, Progress};

const RESET: &str = "/Actions/#Manager.Reset";

pub async fn reset(client: &mut Client<'_>) -> Pass {
    let system = system::read(client).await?;
    let systems =
        client.get(&client.in_root("Systems")).await?.map(|all| all.links("/Members")).transpose()?;
    let managers = system::managers(client, &system).await?;
    let manager = match (systems.as_deref(), &managers[..]) {
        (Some([_]), [manager, ..]) => client.get(manager).await?,
        // Another machine's drives and jobs would go with it.
        _ => None,
    };
    let unsupported = || PassError::unsupported("The BMC offers no reset, or has other machines too.");
    let manager = manager.ok_or_else(unsupported)?;
    let target = manager.link(&format!("{RESET}/target"))?.ok_or_else(unsupported)?;
    let allowed = manager.texts(&format!("{RESET}/ResetType@Redfish.AllowableValues"));
    let is_forced = allowed.contains(&"ForceRestart") && !allowed.contains(&"GracefulRestart");
    let body = json!({"ResetType": if is_forced { "ForceRestart" } else { "GracefulRestart" }});
    match client.accepted(client.post(target, body), "a reset of itself").await {
        // It may restart before it answers.
        Err(PassError::Transient(evidence)) if evidence.cause.is_out_of_reach() => Ok(Progress::Done),
        Err(PassError::Transient(evidence)) => Err(evidence.into()),
        accepted => accepted.map(|_| Progress::Done),
    }
}

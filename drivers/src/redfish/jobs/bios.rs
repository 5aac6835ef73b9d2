//! BIOS settings.

use ironlease_types::Cause;
use ironlease_types::names::quoted;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{Look, Request, Trace};
use crate::action_loop::{Pass, PassError};
use crate::redfish::client::Client;
use crate::redfish::reply::Reply;

const RESET_PENDING: &str = "ResetBiosToDefaultsPending";

async fn read(client: &mut Client<'_>, system: &Reply) -> Pass<Reply> {
    let bios = client.follow(system, "Bios").await?;
    bios.ok_or_else(|| PassError::unsupported("The BMC offers no BIOS settings."))
}

/// Clients write `4` and `"4"` alike, and Ironic shows every value as text.
pub fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        Value::Bool(flag) => Some(if *flag { "True" } else { "False" }.to_owned()),
        other => Some(other.to_string()),
    }
}

/// The wanted value, in the type that the attribute has.
fn typed_like(current: &Value, wanted: &Value) -> Value {
    let Some(text) = as_text(wanted) else { return Value::Null };
    match current {
        Value::String(_) => text.into(),
        Value::Number(_) => text.parse::<i64>().map_or_else(|_| wanted.clone(), Value::from),
        Value::Bool(_) => {
            text.to_ascii_lowercase().parse::<bool>().map_or_else(|_| wanted.clone(), Value::from)
        }
        _ => wanted.clone(),
    }
}

fn has(resource: &Reply, name: &str, wanted: &Value) -> bool {
    resource.body["Attributes"].get(name).is_some_and(|shown| *shown == typed_like(shown, wanted))
}

pub(super) async fn apply(
    client: &mut Client<'_>,
    system: &Reply,
    wanted: &Map<String, Value>,
) -> Pass<Look> {
    let bios = read(client, system).await?;
    let pending = client.follow(&bios, "@Redfish.Settings/SettingsObject").await?;
    let mut changes = Map::new();
    for (name, value) in wanted {
        let unknown =
            || PassError::fatal(Cause::StepInvalid, format!("The BIOS has no setting '{}'.", quoted(name)));
        let current = bios.body["Attributes"].get(name).ok_or_else(unknown)?;
        // Somebody else's pending value would undo one that is right at present.
        let is_threatened = pending
            .as_ref()
            .is_some_and(|it| !it.body["Attributes"][name].is_null() && !has(it, name, value));
        if is_threatened || !has(&bios, name, value) {
            changes.insert(name.clone(), typed_like(current, value));
        }
    }
    if changes.is_empty() {
        return Ok(Look::Needless);
    }
    if pending.as_ref().is_some_and(|pending| changes.iter().all(|(name, value)| has(pending, name, value))) {
        return Ok(Look::Staged);
    }
    let mut body = json!({"Attributes": changes});
    if bios.texts("/@Redfish.Settings/SupportedApplyTimes").contains(&"OnReset") {
        body["@Redfish.SettingsApplyTime"] = json!({"ApplyTime": "OnReset"});
    }
    let call = client.patch(pending.as_ref().unwrap_or(&bios), body);
    Ok(Look::Wanted(Box::new(Request { call, needs_reboot: true, trace: Trace::Setting })))
}

/// `None` if all are passwords, which read as null whatever they are.
pub async fn shows(
    client: &mut Client<'_>,
    system: &Reply,
    wanted: &Map<String, Value>,
) -> Pass<Option<bool>> {
    let bios = read(client, system).await?;
    let is_hidden = |name: &str| bios.body["Attributes"].get(name).is_some_and(Value::is_null);
    let shown = wanted.iter().filter(|(name, _)| !is_hidden(name));
    Ok(shown.map(|(name, value)| has(&bios, name, value)).reduce(|all, this| all && this))
}

/// Changes whenever a setting does.
pub async fn digest(client: &mut Client<'_>, system: &Reply) -> Pass<String> {
    Ok(hex::encode(Sha256::digest(read(client, system).await?.body["Attributes"].to_string())))
}

pub(super) async fn reset(client: &mut Client<'_>, system: &Reply) -> Pass<Look> {
    let bios = read(client, system).await?;
    let target = bios.link("/Actions/#Bios.ResetBios/target")?;
    let target = target.ok_or_else(|| PassError::unsupported("The BMC cannot reset the BIOS."))?;
    let trace = match bios.body[RESET_PENDING].as_bool() {
        Some(true) => return Ok(Look::Staged),
        Some(false) => Trace::Setting,
        None => Trace::Perhaps,
    };
    Ok(Look::Wanted(Box::new(Request { call: client.post(target, json!({})), needs_reboot: true, trace })))
}

pub async fn awaits_reset(client: &mut Client<'_>, system: &Reply) -> Pass<bool> {
    Ok(read(client, system).await?.body[RESET_PENDING] == true)
}

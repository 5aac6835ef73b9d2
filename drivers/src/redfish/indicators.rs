//! The lights of a system, its chassis and its drives.

use ironlease_types::hardware::{Indicator, Light};
use ironlease_types::{Cause, Evidence};
use serde_json::json;

use super::client::Client;
use super::reply::Reply;
use super::{Pass, PassError, Progress, storage, system};

/// It has three states. Its successor has two.
const LED: &str = "IndicatorLED";
const LOCATOR: &str = "LocationIndicatorActive";
const WORDS: [(Light, &str); 3] = [(Light::Blinking, "Blinking"), (Light::Off, "Off"), (Light::On, "Lit")];

/// Each with the resource that has it. They are named as in Ironic.
pub async fn list(client: &mut Client<'_>) -> Pass<Vec<(Indicator, Reply)>> {
    let system = system::read(client).await?;
    let by_uuid = |resource: &Reply| resource.label("/UUID").unwrap_or_else(|| resource.id());
    let chassis = client.get_all(system.links("/Links/Chassis")?).await?;
    let mut owners: Vec<_> =
        chassis.into_iter().map(|it| (format!("{}@chassis", by_uuid(&it)), it)).collect();
    owners.push((format!("{}@system", by_uuid(&system)), system.clone()));
    for controller in storage::known_controllers(client, &system).await? {
        let drives = storage::drives(client, &controller).await?;
        owners.extend(drives.into_iter().map(|it| (format!("{}:{}@disk", controller.id(), it.id()), it)));
    }
    Ok(owners.into_iter().filter_map(|(name, owner)| Some((indicator(name, &owner)?, owner))).collect())
}

fn indicator(name: String, owner: &Reply) -> Option<Indicator> {
    let (states, state) = match (owner.body[LED].as_str(), owner.body[LOCATOR].as_bool()) {
        (Some(shown), _) => {
            let state = WORDS.iter().find(|(_, word)| *word == shown).map(|(light, _)| *light);
            (WORDS.map(|(light, _)| light).to_vec(), state)
        }
        (None, active) => (vec![Light::Off, Light::On], Some(if active? { Light::On } else { Light::Off })),
    };
    Some(Indicator { name, is_read_only: false, states, state })
}

pub async fn set(client: &mut Client<'_>, name: &str, wanted: Light) -> Pass {
    let found =
        list(client).await?.into_iter().find(|(it, _)| it.name == name && it.states.contains(&wanted));
    let (indicator, owner) = found.ok_or_else(|| {
        PassError::unsupported(format!("The machine has no indicator {name} that can be {wanted}."))
    })?;
    // Some BMCs know one way to be lit, whichever they are asked for.
    let is_lit_anyhow =
        client.has_commanded && wanted != Light::Off && indicator.state.is_some_and(|it| it != Light::Off);
    if indicator.state == Some(wanted) || is_lit_anyhow {
        return Ok(Progress::Done);
    }
    if client.has_commanded {
        let detail = format!("The BMC accepted a change of the indicator {name} and does not show it.");
        return Ok(Progress::Waiting(Evidence::new(Cause::BmcCommandRefused, detail)));
    }
    let body = match WORDS.iter().find(|(light, _)| *light == wanted) {
        Some((_, word)) if owner.body[LED].is_string() => json!({LED: word}),
        _ => json!({LOCATOR: wanted == Light::On}),
    };
    client.accepted(client.patch(&owner, body), "a change of an indicator").await
}

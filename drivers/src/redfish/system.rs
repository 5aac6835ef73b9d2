//! Finds and reads the node's System resource.

use ironlease_types::Cause;
use ironlease_types::hardware::{Machine, Observation, Vendor};
use url::Url;

use super::client::Client;
use super::power::PowerState;
use super::reply::Reply;
use super::{Pass, PassError, boot};

/// Also records what the resource shows, as the action's observation.
pub async fn read(client: &mut Client<'_>) -> Pass<Reply> {
    let known = client.settings.system.clone().or_else(|| client.account.only_system.lock().clone());
    let url = match known {
        Some(url) => url,
        None => find_only_system(client).await?,
    };
    let Some(system) = client.get(&url).await? else {
        client.account.only_system.lock().take();
        // A BMC that is starting serves its root before its systems, so this can pass.
        return Err(PassError::transient(
            Cause::BmcSystemNotFound,
            format!("The BMC has no {}.", url.path()),
        ));
    };
    let uuid = system.text("/UUID").and_then(|uuid| uuid.trim().parse().ok());
    let machine = Machine::new(uuid, system.text("/SerialNumber"), system.text("/Id"));
    client.settings.machine.as_ref().map_or(Ok(()), |own| own.require(&machine))?;
    client.observation = Observation {
        machine: Some(machine),
        power: PowerState::of(&system).map(PowerState::heading),
        boot_mode: boot::mode_of(&system),
        boot_override: boot::override_of(&system),
        health: system.label("/Status/Health"),
        alarm: alarm(&system),
        vendor: system.label("/Manufacturer"),
        serial_number: serial_number(&system),
        ..Observation::default()
    };
    Ok(system)
}

fn alarm(system: &Reply) -> Option<String> {
    let is_critical = |owner: &str| {
        ["Health", "HealthRollup"]
            .iter()
            .any(|field| system.text(&format!("{owner}/Status/{field}")) == Some("Critical"))
    };
    let parts = [("/MemorySummary", "the memory"), ("/ProcessorSummary", "a processor"), ("", "the system")];
    parts
        .into_iter()
        .find(|(owner, _)| is_critical(owner))
        .map(|(_, part)| format!("a critical state of {part}"))
}

pub fn vendor(system: &Reply) -> Vendor {
    Vendor::named(system.text("/Manufacturer").unwrap_or_default())
}

/// The one on the chassis, which the machine's own firmware reports too.
fn serial_number(system: &Reply) -> Option<String> {
    system.label("/SKU").filter(|_| vendor(system).has_serial_in_sku()).or(system.label("/SerialNumber"))
}

async fn find_only_system(client: &mut Client<'_>) -> Pass<Url> {
    match hosts(client).await?.as_slice() {
        [only] => Ok(client.account.only_system.lock().insert(only.clone()).clone()),
        [] => {
            Err(PassError::transient(Cause::BmcSystemNotFound, "The BMC lists no system that can be booted."))
        }
        [first, ..] => {
            let detail =
                format!("The BMC has several systems, such as {}, and the node names none.", first.path());
            Err(PassError::fatal(Cause::BmcSystemNotFound, detail))
        }
    }
}

/// The BMC's systems, less those that are a part of another, as a GPU baseboard or a network card is.
pub async fn hosts(client: &mut Client<'_>) -> Pass<Vec<Url>> {
    let url = client.in_root("Systems");
    let systems = client.get(&url).await?.filter(|systems| systems.body["Members"].is_array());
    let systems = systems.ok_or_else(|| {
        PassError::transient(Cause::BmcBadReply, format!("There is no list of systems at {}.", url.path()))
    })?;
    let all = systems.links("/Members")?;
    if all.len() < 2 {
        return Ok(all);
    }
    let is_part = |system: &Reply| {
        let can_boot =
            system.body["Boot"].get("BootSourceOverrideTarget").or(system.body.get("Bios")).is_some();
        !can_boot || system.text("/SystemType") == Some("DPU")
    };
    let mut hosts = Vec::new();
    for url in all {
        // One that cannot be read may be a host.
        if !client.get(&url).await?.is_some_and(|system| is_part(&system)) {
            hosts.push(url);
        }
    }
    Ok(hosts)
}

pub async fn managers(client: &mut Client<'_>, system: &Reply) -> Pass<Vec<Url>> {
    let mut managers = system.links("/Links/ManagedBy")?;
    if managers.is_empty() {
        // Some BMCs use the name that a chassis has for it.
        managers = system.links("/Links/Managers")?;
    }
    if managers.is_empty()
        && let Some(all) = client.get(&client.in_root("Managers")).await?
    {
        // Of several managers, any could be another machine's.
        return Ok(Some(all.links("/Members")?).filter(|all| all.len() == 1).unwrap_or_default());
    }
    Ok(managers)
}

//! The checks that change nothing.

use std::time::Duration;

use anyhow::Result;
use ironlease_types::Cause;
use ironlease_types::hardware::{Ability, Action, Feature, Listed, Listing, Machine, Observation};
use serde_json::Value;
use strum::IntoEnumIterator;

use super::{Target, failed};
use crate::findings::{Finding, Findings, Level};

/// Enough for a passing error, and short enough that a BMC which fails everything is told in a minute.
pub const RETRY_TIME: Duration = Duration::from_secs(1);

type Describe = fn(&'static str, &Observation) -> Finding;

/// Returns whether the BMC answered throughout.
pub async fn check(target: &Target, findings: &mut Findings) -> Result<bool> {
    match target.read(Action::ReadPower).await {
        Ok(seen) => [connection(&seen), identity(&seen)].into_iter().try_for_each(|it| findings.add(it))?,
        Err(evidence) => return findings.add(failed("connection", &evidence)).map(|()| false),
    }
    let mut checks: Vec<(&str, Action, Describe)> = Vec::new();
    if target.bmc.driver.has(Feature::Inventory) {
        checks.extend(
            Ability::iter().map(|it| (it.into(), Action::List(Listing::Support(it)), support as Describe)),
        );
        checks.push(("inspection", Action::Inspect, inventory));
        checks.push(("BIOS settings", Action::List(Listing::BiosSettings { in_detail: true }), count));
        checks.push(("firmware", Action::List(Listing::Firmware), versions));
        checks.push(("lights", Action::List(Listing::Indicators), count));
    } else {
        let remedy = "Add --try-boot to see whether it takes them.";
        findings.add(Finding::new("commands", "it does not say which it takes").warn_if(true, remedy))?;
    }
    checks.push(("event log", Action::ReadEventLog, count));
    for (name, action, describe) in checks {
        let is_vital = matches!(action, Action::List(Listing::Support(Ability::Power | Ability::BootDevice)));
        findings.add(match target.read(action).await {
            Ok(seen) => describe(name, &seen),
            Err(evidence) if evidence.cause.is_out_of_reach() => {
                return findings.add(failed(name, &evidence)).map(|()| false);
            }
            Err(evidence) if is_vital => failed(name, &evidence),
            Err(evidence) => {
                let remedy = (evidence.cause != Cause::Unsupported).then(|| evidence.cause.verdict().remedy);
                Finding { level: Level::Warn, remedy, ..Finding::new(name, evidence) }
            }
        })?;
    }
    Ok(true)
}

fn connection(seen: &Observation) -> Finding {
    let power = seen.power.map(|power| power.to_string());
    let serial = seen.serial_number.as_ref().map(|serial| format!("serial number {serial}"));
    let health = seen.health.as_ref().map(|health| format!("health {health}"));
    let facts = [Some("it answers".to_owned()), seen.vendor.clone(), serial, power, health];
    let is_ailing = matches!(seen.health.as_deref(), Some("Warning" | "Critical"));
    Finding::new("connection", Vec::from_iter(facts.into_iter().flatten()).join(", "))
        .warn_if(is_ailing, "Read the BMC's event log.")
}

fn identity(seen: &Observation) -> Finding {
    match seen.machine.as_ref().filter(|machine| **machine != Machine::default()) {
        Some(machine) => Finding::new("identity", machine),
        None => Finding::new("identity", "it shows no real UUID or serial number")
            .warn_if(true, "An address that comes to lead to another machine will not be noticed."),
    }
}

fn support(name: &'static str, seen: &Observation) -> Finding {
    match &seen.listed {
        Some(Listed::Support(it)) => {
            Finding::new(name, &it.detail).warn_if(it.limit.is_some(), it.limit.unwrap_or_default())
        }
        _ => Finding::new(name, "its driver does not say"),
    }
}

fn inventory(name: &'static str, seen: &Observation) -> Finding {
    let inventory = seen.inventory.as_ref().unwrap_or(&Value::Null);
    let length = |key: &str| inventory[key].as_array().map(|all| all.len() as u64).filter(|count| *count > 0);
    let facts = [
        (inventory["cpu"]["count"].as_u64(), "processor threads"),
        (inventory["memory"]["physical_mb"].as_u64(), "memory in MiB"),
        (length("disks"), "disks"),
        (length("interfaces"), "network interfaces"),
    ];
    let shown = facts
        .map(|(count, what)| format!("{what} {}", count.map_or("unknown".into(), |count| count.to_string())));
    Finding::new(name, shown.join(", ")).warn_if(
        facts.iter().any(|(count, _)| count.is_none()),
        "The BMC does not show everything. Use the inspect interface `agent` for the rest.",
    )
}

fn versions(name: &'static str, seen: &Observation) -> Finding {
    let rows = if let Some(Listed::Rows(rows)) = &seen.listed { &rows[..] } else { &[] };
    let version =
        |row: &Value| Some(format!("{} {}", row["component"].as_str()?, row["current_version"].as_str()?));
    let shown = Vec::from_iter(rows.iter().filter_map(version)).join(", ");
    Finding::new(name, if shown.is_empty() { "no versions" } else { &shown })
}

fn count(name: &'static str, seen: &Observation) -> Finding {
    let count = match &seen.listed {
        Some(Listed::Rows(rows)) => rows.len(),
        Some(Listed::Indicators(lights)) => lights.len(),
        _ => seen.event_log.iter().flat_map(|log| log.lines()).count(),
    };
    Finding::new(name, format!("{count} read"))
}

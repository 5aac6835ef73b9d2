//! Reads Ironic's clean, deploy and service steps.

use ironlease_types::hardware::Interface;
use ironlease_types::names::{MAX_NAME_CHARS, check_length, quoted};
use ironlease_types::{DriverStep, Guarded, MAX_DRIVER_STEPS, Object, Refusal};
use serde_json::{Map, Value};

/// Reads a list as Ironic's clients send it. `rank` is the key that each step must have beside its
/// name, if any: `priority`, or a runbook's `order`.
pub fn parse_driver_steps(field: &str, list: &Value, rank: Option<&str>) -> Result<Vec<DriverStep>, Refusal> {
    let steps = list.as_array().filter(|steps| steps.len() <= MAX_DRIVER_STEPS).ok_or_else(|| {
        Refusal::invalid(format!("{field} must be a list of at most {MAX_DRIVER_STEPS} steps."))
    })?;
    if list.to_string().len() > Object::MAX_BYTES {
        return Err(Refusal::invalid(format!(
            "{field} is larger than {} bytes. Send fewer steps at a time.",
            Object::MAX_BYTES
        )));
    }
    let parse = |(index, step)| {
        parse_step(step, rank).map_err(|why| Refusal::invalid(format!("{field}[{index}]: {why}")))
    };
    steps.iter().enumerate().map(parse).collect()
}

fn parse_step(step: &Value, rank: Option<&str>) -> Result<DriverStep, Refusal> {
    const KEYS: [&str; 4] = ["interface", "step", "args", "priority"];
    let fields = step.as_object().ok_or_else(|| Refusal::invalid("A step is an object."))?;
    if let Some(key) = fields.keys().find(|key| !KEYS.contains(&key.as_str()) && Some(key.as_str()) != rank) {
        return Err(Refusal::invalid(format!("A step has no '{}'. Leave it out.", quoted(key))));
    }
    let text = |key| {
        let text = step[key].as_str().filter(|text| !text.is_empty());
        check_length(key, text, MAX_NAME_CHARS)?;
        text.ok_or_else(|| Refusal::invalid(format!("'{key}' is a required property.")))
    };
    let interface = text("interface")?;
    use Interface::*;
    if !matches!(interface.parse(), Ok(Bios | Deploy | Firmware | Management | Power | Raid | Vendor)) {
        return Err(Refusal::invalid(
            "interface must be bios, deploy, firmware, management, power, raid or vendor.",
        ));
    }
    let args = match fields.get("args") {
        None => Map::new(),
        Some(args) => args.as_object().cloned().ok_or_else(|| Refusal::invalid("args must be an object."))?,
    };
    let key = rank.unwrap_or("priority");
    let number = step[key].as_u64().or_else(|| step[key].as_str()?.parse().ok());
    let priority = number.and_then(|number| number.try_into().ok()).or(rank.is_none().then_some(0));
    Ok(DriverStep {
        interface: interface.to_owned(),
        step: text("step")?.to_owned(),
        args: Guarded::new("args", args)?,
        priority: priority
            .ok_or_else(|| Refusal::invalid(format!("'{key}' must be a whole number from 0.")))?,
    })
}

//! BIOS settings and firmware versions. Ironic keeps a copy of them; here the BMC is asked each time.

use ironlease_model::Node;
use ironlease_types::hardware::{Interface, Listing};
use ironlease_types::names::quoted;
use ironlease_types::{Refusal, State};
use serde_json::{Value, json};

use crate::call::{Call, ok};
use crate::error::{Answer, ApiError};
use crate::ironic::resource::{links, python_time};
use crate::ironic::version::since;
use crate::route::{Route, Rule, get};

/// The first two are those of a brief view.
const BIOS_FIELDS: [&str; 11] = [
    "name",
    "value",
    "attribute_type",
    "allowable_values",
    "lower_bound",
    "max_length",
    "min_length",
    "read_only",
    "reset_required",
    "unique",
    "upper_bound",
];
/// The first four are those of the older versions.
const FIRMWARE_FIELDS: [&str; 7] = [
    "component",
    "initial_version",
    "current_version",
    "last_version_flashed",
    "vendor",
    "model",
    "serial_number",
];

pub fn routes() -> Vec<Route> {
    vec![
        get("/v1/nodes/{node}/bios", Rule::OWN_NODE, bios_settings, "List its BIOS settings")
            .since(since::BIOS)
            .query("detail:flag fields"),
        get("/v1/nodes/{node}/bios/{setting}", Rule::OWN_NODE, bios_setting, "Show a BIOS setting")
            .since(since::BIOS)
            .query(""),
        get("/v1/nodes/{node}/firmware", Rule::OWN_NODE, firmware, "List its firmware")
            .since(since::FIRMWARE)
            .query("detail:flag fields"),
    ]
}

/// The BMC of a node in `enroll` has not been verified, and is left alone.
async fn rows(call: &Call, node: &Node, listing: Listing) -> Result<Vec<Value>, ApiError> {
    let interface = if matches!(listing, Listing::Firmware) { Interface::Firmware } else { Interface::Bios };
    if node.state == State::Enroll || node.settings.lacks(interface) {
        return Ok(Vec::new());
    }
    if !node.settings.driver.has_machine && interface == Interface::Bios {
        let settings = node.fake_bios.to_map().into_iter();
        return Ok(settings.map(|(name, value)| json!({"name": name, "value": value})).collect());
    }
    call.read_rows(node, listing).await
}

/// The fields that the request names, or else `usual`.
fn chosen<'a>(call: &'a Call, known: &[&str], usual: &[&'a str]) -> Result<Vec<&'a str>, Refusal> {
    let Some(names) = call.param("fields") else { return Ok(usual.to_vec()) };
    if call.flag("detail")? {
        return Err(Refusal::invalid("Give detail or fields, not both."));
    }
    let is_known = |name: &&str| known.contains(name) || ["created_at", "updated_at", "links"].contains(name);
    match names.split(',').find(|name| !is_known(name)) {
        Some(name) => {
            Err(Refusal::invalid(format!("There is no field \"{}\" in this API version.", quoted(name))))
        }
        None => Ok(names.split(',').filter(|name| known.contains(name)).collect()),
    }
}

fn view(node: &Node, row: &Value, fields: &[&str]) -> Value {
    let mut view = json!({"created_at": python_time(node.created_at), "updated_at": null});
    fields.iter().for_each(|&name| view[name] = row[name].clone());
    view
}

fn bios_view(call: &Call, node: &Node, row: &Value, fields: &[&str]) -> Value {
    let mut view = view(node, row, fields);
    view["links"] =
        json!(links(call, format!("nodes/{}/bios/{}", node.id, row["name"].as_str().unwrap_or_default())));
    view
}

async fn bios_settings(call: Call) -> Answer {
    if !call.version.has(since::BIOS_DETAIL) {
        call.allow_params(std::iter::empty())?;
    }
    let fields =
        chosen(&call, &BIOS_FIELDS, if call.flag("detail")? { &BIOS_FIELDS } else { &BIOS_FIELDS[..2] })?;
    let in_detail = fields.iter().any(|name| BIOS_FIELDS[2..].contains(name));
    let node = call.node().await?;
    let rows = rows(&call, &node, Listing::BiosSettings { in_detail }).await?;
    Ok(ok(&json!({"bios": rows.iter().map(|row| bios_view(&call, &node, row, &fields)).collect::<Value>()})))
}

async fn bios_setting(call: Call) -> Answer {
    let (node, name, in_detail) =
        (call.node().await?, call.parameter(1), call.version.has(since::BIOS_DETAIL));
    let rows = rows(&call, &node, Listing::BiosSettings { in_detail }).await?;
    let row = rows.iter().find(|row| row["name"] == name);
    let row = row.ok_or_else(|| Refusal::not_found("BIOS setting", name))?;
    let fields = if in_detail { &BIOS_FIELDS } else { &BIOS_FIELDS[..2] };
    Ok(ok(&json!({name: bios_view(&call, &node, row, fields)})))
}

async fn firmware(call: Call) -> Answer {
    let known =
        if call.version.has(since::FIRMWARE_IDENTITY) { &FIRMWARE_FIELDS } else { &FIRMWARE_FIELDS[..4] };
    let (fields, node) = (chosen(&call, known, known)?, call.node().await?);
    let rows = rows(&call, &node, Listing::Firmware).await?;
    Ok(ok(&json!({"firmware": rows.iter().map(|row| view(&node, row, &fields)).collect::<Value>()})))
}

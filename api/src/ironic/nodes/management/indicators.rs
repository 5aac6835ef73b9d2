//! A machine's lights.

use ironlease_model::{Node, node};
use ironlease_types::Refusal;
use ironlease_types::hardware::{Action, Feature, Indicator, Listed, Listing, Management};
use ironlease_types::names::{MAX_NAME_CHARS, check_length, quoted};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::{Call, ok, parse_word};
use crate::error::{Answer, ApiError};
use crate::ironic::resource::links;
use crate::route::{Route, Rule, get, put};

pub fn routes() -> Vec<Route> {
    let one = "/v1/nodes/{node}/management/indicators/{indicator}";
    vec![
        get("/v1/nodes/{node}/management/indicators", Rule::OWN_NODE, list, "List its indicators"),
        get(one, Rule::OWN_NODE, show, "Show an indicator"),
        put(one, Rule::Admin, set, "Set an indicator").body::<Body>(),
    ]
}

async fn read(call: &Call, node: &Node) -> Result<Vec<Indicator>, ApiError> {
    node.require_feature(Feature::ListIndicators, "get_supported_indicators")?;
    match call.read_bmc(node, Action::List(Listing::Indicators)).await?.listed {
        Some(Listed::Indicators(indicators)) => Ok(indicators),
        _ => Ok(Vec::new()),
    }
}

async fn list(call: Call) -> Answer {
    let view = |Indicator { name, is_read_only, states, .. }| {
        json!({
            "component": name.rsplit('@').next(),
            "readonly": is_read_only,
            "states": states,
            "links": links(&call, format!("nodes/{}/management/indicators/{name}", call.ident())),
            "name": name,
        })
    };
    let indicators = read(&call, &call.node().await?).await?;
    Ok(ok(&json!({"indicators": indicators.into_iter().map(view).collect::<Value>()})))
}

fn named(call: &Call) -> Result<&str, Refusal> {
    let name = call.parameter(1);
    check_length("An indicator's name", Some(name), 2 * MAX_NAME_CHARS)?;
    let malformed =
        || Refusal::invalid(format!("Malformed indicator name \"{}\". Write NAME@COMPONENT.", quoted(name)));
    name.contains('@').then_some(name).ok_or_else(malformed)
}

async fn show(call: Call) -> Answer {
    let (node, name) = (call.node().await?, named(&call)?);
    let indicator = read(&call, &node).await?.into_iter().find(|indicator| indicator.name == name);
    let unknown =
        || Refusal::invalid(format!("The node has no indicator {}. List its indicators.", quoted(name)));
    let state = indicator.ok_or_else(unknown)?.state;
    Ok(ok(&json!({"state": state.map_or_else(|| "unknown".to_owned(), |state| state.to_string())})))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Body {
    #[schemars(extend("enum" = ["on", "off", "blinking"]))]
    state: String,
}

async fn set(call: Call) -> Answer<()> {
    let state = call.json::<Body>()?.state.to_ascii_lowercase();
    let asking = call.on_node(|draft, node| {
        let name = named(&call)?.to_owned();
        node::manage(draft, node, Management::SetIndicator { name, state: parse_word("state", &state)? })
    });
    call.await_change(asking.await?).await
}

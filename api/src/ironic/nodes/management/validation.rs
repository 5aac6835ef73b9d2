//! Whether a node's settings suffice for each of its interfaces. No BMC is asked.

use ironlease_model::Node;
use ironlease_types::Refusal;
use ironlease_types::hardware::{Driver, Interface};
use serde_json::{Map, Value, json};
use strum::IntoEnumIterator;

use super::{bmc, unsupported};
use crate::call::{Call, ok};
use crate::error::Answer;
use crate::route::{Route, Rule, get};

pub fn routes() -> Vec<Route> {
    vec![
        get(
            "/v1/nodes/{node}/validate",
            Rule::OWN_NODE,
            by_path,
            "Check that each interface has what it needs",
        ),
        get("/v1/nodes/validate", Rule::WholeFleet, by_query, "Check a node's interfaces")
            .query("node node_uuid:uuid"),
    ]
}

async fn by_path(call: Call) -> Answer {
    Ok(ok(&results(&call.node().await?)))
}

async fn by_query(call: Call) -> Answer {
    let ident = call.param("node_uuid").or(call.param("node"));
    let ident = ident.ok_or_else(|| Refusal::invalid("Name the node with the parameter node."))?;
    call.read(|fleet| Ok(ok(&results(fleet.require(ident)?)))).await
}

fn results(node: &Node) -> Map<String, Value> {
    let result = |interface| match check(node, interface) {
        Ok(()) => json!({"result": true}),
        Err(reason) => json!({"result": false, "reason": reason}),
    };
    Interface::iter().filter(|&it| it != Interface::Vendor).map(|it| (it.to_string(), result(it))).collect()
}

fn check(node: &Node, interface: Interface) -> Result<(), String> {
    let settings = &node.settings;
    if interface == Interface::Deploy {
        settings.instance_traits().map_err(|refusal| refusal.message)?;
    }
    let checked = match interface {
        _ if settings.lacks(interface) => return Err(unsupported(settings.driver, interface).message),
        _ if settings.driver == Driver::FakeHardware => Ok(()),
        Interface::Boot | Interface::Deploy => {
            settings.request().and_then(|_| settings.check_deploy_options())
        }
        _ if matches!(settings.implementation(interface), "agent" | "noop") => Ok(()),
        _ => ironlease_drivers::validate(&bmc(node)),
    };
    checked.map_err(|evidence| evidence.detail)
}

//! Whether a node's settings suffice for each of its interfaces. No BMC is asked.

use ironlease_model::Node;
use ironlease_types::Refusal;
use ironlease_types::hardware::Interface;
use serde_json::{Map, Value, json};
use strum::IntoEnumIterator;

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
    Ok(ok(&results(&call, &call.node().await?)))
}

async fn by_query(call: Call) -> Answer {
    let ident = call.param("node_uuid").or(call.param("node"));
    let ident = ident.ok_or_else(|| Refusal::invalid("Name the node with the parameter node."))?;
    call.read(|fleet| Ok(ok(&results(&call, fleet.require(ident)?)))).await
}

fn results(call: &Call, node: &Node) -> Map<String, Value> {
    let result = |interface| match node.validate(interface, call.api.cluster.policy()) {
        Ok(()) => json!({"result": true}),
        Err(reason) => json!({"result": false, "reason": reason}),
    };
    Interface::iter().filter(|&it| it != Interface::Vendor).map(|it| (it.to_string(), result(it))).collect()
}

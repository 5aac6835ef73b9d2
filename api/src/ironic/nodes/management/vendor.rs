//! Vendor passthru. Only a fake machine has methods: those of Ironic's, with which clients are tested.

use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use ironlease_model::Node;
use ironlease_types::Refusal;
use ironlease_types::hardware::Interface;
use serde_json::{Map, Value, json};

use crate::call::{Call, ok};
use crate::error::Answer;
use crate::ironic::drivers::{no_handler, passthru};
use crate::route::{Route, Rule, get};

struct FakeMethod {
    name: &'static str,
    /// The word that the method compares its argument `bar` with.
    word: Option<&'static str>,
    is_async: bool,
    is_exclusive: bool,
}

const FAKE_METHODS: [FakeMethod; 4] = [
    FakeMethod { name: "second_method", word: Some("kazoo"), is_async: true, is_exclusive: true },
    FakeMethod { name: "third_method_sync", word: Some("meow"), is_async: false, is_exclusive: true },
    FakeMethod { name: "fourth_method_shared_lock", word: Some("woof"), is_async: true, is_exclusive: false },
    FakeMethod { name: "log_passthrough", word: None, is_async: true, is_exclusive: true },
];

pub fn routes() -> Vec<Route> {
    let path = "/v1/nodes/{node}/vendor_passthru";
    let mut routes = vec![get(format!("{path}/methods"), Rule::WholeFleet, list, "List its vendor methods")];
    routes.extend(passthru(path, "method", call_method));
    routes.extend(passthru(&format!("{path}/{{method}}"), "", call_method));
    routes
}

fn methods_of(node: &Node) -> &'static [FakeMethod] {
    if node.settings.implementation(Interface::Vendor) == "fake" { &FAKE_METHODS } else { &[] }
}

async fn list(call: Call) -> Answer {
    let view = |method: &FakeMethod| {
        let purpose = method
            .word
            .map_or_else(|| "Does nothing.".to_owned(), |word| format!("Tells whether bar is {word}."));
        let view = json!({
            "http_methods": ["POST"],
            "async": method.is_async,
            "attach": false,
            "require_exclusive_lock": method.is_exclusive,
            "description": purpose,
        });
        (method.name.to_owned(), view)
    };
    Ok(ok(&methods_of(&call.node().await?).iter().map(view).collect::<Map<_, _>>()))
}

async fn call_method(call: Call) -> Answer {
    let (node, name) = (call.node().await?, call.named("method").or(call.param("method")));
    let method =
        methods_of(&node).iter().find(|method| Some(method.name) == name).ok_or_else(|| no_handler(name))?;
    if call.method != Method::POST {
        return Err(Refusal::invalid(format!("The method {} takes only POST.", method.name)).into());
    }
    let arguments: Map<String, Value> = call.json()?;
    let bar = arguments.get("bar").filter(|bar| !bar.is_null() && *bar != "");
    if method.word.is_some() && bar.is_none() {
        return Err(Refusal::invalid(format!("The method {} needs the argument bar.", method.name)).into());
    }
    if method.is_async {
        return Ok(StatusCode::ACCEPTED.into_response());
    }
    Ok(ok(&(bar.and_then(Value::as_str) == method.word)))
}

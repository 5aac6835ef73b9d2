//! The JSON API under `/sim/`, with which users and tests look at machines and break them.

use http::StatusCode;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::message::{self, Request, Response, header};
use crate::{MachineFault, Sim};

type Refusal = (StatusCode, String);

pub fn handle(sim: &Sim, path: &[&str], request: &Request) -> Response {
    route(sim, path, request)
        .unwrap_or_else(|(status, error)| message::json(status, &json!({"error": error})))
}

fn route(sim: &Sim, path: &[&str], request: &Request) -> Result<Response, Refusal> {
    let find = |name| {
        sim.index_of(name).ok_or_else(|| (StatusCode::NOT_FOUND, format!("no machine is named {name}")))
    };
    let describe = |index| {
        // The address by which the caller reached us is the one most likely to work for a conductor.
        let host = header(request, "host").or(request.uri().authority().map(|authority| authority.as_str()));
        let mut machine = json!(sim.machine(index));
        machine["driver_info"] =
            sim.driver_info(&format!("http://{}", host.unwrap_or("localhost")), index).into();
        machine
    };
    let body: Result<Value, Refusal> = match (request.method().as_str(), path) {
        ("GET", ["machines"]) => Ok((0..sim.machine_count()).map(describe).collect()),
        ("GET", ["machines", name]) => Ok(describe(find(name)?)),
        ("PUT", ["machines", name, "faults"]) => {
            let index = find(name)?;
            sim.set_faults(index, &parse_faults(request.body())?);
            Ok(describe(index))
        }
        ("PUT", ["latency"]) => {
            let text = serde_json::from_slice::<String>(request.body()).ok();
            let latency = text.and_then(|text| humantime::parse_duration(&text).ok()).ok_or_else(|| {
                (
                    StatusCode::BAD_REQUEST,
                    "the body must be a duration as a JSON string, such as \"250ms\"".into(),
                )
            })?;
            sim.set_latency(latency);
            Ok(json!(humantime::format_duration(latency).to_string()))
        }
        ("GET", ["images"]) => Ok(json!({"requests": sim.image_requests()})),
        _ => Err((
            StatusCode::NOT_FOUND,
            "the calls are GET /sim/machines, GET /sim/machines/{name}, PUT /sim/machines/{name}/faults, \
             PUT /sim/latency and GET /sim/images"
                .into(),
        )),
    };
    Ok(message::json(StatusCode::OK, &body?))
}

fn parse_faults(body: &[u8]) -> Result<Vec<MachineFault>, Refusal> {
    let refuse = |problem: String| {
        let valid: Vec<_> = MachineFault::iter().map(|fault| fault.to_string()).collect();
        (StatusCode::BAD_REQUEST, format!("{problem}; the faults are {}", valid.join(", ")))
    };
    let names: Vec<String> =
        serde_json::from_slice(body).map_err(|_| refuse("the body must be a JSON list of names".into()))?;
    names.iter().map(|name| name.parse().map_err(|_| refuse(format!("no fault is named {name}")))).collect()
}

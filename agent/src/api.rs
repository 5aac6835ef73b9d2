//! The agent's HTTP API.

use axum::body::{Body, to_bytes};
use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use ironlease_types::agent::{Error, ErrorKind};
use ironlease_types::names::parse_flag;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::commands::history::Entry;
use crate::config_drive::MAX_ENCODED_BYTES;

const MAX_COMMAND_BYTES: usize = MAX_ENCODED_BYTES as usize + (1 << 20);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    agent_token: String,
    wait: String,
}

#[derive(Deserialize)]
struct Sent {
    name: String,
    params: serde_json::Map<String, Value>,
}

impl Agent {
    /// The agent's API, which may be nested under a prefix.
    pub fn router(&self) -> Router {
        Router::new()
            .route("/v1/commands", get(list).post(start))
            .route("/v1/commands/", get(list).post(start))
            .route("/v1/commands/{id}", get(show))
            .route("/v1/disk", get(disk))
            .route_layer(from_fn_with_state(self.clone(), require_token))
            .route("/v1/status", get(async || Json(json!({"version": crate::VERSION}))))
            .route_layer(from_fn_with_state(self.clone(), require_power))
            .with_state(self.clone())
    }
}

async fn require_power(State(agent): State<Agent>, request: Request, next: Next) -> Response {
    let answer = agent.0.host.power.while_on(next.run(request)).await;
    answer.unwrap_or_else(|_| fault(StatusCode::SERVICE_UNAVAILABLE, "The agent has stopped."))
}

async fn require_token(
    State(agent): State<Agent>,
    options: Query<Options>,
    request: Request,
    next: Next,
) -> Response {
    if agent.accepts(&options.agent_token) {
        next.run(request).await
    } else {
        fault(StatusCode::UNAUTHORIZED, "The agent_token is not this agent's.")
    }
}

async fn list(State(agent): State<Agent>) -> Json<Value> {
    let commands: Vec<_> = agent.0.history.entries().iter().map(|entry| agent.tell(entry)).collect();
    Json(json!({"commands": commands}))
}

async fn show(State(agent): State<Agent>, Path(id): Path<String>, options: Query<Options>) -> Response {
    match agent.0.history.entries().iter().find(|entry| entry.id == id) {
        Some(entry) => report(&agent, entry, &options).await,
        None => fault(StatusCode::NOT_FOUND, "No command has that id."),
    }
}

async fn start(State(agent): State<Agent>, options: Query<Options>, body: Body) -> Result<Response, Refused> {
    let invalid = |details: String| ErrorKind::BadParameters.because(details);
    let body = to_bytes(body, MAX_COMMAND_BYTES).await;
    let body =
        body.map_err(|_| invalid(format!("A command must arrive whole, in {MAX_COMMAND_BYTES} bytes.")))?;
    // The parser's own message could quote a secret.
    let sent: Sent = serde_json::from_slice(&body).map_err(|_| {
        invalid("A command must be a JSON object with a name and an object of params.".into())
    })?;
    drop(body);
    let entry = agent.start(&sent.name, sent.params.into())?;
    Ok(report(&agent, &entry, &options).await)
}

async fn report(agent: &Agent, entry: &Entry, options: &Options) -> Response {
    if entry.command.is_immediate() || parse_flag(&options.wait) == Some(true) {
        entry.outcome.wait().await;
    }
    Json(agent.tell(entry)).into_response()
}

async fn disk(State(agent): State<Agent>) -> Result<Response, Refused> {
    Ok(([(CONTENT_TYPE, "application/zstd")], Body::from_stream(agent.capture().await?)).into_response())
}

fn fault_body(status: StatusCode, text: &str) -> Value {
    json!({"faultcode": if status.is_server_error() { "Server" } else { "Client" }, "faultstring": text})
}

fn fault(status: StatusCode, text: &str) -> Response {
    (status, Json(fault_body(status, text))).into_response()
}

/// An error as an HTTP answer.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Refused(#[from] Error);

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.kind.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut body = fault_body(status, &self.0.details);
        body["type"] = <&str>::from(self.0.kind).into();
        (status, Json(body)).into_response()
    }
}

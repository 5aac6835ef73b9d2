//! Takes spans by OTLP over HTTP, and decodes them with OpenTelemetry's own schema.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value::{IntValue, StringValue};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;

#[derive(Clone, Debug)]
pub struct Span {
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub name: String,
    pub has_failed: bool,
    pub micros: std::ops::Range<u64>,
    /// Its own and its conductor's.
    pub tags: BTreeMap<String, String>,
}

impl Span {
    pub fn tag(&self, key: &str) -> &str {
        self.tags.get(key).map_or("", String::as_str)
    }

    pub fn conductor(&self) -> &str {
        self.tag("service.instance.id")
    }
}

pub struct Collector {
    pub url: String,
    bodies: Arc<Mutex<Vec<Bytes>>>,
}

impl Collector {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let collector =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), bodies: Arc::default() };
        let bodies = collector.bodies.clone();
        let routes =
            Router::new().route("/v1/traces", post(async move |body: Bytes| bodies.lock().push(body)));
        tokio::spawn(axum::serve(listener, routes).into_future());
        collector
    }

    /// All that it was sent, fields that [`Span`] leaves out included.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.bodies.lock().concat()).into()
    }

    pub fn spans(&self) -> Vec<Span> {
        let bodies = self.bodies.lock().clone();
        let mut spans = Vec::new();
        for batch in bodies
            .into_iter()
            .flat_map(|body| ExportTraceServiceRequest::decode(body).unwrap().resource_spans)
        {
            let resource = batch.resource.unwrap_or_default().attributes;
            spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| Span {
                trace: hex::encode(span.trace_id),
                id: hex::encode(span.span_id),
                parent: hex::encode(span.parent_span_id),
                name: span.name,
                has_failed: span.status.is_some_and(|status| status.code() == StatusCode::Error),
                micros: span.start_time_unix_nano / 1000..span.end_time_unix_nano / 1000,
                tags: resource.iter().chain(&span.attributes).map(tag).collect(),
            }));
        }
        spans
    }
}

fn tag(pair: &KeyValue) -> (String, String) {
    let value = match pair.value.clone().and_then(|any| any.value) {
        Some(StringValue(text)) => text,
        Some(IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    };
    (pair.key.clone(), value)
}

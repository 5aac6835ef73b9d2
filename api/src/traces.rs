//! Gives each request an id and a span. Only the matched route is recorded: a path or a query can hold a
//! secret.

use axum::extract::{MatchedPath, Request};
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::Response;
use ironlease_cluster::traces::{EXPORTED, TraceParent, mark_failed};
use tracing::field::Empty;
use tracing::{Instrument, Span, error_span, info_span};

const TRACEPARENT: &str = "traceparent";
/// Ironic sends both.
const REQUEST_ID_HEADERS: [&str; 2] = ["x-openstack-request-id", "openstack-request-id"];
/// The routes below these do the fleet's work. Probes, scrapes and the console's files start no trace.
const TRACED_ROOTS: [&str; 4] = ["/v1", "/fleet/", "/heat/", "/boot/"];

#[derive(Clone)]
struct RequestId(String);

/// The outermost layer, so that every refusal has an id too.
pub async fn identify(mut request: Request, next: Next) -> Response {
    // Not from the cluster's seeded source: an id must not change what a seed decides.
    let id = format!("req-{}", uuid::Builder::from_random_bytes(rand::random()).into_uuid());
    // At the highest level, so that the ids are there whichever lines are logged.
    let span = error_span!("request", request_id = id, trace_id = Empty);
    let (method, header) = (request.method().clone(), HeaderValue::from_str(&id));
    request.extensions_mut().insert(RequestId(id));
    let mut response = next.run(request).instrument(span.clone()).await;

    let (status, route) = (response.status().as_u16(), response.extensions().get::<MatchedPath>());
    let route = route.map(MatchedPath::as_str);
    span.in_scope(|| match status {
        // A 503 comes in floods, and its cause is logged where it arises.
        500.. if status != 503 => tracing::warn!(%method, route, status, "a request failed"),
        _ => tracing::debug!(%method, route, status, "answered a request"),
    });
    if let Ok(header) = header {
        REQUEST_ID_HEADERS
            .into_iter()
            .for_each(|name| _ = response.headers_mut().insert(name, header.clone()));
    }
    response
}

/// Joins the caller's trace, and leaves in `traceparent` what the request's writes are to carry.
pub async fn trace(mut request: Request, next: Next) -> Response {
    let Some(route) = request.extensions().get::<MatchedPath>().cloned() else {
        return next.run(request).await;
    };
    let is_traced = TRACED_ROOTS.iter().any(|root| route.as_str().starts_with(root));
    let span = if is_traced { server_span(&request, route.as_str()) } else { Span::none() };
    let sent = request.headers_mut().remove(TRACEPARENT);
    let caller = sent.and_then(|sent| TraceParent::parse(sent.to_str().ok()?));
    caller.iter().for_each(|caller| caller.adopt(&span));
    if let Some(parent) = TraceParent::of(&span).or(caller) {
        Span::current().record("trace_id", parent.trace_id());
        if let Ok(header) = parent.header().try_into() {
            request.headers_mut().insert(TRACEPARENT, header);
        }
    }

    let mut response = next.run(request).instrument(span.clone()).await;
    let status = response.status();
    span.record("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        mark_failed(&span, status.as_str());
    }
    response.extensions_mut().insert(route);
    response
}

fn server_span(request: &Request, route: &str) -> Span {
    const USUAL: [&str; 6] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"];
    let method = USUAL.into_iter().find(|usual| request.method() == *usual).unwrap_or("_OTHER");
    info_span!(
        target: EXPORTED, "request",
        otel.name = format!("{method} {route}"),
        otel.kind = "server",
        http.request.method = method,
        http.route = route,
        http.response.status_code = Empty,
        ironlease.request_id = request.extensions().get().map(|RequestId(id)| id.as_str()),
    )
}

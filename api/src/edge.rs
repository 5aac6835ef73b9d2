//! What happens to every request before it is routed, and to every answer on its way out.

use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::Response;
use ironlease_types::names::quoted;
use prometheus::{HistogramVec, Registry, exponential_buckets, register_histogram_vec_with_registry};
use tokio::time::Instant;

use crate::error::{ApiError, Dialect};
use crate::ironic::Version;

pub async fn handle(mut request: Request, next: Next) -> Response {
    rewrite_path(request.uri_mut(), |path| path.strip_suffix('/').filter(|_| path != "/").map(Into::into));
    crate::boot::keys::take_from_path(&mut request);
    follow_bookmark(request.uri_mut());
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let root = uri.path().split('/').nth(1).unwrap_or_default();
    let mut response =
        if root == "v1" { Version::negotiate(request, next).await } else { next.run(request).await };

    let status = response.status();
    let error = response.extensions_mut().remove::<ApiError>().or_else(|| {
        let path = quoted(uri.path());
        let (code, message) = match status {
            StatusCode::NOT_FOUND => ("no_such_route", format!("There is no route {path} in this release.")),
            StatusCode::METHOD_NOT_ALLOWED => ("no_such_method", format!("{path} does not take {method}.")),
            // The router's own refusal of a path that is not UTF-8.
            StatusCode::BAD_REQUEST => ("invalid", format!("The path {path} is malformed.")),
            _ => return None,
        };
        Some(ApiError::new(status, code, message))
    });
    if let Some(error) = error {
        let dialect = match root {
            "fleet" => Dialect::Fleet,
            "heat" => Dialect::Heat,
            _ => Dialect::Ironic,
        };
        error.render(&mut response, dialect);
    }
    response
}

/// Ironic's "bookmark" links leave out the version.
fn follow_bookmark(uri: &mut Uri) {
    const COLLECTIONS: [&str; 11] = [
        "allocations",
        "chassis",
        "conductors",
        "deploy_templates",
        "drivers",
        "inspection_rules",
        "nodes",
        "portgroups",
        "ports",
        "runbooks",
        "volume",
    ];
    if uri.path().split('/').nth(1).is_some_and(|first| COLLECTIONS.contains(&first)) {
        rewrite_path(uri, |path| Some(format!("/v1{path}")));
    }
}

/// Gives a URI another path, if `rewrite` has one, and keeps its query.
pub fn rewrite_path(uri: &mut Uri, rewrite: impl FnOnce(&str) -> Option<String>) {
    let Some(path) = rewrite(uri.path()) else { return };
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    if let Ok(rewritten) = (path + &query).parse() {
        *uri = rewritten;
    }
}

pub fn request_durations(registry: &Registry) -> prometheus::Result<HistogramVec> {
    register_histogram_vec_with_registry!(
        "ironlease_http_request_duration_seconds",
        "How long API requests took until their answer began.",
        &["method", "route", "status"],
        exponential_buckets(0.001, 4.0, 8)?,
        registry
    )
}

pub async fn measure(State(durations): State<HistogramVec>, request: Request, next: Next) -> Response {
    const USUAL: [Method; 5] = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
    // Labels come from fixed sets, so that no client can grow the metrics.
    let method = Some(request.method().clone()).filter(|method| USUAL.contains(method));
    let route = request.extensions().get::<MatchedPath>().cloned();
    let began = Instant::now();
    let response = next.run(request).await;
    let status = response.status();
    let labels = [
        method.as_ref().map_or("other", Method::as_str),
        route.as_ref().map_or("none", MatchedPath::as_str),
        status.as_str(),
    ];
    durations.with_label_values(&labels).observe(began.elapsed().as_secs_f64());
    response
}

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
    drop_trailing_slash(request.uri_mut());
    crate::boot::keys::take_from_path(&mut request);
    follow_bookmark(request.uri_mut());
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let is_under = |root| {
        uri.path().strip_prefix(root).is_some_and(|rest: &str| rest.is_empty() || rest.starts_with('/'))
    };
    let mut response =
        if is_under("/v1") { Version::negotiate(request, next).await } else { next.run(request).await };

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
        let dialect = if is_under("/fleet") {
            Dialect::Fleet
        } else if is_under("/heat") {
            Dialect::Heat
        } else {
            Dialect::Ironic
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
    let is_bookmark = uri.path().split('/').nth(1).is_some_and(|first| COLLECTIONS.contains(&first));
    let versioned =
        uri.path_and_query().filter(|_| is_bookmark).and_then(|rest| format!("/v1{rest}").parse().ok());
    if let Some(versioned) = versioned {
        *uri = versioned;
    }
}

fn drop_trailing_slash(uri: &mut Uri) {
    let Some(path) = uri.path().strip_suffix('/').filter(|path| !path.is_empty()) else { return };
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    if let Ok(trimmed) = format!("{path}{query}").parse() {
        *uri = trimmed;
    }
}

#[derive(Clone)]
pub struct HttpMetrics(HistogramVec);

impl HttpMetrics {
    pub fn new(registry: &Registry) -> Self {
        let register = || {
            register_histogram_vec_with_registry!(
                "ironlease_http_request_duration_seconds",
                "How long API requests took until their answer began.",
                &["method", "route", "status"],
                exponential_buckets(0.001, 4.0, 8)?,
                registry
            )
        };
        Self(register().expect("the name is valid, and a registry serves one conductor"))
    }
}

pub async fn measure(State(metrics): State<HttpMetrics>, request: Request, next: Next) -> Response {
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
    metrics.0.with_label_values(&labels).observe(began.elapsed().as_secs_f64());
    response
}

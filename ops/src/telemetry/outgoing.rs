//! A span for each HTTP request to a BMC, an agent or an image server.

use async_trait::async_trait;
use ironlease_cluster::traces::{EXPORTED, mark_failed};
use ironlease_drivers::Transport;
use ironlease_drivers::transport::{RequestBody, ResponseBody, Route, TransportError};
use opentelemetry_http::{Request, Response};
use tracing::field::Empty;
use tracing::{Instrument, info_span};

pub struct Traced<T>(pub T);

#[async_trait]
impl<T: Transport> Transport for Traced<T> {
    async fn exchange(
        &self,
        request: Request<RequestBody>,
        route: &Route,
    ) -> Result<Response<ResponseBody>, TransportError> {
        let (method, uri) = (request.method().as_str(), request.uri());
        let span = info_span!(
            target: EXPORTED, "call",
            otel.name = method,
            otel.kind = "client",
            http.request.method = method,
            server.address = uri.host(),
            server.port = uri.port_u16().map(i64::from),
            url.path = redfish_path(uri.path()),
            http.response.status_code = Empty,
        );
        let answer = self.0.exchange(request, route).instrument(span.clone()).await;
        match answer.as_ref().map(Response::status) {
            Ok(status) => {
                span.record("http.response.status_code", i64::from(status.as_u16()));
                if status.is_client_error() || status.is_server_error() {
                    mark_failed(&span, status.as_str());
                }
            }
            Err(TransportError::Timeout(_)) => mark_failed(&span, "timeout"),
            Err(_) => mark_failed(&span, "no_answer"),
        }
        answer
    }
}

/// The part of a path that a span may show. Others may be signed, and some BMCs name a session by its token.
fn redfish_path(path: &str) -> Option<&str> {
    const SESSIONS: &str = "/sessions";
    let path = &path[path.find("/redfish/v1")?..];
    Some(
        path.to_ascii_lowercase()
            .find(&format!("{SESSIONS}/"))
            .map_or(path, |at| &path[..at + SESSIONS.len()]),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_redfish_path_without_its_session_is_recorded() {
        for (path, recorded) in [
            ("/proxy/secret/redfish/v1/Systems/1", Some("/redfish/v1/Systems/1")),
            ("/redfish/v1/SessionService/Sessions/secret", Some("/redfish/v1/SessionService/Sessions")),
            ("/redfish/v1/sessions/secret/", Some("/redfish/v1/sessions")),
            ("/images/secret/os.iso", None),
        ] {
            assert_eq!(super::redfish_path(path), recorded);
        }
    }
}

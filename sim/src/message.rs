//! Whole requests and responses, as the handlers see them.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, StatusCode};
use serde_json::Value;

pub type Request = http::Request<Bytes>;
pub type Response = http::Response<Bytes>;

pub fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub fn content(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = empty(status).map(|_| body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn json(status: StatusCode, body: &Value) -> Response {
    content(status, "application/json", body.to_string())
}

pub fn web_page() -> Response {
    content(StatusCode::OK, "text/html", "<!DOCTYPE html>\n<html><body>Please sign in.</body></html>\n")
}

pub fn with_header(mut response: Response, name: &'static str, value: &str) -> Response {
    response
        .headers_mut()
        .extend(HeaderValue::from_str(value).ok().map(|value| (HeaderName::from_static(name), value)));
    response
}

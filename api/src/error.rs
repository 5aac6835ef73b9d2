//! The one place where failures become status codes and bodies.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use ironlease_cluster::store::StoreError;
use ironlease_cluster::{Error, FollowError};
use ironlease_types::{Fault, Hint, Refusal, RefusalKind};
use serde_json::{Map, Value, json};

const DEFAULT_RETRY_AFTER_SECS: u32 = 2;

pub type Answer<T = Response> = Result<T, ApiError>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Ironic,
    Heat,
    /// RFC 9457 problem documents.
    Fleet,
}

#[derive(Clone, Debug)]
pub struct ApiError {
    status: StatusCode,
    code: &'static str,
    message: String,
    retry_after_secs: Option<u32>,
    /// Further members of a problem document.
    members: Map<String, Value>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        let retry_after_secs =
            matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS)
                .then_some(DEFAULT_RETRY_AFTER_SECS);
        Self { status, code, message: message.into(), retry_after_secs, members: Map::new() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Refusal::invalid(message).into()
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Refusal::new(RefusalKind::Unavailable, message).into()
    }

    pub fn internal(error: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", error.to_string())
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn with(mut self, member: &str, value: impl serde::Serialize) -> Self {
        self.members.insert(member.to_owned(), json!(value));
        self
    }

    /// Writes the body of a response that so far has only a status.
    pub fn render(mut self, response: &mut Response, dialect: Dialect) {
        // Heat answers 400 for every limit, so a template's size gives the same status however large it is.
        if dialect == Dialect::Heat && self.status == StatusCode::PAYLOAD_TOO_LARGE {
            self = Self::invalid(format!("{} A template may have up to 512 KiB.", self.message));
            *response.status_mut() = self.status;
        }
        let Self { status, code, message, retry_after_secs, mut members } = self;
        let title = status.canonical_reason().unwrap_or_default();
        let (content_type, body) = if dialect == Dialect::Heat {
            let error = json!({"type": code, "message": message, "traceback": null});
            let hint = members.remove("hint");
            (
                "application/json",
                json!({"code": status.as_u16(), "title": title, "explanation": message, "error": error, "hint": hint}),
            )
        } else if dialect == Dialect::Fleet {
            let standard = json!({"type": "about:blank", "title": title, "status": status.as_u16(), "code": code, "detail": message});
            members.extend(standard.as_object().cloned().unwrap_or_default());
            ("application/problem+json", Value::Object(members))
        } else {
            let inner = match code {
                "no_such_route" | "version_refused" => {
                    json!({"code": status.as_u16(), "title": title, "description": message})
                }
                _ => {
                    let side = if status.is_server_error() { "Server" } else { "Client" };
                    json!({"faultcode": side, "faultstring": message, "debuginfo": null})
                }
            };
            ("application/json", json!({"error_message": inner.to_string()}))
        };
        *response.body_mut() = body.to_string().into();
        let headers = response.headers_mut();
        headers.remove(axum::http::header::CONTENT_LENGTH);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        // Ironic's body has no place for it.
        headers.insert("x-ironlease-error", HeaderValue::from_static(code));
        headers.extend(retry_after_secs.map(|secs| (RETRY_AFTER, HeaderValue::from(secs))));
    }
}

/// The edge, which knows the dialect, writes the body.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

impl From<&Hint> for ApiError {
    fn from(hint: &Hint) -> Self {
        let status = match hint.fault {
            Fault::Client => StatusCode::UNPROCESSABLE_ENTITY,
            Fault::Host => StatusCode::BAD_GATEWAY,
            Fault::Service => StatusCode::SERVICE_UNAVAILABLE,
        };
        let error = Self::new(status, hint.code.into(), &hint.message).with("hint", hint);
        Self { retry_after_secs: hint.retry_after_secs, ..error }
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        if let Some(hint) = refusal.hint {
            return Self::from(&*hint);
        }
        let status = match refusal.kind {
            RefusalKind::Invalid => StatusCode::BAD_REQUEST,
            RefusalKind::NotFound => StatusCode::NOT_FOUND,
            RefusalKind::Conflict | RefusalKind::Busy => StatusCode::CONFLICT,
            RefusalKind::Forbidden => StatusCode::FORBIDDEN,
            RefusalKind::TooNew => StatusCode::NOT_ACCEPTABLE,
            RefusalKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        let mut error = Self::new(status, refusal.kind.into(), refusal.message);
        if refusal.kind == RefusalKind::Busy {
            error.retry_after_secs = Some(DEFAULT_RETRY_AFTER_SECS);
        }
        error
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let (code, advice) = match error {
            Error::Refused(refusal) => return refusal.into(),
            Error::TooLarge => {
                let message = format!("The request failed: {error}. Send less, or make the records smaller.");
                return Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message);
            }
            Error::InDoubt => ("in_doubt", "Read the resource before you repeat the request"),
            Error::Store(StoreError::Full) => ("store_full", "Nothing was changed"),
            Error::Store(_) | Error::Fenced => {
                ("store_unavailable", "Nothing was changed; retry, here or on another conductor")
            }
        };
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, format!("The request failed: {error}. {advice}."))
    }
}

impl From<FollowError> for ApiError {
    fn from(error: FollowError) -> Self {
        match error {
            FollowError::Failed(error) => error.into(),
            FollowError::TooOld(_) => Self::new(StatusCode::GONE, "cursor_too_old", error.to_string()),
        }
    }
}

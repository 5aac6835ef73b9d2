//! Why a request was not accepted.

use std::fmt::Display;

use strum::IntoStaticStr;

use crate::Hint;
use crate::names::quoted;

/// One variant for each different reaction that a caller can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum RefusalKind {
    /// Change the request.
    Invalid,
    NotFound,
    /// The request contradicts something that exists.
    Conflict,
    /// An operation is under way: the same request can succeed when it has ended.
    Busy,
    /// The node is protected.
    Forbidden,
    /// It needs a later API version than the request asked for.
    TooNew,
    /// Nobody can do it at present.
    Unavailable,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    /// Names the cause and the remedy.
    pub message: String,
    pub hint: Option<Box<Hint>>,
}

impl Refusal {
    pub fn new(kind: RefusalKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(RefusalKind::Invalid, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(RefusalKind::Conflict, message)
    }

    pub fn not_found(noun: &str, ident: impl Display) -> Self {
        Self::new(RefusalKind::NotFound, format!("{noun} {} could not be found.", quoted(&ident.to_string())))
    }
}

impl From<Hint> for Refusal {
    fn from(hint: Hint) -> Self {
        Self { kind: RefusalKind::Invalid, message: hint.message.clone(), hint: Some(Box::new(hint)) }
    }
}

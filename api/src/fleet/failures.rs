//! Finds the records of a list by how they failed.

use ironlease_types::{Cause, Fault, Hint, Refusal};

use crate::call::Call;

pub fn code_of(hint: Option<&Hint>) -> Option<&'static str> {
    hint.map(|hint| hint.code.into())
}

/// The filter `failed_by`. It is given whether a record has failed, and its hint.
pub fn failed_by(call: &Call) -> Result<impl Fn(bool, Option<&Hint>) -> bool + use<>, Refusal> {
    let by_client = match call.param("failed_by") {
        None => None,
        Some("client") => Some(true),
        Some("fleet") => Some(false),
        Some(_) => return Err(Refusal::invalid("failed_by must be client or fleet.")),
    };
    Ok(move |has_failed, hint: Option<&Hint>| {
        let is_clients = hint.is_some_and(|hint| hint.fault == Fault::Client || hint.code == Cause::Aborted);
        by_client.is_none_or(|wanted| has_failed && is_clients == wanted)
    })
}

//! Answers with a file, or with the range of it that was asked for.

use std::ops::Range;

use axum::body::Body;
use axum::http::header::{
    ACCEPT_RANGES, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, IF_RANGE, RANGE,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use crate::error::ApiError;

pub const BINARY: &str = "application/octet-stream";

/// A file of unknown size is sent whole: `read` is then asked for all that there may be.
pub fn answer(
    request: &HeaderMap,
    content_type: &'static str,
    size_bytes: Option<u64>,
    read: impl FnOnce(Range<u64>) -> Body,
) -> Response {
    let kind = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store")];
    let Some(size) = size_bytes else { return (kind, read(0..u64::MAX)).into_response() };
    let extent = |bytes: u64| [(ACCEPT_RANGES, "bytes".to_owned()), (CONTENT_LENGTH, bytes.to_string())];
    // No validator is ever sent, so no condition can hold.
    let range = request.get(RANGE).filter(|_| !request.contains_key(IF_RANGE));
    match range.and_then(|range| byte_range(range.to_str().ok()?, size)) {
        None => (kind, extent(size), read(0..size)).into_response(),
        Some(range) if range.is_empty() => {
            let message = format!("The image has {size} bytes.");
            let error = ApiError::new(StatusCode::RANGE_NOT_SATISFIABLE, "bad_range", message);
            ([(CONTENT_RANGE, format!("bytes */{size}"))], error).into_response()
        }
        Some(range) => {
            let place = [(CONTENT_RANGE, format!("bytes {}-{}/{size}", range.start, range.end - 1))];
            (StatusCode::PARTIAL_CONTENT, kind, extent(range.end - range.start), place, read(range))
                .into_response()
        }
    }
}

/// BMCs read virtual media in single ranges. Any other form gets the whole image, as HTTP allows.
fn byte_range(header: &str, size: u64) -> Option<Range<u64>> {
    Some(match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", count) => size.saturating_sub(count.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => first.parse().ok()?..last.parse::<u64>().ok()?.saturating_add(1).min(size),
    })
}

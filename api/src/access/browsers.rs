//! A browser lends any page its place in the network, and its remembered login. No page of another
//! origin may use them here.

use std::net::IpAddr;

use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use ironlease_types::names::quoted;

use crate::error::ApiError;

/// `host_names` is given if there is no login. With one, a page that has pointed its own name at
/// this address gains nothing, because the browser has no login for that name.
pub fn check(request: &Parts, host_names: Option<&Vec<String>>) -> Result<(), ApiError> {
    let header = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    // A WebSocket begins as a GET, and a browser lets any page open one.
    let writes_from_elsewhere = (!request.method.is_safe() || header("upgrade").is_some())
        && header("origin")
            .is_some_and(|origin| origin.split_once("://").map(|(_, host)| host) != header("host"));
    let is_fetched_from_elsewhere = matches!(header("sec-fetch-site"), Some("cross-site" | "same-site"))
        && header("sec-fetch-dest") != Some("document");
    if writes_from_elsewhere || is_fetched_from_elsewhere {
        let message = "A web page of another origin may not read or change anything here.";
        return Err(ApiError::new(StatusCode::FORBIDDEN, "cross_origin", message));
    }

    // A script can change the last two, but not leave them out. Programs and their proxies may use
    // any name.
    let is_browser =
        ["origin", "sec-fetch-site", "accept-language"].iter().any(|name| header(name).is_some())
            || header("user-agent").is_some_and(|agent| agent.starts_with("Mozilla/"));
    let host = header("host").unwrap_or_default();
    if is_browser && host_names.is_some_and(|names| !is_ours(host, names)) {
        let message = format!(
            "This API has no login, so it does not answer a browser that calls it '{}'. Use its address, \
             or add that name to --allowed-hosts.",
            quoted(host)
        );
        return Err(ApiError::new(StatusCode::FORBIDDEN, "unknown_host", message));
    }
    Ok(())
}

fn is_ours(host: &str, names: &[String]) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']).trim_end_matches('.');
        let mut names = names.iter().map(String::as_str).chain(["localhost"]);
        host.parse::<IpAddr>().is_ok() || names.any(|name| name.eq_ignore_ascii_case(host))
    })
}

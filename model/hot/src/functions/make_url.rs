//! `make_url`, which escapes as Python does and normalises nothing.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{map, string};
use crate::error::{Result, refuse};
use crate::limits::Budget;
use crate::python;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'.').remove(b'-').remove(b'~');
const IN_HOST: &AsciiSet = &ESCAPED.remove(b':');
const IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');

pub fn build(parts: &Value, budget: &Budget) -> Result<Value> {
    let part = |key| if parts[key].is_null() { Ok("") } else { string(&parts[key]) };
    let escape = |text: &str, set| utf8_percent_encode(text, set).to_string();
    let marked = |mark: &str, text: String| if text.is_empty() { text } else { format!("{mark}{text}") };

    let scheme = part("scheme")?;
    if scheme.contains(':') {
        return refuse!("the scheme contains `:`; leave that out");
    }
    let login = escape(part("username")?, ESCAPED) + &marked(":", escape(part("password")?, ESCAPED));
    let mut authority = if login.is_empty() { login } else { login + "@" };
    let host = escape(part("host")?.trim_start_matches('[').trim_end_matches(']'), IN_HOST);
    authority += &if host.contains(':') { format!("[{host}]") } else { host };
    match python::integer(&parts["port"]) {
        Some(port @ 1..=65535) => authority += &format!(":{port}"),
        _ if parts["port"].is_null() => {}
        _ => return refuse!("the port must be a number from 1 to 65535"),
    }
    let in_query = |text: &str| escape(text, IN_PATH).replace("%20", "+");
    let query: Vec<_> = map(&parts["query"])?
        .map(|(key, value)| format!("{}={}", in_query(key), in_query(&python::text(value))))
        .collect();

    let mut url = if scheme.is_empty() { String::new() } else { format!("{scheme}:") };
    let path = escape(part("path")?, IN_PATH);
    if authority.is_empty() && scheme.is_empty() {
        url += &path;
    } else {
        url += &format!("//{authority}{}", if path.starts_with('/') { path } else { marked("/", path) });
    }
    url += &marked("?", query.join("&"));
    url += &marked("#", escape(part("fragment")?, IN_PATH));
    budget.hold(url.len())?;
    Ok(url.into())
}

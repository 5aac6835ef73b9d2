//! The kinds of value that settings have. No message quotes the text.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

const LONGEST_DURATION: Duration = Duration::from_hours(30 * 24);

pub fn text<T: From<String>>(text: &str) -> Result<T> {
    Ok(text.to_owned().into())
}

pub fn list(text: &str) -> Result<Vec<String>> {
    Ok(text.split([',', ';', ' ']).filter(|item| !item.is_empty()).map(str::to_owned).collect())
}

pub fn switch(text: &str) -> Result<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => anyhow::bail!("write true or false"),
    }
}

pub fn word<T: std::str::FromStr>(choices: &'static str) -> impl Fn(&str) -> Result<T> {
    move |text| text.trim().to_lowercase().parse().ok().with_context(|| format!("write {choices}"))
}

pub fn count(least: u32) -> impl Fn(&str) -> Result<usize> {
    move |text| {
        let count = text.trim().parse::<u32>().ok().filter(|count| *count >= least);
        Ok(count.with_context(|| format!("write a whole number, {least} at least"))? as usize)
    }
}

pub fn share(text: &str) -> Result<f64> {
    text.trim()
        .parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .context("write a number from 0 to 1, such as 0.1")
}

/// A bare number counts seconds.
pub fn duration(least: Duration) -> impl Fn(&str) -> Result<Duration> {
    move |text| {
        let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let duration = seconds.or_else(|| humantime::parse_duration(text.trim()).ok());
        let duration = duration.context("write a duration, such as 500ms, 30s or 2m")?;
        ensure!((least..=LONGEST_DURATION).contains(&duration), "it must be from {least:?} to 30 days");
        Ok(duration)
    }
}

pub fn bytes(text: &str) -> Result<u64> {
    let size = text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|size| *size > 0).context("write a size, such as 500MB or 64GiB")
}

pub fn address(text: &str) -> Result<SocketAddr> {
    let found = text.trim().to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.context("write an address and a port, such as 127.0.0.1:6385")
}

pub fn http_url(text: &str) -> Result<url::Url> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.context("write an http:// or https:// URL")
}

//! The kinds of value that settings have. No message quotes the text.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::IpNet;
use ironlease_types::names::quoted;
use ironlease_types::{Architecture, ImageUrl};

const LONGEST_DURATION: Duration = Duration::from_hours(30 * 24);
/// The clean steps that Ironlease's agent and ironic-python-agent come with.
#[rustfmt::skip]
const CLEAN_STEPS: &[&str] = &[
    "erase_devices", "erase_devices_metadata", "erase_devices_express", "erase_pstore", "clean_uefi_nvram",
    "delete_configuration", "create_configuration", "burnin_cpu", "burnin_gpu", "burnin_disk", "burnin_memory",
    "burnin_network",
];

pub fn text(text: &str) -> Result<String> {
    Ok(text.to_owned())
}

pub fn path(text: &str) -> Result<PathBuf> {
    ensure!(!text.starts_with(['~', '$']), "only a shell expands ~ and $; write the whole path");
    ensure!(text.trim() == text, "it starts or ends with a space; remove that");
    Ok(text.into())
}

pub fn list(text: &str) -> Vec<String> {
    let is_separator = |c: char| c.is_whitespace() || ",;".contains(c);
    text.split(is_separator).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

pub fn switch(text: &str) -> Result<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => bail!("write true or false"),
    }
}

pub fn word<T: FromStr>(choices: &'static str) -> impl Fn(&str) -> Result<T> {
    move |text| text.trim().to_lowercase().parse().ok().with_context(|| format!("write {choices}"))
}

/// A value whose own parser says what is wrong with it, as in "is not a URL".
pub fn parsed<T: FromStr<Err: Display>>(text: &str) -> Result<T> {
    text.parse().map_err(|why| anyhow!("it {why}"))
}

pub fn count(least: u32) -> impl Fn(&str) -> Result<usize> {
    move |text| {
        let count = text.trim().parse::<u32>().ok().filter(|count| *count >= least);
        Ok(count.with_context(|| format!("write a whole number, {least} at least"))? as usize)
    }
}

pub fn own_address(text: &str) -> Result<IpAddr> {
    let address = text.trim().trim_matches(['[', ']']).parse::<IpAddr>().ok();
    address.filter(|it| !it.is_unspecified()).context("write one IP address of this machine, with no port")
}

pub fn port_range(text: &str) -> Result<RangeInclusive<u16>> {
    let ends = text.split_once(['-', ':']).map(|(first, last)| (first.trim().parse(), last.trim().parse()));
    match ends {
        Some((Ok(first @ 1..), Ok(last))) if first <= last => Ok(first..=last),
        _ => bail!("write the first and the last port, such as 10000-29999"),
    }
}

pub fn networks(items: Vec<String>) -> Result<Vec<IpNet>> {
    let network = |item: &String| item.parse().ok().or_else(|| item.parse::<IpAddr>().ok().map(IpNet::from));
    items
        .iter()
        .map(network)
        .collect::<Option<_>>()
        .context("write addresses or networks, such as 10.0.1.0/24")
}

pub fn share(text: &str) -> Result<f64> {
    text.trim()
        .parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .context("write a number from 0 to 1, such as 0.1")
}

/// A duration from `least` to 30 days. A bare number counts seconds.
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
    // A bare 64 would count bytes, and is meant as something else.
    let least = if text.contains(char::is_alphabetic) { 1 } else { bytesize::MIB };
    size.filter(|size| *size >= least).context("write a size with its unit, such as 500MB or 64GiB")
}

pub fn address(text: &str) -> Result<SocketAddr> {
    let found = text.trim().to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.context("write an address and a port, such as 127.0.0.1:6385")
}

pub fn http_url(text: &str) -> Result<url::Url> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.context("write an http:// or https:// URL")
}

/// Names as a browser sends them in `Host`, without the port.
pub fn host_names(names: Vec<String>) -> Result<Vec<String>> {
    let host =
        |name: &String| url::Host::parse(name.trim_end_matches('.')).ok().filter(|_| !name.contains('*'));
    let hosts = names.iter().map(|name| Some(host(name)?.to_string())).collect::<Option<_>>();
    hosts.context("write each name in full, such as ironlease.example, with no scheme, port or *")
}

/// A directory or an S3 URL.
pub fn image_store(text: &str) -> Result<String> {
    let is_near_url = text.to_lowercase().starts_with("s3:") && !text.starts_with("s3://");
    ensure!(!is_near_url, "write a bucket as s3://bucket/prefix");
    path(text).map(|_| text.to_owned())
}

pub fn kernel_parameters(words: Vec<String>) -> Result<String> {
    ironlease_model::kernel_parameters(&words.join(" ")).map_err(|why| anyhow!("it {why}"))
}

/// Patterns of event types. A misspelt one would silently match nothing.
pub fn event_patterns(patterns: Vec<String>) -> Result<Vec<String>> {
    patterns.iter().try_for_each(|pattern| ironlease_model::check_pattern(pattern))?;
    Ok(patterns)
}

/// Ironic's form, with a colon, is taken too.
pub fn by_architecture(entries: Vec<String>) -> Result<BTreeMap<Architecture, ImageUrl>> {
    let mut urls = BTreeMap::new();
    for entry in entries.iter().flat_map(|text| text.split(',')).filter(|entry| !entry.trim().is_empty()) {
        let pair =
            entry.split_once(['=', ':']).and_then(|(name, url)| Some((name.trim().parse().ok()?, url)));
        let (architecture, url): (Architecture, _) =
            pair.context("write each as x86_64=URL or aarch64=URL, and a comma in a URL as %2C")?;
        let url = url.trim().parse().map_err(|why| anyhow!("its URL for {architecture} {why}"))?;
        ensure!(urls.insert(architecture, url).is_none(), "it names {architecture} twice; keep one of them");
    }
    Ok(urls)
}

pub fn priorities(entries: Vec<String>) -> Result<BTreeMap<String, u32>> {
    let text = entries.join(",").split(['=', ':']).map(str::trim).collect::<Vec<_>>().join("=");
    let mut priorities = BTreeMap::new();
    for entry in list(&text) {
        let pair = entry.split_once('=').and_then(|(step, priority)| Some((step, priority.parse().ok()?)));
        let (step, priority) = pair.context("write each as step=priority, such as erase_devices=0")?;
        let step = clean_step(step)?;
        let is_new = priorities.insert(step.to_owned(), priority).is_none();
        ensure!(is_new, "it names the step {} twice; keep one of them", quoted(step));
    }
    Ok(priorities)
}

/// A step's name without its interface. Only the interface tells a custom step from a misspelt one.
fn clean_step(written: &str) -> Result<&str> {
    let in_interface = written.strip_prefix("deploy.").or(written.strip_prefix("raid."));
    let step = in_interface.unwrap_or(written);
    let nearest = CLEAN_STEPS.iter().map(|known| (strsim::osa_distance(step, known), known)).min();
    match nearest {
        Some((0, _)) => Ok(step),
        Some((1..=2, meant)) => bail!("there is no clean step {}; did you mean {meant}?", quoted(step)),
        _ if in_interface.is_some() && !step.is_empty() => Ok(step),
        _ => bail!(
            "there is no clean step {}; use one of {}, or write a custom agent's step as deploy.NAME or raid.NAME",
            quoted(step),
            CLEAN_STEPS.join(", ")
        ),
    }
}

//! The address of an image, and the rule for which addresses a conductor will fetch.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use url::{Host, Url};

use crate::secret::MASK;

pub const MAX_URL_BYTES: usize = 4096;

/// An http(s) URL that a conductor may fetch. It prints without its login and query, either of
/// which can hold a secret.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageUrl(Url);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlRefused {
    #[error("is longer than {MAX_URL_BYTES} bytes")]
    TooLong,
    #[error("is not an http:// or https:// URL")]
    NotHttp,
    #[error("names a link-local, multicast or unspecified address, which is never fetched")]
    ForbiddenAddress,
}

impl ImageUrl {
    /// The whole URL, secrets included: for the request itself, never for a message.
    pub fn expose(&self) -> &Url {
        &self.0
    }

    /// What opens a file that a conductor serves to one machine. BMCs want such a URL to end in `.iso`.
    pub fn path_secret(&self) -> Option<&str> {
        self.0.path().split_once("/boot/nodes/")?.1.split('/').nth(1).filter(|secret| !secret.is_empty())
    }
}

/// Link-local addresses are refused because cloud metadata services live there.
pub fn may_fetch_from(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => !(v4.is_link_local() || v4.is_multicast() || v4.is_unspecified()),
        IpAddr::V6(v6) => !(v6.is_unicast_link_local() || v6.is_multicast() || v6.is_unspecified()),
    }
}

/// The hosts that images may come from. With no entry, every host may.
#[derive(Clone, Debug, Default)]
pub struct AllowedHosts(Vec<HostRule>);

#[derive(Clone, Debug)]
enum HostRule {
    Name(String),
    /// With its leading dot.
    NamesEndingIn(String),
    Network(IpNet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "write each host as images.example, *.example, 10.0.0.5 or 10.0.0.0/24, with no scheme, port or path"
)]
pub struct BadHostRule;

impl AllowedHosts {
    pub fn new(entries: &[impl AsRef<str>]) -> Result<Self, BadHostRule> {
        entries.iter().map(|entry| entry.as_ref().parse()).collect::<Result<_, _>>().map(Self)
    }

    /// A URL is judged as it is written: a network admits addresses, never the names that lead to them.
    pub fn allow(&self, url: &ImageUrl) -> bool {
        self.0.is_empty() || url.0.host().is_some_and(|host| self.0.iter().any(|rule| rule.admits(&host)))
    }
}

impl HostRule {
    fn admits(&self, host: &Host<&str>) -> bool {
        match (self, host) {
            (Self::Name(name), Host::Domain(host)) => host.trim_end_matches('.') == name,
            (Self::NamesEndingIn(end), Host::Domain(host)) => host.trim_end_matches('.').ends_with(end),
            (Self::Network(network), Host::Ipv4(v4)) => network.contains(&IpAddr::from(*v4)),
            (Self::Network(network), Host::Ipv6(v6)) => network.contains(&v6.to_canonical()),
            _ => false,
        }
    }
}

impl FromStr for HostRule {
    type Err = BadHostRule;

    fn from_str(text: &str) -> Result<Self, BadHostRule> {
        let address = text.trim_matches(['[', ']']).parse::<IpAddr>();
        if let Some(network) = text.parse().ok().or(address.ok().map(IpNet::from)) {
            return Ok(Self::Network(network));
        }
        let parent = text.strip_prefix("*.");
        match Host::parse(parent.unwrap_or(text).trim_end_matches('.')) {
            Ok(Host::Domain(name)) if name.contains('*') => Err(BadHostRule),
            Ok(Host::Domain(name)) if parent.is_some() => Ok(Self::NamesEndingIn(format!(".{name}"))),
            Ok(Host::Domain(name)) => Ok(Self::Name(name)),
            _ => Err(BadHostRule),
        }
    }
}

impl FromStr for ImageUrl {
    type Err = UrlRefused;

    fn from_str(text: &str) -> Result<Self, UrlRefused> {
        if text.len() > MAX_URL_BYTES {
            return Err(UrlRefused::TooLong);
        }
        let url = Url::parse(text).map_err(|_| UrlRefused::NotHttp)?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(UrlRefused::NotHttp);
        }
        match url.host() {
            Some(Host::Ipv4(v4)) if !may_fetch_from(v4.into()) => Err(UrlRefused::ForbiddenAddress),
            Some(Host::Ipv6(v6)) if !may_fetch_from(v6.into()) => Err(UrlRefused::ForbiddenAddress),
            _ => Ok(Self(url)),
        }
    }
}

impl fmt::Display for ImageUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path =
            self.path_secret().map_or(self.0.path().into(), |secret| self.0.path().replace(secret, MASK));
        write!(f, "{}{path}", self.0.origin().ascii_serialization())
    }
}

impl fmt::Debug for ImageUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_http_urls_off_the_link_local_network_are_fetched() {
        for (text, refusal) in [
            ("https://images.example/a.iso", None),
            (" HTTP://10.0.0.1:8080/a.iso\r\n", None),
            ("file:///etc/passwd", Some(UrlRefused::NotHttp)),
            ("images.example/a.iso", Some(UrlRefused::NotHttp)),
            ("http://169.254.1.1/a.iso", Some(UrlRefused::ForbiddenAddress)),
            ("http://0xa9fe0101/a.iso", Some(UrlRefused::ForbiddenAddress)),
            ("http://[::ffff:169.254.1.1]/a.iso", Some(UrlRefused::ForbiddenAddress)),
            ("http://[fe80::1]/a.iso", Some(UrlRefused::ForbiddenAddress)),
        ] {
            assert_eq!(text.parse::<ImageUrl>().err(), refusal, "{text}");
        }
    }

    #[test]
    fn an_allow_list_admits_only_what_it_names() {
        let hosts =
            AllowedHosts::new(&["Images.Example", "*.mirror.example", "10.1.0.0/16", "[fd00::1]"]).unwrap();
        for (text, is_allowed) in [
            ("https://images.example:8443/a", true),
            ("http://IMAGES.example./a", true),
            ("http://eu.a.mirror.example/a", true),
            ("http://10.1.2.3/a", true),
            ("http://[::ffff:10.1.2.3]/a", true),
            ("http://[fd00::1]/a", true),
            ("http://mirror.example/a", false),
            ("http://badmirror.example/a", false),
            ("http://a.images.example/a", false),
            ("http://images.example.other.example/a", false),
            ("http://images.example@other.example/images.example", false),
            ("http://10.2.0.1/a", false),
        ] {
            let url = text.parse().unwrap();
            assert_eq!(hosts.allow(&url), is_allowed, "{text}");
            assert!(AllowedHosts::default().allow(&url), "{text}");
        }
        for entry in
            ["", "*", "*.", "a*.example", "http://a.example", "a.example:80", "a.example/b", "10.0.0.0/33"]
        {
            assert!(AllowedHosts::new(&[entry]).is_err(), "{entry}");
        }
    }

    #[test]
    fn a_url_prints_without_its_secrets() {
        let url: ImageUrl = "https://me:hunter2@images.example:8443/a.iso?sig=hunter2".parse().unwrap();
        assert_eq!(url.to_string(), "https://images.example:8443/a.iso");
        assert_eq!(format!("{url:?}"), url.to_string());
        let url: ImageUrl = "http://conductor/boot/nodes/n1/hunter2/boot.iso".parse().unwrap();
        assert_eq!(url.to_string(), "http://conductor/boot/nodes/n1/******/boot.iso");
    }
}

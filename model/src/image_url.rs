//! The address of an image, and the rule for which addresses a conductor will fetch.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use url::{Host, Url};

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
}

/// Link-local addresses are refused because cloud metadata services live there.
pub fn may_fetch_from(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => !(v4.is_link_local() || v4.is_multicast() || v4.is_unspecified()),
        IpAddr::V6(v6) => !(v6.is_unicast_link_local() || v6.is_multicast() || v6.is_unspecified()),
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
        write!(f, "{}{}", self.0.origin().ascii_serialization(), self.0.path())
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
    fn a_url_prints_without_its_secrets() {
        let url: ImageUrl = "https://me:hunter2@images.example:8443/a.iso?sig=hunter2".parse().unwrap();
        assert_eq!(url.to_string(), "https://images.example:8443/a.iso");
        assert_eq!(format!("{url:?}"), url.to_string());
    }
}

//! The address of an image, and the rule for which addresses a conductor will fetch.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use url::{Host, Url};
use uuid::Uuid;

use crate::MASK;

pub const MAX_URL_BYTES: usize = 4096;
/// How Ironic's API spells an image of the image service, unless that is named by its bare UUID.
const SERVICE_SCHEME: &str = "glance";

/// An http(s) URL that a conductor may fetch, or an image of its image service. It prints without its login and query, either of
/// which can hold a secret.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageUrl {
    url: Url,
    chooser: Chooser,
}

/// Who chose an address. That decides where it may lead a conductor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Chooser {
    #[default]
    Admin,
    /// Of a project.
    Member,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlRefused {
    #[error("is longer than {MAX_URL_BYTES} bytes")]
    TooLong,
    #[error("is not an http:// or https:// URL")]
    NotHttp,
    #[error("names a link-local, multicast or unspecified address, which is never fetched")]
    ForbiddenAddress,
    #[error("names a loopback or metadata address, which only an admin may choose")]
    AdminsAddress,
}

impl ImageUrl {
    /// For a file that conductors pass on themselves, which may therefore be one of the image service's.
    pub fn of_image(text: &str) -> Result<Self, UrlRefused> {
        let name = text.trim();
        let name =
            name.strip_prefix(SERVICE_SCHEME).and_then(|rest| rest.strip_prefix("://")).unwrap_or(name);
        match name
            .parse::<uuid::fmt::Hyphenated>()
            .ok()
            .and_then(|id| format!("{SERVICE_SCHEME}://{id}").parse().ok())
        {
            Some(url) => Ok(Self { url, chooser: Chooser::Admin }),
            None => text.parse(),
        }
    }

    /// Its id in the image service, if it is there. No BMC and no agent can fetch such an image.
    pub fn id_in_service(&self) -> Option<Uuid> {
        self.url.host_str().filter(|_| self.url.scheme() == SERVICE_SCHEME)?.parse().ok()
    }

    /// The whole URL, secrets included: for the request itself, never for a message.
    pub fn expose(&self) -> &Url {
        &self.url
    }

    pub fn chooser(&self) -> Chooser {
        self.chooser
    }

    /// Judges the host as it is written. What a name leads to is judged when it is looked up.
    pub fn chosen_by(self, chooser: Chooser) -> Result<Self, UrlRefused> {
        let address = match self.url.host() {
            Some(Host::Ipv4(v4)) => Some(v4.into()),
            Some(Host::Ipv6(v6)) => Some(v6.into()),
            Some(Host::Domain(name)) => (name.trim_end_matches('.').rsplit('.').next() == Some("localhost"))
                .then_some(Ipv4Addr::LOCALHOST.into()),
            None => None,
        };
        match address {
            Some(address) if !may_fetch_from(address) => Err(UrlRefused::ForbiddenAddress),
            Some(address) if !chooser.may_reach(address) => Err(UrlRefused::AdminsAddress),
            _ => Ok(Self { chooser, ..self }),
        }
    }

    /// The end of its path, still percent-encoded, if a file system could take that as a name.
    pub fn file_name(&self) -> Option<&str> {
        self.url.path().rsplit('/').next().filter(|name| (1..=255).contains(&name.len()))
    }

    /// What opens a file that a conductor serves to one machine. BMCs want such a URL to end in `.iso`.
    pub fn path_secret(&self) -> Option<&str> {
        self.url.path().split_once("/boot/nodes/")?.1.split('/').nth(1).filter(|secret| !secret.is_empty())
    }
}

/// Link-local addresses are refused because cloud metadata services live there.
pub fn may_fetch_from(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => !(v4.is_link_local() || v4.is_multicast() || v4.is_unspecified()),
        IpAddr::V6(v6) => !(v6.is_unicast_link_local() || v6.is_multicast() || v6.is_unspecified()),
    }
}

/// Clouds' metadata services that are not link-local: Alibaba's, Azure's, and AWS's and Google's over IPv6.
const METADATA_SERVICES: [IpAddr; 4] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

impl Chooser {
    /// For a request that is confined to `project`, if to any.
    pub fn of(project: Option<&str>) -> Self {
        if project.is_some() { Self::Member } else { Self::Admin }
    }

    /// A member is kept from what answers only because the caller is the conductor's own host.
    pub fn may_reach(self, address: IpAddr) -> bool {
        if self == Self::Admin {
            return may_fetch_from(address);
        }
        let address = match address {
            // IPv4-compatible, IPv4-mapped and NAT64 addresses end in the IPv4 address that they lead to.
            IpAddr::V6(v6)
                if matches!(
                    v6.segments(),
                    [0, 0, 0, 0, 0, 0 | 0xffff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..]
                ) =>
            {
                Ipv4Addr::from_bits(v6.to_bits() as u32).into()
            }
            other => other,
        };
        // `::1` has become 0.0.0.1 above.
        let is_this_host = matches!(address, IpAddr::V4(v4) if matches!(v4.octets(), [0 | 127, ..]));
        may_fetch_from(address) && !is_this_host && !METADATA_SERVICES.contains(&address)
    }
}

/// Whether a URL names this host, as it is written.
pub fn is_loopback(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| match url.host() {
        Some(Host::Ipv4(v4)) => v4.is_loopback(),
        Some(Host::Ipv6(v6)) => v6.to_canonical().is_loopback(),
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        None => false,
    })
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
        self.0.is_empty() || url.url.host().is_some_and(|host| self.0.iter().any(|rule| rule.admits(&host)))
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
        Self { url, chooser: Chooser::Admin }.chosen_by(Chooser::Admin)
    }
}

impl fmt::Display for ImageUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(id) = self.id_in_service() {
            return write!(f, "Image {id}");
        }
        let path =
            self.path_secret().map_or(self.url.path().into(), |secret| self.url.path().replace(secret, MASK));
        write!(f, "{}{path}", self.url.origin().ascii_serialization())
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
    fn a_member_names_no_address_of_the_conductors_own_host() {
        let refused = "127.0.0.1 127.9.9.9 0x7f.1 0.0.0.1 localhost A.LocalHost. [::1] [::ffff:127.0.0.1] \
                       [::127.0.0.1] [64:ff9b::7f00:1] [64:ff9b::169.254.1.1] 100.100.100.200 [fd00:ec2::254]";
        let allowed = "10.0.0.1 [fd00::1] [64:ff9b::192.0.2.1] localhost.example notlocalhost";
        for (hosts, refusal) in [(refused, Some(UrlRefused::AdminsAddress)), (allowed, None)] {
            for host in hosts.split(' ') {
                let url: ImageUrl = format!("http://{host}/a").parse().unwrap();
                assert_eq!(url.chosen_by(Chooser::Member).err(), refusal, "{host}");
            }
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

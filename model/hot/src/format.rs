//! Forms of text that custom constraints and properties share.

use std::net::IpAddr;

use ipnet::IpNet;

#[derive(Clone, Copy)]
pub enum Format {
    Address,
    Cidr,
    AddressOrCidr,
    Mac,
    DnsName,
    Time,
    /// Safe inside a quoted MIME header.
    HeaderText,
}

impl Format {
    /// The usual spelling of `text`, if it has this form.
    pub fn normalise(self, text: &str) -> Option<String> {
        let keep_if = |valid: bool| valid.then(|| text.to_owned());
        match self {
            Self::Address => text.parse::<IpAddr>().ok().map(|address| address.to_string()),
            Self::Cidr => text.parse::<IpNet>().ok().map(|net| net.trunc().to_string()),
            Self::AddressOrCidr => Self::Address.normalise(text).or_else(|| Self::Cidr.normalise(text)),
            Self::Mac => {
                let octets: Vec<&str> = text.splitn(7, [':', '-']).collect();
                let is_octet =
                    |octet: &&str| octet.len() == 2 && octet.bytes().all(|b| b.is_ascii_hexdigit());
                (octets.len() == 6 && octets.iter().all(is_octet)).then(|| octets.join(":").to_lowercase())
            }
            Self::DnsName => {
                let is_label = |label: &str| {
                    (1..=63).contains(&label.len())
                        && label.trim_matches('-') == label
                        && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
                };
                keep_if(text.len() <= 255 && text.strip_suffix('.').unwrap_or(text).split('.').all(is_label))
            }
            Self::Time => keep_if(
                text.parse::<jiff::Timestamp>().is_ok() || text.parse::<jiff::civil::DateTime>().is_ok(),
            ),
            Self::HeaderText => keep_if(!text.contains(|c: char| c.is_control() || c == '"' || c == '\\')),
        }
    }

    pub fn expectation(self) -> &'static str {
        match self {
            Self::Address => "an IP address, such as 192.0.2.10",
            Self::Cidr => "a CIDR, such as 192.0.2.0/24",
            Self::AddressOrCidr => "an IP address or a CIDR",
            Self::Mac => "a MAC address, such as 52:54:00:ab:cd:ef",
            Self::DnsName => "a DNS name",
            Self::Time => "an ISO 8601 date or time",
            Self::HeaderText => "one line without quotes or backslashes",
        }
    }
}

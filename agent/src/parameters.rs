//! What the kernel's command line tells the agent.

use std::collections::BTreeMap;

use ironlease_types::agent::network::{self, Network};
use ironlease_types::names::parse_flag;
use url::Url;

const DEFAULT_PORT: u16 = 9999;

/// What the agent is told at its boot. Not `Debug`, since it holds the token.
#[derive(Clone)]
pub struct Parameters {
    pub api_urls: Vec<Url>,
    pub inspection_urls: Vec<Url>,
    pub token: Option<String>,
    pub node_uuid: Option<String>,
    /// As `aa:bb:cc:dd:ee:ff`.
    pub boot_mac: Option<String>,
    pub network: Network,
    pub accepts_any_certificate: bool,
    pub serves_tls: bool,
    pub guards_shared_volumes: bool,
    pub listen_port: u16,
    pub advertise_host: Option<String>,
    pub advertise_port: u16,
    /// The machine was booted in order to run the agent, though another program is its init.
    pub is_invited: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the kernel parameter {name} must be {expected}")]
pub struct BadParameter {
    name: &'static str,
    expected: &'static str,
}

impl Parameters {
    pub fn parse(command_line: &str) -> Result<Self, BadParameter> {
        let given = Given(
            command_line
                .split_whitespace()
                .filter_map(|word| word.split_once('='))
                .map(|(name, value)| (name, value.trim_matches('"')))
                .filter(|(_, value)| !value.is_empty())
                .collect(),
        );
        let api_urls = given.urls("ipa-api-url")?;
        if api_urls.is_empty() {
            return Err(BadParameter { name: "ipa-api-url", expected: "set to a conductor's URL" });
        }
        let listen_port = given.port("ipa-listen-port", DEFAULT_PORT)?;
        Ok(Self {
            api_urls,
            inspection_urls: given.urls("ipa-inspection-callback-url")?,
            token: given.text("ipa-agent-token"),
            node_uuid: given.text("ipa-node-uuid"),
            boot_mac: given.text("BOOTIF").map(|text| mac(&text)),
            network: given.network(network::KERNEL_PARAMETER)?,
            accepts_any_certificate: given.flag("ipa-insecure", false)?,
            serves_tls: given.flag("ipa-enable-auto-tls", true)?,
            guards_shared_volumes: given.flag("ipa-guard-special-filesystems", true)?,
            listen_port,
            advertise_host: given.text("ipa-advertise-host"),
            advertise_port: given.port("ipa-advertise-port", listen_port)?,
            is_invited: given.flag("ironlease.agent", false)?,
        })
    }
}

/// PXELINUX writes dashes, and the hardware type first.
fn mac(text: &str) -> String {
    let mac = text.to_ascii_lowercase().replace('-', ":");
    mac.strip_prefix("01:").filter(|rest| rest.len() == 17).unwrap_or(&mac).to_owned()
}

struct Given<'a>(BTreeMap<&'a str, &'a str>);

impl Given<'_> {
    fn text(&self, name: &str) -> Option<String> {
        self.0.get(name).map(|value| value.to_string())
    }

    fn flag(&self, name: &'static str, default: bool) -> Result<bool, BadParameter> {
        let flag = self.0.get(name).map_or(Some(default), |value| parse_flag(value));
        flag.ok_or(BadParameter { name, expected: "1 or 0" })
    }

    fn port(&self, name: &'static str, default: u16) -> Result<u16, BadParameter> {
        let port = self.0.get(name).map_or(Some(default), |value| value.parse().ok());
        port.filter(|port| *port != 0).ok_or(BadParameter { name, expected: "a port from 1 to 65535" })
    }

    fn network(&self, name: &'static str) -> Result<Network, BadParameter> {
        let network = self.0.get(name).map_or(Ok(Network::default()), |value| value.parse());
        network.map_err(|_| BadParameter {
            name,
            expected: "links and their addresses, as card=MAC,ip=10.0.0.5/24",
        })
    }

    fn urls(&self, name: &'static str) -> Result<Vec<Url>, BadParameter> {
        let texts = self.0.get(name).into_iter().flat_map(|list| list.split_terminator(','));
        texts
            .map(|text| Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")))
            .collect::<Option<_>>()
            .ok_or(BadParameter { name, expected: "http(s) URLs, separated by commas" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_is_read_as_boot_loaders_write_it() {
        let line =
            "quiet ipa-api-url=http://a:6385,https://b/x BOOTIF=01-AA-bb-cc-dd-ee-ff ipa-insecure=True\n";
        let parameters = Parameters::parse(line).unwrap();
        assert_eq!(parameters.api_urls.len(), 2);
        assert_eq!(parameters.boot_mac.as_deref(), Some("aa:bb:cc:dd:ee:ff"));
        assert!(parameters.accepts_any_certificate && parameters.serves_tls && !parameters.is_invited);
        assert_eq!(mac("01:02:03:04:05:06"), "01:02:03:04:05:06");
    }

    #[test]
    fn a_bad_parameter_is_named() {
        for (line, name) in [
            ("root=/dev/sda1 quiet", "ipa-api-url"),
            ("ipa-api-url=ftp://a", "ipa-api-url"),
            ("ipa-api-url=http://a ipa-listen-port=70000", "ipa-listen-port"),
            ("ipa-api-url=http://a ipa-insecure=maybe", "ipa-insecure"),
            ("ipa-api-url=http://a ironlease.network=ip=10.0.0.5/24", "ironlease.network"),
        ] {
            assert_eq!(Parameters::parse(line).err().map(|bad| bad.name), Some(name), "{line}");
        }
    }
}

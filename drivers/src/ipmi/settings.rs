//! The IPMI keys of a node's `driver_info`.

use std::net::IpAddr;

use ironlease_types::Evidence;
use ironlease_types::hardware::{BmcAddress, folded_text};
use serde_json::{Map, Value};

use super::rakp::Suite;
use crate::driver_info::{IDENTITY_PROPERTY, flag, invalid, text, trimmed};

const ADDRESS: &str = "ipmi_address";
const PORT: &str = "ipmi_port";
const USERNAME: &str = "ipmi_username";
const PASSWORD: &str = "ipmi_password";
const BMC_KEY: &str = "ipmi_hex_kg_key";
const PRIVILEGE: &str = "ipmi_priv_level";
const SUITE: &str = "ipmi_cipher_suite";
const VERSION: &str = "ipmi_protocol_version";
const BRIDGING: &str = "ipmi_bridging";
const DISABLE_BOOT_TIMEOUT: &str = "ipmi_disable_boot_timeout";
const FORCE_BOOT_DEVICE: &str = "ipmi_force_boot_device";

const DEFAULT_PORT: u16 = 623;
const MAX_USERNAME_BYTES: usize = 16;
const MAX_SECRET_BYTES: usize = 20;

pub const PROPERTIES: &[(&str, &str)] = &[
    (ADDRESS, "The BMC's IP address or host name. Required."),
    (PORT, "Its UDP port. Default 623. Optional."),
    (USERNAME, "A BMC account, of up to 16 bytes. Default: the account without a name. Optional."),
    (PASSWORD, "That account's password, of up to 20 bytes. Optional."),
    (BMC_KEY, "The BMC's own key (Kg) in hex, if it has one. Optional."),
    (PRIVILEGE, "ADMINISTRATOR (the default), OPERATOR, USER or CALLBACK. Optional."),
    (SUITE, "17 or 3. By default 17 is tried, and then 3. Optional."),
    (VERSION, "Only 2.0. Optional."),
    (BRIDGING, "Only no. Optional."),
    (DISABLE_BOOT_TIMEOUT, "false lets the BMC forget a boot device after 60 s. Default true. Optional."),
    (FORCE_BOOT_DEVICE, "true sets the boot device again before each power on. Default false. Optional."),
    (
        "ipmi_terminal_port",
        "The conductors' TCP port for its serial console. By default a free one. Optional.",
    ),
    IDENTITY_PROPERTY,
];

pub struct Settings {
    pub host: String,
    pub port: u16,
    pub login: Login,
    pub disables_boot_timeout: bool,
    pub forgets_boot_device: bool,
}

/// All that a session depends on. It holds a password, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    pub username: String,
    pub password: String,
    pub bmc_key: Option<Vec<u8>>,
    pub privilege: u8,
    pub suite: Option<Suite>,
}

/// The address in one spelling, from whatever of it can be read.
pub fn address(info: &Map<String, Value>) -> Option<BmcAddress> {
    let address = folded_text(info, ADDRESS)?;
    let ip = address.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>();
    let port = folded_text(info, PORT).filter(|port| *port != DEFAULT_PORT.to_string());
    let host = ip.map_or(address, |ip| format!("[{ip}]"));
    Some(BmcAddress { bmc: port.map_or(host.clone(), |port| format!("{host}:udp{port}")), system: None })
}

impl Settings {
    /// A Redfish node with no `ipmi_address` has its console at its BMC's host, by default with the same login.
    pub fn for_console(mut info: Map<String, Value>) -> Result<Self, Evidence> {
        if trimmed(&info, ADDRESS)?.is_none() && info.keys().any(|key| key.starts_with("redfish_")) {
            let (host, username, password) = crate::redfish::host_and_login(&info)?;
            info.insert(ADDRESS.into(), host.into());
            info.entry(USERNAME).or_insert(username.into());
            info.entry(PASSWORD).or_insert(password.into());
        }
        Self::parse(&info)
    }

    pub fn parse(info: &Map<String, Value>) -> Result<Self, Evidence> {
        let address = trimmed(info, ADDRESS)?.ok_or_else(|| invalid(ADDRESS, "is missing"))?;
        let host = address.trim_matches(['[', ']']).to_ascii_lowercase();
        let is_name =
            !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        if !is_name && host.parse::<IpAddr>().is_err() {
            return Err(invalid(
                ADDRESS,
                &format!("is not an IP address or host name; a port goes in {PORT}"),
            ));
        }
        let port = trimmed(info, PORT)?.map_or(Some(DEFAULT_PORT), |port| port.parse().ok());
        let port = port.filter(|port| *port != 0).ok_or_else(|| invalid(PORT, "must be from 1 to 65535"))?;
        if trimmed(info, VERSION)?.is_some_and(|version| version != "2.0" && version != "2") {
            return Err(invalid(VERSION, "must be 2.0, as 1.5 is not supported"));
        }
        if trimmed(info, BRIDGING)?.is_some_and(|bridging| bridging != "no") {
            return Err(invalid(BRIDGING, "must be no, as bridged requests are not supported"));
        }
        flag(info, IDENTITY_PROPERTY.0, true)?;
        let disables_boot_timeout = flag(info, DISABLE_BOOT_TIMEOUT, true)?;
        let forgets_boot_device = flag(info, FORCE_BOOT_DEVICE, false)?;
        Ok(Self { host, port, login: Login::parse(info)?, disables_boot_timeout, forgets_boot_device })
    }
}

impl Login {
    fn parse(info: &Map<String, Value>) -> Result<Self, Evidence> {
        let username = trimmed(info, USERNAME)?.unwrap_or_default();
        let password = text(info, PASSWORD)?.unwrap_or_default();
        let bmc_key = trimmed(info, BMC_KEY)?.map(|key| hex::decode(key.trim_start_matches("0x")));
        let bmc_key = bmc_key.transpose().map_err(|_| invalid(BMC_KEY, "is not whole bytes in hex"))?;
        for (key, bytes, most) in [
            (USERNAME, username.len(), MAX_USERNAME_BYTES),
            (PASSWORD, password.len(), MAX_SECRET_BYTES),
            (BMC_KEY, bmc_key.as_ref().map_or(0, Vec::len), MAX_SECRET_BYTES),
        ] {
            if bytes > most {
                return Err(invalid(key, &format!("is longer than the {most} bytes that IPMI allows")));
            }
        }
        let privilege = match trimmed(info, PRIVILEGE)?.map(|level| level.to_ascii_uppercase()).as_deref() {
            Some("CALLBACK") => 1,
            Some("USER") => 2,
            Some("OPERATOR") => 3,
            Some("ADMINISTRATOR") | None => 4,
            Some(_) => return Err(invalid(PRIVILEGE, "must be ADMINISTRATOR, OPERATOR, USER or CALLBACK")),
        };
        let suite = trimmed(info, SUITE)?.map(|suite| suite.parse()).transpose();
        let suite = suite.map_err(|_| invalid(SUITE, "must be 17 or 3"))?;
        // A key of zeros is a BMC's way to have none.
        let bmc_key = bmc_key.filter(|key| key.iter().any(|byte| *byte != 0));
        Ok(Self { username, password, bmc_key, privilege, suite })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_names_the_key_and_never_the_value() {
        let keys = PROPERTIES.iter().map(|(key, _)| *key).filter(|key| !key.contains("terminal"));
        for key in keys {
            let mut info = json!({ADDRESS: "[fd00::1]", PORT: "6230", SUITE: 17, VERSION: 2.0});
            assert!(Settings::parse(info.as_object().unwrap()).is_ok());
            info[key] = "hunter2:hunter2:hunter2".into();
            let refusal = Settings::parse(info.as_object().unwrap()).err().unwrap();
            assert!(refusal.detail.contains(key) && !refusal.detail.contains("hunter2"), "{refusal}");
        }
    }
}

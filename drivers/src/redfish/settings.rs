//! The Redfish keys of a node's `driver_info`.

use std::path::Path;

use ironlease_types::Evidence;
use ironlease_types::hardware::{BmcAddress, CHECK_SIGNATURES, Machine, folded_text};
use ironlease_types::names::parse_flag;
use serde_json::{Map, Value};
use url::Url;

use crate::driver_info::{IDENTITY_PROPERTY, flag, invalid, text, trimmed};
use crate::transport::Trust;

const ADDRESS: &str = "redfish_address";
const SYSTEM_ID: &str = "redfish_system_id";
const USERNAME: &str = "redfish_username";
const PASSWORD: &str = "redfish_password";
const AUTH_TYPE: &str = "redfish_auth_type";
const VERIFY_CA: &str = "redfish_verify_ca";
const BOOT_PROGRESS: &str = "redfish_boot_progress";
const TLS_VERSION: &str = "redfish_tls_minimum_version";
const TLS_CIPHERS: &str = "redfish_tls_ciphers";

const SERVICE_ROOT: &str = "/redfish/v1";

pub const PROPERTIES: &[(&str, &str)] = &[
    (
        ADDRESS,
        "The BMC's URL or host name; https unless it says otherwise. It may end in the system's path. Required.",
    ),
    (SYSTEM_ID, "The system's path, such as /redfish/v1/Systems/1. Optional if the BMC has only one system."),
    (USERNAME, "A BMC account that may control power, boot settings and virtual media. Optional."),
    (PASSWORD, "That account's password. Optional."),
    (
        AUTH_TYPE,
        "session, basic, or auto (the default), which takes a session where the BMC offers one. Optional.",
    ),
    (
        VERIFY_CA,
        "true (the default) to trust the conductor's CAs, false to trust any certificate, or the absolute path of a PEM file or directory. Optional.",
    ),
    (
        BOOT_PROGRESS,
        "true to hold a deploy until the BMC's BootProgress shows an operating system, false not to look. By default only a boot that it shows to have failed fails. Optional.",
    ),
    (TLS_VERSION, "Only 1.1 or 1.2; nothing below 1.2 is ever used. Optional."),
    IDENTITY_PROPERTY,
    (
        CHECK_SIGNATURES,
        "false to boot under Secure Boot what looks unsigned, such as an iPXE that you have signed. Default true. Optional.",
    ),
];

pub struct Settings {
    pub login: Login,
    /// `None` stands for the BMC's only system.
    pub system: Option<Url>,
    /// What that system must be, if that is known.
    pub machine: Option<Machine>,
    /// Whether its `BootProgress` gets as far as an operating system. `None` if the node does not say.
    pub reports_boot_progress: Option<bool>,
}

/// All that a session depends on. It holds a password, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    /// The service root, with a slash at its end.
    pub root: Url,
    pub trust: Trust,
    pub auth_type: AuthType,
    pub username: Option<String>,
    pub password: String,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum AuthType {
    Auto,
    Session,
    Basic,
}

/// The address in one spelling, from whatever of it can be read.
pub fn address(info: &Map<String, Value>) -> Option<BmcAddress> {
    let address = folded_text(info, ADDRESS)?;
    let url =
        Url::parse(&if address.contains("://") { address } else { format!("https://{address}") }).ok()?;
    let path = url.path().trim_end_matches('/');
    let (prefix, below) = path.split_once("/redfish/v1").unwrap_or((path, ""));
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let system = folded_text(info, "redfish_system_id")
        .or_else(|| (below.matches('/').count() >= 2).then(|| below.to_owned()));
    let system = system.and_then(|path| path.trim_end_matches('/').rsplit('/').next().map(str::to_owned));
    Some(BmcAddress { bmc: format!("{}{port}{prefix}", url.host_str()?), system })
}

/// The BMC's host, and the node's user name and password there.
pub(crate) fn host_and_login(
    info: &Map<String, Value>,
) -> Result<(String, Option<String>, String), Evidence> {
    let Login { root, username, password, .. } = Settings::parse(info)?.login;
    Ok((root.host_str().unwrap_or_default().to_owned(), username, password))
}

impl Settings {
    pub fn parse(info: &Map<String, Value>) -> Result<Self, Evidence> {
        let address = trimmed(info, ADDRESS)?.ok_or_else(|| invalid(ADDRESS, "is missing"))?;
        let (root, system_in_address) = parse_address(&address)?;
        let system = match trimmed(info, SYSTEM_ID)? {
            Some(id) => Some(parse_system_id(&root, &id)?),
            None => system_in_address,
        };
        let auth_type = trimmed(info, AUTH_TYPE)?.map_or(Ok(AuthType::Auto), |text| text.parse());
        let auth_type = auth_type.map_err(|_| invalid(AUTH_TYPE, "must be auto, session or basic"))?;
        let verify_ca = trimmed(info, VERIFY_CA)?.unwrap_or_else(|| "true".into());
        let trust = match parse_flag(&verify_ca) {
            Some(true) => Trust::SystemRoots,
            Some(false) => Trust::Anyone,
            None if Path::new(&verify_ca).is_absolute() => Trust::Authorities(verify_ca.into()),
            None => return Err(invalid(VERIFY_CA, "must be true, false or an absolute path")),
        };
        if trimmed(info, TLS_VERSION)?.is_some_and(|version| version != "1.1" && version != "1.2") {
            return Err(invalid(
                TLS_VERSION,
                "must be 1.1 or 1.2. To rule out TLS 1.2, turn it off on the BMC",
            ));
        }
        if trimmed(info, TLS_CIPHERS)?.is_some() {
            return Err(invalid(
                TLS_CIPHERS,
                "is not supported. Remove it, and limit the ciphers on the BMC",
            ));
        }
        flag(info, IDENTITY_PROPERTY.0, true)?;
        flag(info, CHECK_SIGNATURES, true)?;
        let reports_boot_progress =
            trimmed(info, BOOT_PROGRESS)?.map(|_| flag(info, BOOT_PROGRESS, false)).transpose()?;
        let (username, password) = (trimmed(info, USERNAME)?, text(info, PASSWORD)?.unwrap_or_default());
        if username.is_none() && !password.is_empty() {
            return Err(invalid(USERNAME, "is missing, though a password is given"));
        }
        let login = Login { root, trust, auth_type, username, password };
        Ok(Self { login, system, machine: None, reports_boot_progress })
    }
}

/// Returns the service root, and the system if the address names one.
fn parse_address(address: &str) -> Result<(Url, Option<Url>), Evidence> {
    let with_scheme = if address.contains("://") { address.to_owned() } else { format!("https://{address}") };
    let url = Url::parse(&with_scheme)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && !address.starts_with('/'))
        .filter(|url| url.query().is_none() && url.fragment().is_none())
        .filter(|url| url.as_str().parse::<http::Uri>().is_ok())
        .ok_or_else(|| invalid(ADDRESS, "is not a host name or an http(s) URL without a query"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(invalid(ADDRESS, &format!("holds a login, which belongs in {USERNAME} and {PASSWORD}")));
    }
    let path = url.path().trim_end_matches('/');
    let (prefix, below_root) = path.split_once(SERVICE_ROOT).unwrap_or((path, ""));
    let mut root = url.clone();
    root.set_path(&format!("{prefix}{SERVICE_ROOT}/"));
    let names_system = below_root.matches('/').count() >= 2;
    Ok((root, names_system.then_some(url)))
}

fn parse_system_id(root: &Url, id: &str) -> Result<Url, Evidence> {
    let link = match id {
        _ if id.starts_with('/') || id.contains("://") => id.to_owned(),
        _ if id.contains('/') => format!("/{id}"),
        _ => format!("Systems/{id}"),
    };
    resolve(root, &link).ok_or_else(|| invalid(SYSTEM_ID, &format!("is not a path at {ADDRESS}")))
}

/// Follows a link, unless it would take the BMC's credentials to another origin.
pub fn resolve(base: &Url, link: &str) -> Option<Url> {
    let url = base.join(link).ok().filter(|url| url.origin() == base.origin())?;
    Some(crate::transport::split_login(&url).0)
}

#[cfg(test)]
mod tests {
    use ironlease_types::Cause;
    use serde_json::json;

    use super::*;

    fn parse(info: Value) -> Result<Settings, Evidence> {
        Settings::parse(info.as_object().unwrap())
    }

    #[test]
    fn the_system_is_named_in_the_address_or_beside_it() {
        let one = Some("https://bmc/redfish/v1/Systems/1");
        for (address, id, root, system) in [
            ("bmc", json!(null), "https://bmc/redfish/v1/", None),
            (" http://[::1]:8000/redfish/v1 ", json!(""), "http://[::1]:8000/redfish/v1/", None),
            ("bmc:8443/rack/7/", json!(null), "https://bmc:8443/rack/7/redfish/v1/", None),
            ("bmc/redfish/v1/Systems/1", json!(null), "https://bmc/redfish/v1/", one),
            ("bmc", json!("/redfish/v1/Systems/1"), "https://bmc/redfish/v1/", one),
            ("bmc", json!("redfish/v1/Systems/1"), "https://bmc/redfish/v1/", one),
            ("bmc", json!(1), "https://bmc/redfish/v1/", one),
        ] {
            let settings = parse(json!({ADDRESS: address, SYSTEM_ID: id})).unwrap();
            assert_eq!(settings.login.root.as_str(), root);
            assert_eq!(settings.system.as_ref().map(Url::as_str), system, "{address} {id}");
        }
    }

    #[test]
    fn trust_is_a_flag_in_any_spelling_or_a_path() {
        for (value, trust) in [
            (json!(null), Trust::SystemRoots),
            (json!("TRUE"), Trust::SystemRoots),
            (json!(false), Trust::Anyone),
            (json!("False"), Trust::Anyone),
            (json!("/etc/bmc.pem"), Trust::Authorities("/etc/bmc.pem".into())),
        ] {
            assert_eq!(parse(json!({ADDRESS: "bmc", VERIFY_CA: value})).unwrap().login.trust, trust);
        }
    }

    #[test]
    fn a_refusal_names_the_key_and_never_the_value() {
        for (key, value) in [
            (ADDRESS, json!(null)),
            (ADDRESS, json!("ftp://hunter2")),
            (ADDRESS, json!("https://root:hunter2@bmc")),
            (SYSTEM_ID, json!("//hunter2/redfish/v1/Systems/1")),
            (USERNAME, json!(null)),
            (PASSWORD, json!(["hunter2"])),
            (PASSWORD, json!("hunter2".repeat(1000))),
            (AUTH_TYPE, json!("hunter2")),
            (VERIFY_CA, json!("hunter2")),
            (BOOT_PROGRESS, json!("hunter2")),
        ] {
            let mut info = json!({ADDRESS: "bmc", USERNAME: "root", PASSWORD: "hunter2"});
            info[key] = value;
            let refusal = parse(info).err().unwrap();
            assert_eq!(refusal.cause, Cause::DriverInfoInvalid);
            assert!(refusal.detail.contains(key) && !refusal.detail.contains("hunter2"), "{refusal}");
        }
    }
}

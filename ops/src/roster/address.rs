//! A BMC's address as other tools write it.

use ipnet::IpNet;
use serde_json::Value;
use url::Url;

/// The schemes of Metal3 that stand for Redfish. Each may end in `+http` or `+https`.
const REDFISH: &str =
    "redfish redfish-virtualmedia idrac-redfish idrac-virtualmedia ilo5-redfish ilo5-virtualmedia";

/// The driver that an address names, if any, and the keys of `driver_info` that it stands for, without their prefix.
pub type Parts = (Option<&'static str>, Vec<(&'static str, Value)>);

/// An error quotes no text, since an address may hold a password.
pub fn split(text: &str) -> Result<Parts, String> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    let Some(scheme) = scheme.filter(|scheme| !matches!(&**scheme, "http" | "https")) else {
        return Ok((None, vec![("address", text.into())]));
    };
    let url = Url::parse(text).ok().filter(|url| url.username().is_empty() && url.password().is_none());
    let url = url
        .filter(Url::has_host)
        .ok_or("write it as SCHEME://HOST:PORT/SYSTEM, with the login in its own columns")?;
    match scheme.split_once('+').unwrap_or((&scheme, "https")) {
        ("ipmi", _) => {
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            let port = url.port().map(|port| ("port", port.into()));
            Ok((Some("ipmi"), [("address", host.into())].into_iter().chain(port).collect()))
        }
        (kind, protocol @ ("http" | "https")) if REDFISH.split(' ').any(|known| known == kind) => {
            let address = format!("{protocol}://{}", url.authority());
            let system = (url.path().len() > 1).then(|| ("system_id", url.path().into()));
            Ok((Some("redfish"), [("address", address.into())].into_iter().chain(system).collect()))
        }
        _ => Err("there is no driver for its scheme; use https://, redfish:// or ipmi://".into()),
    }
}

/// Takes the prefix's length off an address such as `192.0.2.5/24`, as an IPAM exports it.
pub fn without_prefix(address: &Value, is_redfish: bool) -> Option<Value> {
    Some(match address.as_str()?.parse().ok()? {
        IpNet::V6(net) if is_redfish => format!("[{}]", net.addr()).into(),
        net => net.addr().to_string().into(),
    })
}

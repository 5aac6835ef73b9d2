//! A BMC's address, in one spelling.

use serde_json::{Map, Value};
use url::Url;

use super::Driver;

/// In `driver_info`. False for a machine whose firmware reports an identity that is not its own.
pub const CHECK_IDENTITY: &str = "check_identity";
const SERVICE_ROOT: &str = "/redfish/v1";

/// Where a machine's BMC is, however that was spelt.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BmcAddress {
    pub bmc: String,
    /// `None` stands for the BMC's only system.
    pub system: Option<String>,
}

pub fn folded_text(info: &Map<String, Value>, key: &str) -> Option<String> {
    let text = match info.get(key)? {
        Value::String(text) => text.trim().to_lowercase(),
        Value::Null => return None,
        other => other.to_string(),
    };
    (!text.is_empty()).then_some(text)
}

impl BmcAddress {
    pub fn of(driver: Driver, info: &Map<String, Value>) -> Option<Self> {
        let last_segment = |path: &str| path.trim_end_matches('/').rsplit('/').next().map(str::to_owned);
        match driver {
            Driver::FakeHardware => None,
            Driver::Ipmi => {
                let address = folded_text(info, "ipmi_address")?;
                let ip = address.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>();
                let port = folded_text(info, "ipmi_port").filter(|port| port != "623");
                let host = ip.map_or(address, |ip| format!("[{ip}]"));
                Some(Self {
                    bmc: port.map_or(host.clone(), |port| format!("{host}:udp{port}")),
                    system: None,
                })
            }
            Driver::Redfish | Driver::Idrac => {
                let address = folded_text(info, "redfish_address")?;
                let address = if address.contains("://") { address } else { format!("https://{address}") };
                let url = Url::parse(&address).ok()?;
                let path = url.path().trim_end_matches('/');
                let (prefix, below) = path.split_once(SERVICE_ROOT).unwrap_or((path, ""));
                let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
                let system = folded_text(info, "redfish_system_id")
                    .or_else(|| (below.matches('/').count() >= 2).then(|| below.to_owned()));
                let bmc = format!("{}{port}{prefix}", url.host_str()?);
                Some(Self { bmc, system: system.as_deref().and_then(last_segment) })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_address_is_the_same_however_it_is_spelt() {
        let of = |driver, info: Value| BmcAddress::of(driver, info.as_object().unwrap()).unwrap();
        let redfish =
            |address, id| of(Driver::Redfish, json!({"redfish_address": address, "redfish_system_id": id}));
        let named = redfish("bmc/redfish/v1/Systems/1", json!(null));
        for (address, id) in [
            ("https://BMC:443/", json!(1)),
            ("http://bmc/redfish/v1", json!("/redfish/v1/Systems/1/")),
            (" bmc/redfish/v1/Systems/1/ ", json!("")),
        ] {
            assert_eq!(redfish(address, id), named);
        }
        for (address, id) in [("bmc:8443", json!(1)), ("bmc/rack/7", json!(1)), ("bmc", json!(2))] {
            assert_ne!(redfish(address, id), named);
        }
        let ipmi = |port| of(Driver::Ipmi, json!({"ipmi_address": "FD00:0::1", "ipmi_port": port}));
        assert_eq!(ipmi(623), redfish("[fd00::1]", json!(null)));
        assert_ne!(ipmi(624), ipmi(623));
    }
}

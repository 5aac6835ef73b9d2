//! The ways to prove that a deployed system came up.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use serde_json::{Map, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BootCheck {
    #[default]
    None,
    /// cloud-init calls a conductor, as the vendor data on its config drive tells it to.
    PhoneHome,
    /// It accepts a connection: at this address, or else at the first in its network data.
    Tcp(Option<IpAddr>, u16),
}

impl FromStr for BootCheck {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let tcp = |place: &str| match place.parse::<SocketAddr>() {
            Ok(address) => Some(Self::Tcp(Some(address.ip()), address.port())),
            Err(_) => place.parse().ok().map(|port| Self::Tcp(None, port)),
        };
        match text {
            "none" => Some(Self::None),
            "phone_home" => Some(Self::PhoneHome),
            _ => text.strip_prefix("tcp:").and_then(tcp).filter(|check| !matches!(check, Self::Tcp(_, 0))),
        }
        .ok_or("is not none, phone_home, tcp:PORT or tcp:ADDRESS:PORT")
    }
}

impl BootCheck {
    /// Where a check of a port would connect to, be it this `instance_info`'s own or the conductor's.
    pub fn address_in(info: &Map<String, Value>) -> Option<IpAddr> {
        let check = info.get("boot_check").and_then(|check| check.as_str()?.trim().parse().ok());
        check.and_then(Self::stated_address).or_else(|| first_address(info.get("configdrive")?))
    }

    pub fn stated_address(self) -> Option<IpAddr> {
        if let Self::Tcp(address, _) = self { address } else { None }
    }
}

pub fn first_address(parts: &Value) -> Option<IpAddr> {
    let networks = parts["network_data"]["networks"].as_array()?;
    networks.iter().find_map(|network| network["ip_address"].as_str()?.split('/').next()?.parse().ok())
}

//! Rules that span several properties. Each passes over what is not known yet, which is left out.

use std::net::IpAddr;

use ipnet::IpNet;
use ironlease_types::json::items;
use serde_json::{Value, json};

use crate::error::{Result, Under, refuse};
use crate::parameter::Type;

pub fn server(server: &Value) -> Result<()> {
    for (index, network) in items(&server["networks"]).enumerate() {
        let is_unset = |key| network.get(key) == Some(&Value::Null);
        let fault = if ["network", "subnet", "port"].into_iter().all(is_unset) {
            "give a `network`, a `subnet` or a `port`"
        } else if network["port"].is_string() && network["fixed_ip"].is_string() {
            "`fixed_ip` cannot go with `port`; set the address on the port"
        } else {
            continue;
        };
        return refuse!("{fault}").under(index).under("networks");
    }
    Ok(())
}

pub fn subnet(subnet: &mut Value, has_gateway: bool) -> Result<()> {
    let Some(cidr) = subnet["cidr"].as_str().and_then(|cidr| cidr.parse::<IpNet>().ok()) else {
        return Ok(());
    };
    let address = |value: &Value| value.as_str().and_then(|text| text.parse::<IpAddr>().ok());
    let version = if cidr.addr().is_ipv4() { 4 } else { 6 };
    if subnet["ip_version"].as_i64().is_some_and(|given| given != version) {
        return refuse!("this does not match the `cidr`; use 4 or 6 accordingly").under("ip_version");
    }
    subnet["ip_version"] = version.into();
    if !has_gateway {
        subnet["gateway_ip"] = json!(cidr.hosts().find(|host| *host != cidr.network()));
    }
    if address(&subnet["gateway_ip"]).is_some_and(|gateway| !cidr.contains(&gateway)) {
        return refuse!("the gateway is outside the `cidr`; choose an address inside it").under("gateway_ip");
    }
    for (index, pool) in items(&subnet["allocation_pools"]).enumerate() {
        if let (Some(start), Some(end)) = (address(&pool["start"]), address(&pool["end"]))
            && !(cidr.contains(&start) && cidr.contains(&end) && start <= end)
        {
            return refuse!("a pool must run upwards and lie inside the `cidr`")
                .under(index)
                .under("allocation_pools");
        }
    }
    Ok(())
}

pub fn random_string(string: &mut Value) -> Result<()> {
    if string["sequence"].is_string() {
        string["character_classes"] = json!([{"class": string["sequence"], "min": 1}]);
    }
    let sets = || items(&string["character_classes"]).chain(items(&string["character_sequences"]));
    let needed: u64 = sets().filter_map(|set| set["min"].as_u64()).sum();
    if string["length"].as_u64().is_some_and(|length| length < needed) {
        return refuse!("the `min` counts add up to more than this; raise it or lower them").under("length");
    }
    if string["character_classes"] == json!([]) && string["character_sequences"] == json!([]) {
        return refuse!("there are no characters to choose from; add a class or a sequence")
            .under("character_classes");
    }
    Ok(())
}

pub fn value(properties: &mut Value) -> Result<()> {
    if properties["type"].is_string() && properties.get("value").is_some() {
        let value_type = Type::parse(&properties["type"])?;
        properties["value"] = value_type.coerce(properties["value"].take()).under("value")?;
    }
    Ok(())
}

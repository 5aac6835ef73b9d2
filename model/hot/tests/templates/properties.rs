use ironlease_hot::{Change, Kind};
use serde_json::json;

use super::*;

fn parse(kind: Kind, extra: &Value) -> Properties {
    let mut properties = match kind {
        Kind::Server => json!({"image": "i", "flavor": "f"}),
        Kind::Port => json!({"network_id": "n"}),
        Kind::Subnet => json!({"network": "n", "cidr": "192.0.2.0/24"}),
        Kind::KeyPair => json!({"name": "k", "public_key": "a"}),
        _ => json!({}),
    };
    for (key, value) in extra.as_object().into_iter().flatten() {
        properties[key] = value.clone();
    }
    Properties::parse(kind, &properties).expect("the properties are valid")
}

#[test]
fn each_change_has_its_cost() {
    for (kind, extra, want) in [
        (Kind::Server, json!({"config_drive": "false", "key_name": ""}), Change::None),
        (
            Kind::Server,
            json!({"availability_zone": "nova", "scheduler_hints": {}, "admin_user": null}),
            Change::InPlace,
        ),
        (
            Kind::Server,
            json!({"user_data_format": "SOFTWARE_CONFIG", "software_config_transport": "POLL_SERVER_HEAT"}),
            Change::Replace,
        ),
        (Kind::Port, json!({"qos_policy": ""}), Change::None),
        (Kind::Server, json!({"name": "b", "metadata": {"a": 1}}), Change::InPlace),
        (Kind::Server, json!({"image": "j"}), Change::Rebuild),
        (Kind::Server, json!({"image": "j", "image_update_policy": "REPLACE"}), Change::Replace),
        (Kind::Server, json!({"networks": [{"uuid": "n"}]}), Change::Rebuild),
        (Kind::Server, json!({"flavor": "g"}), Change::Replace),
        (Kind::Server, json!({"user_data": "x"}), Change::Replace),
        (Kind::Server, json!({"user_data": "x", "user_data_update_policy": "IGNORE"}), Change::InPlace),
        (Kind::Port, json!({"fixed_ips": [{"subnet_id": "s"}]}), Change::InPlace),
        (Kind::Port, json!({"mac_address": "52-54-00-AB-00-01"}), Change::Replace),
        (Kind::Port, json!({"replacement_policy": "REPLACE_ALWAYS"}), Change::Replace),
        (Kind::Subnet, json!({"gateway_ip": "192.0.2.1", "ip_version": "4"}), Change::None),
        (Kind::Subnet, json!({"gateway_ip": null}), Change::InPlace),
        (Kind::Subnet, json!({"cidr": "2001:db8::/64"}), Change::Replace),
        (Kind::KeyPair, json!({"public_key": "b"}), Change::Replace),
        (Kind::SecurityGroup, json!({"rules": [{}]}), Change::InPlace),
        (Kind::RandomString, json!({"salt": "b"}), Change::Replace),
        (Kind::None, json!({"any": 1}), Change::None),
    ] {
        let new = parse(kind, &extra);
        assert_eq!(new.change_from(&parse(kind, &json!({}))), want, "{kind:?} {extra}");
        assert_eq!(serde_json::from_value::<Properties>(json!(new)).unwrap(), new);
    }
}

#[test]
fn a_random_string_meets_its_minimums() {
    let extra = json!({"length": "6", "character_classes": [{"class": "digits", "min": 4}], "character_sequences": [{"sequence": "é", "min": 2}]});
    let attributes =
        parse(Kind::RandomString, &extra).local_attributes(&mut StdRng::seed_from_u64(1)).unwrap().unwrap();
    let value = attributes["value"].as_str().unwrap();
    assert_eq!(
        (
            value.matches('é').count(),
            value.matches(|c: char| c.is_ascii_digit()).count(),
            value.chars().count()
        ),
        (2, 4, 6)
    );
}

#[test]
fn configs_flow_into_one_flat_document() {
    let body = "resources:
  a: {type: OS::Heat::CloudConfig, properties: {cloud_config: {hostname: web}}}
  b: {type: OS::Heat::SoftwareConfig, properties: {config: é}}
  inner: {type: OS::Heat::MultipartMime, properties: {parts: [config: {get_resource: b}, {config: last, subtype: x-shellscript}]}}
  outer: {type: OS::Heat::MultipartMime, properties: {parts: [config: {get_resource: a}, {config: {get_resource: inner}, type: multipart}]}}
outputs: {o: {value: {get_resource: outer}}}";
    let outputs = outputs(&source(body, &[])).unwrap();
    let parts = outputs["o"].as_str().unwrap().split("\n--==").skip(1);
    let bodies: Vec<_> = parts.filter_map(|part| Some(part.split_once("\n\n")?.1)).collect();
    assert_eq!(bodies, ["#cloud-config\n{\n  \"hostname\": \"web\"\n}\n", "w6k=\n", "last"]);
}

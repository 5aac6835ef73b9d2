//! The properties of each type, as tables.

use serde_json::{Value, json};

use crate::Kind;
use crate::format::Format;
use Shape::*;

pub struct Schema {
    pub fields: &'static [Field],
    /// What Heat has and Ironlease refuses, separated by spaces.
    pub unsupported: &'static str,
}

pub struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub required: bool,
    /// As JSON, or a text without its quotes.
    default: &'static str,
    pub old_name: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Shape {
    Any,
    Text,
    /// Text for which "" means unset.
    Name,
    Formatted(Format),
    /// The values that are supported, and those that only Heat has.
    Choice(Words, Words),
    Integer(i64, i64),
    Flag,
    /// A flag with one supported value.
    Only(bool),
    /// Supported only when empty.
    Empty,
    Map,
    /// A map whose values are turned into text.
    TextMap,
    List(&'static Shape),
    Record(&'static Schema),
}

type Words = &'static [&'static str];

const fn optional(name: &'static str, shape: Shape) -> Field {
    let default = match shape {
        List(_) => "[]",
        Map | TextMap => "{}",
        _ => "null",
    };
    with_default(name, shape, default)
}

const fn with_default(name: &'static str, shape: Shape, default: &'static str) -> Field {
    Field { name, shape, required: false, default, old_name: None }
}

const fn required(name: &'static str, shape: Shape) -> Field {
    Field { required: true, ..with_default(name, shape, "null") }
}

/// The first of the supported values is the default.
const fn choice(name: &'static str, allowed: Words, unsupported: Words) -> Field {
    with_default(name, Choice(allowed, unsupported), allowed[0])
}

/// For a type of which all is supported.
const fn whole(fields: &'static [Field]) -> Schema {
    Schema { fields, unsupported: "" }
}

impl Field {
    const fn formerly(self, old_name: &'static str) -> Self {
        Self { old_name: Some(old_name), ..self }
    }

    pub fn default(&self) -> Value {
        self.default.parse().unwrap_or_else(|_| self.default.into())
    }
}

/// A list of maps with these fields.
macro_rules! records {
    ($($field:expr),+ $(; $unsupported:expr)?) => {
        List(&Record(&Schema { fields: &[$($field),+], unsupported: concat!($($unsupported)?) }))
    };
}

const ADDRESS: Shape = Formatted(Format::Address);
const NAMES: Shape = List(&Text);
const CLASS: Shape =
    Choice(&["lettersdigits", "letters", "lowercase", "uppercase", "digits", "hexdigits", "octdigits"], &[]);
const NAME: Field = optional("name", Name);
const TAGS: Field = optional("tags", NAMES);
const SECURITY_GROUPS: Field = optional("security_groups", NAMES);
const ADMIN_STATE_UP: Field = with_default("admin_state_up", Only(true), "true");
const MIN: Field = with_default("min", Integer(1, 512), "1");
const CONFIG_GROUP: Field = with_default("group", Text, "Heat::Ungrouped");

const SERVER: Schema = Schema {
    fields: &[
        NAME,
        required("image", Name),
        required("flavor", Name),
        optional("key_name", Name),
        optional("admin_pass", Name),
        with_default("user_data", Text, ""),
        choice("user_data_format", &["HEAT_CFNTOOLS", "RAW", "SOFTWARE_CONFIG"], &[]),
        // Only a software deployment would use it.
        choice(
            "software_config_transport",
            &["POLL_SERVER_CFN", "POLL_SERVER_HEAT", "POLL_TEMP_URL", "ZAQAR_MESSAGE"],
            &[],
        ),
        optional("availability_zone", Name),
        optional("scheduler_hints", Record(&SCHEDULER_HINTS)),
        with_default("config_drive", Flag, "false"),
        optional("metadata", TextMap),
        TAGS,
        optional(
            "networks",
            records![
                optional("network", Name).formerly("uuid"),
                optional("subnet", Name),
                optional("port", Name),
                optional("fixed_ip", ADDRESS);
                "allocate_network floating_ip port_extra_properties tag"
            ],
        ),
        SECURITY_GROUPS,
        choice("image_update_policy", &["REBUILD", "REPLACE"], &["REBUILD_PRESERVE_EPHEMERAL"]),
        choice("flavor_update_policy", &["RESIZE", "REPLACE"], &[]),
        choice("user_data_update_policy", &["REPLACE", "IGNORE", "REBUILD"], &[]),
    ],
    unsupported: "admin_user block_device_mapping block_device_mapping_v2 deployment_swift_data \
                  diskConfig personality reservation_id",
};

const SCHEDULER_HINTS: Schema = Schema {
    fields: &[optional("group", Name)],
    unsupported: "build_near_host_ip cidr different_cell different_host query same_host target_cell",
};

/// No two servers can share a machine.
const POLICY: Shape = Choice(&["anti-affinity", "soft-anti-affinity"], &["affinity", "soft-affinity"]);
const SERVER_GROUP: Schema = Schema {
    fields: &[NAME, with_default("policies", List(&POLICY), r#"["anti-affinity"]"#)],
    unsupported: "rules",
};

const PORT: Schema = Schema {
    fields: &[
        NAME,
        required("network", Name).formerly("network_id"),
        optional(
            "fixed_ips",
            records![optional("subnet", Name).formerly("subnet_id"), optional("ip_address", ADDRESS)],
        ),
        optional("mac_address", Formatted(Format::Mac)),
        SECURITY_GROUPS,
        optional("port_security_enabled", Flag),
        ADMIN_STATE_UP,
        TAGS,
        choice("replacement_policy", &["AUTO", "REPLACE_ALWAYS"], &[]),
    ],
    unsupported: "allowed_address_pairs binding:vnic_type device_id device_owner dns_name no_fixed_ips \
                  propagate_uplink_status qos_policy value_specs",
};

const NET: Schema = Schema {
    fields: &[NAME, ADMIN_STATE_UP, with_default("shared", Flag, "false"), TAGS],
    unsupported: "availability_zone_hints dhcp_agent_ids dns_domain port_security_enabled qos_policy tenant_id value_specs",
};

const SUBNET: Schema = Schema {
    fields: &[
        NAME,
        required("network", Name).formerly("network_id"),
        required("cidr", Formatted(Format::Cidr)),
        optional("gateway_ip", ADDRESS),
        optional("allocation_pools", records![required("start", ADDRESS), required("end", ADDRESS)]),
        optional("dns_nameservers", List(&ADDRESS)),
        optional("ip_version", Integer(4, 6)),
        with_default("enable_dhcp", Flag, "false"),
        TAGS,
    ],
    unsupported: "host_routes ipv6_address_mode ipv6_ra_mode prefixlen segment subnetpool tenant_id value_specs",
};

const KEY_PAIR: Schema = Schema {
    fields: &[
        required("name", Name),
        required("public_key", Name),
        with_default("save_private_key", Only(false), "false"),
    ],
    unsupported: "type user",
};

const SECURITY_GROUP: Schema = whole(&[NAME, optional("description", Text), optional("rules", List(&Map))]);

const RANDOM_STRING: Schema = whole(&[
    with_default("length", Integer(1, 512), "32"),
    with_default(
        "character_classes",
        records![with_default("class", CLASS, "lettersdigits"), MIN],
        r#"[{"class": "lettersdigits", "min": 1}]"#,
    ),
    optional("character_sequences", records![required("sequence", Name), MIN]),
    optional("sequence", CLASS),
    optional("salt", Text),
]);

const VALUE: Schema = whole(&[
    required("value", Any),
    optional("type", Choice(&["string", "number", "boolean", "comma_delimited_list", "json"], &[])),
]);

const CLOUD_CONFIG: Schema = whole(&[optional("cloud_config", Map)]);

const SOFTWARE_CONFIG: Schema = whole(&[
    with_default("config", Text, ""),
    CONFIG_GROUP,
    optional("inputs", Empty),
    optional("outputs", Empty),
    optional("options", Empty),
]);

const MULTIPART_MIME: Schema = whole(&[
    optional(
        "parts",
        records![
            required("config", Text),
            optional("filename", Formatted(Format::HeaderText)),
            optional("subtype", Formatted(Format::HeaderText)),
            choice("type", &["text", "multipart"], &[])
        ],
    ),
    CONFIG_GROUP,
]);

const MEMBER: Schema =
    whole(&[required("type", Name), optional("properties", Map), optional("metadata", Map)]);

const RESOURCE_GROUP: Schema = whole(&[
    with_default("count", Integer(0, crate::limits::RESOURCES as i64), "1"),
    required("resource_def", Record(&MEMBER)),
    with_default("index_var", Name, "%index%"),
    optional("removal_policies", records![optional("resource_list", List(&Integer(0, i64::MAX)))]),
    optional("removal_policies_mode", Choice(&["update"], &["append"])),
]);

const BATCH_SIZE: Field = with_default("max_batch_size", Integer(1, i64::MAX), "1");
const PAUSE_TIME: Field = with_default("pause_time", Any, "0");
const ROLLING_UPDATE: Schema =
    whole(&[BATCH_SIZE, PAUSE_TIME, with_default("min_in_service", Integer(0, i64::MAX), "0")]);
const BATCH_CREATE: Schema = whole(&[BATCH_SIZE, PAUSE_TIME]);
pub const UPDATE_POLICY: Schema = whole(&[
    optional("rolling_update", Record(&ROLLING_UPDATE)),
    optional("batch_create", Record(&BATCH_CREATE)),
]);

/// `Container` stands for a group, the one container with a schema.
pub fn of(kind: Kind) -> &'static Schema {
    match kind {
        Kind::Server => &SERVER,
        Kind::Port => &PORT,
        Kind::Net => &NET,
        Kind::Subnet => &SUBNET,
        Kind::KeyPair => &KEY_PAIR,
        Kind::SecurityGroup => &SECURITY_GROUP,
        Kind::ServerGroup => &SERVER_GROUP,
        Kind::RandomString => &RANDOM_STRING,
        Kind::Value => &VALUE,
        Kind::None => &Schema { fields: &[], unsupported: "" },
        Kind::CloudConfig => &CLOUD_CONFIG,
        Kind::SoftwareConfig => &SOFTWARE_CONFIG,
        Kind::MultipartMime => &MULTIPART_MIME,
        Kind::Container => &RESOURCE_GROUP,
    }
}

impl Schema {
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name || field.old_name == Some(name))
    }

    /// As Heat's `/resource_types/{type}` shows it.
    pub fn describe(&self) -> Value {
        let describe = |field: &Field| {
            let mut entry = field.shape.describe();
            entry["required"] = field.required.into();
            if !field.default().is_null() {
                entry["default"] = field.default();
            }
            (field.name, entry)
        };
        self.fields.iter().map(describe).collect()
    }
}

impl Shape {
    fn describe(self) -> Value {
        match self {
            Any | Empty => json!({"type": "any"}),
            Text | Name | Formatted(_) => json!({"type": "string"}),
            Choice(allowed, _) => json!({"type": "string", "constraints": [{"allowed_values": allowed}]}),
            Integer(min, max) => {
                json!({"type": "integer", "constraints": [{"range": {"min": min, "max": max}}]})
            }
            Flag => json!({"type": "boolean"}),
            Only(flag) => json!({"type": "boolean", "constraints": [{"allowed_values": [flag]}]}),
            Map | TextMap => json!({"type": "map"}),
            List(item) => json!({"type": "list", "schema": {"*": item.describe()}}),
            Record(schema) => json!({"type": "map", "schema": schema.describe()}),
        }
    }
}

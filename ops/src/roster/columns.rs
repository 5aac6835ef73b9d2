//! What a column's name means, and how its values are read.

use ironlease_types::names::quoted;
use ironlease_types::ordered;
use ironlease_types::secret::is_secret_name;
use serde_json::Value;

/// Where a column's values go.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// One of Ironic's fields of a node.
    Field(String),
    /// A key of one of its objects, such as `properties`.
    Key(&'static str, String),
    /// A property that an inspection overwrites, and the one that keeps what was ordered.
    Ordered(&'static str, &'static str),
    /// A key of `driver_info`, without the prefix that depends on the driver.
    Bmc(&'static str),
    Macs,
    /// Further fields, as an object. An export puts there what a cell cannot hold exactly.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Line,
    /// Text that may have several lines.
    Prose,
    Flag,
    Count,
    /// A size, which becomes MiB. Without a unit it is in GiB, if `true`; if not, it must leave no doubt.
    Memory(bool),
    /// A count, perhaps with what is counted.
    Amount,
    Disks,
    Serial,
    Words,
    Object,
    Objects,
    /// A flag in any spelling, or else a line.
    Setting,
    Any,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub target: Target,
    pub shape: Shape,
}

/// The known columns, each as its own name and then its other names.
#[rustfmt::skip]
const FIELDS: &[(&str, Shape)] = &[
    ("name hostname host_name host node node_name server machine", Shape::Line),
    ("uuid node_uuid", Shape::Line),
    ("driver hardware_type bmc_type bmc_protocol pm_type", Shape::Line),
    ("resource_class class flavor", Shape::Line),
    ("traits trait", Shape::Words),
    ("conductor_group", Shape::Line), ("shard", Shape::Line), ("owner", Shape::Line), ("lessee", Shape::Line),
    ("description", Shape::Prose),
    ("chassis_uuid", Shape::Line), ("parent_node", Shape::Line),
    ("maintenance", Shape::Flag), ("automated_clean", Shape::Flag), ("disable_power_off", Shape::Flag),
    ("retired", Shape::Flag), ("retired_reason", Shape::Prose),
    ("instance_uuid", Shape::Line),
    ("driver_info", Shape::Object), ("properties", Shape::Object), ("extra", Shape::Object),
    ("instance_info", Shape::Object), ("network_data", Shape::Object),
    ("ports", Shape::Objects), ("portgroups port_groups", Shape::Objects),
];

#[rustfmt::skip]
const BMC: &[(&str, &str, Shape)] = &[
    ("address", "bmc_address bmc bmc_ip bmc_ip_address bmc_url bmc_host bmc_hostname idrac idrac_ip ilo ilo_ip pm_addr oob_ip", Shape::Line),
    ("username", "username user user_name bmc_username bmc_user pm_user", Shape::Line),
    ("password", "password pass passwd pwd pw bmc_password bmc_pass pm_password", Shape::Line),
    ("system_id", "system_id bmc_system_id pm_system_id", Shape::Line),
    ("port", "bmc_port pm_port", Shape::Count),
    ("verify_ca", "verify_ca bmc_verify_ca", Shape::Setting),
];

#[rustfmt::skip]
const PROPERTIES: &[(&str, Shape)] = &[
    ("rack", Shape::Line), ("row", Shape::Line), ("room", Shape::Line), ("zone", Shape::Line), ("pdu", Shape::Line),
    ("cpus cpu_count", Shape::Count), ("memory_mb ram_mb", Shape::Count), ("local_gb disk_gb", Shape::Count),
    ("cpu_arch arch architecture", Shape::Line), ("capabilities", Shape::Line),
];

/// What else a machine was ordered with, each after its property.
#[rustfmt::skip]
const ORDERED: &[(&str, &str, Shape)] = &[
    (ordered::SERIAL, "serial serial_number serial_no service_tag sn", Shape::Serial),
    (ordered::MEMORY_MB, "memory_gb ram_gb memory_gib ram_gib", Shape::Memory(true)),
    (ordered::MEMORY_MB, "memory ram", Shape::Memory(false)),
    (ordered::DISKS, "disks disk_count", Shape::Disks),
    (ordered::NICS, "nic_count", Shape::Amount),
    (ordered::GPUS, "gpus gpu gpu_count", Shape::Amount),
];

/// The prefixes of the drivers' keys in `driver_info`.
const DRIVERS: &[&str] = &["redfish", "ipmi"];
const BMC_MAKES: &[&str] = &["bmc", "idrac", "ilo"];
/// What may follow one of those, for each key.
const BMC_ENDINGS: [(&str, &str); 3] = [
    ("address", "address addr ip ipaddress host hostname url"),
    ("username", "username user login"),
    ("password", "password pass passwd pwd pw"),
];
/// A slip for one of these would be stored, and have no effect.
const DRIVER_KEYS: &str = "redfish_address redfish_username redfish_password redfish_system_id redfish_verify_ca \
                           redfish_auth_type ipmi_address ipmi_username ipmi_password ipmi_port ipmi_priv_level";

const MACS: &str = "mac macs mac_address mac_addresses boot_mac pxe_mac nics";
const OBJECTS: [&str; 4] = ["driver_info", "properties", "extra", "instance_info"];

/// A name in the form in which `BMC address`, `bmc-address` and `bmcAddress` are equal.
pub fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Target {
    fn of_property(key: &str) -> Self {
        let pair = ordered::OVERWRITTEN.into_iter().find(|(found, order)| [*found, *order].contains(&key));
        pair.map_or_else(|| Self::Key("properties", key.into()), |(found, order)| Self::Ordered(found, order))
    }
}

impl Column {
    pub fn named(written: &str) -> Option<Self> {
        let column = |target, shape| Some(Self { target, shape });
        let written = written.trim();
        if let Some((object, key)) = written.split_once(['.', '/']).filter(|(_, key)| !key.is_empty())
            && let Some(object) = OBJECTS.into_iter().find(|name| plain(name) == plain(object))
        {
            let known = PROPERTIES.iter().find(|(names, _)| object == "properties" && first(names) == key);
            return column(Target::Key(object, key.into()), known.map_or(Shape::Any, |(_, shape)| *shape));
        }
        let name = plain(written);
        let is_among = |names: &str| names.split(' ').any(|other| plain(other) == name);
        if let Some((names, shape)) = FIELDS.iter().find(|(names, _)| is_among(names)) {
            return column(Target::Field(first(names).into()), *shape);
        }
        if let Some((key, _, shape)) = BMC.iter().find(|(_, names, _)| is_among(names)) {
            return column(Target::Bmc(key), *shape);
        }
        if let Some((names, shape)) = PROPERTIES.iter().find(|(names, _)| is_among(names)) {
            return column(Target::of_property(first(names)), *shape);
        }
        if let Some((key, _, shape)) = ORDERED.iter().find(|(_, names, _)| is_among(names)) {
            return column(Target::of_property(key), *shape);
        }
        if name == "rootdevice" {
            return column(Target::Key("properties", "root_device".into()), Shape::Object);
        }
        if MACS.split(' ').any(|mac| plain(mac) == name.trim_end_matches(|c: char| c.is_ascii_digit())) {
            return column(Target::Macs, Shape::Words);
        }
        let snake = written.to_lowercase().replace([' ', '-'], "_");
        let interface =
            snake.strip_suffix("_interface").map(str::parse::<ironlease_types::hardware::Interface>);
        match snake.as_str() {
            "other_fields" => column(Target::Other, Shape::Object),
            _ if matches!(interface, Some(Ok(_))) => column(Target::Field(snake), Shape::Line),
            _ => Self::of_bmc(&name).or_else(|| {
                let known = DRIVER_KEYS.split(' ').find(|key| plain(key) == name);
                let is_drivers = DRIVERS.iter().any(|driver| snake.starts_with(&format!("{driver}_")));
                let other = || (is_drivers && Self::nearest(written).is_none()).then_some(snake);
                column(Target::Key("driver_info", known.map(Into::into).or_else(other)?), Shape::Any)
            }),
        }
    }

    /// A BMC's address or login under the name of its protocol or its make, such as `ipmi_pass` or `ilo_user`.
    fn of_bmc(name: &str) -> Option<Self> {
        let (prefix, rest) =
            DRIVERS.iter().chain(BMC_MAKES).find_map(|prefix| Some((prefix, name.strip_prefix(prefix)?)))?;
        let (key, _) =
            BMC_ENDINGS.iter().find(|(_, endings)| endings.split(' ').any(|ending| ending == rest))?;
        let target = match DRIVERS.contains(prefix) {
            true => Target::Key("driver_info", format!("{prefix}_{key}")),
            false => Target::Bmc(key),
        };
        Some(Self { target, shape: Shape::Line })
    }

    /// The known name that an unknown one is likely a slip for.
    pub fn nearest(written: &str) -> Option<&'static str> {
        let name = plain(written);
        // To ignore such a column could erase a disk.
        if ["clean", "erase", "wipe"].iter().any(|word| name.contains(word)) {
            return Some("automated_clean");
        }
        // Bifrost has the host's own address there.
        if name.starts_with("ipv") {
            return None;
        }
        let lists = FIELDS.iter().chain(PROPERTIES).map(|(names, _)| *names);
        let known = lists
            .chain(BMC.iter().chain(ORDERED).map(|(_, names, _)| *names))
            .chain([MACS, DRIVER_KEYS])
            .flat_map(|names| names.split(' '));
        // Short words are near too many others: `cost` is no slip for `host`.
        let mut near = known.filter(|other| other.len() > 5 && other.len().abs_diff(name.len()) <= 2);
        near.find(|other| strsim::osa_distance(&name, &plain(other)) <= 1 + usize::from(other.len() > 10))
    }

    /// Whether the value says only that nothing is known of an order.
    pub fn is_left_open(&self, value: &Value) -> bool {
        let is_order = matches!(self.target, Target::Ordered(..))
            || matches!(self.shape, Shape::Serial | Shape::Amount | Shape::Disks);
        is_order && is_placeholder(value)
    }

    pub fn holds_secret(&self) -> bool {
        match &self.target {
            Target::Bmc(key) => is_secret_name(key),
            Target::Key(_, key) => is_secret_name(key),
            _ => false,
        }
    }

    /// Whether its value is that of one machine only.
    pub fn locates_machine(&self) -> bool {
        match &self.target {
            Target::Bmc(key) => *key == "address",
            Target::Key(object, key) => *object == "driver_info" && key.ends_with("_address"),
            target => *target == Target::Macs,
        }
    }

    pub fn identifies_node(&self) -> bool {
        matches!(&self.target, Target::Field(name) if name == "name" || name == "uuid")
    }
}

pub fn is_placeholder(value: &Value) -> bool {
    value.as_str().is_some_and(|text| ["", "na", "tbd", "tba", "none", "unknown"].contains(&&*plain(text)))
}

fn first(names: &str) -> &str {
    names.split(' ').next().unwrap_or_default()
}

impl Shape {
    /// A cell of a table is always a string. An error quotes no text, since that may be a password.
    pub fn read(self, value: Value) -> Result<Value, String> {
        const SPREADSHEET_ERRORS: [&str; 6] = ["#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!"];
        let flag =
            |value: &Value| crate::config::parse::switch(&scalar(value)?).map_err(|error| error.to_string());
        match (self, value) {
            (_, Value::String(text)) if SPREADSHEET_ERRORS.contains(&text.as_str()) => {
                Err(format!("the cell holds the spreadsheet's error {text}; mend its formula"))
            }
            (Self::Prose, value) => scalar(&value).map(Value::from),
            (Self::Setting, value) => flag(&value).map(Value::from).or_else(|_| Self::Line.read(value)),
            (Self::Line, value) | (Self::Any, value @ Value::String(_)) => match scalar(&value)? {
                text if text.contains(char::is_control) => {
                    Err("the value has a line break, a tab or another control character; retype it".into())
                }
                text => Ok(text.into()),
            },
            (Self::Flag, value) => flag(&value).map(Value::from),
            (Self::Count, value) => count(&value),
            (Self::Memory(is_in_gib), value) => mebibytes(&scalar(&value)?, is_in_gib),
            (Self::Serial, value) => as_written(value, |text| {
                let is_rounded = text.contains("E+") && text.replace(',', ".").parse::<f64>().is_ok();
                is_rounded.then_some(
                    "has been rounded by a spreadsheet; format the column as text, and enter it again",
                )
            }),
            (Self::Amount, value) => as_written(value, |text| ordered::parse_amount(text).err()),
            (Self::Disks, value) => as_written(value, |text| ordered::parse_disks(text).err()),
            (Self::Words, Value::Array(items)) => {
                // Bifrost lists a node's `nics` as objects.
                let word = |item: Value| {
                    if item.get("mac").is_some() { Ok(item) } else { scalar(&item).map(Value::from) }
                };
                items.into_iter().map(word).collect()
            }
            (Self::Words, value) => {
                let is_separator = |c: char| c.is_whitespace() || ",;|".contains(c);
                Ok(scalar(&value)?.split(is_separator).filter(|word| !word.is_empty()).collect())
            }
            (Self::Object | Self::Objects, Value::String(text)) => match serde_json::from_str(&text) {
                Ok(value @ (Value::Object(_) | Value::Array(_))) => self.read(value),
                _ => Err("the value is not JSON; write it like {\"key\": \"value\"}".into()),
            },
            (Self::Object, value @ Value::Object(_)) | (Self::Any, value) => Ok(value),
            (Self::Objects, Value::Array(items)) if items.iter().all(Value::is_object) => Ok(items.into()),
            (Self::Object, _) => Err("the value must be a map of keys and values".into()),
            (Self::Objects, _) => {
                Err("the value must be a list of maps, such as [{\"address\": ...}]".into())
            }
        }
    }
}

fn scalar(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) if number.is_f64() => {
            Err("a fraction may have lost digits; put it in quotes".into())
        }
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err("the value must be one text, and no list or map".into()),
    }
}

fn as_written(value: Value, fault: fn(&str) -> Option<&'static str>) -> Result<Value, String> {
    let line = Shape::Line.read(value)?;
    line.as_str().and_then(fault).map_or(Ok(line), |why| Err(format!("the value {why}")))
}

/// Memory is sold in powers of two, whatever its unit is called.
fn mebibytes(text: &str, is_in_gib: bool) -> Result<Value, String> {
    let unclear =
        || format!("'{}' is no clear size of memory; write it with its unit, such as 256 GB", quoted(text));
    let (number, unit) = ordered::quantity(text).ok_or_else(unclear)?;
    // In 1.024 the point may separate thousands.
    let is_ambiguous = text
        .split_once('.')
        .is_some_and(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count() == 3);
    let shift = match unit.as_str() {
        _ if is_ambiguous => return Err(unclear()),
        "t" | "tb" | "tib" => 20,
        "g" | "gb" | "gib" => 10,
        "" if is_in_gib || number < 1024.0 => 10,
        "m" | "mb" | "mib" => 0,
        "" if number >= 16384.0 => 0,
        _ => return Err(unclear()),
    };
    count(&(number * f64::from(1 << shift)).into())
}

fn count(value: &Value) -> Result<Value, String> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    // In 512.000 the point may separate thousands.
    let is_ambiguous = text.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3);
    match text.trim().parse::<f64>() {
        Ok(number) if !is_ambiguous && number.fract() == 0.0 && (0.0..1e15).contains(&number) => {
            Ok((number as u64).into())
        }
        _ => Err(format!(
            "'{}' is not a whole number; write digits only, with no unit or separator",
            quoted(&text)
        )),
    }
}

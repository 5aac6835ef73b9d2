//! One node of a roster, in Ironic's terms.

use std::collections::BTreeMap;

use ironlease_types::names::{normalize_mac, quoted};
use ironlease_types::secret::find_secret;
use serde_json::{Value, json};

use super::columns::{Column, Shape, Target, is_placeholder, plain};
use super::{Fields, Problem, Roster, address};

/// The fields of a node whose secrets a conductor seals and masks.
const GUARDED: [&str; 2] = ["driver_info", "instance_info"];

#[derive(Default)]
pub struct Row {
    /// Where it is in the file, such as `row 7`.
    pub place: String,
    pub fields: Fields,
    /// An index into `Roster::chassis`.
    pub chassis: Option<usize>,
    /// The field by which its file says that the machine has a tenant.
    pub in_use_by: Option<&'static str>,
    pub portgroups: Vec<Part>,
    pub ports: Vec<Part>,
    bmc: BTreeMap<&'static str, Value>,
    driver_of_address: Option<&'static str>,
    /// The column that gave each field, by paths such as `name`, `properties.rack` and `bmc.address`.
    columns: BTreeMap<String, String>,
}

/// A port or a port group.
pub struct Part {
    pub column: String,
    pub fields: Fields,
    /// An index into `Row::portgroups`.
    pub portgroup: Option<usize>,
}

/// The prefix of a driver's keys in `driver_info`.
pub fn bmc_prefix(driver: &str) -> &'static str {
    if driver == "ipmi" { "ipmi" } else { "redfish" }
}

impl Roster {
    /// Adds a node from its cells, each with its column's name as written. Null stands for an empty one.
    pub(super) fn add_row(&mut self, place: String, chassis: Option<usize>, cells: Vec<(&str, Value)>) {
        let (mut row, problems) = (Row { place, chassis, ..Row::default() }, self.problems.len());
        for (name, value) in cells {
            self.add_cell(&mut row, name, value, true);
        }
        if self.problems.len() > problems {
            return;
        }
        if row.text("name").or(row.text("uuid")).is_none() {
            let message = "the node has no name; give it a name or a uuid, by which a later run finds it";
            return self.complain(&row.place, "name", message);
        }
        match row.exposed_secret() {
            Some(problem) => self.problems.push(problem),
            None => self.rows.push(row),
        }
    }

    fn add_cell(&mut self, row: &mut Row, name: &str, value: Value, may_nest: bool) {
        // Bifrost lists addresses under this name, and an order counts cards.
        let counts_nics =
            plain(name) == "nics" && (is_placeholder(&value) || Shape::Amount.read(value.clone()).is_ok());
        let column = self.column(&row.place, if counts_nics { "nic_count" } else { name });
        let Some(column) = column.filter(|column| !value.is_null() && !column.is_left_open(&value)) else {
            return;
        };
        let added = column.shape.read(value).and_then(|value| match (column.target, value) {
            (Target::Other, Value::Object(cells)) if may_nest => {
                cells.into_iter().for_each(|(name, value)| self.add_cell(row, &name, value, false));
                Ok(())
            }
            (target, value) => row.add(name, target, value),
        });
        self.problems.extend(added.err().map(|message| Problem::new(&row.place, name, message)));
    }

    /// Reports an unknown name the first time that it is met.
    pub(super) fn column(&mut self, place: &str, name: &str) -> Option<Column> {
        if let Some(known) = self.columns.get(name) {
            return known.clone();
        }
        let column = Column::named(name);
        match (&column, Column::nearest(name)) {
            (Some(_), _) => {}
            (None, Some(nearest)) => {
                self.complain(place, name, format!("no such column; did you mean {nearest}?"))
            }
            (None, None) => {
                let name = quoted(name);
                self.notes
                    .push(format!("The column '{name}' is ignored. Call it 'extra.{name}' to keep it."));
            }
        }
        self.columns.insert(name.to_owned(), column.clone());
        column
    }
}

impl Row {
    pub fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    fn exposed_secret(&self) -> Option<Problem> {
        if let Some((path, message)) = find_exposed(&self.fields) {
            return Some(self.problem(&Vec::from_iter(path.split('.').take(2)).join("."), message));
        }
        let mut parts = self.portgroups.iter().chain(&self.ports);
        parts.find_map(|part| Some(Problem::new(&self.place, &part.column, find_exposed(&part.fields)?.1)))
    }

    fn add(&mut self, column: &str, target: Target, value: Value) -> Result<(), String> {
        match (target, value) {
            (Target::Macs, Value::Array(macs)) => macs.iter().try_for_each(|nic| {
                let mut port = nic.as_object().cloned().unwrap_or_default();
                let address = port.remove("mac").unwrap_or_else(|| nic.clone());
                port.insert("address".into(), address);
                self.add_port(column, &port.into(), None)
            }),
            (Target::Field(field), Value::Array(ports)) if field == "ports" => {
                ports.iter().try_for_each(|port| self.add_port(column, port, None))
            }
            (Target::Field(field), Value::Array(groups)) if field == "portgroups" => {
                groups.iter().try_for_each(|group| self.add_portgroup(column, group))
            }
            (Target::Field(field), Value::Object(keys)) => keys.into_iter().try_for_each(|(key, value)| {
                // Bifrost used to sort these by interface.
                if field == "driver_info"
                    && matches!(&*key, "power" | "management" | "deploy")
                    && value.is_object()
                {
                    return self.add(column, Target::Field(field.clone()), value);
                }
                let value = checked_key(&field, &key, value)?;
                self.add_key(column, &field, key, value)
            }),
            (Target::Field(field), mut value) => {
                if let Some(uuid) = value.as_str().filter(|_| field.ends_with("uuid")) {
                    value = super::plan::plain_uuid(uuid).into();
                }
                self.claim(column, field.clone())?;
                self.fields.insert(field, value);
                Ok(())
            }
            (Target::Key(object, key), value) => self.add_key(column, object, key, value),
            (Target::Ordered(found, order), value) => [found, order]
                .into_iter()
                .try_for_each(|key| self.add_key(column, "properties", key.into(), value.clone())),
            (Target::Bmc("address"), Value::String(text)) => {
                let (driver, parts) = address::split(&text)?;
                self.driver_of_address = driver;
                parts.into_iter().try_for_each(|(key, value)| self.add_bmc_key(column, key, value))
            }
            (Target::Bmc(key), value) => self.add_bmc_key(column, key, value),
            (Target::Macs | Target::Other, _) => Err("the value cannot stand here; remove it".into()),
        }
    }

    fn add_bmc_key(&mut self, column: &str, key: &'static str, value: Value) -> Result<(), String> {
        self.claim(column, format!("bmc.{key}"))?;
        self.bmc.insert(key, value);
        Ok(())
    }

    fn claim(&mut self, column: &str, path: String) -> Result<(), String> {
        match self.columns.insert(path, column.to_owned()) {
            None => Ok(()),
            Some(other) => {
                Err(format!("the column '{}' gives the same thing; keep one of them", quoted(&other)))
            }
        }
    }

    fn add_key(&mut self, column: &str, object: &str, key: String, value: Value) -> Result<(), String> {
        self.claim(column, format!("{object}.{key}"))?;
        self.fields.entry(object).or_insert_with(|| json!({}))[key] = value;
        Ok(())
    }

    fn add_port(&mut self, column: &str, port: &Value, portgroup: Option<usize>) -> Result<(), String> {
        let fields = with_plain_address(port)?;
        if !fields.contains_key("address") {
            return Err("a port has no address; give its MAC address".into());
        }
        self.ports.push(Part { column: column.to_owned(), fields, portgroup });
        Ok(())
    }

    fn add_portgroup(&mut self, column: &str, group: &Value) -> Result<(), String> {
        let mut fields = with_plain_address(group)?;
        let ports = match fields.remove("ports") {
            None => Vec::new(),
            Some(Value::Array(ports)) => ports,
            Some(_) => return Err("a port group's ports must be a list".into()),
        };
        self.portgroups.push(Part { column: column.to_owned(), fields, portgroup: None });
        ports.iter().try_for_each(|port| self.add_port(column, port, Some(self.portgroups.len() - 1)))
    }

    /// The driver of a new node for which none is given.
    pub fn likely_driver(&self) -> &'static str {
        let has = |start: &str| self.columns.keys().any(|path| path.starts_with(start));
        let has_only_ipmi_login =
            has("driver_info.ipmi_password") && !has("bmc.password") && !has("driver_info.redfish_");
        self.driver_of_address.unwrap_or(if has("driver_info.ipmi_address") || has_only_ipmi_login {
            "ipmi"
        } else {
            "redfish"
        })
    }

    /// The node's `driver_info`, with the BMC's columns under the keys that `driver` reads.
    pub fn driver_info(&self, driver: &str) -> Result<Fields, Problem> {
        let mut info = self.fields.get("driver_info").and_then(Value::as_object).cloned().unwrap_or_default();
        if let Some(other) = self.driver_of_address.filter(|other| *other != bmc_prefix(driver)) {
            let message = format!(
                "the address is for {other}, and the node's driver is {}; make them agree",
                quoted(driver)
            );
            return Err(self.problem("bmc.address", message));
        }
        for (key, value) in &self.bmc {
            let (column, prefix) = (&self.columns[&format!("bmc.{key}")], bmc_prefix(driver));
            let problem = match (prefix, *key) {
                ("redfish", "port") => "Redfish has its port in the address; write it as host:port".into(),
                ("ipmi", "system_id" | "verify_ca") => "this applies to Redfish only; empty the cell".into(),
                _ => match info.insert(format!("{prefix}_{key}"), value.clone()) {
                    None => continue,
                    Some(_) => format!("{prefix}_{key} is given too; keep one of them"),
                },
            };
            return Err(Problem::new(&self.place, column, problem));
        }
        for (key, is_redfish) in [("redfish_address", true), ("ipmi_address", false)] {
            let plain = info.get(key).and_then(|given| address::without_prefix(given, is_redfish));
            info.extend(plain.map(|plain| (key.to_owned(), plain)));
        }
        Ok(info)
    }

    /// A problem with one of the node's fields, or with a key of one, such as `driver_info.ipmi_port`.
    pub fn problem(&self, path: &str, message: impl Into<String>) -> Problem {
        let bmc_key =
            ["driver_info.redfish_", "driver_info.ipmi_"].iter().find_map(|start| path.strip_prefix(start));
        let below = format!("{path}.");
        let column =
            (self.columns.get(path)).or_else(|| self.columns.get(&format!("bmc.{}", bmc_key?))).or_else(
                || self.columns.iter().find(|(given, _)| given.starts_with(&below)).map(|(_, column)| column),
            );
        let missing = match bmc_key {
            Some("address") => "bmc_address",
            key => key.unwrap_or(path),
        };
        Problem::new(&self.place, column.map_or(missing, String::as_str), message)
    }
}

/// A key's value from a whole object, checked as its own column would if that is a count.
fn checked_key(object: &str, key: &str, value: Value) -> Result<Value, String> {
    let is_count =
        Column::named(&format!("{object}.{key}")).is_some_and(|column| column.shape == Shape::Count);
    // Ironic's clients store a count as a text of digits, which an export must bring back as it is.
    let is_digits = value.as_str().is_some_and(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
    if !is_count || is_digits || value.is_null() {
        return Ok(value);
    }
    Shape::Count.read(value).map_err(|why| format!("{key}: {why}"))
}

/// A port's or port group's fields, with a normalised address and without the empty ones.
fn with_plain_address(part: &Value) -> Result<Fields, String> {
    let mut fields = part.as_object().cloned().ok_or("a port must be a map, such as {\"address\": ...}")?;
    fields.retain(|_, value| !value.is_null());
    if let Some(address) = fields.get_mut("address") {
        let text = address.as_str().map_or_else(|| address.to_string(), str::to_owned);
        *address = normalize_mac(&text).map_err(|refusal| refusal.message)?.into();
    }
    Ok(fields)
}

/// The path of the first secret in any other field of a record, and what to say of it.
pub fn find_exposed(fields: &Fields) -> Option<(String, String)> {
    let mut open = fields.iter().filter(|(field, _)| !GUARDED.contains(&field.as_str()));
    let path = open.find_map(|(field, value)| find_secret(&json!({field: value})))?;
    // A key that lacks the space after its colon has the secret in it.
    let path = path[1..].split([':', '=']).next().unwrap_or_default().to_owned();
    let message = format!(
        "{} seems to hold a secret, and would be stored and shown unmasked; move it to driver_info, \
         remove it, or reword it if it is none",
        quoted(&path)
    );
    Some((path, message))
}

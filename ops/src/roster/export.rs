//! `ironlease export`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ironlease_types::hardware::{Driver, Interface};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::columns::{Column, Target};
use super::row::bmc_prefix;
use super::{Fields, Format, table, tree};
use crate::client::{Client, Console, query};

/// What describes a machine. Its state and its tenant are no part of a roster.
#[rustfmt::skip]
const NODE_FIELDS: &[&str] = &[
    "name", "uuid", "driver", "driver_info", "properties", "extra", "resource_class", "traits", "conductor_group",
    "shard", "owner", "lessee", "description", "chassis_uuid", "parent_node", "automated_clean", "disable_power_off",
    "retired", "retired_reason", "network_data",
];

/// The columns in their order, before the interfaces. Each is written only if a node has a value for it.
#[rustfmt::skip]
const COLUMNS: &[&str] = &[
    "name", "uuid", "driver", "bmc_address", "bmc_port", "system_id", "username", "password", "verify_ca", "mac",
    "rack", "row", "room", "zone", "pdu", "resource_class", "traits", "cpus", "memory_mb", "local_gb", "cpu_arch",
    "serial", "disks", "nic_count", "gpus",
    "capabilities", "conductor_group", "shard", "owner", "lessee", "description", "chassis_uuid", "parent_node",
    "automated_clean", "disable_power_off", "retired", "retired_reason", "driver_info", "properties", "extra",
    "network_data", "ports", "portgroups",
];

#[derive(clap::Args)]
pub struct Export {
    /// The file to write; by default, standard output
    file: Option<PathBuf>,
    /// The file's format; by default, what the file's name says, or else csv
    #[arg(long)]
    format: Option<Format>,
    /// Only the nodes of this conductor group
    #[arg(long, value_name = "GROUP")]
    conductor_group: Option<String>,
}

impl Export {
    pub async fn run(self, console: &Console) -> Result<()> {
        let named = self.format.or_else(|| Format::of(self.file.as_ref()?));
        let format = named.unwrap_or(if console.as_json { Format::Json } else { Format::Csv });
        let (nodes, chassis) = self.read(&console.client).await?;
        let bytes = match format {
            Format::Csv => to_csv(nodes)?,
            Format::Yaml => tree::to_yaml(&json!({"chassis": chassis, "nodes": nodes})).into(),
            Format::Json => format!("{:#}\n", json!({"chassis": chassis, "nodes": nodes})).into(),
        };
        match &self.file {
            Some(file) => {
                std::fs::write(file, bytes).with_context(|| format!("cannot write {}", file.display()))
            }
            None => Ok(std::io::stdout().write_all(&bytes)?),
        }
    }

    /// The nodes and their chassis, as `baremetal create` takes them.
    async fn read(&self, client: &Client) -> Result<(Vec<Fields>, Vec<Fields>)> {
        let group = query(&[("conductor_group", self.conductor_group.as_deref())]);
        let nodes = format!("/v1/nodes/detail?include_children=true&{group}");
        let (mut nodes, ports, portgroups, chassis) = tokio::try_join!(
            client.list(&nodes),
            client.list("/v1/ports/detail"),
            client.list("/v1/portgroups/detail"),
            client.list("/v1/chassis/detail"),
        )?;
        let uuid = |record: &Value| record["uuid"].as_str().unwrap_or_default().to_owned();
        // So that exports of one fleet compare equal, in whatever order it was enrolled.
        nodes.sort_by_cached_key(|node| (node["name"].as_str().map(str::to_owned), uuid(node)));
        let mut parts = BTreeMap::<(String, &str), Vec<Fields>>::new();
        let owner = |part: &Value, key: &str| part[key].as_str().map(str::to_owned);
        for port in &ports {
            let owner = owner(port, "portgroup_uuid").or(owner(port, "node_uuid")).unwrap_or_default();
            parts.entry((owner, "ports")).or_default().push(part(port));
        }
        for group in &portgroups {
            let mut fields = part(group);
            fields.insert("uuid".into(), group["uuid"].clone());
            fields.extend(parts.remove(&(uuid(group), "ports")).map(|ports| ("ports".into(), json!(ports))));
            let owner = owner(group, "node_uuid").unwrap_or_default();
            parts.entry((owner, "portgroups")).or_default().push(fields);
        }
        let with_parts = |shown: &Value| {
            let mut fields = node(shown);
            for kind in ["ports", "portgroups"] {
                fields.extend(parts.remove(&(uuid(shown), kind)).map(|parts| (kind.into(), json!(parts))));
            }
            fields
        };
        let chassis = chassis
            .iter()
            .map(|chassis| given(chassis, |key| ["uuid", "description", "extra"].contains(&key)));
        Ok((nodes.iter().map(with_parts).collect(), chassis.collect()))
    }
}

/// The wanted fields that are not empty.
fn given(shown: &Value, is_wanted: impl Fn(&str) -> bool) -> Fields {
    let is_empty = |value: &Value| [json!(null), json!(""), json!({}), json!([])].contains(value);
    let fields = shown.as_object().into_iter().flatten();
    fields
        .filter(|(key, value)| is_wanted(key) && !is_empty(value))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

fn node(shown: &Value) -> Fields {
    let is_off = |key: &str| key != "automated_clean" && shown[key] == false;
    let mut fields = given(shown, |key| NODE_FIELDS.contains(&key) && !is_off(key));
    let driver = serde_json::from_value::<Driver>(shown["driver"].clone()).ok();
    for interface in Interface::iter() {
        let key = format!("{interface}_interface");
        if shown[&key].is_string()
            && driver.is_none_or(|driver| shown[&key] != interface.implementation(driver))
        {
            fields.insert(key.clone(), shown[&key].clone());
        }
    }
    fields
}

/// A port or a port group, without what is the default or follows from its place in the file.
fn part(shown: &Value) -> Fields {
    const LEFT_OUT: [&str; 8] = [
        "uuid",
        "node_uuid",
        "portgroup_uuid",
        "created_at",
        "updated_at",
        "links",
        "ports",
        "internal_info",
    ];
    let is_default = |key: &str| match key {
        "pxe_enabled" | "standalone_ports_supported" | "available_for_dynamic_portgroup" => {
            shown[key] == true
        }
        _ => shown[key] == false,
    };
    given(shown, |key| !LEFT_OUT.contains(&key) && !is_default(key))
}

fn to_csv(nodes: Vec<Fields>) -> Result<Vec<u8>> {
    let interfaces = Interface::iter().map(|interface| format!("{interface}_interface"));
    let names = COLUMNS.iter().map(|name| name.to_string()).chain(interfaces).chain(["other_fields".into()]);
    let columns: Vec<_> = names.filter_map(|name| Some((Column::named(&name)?.target, name))).collect();
    let rows: Vec<Vec<_>> = nodes
        .into_iter()
        .map(|mut node| {
            let prefix = bmc_prefix(node.get("driver").and_then(Value::as_str).unwrap_or_default());
            columns.iter().map(|(target, name)| take_cell(&mut node, prefix, target, name)).collect()
        })
        .collect();
    let used: Vec<_> =
        (0..columns.len()).filter(|&at| at == 0 || rows.iter().any(|row| row[at].is_some())).collect();
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(used.iter().map(|&at| &columns[at].1))?;
    for row in &rows {
        writer.write_record(used.iter().map(|&at| row[at].as_deref().unwrap_or_default()))?;
    }
    Ok(writer.into_inner()?)
}

/// Moves a value out of `node`, if the column can hold it exactly. If not, a later column of JSON does.
fn take_cell(node: &mut Fields, prefix: &str, target: &Target, column: &str) -> Option<String> {
    let take = |fields: &mut Fields, key: &str| {
        let cell = table::cell_for(column, fields.get(key)?)?;
        fields.remove(key).filter(|value| *value != json!({})).map(|_| cell)
    };
    match target {
        Target::Field(field) => take(node, field),
        Target::Key(object, key) => take(node.get_mut(*object)?.as_object_mut()?, key),
        Target::Ordered(found, order) => {
            let properties = node.get_mut("properties")?.as_object_mut()?;
            let is_as_ordered = properties.get(*found) == properties.get(*order);
            is_as_ordered.then(|| take(properties, found))?.inspect(|_| _ = properties.remove(*order))
        }
        Target::Bmc(key) => take(node.get_mut("driver_info")?.as_object_mut()?, &format!("{prefix}_{key}")),
        Target::Macs => {
            let ports = node.get("ports")?.as_array()?.iter();
            let macs =
                ports.map(|port| port.as_object().filter(|port| port.len() == 1)?.get("address").cloned());
            let cell = table::cell_for(column, &macs.collect::<Option<Value>>()?)?;
            node.remove("ports").map(|_| cell)
        }
        Target::Other => (!node.is_empty()).then(|| table::cell_for(column, &json!(node)))?,
    }
}

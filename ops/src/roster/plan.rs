//! Finds each row's records in the fleet, and checks the rows against each other.

use std::collections::BTreeMap;

use anyhow::Result;
use ironlease_types::fleet::{Entry, EntryKind};
use ironlease_types::hardware::Driver;
use ironlease_types::names::quoted;
use serde_json::Value;
use uuid::Uuid;

use super::row::Part;
use super::{Fields, Problem, Roster, Row};
use crate::client::Client;
use crate::client::batch::Group;

/// The fleet's records of one kind, by each `(field, value)` that identifies one.
#[derive(Default)]
struct Known(BTreeMap<(&'static str, String), Value>);

impl Known {
    async fn list(client: &Client, path: &str, keys: &[&'static str]) -> Result<Self> {
        let records = client.list(path).await?;
        let entries = records.iter().flat_map(|record| {
            keys.iter()
                .filter_map(move |&key| Some(((key, record[key].as_str()?.to_owned()), record.clone())))
        });
        Ok(Self(entries.collect()))
    }

    /// Finds a record by the first of `keys` that `fields` has.
    fn find(&self, fields: &Fields, keys: &[&'static str]) -> Option<&Value> {
        let (key, value) = keys.iter().find_map(|&key| Some((key, fields.get(key)?.as_str()?)))?;
        self.0.get(&(key, if key == "uuid" { plain_uuid(value) } else { value.to_owned() }))
    }
}

pub fn plain_uuid(text: &str) -> String {
    Uuid::try_parse(text).map_or_else(|_| text.to_owned(), |uuid| uuid.to_string())
}

/// Gives a record its UUID: its own, that of the record that it updates, or a new one.
fn identify(fields: &mut Fields, existing: Option<&Value>) -> String {
    let known = fields.get("uuid").or(existing.map(|record| &record["uuid"])).and_then(Value::as_str);
    let uuid = known
        .map_or_else(|| uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string(), plain_uuid);
    fields.insert("uuid".into(), uuid.clone().into());
    uuid
}

/// A group for each chassis, and then one for each row: its node, port groups and ports.
#[derive(Default)]
pub struct Plan {
    pub groups: Vec<Group>,
    pub problems: Vec<Problem>,
    nodes: Known,
    ports: Known,
    portgroups: Known,
    /// Who has each value that only one may have, by its description.
    taken: BTreeMap<String, String>,
}

impl Plan {
    pub async fn new(client: &Client, roster: &Roster) -> Result<Self> {
        let list = |path, keys| Known::list(client, path, keys);
        let (nodes, ports, portgroups, chassis) = tokio::try_join!(
            list(
                "/v1/nodes?include_children=true&fields=uuid,name,owner,driver,driver_info",
                &["uuid", "name"]
            ),
            list("/v1/ports?fields=uuid,address,node_uuid", &["uuid", "address"]),
            list("/v1/portgroups?fields=uuid,name,address,node_uuid", &["uuid", "name", "address"]),
            list("/v1/chassis?fields=uuid,description", &["uuid", "description"]),
        )?;
        let mut plan = Self { nodes, ports, portgroups, ..Self::default() };
        let mut chassis_uuids = Vec::new();
        for given in &roster.chassis {
            let mut fields = given.fields.clone();
            let ident = ["uuid", "description"].iter().find_map(|key| given.fields.get(*key)?.as_str());
            let problem = match ident {
                Some(ident) => plan.take(format!("the chassis '{}'", quoted(ident)), &given.place),
                None => {
                    Some("give the chassis a description or a uuid, by which a later run finds it".into())
                }
            };
            plan.problems.extend(problem.map(|message| Problem::new(&given.place, "description", message)));
            chassis_uuids.push(identify(&mut fields, chassis.find(&given.fields, &["uuid", "description"])));
            plan.groups.push(vec![Entry { kind: EntryKind::Chassis, fields }]);
        }
        let mut nodes: Vec<_> = roster.rows.iter().map(|row| plan.node(row, &chassis_uuids)).collect();
        plan.check_machines(&roster.rows, &nodes);
        plan.link_parents(&roster.rows, &mut nodes);
        roster.rows.iter().zip(nodes).for_each(|(row, node)| plan.add_group(row, node));
        Ok(plan)
    }

    /// The problem, if another place has taken it.
    fn take(&mut self, what: String, place: &str) -> Option<String> {
        if let Some(first) = self.taken.get(&what) {
            return Some(format!("{what} is also in {first}; keep one of them"));
        }
        self.taken.insert(what, place.to_owned());
        None
    }

    fn node(&mut self, row: &Row, chassis_uuids: &[String]) -> Fields {
        let (mut fields, existing) = (row.fields.clone(), self.nodes.find(&row.fields, &["uuid", "name"]));
        let driver = row.text("driver").or(existing.and_then(|node| node["driver"].as_str()));
        let driver = driver.unwrap_or(row.likely_driver()).to_lowercase();
        let uuid = identify(&mut fields, existing);
        match row.driver_info(&driver) {
            Ok(info) => _ = fields.insert("driver_info".into(), info.into()),
            Err(problem) => self.problems.push(problem),
        }
        fields.insert("driver".into(), driver.into());
        fields.extend(row.chassis.map(|index| ("chassis_uuid".into(), chassis_uuids[index].clone().into())));
        // One row may find a node by its name, and another by its UUID.
        let ident = if row.text("uuid").is_some() { "uuid" } else { "name" };
        let taken = self.take(format!("the node {}", quoted(&uuid)), &row.place);
        self.problems.extend(taken.map(|message| row.problem(ident, message)));
        fields
    }

    /// A parent in the file may not exist yet, so the conductor's dry run can neither find it nor check it.
    fn link_parents(&mut self, rows: &[Row], nodes: &mut [Fields]) {
        let owner = |node: &Fields| {
            let in_fleet = self.nodes.find(node, &["uuid"]).map(|known| &known["owner"]);
            node.get("owner").or(in_fleet).cloned().unwrap_or_default()
        };
        let mut listed = BTreeMap::new();
        for node in nodes.iter() {
            for ident in ["name", "uuid"].iter().filter_map(|key| node.get(*key)?.as_str()) {
                listed.insert(ident.to_owned(), (node["uuid"].clone(), owner(node)));
            }
        }
        for (row, node) in rows.iter().zip(nodes) {
            let Some((uuid, parents_owner)) = row.text("parent_node").and_then(|ident| listed.get(ident))
            else {
                continue;
            };
            if owner(node) != *parents_owner {
                self.problems
                    .push(row.problem("parent_node", "its parent has another owner; give both the same"));
            }
            node.insert("parent_node".into(), uuid.clone());
        }
    }

    /// Refuses a row that would make its node a second one for some machine.
    fn check_machines(&mut self, rows: &[Row], nodes: &[Fields]) {
        let machine =
            |driver: &Value, info: &Fields| (driver.as_str()?.parse::<Driver>().ok()?.address)(info);
        let info = |info: Option<&Value>| info.and_then(Value::as_object).cloned().unwrap_or_default();
        let in_fleet =
            self.nodes.0.iter().filter(|((key, _), _)| *key == "uuid").map(|((_, uuid), node)| (uuid, node));
        let mut holders: BTreeMap<&str, _> = in_fleet
            .map(|(uuid, node)| {
                (uuid.as_str(), (machine(&node["driver"], &info(node.get("driver_info"))), node))
            })
            .collect();
        let mut moved = Vec::new();
        for (row, node) in rows.iter().zip(nodes) {
            let uuid = node["uuid"].as_str().unwrap_or_default();
            let mut merged = info(holders.get(uuid).and_then(|(_, old)| old.get("driver_info")));
            merged.extend(info(node.get("driver_info")));
            let now = machine(&node["driver"], &merged);
            if holders.get(uuid).is_none_or(|(before, _)| *before != now) {
                holders.remove(uuid);
                moved.extend(now.map(|now| (row, node, now)));
            }
        }
        let label = |node: &Value| {
            format!("the node {}", node["name"].as_str().or(node["uuid"].as_str()).unwrap_or_default())
        };
        let mut machines: BTreeMap<_, _> =
            holders.into_values().filter_map(|(machine, node)| Some((machine?, label(node)))).collect();
        for (row, node, machine) in moved {
            if let Some(other) = machines.insert(machine, row.place.clone()) {
                let prefix = super::row::bmc_prefix(node["driver"].as_str().unwrap_or_default());
                let message =
                    format!("{other} has the same BMC; correct the address, or give each its system_id");
                self.problems.push(row.problem(&format!("driver_info.{prefix}_address"), message));
            }
        }
    }

    fn add_group(&mut self, row: &Row, node: Fields) {
        let uuid = node["uuid"].clone();
        let mut group = vec![Entry { kind: EntryKind::Node, fields: node }];
        for part in &row.portgroups {
            group.push(self.part(row, &uuid, EntryKind::Portgroup, part));
        }
        for part in &row.ports {
            let mut port = self.part(row, &uuid, EntryKind::Port, part);
            if let Some(index) = part.portgroup {
                port.fields.insert("portgroup_uuid".into(), group[1 + index].fields["uuid"].clone());
            }
            group.push(port);
        }
        self.groups.push(group);
    }

    fn part(&mut self, row: &Row, node: &Value, kind: EntryKind, part: &Part) -> Entry {
        let (known, keys): (_, &[_]) = match kind {
            EntryKind::Port => (&self.ports, &["uuid", "address"]),
            _ => (&self.portgroups, &["uuid", "name", "address"]),
        };
        let (mut fields, existing) = (part.fields.clone(), known.find(&part.fields, keys));
        let mut problems = Vec::new();
        if let Some(other) = existing.map(|existing| &existing["node_uuid"]).filter(|other| *other != node) {
            let other = other.as_str().unwrap_or_default();
            let name = self.nodes.0.get(&("uuid", other.into())).and_then(|node| node["name"].as_str());
            problems.push(format!(
                "this {kind} belongs to the node {}; delete it there first",
                name.unwrap_or(other)
            ));
        }
        if !keys.iter().any(|key| fields.contains_key(*key)) {
            problems.push(format!("give the {kind} a name or an address, by which a later run finds it"));
        }
        identify(&mut fields, existing);
        let mut given = ["address", "name", "uuid"].iter().filter_map(|key| part.fields.get(*key)?.as_str());
        problems
            .extend(given.find_map(|value| self.take(format!("the {kind} {}", quoted(value)), &row.place)));
        self.problems
            .extend(problems.into_iter().map(|message| Problem::new(&row.place, &part.column, message)));
        fields.insert("node_uuid".into(), node.clone());
        Entry { kind, fields }
    }
}

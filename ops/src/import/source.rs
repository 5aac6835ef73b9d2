//! Reads a fleet through Ironic's API, with nothing but GET.

use anyhow::{Context, Result, anyhow};
use ironlease_types::fleet::EntryKind;
use ironlease_types::secret::mask_url;
use reqwest::StatusCode;
use serde_json::Value;

use crate::client::{Client, Failure, query};

/// Each list, with the API version that has it. Those that refer to others come first, so that whatever
/// they refer to has been made by the time that it is read.
const LISTS: [(EntryKind, &str, u32); 9] = [
    (EntryKind::Allocation, "/v1/allocations", 52),
    (EntryKind::VolumeTarget, "/v1/volume/targets?detail=true", 32),
    (EntryKind::VolumeConnector, "/v1/volume/connectors?detail=true", 32),
    (EntryKind::Port, "/v1/ports/detail", 1),
    (EntryKind::Portgroup, "/v1/portgroups/detail", 23),
    (EntryKind::Node, "/v1/nodes/detail", 1),
    (EntryKind::Chassis, "/v1/chassis/detail", 1),
    (EntryKind::DeployTemplate, "/v1/deploy_templates?detail=true", 55),
    (EntryKind::Runbook, "/v1/runbooks?detail=true", 92),
];
const CHILD_NODES_SINCE: u32 = 83;
const INSPECTION_RULES_SINCE: u32 = 96;

pub struct Source {
    /// The source's records, oldest first within each kind.
    pub records: Vec<(EntryKind, Value)>,
    pub inspection_rules: Vec<Value>,
    /// Whether the nodes are those of one conductor group.
    pub is_partial: bool,
}

impl Source {
    /// `remedy` is for a login that is refused.
    pub async fn read(client: &Client, group: Option<&str>, remedy: &str) -> Result<Self> {
        Self::read_lists(client, group).await.map_err(|error| {
            let cause = match Failure::status_of(&error) {
                Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                    format!("it refuses the login; {remedy}")
                }
                // The client's own advice is about --url.
                _ => error.root_cause().to_string(),
            };
            anyhow!("cannot read the Ironic at {}: {cause}", mask_url(client.url()))
        })
    }

    async fn read_lists(client: &Client, group: Option<&str>) -> Result<Self> {
        let root = client.get("/v1/").await?;
        let version =
            root["version"]["version"].as_str().and_then(|text| text.strip_prefix("1.")?.parse::<u32>().ok());
        let version = version.context("it names no API version; give the root of Ironic's API")?;
        let mut records = Vec::new();
        for (kind, path, _) in LISTS.into_iter().filter(|(_, _, since)| version >= *since) {
            let children = (version >= CHILD_NODES_SINCE).then_some("true");
            let path = match kind {
                EntryKind::Node => {
                    format!("{path}?{}", query(&[("conductor_group", group), ("include_children", children)]))
                }
                _ => path.to_owned(),
            };
            let listed = client.list(&path).await?;
            records.extend(listed.into_iter().filter(Value::is_object).map(|record| (kind, record)));
        }
        let has_rules = version >= INSPECTION_RULES_SINCE;
        let inspection_rules =
            if has_rules { client.list("/v1/inspection_rules").await? } else { Vec::new() };
        Ok(Self { records, inspection_rules, is_partial: group.is_some() })
    }

    pub fn of(&self, wanted: EntryKind) -> impl Iterator<Item = &Value> {
        self.records.iter().filter(move |(kind, _)| *kind == wanted).map(|(_, record)| record)
    }
}

//! A captured Redfish tree, in the layout of DMTF's mockups.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub const ROOT: &str = "/redfish/v1";
const MAX_BYTES: u64 = 256 << 20;
const MAX_DEPTH: usize = 32;

pub struct Tree(BTreeMap<String, Value>);

/// BMCs pass over a slash at the end, and some over case.
pub fn key(path: &str) -> String {
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    path.split('#').next().unwrap_or_default().trim_end_matches('/').to_lowercase()
}

pub fn link(value: &Value) -> Option<String> {
    value["@odata.id"].as_str().map(key)
}

impl Tree {
    /// `directory` has the service root's `index.json`, or has that under `redfish/v1`.
    pub fn open(directory: &Path) -> Result<Self> {
        let nested = directory.join("redfish/v1");
        let directory = if nested.is_dir() { &nested } else { directory };
        ensure!(
            directory.join("index.json").is_file(),
            "it has no index.json; make one with `ironlease bmc check --capture`"
        );
        let (mut resources, mut bytes) = (BTreeMap::new(), 0);
        for entry in walkdir::WalkDir::new(directory).max_depth(MAX_DEPTH) {
            let entry = entry?;
            let Some(folder) = entry.path().parent().filter(|_| entry.file_name() == "index.json") else {
                continue;
            };
            bytes += entry.metadata()?.len();
            ensure!(bytes <= MAX_BYTES, "it is over {} MiB; take its logs and schemas out", MAX_BYTES >> 20);
            let body = serde_json::from_str::<serde_json::Map<_, _>>(
                &encoding_rs::UTF_8.decode(&std::fs::read(entry.path())?).0,
            );
            let body = body.with_context(|| format!("{} is not a JSON object", entry.path().display()))?;
            resources
                .insert(key(&format!("{ROOT}/{}", folder.strip_prefix(directory)?.display())), body.into());
        }
        Ok(Self(resources))
    }

    /// `Null` if the capture lacks it.
    pub fn get(&self, key: &str) -> &Value {
        self.0.get(key).unwrap_or(&Value::Null)
    }

    pub fn edit(&mut self, key: &str) -> &mut Value {
        self.0.entry(key.to_owned()).or_default()
    }

    /// Of the collection that `collection` links to.
    pub fn members(&self, collection: &Value) -> Vec<String> {
        let members = link(collection).and_then(|key| self.get(&key)["Members"].as_array());
        members.into_iter().flatten().filter_map(link).collect()
    }
}

//! Moving to Ironlease: rosters, imports, and the tools that people already have.

mod foreign_rosters;
mod from_ironic;
mod imports;
mod intake;
mod metal3;
mod openapi;
mod rosters;
mod saved_rosters;
mod tools;

use std::collections::BTreeMap;

use ironlease::client::Client;
use ironlease::local::{Stage, TIMEOUT};
use serde_json::Value;
use tokio::process::Command;

use crate::support::*;

/// A command that has ended.
struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Ran {
    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.out, self.err);
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

/// Runs a client command against the stage, in the stage's directory.
async fn ironlease(stage: &Stage, line: &str) -> Ran {
    let mut command = Command::new(PROGRAM);
    command.args(line.split(' ')).env_clear().env("IRONLEASE_URL", stage.client().url());
    let running = command.current_dir(stage.files.path()).kill_on_drop(true).output();
    let output = tokio::time::timeout(2 * TIMEOUT, running).await.unwrap().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code(), out, err }
}

fn write(stage: &Stage, file: &str, contents: impl AsRef<[u8]>) {
    std::fs::write(stage.files.path().join(file), contents).unwrap();
}

/// Every field of every record, by paths such as `nodes/<uuid>/name`, without links and `ignored` fields.
async fn contents(client: &Client, ignored: &[&str]) -> BTreeMap<String, Value> {
    let lists = [
        "nodes/detail?include_children=true",
        "ports/detail",
        "portgroups/detail",
        "chassis/detail",
        "allocations",
        "deploy_templates?detail=true",
        "runbooks?detail=true",
        "volume/connectors?detail=true",
        "volume/targets?detail=true",
    ];
    let mut contents = BTreeMap::new();
    for list in lists {
        for record in client.list(&format!("/v1/{list}")).await.unwrap() {
            let fields = record.as_object().unwrap().iter();
            let kept = fields.filter(|(key, value)| {
                !value.to_string().contains("\"href\"") && !ignored.contains(&key.as_str())
            });
            let (plural, uuid) = (list.split(['/', '?']).next().unwrap(), text(&record["uuid"]));
            contents.extend(kept.map(|(key, value)| (format!("{plural}/{uuid}/{key}"), value.clone())));
        }
    }
    contents
}

#[track_caller]
fn assert_same(expected: &BTreeMap<String, Value>, actual: &BTreeMap<String, Value>) {
    assert!(!expected.is_empty());
    let differing =
        expected.keys().chain(actual.keys()).filter(|path| expected.get(*path) != actual.get(*path));
    let differences: BTreeMap<_, _> = differing
        .map(|path| (path, format!("{:?} became {:?}", expected.get(path), actual.get(path))))
        .collect();
    assert!(differences.is_empty(), "{differences:#?}");
}

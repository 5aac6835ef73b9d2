//! What the tests and benchmarks that run whole conductors have in common.

pub mod chaos;
mod gate;
pub mod link;
pub mod parsers;
pub mod rig;
pub mod scored;
pub mod simulation;

use std::time::Duration;

use ironlease::local::Stage;
use ironlease_cluster::store::{EtcdConfig, EtcdStore};
use serde_json::{Value, json};

/// A stage's etcd, to look into behind its conductors' backs.
pub fn etcd_store(stage: &Stage) -> EtcdStore {
    let config = EtcdConfig {
        endpoints: stage.etcd.as_ref().expect("the stage has an etcd").endpoints(),
        prefix: "/ironlease".into(),
        ca_file: None,
        cert_file: None,
        key_file: None,
        username: None,
        password: None,
        call_timeout: Duration::from_secs(30),
    };
    EtcdStore::new(config).expect("the configuration is valid")
}

/// The places where `now` lacks what `then` has. A later release may add fields.
pub fn losses(place: &str, then: &Value, now: &Value) -> Vec<String> {
    match then {
        Value::Object(fields) if now.is_object() => fields
            .iter()
            .flat_map(|(name, then)| losses(&format!("{place}.{name}"), then, &now[name]))
            .collect(),
        Value::Array(items) if now.as_array().map(Vec::len) == Some(items.len()) => {
            (0..items.len()).flat_map(|index| losses(place, &then[index], &now[index])).collect()
        }
        _ if then == now => Vec::new(),
        _ => vec![format!("{place} is {now}, and not {then}")],
    }
}

/// Makes an available `fake-hardware` node, whose snapshots need no agent.
pub async fn add_fake_node(stage: &Stage, name: &str, resource_class: &str) -> anyhow::Result<()> {
    let node = json!({"name": name, "driver": "fake-hardware", "resource_class": resource_class});
    stage.client().post("/v1/nodes", node).await?;
    for verb in ["manage", "provide"] {
        stage.client().put(&format!("/v1/nodes/{name}/states/provision"), json!({"target": verb})).await?;
        stage.settled().await?;
    }
    Ok(())
}

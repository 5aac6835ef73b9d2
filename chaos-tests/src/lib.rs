//! What the tests and benchmarks that run whole conductors have in common.

pub mod chaos;
mod gate;
pub mod link;
pub mod parsers;
pub mod rig;
pub mod simulation;

use std::time::Duration;

use ironlease::local::Stage;
use ironlease_cluster::store::{EtcdConfig, EtcdStore};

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

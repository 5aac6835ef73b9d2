//! The program that runs on a machine to inspect, clean, deploy and capture it, speaking
//! ironic-python-agent's protocol.
//!
//! All of its logic is here, behind [`Machine`]. The binary supplies a real Linux machine, and
//! [`simulated::FileMachine`] is one made of files:
//!
//! ```no_run
//! # use std::sync::Arc;
//! # use ironlease_agent::{Agent, Callback, Parameters, Trust, simulated::FileMachine};
//! # async fn boot(directory: &std::path::Path) -> anyhow::Result<()> {
//! let machine = Arc::new(FileMachine::create(directory, &["52:54:00:00:00:01"], &[1 << 30])?);
//! let parameters = Parameters::parse("ipa-api-url=http://127.0.0.1:6385")?;
//! let agent = Agent::new(machine, parameters, &Trust::Anyone)?;
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:9999").await?;
//! tokio::spawn(axum::serve(listener, agent.router()).into_future());
//! agent.run(Callback { url: "http://127.0.0.1:9999".into(), certificate: None }).await;
//! # Ok(())
//! # }
//! ```

mod agent;
mod api;
mod capture;
mod commands;
mod conductors;
mod config_drive;
mod disk;
mod erase;
mod error;
mod guard;
mod hints;
mod host;
mod http;
mod image;
pub mod inventory;
mod journal;
mod loaders;
mod machine;
mod parameters;
mod partitions;
mod power;
pub mod simulated;
mod storage;
mod tls;
mod uefi;

pub use agent::{Agent, Callback};
pub use disk::Disk;
pub use error::{Error, ErrorKind};
pub use hints::root_disk;
pub use http::{ImageClient, Trust};
pub use image::{Checksum, Image, Preview, Previewer, Written, write_image};
pub use machine::{EraseMethods, Machine, Shutdown};
pub use parameters::{BadParameter, Parameters};
pub use partitions::layout::check_sectors;
pub use tls::TlsListener;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn random_uuid() -> uuid::Uuid {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid()
}

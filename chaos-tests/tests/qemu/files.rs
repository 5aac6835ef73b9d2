//! The operator's image server, which can hold a download halfway.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::routing::get;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::sync::RwLock;

use crate::lab::from_script;
use crate::network;

pub struct Files {
    url: String,
    pub gate: Arc<Gate>,
}

#[derive(Default)]
pub struct Gate {
    /// While it is locked for writing, the second half of each file waits.
    pub lock: RwLock<()>,
    pub is_holding: AtomicBool,
}

impl Files {
    pub async fn start() -> Result<Self> {
        let gate = Arc::new(Gate::default());
        let url = network::serve(Router::new().route("/{*name}", get(send)).with_state(gate.clone())).await?;
        Ok(Self { url, gate })
    }

    pub fn url(&self, name: &str) -> String {
        format!("{}/{name}", self.url)
    }
}

pub fn sha256(name: &str) -> Result<String> {
    Ok(hex::encode(Sha256::digest(read(name)?)))
}

fn read(name: &str) -> Result<Vec<u8>> {
    Ok(std::fs::read(from_script("QEMU_IMAGES")?.join(name))?)
}

async fn send(State(gate): State<Arc<Gate>>, Path(name): Path<String>) -> impl IntoResponse {
    let mut bytes = Bytes::from(read(&name).unwrap());
    let headers = [("content-length", bytes.len().to_string()), ("etag", "\"1\"".to_owned())];
    let first_half = bytes.split_to(bytes.len() / 2);
    let second_half = async move {
        gate.is_holding.fetch_or(gate.lock.try_read().is_err(), Ordering::SeqCst);
        drop(gate.lock.read().await);
        bytes
    };
    let halves = stream::iter([first_half]).chain(stream::once(second_half));
    (headers, Body::from_stream(halves.map(anyhow::Ok)))
}

//! Metrics, dashboards and alerts, traces, and the console.

mod collector;
mod console;
mod history;
mod jaeger;
mod lists;
mod metrics;
mod prometheus;
mod traces;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use ironlease::client::Client;
use ironlease::local::{LocalConductor, Stage};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::support::*;

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(in_project(path)).unwrap()
}

/// For programs that cannot be handed a socket.
fn free_addresses<const N: usize>() -> [String; N] {
    let held = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    held.map(|listener| listener.local_addr().unwrap().to_string())
}

/// Starts a server, which ends when the child is dropped, and waits until `probe` succeeds.
async fn start_server(command: &mut Command, address: &str, probe: &str) -> (Child, Client) {
    let started = command.stdin(Stdio::null()).kill_on_drop(true).spawn();
    let child = started.unwrap_or_else(|error| panic!("{error}; run scripts/test-monitoring"));
    let client = Client::new(&format!("http://{address}")).unwrap();
    until("the server to be ready", async || client.send(request(&client, probe, Value::Null)).await.is_ok())
        .await;
    (child, client)
}

/// Adds a conductor whose webhooks are refused: one gives each event up at once, and one never does.
async fn add_with_broken_webhooks(stage: &mut Stage, name: &str) {
    let webhooks = [1, 1000].map(|attempts| {
        let url = format!("{}/nobody/{attempts}", stage.sim_url);
        format!("[[webhooks]]\nurl = '{url}'\nsecret = 's'\nevents = ['hint.*']\nmax_attempts = {attempts}\n")
    });
    std::fs::write(stage.files.path().join("config.toml"), webhooks.concat()).unwrap();
    stage.add_conductor(name).await.unwrap();
}

/// Makes a node in a conductor group, and stops that group's only conductor.
async fn create_unowned(stage: &Stage) {
    let mut command = stage.command("remote");
    command.arg("--conductor-group=remote");
    let mut remote = LocalConductor::spawn("remote", command).unwrap().ready().await.unwrap();
    let node = json!({"name": "unowned", "driver": "fake-hardware", "conductor_group": "remote"});
    stage.client().post("/v1/nodes", node).await.unwrap();
    remote.signal(Signal::SIGTERM).unwrap();
    remote.exited().await.unwrap();
}

//! A machine with an agent on it, and as much of a conductor as the agent needs.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use ironlease_agent::{Agent, Callback, Parameters, Trust};
use ironlease_sim::FileMachine;
use ironlease_types::hardware::BootMode;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::server::{FileServer, serve};

pub const MIB: usize = 1 << 20;
pub const TOKEN: &str = "the-secret-token";
pub const MAC: &str = "52:54:00:12:34:56";
pub const SDA: &str = "/dev/sda";

/// What the agent has told the conductor.
#[derive(Default)]
pub struct Heard {
    pub inspections: Vec<Value>,
    pub lookups: Vec<BTreeMap<String, String>>,
    pub heartbeats: Vec<Value>,
}

type Shared = State<Arc<Mutex<Heard>>>;

pub async fn conductor() -> (String, Arc<Mutex<Heard>>) {
    let inspect = async |heard: Shared, Json(report): Json<Value>| {
        heard.lock().inspections.push(report);
        Json(json!({"uuid": "inspected"}))
    };
    let look_up = async |heard: Shared, headers: HeaderMap, Query(query): Query<BTreeMap<String, String>>| {
        assert!(headers.contains_key("x-openstack-ironic-api-version"));
        heard.lock().lookups.push(query);
        Json(json!({"node": {"uuid": "n1"}, "config": {"heartbeat_timeout": 1800, "agent_token": TOKEN}}))
    };
    let heartbeat = async |heard: Shared, Json(beat): Json<Value>| {
        heard.lock().heartbeats.push(beat);
        StatusCode::ACCEPTED
    };
    let heard = Arc::<Mutex<Heard>>::default();
    let router = Router::new()
        .route("/v1/continue_inspection", post(inspect))
        .route("/v1/lookup", get(look_up))
        .route("/v1/heartbeat/n1", post(heartbeat));
    (serve(router.with_state(heard.clone())).await, heard)
}

pub struct Rig {
    pub machine: Arc<FileMachine>,
    pub heard: Arc<Mutex<Heard>>,
    pub running: JoinHandle<()>,
    pub url: String,
    pub client: reqwest::Client,
    pub directory: TempDir,
}

impl Rig {
    /// It boots by BIOS, which asks least of an image.
    pub async fn new(disk_mib: &[usize]) -> Self {
        let by_bios = |machine: &mut FileMachine| machine.inventory.boot.current_boot_mode = BootMode::Bios;
        Self::boot(disk_mib, by_bios, |api| format!("ipa-api-url={api}")).await
    }

    pub async fn boot(
        disk_mib: &[usize],
        adjust: impl FnOnce(&mut FileMachine),
        line: impl FnOnce(&str) -> String,
    ) -> Self {
        let (directory, (api, heard)) = (tempfile::tempdir().unwrap(), conductor().await);
        let sizes: Vec<_> = disk_mib.iter().map(|mib| (mib * MIB) as u64).collect();
        let mut machine = FileMachine::create(directory.path(), &[MAC], &sizes).unwrap();
        adjust(&mut machine);
        let machine = Arc::new(machine);
        let agent =
            Agent::new(machine.clone(), Parameters::parse(&line(&api)).unwrap(), &Trust::Anyone).unwrap();
        let url = serve(Router::new().nest("/agent", agent.router())).await + "/agent";
        let running = tokio::spawn(agent.run(Callback { url: url.clone(), certificate: None }));
        until(|| !heard.lock().heartbeats.is_empty()).await;
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { machine, heard, running, url, client, directory }
    }

    pub async fn get(&self, path: &str) -> reqwest::Response {
        self.client.get(format!("{}/v1/{path}?agent_token={TOKEN}", self.url)).send().await.unwrap()
    }

    pub async fn send(&self, name: &str, params: Value, waits: bool) -> (u16, Value) {
        let url = format!("{}/v1/commands/?agent_token={TOKEN}&wait={waits}", self.url);
        let response =
            self.client.post(url).json(&json!({"name": name, "params": params})).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    /// The command's result, or its error's type and details.
    pub async fn run(&self, name: &str, params: Value) -> Result<Value, String> {
        let (status, report) = self.send(name, params, true).await;
        assert_eq!(status, 200, "{report}");
        match &report["command_error"] {
            Value::Null => Ok(report["command_result"].clone()),
            error => Err(format!("{}: {}", error["type"].as_str().unwrap(), error["details"])),
        }
    }

    pub async fn write(&self, arguments: Value) -> Result<Value, String> {
        self.run("deploy.execute_deploy_step", write_step(arguments)).await
    }

    pub async fn deploy(&self, image: &[u8], config_drive: Option<&[u8]>) -> Result<Value, String> {
        let server = FileServer::new(image).await;
        let config_drive = config_drive.map(|drive| BASE64_STANDARD.encode(gzip(drive)));
        self.write(json!({"image_info": {"urls": [server.url]}, "configdrive": config_drive})).await
    }

    pub fn disk(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.machine.path(name)).unwrap()
    }

    /// Leaves an earlier tenant's data all over a disk.
    pub fn soil(&self, name: &str) {
        std::fs::write(self.machine.path(name), vec![0xee; self.disk(name).len()]).unwrap();
    }
}

pub fn write_step(arguments: Value) -> Value {
    json!({"step": {"step": "write_image", "interface": "deploy", "args": arguments}})
}

pub async fn until(is_so: impl Fn() -> bool) {
    let waiting = async {
        while !is_so() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), waiting).await.expect("the condition never came true");
}

#[track_caller]
pub fn assert_fails(outcome: Result<Value, String>, kind: &str, words: &str) {
    let error = outcome.expect_err(words);
    assert!(
        error.starts_with(&format!("{kind}:")) && error.contains(words),
        "not {kind} with {words:?}: {error}"
    );
}

/// Every eight bytes differ from all others, so a piece in the wrong place shows. It starts with a boot
/// record, whose one partition is the second sector.
pub fn pattern(bytes: usize) -> Vec<u8> {
    static WORDS: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
        let words = (1..=(12 * MIB / 8) as u64).map(u64::to_le_bytes).collect::<Vec<_>>().into_flattened();
        let partition = [0x80, 0, 0, 0, 0x83, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0];
        patched(&words, 446, &[&partition[..], &[0; 48], b"\x55\xaa"].concat())
    });
    WORDS[..bytes].to_vec()
}

pub fn patched(bytes: &[u8], offset: usize, patch: &[u8]) -> Vec<u8> {
    [&bytes[..offset], patch, &bytes[offset + patch.len()..]].concat()
}

pub fn is_zero(bytes: &[u8]) -> bool {
    *bytes == vec![0; bytes.len()]
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

/// A FAT file system labelled as a config drive.
pub fn config_drive(bytes: usize, volume_id: u32) -> Vec<u8> {
    let mut image = std::io::Cursor::new(vec![0; bytes]);
    let options = fatfs::FormatVolumeOptions::new().volume_label(*b"config-2   ").volume_id(volume_id);
    fatfs::format_volume(&mut image, options).unwrap();
    image.into_inner()
}

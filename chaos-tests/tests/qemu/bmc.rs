//! The guest's BMC: a small Redfish service, and OpenIPMI's `ipmi_sim` in front of the same state.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use bytes::Bytes;
use ironlease_test_backends::OpenIpmi;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::guest::{Device, Firmware, Guest};
use crate::network;

const SYSTEM: &str = "/redfish/v1/Systems/1";
const SECURE_BOOT: &str = "/redfish/v1/Systems/1/SecureBoot";
const CD: &str = "/redfish/v1/Systems/1/VirtualMedia/Cd";
const CONSOLE_PERIOD: Duration = Duration::from_millis(100);
/// No multiple of a sector, so that ranges begin and end within sectors.
const RANGE_BYTES: u64 = 3_000_001;
/// Redfish's names and `ipmi_sim`'s.
const DEVICES: [(Device, &str, &str); 3] =
    [(Device::Disk, "Hdd", "default"), (Device::Cd, "Cd", "cdrom"), (Device::Network, "Pxe", "pxe")];

pub struct Bmc {
    guest: Arc<Guest>,
    settings: Mutex<Settings>,
}

#[derive(Clone, Default)]
struct Settings {
    first: Option<Device>,
    is_persistent: bool,
    image: Option<String>,
}

/// Gives the `driver_info` that reaches it.
pub async fn redfish(guest: Arc<Guest>) -> Result<Value> {
    Ok(json!({"redfish_address": serve(guest).await?, "redfish_system_id": SYSTEM}))
}

pub async fn ipmi(guest: Arc<Guest>) -> Result<OpenIpmi> {
    let url = serve(guest.clone()).await?;
    let control = guest.path("control");
    std::fs::write(
        &control,
        format!("#!/bin/sh\nIFS=/\nexec curl -fs --noproxy '*' \"{url}/chassis/$*\"\n"),
    )?;
    std::fs::set_permissions(&control, PermissionsExt::from_mode(0o755))?;
    let mut bmc = OpenIpmi::start(&guest.path(""), Some(&control)).await?;
    tokio::spawn(pass_console_on(
        guest.path("console"),
        bmc.serial.take().context("there is no serial port")?,
    ));
    Ok(bmc)
}

/// QEMU ends at each power-off and the BMC's port does not, so that gets the console from QEMU's log of it.
async fn pass_console_on(log: PathBuf, mut port: TcpStream) -> std::io::Result<()> {
    let mut log = tokio::fs::File::options().create(true).append(true).read(true).open(log).await?;
    loop {
        tokio::io::copy(&mut log, &mut port).await?;
        tokio::time::sleep(CONSOLE_PERIOD).await;
    }
}

async fn serve(guest: Arc<Guest>) -> Result<String> {
    network::serve(
        Router::new().fallback(handle).with_state(Arc::new(Bmc { guest, settings: Mutex::default() })),
    )
    .await
}

async fn handle(State(bmc): State<Arc<Bmc>>, method: Method, uri: Uri, body: Bytes) -> Response {
    let path = uri.path().trim_end_matches('/');
    let answer = match (method, path.strip_prefix("/chassis/")) {
        (_, Some(words)) => bmc.chassis(words).await.map(IntoResponse::into_response),
        (Method::GET, _) => Ok(bmc.read(path).await.map(Json).ok_or(StatusCode::NOT_FOUND).into_response()),
        _ => bmc.command(path, &body).await.map(|()| StatusCode::NO_CONTENT.into_response()),
    };
    answer.unwrap_or_else(|error| {
        eprintln!("the BMC refused {path}: {error:#}");
        (StatusCode::BAD_REQUEST, Json(json!({"error": {"message": error.to_string()}}))).into_response()
    })
}

impl Bmc {
    async fn read(&self, path: &str) -> Option<Value> {
        let link = |path: &str| json!({"@odata.id": path});
        let Settings { first, is_persistent, image } = self.settings.lock().clone();
        let target = DEVICES.iter().find(|(device, ..)| Some(*device) == first).map(|(_, name, _)| *name);
        let mut resource = match path {
            "/redfish/v1" => json!({"RedfishVersion": "1.15.0", "Systems": link("/redfish/v1/Systems")}),
            "/redfish/v1/Systems" => json!({"Members": [link(SYSTEM)]}),
            SYSTEM => json!({
                "Manufacturer": "QEMU",
                "PowerState": if self.guest.is_on().await { "On" } else { "Off" },
                "Boot": {
                    "BootSourceOverrideTarget": target.unwrap_or("None"),
                    "BootSourceOverrideEnabled": target.map_or("Disabled", |_| if is_persistent { "Continuous" } else { "Once" }),
                    "BootSourceOverrideMode": if self.guest.firmware == Firmware::Bios { "Legacy" } else { "UEFI" },
                },
                "SecureBoot": link(SECURE_BOOT),
                "VirtualMedia": link(&format!("{SYSTEM}/VirtualMedia")),
                "Actions": {"#ComputerSystem.Reset": {
                    "target": format!("{SYSTEM}/Reset"),
                    "ResetType@Redfish.AllowableValues": ["On", "ForceOff", "GracefulShutdown"],
                }},
            }),
            SECURE_BOOT => json!({"SecureBootEnable": self.guest.firmware == Firmware::SecureUefi}),
            "/redfish/v1/Systems/1/VirtualMedia" => json!({"Members": [link(CD)]}),
            CD => json!({"Id": "Cd", "MediaTypes": ["CD"], "Inserted": image.is_some(), "Image": image}),
            _ => return None,
        };
        resource["@odata.id"] = path.into();
        Some(resource)
    }

    async fn command(&self, path: &str, body: &[u8]) -> Result<()> {
        let body: Value = serde_json::from_slice(body)?;
        match (path, body["ResetType"].as_str()) {
            (_, Some("On")) => self.power_on().await?,
            // The tiny image writes through to its disk, and has nothing to shut down.
            (_, Some("ForceOff" | "GracefulShutdown")) => self.guest.power_off().await?,
            (SYSTEM, None) => {
                let boot = &body["Boot"];
                let device = DEVICES.iter().find(|(_, name, _)| boot["BootSourceOverrideTarget"] == *name);
                let mut settings = self.settings.lock();
                settings.first = Some(device.with_context(|| format!("cannot set {boot}"))?.0);
                settings.is_persistent = boot["BootSourceOverrideEnabled"] == "Continuous";
            }
            (CD, None) => {
                let image = body["Image"].as_str();
                let _ = std::fs::remove_file(self.guest.path("cd"));
                if let Some(url) = image {
                    self.attach(url).await?;
                }
                self.settings.lock().image = image.map(str::to_owned);
            }
            _ => bail!("there is no such command"),
        }
        Ok(())
    }

    /// As real BMCs do, it asks for the size and then for ranges.
    async fn attach(&self, url: &str) -> Result<()> {
        let client =
            ironlease::client::Client::new(&url[..url.find("/boot/").context("not a conductor's ISO")?])?;
        let path = &url[client.url().len()..];
        let head = client.send(client.request(Method::HEAD, path)).await?;
        let size: u64 =
            head.headers().get("content-length").context("HEAD gave no length")?.to_str()?.parse()?;
        let mut file = std::fs::File::create(self.guest.path("cd"))?;
        for start in (0..size).step_by(RANGE_BYTES as usize) {
            let range = format!("bytes={start}-{}", start + RANGE_BYTES - 1);
            let part = client.send(client.request(Method::GET, path).header("range", range)).await?;
            ensure!(part.status() == StatusCode::PARTIAL_CONTENT, "a range was answered {}", part.status());
            file.write_all(&part.bytes().await?)?;
        }
        Ok(())
    }

    async fn power_on(&self) -> Result<()> {
        let first = {
            let mut settings = self.settings.lock();
            if settings.is_persistent { settings.first } else { settings.first.take() }
        };
        self.guest.power_on(first.unwrap_or(Device::Disk)).await
    }

    /// The words with which `ipmi_sim` runs its chassis control program.
    async fn chassis(&self, words: &str) -> Result<String> {
        match words.split('/').collect::<Vec<_>>()[..] {
            ["get", "power"] => return Ok(format!("power:{}\n", u8::from(self.guest.is_on().await))),
            ["get", "boot"] => {
                let first = self.settings.lock().first;
                let name = DEVICES.iter().find(|(device, ..)| Some(*device) == first).map(|(.., name)| *name);
                return Ok(format!("boot:{}\n", name.unwrap_or("none")));
            }
            ["set", "power", "1"] => self.power_on().await?,
            ["set", "power", "0"] => self.guest.power_off().await?,
            ["set", "boot", wanted] => {
                self.settings.lock().first =
                    DEVICES.iter().find(|(.., name)| *name == wanted).map(|(device, ..)| *device);
            }
            _ => bail!("there is no such control"),
        }
        Ok(String::new())
    }
}

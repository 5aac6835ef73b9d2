//! Conductors, dnsmasq, an image server, and one guest that is enrolled as a node.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ironlease::local::{Plan, Stage};
use ironlease_test_backends::OpenIpmi;
use serde_json::{Value, json};
use tokio::process::Child;

use crate::files::{self, Files};
use crate::guest::{Firmware, Guest, MAC, MEMORY_MB};
use crate::{bmc, network};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_ironlease-under-test");
pub const NODE: &str = "/v1/nodes/guest";
/// Emulation on a busy machine is slow.
const TIMEOUT: Duration = Duration::from_mins(20);
const LAST_TENANTS_DATA: &str = "left by the last tenant";

#[derive(Clone, Copy, PartialEq)]
pub enum Boot {
    /// Redfish, and the agent's own ISO.
    VirtualMedia,
    /// Redfish, and an ISO that the conductor makes of a kernel and a ramdisk.
    WrappedMedia,
    /// IPMI.
    Ipxe,
}

pub struct Lab {
    pub stage: Stage,
    pub guest: Arc<Guest>,
    pub files: Files,
    pub dnsmasq: Child,
    _ipmi: Option<OpenIpmi>,
}

pub fn from_script(variable: &str) -> Result<PathBuf> {
    Ok(std::env::var_os(variable)
        .with_context(|| format!("{variable} is not set; run scripts/test-qemu"))?
        .into())
}

pub async fn until<T>(what: &str, mut ready: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    while began.elapsed() < TIMEOUT {
        if let Some(value) = ready().await.with_context(|| format!("while waiting for {what}"))? {
            eprintln!("waited {:.0?} for {what}", began.elapsed());
            return Ok(value);
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    bail!("waited {TIMEOUT:?} in vain for {what}")
}

impl Lab {
    pub async fn start(plan: Plan, boot: Boot, firmware: Firmware, disk_mb: u64) -> Result<Self> {
        network::require_isolation()?;
        let plan = plan
            .machines(0)
            .set("listen", &format!("{}:0", network::HOST))
            .set("allow-unauthenticated", "true");
        let plan =
            plan.set("boot-directory", &from_script("IPXE_DIR")?.to_string_lossy()).set("lease-ttl", "20s");
        let stage = plan.set("images-allowed-hosts", network::HOST).start().await?;
        let (guest, files) = (Arc::new(Guest::new(firmware, disk_mb << 20)?), Files::start().await?);
        let dnsmasq = network::start_dnsmasq(stage.files.path(), stage.client().url()).await?;
        let ipmi = if boot == Boot::Ipxe { Some(bmc::ipmi(guest.clone()).await?) } else { None };

        let (driver, boot_interface, mut driver_info) = if let Some(ipmi) = &ipmi {
            let driver_info = Value::Object(ipmi.driver_info());
            ("ipmi", if firmware == Firmware::UefiHttp { "http-ipxe" } else { "ipxe" }, driver_info)
        } else {
            ("redfish", "redfish-virtual-media", bmc::redfish(guest.clone()).await?)
        };
        if boot == Boot::VirtualMedia {
            driver_info["deploy_iso"] = files.url("agent/agent.iso").into();
        } else {
            driver_info["deploy_kernel"] = files.url("agent/agent.kernel").into();
            driver_info["deploy_ramdisk"] = files.url("agent/agent.initramfs").into();
        }
        driver_info["kernel_append_params"] = "console=ttyS0 quiet".into();
        let node = json!({
            "name": "guest", "resource_class": "qemu", "driver": driver, "driver_info": driver_info,
            "boot_interface": boot_interface, "deploy_interface": "direct", "inspect_interface": "agent",
            "properties": {"capabilities": if firmware == Firmware::Bios { "boot_mode:bios" } else { "boot_mode:uefi" }},
        });
        let node = stage.client().post("/v1/nodes", node).await?;
        // A machine that boots from the network is known only by its address.
        if boot == Boot::Ipxe {
            stage.client().post("/v1/ports", json!({"node_uuid": node["uuid"], "address": MAC})).await?;
        }
        let lab = Self { stage, guest, files, dnsmasq, _ipmi: ipmi };
        lab.provision(json!({"target": "manage"}), "manageable").await?;
        Ok(lab)
    }

    pub async fn begin(&self, request: Value) -> Result<()> {
        self.stage.client().put(&format!("{NODE}/states/provision"), request).await.map(drop)
    }

    pub async fn node(&self) -> Result<Value> {
        self.stage.client().get("/fleet/v1/nodes/guest").await
    }

    pub async fn ends_as(&self, state: &str) -> Result<()> {
        let is_idle = async || Ok(Some(self.node().await?).filter(|node| node["operation"].is_null()));
        let node = until(&format!("the node to be {state}"), is_idle).await?;
        ensure!(
            node["provision_state"] == state && node["hint"].is_null(),
            "the node is not {state}: {node:#}"
        );
        Ok(())
    }

    pub async fn provision(&self, request: Value, state: &str) -> Result<()> {
        self.begin(request).await?;
        self.ends_as(state).await
    }

    pub async fn inspect(&self) -> Result<()> {
        self.provision(json!({"target": "inspect"}), "manageable").await?;
        let properties = self.stage.client().get(NODE).await?["properties"].take();
        ensure!(properties["cpu_arch"] == "x86_64", "{properties}");
        let memory_mb = properties["memory_mb"].as_u64().unwrap_or_default();
        ensure!((MEMORY_MB * 3 / 4..=MEMORY_MB).contains(&memory_mb), "{properties}");
        let ports = self.stage.client().list(&format!("{NODE}/ports")).await?;
        ensure!(ports.len() == 1 && ports[0]["address"] == MAC, "{ports:?}");
        Ok(())
    }

    pub async fn clean(&self) -> Result<()> {
        self.guest.write_disk(64 << 20, LAST_TENANTS_DATA.as_bytes())?;
        self.provision(json!({"target": "provide"}), "available").await?;
        ensure!(!self.guest.disk_holds(LAST_TENANTS_DATA).await?, "cleaning left data on the disk");
        Ok(())
    }

    pub async fn begin_deploy(&self, image: &str, user_data: &str, boot_check: &str) -> Result<()> {
        let info = json!({"image_source": self.files.url(image), "image_checksum": files::sha256(image)?, "boot_check": boot_check});
        self.begin_deploy_of(info, user_data).await
    }

    pub async fn begin_deploy_of(&self, info: Value, user_data: &str) -> Result<()> {
        self.stage
            .client()
            .patch(NODE, json!([{"op": "add", "path": "/instance_info", "value": info}]))
            .await?;
        self.begin(json!({"target": "active", "configdrive": {"user_data": user_data}})).await
    }

    /// The most memory that the first conductor has had.
    pub fn peak_memory_kb(&self) -> Result<u64> {
        let pid = self.stage.conductors[0].pid().context("the conductor has ended")?;
        let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("there is no VmHWM")?;
        Ok(peak.trim_end_matches("kB").trim().parse()?)
    }

    pub fn dnsmasq_log(&self) -> String {
        std::fs::read_to_string(self.stage.files.path().join("dnsmasq.log")).unwrap_or_default()
    }
}

/// A failing test shows what the machine said.
impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let printable: String =
                self.guest.console().chars().filter(|c| *c == '\n' || !c.is_control()).collect();
            eprintln!("dnsmasq's log:\n{}\nThe console:\n{printable}", self.dnsmasq_log());
        }
    }
}

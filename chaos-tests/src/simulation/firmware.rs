//! What machines do once they are powered on: fetch what they are to boot, run an agent, and phone home.

use std::sync::atomic::Ordering;

use axum::body::to_bytes;
use bytes::Bytes;
use futures_util::future::join_all;
use http::{Method, Request};
use ironlease_drivers::config_drive;
use ironlease_drivers::media::PARAMETER_MARK;
use ironlease_sim::{MachineFault, MachineView, SAMPLE_PAYLOAD_OFFSET};
use ironlease_types::agent::BurnIn;
use ironlease_types::hardware::{BootDevice, Power};
use serde_json::{Value, json};
use strum::IntoEnumIterator;
use tokio::time::sleep;

use super::Simulation;

/// User data with this in it keeps a system from phoning home.
pub const BREAKS_CLOUD_INIT: &str = "ip link set eth0 down";
/// These count in the scenario's pace. A machine looks at its power and its commands once in each.
const CALL_PERIOD: u32 = 3;
/// How long a BMC takes to read an ISO.
const READING_TIME: u32 = 2;
/// How long `erase_devices` takes.
const OVERWRITE_TIME: u32 = 60;
/// As in the script that conductors give to iPXE.
const IPXE_TRIES: usize = 10;

#[derive(Default)]
pub(super) struct Disk {
    /// The name of the image on it.
    system: String,
    config_drive: Option<Vec<u8>>,
}

impl Simulation {
    /// Runs `test` on machines that really boot what they are told to.
    pub async fn with_firmware<T>(&self, test: impl Future<Output = T>) -> T {
        let machines = join_all((0..self.sim.machine_count()).map(|index| self.follow_power(index)));
        tokio::select! {
            biased;
            value = test => value,
            _ = machines => unreachable!("machines go on for ever"),
        }
    }

    /// The name of the image on a machine's disk. It is empty if the disk is.
    pub fn system_on_disk(&self, index: usize) -> String {
        self.disks[index].borrow().system.clone()
    }

    async fn pause(&self, paces: u32) {
        sleep(paces * self.scenario.pace).await;
    }

    async fn follow_power(&self, index: usize) {
        let mut last_boot = 0;
        let running_boot = || Some(self.sim.machine(index)).filter(|view| view.power == Power::On);
        loop {
            let Some(view) = running_boot().filter(|view| view.boots != last_boot) else {
                self.pause(1).await;
                continue;
            };
            last_boot = view.boots;
            let power_cut = async {
                while running_boot().is_some_and(|now| now.boots == last_boot) {
                    self.pause(1).await;
                }
            };
            tokio::select! {
                biased;
                () = power_cut => {}
                _ = self.boot(index, &view) => {}
            }
        }
    }

    /// `None` if the boot breaks.
    async fn boot(&self, index: usize, view: &MachineView) -> Option<()> {
        if view
            .faults
            .iter()
            .any(|fault| matches!(fault, MachineFault::SilentBoot | MachineFault::StaysInSetup))
        {
            return None;
        }
        sleep(self.scenario.sim.boot_delay).await;
        let view = self.sim.machine(index);
        let command_line = match view.booted_from {
            Some(BootDevice::Cdrom) if view.media.as_ref()?.ends_with("/boot.iso") => {
                let iso = self.stream(view.media.as_ref()?).await?;
                String::from_utf8_lossy(&iso).split_once(PARAMETER_MARK)?.1.lines().next()?.replace('\'', "")
            }
            Some(BootDevice::Cdrom) => {
                let drive = self.stream(view.config_drive.as_ref()?).await?;
                return self.start_system(view.media.as_ref()?, &drive).await;
            }
            Some(BootDevice::Pxe) => self.chain(&view.mac_address).await?,
            _ => {
                let disk = &self.disks[index];
                let (system, drive) = (disk.borrow().system.clone(), disk.borrow().config_drive.clone()?);
                return self.start_system(&system, &drive).await;
            }
        };
        self.run_agent(index, &view, &command_line).await
    }

    /// A request of a machine to a conductor's address. It takes `time`, which that conductor must outlive.
    async fn request(
        &self,
        head: http::request::Builder,
        url: &str,
        body: &Value,
        time: u32,
    ) -> Option<Bytes> {
        let url = url
            .parse::<http::Uri>()
            .ok()
            .filter(|_| !self.network.agents.is_cut_off.load(Ordering::Relaxed))?;
        let mut members = self.live();
        members.retain(|member| member.public_url.strip_prefix("http://") == url.host());
        let member =
            members.get(self.requests.replace(self.requests.get() + 1).checked_rem(members.len())?)?;
        self.pause(time).await;
        let response = member.answer(head.uri(url.path_and_query()?.as_str()), body).await?;
        to_bytes(response.status().is_success().then(|| response.into_body())?, usize::MAX).await.ok()
    }

    async fn stream(&self, url: &str) -> Option<Bytes> {
        self.request(Request::builder(), url, &Value::Null, READING_TIME).await
    }

    /// Tries each of the addresses in turn, for ever.
    async fn insist(&self, method: Method, urls: &[String], body: &Value) -> Value {
        loop {
            for url in urls {
                if let Some(answer) = self.request(Request::builder().method(&method), url, body, 0).await {
                    return serde_json::from_slice(&answer).unwrap_or_default();
                }
            }
            self.pause(CALL_PERIOD).await;
        }
    }

    /// Returns the kernel's command line.
    async fn chain(&self, mac_address: &str) -> Option<String> {
        for _ in 0..IPXE_TRIES {
            if let Some(line) = self.fetch_kernel(mac_address).await {
                return Some(line);
            }
            self.pause(5).await;
        }
        None
    }

    /// DHCP names a conductor that is alive.
    async fn fetch_kernel(&self, mac_address: &str) -> Option<String> {
        let server =
            self.wait_for("a boot server", async || self.live().pop().map(|it| it.public_url.clone())).await;
        let folder = format!("{server}/boot/macs/{}", mac_address.replace(':', "-"));
        let script = self.request(Request::builder(), &format!("{folder}/ipxe"), &Value::Null, 0).await?;
        let line = str::from_utf8(&script)
            .ok()?
            .lines()
            .find_map(|line| line.strip_prefix("kernel kernel"))?
            .to_owned();
        for file in ["kernel", "ramdisk"] {
            self.stream(&format!("{folder}/{file}{}", line.split(' ').next()?)).await?;
        }
        Some(line)
    }

    async fn start_system(&self, image: &str, drive: &[u8]) -> Option<()> {
        let drive = config_drive::read(drive).ok()?;
        let is_broken =
            String::from_utf8_lossy(&drive.user_data.unwrap_or_default()).contains(BREAKS_CLOUD_INIT);
        let vendor_data = drive.vendor_data.filter(|_| !is_broken && !image.contains("never-boots"))?;
        let config: Value =
            serde_json::from_str(vendor_data["cloud-init"].as_str()?.strip_prefix("#cloud-config")?).ok()?;
        self.insist(Method::POST, &[config["phone_home"]["url"].as_str()?.to_owned()], &Value::Null).await;
        Some(())
    }

    async fn run_agent(&self, index: usize, view: &MachineView, command_line: &str) -> Option<()> {
        let parameter = |name| command_line.split(' ').find_map(|word| word.strip_prefix(name));
        let (roots, node) = (parameter("ipa-api-url=")?, parameter("ipa-node-uuid=")?);
        if self.switches.isolates(node.parse().ok()?) {
            return None;
        }
        let urls =
            |path: String| roots.split(',').map(|root| format!("{root}/v1/{path}")).collect::<Vec<_>>();
        let agent = self.network.agents.start(&view.name);
        let found = self.insist(Method::GET, &urls(format!("lookup?node_uuid={node}")), &Value::Null).await;
        let token = parameter("ipa-agent-token=").or(found["config"]["agent_token"].as_str())?;
        let beat = json!({"callback_url": agent.url(), "agent_token": token});
        self.insist(Method::POST, &urls(format!("heartbeat/{node}")), &beat).await;
        loop {
            self.pause(1).await;
            if let Some(command) = agent.command() {
                agent.finish(self.carry_out(index, &command).await);
            }
        }
    }

    async fn carry_out(&self, index: usize, command: &Value) -> Result<Value, &'static str> {
        let step = &command["command_params"]["step"];
        if step.is_object() && self.sim.machine(index).faults.contains(&MachineFault::DiskReadFails) {
            return Err("BlockDeviceError");
        }
        if step["step"] == "write_image" {
            let system =
                self.download(&step["args"]["image_info"]["urls"]).await.ok_or("ImageDownloadError")?;
            let packed = step["args"]["configdrive"]
                .as_str()
                .map(|text| ironlease_types::ConfigDrive::Packed(ironlease_types::Sealed::new(text)));
            self.disks[index].replace(Disk {
                system,
                config_drive: packed.and_then(|drive| config_drive::image_of(&drive).ok()),
            });
        } else if step.is_object() {
            self.pause(OVERWRITE_TIME * u32::from(step["step"] == "erase_devices")).await;
            self.disks[index].take();
        }
        let erase = json!({"interface": "deploy", "step": "erase_devices_metadata", "priority": 99});
        let overwrite = json!({"interface": "deploy", "step": "erase_devices", "priority": 0});
        let burn_in = |part| json!({"interface": "deploy", "step": <&str>::from(part), "priority": 0, "abortable": true});
        let steps = Vec::from_iter([erase, overwrite].into_iter().chain(BurnIn::iter().map(burn_in)));
        Ok(json!({"clean_steps": {"script": steps}, "deploy_steps": {}, "service_steps": {}}))
    }

    /// Reads only the part of an image that holds its name.
    async fn download(&self, urls: &Value) -> Option<String> {
        let range = format!("bytes={SAMPLE_PAYLOAD_OFFSET}-{}", SAMPLE_PAYLOAD_OFFSET + 31);
        for url in urls.as_array()?.iter().filter_map(Value::as_str).cycle().take(6) {
            if let Some(name) = self
                .request(Request::builder().header("range", &range), url, &Value::Null, READING_TIME)
                .await
            {
                return Some(String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned());
            }
            self.pause(CALL_PERIOD).await;
        }
        None
    }
}

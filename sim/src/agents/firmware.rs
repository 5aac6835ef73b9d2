//! One boot: what firmware, a boot loader and cloud-init would do.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::Method;
use ironlease_agent::{Agent, Callback, Parameters, TlsListener};
use ironlease_drivers::media::PARAMETER_MARK;
use ironlease_drivers::transport::{Peer, RequestBody, Route, Trust, addressed};
use ironlease_drivers::{HttpTransport, Transport, config_drive};
use ironlease_types::Chooser;
use ironlease_types::hardware::BootDevice;
use serde_json::Value;
use tokio::net::TcpListener;

use super::FileMachine;
use super::images::{KERNEL, NEVER_BOOTS};
use crate::MachineView;

const DISK: &str = "/dev/sda";
/// The script that conductors give to iPXE tries as often, with longer pauses.
const IPXE_TRIES: usize = 10;
const IPXE_PAUSE: Duration = Duration::from_millis(500);

pub async fn boot(view: &MachineView, machine: Arc<FileMachine>, boot_server: Option<String>) -> Result<()> {
    let command_line = match (view.booted_from, &view.booted_image) {
        // Any other ISO is a tenant's ramdisk, which the machine behind the BMC stands for.
        (_, Some(iso)) if !iso.contains("/boot/nodes/") || iso.contains("/iso/") => return Ok(()),
        (_, Some(iso)) => read_iso(iso).await?,
        (Some(BootDevice::Pxe), _) => {
            chain(&boot_server.context("there is no boot server")?, &view.mac_address).await?
        }
        _ => return start_system(&machine).await,
    };
    machine.set_boot_mode(view.boot_mode);
    let parameters = Parameters::parse(&command_line)?;
    *machine.network.lock() = parameters.network.clone();
    let agent = Agent::new(machine, parameters, &ironlease_agent::Trust::Anyone)?;
    let socket = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("https://{}", socket.local_addr()?);
    let (listener, certificate) = TlsListener::self_signed(socket, "127.0.0.1")?;
    tokio::select! {
        served = axum::serve(listener, agent.router()) => Ok(served?),
        () = agent.run(Callback { url, certificate: Some(certificate) }) => Ok(()),
    }
}

async fn fetch(method: Method, url: &str) -> Result<Vec<u8>> {
    let request = addressed(&url.parse()?).method(method).body(RequestBody::default())?;
    let route = Route::new(Peer::ImageServer(Chooser::Admin), Trust::Anyone, Duration::from_secs(30));
    let response = HttpTransport::default().exchange(request, &route).await?;
    ensure!(response.status().is_success(), "a conductor answered {}", response.status());
    Ok(response.into_body().try_collect::<Vec<Bytes>>().await?.concat())
}

async fn read_iso(url: &str) -> Result<String> {
    let iso = String::from_utf8_lossy(&fetch(Method::GET, url).await?).into_owned();
    let script = iso.split_once(PARAMETER_MARK).and_then(|(_, script)| script.lines().next());
    Ok(script.context("the ISO is not an agent's")?.replace('\'', ""))
}

async fn chain(boot_server: &str, mac_address: &str) -> Result<String> {
    for _ in 1..IPXE_TRIES {
        if let Ok(line) = fetch_kernel(boot_server, mac_address).await {
            return Ok(line);
        }
        tokio::time::sleep(IPXE_PAUSE).await;
    }
    fetch_kernel(boot_server, mac_address).await
}

async fn fetch_kernel(boot_server: &str, mac_address: &str) -> Result<String> {
    let folder = format!("{boot_server}/boot/macs/{}", mac_address.replace(':', "-"));
    let script = String::from_utf8(fetch(Method::GET, &format!("{folder}/ipxe")).await?)?;
    let line =
        script.lines().find_map(|line| line.strip_prefix("kernel ")).context("there is nothing to boot")?;
    let query = line.strip_prefix("kernel").and_then(|rest| rest.split(' ').next()).unwrap_or_default();
    ensure!(
        fetch(Method::GET, &format!("{folder}/kernel{query}")).await? == KERNEL,
        "the kernel is not the agent's"
    );
    fetch(Method::GET, &format!("{folder}/ramdisk{query}")).await?;
    Ok(line.replace("${netX/mac}", mac_address))
}

/// The system on the disk does only what cloud-init would do to phone home.
async fn start_system(machine: &FileMachine) -> Result<()> {
    let boots = machine.payload()? != NEVER_BOOTS;
    let Some(drive) = machine.config_drive(DISK)?.filter(|_| boots) else {
        return Ok(());
    };
    let vendor_data = config_drive::read(&drive)?.vendor_data.unwrap_or_default();
    let config = vendor_data["cloud-init"].as_str().and_then(|config| config.strip_prefix("#cloud-config"));
    let config: Value = config.and_then(|config| serde_json::from_str(config).ok()).unwrap_or_default();
    if let Some(url) = config["phone_home"]["url"].as_str() {
        fetch(Method::POST, url).await?;
    }
    Ok(())
}

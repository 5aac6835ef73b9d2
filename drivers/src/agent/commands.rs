//! Requests, in ironic-python-agent's words.

use ironlease_types::agent::{Call, DiskImage, Request, SecureErase};
use ironlease_types::{Cause, ConfigDrive, Evidence, ImageFormat, Phase};
use serde_json::{Value, json};

use crate::config_drive;

/// The time for an erase follows the largest disk, and ironic-python-agent would otherwise take one after another.
const DISKS_ERASED_AT_ONCE: u32 = 64;

/// A command in the agent's protocol. It holds secrets, so it has no `Debug`.
pub struct Command {
    /// `extension.command`.
    pub name: String,
    pub params: Value,
    /// What to call it in a message.
    pub title: String,
}

impl Command {
    pub fn of(call: &Call, erase: SecureErase) -> Result<Self, Evidence> {
        Ok(match &call.request {
            Request::ListSteps(phase) => plain(&format!("{phase}.get_{phase}_steps"), subject(call, erase)),
            Request::RunStep(phase, step) => {
                let mut sent = step.shown();
                sent["args"] = step.args.expose().into();
                Self::step(call, erase, *phase, sent)
            }
            Request::WriteImage(image, drive) => {
                let args = json!({"image_info": image_info(image), "configdrive": drive.as_ref().map(for_agent).transpose()?});
                let step = json!({"interface": "deploy", "step": "write_image", "args": args});
                Self::step(call, erase, Phase::Deploy, step)
            }
            // An agent that booted by BIOS does nothing, so a failure always means that UEFI has nothing to boot.
            Request::InstallBootloader => plain(
                "image.install_bootloader",
                json!({"root_uuid": null, "target_boot_mode": "uefi", "ignore_bootloader_failure": false}),
            ),
            Request::SyncDisks => plain("standby.sync", json!({})),
            Request::FinishRescue(password, network) => {
                let mut params = json!({"rescue_password": password.expose()});
                if let Some(network) = network {
                    params["network"] = network.to_string().into();
                }
                plain("rescue.finalize_rescue", params)
            }
            Request::CollectLogs(_) => Self::collect_logs(),
            Request::CaptureDisk(_) => {
                return Err(Evidence::new(Cause::InternalError, "A capture is no command."));
            }
        })
    }

    pub fn collect_logs() -> Self {
        plain("log.collect_system_logs", json!({}))
    }

    fn step(call: &Call, erase: SecureErase, phase: Phase, step: Value) -> Self {
        let title = format!("the step {}", step["step"].as_str().unwrap_or_default());
        let mut params = subject(call, erase);
        params["step"] = step;
        params[format!("{phase}_version")] = call.versions.clone();
        Self { name: format!("{phase}.execute_{phase}_step"), params, title }
    }
}

fn plain(name: &str, params: Value) -> Command {
    Command { name: name.to_owned(), params, title: name.to_owned() }
}

fn image_info(image: &DiskImage) -> Value {
    let checked = &image.checked;
    // ironlease-agent goes by the content. Only it unpacks an image, and the other refuses these formats.
    let mut info = json!({
        "id": checked.digest.replace(':', "-"),
        "urls": image.urls.iter().map(|url| url.expose()).collect::<Vec<_>>(),
        "node_uuid": image.node,
        "image_type": "whole-disk",
        "disk_format": checked.format,
        "container_format": "bare",
        "stream_raw_images": checked.format == ImageFormat::Raw,
    });
    if let Some((algorithm, value)) =
        checked.digest.split_once(':').filter(|(algorithm, _)| *algorithm != "probe")
    {
        info["os_hash_algo"] = algorithm.into();
        info["os_hash_value"] = value.into();
    }
    info
}

fn for_agent(drive: &ConfigDrive) -> Result<String, Evidence> {
    match drive {
        ConfigDrive::Url(url) => Ok(url.expose().to_string()),
        ConfigDrive::Packed(text) => Ok(text.expose().to_owned()),
        ConfigDrive::Parts(_) | ConfigDrive::Compact(_) => {
            config_drive::pack(&config_drive::image_of(drive)?)
        }
    }
}

/// The node and its ports, as Ironic sends them with a step.
fn subject(call: &Call, erase: SecureErase) -> Value {
    let mut subject = json!({"node": call.node, "ports": call.ports});
    subject["node"]["driver_internal_info"] = json!({
        "is_whole_disk_image": true,
        "agent_enable_nvme_secure_erase": erase.nvme,
        "agent_enable_ata_secure_erase": erase.ata,
        "agent_continue_if_secure_erase_failed": erase.overwrites_on_failure,
        "disk_erasure_concurrency": DISKS_ERASED_AT_ONCE,
    });
    subject
}

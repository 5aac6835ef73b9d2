//! The commands that a conductor sends.

pub mod history;
mod rescue;
mod steps;

use ironlease_types::Phase;
use ironlease_types::agent::{ErrorKind, Result};
use serde_json::{Value, json};

use crate::host::Host;
use crate::machine::Shutdown;
use crate::uefi;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    ListSteps(Phase),
    RunStep(Phase),
    InstallBootloader,
    Sync,
    ShutDown(Shutdown),
    CollectLogs,
    Rescue,
}

impl Command {
    pub fn parse(name: &str) -> Result<Self> {
        Ok(match name {
            "clean.get_clean_steps" => Self::ListSteps(Phase::Clean),
            "deploy.get_deploy_steps" => Self::ListSteps(Phase::Deploy),
            "service.get_service_steps" => Self::ListSteps(Phase::Service),
            "clean.execute_clean_step" => Self::RunStep(Phase::Clean),
            "deploy.execute_deploy_step" => Self::RunStep(Phase::Deploy),
            "service.execute_service_step" => Self::RunStep(Phase::Service),
            "image.install_bootloader" => Self::InstallBootloader,
            "standby.sync" => Self::Sync,
            "standby.power_off" => Self::ShutDown(Shutdown::PowerOff),
            "standby.run_image" => Self::ShutDown(Shutdown::Reboot),
            "log.collect_system_logs" => Self::CollectLogs,
            "rescue.finalize_rescue" => Self::Rescue,
            _ => {
                return Err(
                    ErrorKind::UnknownCommand.because(format!("This agent has no command {name:.100}."))
                );
            }
        })
    }

    /// ironic-python-agent answers these with their result, even when told not to wait.
    pub fn is_immediate(self) -> bool {
        matches!(self, Self::ListSteps(_) | Self::Sync | Self::CollectLogs | Self::Rescue)
    }

    /// Blocks.
    pub fn run(self, host: &Host, node: &Value, parameters: &Value) -> Result<Value> {
        let failed = |error: std::io::Error| ErrorKind::Other.because(error.to_string());
        match self {
            Self::ListSteps(phase) => Ok(steps::list(phase, host)),
            Self::RunStep(phase) => steps::run(phase, host, node, parameters),
            Self::InstallBootloader => install_bootloader(host, node).map(|result| json!({"result": result})),
            // Each command flushes what it wrote before it succeeds.
            Self::Sync => Ok(Value::Null),
            Self::ShutDown(how) => host.machine.shut_down(how).map(|()| Value::Null).map_err(failed),
            Self::CollectLogs => host
                .journal
                .archive(host.machine.logs())
                .map(|logs| json!({"system_logs": logs}))
                .map_err(failed),
            Self::Rescue => rescue::hand_over(host, parameters).map(|()| Value::Null),
        }
    }
}

fn install_bootloader(host: &Host, node: &Value) -> Result<String> {
    let Some(variables) = host.machine.efi_variables() else {
        return Ok("The machine booted by BIOS, and needs no boot entry.".into());
    };
    let architecture = host.machine.inventory().cpu.architecture;
    let loader =
        uefi::add_boot_entry(&host.open_root(node)?, &variables, &architecture)?.ok_or_else(|| {
            ErrorKind::InvalidImage.because(
                "The root disk has no EFI system partition with a known boot loader. Use an image for UEFI.",
            )
        })?;
    let result = format!("The first boot entry is {loader}.");
    host.log(&result);
    Ok(result)
}

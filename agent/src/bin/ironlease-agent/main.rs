//! The agent on a real machine: as its init, under another init, or as a tool that writes one image.

mod init;
mod linux;
mod serve;
mod write;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ironlease_agent::{Parameters, Trust};

/// Inspects, cleans and deploys the machine that it runs on, for Ironlease
#[derive(Parser)]
#[command(version)]
enum Cli {
    /// Hand this machine and its disks to the conductors named on the kernel's command line
    ///
    /// Refused unless that line has ironlease.agent=1. As process 1 the agent needs no subcommand.
    Run,
    /// Write an image to a file or device
    Write(write::Arguments),
}

fn main() -> ExitCode {
    // The kernel gives its init whatever words of its command line it does not know. A container's
    // process 1 has /proc already, and is an ordinary program.
    let is_init = std::process::id() == 1;
    if is_init && !std::path::Path::new("/proc/self").exists() {
        init::run();
    }
    let outcome = match Cli::parse() {
        Cli::Run => kernel_command_line().and_then(|line| serve::run(invitation(&line, is_init)?, None)),
        Cli::Write(arguments) => write::run(arguments),
    };
    if let Err(error) = &outcome {
        console(&format!("{error:#}"));
    }
    ExitCode::from(u8::from(outcome.is_err()))
}

/// The agent erases disks when told to, so it serves only a machine that was booted for that.
fn invitation(command_line: &str, is_init: bool) -> Result<Parameters> {
    let parameters =
        Parameters::parse(command_line).context("this machine was not booted to run the agent")?;
    ensure!(
        is_init || parameters.is_invited,
        "this machine was not booted to run the agent: add ironlease.agent=1 to its kernel parameters"
    );
    Ok(parameters)
}

fn kernel_command_line() -> Result<String> {
    std::fs::read_to_string("/proc/cmdline").context("cannot read /proc/cmdline")
}

fn trust(accepts_any_certificate: bool) -> Trust {
    match accepts_any_certificate {
        true => Trust::Anyone,
        false => Trust::Authorities(rustls_native_certs::load_native_certs().certs),
    }
}

/// Unlike `eprintln!`, it does not panic on a console that has gone.
fn console(line: &str) {
    let _ =
        std::io::Write::write_all(&mut std::io::stderr(), format!("ironlease-agent: {line}\n").as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_machine_booted_for_the_agent_is_served() {
        for (line, is_init, is_served) in [
            ("root=/dev/sda1", true, false),
            ("root=/dev/sda1 ironlease.agent=1", false, false),
            ("ipa-api-url=http://conductor", false, false),
            ("ipa-api-url=http://conductor ironlease.agent=0", false, false),
            ("ipa-api-url=http://conductor ironlease.agent=1", false, true),
            ("ipa-api-url=http://conductor", true, true),
        ] {
            assert_eq!(invitation(line, is_init).is_ok(), is_served, "{line}");
        }
    }
}

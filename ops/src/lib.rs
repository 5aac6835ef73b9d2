//! The `ironlease` program: its command line, configuration and demo.

mod admin;
mod bmc;
pub mod client;
pub mod config;
mod data_dir;
mod demo;
mod dnsmasq;
mod findings;
mod import;
pub mod local;
mod logging;
mod openstack;
mod os;
mod reload;
mod roster;
mod serve;
mod server;
mod sim;
mod state_file;
mod storage;
mod telemetry;
mod text_file;
mod watermark;
mod wrappers;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

pub use self::roster::Roster;
pub use self::wrappers::Wrappers;

/// With the C library's allocator, a fifth of a busy conductor's time went to allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A bare-metal provisioning cluster that speaks Ironic's API.
#[derive(Parser)]
#[command(name = "ironlease", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Deploy a simulated fleet with a dead BMC, a failing boot and a bad image in it, and show what happens
    Demo(demo::Options),
    /// Run a conductor
    Serve(config::Given),
    /// Serve simulated Redfish machines to try a cluster on
    Sim(sim::Options),
    /// Look at a BMC before its machine is enrolled
    #[command(subcommand)]
    Bmc(bmc::Command),
    /// Print a dnsmasq configuration that boots machines over the network
    Dnsmasq(dnsmasq::Options),
    #[command(flatten)]
    Client(client::Command),
    #[command(flatten)]
    Admin(admin::Command),
    /// Print the script that completes these commands in a shell
    Completions { shell: Shell },
    /// Write the man pages into a directory
    ManPages { directory: PathBuf },
}

pub fn main() -> ExitCode {
    main_with(&wrappers::Unwrapped)
}

pub fn main_with(wrappers: &dyn Wrappers) -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(given) => config::Config::load(given).and_then(|config| serve::run(config, wrappers)),
        Command::Demo(options) => block_on(demo::run(options)),
        Command::Sim(options) => block_on(sim::run(options)),
        Command::Bmc(command) => block_on(bmc::run(command)),
        Command::Dnsmasq(options) => dnsmasq::run(&options),
        Command::Admin(command) => block_on(command.run()),
        Command::Client(command) => block_on(command.run()),
        Command::Completions { shell } => completions(shell),
        Command::ManPages { directory } => man_pages(&directory),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // As in `ironlease node list | head`: the reader has all that it wanted.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("ironlease: {}", client::printable(&format!("{error:#}")));
    error.downcast_ref::<client::Failure>().map_or(ExitCode::FAILURE, client::Failure::exit_code)
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

fn completions(shell: Shell) -> Result<()> {
    // The generator panics if it cannot write, as when its reader has gone.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ironlease", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

fn man_pages(directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
        .with_context(|| format!("cannot write to {}", directory.display()))
}

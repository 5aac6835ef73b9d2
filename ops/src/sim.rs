//! `ironlease sim`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use ironlease_sim::{Agents, PASSWORD, Replay, Sim, SimConfig, USERNAME};

use crate::config::parse;
use crate::os;

#[derive(clap::Args)]
pub struct Options {
    /// Address and port of the BMCs, the images and the control API
    #[arg(long, env = "IRONLEASE_SIM_LISTEN", default_value = "127.0.0.1:8000", value_parser = parse::address)]
    listen: SocketAddr,
    /// How many machines there are
    #[arg(long, env = "IRONLEASE_SIM_MACHINES", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    machines: u32,
    /// Delay of every answer of a BMC, such as 200ms
    #[arg(long, env = "IRONLEASE_SIM_LATENCY", default_value = "0s", value_parser = any_duration)]
    latency: Duration,
    /// Have the machines run the agent that they are told to boot, on disks that are files in this directory
    #[arg(long, env = "IRONLEASE_SIM_AGENTS", value_name = "DIRECTORY")]
    agents: Option<PathBuf>,
    /// The conductor that those machines ask when they boot from the network
    #[arg(long, env = "IRONLEASE_SIM_BOOT_SERVER", default_value = "http://127.0.0.1:6385", value_parser = parse::http_url)]
    boot_server: url::Url,
    /// Also replay the BMC that `ironlease bmc check --capture` saved in this directory
    #[arg(long, env = "IRONLEASE_SIM_CAPTURE", value_name = "DIRECTORY")]
    capture: Option<PathBuf>,
}

fn any_duration(text: &str) -> Result<Duration> {
    parse::duration(Duration::ZERO)(text)
}

pub async fn run(options: Options) -> Result<()> {
    let replay = options.capture.as_deref().map(Replay::open).transpose()?;
    let terminated = os::termination()?;
    let listener = os::listen(options.listen)?;
    let url = format!("http://{}", listener.local_addr()?);
    let sim = Sim::new(SimConfig {
        machines: options.machines as usize,
        site: listener.local_addr()?.port(),
        latency: options.latency,
        ..SimConfig::default()
    });
    let agents = options
        .agents
        .map(|directory| Agents::start(&sim, &directory).context("cannot make the machines' disks"))
        .transpose()?;
    agents.iter().for_each(|agents| agents.set_boot_server(options.boot_server.as_str()));
    crate::client::say(format!(
        "{} simulated machines are at {url}\n  \
         machines, each with its driver_info: {url}/sim/machines\n  \
         an image that boots:                 {url}/images/good.iso\n  \
         break one: curl -X PUT {url}/sim/machines/sim-0000/faults -d '[\"dead\"]'",
        options.machines
    ))?;
    if let Some(replay) = replay {
        sim.set_replay(replay);
        crate::client::say(format!(
            "The captured BMC is at {url}, with the login {USERNAME} and {PASSWORD}"
        ))?;
    }
    tokio::select! {
        () = sim.serve(listener) => {}
        () = terminated => {}
    }
    Ok(())
}

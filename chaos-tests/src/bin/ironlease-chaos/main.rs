//! Puts a cluster under faults, and checks all that it did.

mod report;
mod score;
mod seeds;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand};
use ironlease_chaos_tests::chaos::{Fault, Plan, processes};
use ironlease_chaos_tests::rig::Switch;

use self::report::RunSummary;
use self::seeds::Seeds;

/// Puts Ironlease under faults and checks its invariants. Exits with 1 if one is broken, and with 2 if
/// the run itself could not be made.
#[derive(Parser)]
#[command(name = "ironlease-chaos", max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run real conductors and a real etcd of three members
    Run {
        /// How long clients and faults go on
        #[arg(long, default_value = "2m", value_parser = humantime::parse_duration)]
        duration: Duration,
        #[arg(long, default_value_t = 3, value_parser = within(1, 9))]
        conductors: usize,
        #[arg(long, default_value_t = 12, value_parser = within(1, 1000))]
        machines: usize,
        #[arg(long, default_value_t = 8, value_parser = within(1, 100))]
        clients: usize,
        /// Give each conductor a `public_url` of its own
        #[arg(long)]
        no_balancer: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Run seeds in the simulation. A single seed is replayed exactly, and gets a timeline
    Simulate {
        /// How many, from --seed on
        #[arg(long, default_value_t = 1000, value_parser = within(1, 1 << 32))]
        seeds: usize,
        /// How many threads [default: one for each core]
        #[arg(long)]
        jobs: Option<NonZeroUsize>,
        #[command(flatten)]
        common: Common,
    },
    /// Score the blame: simulate mistakes and faults whose true cause is known, and print the confusion table. A single seed tells its story
    Score {
        #[arg(long, default_value_t = 1)]
        seed: u64,
        /// How many, from --seed on
        #[arg(long, default_value_t = 10_000, value_parser = within(1, 1 << 32))]
        seeds: usize,
    },
    /// `run` and `simulate` at once: 1,000 kills and pauses, 50,000 answered calls and 100,000 seeds
    Long {
        /// With 0 there are only real processes, which then have the machine to themselves
        #[arg(long, default_value_t = 100_000, value_parser = within(0, 1 << 32))]
        seeds: usize,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Args, Clone)]
struct Common {
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Separated by commas; without it, every one. A simulated seed takes a random part of more than three
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Take a safeguard away, to see the checker notice
    #[arg(long)]
    switch_off: Option<Switch>,
    /// Where the timeline, the history and the conductors' logs go
    #[arg(long, default_value = "target/chaos-run")]
    out: PathBuf,
}

fn within(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

impl Common {
    fn faults(&self) -> Vec<Fault> {
        if self.faults.is_empty() { Fault::all() } else { self.faults.clone() }
    }

    fn plan(&self) -> Plan {
        Plan { faults: self.faults(), switched_off: self.switch_off, ..Plan::of_seed(self.seed, &[]) }
    }
}

fn main() -> ExitCode {
    // This binary is its own conductor, so that one build tests the code as it stands.
    let outcome = if std::env::args_os().nth(1).is_some_and(|first| first == "serve") {
        processes::serve()
    } else {
        run(Cli::parse().command).map(|has_passed| ExitCode::from(u8::from(!has_passed)))
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("ironlease-chaos: {error:#}");
        ExitCode::from(2)
    })
}

fn run(command: Command) -> Result<bool> {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    match command {
        Command::Run { duration, conductors, machines, clients, no_balancer, common } => {
            let (calm, lull) = (Duration::from_secs(10), Duration::from_secs(10));
            on_processes(
                &Plan {
                    duration,
                    conductors,
                    machines,
                    clients,
                    has_balancer: !no_balancer,
                    calm,
                    lull,
                    ..common.plan()
                },
                &common,
            )
        }
        Command::Simulate { seeds, jobs, common } => {
            Seeds::new(&common, seeds).run(jobs.map_or(cores, NonZeroUsize::get))
        }
        Command::Score { seed, seeds } => Ok(score::run(seed, seeds, cores)),
        Command::Long { seeds, common } => {
            let plan = Plan {
                conductors: 5,
                machines: 30,
                clients: 64,
                has_balancer: true,
                duration: Duration::from_mins(10),
                least_answers: 50_000,
                least_kills_and_pauses: 1000,
                calm: Duration::from_secs(2),
                lull: Duration::from_secs(15),
                spares_first: true,
                ..common.plan()
            };
            if seeds == 0 {
                return on_processes(&plan, &common);
            }
            let seeds = Seeds::new(&common, seeds);
            // Not scoped, so that an error of the real run does not wait for the seeds.
            let simulating = std::thread::spawn(move || seeds.run(cores));
            let has_passed = on_processes(&plan, &common)?;
            Ok(simulating.join().ok().context("the simulation panicked")?? && has_passed)
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn on_processes(plan: &Plan, common: &Common) -> Result<bool> {
    report::make_directory(&common.out)?;
    eprintln!(
        "Starting etcd, {} conductors and {} machines; seed {}",
        plan.conductors, plan.machines, plan.seed
    );
    let progress = |line: &str| eprintln!("{line}");
    let (history, gauges) = processes::run(plan, &std::env::current_exe()?, &common.out, progress).await?;
    RunSummary { plan, history: &history, gauges }.publish(&common.out)
}

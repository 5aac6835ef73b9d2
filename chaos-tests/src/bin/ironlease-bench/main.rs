//! Measures real conductor processes, checks their answers, and prints a Markdown table.
//!
//! To add a measure, write a module with a `measure` function and list it in [`MEASURES`].

mod failover;
mod fleet;
mod growth;
mod ironic;
mod memory;
mod placement;
mod polls;
mod process;
mod report;
mod rig;
mod stacks;
mod startup;
mod subscribers;
mod throughput;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use futures_util::future::LocalBoxFuture;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::report::Row;

type Measure = fn(&Options) -> LocalBoxFuture<'_, Result<Vec<Row>>>;

const MEASURES: &[(&str, Measure)] = &[
    ("startup", |_| Box::pin(startup::measure())),
    ("memory", |_| Box::pin(memory::measure())),
    ("idle-writes", |_| Box::pin(polls::measure())),
    ("failover", |_| Box::pin(failover::measure())),
    ("placement", |_| Box::pin(placement::measure())),
    ("stacks", |_| Box::pin(stacks::measure())),
    ("rollouts", |_| Box::pin(stacks::measure_rollouts())),
    ("throughput", |_| Box::pin(throughput::measure())),
    ("subscribers", |_| Box::pin(subscribers::measure())),
    ("growth", |_| Box::pin(growth::measure())),
    ("fleet", |options| Box::pin(fleet::measure(options))),
    ("ironic", |_| Box::pin(ironic::measure())),
];

/// Measures real conductors, checks their answers, and prints a Markdown table.
#[derive(Parser)]
#[command(name = "ironlease-bench")]
struct Options {
    /// By default all
    #[arg(value_parser = PossibleValuesParser::new(MEASURES.iter().map(|(name, _)| *name)))]
    measures: Vec<String>,
    /// The `ironlease` to measure. By default this binary, which holds one
    #[arg(long)]
    program: Option<PathBuf>,
    /// The size that `fleet` grows to. A tenth of it is deployed at once
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(10_000..=1_000_000))]
    nodes: u32,
    /// Where `fleet` writes its plot, as SVG
    #[arg(long)]
    plot: Option<PathBuf>,
}

fn main() -> ExitCode {
    // This binary is its own conductor and client, so that one build measures the code as it stands.
    if std::env::args().nth(1).is_some_and(|first| first == "serve" || first == "enroll") {
        return ironlease::main();
    }
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ironlease-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main]
async fn run(options: &Options) -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, so its figures mean little. Pass --release to cargo.");
    }
    options.program.iter().for_each(|program| _ = rig::PROGRAM.set(program.clone()));
    // Each simulated BMC has a socket.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    println!("{}", report::HEADING);
    for (name, measure) in MEASURES {
        if options.measures.is_empty() || options.measures.iter().any(|wanted| wanted == name) {
            let rows = measure(options).await.with_context(|| format!("the measure {name} failed"))?;
            rows.iter().for_each(|row| println!("{row}"));
        }
    }
    Ok(())
}

//! Measures real conductor processes, checks their answers, and prints a Markdown table.
//!
//! To add a measure, write a module with a `measure` function and list it in [`MEASURES`].

mod failover;
mod idle_writes;
mod memory;
mod placement;
mod report;
mod rig;
mod stacks;
mod startup;

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use futures_util::future::LocalBoxFuture;

use crate::report::Row;

type Measure = fn() -> LocalBoxFuture<'static, Result<Vec<Row>>>;

const MEASURES: &[(&str, Measure)] = &[
    ("startup", || Box::pin(startup::measure())),
    ("memory", || Box::pin(memory::measure())),
    ("idle-writes", || Box::pin(idle_writes::measure())),
    ("failover", || Box::pin(failover::measure())),
    ("placement", || Box::pin(placement::measure())),
    ("stacks", || Box::pin(stacks::measure())),
];

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    // This binary is its own conductor, so that one build measures the code as it stands.
    if arguments.first().is_some_and(|first| first == "serve") {
        return ironlease::main();
    }
    match run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ironlease-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// With no names, it runs every measure.
#[tokio::main]
async fn run(wanted: &[String]) -> Result<()> {
    let names: Vec<_> = MEASURES.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        bail!("there is no measure {unknown}. Name none, or some of: {}", names.join(", "));
    }
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, so its figures mean little. Pass --release to cargo.");
    }
    println!("{}", report::HEADING);
    for (name, measure) in MEASURES {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            let rows = measure().await.with_context(|| format!("the measure {name} failed"))?;
            rows.iter().for_each(|row| println!("{row}"));
        }
    }
    Ok(())
}

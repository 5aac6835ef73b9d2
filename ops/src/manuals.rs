//! The command line's own description, for shells and for `man`.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

pub fn completions(mut command: Command, shell: Shell) -> Result<()> {
    // The generator panics if it cannot write, as when its reader has gone.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "ironlease", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

pub fn man_pages(command: Command, directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(command, directory))
        .with_context(|| format!("cannot write to {}", directory.display()))
}

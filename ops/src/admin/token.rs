//! `ironlease token`.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use ironlease_api::access::{Grant, LoginFiles, Logins, token_line};

use crate::client::say;
use crate::reload::read_text;

#[derive(Args)]
pub(crate) struct Options {
    /// Whose it is; events record this name
    name: String,
    #[arg(long, value_parser = ["reader", "member", "admin"])]
    role: String,
    /// The project that a member or a reader is confined to
    #[arg(long)]
    project: Option<String>,
    /// The conductors' auth.tokens_file, which is created if it is missing
    #[arg(long, env = "IRONLEASE_AUTH_TOKENS_FILE")]
    file: PathBuf,
}

impl Options {
    pub fn run(self) -> Result<()> {
        let grant = Grant::new(&self.role, self.project.as_deref()).map_err(|why| anyhow!(why))?;
        // The prefix lets a scanner for leaked secrets know it.
        let token = format!("ilt_{}", hex::encode(rand::random::<[u8; 32]>()));
        let line = token_line(&self.name, &token, &grant).map_err(|why| anyhow!(why))?;
        let append = || {
            let mut file = std::fs::File::options().append(true).create(true).mode(0o600).open(&self.file)?;
            let former = read_text(&self.file)?;
            Logins::parse(&LoginFiles { tokens: Some(&former), ..LoginFiles::default() })
                .map_err(|why| anyhow!(why))?;
            let start = if former.is_empty() || former.ends_with('\n') { "" } else { "\n" };
            anyhow::Ok(file.write_all(format!("{start}{line}\n").as_bytes())?)
        };
        append().with_context(|| format!("cannot add to {}", self.file.display()))?;
        say(token)
    }
}

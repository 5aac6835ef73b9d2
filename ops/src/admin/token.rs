//! `ironlease token`.

use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use ironlease_api::access::{Grant, LoginFiles, Logins, token_line};

use crate::client::say;
use crate::text_file::{self, with_line_feeds};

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
            let mut file =
                std::fs::File::options().read(true).append(true).create(true).mode(0o600).open(&self.file)?;
            let mut bytes = Vec::new();
            (&file).take(text_file::MAX_BYTES).read_to_end(&mut bytes)?;
            let (former, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(&bytes);
            // A line in UTF-8 would spoil a file in any other encoding.
            ensure!(!is_malformed, "it must be UTF-8 text; save it as that");
            ensure!(
                ((bytes.len() + line.len() + 2) as u64) <= text_file::MAX_BYTES,
                "it is as large as a conductor reads; remove the tokens that are no longer used"
            );
            let former = with_line_feeds(&former);
            Logins::parse(&LoginFiles { tokens: Some(&former), ..LoginFiles::default() })
                .map_err(|why| anyhow!(why))?;
            let start = if former.is_empty() || former.ends_with('\n') { "" } else { "\n" };
            anyhow::Ok(file.write_all(format!("{start}{line}\n").as_bytes())?)
        };
        append().with_context(|| format!("cannot add to {}", self.file.display()))?;
        say(token)
    }
}

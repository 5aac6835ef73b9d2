//! `ironlease key`.

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use ironlease_cluster::store::Keyring;
use ironlease_types::secret::NO_KEY;

use super::{Reached, Settings, contents, reach};
use crate::client::say;
use crate::config::Config;

#[derive(Subcommand)]
pub(crate) enum Action {
    /// Print a new key, as a line for the key file
    New,
    /// Count the values that need each key, and say which keys are unused
    List(Settings),
    /// Rewrite every secret under the first key of the key file, while conductors go on working
    Rotate(Settings),
}

impl Action {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::New => say(Keyring::new_line()),
            Self::List(settings) => list(&settings.load()?).await.map(drop),
            Self::Rotate(settings) => rotate(&settings.load()?).await,
        }
    }
}

async fn rotate(config: &Config) -> Result<()> {
    let keyring = config.security.keys.load()?;
    keyring.context("there is no key; pass the conductors' --config or --encryption-key-file")?;
    let rewritten = match reach(config, "rotate").await? {
        Reached::Answered(count) => String::from_utf8(count)?.parse()?,
        Reached::Opened(storage) => storage.store.rotate().await?,
    };
    say(format!("Values rewritten: {rewritten}."))?;
    ensure!(
        list(config).await?,
        "a conductor still writes with another key; give them all this key file, and run this again"
    );
    Ok(())
}

/// Returns whether only the current key is in use.
async fn list(config: &Config) -> Result<bool> {
    let keyring = config.security.keys.load()?.unwrap_or_default();
    let mut counts = contents(config).await?.keys_in_use();
    let is_done = counts.keys().all(|id| id == keyring.current());
    keyring.ids().for_each(|id| _ = counts.entry(id.to_owned()).or_default());
    for (id, count) in counts {
        let standing = match count {
            _ if id == NO_KEY => "not encrypted",
            _ if id == keyring.current() => "current",
            _ if keyring.ids().all(|known| known != id) => "missing from the key file",
            0 => "unused, so it can leave the key file; older backups still need it",
            _ => "still in use",
        };
        say(format!("{id:8} {count:>7} values  {standing}"))?;
    }
    Ok(is_done)
}

//! The commands that work on a conductor's store and files. They take its settings, and need no login.

mod backup;
mod doctor;
mod image_store;
mod keys;
pub(crate) mod socket;
mod token;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use ironlease_cluster::backup::Backup;

use crate::config::{Config, Given, SETTINGS};
use crate::data_dir;
use crate::storage::Storage;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Copy the store to a file, as of one instant, while conductors go on working
    Backup {
        /// A file that does not exist yet, or - for standard output
        #[arg(value_name = "FILE")]
        backup: PathBuf,
        #[command(flatten)]
        settings: Settings,
    },
    /// Put a backup into an empty store, where the fleet is only observed until `ironlease cutover`
    Restore {
        /// What `ironlease backup` wrote, or - for standard input
        #[arg(value_name = "FILE")]
        backup: PathBuf,
        #[command(flatten)]
        settings: Settings,
    },
    /// Check the store, the clocks, the image store and the security settings; exit 1 if one fails
    Doctor {
        /// Print JSON, for programs
        #[arg(long)]
        json: bool,
        /// See what a service gets that logs in with this entry of clouds.yaml, as Nova does
        #[arg(long, value_name = "NAME")]
        caller_cloud: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Make the configured image store the cluster's, although images may be missing from it
    AdoptImageStore(Settings),
    /// Make and rotate the keys that encrypt secrets in the store
    #[command(subcommand)]
    Key(keys::Action),
    /// Make a bearer token: add its digest to a tokens file, and print the token once
    Token(token::Options),
}

/// All of `serve`'s settings are taken, and those that find the stores are shown in the help.
#[derive(Args)]
#[command(mut_args = hide_unless_about_storage)]
pub(crate) struct Settings {
    #[command(flatten)]
    given: Given,
}

fn hide_unless_about_storage(argument: clap::Arg) -> clap::Arg {
    let key = argument.get_id().as_str();
    let is_shown =
        ["data_dir", "etcd", "encryption", "image_store"].iter().any(|start| key.starts_with(start));
    let is_hidden = !is_shown && SETTINGS.iter().any(|setting| setting.name == key);
    argument.hide(is_hidden)
}

impl Settings {
    fn load(self) -> Result<Config> {
        Config::load(self.given)
    }
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Backup { backup, settings } => backup::save(&settings.load()?, &backup).await,
            Self::Restore { backup, settings } => backup::restore(&settings.load()?, &backup).await,
            Self::Doctor { json, caller_cloud, settings } => {
                doctor::run(&settings.load()?, caller_cloud.as_deref(), json).await
            }
            Self::AdoptImageStore(settings) => image_store::adopt(&settings.load()?).await,
            Self::Key(action) => action.run().await,
            Self::Token(options) => options.run(),
        }
    }
}

enum Reached {
    /// The answer of the conductor that has the embedded store open.
    Answered(Vec<u8>),
    Opened(Storage),
}

/// Asks the running conductor, or else opens the store. It makes no new store where a path was mistyped.
async fn reach(config: &Config, request: &str) -> Result<Reached> {
    if let Some(directory) = config.embedded_dir()? {
        if let Some(answer) = socket::ask(&directory, request).await? {
            return Ok(Reached::Answered(answer));
        }
        ensure!(
            directory.join(data_dir::STORE).try_exists().unwrap_or(true),
            "there is no store in {}; pass the conductor's --config, --data-dir or --etcd",
            directory.display()
        );
    }
    config.open_storage().map(Reached::Opened)
}

async fn contents(config: &Config) -> Result<Backup> {
    Ok(match reach(config, "backup").await? {
        Reached::Answered(file) => Backup::read(&file[..])?,
        Reached::Opened(storage) => Backup::take(&**storage.store.inner()).await?,
    })
}

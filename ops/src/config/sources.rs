//! Where a setting's text comes from: a flag, then a variable, then the file, then its default.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, value_parser};

use super::file;
use super::settings::{SETTINGS, Setting, VARIABLE_PREFIX, WEBHOOK_SETTINGS};
use super::text::{Text, Texts};

/// What the command line and the environment gave.
pub struct Given {
    pub(super) file: Option<PathBuf>,
    pub(super) texts: Texts,
}

impl clap::Args for Given {
    fn augment_args(command: Command) -> Command {
        let file = Arg::new("config").long("config").env("IRONLEASE_CONFIG").value_name("FILE.toml");
        let file =
            file.value_parser(value_parser!(PathBuf)).help("A file with any of these settings, and webhooks");
        command.arg(file).args(SETTINGS.iter().map(|setting| {
            let default = setting.default.map(|text| format!(" [default: {text}]")).unwrap_or_default();
            let arg = Arg::new(setting.name).long(setting.flag()).env(setting.variable()).hide_env(true);
            let arg = arg.value_name("VALUE").help(format!("{}{default}", setting.help));
            let is_switch = matches!(setting.default, Some("true" | "false"));
            if is_switch { arg.num_args(0..=1).default_missing_value("true") } else { arg }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let texts = SETTINGS.iter().filter_map(|setting| {
            let is_variable = matches.value_source(setting.name)? == ValueSource::EnvVariable;
            let place = if is_variable { setting.variable() } else { format!("--{}", setting.flag()) };
            // Unit files and Compose pass on a variable that nobody set as an empty one.
            let is_set = |value: &&String| !is_variable || !value.trim().is_empty();
            let value = matches.get_one(setting.name).filter(is_set)?.as_str();
            Some((setting.key(), Text { value: Some(value.into()), place }))
        });
        Ok(Self { file: matches.get_one("config").cloned(), texts: texts.collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl Given {
    /// The settings, and those of each webhook.
    pub(super) fn resolve(self) -> Result<(Texts, Vec<Texts>)> {
        refuse_misspelt_variables()?;
        let mut texts = defaults(SETTINGS);
        let read = |path| file::read(path, &mut texts, &defaults(WEBHOOK_SETTINGS));
        let webhooks = self.file.as_deref().map(read).transpose()?.unwrap_or_default();
        texts.extend(self.texts);
        Ok((texts, webhooks))
    }
}

pub(super) fn defaults(settings: &[Setting]) -> Texts {
    let text = |setting: &Setting| {
        (setting.key(), Text { value: setting.default.map(Into::into), place: setting.key() })
    };
    settings.iter().map(text).collect()
}

/// Refuses a variable that is nearly a setting's. Any other may be another program's, even with our prefix.
fn refuse_misspelt_variables() -> Result<()> {
    let known: Vec<_> = SETTINGS.iter().map(|setting| setting.variable()).collect();
    // Comparing every variable with every setting would slow each start.
    let has_our_prefix = |name: &String| {
        let start: String = name.chars().take(VARIABLE_PREFIX.len()).collect();
        strsim::damerau_levenshtein(&start, VARIABLE_PREFIX) <= 4
    };
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| !known.contains(name)).filter(has_our_prefix) {
        let is_near = |known: &&String| {
            let slips = known.len() / 10;
            known.len().abs_diff(name.len()) <= slips && strsim::damerau_levenshtein(&name, known) <= slips
        };
        if let Some(meant) = known.iter().find(is_near) {
            bail!("the variable {name} is unknown; did you mean {meant}?");
        }
    }
    Ok(())
}

//! Where a setting's text comes from: a flag, then a variable, then the file, then its default.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, value_parser};
use toml::{Table, Value};

use super::settings::{SETTINGS, VARIABLE_PREFIX};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// A setting's text, and where to go to change it.
#[derive(Clone)]
pub struct Text {
    pub value: String,
    pub place: String,
}

/// Settings by key.
#[derive(Clone, Default)]
pub struct Texts(pub BTreeMap<String, Text>);

impl Texts {
    /// `None` if it is not set, or empty. The message never quotes the text, which may be a secret.
    pub fn optional<T>(&self, key: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let text = self.0.get(key).filter(|text| !text.value.is_empty());
        text.map(|text| parse(&text.value).with_context(|| format!("{} is invalid", text.place))).transpose()
    }

    pub fn get<T>(&self, key: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let place = self.0.get(key).map_or(key, |text| &text.place);
        self.optional(key, parse)?.ok_or_else(|| anyhow!("{place} needs a value"))
    }
}

/// What the command line and the environment gave.
pub struct Given {
    file: Option<PathBuf>,
    texts: Texts,
}

impl clap::Args for Given {
    fn augment_args(command: Command) -> Command {
        let file = Arg::new("config").long("config").env("IRONLEASE_CONFIG").value_name("FILE.toml");
        let file =
            file.value_parser(value_parser!(PathBuf)).help("A file with any of these settings, and webhooks");
        command.arg(file).args(SETTINGS.iter().map(|setting| {
            let default = Some(setting.default)
                .filter(|text| !text.is_empty())
                .map(|text| format!(" [default: {text}]"));
            let arg = Arg::new(setting.key)
                .long(setting.flag())
                .env(setting.variable())
                .hide_env(true)
                .value_name("VALUE");
            let arg = arg.help(format!("{}{}", setting.help, default.unwrap_or_default()));
            let is_switch = setting.default.parse::<bool>().is_ok();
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
            let is_variable = matches.value_source(setting.key)? == ValueSource::EnvVariable;
            let place = if is_variable { setting.variable() } else { format!("--{}", setting.flag()) };
            Some((
                setting.key.to_owned(),
                Text { value: matches.get_one::<String>(setting.key)?.clone(), place },
            ))
        });
        Ok(Self { file: matches.get_one("config").cloned(), texts: Texts(texts.collect()) })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl Given {
    pub(super) fn only(file: &Path) -> Self {
        Self { file: Some(file.to_owned()), texts: Texts::default() }
    }

    /// The settings, and those of each webhook.
    pub(super) fn resolve(self) -> Result<(Texts, Vec<Texts>)> {
        refuse_misspelt_variables()?;
        let default =
            |key: &str, value: &str| (key.to_owned(), Text { value: value.into(), place: key.into() });
        let mut texts = Texts(SETTINGS.iter().map(|setting| default(setting.key, setting.default)).collect());
        let mut webhooks = Vec::new();
        if let Some(path) = &self.file {
            let mut table = read_table(path).with_context(|| format!("cannot read {}", path.display()))?;
            for (webhook, number) in webhook_tables(&mut table)?.into_iter().zip(1..) {
                let mut texts =
                    Texts(super::WEBHOOK_DEFAULTS.iter().map(|(key, value)| default(key, value)).collect());
                let place = format!("webhook {number} of {}", path.display());
                texts.0.iter_mut().for_each(|(key, text)| text.place = format!("{key} in {place}"));
                overlay(&mut texts, "", webhook, &place)?;
                webhooks.push(texts);
            }
            overlay(&mut texts, "", table, &path.display().to_string())?;
        }
        texts.0.extend(self.texts.0);
        Ok((texts, webhooks))
    }
}

fn read_table(path: &Path) -> Result<Table> {
    use std::io::Read;
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        bail!("it is larger than {MAX_FILE_BYTES} bytes, so it is hardly a configuration");
    }
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    let text = text.context("it is not UTF-8 text; save it as that")?;
    // The parser's own rendering quotes the line, which may hold a secret.
    text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        anyhow!("line {} is not valid TOML: {}", before.matches('\n').count() + 1, error.message().trim())
    })
}

fn webhook_tables(table: &mut Table) -> Result<Vec<Table>> {
    let key = table.keys().find(|key| key.eq_ignore_ascii_case("webhooks")).cloned();
    let Some(value) = key.and_then(|key| table.remove(&key)) else { return Ok(Vec::new()) };
    value
        .try_into()
        .map_err(|_| anyhow!("each webhook needs a heading of its own, with double brackets: [[webhooks]]"))
}

/// Replaces the texts that `table` has, all of whose keys must be known.
fn overlay(texts: &mut Texts, section: &str, table: Table, place: &str) -> Result<()> {
    for (key, value) in table {
        let key = format!("{section}{}", key.to_lowercase().replace('-', "_"));
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let value = match value {
            Value::Table(inner) if !texts.0.contains_key(&key) => {
                overlay(texts, &format!("{key}."), inner, place)?;
                continue;
            }
            Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
            value => plain(&value),
        };
        let Some(text) = texts.0.get_mut(&key) else {
            let suggestion = nearest(&key, texts.0.keys().cloned().chain(["webhooks".to_owned()]));
            bail!("{place} has the unknown key `{key}`; did you mean `{}`?", suggestion.unwrap_or_default());
        };
        *text = Text { value, place: format!("{key} in {place}") };
    }
    Ok(())
}

/// A key under the wrong heading is nearer than a misspelt one.
fn nearest(key: &str, known: impl Iterator<Item = String>) -> Option<String> {
    let last_part = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let likeness = |known: &String| {
        strsim::jaro_winkler(&last_part(key), &last_part(known))
            + strsim::normalized_levenshtein(key, known)
            + f64::from(last_part(key) == last_part(known))
    };
    known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// Other programs may use the prefix too, so only a near miss is taken for a mistake.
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

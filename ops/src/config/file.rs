//! The configuration file, in TOML.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::{Deserialize, IntoDeserializer};
use toml::de::{DeTable, DeValue};
use toml::{Spanned, Value};

use super::text::{Text, Texts};
use crate::text_file;

const MAX_FILE_BYTES: u64 = 1 << 20;
const WEBHOOKS: &str = "webhooks";

/// Lays the file's settings over `settings`. Returns those of each webhook, laid over `webhook_defaults`.
pub fn read(path: &Path, settings: &mut Texts, webhook_defaults: &Texts) -> Result<Vec<Texts>> {
    let text = text_file::with_line_feeds(&text_file::read(path, MAX_FILE_BYTES)?);
    let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
    let file = File { path, text: &text, line_ends };
    let mut table = file.parse().with_context(|| format!("cannot read {}", path.display()))?;
    let mut webhooks = Vec::new();
    let headings: Vec<_> =
        table.keys().filter(|key| key.get_ref().eq_ignore_ascii_case(WEBHOOKS)).cloned().collect();
    for list in headings.iter().filter_map(|heading| table.remove(heading)) {
        let misshapen = || {
            let place = file.place(list.span().start);
            anyhow!("{place}: each webhook needs a heading of its own, with double brackets: [[webhooks]]")
        };
        for webhook in list.get_ref().as_array().ok_or_else(misshapen)?.iter() {
            let (mut texts, place) = (webhook_defaults.clone(), file.place(webhook.span().start));
            texts.iter_mut().for_each(|(key, text)| text.place = format!("{key} of the webhook on {place}"));
            let table = webhook.get_ref().as_table().ok_or_else(misshapen)?;
            file.overlay(&mut texts, &mut BTreeMap::new(), "", table)?;
            webhooks.push(texts);
        }
    }
    file.overlay(settings, &mut BTreeMap::new(), "", &table)?;
    Ok(webhooks)
}

struct File<'a> {
    path: &'a Path,
    text: &'a str,
    /// The offset of each line feed.
    line_ends: Vec<usize>,
}

impl<'a> File<'a> {
    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn place(&self, offset: usize) -> String {
        format!("line {} of {}", self.line(offset), self.path.display())
    }

    /// Parses the file. The parser's own rendering of an error quotes a line, which may hold a secret.
    fn parse(&self) -> Result<DeTable<'a>> {
        DeTable::parse(self.text).map(Spanned::into_inner).map_err(|error| {
            let line = self.line(error.span().map_or(0, |span| span.start));
            let remedy = match self.text.lines().nth(line - 1).unwrap_or_default() {
                text if text.contains('\u{a0}') => "; it has a no-break space, so retype its spaces",
                text if text.contains(['“', '”', '‘', '’']) => {
                    "; it has curly quotes, so retype them"
                }
                _ => "",
            };
            anyhow!("line {line} is not valid TOML: {}{remedy}", error.message().trim())
        })
    }

    /// Replaces the texts that `table` has, all of whose keys must be known. `seen` has the line of each so far.
    fn overlay(
        &self,
        texts: &mut Texts,
        seen: &mut BTreeMap<String, usize>,
        section: &str,
        table: &DeTable,
    ) -> Result<()> {
        for (key, value) in table {
            let (line, place) = (self.line(key.span().start), self.place(key.span().start));
            let key = format!("{section}{}", key.get_ref().to_lowercase().replace('-', "_"));
            let Some(text) = texts.get_mut(&key) else {
                if let DeValue::Table(inner) = value.get_ref() {
                    self.overlay(texts, seen, &format!("{key}."), inner)?;
                    continue;
                }
                let meant = nearest(&key, texts.keys().cloned().chain([WEBHOOKS.to_owned()]));
                bail!("{place} has the unknown key `{key}`; did you mean `{}`?", meant.unwrap_or_default());
            };
            if let Some(other) = seen.insert(key.clone(), line) {
                bail!("{place} sets `{key}`, and so does line {other}; keep one of them");
            }
            let place = format!("{key} on {place}");
            let value = Value::deserialize(value.clone().into_deserializer()).ok();
            let value = value.with_context(|| format!("{place} is invalid: write a smaller number"))?;
            *text = Text { value: Some(value), place };
        }
        Ok(())
    }
}

/// The known key that is most like `key`. One under the wrong heading is nearer than a misspelt one.
fn nearest(key: &str, known: impl Iterator<Item = String>) -> Option<String> {
    let last_part = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let likeness = |known: &String| {
        strsim::jaro_winkler(&last_part(key), &last_part(known))
            + strsim::normalized_levenshtein(key, known)
            + f64::from(last_part(key) == last_part(known))
    };
    known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

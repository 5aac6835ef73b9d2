//! A setting as it was written, and the ways to read it. No message quotes a value, which may be a secret.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use toml::{Table, Value};

use super::parse;

/// A setting's value, and where to go to change it.
#[derive(Clone)]
pub struct Text {
    /// `None` if it is unset. A flag's, a variable's or a default's is always a string.
    pub value: Option<Value>,
    pub place: String,
}

/// The text of each setting, by its key.
pub type Texts = BTreeMap<String, Text>;

/// Unless a method says otherwise, an empty value reads as `None`.
impl Text {
    fn invalid<T>(&self, read: Result<T>) -> Result<T> {
        read.with_context(|| format!("{} is invalid", self.place))
    }

    fn present<T>(&self, value: Option<T>) -> Result<T> {
        value.with_context(|| format!("{} needs a value", self.place))
    }

    /// Refuses a `None` that comes of a value which was given, and is empty.
    fn filled<T>(&self, value: Option<T>, remedy: &str) -> Result<Option<T>> {
        ensure!(value.is_some() || self.value.is_none(), "{} is empty; {remedy}", self.place);
        Ok(value)
    }

    /// A single value, with or without quotes.
    pub fn optional<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.invalid(match &self.value {
            None => Ok(None),
            Some(Value::String(text)) => (!text.trim().is_empty()).then(|| parse(text)).transpose(),
            Some(Value::Array(_) | Value::Table(_)) => Err(anyhow!("write one value, and no list or table")),
            Some(bare) => parse(&bare.to_string()).map(Some),
        })
    }

    pub fn required<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        self.present(self.optional(parse)?)
    }

    /// A single value that must be a string, because `false` or `0x10` would pass for a name or a password.
    pub fn string<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        if let Some(Value::Integer(_) | Value::Float(_) | Value::Boolean(_) | Value::Datetime(_)) = self.value
        {
            return self.invalid(Err(anyhow!("it takes a string; put it in quotes, or remove the setting")));
        }
        self.optional(parse)
    }

    pub fn required_string(&self) -> Result<String> {
        self.present(self.string(parse::text)?)
    }

    /// A path. An empty one is refused: it would turn off logins or encryption, or choose another store.
    pub fn path(&self) -> Result<Option<PathBuf>> {
        self.filled(self.string(parse::path)?, "give a path, or remove the setting")
    }

    /// The strings of a list as they are, or a single string.
    pub fn strings<T>(&self, parse: impl FnOnce(Vec<String>) -> Result<T>) -> Result<Option<T>> {
        let Some(value) = &self.value else { return Ok(None) };
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let strings = items.iter().map(|item| item.as_str().map(str::to_owned)).collect::<Option<_>>();
        let strings = strings.context(r#"write a string, or a list of strings such as ["a", "b"]"#);
        self.invalid(strings.and_then(parse).map(Some))
    }

    /// As [`strings`](Self::strings), and a table is read as the list of its `key=value` entries.
    pub fn entries<T>(&self, parse: impl FnOnce(Vec<String>) -> Result<T>) -> Result<Option<T>> {
        let Some(Value::Table(table)) = &self.value else { return self.strings(parse) };
        self.invalid(parse(entries_of(table)).map(Some))
    }

    /// A list of words, which a string holds between commas or spaces.
    pub fn list<T>(&self, parse: impl FnOnce(Vec<String>) -> Result<T>) -> Result<Option<T>> {
        let words = self.strings(|items| Ok(parse::list(&items.join(","))))?;
        self.invalid(words.filter(|words| !words.is_empty()).map(parse).transpose())
    }

    pub fn required_list<T>(&self, parse: fn(Vec<String>) -> Result<T>) -> Result<T> {
        self.present(self.list(parse)?)
    }

    /// A list that may be left out, but not be empty.
    pub fn filled_list<T>(&self, parse: fn(Vec<String>) -> Result<T>, remedy: &str) -> Result<Option<T>> {
        self.filled(self.list(parse)?, remedy)
    }
}

fn entries_of(table: &Table) -> Vec<String> {
    let entries = table.iter().flat_map(|(key, value)| match value {
        Value::Table(inner) => entries_of(inner).iter().map(|entry| format!("{key}.{entry}")).collect(),
        _ => vec![format!("{key}={}", value.as_str().map_or_else(|| value.to_string(), str::to_owned))],
    });
    entries.collect()
}

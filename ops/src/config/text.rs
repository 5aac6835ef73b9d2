//! A setting as it was written, and the ways to read it. No message quotes a value, which may be a secret.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};

use super::parse;

/// A setting's value. A flag's or a variable's is always a string.
#[derive(Clone)]
pub enum Written {
    Unset,
    String(String),
    /// A number, a boolean or a date, without quotes.
    Bare(String),
    List(Vec<String>),
    /// A table's entries, each as `key=value`.
    Table(Vec<String>),
}

/// A setting's value, and where to go to change it.
#[derive(Clone)]
pub struct Text {
    pub value: Written,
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
        ensure!(value.is_some() || matches!(self.value, Written::Unset), "{} is empty; {remedy}", self.place);
        Ok(value)
    }

    /// A single value, with or without quotes.
    pub fn optional<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.invalid(match &self.value {
            Written::Unset => Ok(None),
            Written::String(text) if text.trim().is_empty() => Ok(None),
            Written::String(text) | Written::Bare(text) => parse(text).map(Some),
            Written::List(_) | Written::Table(_) => Err(anyhow!("write one value, and no list or table")),
        })
    }

    pub fn required<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        self.present(self.optional(parse)?)
    }

    /// A single value that must be a string, because `false` or `0x10` would pass for a name or a password.
    pub fn string<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        if let Written::Bare(_) = self.value {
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
    pub fn strings<T>(&self, parse: impl FnOnce(&[String]) -> Result<T>) -> Result<Option<T>> {
        self.invalid(match &self.value {
            Written::Unset => Ok(None),
            Written::String(text) => parse(std::slice::from_ref(text)).map(Some),
            Written::List(items) => parse(items).map(Some),
            _ => Err(anyhow!("write a string, or a list such as [\"a\", \"b\"]")),
        })
    }

    /// As [`strings`](Self::strings), and a table is read as the list of its `key=value` entries.
    pub fn entries<T>(&self, parse: impl FnOnce(&[String]) -> Result<T>) -> Result<Option<T>> {
        match &self.value {
            Written::Table(entries) => self.invalid(parse(entries).map(Some)),
            _ => self.strings(parse),
        }
    }

    /// A list of words, which a string holds between commas or spaces.
    pub fn list<T>(&self, parse: impl FnOnce(Vec<String>) -> Result<T>) -> Result<Option<T>> {
        let words = self.strings(|items| Ok(parse::list(&items.join(","))))?;
        self.invalid(words.filter(|words| !words.is_empty()).map(parse).transpose())
    }

    pub fn required_list<T>(&self, parse: impl FnOnce(Vec<String>) -> Result<T>) -> Result<T> {
        self.present(self.list(parse)?)
    }

    /// A list that may be left out, but not be empty.
    pub fn filled_list<T>(&self, parse: fn(Vec<String>) -> Result<T>, remedy: &str) -> Result<Option<T>> {
        self.filled(self.list(parse)?, remedy)
    }
}

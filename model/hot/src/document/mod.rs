//! YAML or JSON text, read into a value that remembers its lines.

mod scalar;
mod yaml;

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::error::{Result, TemplateError, refuse, unknown};
use yaml::{Failure, Rules};

/// Where each key and list item starts.
#[derive(Default)]
pub struct Lines {
    line: usize,
    children: BTreeMap<String, Lines>,
}

impl Lines {
    pub fn line(&self) -> usize {
        self.line
    }

    /// Those of a key or an index or, if the text does not have it, these again.
    pub fn below(&self, key: &str) -> &Self {
        self.children.get(key).unwrap_or(self)
    }

    /// The line of the longest part of `path` that the text has. Keys may contain dots.
    fn find(&self, path: &str) -> usize {
        let step = self.children.iter().rev().find_map(|(key, child)| {
            let rest = path.strip_prefix(key.as_str())?;
            Some((child, if rest.is_empty() { rest } else { rest.strip_prefix('.')? }))
        });
        step.map_or(self.line, |(child, rest)| child.find(rest))
    }
}

/// Where a document came from.
pub struct Origin {
    pub file: Option<String>,
    lines: Option<Lines>,
}

impl Origin {
    /// Adds the file and line to an error, unless it arose in another file.
    pub fn locate(&self, mut error: TemplateError) -> TemplateError {
        if error.file.is_none() {
            error.file.clone_from(&self.file);
            error.line = error.line.or_else(|| self.lines.as_ref().map(|lines| lines.find(&error.path)));
        }
        error
    }
}

/// Reads a string as YAML or JSON, and takes any other value as it is.
pub fn read(document: &Value, file: Option<&str>) -> Result<(Value, Origin)> {
    let mut origin = Origin { file: file.map(str::to_owned), lines: None };
    let Value::String(text) = document else { return Ok((document.clone(), origin)) };
    let (value, lines) = parse(text, Rules::TEMPLATE).map_err(|error| origin.locate(error))?;
    origin.lines = Some(lines);
    Ok((value, origin))
}

/// Reads YAML or JSON that is no template. A scalar such as `007` or `no` stays the text that it is.
pub fn read_data(text: &str) -> Result<(Value, Lines)> {
    parse(text, Rules::DATA)
}

fn parse(text: &str, rules: Rules) -> Result<(Value, Lines)> {
    let text = encoding_rs::UTF_8.decode(text.as_bytes()).0.replace("\r\n", "\n");
    if let Some(at) = text.find('\0') {
        // The YAML scanner would take it for the end of the text.
        let error = TemplateError::new("the text contains a NUL character; save it as UTF-8");
        return Err(TemplateError { line: Some(text[..at].matches('\n').count() + 1), ..error });
    }
    let Ok(value) = serde_json::from_str::<Value>(&text) else {
        return yaml::parse(&text, rules).map_err(|failure| match failure {
            Failure::Syntax(error) => blame_no_break_space(&text, error),
            Failure::Content(error) => error,
        });
    };
    crate::limits::check_depth(&value)?;
    // JSON is read again as YAML for its lines and duplicate keys, without the tabs and surrogate
    // escapes on which the two disagree.
    match yaml::parse(&text.replace('\t', " ").replace("\\ud", "\\ue").replace("\\uD", "\\ue"), rules) {
        Ok((_, lines)) => Ok((value, lines)),
        Err(Failure::Syntax(_)) => Ok((value, Lines { line: 1, ..Lines::default() })),
        Err(Failure::Content(error)) => Err(error),
    }
}

/// Text pasted from a web page has no-break spaces, which look like spaces but are not to YAML.
fn blame_no_break_space(text: &str, mut error: TemplateError) -> TemplateError {
    if let Some(index) = text.lines().position(|line| line.contains('\u{a0}')) {
        error.message += &format!("; line {} has a no-break space, so retype its spaces", index + 1);
    }
    error
}

/// The entries of a map; a section left empty has none.
pub fn entries(value: &Value) -> Result<impl Iterator<Item = (&String, &Value)>> {
    match value {
        Value::Null | Value::Object(_) => Ok(value.as_object().into_iter().flat_map(Map::iter)),
        _ => refuse!("this must be a map; write `key: value` lines and check their indentation"),
    }
}

pub fn items(value: &Value) -> Result<&[Value]> {
    match value {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => refuse!("this must be a list; write `[a, b]`, or start each item with `- `"),
    }
}

pub fn string(value: &Value) -> Result<&str> {
    value.as_str().ok_or_else(|| TemplateError::new("this must be a string"))
}

pub fn only_keys(value: &Value, what: &str, known: &[&str]) -> Result<()> {
    match entries(value)?.find(|(key, _)| !known.contains(&key.as_str())) {
        Some((key, _)) => Err(unknown(what, key, known).under(key)),
        None => Ok(()),
    }
}

//! Python's `str.format`, as far as rules use it, and the budget that bounds a run.

use std::cell::Cell;

use ironlease_types::Object;
use serde_json::Value;

/// Under these keys a rule sees `***`.
const HIDDEN_KEYS: [&str; 3] = ["password", "auth_token", "bmc_password"];

/// What all rules together may spend on one inspection, roughly in bytes handled.
pub struct Budget(Cell<usize>);

impl Budget {
    pub fn new() -> Self {
        Self(Cell::new(16 << 20))
    }

    pub fn spend(&self, amount: usize) -> Result<(), String> {
        let left = self.0.get().checked_sub(amount);
        left.map(|left| self.0.set(left)).ok_or_else(|| "The rules do too much. Shorten their loops.".into())
    }
}

/// What a template can name.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub node: &'a Value,
    pub inventory: &'a Value,
    pub plugin_data: &'a Value,
    pub item: Option<&'a Value>,
    /// Whether a template that names something absent gives null. Otherwise it stays as it is.
    pub absent_is_null: bool,
    pub budget: &'a Budget,
}

impl Scope<'_> {
    /// What each value costs beside its text.
    const VALUE_COST: usize = 64;

    pub fn copy(&self, value: &Value) -> Result<Value, String> {
        self.budget.spend(Self::VALUE_COST + value.to_string().len()).map(|()| value.clone())
    }

    pub fn fill(&self, value: &Value) -> Result<Value, String> {
        self.budget.spend(Self::VALUE_COST)?;
        match value {
            Value::String(template) => Ok(match self.format(template)? {
                Some(text) => text.into(),
                None if self.absent_is_null => Value::Null,
                None => value.clone(),
            }),
            Value::Array(items) => items.iter().map(|item| self.fill(item)).collect(),
            Value::Object(map) => map
                .iter()
                .map(|(key, item)| Ok((self.format(key)?.unwrap_or_else(|| key.clone()), self.fill(item)?)))
                .collect(),
            other => Ok(other.clone()),
        }
    }

    /// `None` if the template is malformed or names something absent.
    fn format(&self, template: &str) -> Result<Option<String>, String> {
        self.budget.spend(template.len())?;
        let (mut text, mut rest) = (String::new(), template);
        while let Some(at) = rest.find(['{', '}']) {
            let (before, from_brace) = rest.split_at(at);
            text.push_str(before);
            if from_brace.starts_with("{{") || from_brace.starts_with("}}") {
                text.push_str(&from_brace[..1]);
                rest = &from_brace[2..];
                continue;
            }
            let field = from_brace.strip_prefix('{').and_then(|inner| inner.split_once('}'));
            let Some((found, after)) = field.and_then(|(path, after)| Some((self.look_up(path)?, after)))
            else {
                return Ok(None);
            };
            self.budget.spend(found.len())?;
            text.push_str(&found);
            if text.len() > Object::MAX_BYTES {
                return Err(format!("A template gives more than {} bytes.", Object::MAX_BYTES));
            }
            rest = after;
        }
        Ok(Some(text + rest))
    }

    /// `path` is like `inventory[disks][0][name]` or `node.properties[cpus]`.
    fn look_up(&self, path: &str) -> Option<String> {
        let (root, mut rest) = first_word(path);
        let mut value = match root {
            "node" => self.node,
            "inventory" => self.inventory,
            "plugin_data" => self.plugin_data,
            "item" => self.item?,
            _ => return None,
        };
        while !rest.is_empty() {
            let key;
            (key, rest) = match rest.strip_prefix('.') {
                Some(rest) => first_word(rest),
                None => rest.strip_prefix('[')?.split_once(']')?,
            };
            value = match value {
                Value::Array(items) => items.get(key.parse::<usize>().ok()?)?,
                _ => value.get(key)?,
            };
            // An item is the rule's own words.
            if root != "item" && HIDDEN_KEYS.contains(&key) {
                return Some("***".into());
            }
        }
        Some(python_text(value))
    }
}

fn first_word(path: &str) -> (&str, &str) {
    path.split_at(path.find(['.', '[']).unwrap_or(path.len()))
}

/// Python's `str`.
pub fn python_text(value: &Value) -> String {
    let inner = |value: &Value| value.as_str().map_or_else(|| python_text(value), |text| format!("'{text}'"));
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(inner).collect::<Vec<_>>().join(", ")),
        Value::Object(map) => {
            let entry = |(key, item): (&String, &Value)| {
                format!(
                    "'{key}': {}",
                    if HIDDEN_KEYS.contains(&key.as_str()) { "'***'".into() } else { inner(item) }
                )
            };
            format!("{{{}}}", map.iter().map(entry).collect::<Vec<_>>().join(", "))
        }
    }
}

//! What conditions and actions have in common: a name, arguments, and perhaps a loop.

use ironlease_types::Refusal;
use ironlease_types::names::quoted;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::text::Scope;

#[derive(Serialize, Deserialize)]
pub struct Operation {
    pub op: String,
    /// By name, or by position.
    pub args: Value,
    #[serde(rename = "loop", default, skip_serializing_if = "Value::is_null")]
    items: Value,
    /// How a condition's results for the items combine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub multiple: Option<Multiple>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Multiple {
    Any,
    All,
    First,
    Last,
}

/// An operation's name, its required arguments, its optional ones, and those that are interpolated even
/// outside a loop.
pub type Signature = (&'static str, Names, Names, Names);
type Names = &'static [&'static str];

pub type Args = Map<String, Value>;

impl Operation {
    pub fn parse_list(
        field: &str,
        list: &Value,
        check: fn(&mut Self) -> Result<(), String>,
    ) -> Result<Vec<Self>, Refusal> {
        let parse = |value: &Value| {
            let parsed =
                Some(value).filter(|value| value.is_object()).and_then(|value| Self::deserialize(value).ok());
            let mut operation =
                parsed.ok_or("It takes op, args, loop, and a multiple of any, all, first or last.")?;
            if !matches!(operation.items, Value::Null | Value::Array(_) | Value::Object(_)) {
                return Err("loop must be a list or an object.".into());
            }
            if [Value::Array(Vec::new()), Value::Object(Map::new())].contains(&operation.items) {
                operation.items = Value::Null;
            }
            check(&mut operation).map(|()| operation)
        };
        let list = list.as_array().ok_or_else(|| Refusal::invalid(format!("{field} must be a list.")))?;
        let parse = |(index, value)| {
            parse(value).map_err(|why: String| Refusal::invalid(format!("{field}[{index}]: {why}")))
        };
        list.iter().enumerate().map(parse).collect()
    }

    pub fn loops(&self) -> bool {
        !self.items.is_null()
    }

    /// One `None` if it has no loop.
    pub fn items(&self) -> Vec<Option<&Value>> {
        match &self.items {
            Value::Null => vec![None],
            Value::Array(items) => items.iter().map(Some).collect(),
            single => vec![Some(single)],
        }
    }
}

/// Arguments by name, as an operation of one of these signatures takes them.
pub struct Bound {
    pub args: Args,
    interpolated: Names,
}

impl Bound {
    pub fn new(signatures: &[Signature], op: &str, args: &Value) -> Result<Self, String> {
        let Some(&(_, required, optional, interpolated)) = signatures.iter().find(|(name, ..)| *name == op)
        else {
            let names: Vec<_> = signatures.iter().map(|(name, ..)| *name).collect();
            return Err(format!("There is no op '{}'. Use one of: {}.", quoted(op), names.join(", ")));
        };
        let names = [required, optional].concat();
        let args: Args = match args {
            Value::Object(args) => args.clone(),
            Value::Array(args) => {
                names.iter().map(|name| name.to_string()).zip(args.iter().cloned()).collect()
            }
            _ => return Err("args must be a list or an object.".into()),
        };
        if required.iter().all(|name| args.contains_key(*name))
            && args.keys().all(|key| names.contains(&&**key))
        {
            return Ok(Self { args, interpolated });
        }
        Err(format!(
            "{op} needs the arguments [{}], and may have [{}].",
            required.join(", "),
            optional.join(", ")
        ))
    }

    /// The arguments for one item. An item is interpolated before it is put in, and never after, so that
    /// nothing which a machine reports is read as a template.
    pub fn filled(&self, scope: &Scope, item: Option<&Value>) -> Result<Args, String> {
        let item = item.map(|item| scope.fill(item)).transpose()?;
        let scope = Scope { item: item.as_ref(), ..*scope };
        let fill = |(name, value): (&String, &Value)| {
            let is_template = item.is_some() || self.interpolated.contains(&name.as_str());
            Ok((name.clone(), if is_template { scope.fill(value)? } else { scope.copy(value)? }))
        };
        self.args.iter().map(fill).collect()
    }
}

//! A parameter's definition, and the values that it accepts.

use serde::Serialize;
use serde_json::{Value, json};
use strum::{EnumString, IntoStaticStr, VariantNames};

use crate::constraint::Constraint;
use crate::document::{items, only_keys, string};
use crate::error::{MASK, Result, TemplateError, Under, refuse, unknown};
use crate::expr::Node;
use crate::functions::Function;
use crate::limits::{Budget, check_depth, weight};
use crate::python;
use crate::version::Version;

/// Templates write it in snake case, and `/validate` as it stands here.
#[derive(Clone, Copy, PartialEq, Serialize, EnumString, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Type {
    String,
    Number,
    Boolean,
    CommaDelimitedList,
    Json,
}

impl Type {
    pub fn parse(name: &Value) -> Result<Self> {
        let name = string(name)?;
        name.parse().map_err(|_| unknown("parameter type", name, Self::VARIANTS))
    }

    /// Null gives the type's empty value.
    pub fn coerce(self, value: Value) -> Result<Value> {
        let (coerced, expected) = match (self, value) {
            (Self::Number, Value::Null) => return Ok(0.into()),
            (Self::Boolean, Value::Null) => return Ok(false.into()),
            (Self::Number, value) => (python::number(&value).map(Value::Number), "a number"),
            (Self::Boolean, value) => (python::boolean(&value).map(Value::Bool), "true or false"),
            (Self::String, Value::Array(_) | Value::Object(_)) => (None, "a string, not a list or map"),
            (Self::String, value) => return Ok(python::text(&value).into()),
            (Self::CommaDelimitedList, Value::Array(items)) => {
                return Ok(items.iter().map(python::text).collect());
            }
            (Self::CommaDelimitedList, Value::Object(_)) => (None, "a list or comma-separated text"),
            (Self::CommaDelimitedList, value) if python::is_empty(&value) => return Ok(json!([])),
            (Self::CommaDelimitedList, value) => return Ok(python::text(&value).split(',').collect()),
            (Self::Json, Value::Null) => return Ok(json!({})),
            (Self::Json, Value::String(text)) if !text.is_empty() => {
                (serde_json::from_str(&text).ok(), "valid JSON")
            }
            (Self::Json, value) => return Ok(value),
        };
        let coerced = coerced.ok_or_else(|| TemplateError::new(format!("the value must be {expected}")))?;
        check_depth(&coerced)?;
        Ok(coerced)
    }
}

pub struct Parameter {
    definition: Value,
    value_type: Type,
    pub default: Option<Value>,
    pub hidden: bool,
    pub immutable: bool,
    pub constraints: Vec<Constraint>,
}

impl Parameter {
    pub fn parse(definition: &Value, version: Version, budget: &Budget) -> Result<Self> {
        const KEYS: [&str; 8] =
            ["type", "label", "description", "default", "hidden", "constraints", "immutable", "tags"];
        only_keys(definition, "parameter key", &KEYS)?;
        if definition["type"].is_null() {
            return refuse!("a parameter needs a `type`; use one of {}", Type::VARIANTS.join(", "));
        }
        let value_type = Type::parse(&definition["type"]).under("type")?;
        let flag = |key| Type::Boolean.coerce(definition[key].clone()).under(key).map(|flag| flag == true);
        let mut parameter = Self {
            definition: definition.clone(),
            value_type,
            default: None,
            hidden: flag("hidden")?,
            immutable: flag("immutable")?,
            constraints: Vec::new(),
        };
        for (index, constraint) in items(&definition["constraints"]).under("constraints")?.iter().enumerate()
        {
            let constraint = Constraint::parse(constraint, value_type, version, budget);
            parameter.constraints.push(constraint.under(index).under("constraints")?);
        }
        if !definition["default"].is_null() {
            parameter.default =
                Some(parameter.accept(definition["default"].clone(), budget).under("default")?);
        }
        Ok(parameter)
    }

    pub fn accept(&self, value: Value, budget: &Budget) -> Result<Value> {
        let was_text = value.is_string();
        let value = self.value_type.coerce(value)?;
        if was_text && !value.is_string() {
            budget.hold(weight(&value))?;
        }
        self.constraints.iter().try_for_each(|constraint| constraint.check(&value, self.hidden, budget))?;
        Ok(value)
    }

    /// Accepts a known value now. One that comes from a resource is checked when it is evaluated.
    pub fn bind(&self, name: &str, node: Node, budget: &Budget) -> Result<Node> {
        let is_id = |node: &Node| matches!(node, Node::Id(_));
        let has_right_type = match (self.value_type, &node) {
            (Type::String, node) => is_id(node),
            (Type::CommaDelimitedList, Node::List(items)) => items.iter().all(is_id),
            (Type::Json, Node::List(_) | Node::Map(_)) => true,
            _ => false,
        };
        match node {
            Node::Value(value) => self.accept(value, budget).map(Node::Value),
            node if has_right_type && self.constraints.iter().all(|rule| rule.lookup().is_some()) => Ok(node),
            node => {
                let constraints = budget.copy(&self.definition["constraints"])?;
                let rules = json!({"type": self.definition["type"], "constraints": constraints, "hidden": self.hidden});
                let argument = Node::list(vec![Node::text(name), Node::Value(rules), node]);
                Node::call(Function::Parameter, argument, budget)
            }
        }
    }

    /// As a stack's `parameters` show it.
    pub fn show(&self, value: &Value) -> String {
        match (self.value_type, value) {
            _ if self.hidden => MASK.to_owned(),
            (Type::CommaDelimitedList, Value::Array(items)) => {
                items.iter().map(python::text).collect::<Vec<_>>().join(",")
            }
            (Type::Json, _) => python::json(value),
            _ => python::text(value),
        }
    }

    /// As Heat's `/validate` shows it.
    pub fn describe(&self, name: &str, default: Option<&Value>, given: Option<&Value>) -> Value {
        let mut schema = json!({
            "Type": self.value_type,
            "Label": self.definition["label"].as_str().unwrap_or(name),
            "Description": python::text(&self.definition["description"]),
            "NoEcho": self.hidden.to_string(),
        });
        for (key, value) in [("Default", default.or(self.default.as_ref())), ("Value", given)] {
            if let Some(value) = value {
                schema[key] = if self.hidden { MASK.into() } else { value.clone() };
            }
        }
        if let Some(tags) = self.definition.get("tags") {
            schema["Tags"] = tags.clone();
        }
        self.constraints.iter().for_each(|constraint| constraint.describe(&mut schema));
        schema
    }
}

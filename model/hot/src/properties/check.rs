//! Checks properties against their schema, as far as they are known.
//!
//! The compiler and [`super::Properties::parse`] share this, so they cannot disagree. In the result,
//! null means unset, and what is not known yet is left out.

use serde_json::{Map, Value};

use super::rules;
use super::schema::{self, Field, Schema, Shape};
use crate::error::{MASK, Result, TemplateError, Under, refuse, unknown};
use crate::expr::Node;
use crate::{Kind, python};

pub struct Checker<'a> {
    /// Whether a message may name a key.
    pub may_quote: &'a dyn Fn(&str) -> bool,
    /// An external resource needs no properties.
    pub external: bool,
}

impl Checker<'_> {
    pub fn properties(&self, kind: Kind, properties: Node) -> Result<Value> {
        if kind == Kind::None {
            return Ok(Map::new().into());
        }
        let properties = if properties == Node::NULL { Node::Value(Map::new().into()) } else { properties };
        let has_gateway = match &properties {
            Node::Map(entries) => entries.contains_key("gateway_ip"),
            other => other.known().is_some_and(|map| map.get("gateway_ip").is_some()),
        };
        let mut checked = self.record(schema::of(kind), properties)?;
        match kind {
            Kind::Server => rules::server(&checked)?,
            Kind::Subnet => rules::subnet(&mut checked, has_gateway)?,
            Kind::RandomString => rules::random_string(&mut checked)?,
            Kind::Value => rules::value(&mut checked)?,
            _ => {}
        }
        Ok(checked)
    }

    pub fn record(&self, schema: &Schema, node: Node) -> Result<Value> {
        let Some(mut entries) = node.into_entries() else { return refuse!("this must be a map") };
        let is_unsupported = |key: &str| schema.unsupported.split_whitespace().any(|name| name == key);
        entries.retain(|key, node| !(is_unsupported(key) && is_blank(node)));
        if let Some(key) = entries.keys().find(|key| schema.field(key).is_none()) {
            if is_unsupported(key) {
                return refuse!("the property `{key}` is not supported; remove it").under(key);
            }
            let key = if (self.may_quote)(key) { key } else { MASK };
            return Err(unknown("property", key, schema.fields.iter().map(|field| field.name)).under(key));
        }
        let mut checked = Map::new();
        for field in schema.fields {
            let mut take = |name| entries.remove(name).map(|node| (name, node));
            let given = match (take(field.name), field.old_name.and_then(take)) {
                (Some((name, new)), Some((old_name, old))) if !is_blank(&new) && !is_blank(&old) => {
                    return refuse!("`{old_name}` is the old spelling of `{name}`; give only one")
                        .under(old_name);
                }
                (Some((_, new)), Some(old)) if is_blank(&new) => Some(old),
                (new, old) => new.or(old),
            };
            if let Some(value) = self.field(field, given)? {
                checked.insert(field.name.to_owned(), value);
            }
        }
        Ok(checked.into())
    }

    fn field(&self, field: &Field, given: Option<(&str, Node)>) -> Result<Option<Value>> {
        let may_be_null = given.is_some() && matches!(field.shape, Shape::Any);
        let value = match given {
            Some((name, node)) => self.shape(field.shape, node).under(name)?,
            None => Some(Value::Null),
        };
        match value {
            Some(Value::Null) if field.required && !may_be_null && !self.external => {
                refuse!("the required property `{}` is missing or empty; set it", field.name)
            }
            Some(Value::Null) => Ok(Some(field.default())),
            value => Ok(value),
        }
    }

    fn shape(&self, shape: Shape, node: Node) -> Result<Option<Value>> {
        match (shape, node) {
            (_, Node::Value(Value::Null)) => Ok(Some(Value::Null)),
            (Shape::List(_) | Shape::Record(_) | Shape::Map | Shape::TextMap, Node::Id(path))
                if !path.is_empty() =>
            {
                Err(expected(shape))
            }
            (_, node) if node.is_opaque() => Ok(None),
            (Shape::Record(schema), node) => self.record(schema, node).map(Some),
            (Shape::List(item_shape), node) if node.is_list() => self.list(*item_shape, node),
            (Shape::Map | Shape::TextMap, Node::Map(_)) | (Shape::Any, Node::Map(_) | Node::List(_)) => {
                Ok(None)
            }
            (shape, Node::Value(value)) => known(shape, value).map(Some),
            (shape, _) => Err(expected(shape)),
        }
    }

    fn list(&self, shape: Shape, node: Node) -> Result<Option<Value>> {
        let (mut items, mut complete) = (Vec::new(), true);
        for (index, item) in node.into_items().into_iter().flatten().enumerate() {
            match self.shape(shape, item).under(index)? {
                Some(Value::Null) => return Err(expected(shape).under(index)),
                Some(item) => items.push(item),
                None => complete = false,
            }
        }
        Ok(complete.then(|| items.into()))
    }
}

fn is_blank(node: &Node) -> bool {
    node.known().is_some_and(python::is_empty)
}

fn known(shape: Shape, value: Value) -> Result<Value> {
    let is_scalar = !value.is_array() && !value.is_object();
    let converted = match shape {
        Shape::Any => Some(value),
        Shape::Text => is_scalar.then(|| python::text(&value).into()),
        // "" is what `get_param` gives for a missing key, and the usual default of an optional parameter.
        _ if value == "" => Some(Value::Null),
        Shape::Name => is_scalar.then(|| python::text(&value).into()),
        Shape::Formatted(format) => value.as_str().and_then(|text| format.normalise(text)).map(Value::String),
        Shape::Choice(allowed, unsupported) => {
            if let Some(choice) = unsupported.iter().find(|choice| value == **choice) {
                return refuse!("`{choice}` is not supported; use {}", allowed.join(" or "));
            }
            allowed.iter().any(|choice| value == *choice).then_some(value)
        }
        Shape::Integer(min, max) => {
            python::integer(&value).filter(|number| (min..=max).contains(number)).map(Value::from)
        }
        Shape::Flag => python::boolean(&value).map(Value::Bool),
        Shape::Only(only) => python::boolean(&value).filter(|flag| *flag == only).map(Value::Bool),
        Shape::Empty => python::is_empty(&value).then_some(Value::Null),
        Shape::Map => value.is_object().then_some(value),
        Shape::TextMap => {
            let text = |item: &Value| item.as_str().map_or_else(|| python::json(item), str::to_owned);
            value.as_object().map(|map| map.iter().map(|(key, item)| (key.clone(), text(item))).collect())
        }
        Shape::List(_) | Shape::Record(_) => None,
    };
    converted.ok_or_else(|| expected(shape))
}

fn expected(shape: Shape) -> TemplateError {
    TemplateError::new(match shape {
        Shape::Any => "this needs a value".to_owned(),
        Shape::Text | Shape::Name => "this must be a string; if it is a function, check its name".to_owned(),
        Shape::Formatted(format) => format!("this must be {}", format.expectation()),
        Shape::Choice(allowed, _) => format!("this must be one of {}", allowed.join(", ")),
        Shape::Integer(min, i64::MAX) => format!("this must be a whole number from {min}"),
        Shape::Integer(min, max) => format!("this must be a whole number from {min} to the limit of {max}"),
        Shape::Flag => "this must be true or false".to_owned(),
        Shape::Only(only) => format!("any value but {only} is not supported; remove the property"),
        Shape::Empty => "this property is not supported unless it is empty; remove it".to_owned(),
        Shape::Map | Shape::TextMap | Shape::Record(_) => "this must be a map".to_owned(),
        Shape::List(_) => "this must be a list; write `[a, b]`, or start each item with `- `".to_owned(),
    })
}

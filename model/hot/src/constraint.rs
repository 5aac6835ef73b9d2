//! Constraints on a parameter's value.

use serde_json::{Number, Value};

use crate::LookupKind;
use crate::document::{entries, items, only_keys, string};
use crate::error::{Result, Under, refuse};
use crate::format::Format;
use crate::limits::{Budget, weight};
use crate::parameter::Type;
use crate::pattern::Pattern;
use crate::python;
use crate::version::{OCATA, Version};

pub struct Constraint {
    rule: Rule,
    description: Option<String>,
}

enum Rule {
    Length(Bounds),
    Range(Bounds),
    Modulo { step: i64, offset: i64 },
    Allowed(Vec<Value>),
    Pattern(Pattern),
    Custom(&'static str, Custom),
}

#[derive(Clone, Copy)]
enum Custom {
    Exists(LookupKind),
    Format(Format),
}

const CUSTOM: [(&str, Custom); 12] = [
    ("nova.keypair", Custom::Exists(LookupKind::Keypair)),
    ("nova.flavor", Custom::Exists(LookupKind::Flavor)),
    ("glance.image", Custom::Exists(LookupKind::Image)),
    ("neutron.network", Custom::Exists(LookupKind::Network)),
    ("neutron.subnet", Custom::Exists(LookupKind::Subnet)),
    ("neutron.port", Custom::Exists(LookupKind::Port)),
    ("ip_addr", Custom::Format(Format::Address)),
    ("net_cidr", Custom::Format(Format::Cidr)),
    ("ip_or_cidr", Custom::Format(Format::AddressOrCidr)),
    ("mac_addr", Custom::Format(Format::Mac)),
    ("dns_name", Custom::Format(Format::DnsName)),
    ("iso_8601", Custom::Format(Format::Time)),
];

impl Constraint {
    pub fn parse(written: &Value, value_type: Type, version: Version, budget: &Budget) -> Result<Self> {
        const KEYS: [&str; 7] = [
            "length",
            "range",
            "modulo",
            "allowed_values",
            "allowed_pattern",
            "custom_constraint",
            "description",
        ];
        only_keys(written, "constraint", &KEYS)?;
        let mut rules = entries(written)?.filter(|(key, _)| *key != "description");
        let (Some((name, argument)), None) = (rules.next(), rules.next()) else {
            return refuse!("each item must hold one constraint; start each with its own `- `");
        };
        let rule = Rule::parse(name, argument, value_type, version, budget).under(name)?;
        Ok(Self { rule, description: written["description"].as_str().map(|text| text.trim().to_owned()) })
    }

    pub fn lookup(&self) -> Option<LookupKind> {
        match self.rule {
            Rule::Custom(_, Custom::Exists(kind)) => Some(kind),
            _ => None,
        }
    }

    pub fn check(&self, value: &Value, hidden: bool, budget: &Budget) -> Result<()> {
        budget.spend(weight(value))?;
        let expected = match &self.rule {
            Rule::Length(bounds) if !bounds.contain(length(value) as f64) => {
                format!("have a length {bounds}")
            }
            Rule::Range(bounds) if !value.as_f64().is_some_and(|number| bounds.contain(number)) => {
                format!("be {bounds}")
            }
            Rule::Modulo { step, offset }
                if python::integer(value)
                    .is_none_or(|n| (i128::from(n) - i128::from(*offset)) % i128::from(*step) != 0) =>
            {
                format!("be {offset} more than a multiple of {step}")
            }
            Rule::Allowed(allowed) if !all_allowed(value, allowed, budget)? => match hidden {
                true => "be one of the allowed values".to_owned(),
                false => format!("be one of {}", python::json(&allowed.as_slice().into())),
            },
            Rule::Pattern(pattern) if !pattern.matches(&python::text(value), budget)? => {
                format!("match the pattern {}", pattern.written)
            }
            Rule::Custom(_, Custom::Format(format))
                if texts(value).any(|text| format.normalise(&text).is_none()) =>
            {
                format!("be {}", format.expectation())
            }
            _ => return Ok(()),
        };
        match &self.description {
            Some(description) => refuse!("the value must {expected}: {description}"),
            None => refuse!("the value must {expected}"),
        }
    }

    /// Adds this constraint to its parameter's entry in Heat's `/validate`.
    pub fn describe(&self, schema: &mut Value) {
        match &self.rule {
            Rule::Length(bounds) => bounds.describe(schema, "Length"),
            Rule::Range(bounds) => bounds.describe(schema, "Value"),
            Rule::Modulo { step, offset } => {
                (schema["Step"], schema["Offset"]) = ((*step).into(), (*offset).into())
            }
            Rule::Allowed(allowed) => schema["AllowedValues"] = allowed.as_slice().into(),
            Rule::Pattern(pattern) => schema["AllowedPattern"] = pattern.written.as_str().into(),
            Rule::Custom(name, _) => schema["CustomConstraint"] = (*name).into(),
        }
        if let Some(description) = &self.description {
            match &mut schema["ConstraintDescription"] {
                Value::String(earlier) => earlier.extend([" ", description]),
                slot => *slot = description.as_str().into(),
            }
        }
    }
}

impl Rule {
    fn parse(
        name: &str,
        argument: &Value,
        value_type: Type,
        version: Version,
        budget: &Budget,
    ) -> Result<Self> {
        match (name, value_type) {
            ("length", Type::String | Type::CommaDelimitedList | Type::Json) => {
                Bounds::parse(argument).map(Self::Length)
            }
            ("range", Type::Number) => Bounds::parse(argument).map(Self::Range),
            ("modulo", Type::Number) => {
                version.require(OCATA, "`modulo`")?;
                only_keys(argument, "key", &["step", "offset"])?;
                match (python::integer(&argument["step"]), python::integer(&argument["offset"])) {
                    (Some(step), Some(offset)) if offset.unsigned_abs() < step.unsigned_abs() => {
                        Ok(Self::Modulo { step, offset })
                    }
                    _ => refuse!("`modulo` needs a whole `step` and a smaller whole `offset`"),
                }
            }
            ("allowed_values", Type::String | Type::Number | Type::Boolean | Type::CommaDelimitedList) => {
                let item_type =
                    if value_type == Type::CommaDelimitedList { Type::String } else { value_type };
                let allowed = items(argument)?.iter().map(|item| item_type.coerce(item.clone()));
                allowed.collect::<Result<_>>().map(Self::Allowed)
            }
            ("allowed_pattern", Type::String) => Pattern::parse(string(argument)?, budget).map(Self::Pattern),
            ("custom_constraint", _) => {
                let name = string(argument)?;
                match CUSTOM.iter().find(|(known, _)| *known == name) {
                    Some(&(name, custom)) => Ok(Self::Custom(name, custom)),
                    None => refuse!(
                        "the custom constraint `{name}` is not supported; use one of {}",
                        CUSTOM.map(|(name, _)| name).join(", ")
                    ),
                }
            }
            _ => refuse!(
                "`{name}` does not apply to a parameter of type {}; remove it",
                <&str>::from(value_type)
            ),
        }
    }
}

struct Bounds {
    min: Option<Number>,
    max: Option<Number>,
}

impl Bounds {
    fn parse(argument: &Value) -> Result<Self> {
        only_keys(argument, "key", &["min", "max"])?;
        let bound = |key| match (&argument[key], python::number(&argument[key])) {
            (Value::Null, _) => Ok(None),
            (_, None) => refuse!("this must be a number").under(key),
            (_, number) => Ok(number),
        };
        match (bound("min")?, bound("max")?) {
            (None, None) => refuse!("give `min`, `max` or both"),
            (min, max) => Ok(Self { min, max }),
        }
    }

    fn contain(&self, number: f64) -> bool {
        let float = |bound: &Option<Number>| bound.as_ref().and_then(Number::as_f64);
        float(&self.min).is_none_or(|min| min <= number) && float(&self.max).is_none_or(|max| number <= max)
    }

    fn describe(&self, schema: &mut Value, measure: &str) {
        for (end, bound) in [("Min", &self.min), ("Max", &self.max)] {
            if let Some(bound) = bound {
                schema[format!("{end}{measure}")] = bound.clone().into();
            }
        }
    }
}

impl std::fmt::Display for Bounds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ends = [("from", &self.min), ("up to", &self.max)];
        let words: Vec<_> =
            ends.iter().filter_map(|(word, bound)| Some(format!("{word} {}", bound.as_ref()?))).collect();
        f.write_str(&words.join(" "))
    }
}

fn length(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.len(),
        Value::Object(map) => map.len(),
        _ => python::text(value).chars().count(),
    }
}

fn each(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn all_allowed(value: &Value, allowed: &[Value], budget: &Budget) -> Result<bool> {
    budget.spend(weight(value).saturating_mul(allowed.len()) / 8)?;
    Ok(each(value).iter().all(|item| allowed.iter().any(|other| python::equal(item, other))))
}

/// What a custom constraint applies to: the value, or each item of a list, unless it is empty.
pub fn texts(value: &Value) -> impl Iterator<Item = String> {
    each(value).iter().map(python::text).filter(|text| !text.is_empty())
}

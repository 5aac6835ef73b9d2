//! Chooses nodes by patterns, for a list and for a rollout alike.

use ironlease_types::hardware::Power;
use ironlease_types::names::{MAX_NAME_CHARS, check_length, quoted};
use ironlease_types::{Refusal, State};
use strum::IntoEnumIterator;
use wildmatch::WildMatch;

use crate::cache::Fleet;
use crate::records::{Node, as_word};

const MAX_PATTERNS: usize = 1000;
const PROPERTY: &str = "properties.";

type Read = fn(&Node) -> Vec<String>;

fn one(value: Option<impl ToString>) -> Vec<String> {
    value.map(|value| value.to_string()).into_iter().collect()
}

fn power_words(power: Power) -> [String; 2] {
    [power.to_string(), power.to_string().replace("power ", "")]
}

/// All that a field can have, if that is known.
fn choices(field: &str) -> Option<Vec<String>> {
    Some(match field {
        "provision_state" => State::iter().map(|state| state.to_string()).collect(),
        "power_state" => [Power::On, Power::Off].into_iter().flat_map(power_words).collect(),
        "maintenance" => vec![true.to_string(), false.to_string()],
        _ => return None,
    })
}

const FIELDS: [(&str, Read); 14] = [
    ("name", |node| one(node.settings.name.as_ref())),
    ("uuid", |node| one(Some(node.id))),
    ("provision_state", |node| one(Some(node.state))),
    ("power_state", |node| node.power.into_iter().flat_map(power_words).collect()),
    ("maintenance", |node| one(Some(node.in_maintenance()))),
    ("resource_class", |node| one(node.settings.resource_class.as_ref())),
    ("traits", |node| node.settings.traits.iter().cloned().collect()),
    ("driver", |node| one(Some(node.settings.driver))),
    ("conductor_group", |node| one(Some(&node.settings.conductor_group))),
    ("shard", |node| one(node.settings.shard.as_ref())),
    ("owner", |node| one(node.settings.owner.as_ref())),
    ("lessee", |node| one(node.settings.lessee.as_ref())),
    ("intake", |node| one(node.intake.as_ref().map(|intake| intake.stage))),
    ("instance_name", |node| one(node.settings.instance_name.as_ref())),
];

/// The headings of the command line's list.
const SHORT_NAMES: [(&str, &str); 4] = [
    ("state", "provision_state"),
    ("power", "power_state"),
    ("class", "resource_class"),
    ("instance", "instance_name"),
];

enum Field {
    Own(Read),
    Property(String),
}

/// A node matches if each field has a value that one of its patterns matches, without regard to case.
pub struct NodeFilter(Vec<(Field, Vec<WildMatch>)>);

impl NodeFilter {
    pub fn parse(fleet: &Fleet, filters: &[(String, Vec<String>)]) -> Result<Self, Refusal> {
        let patterns = || filters.iter().flat_map(|(_, patterns)| patterns);
        if filters.len().max(patterns().count()) > MAX_PATTERNS {
            return Err(Refusal::invalid(format!(
                "A filter has at most {MAX_PATTERNS} patterns. Use a * or a trait."
            )));
        }
        patterns().try_for_each(|pattern| check_length("A pattern", Some(pattern), MAX_NAME_CHARS))?;
        let domains = &fleet.pool.failure_domains;
        let is_named = |own: &str, name: &str| own == name || SHORT_NAMES.contains(&(name, own));
        let field = |name: &String| match FIELDS.iter().find(|(own, _)| is_named(own, name)) {
            Some(&(_, read)) => Ok(Field::Own(read)),
            None if domains.contains(name) => Ok(Field::Property(name.clone())),
            None => name.strip_prefix(PROPERTY).map(|key| Field::Property(key.into())).ok_or_else(|| {
                let known = FIELDS.iter().map(|(own, _)| *own).chain(domains.iter().map(String::as_str));
                let known = Vec::from_iter(known).join(", ");
                Refusal::invalid(format!("'{}' is no filter. Use {known} or {PROPERTY}KEY.", quoted(name)))
            }),
        };
        let test = |(name, patterns): &(String, Vec<String>)| {
            let tests = Vec::from_iter(patterns.iter().map(|it| WildMatch::new_case_insensitive(it.trim())));
            if let Some(choices) =
                FIELDS.iter().find(|(own, _)| is_named(own, name)).and_then(|(own, _)| choices(own))
                && let Some(place) = tests.iter().position(|test| !choices.iter().any(|it| test.matches(it)))
            {
                let (pattern, choices) = (quoted(&patterns[place]), choices.join(", "));
                return Err(Refusal::invalid(format!("No {name} is '{pattern}'. Use one of {choices}.")));
            }
            Ok((field(name)?, tests))
        };
        filters.iter().map(test).collect::<Result<_, _>>().map(Self)
    }

    pub fn matches(&self, node: &Node) -> bool {
        self.0.iter().all(|(field, patterns)| {
            let values = match field {
                Field::Own(read) => read(node),
                Field::Property(key) => one(node.settings.properties.to_map().get(key).map(as_word)),
            };
            values.iter().any(|value| patterns.iter().any(|pattern| pattern.matches(value.trim())))
        })
    }
}

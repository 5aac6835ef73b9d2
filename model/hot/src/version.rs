//! Template versions, and the functions that each has.

use serde::Serialize;
use serde_json::Value;

use crate::error::{Result, refuse, unknown};

/// Named after the OpenStack release that brought it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Version {
    Icehouse,
    Juno,
    Kilo,
    Liberty,
    Mitaka,
    Newton,
    Ocata,
    Pike,
    Queens,
    Rocky,
    Wallaby,
}
use Version::*;

/// In the order of the variants.
const VERSIONS: [(Version, &str, Option<&str>); 11] = [
    (Icehouse, "2013-05-23", None),
    (Juno, "2014-10-16", None),
    (Kilo, "2015-04-30", None),
    (Liberty, "2015-10-15", None),
    (Mitaka, "2016-04-08", None),
    (Newton, "2016-10-14", Some("newton")),
    (Ocata, "2017-02-24", Some("ocata")),
    (Pike, "2017-09-01", Some("pike")),
    (Queens, "2018-03-02", Some("queens")),
    (Rocky, "2018-08-31", Some("rocky")),
    (Wallaby, "2021-04-16", Some("wallaby")),
];

/// Each function's name, first and last version, and purpose.
const FUNCTIONS: &[(&str, Version, Version, &str)] = &[
    ("get_param", Icehouse, Wallaby, "A parameter's value, or a part of it."),
    ("get_resource", Icehouse, Wallaby, "A resource's id."),
    ("get_attr", Icehouse, Wallaby, "A resource's attribute, or a part of it."),
    ("get_file", Icehouse, Wallaby, "The text of a file sent with the template."),
    ("resource_facade", Icehouse, Wallaby, "The metadata or a policy of the enclosing resource."),
    ("str_replace", Icehouse, Wallaby, "A string with its placeholders filled in."),
    ("list_join", Icehouse, Wallaby, "The items of lists, joined by a delimiter."),
    ("Ref", Icehouse, Icehouse, "A resource's id or a parameter's value."),
    ("Fn::Base64", Icehouse, Icehouse, "Its argument, unchanged."),
    ("Fn::Join", Icehouse, Icehouse, "The items of a list, joined by a delimiter."),
    ("Fn::Split", Icehouse, Icehouse, "A string, cut at a delimiter."),
    ("Fn::Replace", Icehouse, Icehouse, "A string with its placeholders filled in."),
    ("Fn::Select", Icehouse, Kilo, "One item of a list or map."),
    ("repeat", Kilo, Wallaby, "A copy of a template for each item of lists."),
    ("digest", Kilo, Wallaby, "The hash of a string."),
    ("str_split", Liberty, Wallaby, "A string, cut at a delimiter."),
    ("map_merge", Mitaka, Wallaby, "Maps merged into one; later keys win."),
    ("map_replace", Newton, Wallaby, "A map with keys or values exchanged."),
    ("if", Newton, Wallaby, "One of two values, by a condition."),
    ("filter", Ocata, Wallaby, "A list without the given values."),
    ("str_replace_strict", Ocata, Wallaby, "As str_replace; every placeholder must occur."),
    ("str_replace_vstrict", Pike, Wallaby, "As str_replace_strict; no value may be empty."),
    ("list_concat", Pike, Wallaby, "Lists joined into one."),
    ("list_concat_unique", Pike, Wallaby, "Lists joined into one, without repeats."),
    ("contains", Pike, Wallaby, "Whether a list has a value."),
    ("make_url", Pike, Wallaby, "A URL built from its parts."),
];

const CONDITION_FUNCTIONS: [(&str, &str); 4] = [
    ("equals", "Whether two values are the same."),
    ("not", "The opposite of a condition."),
    ("and", "Whether all conditions hold."),
    ("or", "Whether any condition holds."),
];

impl Version {
    pub fn parse(value: &Value) -> Result<Self> {
        let name = crate::python::text(value);
        match VERSIONS.iter().find(|(_, date, alias)| *date == name || *alias == Some(&name)) {
            Some((version, ..)) => Ok(*version),
            None => Err(unknown("template version", &name, VERSIONS.map(|(_, date, _)| date))),
        }
    }

    pub fn date(self) -> &'static str {
        VERSIONS[self as usize].1
    }

    pub fn require(self, first: Version, feature: &str) -> Result<()> {
        if self < first {
            return refuse!(
                "{feature} needs a newer template; set heat_template_version to {} or later",
                first.date()
            );
        }
        Ok(())
    }

    /// The first and last version that have a function.
    pub fn span_of(function: &str) -> Option<(Version, Version)> {
        FUNCTIONS.iter().find(|(name, ..)| *name == function).map(|(_, first, last, _)| (*first, *last))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TemplateVersion {
    /// Such as `2016-10-14`.
    pub version: &'static str,
    pub aliases: Vec<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FunctionInfo {
    pub name: &'static str,
    pub description: &'static str,
    /// Heat lists these only when asked with `with_condition_func`.
    pub only_in_conditions: bool,
}

pub fn template_versions() -> Vec<TemplateVersion> {
    VERSIONS
        .map(|(_, version, alias)| TemplateVersion { version, aliases: alias.into_iter().collect() })
        .into()
}

/// Takes a date or an alias, with or without the prefix `heat_template_version.`.
pub fn functions(version: &str) -> Option<Vec<FunctionInfo>> {
    let version = Version::parse(&version.trim_start_matches("heat_template_version.").into()).ok()?;
    let general = FUNCTIONS
        .iter()
        .filter(|(_, first, last, _)| (*first..=*last).contains(&version))
        .map(|&(name, _, _, description)| FunctionInfo { name, description, only_in_conditions: false });
    let conditions = CONDITION_FUNCTIONS
        .into_iter()
        .filter(|_| version >= Newton)
        .map(|(name, description)| FunctionInfo { name, description, only_in_conditions: true });
    Some(general.chain(conditions).collect())
}

//! Template versions, and the functions that each has.

use serde_json::Value;

use crate::error::{Result, refuse, unknown};

/// Ordered by date.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub date: &'static str,
    pub alias: Option<&'static str>,
}

// Each is named after the OpenStack release that brought it.
const ICEHOUSE: Version = Version { date: "2013-05-23", alias: None };
const JUNO: Version = Version { date: "2014-10-16", alias: None };
const KILO: Version = Version { date: "2015-04-30", alias: None };
pub const LIBERTY: Version = Version { date: "2015-10-15", alias: None };
const MITAKA: Version = Version { date: "2016-04-08", alias: None };
pub const NEWTON: Version = Version { date: "2016-10-14", alias: Some("newton") };
pub const OCATA: Version = Version { date: "2017-02-24", alias: Some("ocata") };
pub const PIKE: Version = Version { date: "2017-09-01", alias: Some("pike") };
const QUEENS: Version = Version { date: "2018-03-02", alias: Some("queens") };
const ROCKY: Version = Version { date: "2018-08-31", alias: Some("rocky") };
pub const WALLABY: Version = Version { date: "2021-04-16", alias: Some("wallaby") };

pub const VERSIONS: [Version; 11] =
    [ICEHOUSE, JUNO, KILO, LIBERTY, MITAKA, NEWTON, OCATA, PIKE, QUEENS, ROCKY, WALLABY];

/// Each function's name, first and last version, and purpose.
const FUNCTIONS: &[(&str, Version, Version, &str)] = &[
    ("get_param", ICEHOUSE, WALLABY, "A parameter's value, or a part of it."),
    ("get_resource", ICEHOUSE, WALLABY, "A resource's id."),
    ("get_attr", ICEHOUSE, WALLABY, "A resource's attribute, or a part of it."),
    ("get_file", ICEHOUSE, WALLABY, "The text of a file sent with the template."),
    ("resource_facade", ICEHOUSE, WALLABY, "The metadata or a policy of the enclosing resource."),
    ("str_replace", ICEHOUSE, WALLABY, "A string with its placeholders filled in."),
    ("list_join", ICEHOUSE, WALLABY, "The items of lists, joined by a delimiter."),
    ("Ref", ICEHOUSE, ICEHOUSE, "A resource's id or a parameter's value."),
    ("Fn::Base64", ICEHOUSE, ICEHOUSE, "Its argument, unchanged."),
    ("Fn::Join", ICEHOUSE, ICEHOUSE, "The items of a list, joined by a delimiter."),
    ("Fn::Split", ICEHOUSE, ICEHOUSE, "A string, cut at a delimiter."),
    ("Fn::Replace", ICEHOUSE, ICEHOUSE, "A string with its placeholders filled in."),
    ("Fn::Select", ICEHOUSE, KILO, "One item of a list or map."),
    ("repeat", KILO, WALLABY, "A copy of a template for each item of lists."),
    ("digest", KILO, WALLABY, "The hash of a string."),
    ("str_split", LIBERTY, WALLABY, "A string, cut at a delimiter."),
    ("map_merge", MITAKA, WALLABY, "Maps merged into one; later keys win."),
    ("map_replace", NEWTON, WALLABY, "A map with keys or values exchanged."),
    ("if", NEWTON, WALLABY, "One of two values, by a condition."),
    ("filter", OCATA, WALLABY, "A list without the given values."),
    ("str_replace_strict", OCATA, WALLABY, "As str_replace; every placeholder must occur."),
    ("str_replace_vstrict", PIKE, WALLABY, "As str_replace_strict; no value may be empty."),
    ("list_concat", PIKE, WALLABY, "Lists joined into one."),
    ("list_concat_unique", PIKE, WALLABY, "Lists joined into one, without repeats."),
    ("contains", PIKE, WALLABY, "Whether a list has a value."),
    ("make_url", PIKE, WALLABY, "A URL built from its parts."),
];

const CONDITION_FUNCTIONS: [(&str, &str); 4] = [
    ("equals", "Whether two values are the same."),
    ("not", "The opposite of a condition."),
    ("and", "Whether all conditions hold."),
    ("or", "Whether any condition holds."),
];

impl Version {
    pub(crate) fn parse(value: &Value) -> Result<Self> {
        let name = crate::python::text(value);
        let found = VERSIONS.into_iter().find(|known| known.date == name || known.alias == Some(&name));
        found.ok_or_else(|| unknown("template version", &name, VERSIONS.map(|known| known.date)))
    }

    pub(crate) fn require(self, first: Version, feature: &str) -> Result<()> {
        if self < first {
            return refuse!(
                "{feature} needs a newer template; set heat_template_version to {} or later",
                first.date
            );
        }
        Ok(())
    }

    /// The first and last version that have a function.
    pub(crate) fn span_of(function: &str) -> Option<(Version, Version)> {
        FUNCTIONS.iter().find(|(name, ..)| *name == function).map(|(_, first, last, _)| (*first, *last))
    }
}

/// The name and purpose of each function of a version. Takes a date or an alias, with or without the prefix
/// `heat_template_version.`.
pub fn functions(version: &str) -> Option<Vec<(&'static str, &'static str)>> {
    let version = Version::parse(&version.trim_start_matches("heat_template_version.").into()).ok()?;
    let general = FUNCTIONS.iter().filter(|(_, first, last, _)| (*first..=*last).contains(&version));
    let conditions = CONDITION_FUNCTIONS.into_iter().filter(|_| version >= NEWTON);
    Some(general.map(|&(name, _, _, purpose)| (name, purpose)).chain(conditions).collect())
}

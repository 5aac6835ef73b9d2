//! Rules for the short texts that users choose.

use std::collections::BTreeSet;

use uuid::Uuid;

use crate::Refusal;

pub const MAX_NAME_CHARS: usize = 255;
pub const MAX_TEXT_CHARS: usize = 4096;
pub const MAX_RESOURCE_CLASS_CHARS: usize = 80;
pub const MAX_TRAITS: usize = 50;

/// A user's text as it may stand in a message: short, and on one line.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 100;
    let mut shown: String = text.chars().take(SHOWN).flat_map(char::escape_debug).collect();
    if text.chars().nth(SHOWN).is_some() {
        shown.push_str("...");
    }
    shown
}

/// Whether it is short enough for a name, and needs no escaping in a URL.
pub fn is_unreserved(text: &str) -> bool {
    text.len() <= MAX_NAME_CHARS && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._~".contains(c))
}

/// A name stands in URLs in place of a UUID, so it needs no escaping and is no UUID itself.
pub fn check_name(field: &str, name: &str) -> Result<(), Refusal> {
    let only_dots = name.chars().all(|c| c == '.');
    if is_unreserved(name) && !only_dots && Uuid::try_parse(name).is_err() {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "The {field} '{}' is invalid. Use 1 to {MAX_NAME_CHARS} letters, digits and '-._~', and no UUID.",
        quoted(name)
    )))
}

pub fn check_length(field: &str, text: Option<&str>, max_chars: usize) -> Result<(), Refusal> {
    match text.and_then(|text| text.chars().nth(max_chars)) {
        None => Ok(()),
        Some(_) => {
            Err(Refusal::invalid(format!("{field} is longer than {max_chars} characters. Shorten it.")))
        }
    }
}

pub fn check_traits(traits: &BTreeSet<String>) -> Result<(), Refusal> {
    if traits.len() > MAX_TRAITS {
        return Err(Refusal::invalid(format!("There may be at most {MAX_TRAITS} traits.")));
    }
    let is_trait = |name: &str| {
        (1..=MAX_NAME_CHARS).contains(&name.len())
            && name.split_once('_').is_some_and(|(_, rest)| !rest.is_empty())
            && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    };
    match traits.iter().find(|name| !is_trait(name)) {
        None => Ok(()),
        Some(name) => Err(Refusal::invalid(format!(
            "The trait '{}' is invalid. Use A-Z, 0-9 and '_', as in CUSTOM_GPU or HW_CPU_X86_AVX2.",
            quoted(name)
        ))),
    }
}

/// Conductor groups compare without case. The default group is the empty one.
pub fn conductor_group(name: &str) -> Result<String, Refusal> {
    if name.len() <= MAX_NAME_CHARS && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        return Ok(name.to_ascii_lowercase());
    }
    Err(Refusal::invalid(format!(
        "The conductor group '{}' is invalid. Use up to {MAX_NAME_CHARS} letters, digits and '-._'.",
        quoted(name)
    )))
}

/// Booleans as Ironic's clients write them.
pub fn parse_flag(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// Names from templates may have any characters, as they may in Neutron and Nova.
pub fn check_label(field: &str, name: &str) -> Result<(), Refusal> {
    let is_printable = !name.chars().any(char::is_control);
    if (1..=MAX_NAME_CHARS).contains(&name.chars().count())
        && is_printable
        && name.parse::<uuid::Uuid>().is_err()
    {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "The {field} '{}' is invalid. Use 1 to {MAX_NAME_CHARS} printable characters, and no UUID.",
        quoted(name)
    )))
}

/// Takes colons, hyphens, Cisco's dots or no separator, in either case.
pub fn normalize_mac(address: &str) -> Result<String, Refusal> {
    let groups: Vec<_> = address.trim().split([':', '-', '.']).collect();
    let is_grouped =
        matches!(groups.len(), 1 | 3 | 6) && groups.iter().all(|group| group.len() == 12 / groups.len());
    match hex::decode(groups.concat()) {
        Ok(bytes) if is_grouped => {
            Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"))
        }
        _ => Err(Refusal::invalid(format!(
            "'{}' is not a MAC address. Write it like 52:54:00:12:34:56.",
            quoted(address)
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mac_addresses_read_as_people_write_them() {
        for written in ["52:54:00:AB:cd:EF", "52-54-00-ab-cd-ef", "5254.00ab.cdef", " 525400ABCDEF\r"] {
            assert_eq!(normalize_mac(written).unwrap(), "52:54:00:ab:cd:ef");
        }
        for junk in ["", "52:54:00:ab:cd", "52:54:00:ab:cd:eg", "5:254:00:ab:cd:ef", "é2:54:00:ab:cd:ef"] {
            assert!(normalize_mac(junk).is_err(), "{junk}");
        }
    }
}

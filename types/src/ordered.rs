//! What a machine was ordered with. It is kept in its node's properties, beside what an inspection finds.

use serde_json::{Map, Value};

pub const SERIAL: &str = "ordered_serial";
pub const MEMORY_MB: &str = "ordered_memory_mb";
pub const CPUS: &str = "ordered_cpus";
pub const LOCAL_GB: &str = "ordered_local_gb";
pub const DISKS: &str = "ordered_disks";
pub const NICS: &str = "ordered_nics";
pub const GPUS: &str = "ordered_gpus";

/// The properties that an inspection overwrites, each with the one that keeps its order.
pub const OVERWRITTEN: [(&str, &str); 3] = [("cpus", CPUS), ("memory_mb", MEMORY_MB), ("local_gb", LOCAL_GB)];

const TIMES: [char; 3] = ['x', '×', '*'];
const MAX_DISKS: usize = 1000;

#[derive(Debug, Default, PartialEq)]
pub struct Ordered {
    pub serial: Option<String>,
    pub memory_mb: Option<u64>,
    pub cpus: Option<u64>,
    pub local_gb: Option<u64>,
    pub disks: Option<Disks>,
    pub nics: Option<u64>,
    pub gpus: Option<u64>,
}

/// The bytes of each disk, where the order says.
pub type Disks = Vec<Option<u64>>;

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}

impl Ordered {
    /// An error starts with the property's name.
    pub fn read(properties: &Map<String, Value>) -> Result<Self, String> {
        let given = |key: &str| properties.get(key).filter(|value| !value.is_null()).map(text);
        let count = |key: &str| {
            let count = given(key).map(|text| text.parse::<u32>().map(u64::from)).transpose();
            count.map_err(|_| format!("properties.{key} must be a whole number."))
        };
        let amount = |key: &str| {
            given(key)
                .map(|text| parse_amount(&text))
                .transpose()
                .map_err(|why| format!("properties.{key} {why}."))
        };
        let disks = given(DISKS).map(|text| parse_disks(&text)).transpose();
        Ok(Self {
            serial: given(SERIAL).filter(|serial| !serial.is_empty()),
            memory_mb: count(MEMORY_MB)?,
            cpus: count(CPUS)?,
            local_gb: count(LOCAL_GB)?,
            disks: disks.map_err(|why| format!("properties.{DISKS} {why}."))?,
            nics: amount(NICS)?,
            gpus: amount(GPUS)?,
        })
    }
}

/// Splits `3.84 TB` into its number and its unit, in lower case.
pub fn quantity(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_lowercase()))
}

/// The sum of a list such as `8` or `2x 25G + 1 x 100G`. What follows each count is for people.
pub fn parse_amount(text: &str) -> Result<u64, &'static str> {
    let part = |part: &str| {
        let (count, rest) = quantity(part)?;
        let is_count = count.fract() == 0.0 && count < 1000.0 && (rest.is_empty() || rest.starts_with(TIMES));
        is_count.then_some(count as u64)
    };
    text.split('+').map(part).sum::<Option<_>>().ok_or("must be a count, such as 8 or 8x H100")
}

/// A count, or sizes such as `2x960GB + 4 x 3.84 TB NVMe`.
pub fn parse_disks(text: &str) -> Result<Disks, &'static str> {
    let part = |part: &str| {
        let (number, rest) = quantity(part)?;
        let (count, (size, unit)) = match rest.strip_prefix(TIMES) {
            Some(size) => (number, quantity(size)?),
            None if rest.is_empty() && part == text => return Some((number, None)),
            None => (1.0, (number, rest)),
        };
        // A further number would be another disk's.
        let (unit, kind) = unit.split_once(' ').unwrap_or((&unit, ""));
        let unit = match unit {
            _ if kind.contains(TIMES) || kind.contains("gb") || kind.contains("tb") => return None,
            "g" | "gb" => 1e9,
            "t" | "tb" => 1e12,
            "mib" => (1_u64 << 20) as f64,
            "gib" => (1_u64 << 30) as f64,
            "tib" => (1_u64 << 40) as f64,
            _ => return None,
        };
        Some((count, Some((size * unit) as u64)))
    };
    let mut disks = Vec::new();
    for part in text.split(['+', ';']).flat_map(|part| part.split(", ")).map(part) {
        let fits = |(count, _): &(f64, _)| count.fract() == 0.0 && *count <= (MAX_DISKS - disks.len()) as f64;
        let (count, bytes) =
            part.filter(fits).ok_or("must be a count up to 1000, or sizes such as 2x960GB + 4x3.84TB")?;
        disks.extend(std::iter::repeat_n(bytes, count as usize));
    }
    Ok(disks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disks_are_read_as_people_write_them() {
        let (small, large) = (Some(960_000_000_000), Some(3_840_000_000_000));
        for (text, disks) in [
            ("3", Some(vec![None; 3])),
            ("960GB", Some(vec![small])),
            ("2x960GB + 1 × 3.84 TB NVMe", Some(vec![small, small, large])),
            ("960G, 2*3.84T", Some(vec![small, large, large])),
            ("2x960", None),
            ("2x3,84TB", None),
            ("2x960GB 4x3.84TB", None),
            ("2 + 4", None),
            ("99999999999999999999", None),
        ] {
            assert_eq!(parse_disks(text).ok(), disks, "{text}");
        }
    }
}

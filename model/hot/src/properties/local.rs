//! The attributes of the kinds that create nothing.

use ironlease_types::json::escape;
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use serde_json::{Map, Value, json};

use super::types::RandomString;
use super::{Properties, mime};
use crate::error::{Result, refuse};

impl Properties {
    /// `None` for the kinds that stand for something real. A random string differs with each call.
    pub fn local_attributes(&self, rng: &mut impl Rng) -> Result<Option<Map<String, Value>>> {
        let (name, value) = match self {
            Self::Server(_) | Self::Port(_) | Self::Net(_) | Self::Subnet(_) | Self::KeyPair(_) => {
                return Ok(None);
            }
            Self::None | Self::Container => return Ok(Some(Map::new())),
            Self::SecurityGroup(group) => ("show", json!(group)),
            Self::ServerGroup(group) => ("show", json!(group)),
            Self::RandomString(string) => ("value", generate(string, rng)?.into()),
            Self::Value(typed) => ("value", typed.value.clone()),
            Self::CloudConfig(config) => ("config", cloud_config(&config.cloud_config).into()),
            Self::SoftwareConfig(config) => ("config", config.config.as_str().into()),
            Self::MultipartMime(multipart) => ("config", mime::render(&multipart.parts)?.into()),
        };
        Ok(Some(Map::from_iter([(name.to_owned(), value)])))
    }
}

/// JSON is YAML in which no string can be mistaken for another type, once the characters that YAML
/// forbids or takes for line breaks are escaped.
fn cloud_config(config: &Map<String, Value>) -> String {
    let special =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    format!("#cloud-config\n{}\n", escape(&format!("{:#}", json!(config)), special))
}

fn generate(string: &RandomString, rng: &mut impl Rng) -> Result<String> {
    let classes = string.character_classes.iter().map(|class| (alphabet(&class.class), class.min));
    let sequences = string.character_sequences.iter().map(|set| (set.sequence.chars().collect(), set.min));
    let (mut chosen, mut all): (Vec<char>, Vec<char>) = (Vec::new(), Vec::new());
    for (set, min) in classes.chain(sequences) {
        chosen.extend((0..min).filter_map(|_| set.choose(rng)));
        all.extend(set);
    }
    all.sort_unstable();
    all.dedup();
    chosen.extend((chosen.len()..string.length).filter_map(|_| all.choose(rng)));
    if chosen.len() != string.length {
        return refuse!(
            "no string has this length and these characters; check `length` and the `min` counts"
        );
    }
    chosen.shuffle(rng);
    Ok(chosen.into_iter().collect())
}

fn alphabet(class: &str) -> Vec<char> {
    let belongs = |c: &char| match class {
        "letters" => c.is_ascii_alphabetic(),
        "lowercase" => c.is_ascii_lowercase(),
        "uppercase" => c.is_ascii_uppercase(),
        "digits" => c.is_ascii_digit(),
        "hexdigits" => matches!(c, '0'..='9' | 'A'..='F'),
        "octdigits" => c.is_digit(8),
        _ => c.is_ascii_alphanumeric(),
    };
    ('0'..='z').filter(belongs).collect()
}

//! Keeps what was made from hidden parameters out of messages.

use std::cmp::Reverse;

use ironlease_hot::{Definition, Properties};
use ironlease_types::json::scalars;
use ironlease_types::names::quoted;
use ironlease_types::{MASK, Refusal};
use serde_json::{Value, json};

use super::Attributes;
use crate::cache::Fleet;
use crate::records::Resource;

impl Resource {
    /// A message about a resource may also name what it depends on, such as its network.
    pub(super) fn without_secrets(&self, fleet: &Fleet, refusal: Refusal) -> Refusal {
        let resources = self.depends_on.iter().filter_map(|&id| fleet.get(id)).chain([self]);
        let mut secrets = Vec::new();
        for definition in resources.filter_map(Self::definition).filter(|it| !it.hidden.is_empty()) {
            secrets.extend(hidden_external_id(&definition));
            let Ok(written) = definition.properties.evaluate(&Attributes { fleet, stack: self.stack }) else {
                continue;
            };
            // Addresses are quoted in their usual spelling.
            let parsed = json!(Properties::parse(definition.kind, &written).ok());
            for properties in parsed.as_object().into_iter().flat_map(|kind| kind.values()).chain([&written])
            {
                secrets.extend(definition.hidden.iter().flat_map(|name| texts(&properties[name])));
            }
        }
        masked(refusal, secrets)
    }
}

pub(super) fn hidden_external_id(definition: &Definition) -> Option<String> {
    definition.external_id.clone().filter(|_| definition.hidden.contains("external_id"))
}

/// Those that could be a secret: no null or flag.
fn texts(value: &Value) -> impl Iterator<Item = String> {
    let text =
        |scalar: &Value| scalar.as_str().map(str::to_owned).or(scalar.as_number().map(ToString::to_string));
    scalars(value).into_iter().filter_map(text)
}

pub(super) fn masked(mut refusal: Refusal, secrets: impl IntoIterator<Item = String>) -> Refusal {
    let spellings = |secret: String| [quoted(&secret), quoted(secret.trim()), secret];
    let mut secrets: Vec<_> = secrets.into_iter().flat_map(spellings).collect();
    secrets.retain(|secret| !secret.trim().is_empty());
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    for message in refusal.hint.iter_mut().map(|hint| &mut hint.message).chain([&mut refusal.message]) {
        secrets.iter().for_each(|secret| *message = mask_word(message, secret));
    }
    refusal
}

/// Masking it inside other words would spell a short secret out.
fn mask_word(text: &str, word: &str) -> String {
    let (mut masked, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        if !text[..start].ends_with(char::is_alphanumeric) && !text[end..].starts_with(char::is_alphanumeric)
        {
            masked.extend([&text[done..start], MASK]);
            done = end;
        }
    }
    masked + &text[done..]
}

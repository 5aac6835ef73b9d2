//! `allowed_pattern`, matched in linear time.

use regex::{Regex, RegexBuilder};

use crate::error::{Result, refuse};
use crate::limits::{Budget, REGEX_BYTES};

pub struct Pattern {
    pub written: String,
    regex: Regex,
    cost_per_byte: usize,
}

impl Pattern {
    pub fn parse(written: &str, budget: &Budget) -> Result<Self> {
        let anchored = format!(r"\A(?:{})\z", from_python(written));
        // Matching costs the program's size times the text's. The engine does not tell that size, so
        // the smallest limit that fits stands in for it.
        for size in [REGEX_BYTES / 64, REGEX_BYTES / 8, REGEX_BYTES] {
            budget.spend(size + anchored.len() * 256)?;
            match RegexBuilder::new(&anchored).size_limit(size).dfa_size_limit(size).nest_limit(32).build() {
                Ok(regex) => {
                    return Ok(Self { written: written.to_owned(), regex, cost_per_byte: size / 64 });
                }
                Err(regex::Error::CompiledTooBig(_)) => {}
                Err(error) => {
                    let report = error.to_string();
                    let cause = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
                    return refuse!(
                        "the pattern cannot be used ({cause}); rewrite it, or split it into several"
                    );
                }
            }
        }
        refuse!(
            "the pattern compiles beyond the limit of {} KiB; use `length` for long repeats",
            REGEX_BYTES >> 10
        )
    }

    pub fn matches(&self, text: &str, budget: &Budget) -> Result<bool> {
        budget.spend(text.len().saturating_mul(self.cost_per_byte))?;
        Ok(self.regex.is_match(text))
    }
}

/// Respells Python's escapes. `\w` and `\d` become ASCII classes, as the Unicode ones are huge.
fn from_python(pattern: &str) -> String {
    let mut respelled = String::new();
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        match (c == '\\').then(|| chars.next()).flatten() {
            None => respelled.push(c),
            Some('w') => respelled.push_str("[[:word:]]"),
            Some('W') => respelled.push_str("[[:^word:]]"),
            Some('d') => respelled.push_str("[0-9]"),
            Some('D') => respelled.push_str("[^0-9]"),
            Some('Z') => respelled.push_str(r"\z"),
            Some(literal @ ('<' | '>')) => respelled.push(literal),
            Some(other) => respelled.extend([c, other]),
        }
    }
    respelled
}

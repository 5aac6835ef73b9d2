//! The last words of a failed machine, read before it is powered off.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::secret::{MASK, mask_url, spells_out_secret};

/// The shortest of the tokens and keys that a conductor puts into a kernel line or a URL.
const TOKEN_CHARS: usize = 32;
/// A line of a key in PEM has 64 or more.
const KEY_LINE_CHARS: usize = 60;
/// What follows one of these on its line may be a secret.
const SECRET_WORDS: [&str; 3] = ["password ", "bearer ", "--token"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Logs {
    pub agent: Option<String>,
    /// The BMC's event log.
    pub bmc: Option<String>,
    /// What the machine wrote to its serial console. Only an admin who reads a ticket is shown it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub console: Option<String>,
}

impl Logs {
    /// Of each log.
    pub const TICKET_BYTES: usize = 16 << 10;
    /// Hints are many, and each is an event in the store.
    pub const HINT_BYTES: usize = 2 << 10;

    /// The [`end`](Self::end) of each.
    pub fn cut_to(&self, bytes: usize) -> Box<Self> {
        let end = |log: &Option<String>| log.as_deref().map(|log| Self::end(log, bytes));
        Box::new(Self { agent: end(&self.agent), bmc: end(&self.bmc), console: end(&self.console) })
    }

    /// For an event or a hint, which others than admins read, such as the node's next tenant.
    pub fn without_console(&self) -> Option<Box<Self>> {
        Some(Box::new(Self { console: None, ..self.clone() })).filter(|rest| **rest != Self::default())
    }

    /// The end of a log, which is where the failure is, with no character that steers a terminal.
    pub fn end(log: &str, bytes: usize) -> String {
        let start = log.ceil_char_boundary(log.len().saturating_sub(bytes));
        log[start..].replace(|c: char| c.is_control() && c != '\n', " ")
    }

    /// Hides what looks like a secret in a console's output. A kernel prints its parameters there, with the agent's
    /// token, and a tenant's system prints what it likes.
    pub fn masked(output: &str) -> String {
        let mut is_in_key = false;
        let line = |line: &str| {
            let url = |word: &str| if word.contains("://") { mask_url(word) } else { word.to_owned() };
            let is_base64 = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c));
            let last_word = line.trim_end().rsplit(' ').next().filter(|word| is_base64(word));
            // The short line at a key's end is known only by the line before it.
            let follows_key =
                std::mem::replace(&mut is_in_key, last_word.is_some_and(|it| it.len() >= KEY_LINE_CHARS));
            let is_of_key = is_in_key || (follows_key && last_word.is_some());
            let line = without_tokens(&Vec::from_iter(line.split(' ').map(url)).join(" "));
            let names_secret = SECRET_WORDS.iter().any(|word| line.to_ascii_lowercase().contains(word));
            if is_of_key || names_secret || spells_out_secret(&line) { MASK.to_owned() } else { line }
        };
        Vec::from_iter(output.split('\n').map(line)).join("\n")
    }
}

fn without_tokens(line: &str) -> String {
    let is_break = |c: char| !c.is_ascii_hexdigit();
    let piece = |piece: &str| match piece.trim_end_matches(is_break).len() {
        digits @ TOKEN_CHARS.. => format!("{MASK}{}", &piece[digits..]),
        _ => piece.to_owned(),
    };
    line.split_inclusive(is_break).map(piece).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_consoles_secrets_are_masked_and_a_panic_is_not() {
        let (token, key) = ("0f".repeat(20), "a1".repeat(16));
        let panic = "Kernel panic - not syncing: VFS\nRSP: 0018:ffffb4a2c0013e50 EFLAGS: 00000046\n";
        for (output, shown) in [
            (panic.to_owned(), panic),
            (
                format!("Command line: ipa-agent-token={token} ipa-api-url=http://c/boot/agents/{key} quiet"),
                "Command line: ipa-agent-token=****** ipa-api-url=http://c/boot/agents/****** quiet",
            ),
            ("get https://me:hunter2@images/a?sig=x é".into(), "get https://me:******@images/a?sig=****** é"),
            (
                format!("[1.0] key: {}\n[1.1] key: Zz==\nnext line", "Zz/+".repeat(16)),
                "******\n******\nnext line",
            ),
            ("Password for root is hunter2\nAuthorization: Bearer eyJ".into(), "******\n******"),
            ("one\nroot password: hunter2\ntwo".into(), "one\n******\ntwo"),
            (format!("-----BEGIN PRIVATE KEY-----\n{}", "Zz/+".repeat(16)), "******\n******"),
        ] {
            assert_eq!(Logs::masked(&output), shown);
        }
    }
}

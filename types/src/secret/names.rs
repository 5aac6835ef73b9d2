//! Tells by a key's name, or by a text's form, whether a value is a secret.

use serde_json::Value;

use crate::MASK;

/// A name that contains one of these is a secret's. The first three also stand for slips of `password`.
#[rustfmt::skip]
const SECRET_PARTS: &[&str] = &[
    "passw", "pasw", "pswd", "pwd", "passphrase", "pass_phrase", "passcode", "admin_pass", "secret", "token",
    "community", "credential", "authorization",
];
/// Too short to be sought inside other words.
const SECRET_WORDS: &[&str] = &["pass", "pw", "psw", "pword", "psk", "cred", "creds"];
/// Whose secret a name such as `ipmipass` or `rootpw` is.
const OWNERS: &[&str] = &["bmc", "ipmi", "redfish", "idrac", "drac", "ilo", "snmp", "root", "admin", "user"];
/// What makes a `key` a secret one, beside an owner.
const KEY_KINDS: &[&str] =
    &["auth", "priv", "private", "kg", "api", "access", "encryption", "session", "tls"];
/// These may or may not hold a secret, so they are masked where that is possible and allowed elsewhere.
const DOUBTFUL_PARTS: &[&str] = &["configdrive", "user_data", "image_url", "cookie", "ssh_key", "client_key"];
const DOUBTFUL_LAST_WORDS: &[&str] = &["auth", "login", "pin"];

/// In lower case, with `_` between its words, also those of `bmcPass`.
fn snake_case(name: &str) -> String {
    let mut snake = String::with_capacity(name.len());
    let mut follows_lower_case = false;
    for c in name.chars() {
        if follows_lower_case && c.is_ascii_uppercase() {
            snake.push('_');
        }
        snake.push(if c.is_ascii_alphabetic() { c.to_ascii_lowercase() } else { '_' });
        follows_lower_case = c.is_ascii_lowercase();
    }
    snake
}

/// Whether a key, a column or a query parameter of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    let (snake, lower_case) = (snake_case(name), name.to_ascii_lowercase());
    let is_secret_word = |word: &str| SECRET_WORDS.contains(&word);
    let is_owned =
        |word: &str| OWNERS.iter().filter_map(|owner| word.strip_prefix(owner)).any(is_secret_word);
    let is_secret_key = |(at, _)| {
        let before: &str = &snake[..at];
        KEY_KINDS.iter().chain(OWNERS).any(|kind| before.trim_end_matches('_').ends_with(kind))
    };
    SECRET_PARTS.iter().any(|part| snake.contains(part) || (snake != lower_case && lower_case.contains(part)))
        || snake.match_indices("key").any(is_secret_key)
        || !snake.contains("pass_thr") && snake.split('_').any(|word| is_secret_word(word) || is_owned(word))
}

/// Whether a value under this name is masked.
pub fn may_be_secret_name(name: &str) -> bool {
    let snake = snake_case(name);
    is_secret_name(name)
        || DOUBTFUL_PARTS.iter().any(|part| snake.contains(part))
        || snake.rsplit('_').next().is_some_and(|word| DOUBTFUL_LAST_WORDS.contains(&word))
}

/// Whether a text has a private key in it, or a secret beside its name, as in `rootpw=x` or `Password: x`.
pub fn spells_out_secret(text: &str) -> bool {
    // Before a colon, words such as `pass` and `token` mostly mean something else.
    let is_password =
        |name: &str| ["passw", "pw"].iter().any(|part| name.to_ascii_lowercase().contains(part));
    let is_assignment = |(at, sign): (usize, &str)| {
        let before = text[..at].trim_end_matches([' ', '"', '\'']);
        let name = before.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).next();
        let (name, value) = (name.unwrap_or_default(), text[at + 1..].trim_start_matches([' ', '"', '\'']));
        let is_prose = sign == ":" && !name.contains('_') && !is_password(name);
        !is_prose && !value.is_empty() && !value.starts_with(MASK) && is_secret_name(name)
    };
    text.contains("PRIVATE KEY-----") || text.match_indices(['=', ':']).any(is_assignment)
}

/// The keys that lead to a secret in a value, each after a dot. `None` if it has none that can be told.
pub fn find_secret(value: &Value) -> Option<String> {
    let has_login =
        |word: &str| word.contains("://") && url::Url::parse(word).is_ok_and(|url| is_signed(&url));
    match value {
        Value::String(text) => {
            (spells_out_secret(text) || text.split_whitespace().any(has_login)).then(String::new)
        }
        Value::Array(items) => items.iter().find_map(find_secret),
        Value::Object(map) => map.iter().find_map(|(key, item)| {
            let is_blank = item.is_null() || item.is_boolean() || item == "" || item == MASK;
            let below = if is_secret_name(key) && !is_blank { String::new() } else { find_secret(item)? };
            Some(format!(".{key}{below}"))
        }),
        _ => None,
    }
}

fn is_signed(url: &url::Url) -> bool {
    let is_signature = |name: &str| matches!(snake_case(name).rsplit('_').next(), Some("sig" | "signature"));
    url.password().is_some_and(|password| password != MASK)
        || url.query_pairs().any(|(name, value)| is_signature(&name) && value != MASK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_names_that_resemble_them() {
        let secrets = "ipmi_pass IPMI-PW bmcPass ipmipass rootpw redfish_pwd ipmi_pasword PassWord pass2 \
                       api_key apiKey ipmi_hex_kg_key ipmi_key snmp_community bmc_creds";
        for name in secrets.split(' ') {
            assert!(is_secret_name(name), "{name}");
        }
        let others = "ipmi_username redfish_auth_type bypass pci_passthrough pass_through compass key key_name \
                      public_key keyboard power ipmi_priv_level";
        for name in others.split(' ') {
            assert!(!may_be_secret_name(name), "{name}");
        }
    }
}

//! Secrets in records: how they are stored, and how they are kept out of sight.

mod names;

pub use self::names::*;

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config_drive::{has_compact, without_packed};
use crate::names::quoted;
use crate::{Id, Object, Refusal};

pub const MASK: &str = "******";
/// Raise it when more is masked than before, so that what is stored is masked again as it is read.
const MASKING_RULES: u8 = 2;

/// Text that is stored in an envelope and never printed.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Envelope", try_from = "Envelope")]
pub struct Sealed(Arc<str>);

#[derive(Serialize, Deserialize)]
struct Envelope {
    key_id: String,
    data: String,
}

/// The key id of an envelope whose data is encoded and not encrypted.
pub const NO_KEY: &str = "none";

/// Sent in `driver_info` beside a new address, it lets the stored login go there. It is not stored.
const KEEP_PASSWORD: &str = "keep_password";

/// Whether a stored value has an envelope in it. The store encrypts such a value as a whole.
pub fn holds_secret(value: &[u8]) -> bool {
    str::from_utf8(value).is_ok_and(|text| text.contains(r#""key_id":"none""#))
}

impl Sealed {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// As JSON.
    pub fn of(value: &impl Serialize) -> Self {
        Self::new(&serde_json::to_string(value).unwrap_or_default())
    }

    pub fn open<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.0).ok()
    }

    /// Another secret, which says nothing about this one.
    pub fn derive(&self, purpose: &[u8]) -> Self {
        Self::new(&Id::<()>::derived(&[purpose, self.0.as_bytes()]).uuid().simple().to_string())
    }

    /// Digests are compared, so that the time taken tells nothing about the secret.
    pub fn matches(&self, guess: &str) -> bool {
        Id::<()>::derived(&[self.0.as_bytes()]) == Id::derived(&[guess.as_bytes()])
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Sealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl From<Sealed> for Envelope {
    fn from(sealed: Sealed) -> Self {
        Self { key_id: NO_KEY.into(), data: STANDARD.encode(sealed.expose()) }
    }
}

impl TryFrom<Envelope> for Sealed {
    type Error = String;

    fn try_from(envelope: Envelope) -> Result<Self, String> {
        if envelope.key_id != NO_KEY {
            return Err(format!("a secret needs the key {:?}, which this conductor lacks", envelope.key_id));
        }
        let text = STANDARD.decode(envelope.data).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        text.map(|text| Self(text.into())).ok_or_else(|| "a secret's envelope is damaged".into())
    }
}

/// A JSON object with secrets in it, such as `driver_info`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredGuarded")]
pub struct Guarded {
    shown: Object,
    /// The whole object, if that differs from what is shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sealed: Option<Sealed>,
    /// The version of the rules that masked it, unless it is empty.
    #[serde(skip_serializing_if = "crate::is_default")]
    rules: u8,
}

#[derive(Deserialize)]
struct StoredGuarded {
    shown: Object,
    sealed: Option<Sealed>,
    #[serde(default)]
    rules: u8,
}

/// Hides the secrets that the release which stored them did not know for such.
impl From<StoredGuarded> for Guarded {
    fn from(StoredGuarded { shown, sealed, rules }: StoredGuarded) -> Self {
        let stored = Self { shown, sealed, rules };
        if rules >= MASKING_RULES || stored == Self::default() {
            return stored;
        }
        Self::new("", stored.expose()).unwrap_or(stored)
    }
}

impl Guarded {
    pub fn new(field: &str, mut map: Map<String, Value>) -> Result<Self, Refusal> {
        let whole = match without_packed(&map) {
            Some(rest) => {
                Object::new(field, &rest).map(|_| serde_json::to_string(&map).unwrap_or_default())?
            }
            None => Object::new(field, &map)?.text().to_owned(),
        };
        map.iter_mut().for_each(|(key, value)| mask(key, value));
        let shown = Object::new(field, &map)?;
        let rules = if map.is_empty() { 0 } else { MASKING_RULES };
        Ok(Self { sealed: (shown.text() != whole).then(|| Sealed::new(&whole)), shown, rules })
    }

    /// Takes an edited copy of what is shown. A mask that comes back keeps the secret that it hid.
    pub fn edited(&self, field: &str, mut map: Map<String, Value>) -> Result<Self, Refusal> {
        if field == "driver_info" && !map.remove(KEEP_PASSWORD).is_some_and(|answer| is_yes(&answer)) {
            self.require_no_login_to_move(&map)?;
        }
        if self.sealed.is_none() {
            return Self::new(field, map);
        }
        let mut edited = Value::Object(map);
        unmask(&mut edited, &self.shown.to_map().into(), &self.expose().into());
        Self::new(field, edited.as_object().cloned().unwrap_or_default())
    }

    /// Whoever may edit an address must not thereby learn a password, and nor must the host that a
    /// typing error names.
    fn require_no_login_to_move(&self, edited: &Map<String, Value>) -> Result<(), Refusal> {
        let shown = self.shown.to_map();
        let is_kept = |key: &&String| {
            may_be_secret_name(key) && edited[*key] == MASK && shown.get(*key).is_some_and(|old| old == MASK)
        };
        for secret in edited.keys().filter(is_kept) {
            let driver = secret.split('_').next().unwrap_or_default();
            let new = destination(edited, driver);
            if new.is_some() && new != destination(&shown, driver) {
                let (driver, secret) = (quoted(driver), quoted(secret));
                return Err(Refusal::invalid(format!(
                    "This changes where the BMC is ({driver}_address), and the stored {secret} is not sent to \
                     another place unasked. Set {secret} in the same request, or add {KEEP_PASSWORD}=true to \
                     driver_info if it is the same."
                )));
            }
        }
        Ok(())
    }

    pub fn has_compact_config_drive(&self) -> bool {
        self.sealed.as_ref().is_some_and(|all| has_compact(all.expose()))
    }

    pub fn shown(&self) -> &Object {
        &self.shown
    }

    pub fn expose(&self) -> Map<String, Value> {
        match &self.sealed {
            Some(sealed) => serde_json::from_str(sealed.expose()).unwrap_or_default(),
            None => self.shown.to_map(),
        }
    }
}

fn is_yes(answer: &Value) -> bool {
    *answer == true || answer.as_str().is_some_and(|text| text.eq_ignore_ascii_case("true"))
}

/// The scheme, host and port that a driver connects to.
fn destination(info: &Map<String, Value>, driver: &str) -> Option<(String, Option<String>)> {
    let text = |what: &str| {
        let value = info.get(&format!("{driver}_{what}")).filter(|value| !value.is_null())?;
        Some(value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned()))
    };
    let address = text("address").filter(|address| !address.is_empty())?;
    let url = if address.contains("://") { address.clone() } else { format!("https://{address}") };
    let origin = url::Url::parse(&url).ok().map(|url| url.origin()).filter(url::Origin::is_tuple);
    Some((origin.map_or(address, |origin| origin.ascii_serialization()), text("port")))
}

fn mask(key: &str, value: &mut Value) {
    match value {
        Value::Null | Value::Bool(_) => {}
        _ if may_be_secret_name(key) => *value = MASK.into(),
        Value::String(text) => {
            if text.contains("://") || key.ends_with("address") {
                *text = mask_url(text);
            }
            if spells_out_secret(text) {
                *text = MASK.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| mask(key, item)),
        Value::Object(map) => {
            // A BIOS setting has its name beside its value.
            let name = map
                .get("name")
                .and_then(Value::as_str)
                .filter(|name| may_be_secret_name(name))
                .map(str::to_owned);
            for (key, item) in map {
                mask(name.as_deref().filter(|_| key == "value").unwrap_or(key), item);
            }
        }
        Value::Number(_) => {}
    }
}

fn unmask(edited: &mut Value, shown: &Value, whole: &Value) {
    if edited == shown {
        *edited = whole.clone();
    } else if let Value::Object(map) = edited {
        for (key, item) in map.iter_mut().filter(|(key, _)| shown.get(key).is_some()) {
            unmask(item, &shown[key], &whole[key]);
        }
    } else if let Value::Array(items) = edited {
        for (item, place) in items.iter_mut().filter_map(|item| {
            let place = shown.as_array()?.iter().position(|old| old == item)?;
            Some((item, place))
        }) {
            *item = whole[place].clone();
        }
    }
}

/// Hides a URL's password and signature. It works on the text, because a URL that does not parse
/// still holds them.
pub fn mask_url(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let parses = !scheme.is_empty() && url::Url::parse(url).is_ok();
    let authority_end = rest.find(['/', '?', '#']).filter(|_| parses).unwrap_or(rest.len());
    let (login, rest) = match rest[..authority_end].rfind('@') {
        Some(at) => match rest[..at].split_once(':') {
            Some((user, _)) => (format!("{user}:{MASK}"), &rest[at..]),
            None => (MASK.to_owned(), &rest[at..]),
        },
        None => (String::new(), rest),
    };
    let Some((path, query)) = rest.split_once('?') else { return format!("{scheme}{login}{rest}") };
    let signs = |name: &str| ["sig", "key"].iter().any(|word| name.to_ascii_lowercase().contains(word));
    let pairs = query.split('&').map(|pair| match pair.split_once('=') {
        Some((name, _)) if may_be_secret_name(name) || signs(name) => format!("{name}={MASK}"),
        _ => pair.to_owned(),
    });
    format!("{scheme}{login}{path}?{}", pairs.collect::<Vec<_>>().join("&"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn map(value: Value) -> Map<String, Value> {
        value.as_object().unwrap().clone()
    }

    #[test]
    fn no_secret_is_shown_printed_or_stored_as_plain_text() {
        let info = map(json!({
            "redfish_username": "admin",
            "Redfish_Password": "hunter2",
            "pin_token": 2_222_222,
            "nested": [{"snmp_auth_key": "hunter2"}],
            "redfish_address": "admin:hun/ter2@hunter2@bmc.example",
            "boot_iso": "https://me:hunter2@images.example/a@1.iso?v=1&X-Amz-Signature=hunter2",
        }));
        let guarded = Guarded::new("driver_info", info.clone()).unwrap();
        let stored = serde_json::to_string(&guarded).unwrap();
        for text in [guarded.shown().text(), &format!("{guarded:?}"), &stored] {
            assert!(!text.contains("ter2") && !text.contains("2222222"), "{text}");
        }
        assert_eq!(
            guarded.shown().to_map()["boot_iso"],
            "https://me:******@images.example/a@1.iso?v=1&X-Amz-Signature=******"
        );
        assert_eq!(serde_json::from_str::<Guarded>(&stored).unwrap().expose(), info);
    }

    #[test]
    fn a_secret_that_was_stored_in_the_open_is_hidden_once_it_is_read() {
        let info = json!({"ipmi_address": "bmc-1", "ipmi_pass": "hunter2"});
        let guarded: Guarded = serde_json::from_str(&json!({"shown": info}).to_string()).unwrap();
        assert!(!serde_json::to_string(&guarded).unwrap().contains("hunter2"));
        assert_eq!(guarded.expose(), map(info));
    }

    #[test]
    fn a_stored_password_follows_a_new_address_only_if_asked() {
        let old =
            json!({"redfish_address": "https://bmc-1", "redfish_password": "hunter2", "ipmi_password": "x"});
        let old = Guarded::new("driver_info", map(old)).unwrap();
        assert!(holds_secret(&serde_json::to_vec(&old).unwrap()));
        for (changes, password) in [
            (json!({"redfish_address": "https://bmc-2"}), None),
            (json!({"redfish_address": "http://bmc-1"}), None),
            (json!({"redfish_address": "https://bmc-1:8443"}), None),
            (json!({"redfish_address": "https://bmc-1@bmc-2"}), None),
            (json!({"redfish_address": "bmc-2", "keep_password": false}), None),
            (json!({"ipmi_address": "bmc-2"}), None),
            (json!({"redfish_address": "BMC-1:443/redfish/v1"}), Some("hunter2")),
            (json!({"redfish_address": ""}), Some("hunter2")),
            (json!({"redfish_address": "bmc-2", "keep_password": "True"}), Some("hunter2")),
            (json!({"redfish_address": "bmc-2", "redfish_password": "new"}), Some("new")),
        ] {
            let mut sent = old.shown().to_map();
            sent.extend(map(changes.clone()));
            let info = old.edited("driver_info", sent).ok().map(|new| new.expose());
            assert_eq!(
                info.as_ref().and_then(|info| info["redfish_password"].as_str()),
                password,
                "{changes}"
            );
            assert!(info.is_none_or(|info| !info.contains_key(KEEP_PASSWORD)));
        }
    }

    #[test]
    fn a_mask_that_is_sent_back_keeps_its_secret() {
        let old = json!({"password": "hunter2", "user": "a", "more": [{"token": "t"}]});
        let old = Guarded::new("driver_info", map(old)).unwrap();
        let sent = json!({"password": MASK, "user": "b", "more": [1, {"token": MASK}]});
        assert_eq!(
            old.edited("driver_info", map(sent)).unwrap().expose(),
            map(json!({"password": "hunter2", "user": "b", "more": [1, {"token": "t"}]}))
        );
    }
}

//! The keys, and the form of a value that one of them has encrypted.

use std::str::FromStr;

use bytes::Bytes;
use ironlease_types::secret::{NO_KEY, holds_secret};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};

use crate::store::StoreError;

/// Then come the key's id, the nonce, and the ciphertext with its tag. No JSON starts like this. It
/// is binary because a template in base64 would no longer fit a transaction.
const MAGIC: &[u8] = b"\0sealed1";
const ID_CHARS: usize = 8;
const KEY_BYTES: usize = 32;
const MAX_KEYS: usize = 32;

/// The default has no key, and encrypts nothing.
#[derive(Default)]
pub struct Keyring {
    keys: Vec<(String, LessSafeKey)>,
    /// With the first key.
    encrypts: bool,
}

/// Derived from the key, so that no id can come to stand for two keys.
fn id_of(key: &[u8]) -> String {
    hex::encode(&digest(&SHA256, &[b"ironlease key id", key].concat()).as_ref()[..ID_CHARS / 2])
}

/// The id of the key that a stored value needs: `none` for a secret that is not encrypted.
pub fn key_id(name: &str, value: &[u8]) -> Option<String> {
    match value.strip_prefix(MAGIC) {
        Some(rest) => Some(rest.get(..ID_CHARS)?.escape_ascii().to_string()),
        None => needs_key(name, value).then(|| NO_KEY.to_owned()),
    }
}

/// An event holds no secret whatever its text says, and rewriting one would move it in the log.
fn needs_key(name: &str, value: &[u8]) -> bool {
    !name.starts_with(ironlease_model::Event::PREFIX) && holds_secret(value)
}

impl Keyring {
    /// A line for a key file.
    pub fn new_line() -> String {
        let key: [u8; KEY_BYTES] = rand::random();
        format!("{} # id {}", hex::encode(key), id_of(&key))
    }

    /// The id of the key that new values get.
    pub fn current(&self) -> &str {
        self.keys.first().filter(|_| self.encrypts).map_or(NO_KEY, |(id, _)| id)
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(|(id, _)| id.as_str())
    }

    /// The value is bound to its `name`, so that it cannot be passed off as another record's.
    pub(crate) fn encrypt(&self, name: &str, value: Bytes) -> Result<Bytes, StoreError> {
        let Some((id, key)) = self.keys.first().filter(|_| self.encrypts && needs_key(name, &value)) else {
            return Ok(value);
        };
        let (nonce, mut text): ([u8; NONCE_LEN], _) = (rand::random(), value.to_vec());
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(name), &mut text)
            .map_err(|_| StoreError::Rejected("the value is too large to encrypt".into()))?;
        Ok([MAGIC, id.as_bytes(), &nonce, &text].concat().into())
    }

    /// A value that was tampered with comes back as it is, and its reader finds it damaged.
    pub fn decrypt(&self, name: &str, value: Bytes) -> Result<Bytes, StoreError> {
        let parts = value.strip_prefix(MAGIC).and_then(|rest| {
            let (id, rest) = rest.split_at_checked(ID_CHARS)?;
            Some((id, rest.split_first_chunk::<NONCE_LEN>()?))
        });
        let Some((id, (nonce, text))) = parts else { return Ok(value) };
        let (_, key) = self.keys.iter().find(|(known, _)| known.as_bytes() == id).ok_or_else(|| {
            StoreError::Rejected(format!(
                "secrets are encrypted with the key {}, which is not here; add it to the file that \
                 --encryption-key-file names",
                id.escape_ascii()
            ))
        })?;
        let mut text = text.to_vec();
        let opened = key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), &mut text);
        Ok(opened.map_or_else(|_| value.clone(), |plain| Bytes::copy_from_slice(plain)))
    }
}

/// One key a line. The first encrypts, unless it is the word `none`; the others only decrypt.
impl FromStr for Keyring {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim()).zip(1..);
        let mut lines = lines.filter(|(line, _)| !line.is_empty()).peekable();
        if !(1..=MAX_KEYS).contains(&lines.clone().count()) {
            return Err(format!("it must have 1 to {MAX_KEYS} keys; `ironlease key new` makes one"));
        }
        let encrypts = lines.next_if(|(line, _)| *line == NO_KEY).is_none();
        let keys = lines.map(|(line, number)| {
            let key = hex::decode(line).ok().and_then(|bytes| {
                Some((id_of(&bytes), LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &bytes).ok()?)))
            });
            key.ok_or_else(|| format!("line {number} is not 64 hex digits; `ironlease key new` makes a key"))
        });
        Ok(Self { keys: keys.collect::<Result<_, _>>()?, encrypts })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: Bytes = Bytes::from_static(br#"{"key_id":"none","data":"aHVudGVyMg=="}"#);

    #[test]
    fn a_value_opens_only_whole_under_its_own_name_and_key() {
        let (old, new) = (Keyring::new_line(), Keyring::new_line());
        let ring = |text: &str| text.parse::<Keyring>().unwrap();
        let sealed = ring(&old).encrypt("live/a", SECRET).unwrap();
        assert!(!String::from_utf8_lossy(&sealed).contains("aHVud"));
        assert_eq!(key_id("live/a", &sealed).as_deref(), Some(ring(&old).current()));
        for text in [format!("{new}\n{old}"), format!("none\r\n\n{old}")] {
            assert_eq!(ring(&text).decrypt("live/a", sealed.clone()), Ok(SECRET));
        }
        assert_eq!(ring(&format!("none\n{old}")).encrypt("live/a", SECRET), Ok(SECRET));
        assert_eq!(ring(&old).decrypt("live/b", sealed.clone()), Ok(sealed.clone()));
        for length in 0..sealed.len() {
            assert_eq!(ring(&old).decrypt("live/a", sealed.slice(..length)), Ok(sealed.slice(..length)));
        }
        let missing = ring(&new).decrypt("live/a", sealed).unwrap_err().to_string();
        assert!(missing.contains(ring(&old).current()), "{missing}");
    }
}

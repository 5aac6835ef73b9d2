//! Names webhooks, moves their cursors, and files dead letters.

use ironlease_types::{Id, MASK, Refusal, Unknown};
use url::{Position, Url};

use crate::records::{Cursor, DeadLetter, Event, Identity, Outbox};
use crate::transaction::Draft;

/// A query parameter with one of these in its name is no part of a webhook's id. Stored ids depend on them, so
/// they must never change.
const CREDENTIAL_WORDS: &str = "password passwd passphrase admin_pass secret token community configdrive \
                                image_url credential sig key";

/// A webhook's scheme, host and port. For many receivers the rest of the URL is the credential.
pub fn shown_url(url: &str) -> String {
    let Ok(url) = Url::parse(url) else { return MASK.into() };
    let rest = if &url[Position::BeforePath..] == "/" { "" } else { MASK };
    format!("{}/{rest}", url.origin().ascii_serialization())
}

/// The URL without its password and keys, so that changing those loses no event.
fn without_credentials(url: &Url) -> String {
    let login = match (url.username(), url.password()) {
        ("", None) => String::new(),
        (_, None) => format!("{MASK}@"),
        (user, Some(_)) => format!("{user}:{MASK}@"),
    };
    let start = format!("{}://{login}", url.scheme());
    let Some((path, query)) = url[Position::BeforeHost..].split_once('?') else {
        return start + &url[Position::BeforeHost..];
    };
    let is_credential = |name: &str| {
        let name = name.to_ascii_lowercase().replace('-', "_");
        CREDENTIAL_WORDS.split(' ').any(|word| name.contains(word))
    };
    let pairs = query.split('&').map(|pair| match pair.split_once('=') {
        Some((name, _)) if is_credential(name) => format!("{name}={MASK}"),
        _ => pair.to_owned(),
    });
    format!("{start}{path}?{}", pairs.collect::<Vec<_>>().join("&"))
}

impl Outbox {
    pub fn id_for(url: &str) -> Id<Self> {
        let known_by = Url::parse(url).map_or_else(|_| url.to_owned(), |url| without_credentials(&url));
        Id::derived(&[known_by.as_bytes()])
    }

    pub fn shown_url(&self) -> String {
        shown_url(&self.url)
    }

    /// Takes each of a conductor's webhooks, as its URL and its events.
    pub fn ensure_all(draft: &mut Draft, webhooks: &[(String, Vec<String>)]) {
        let listed: Vec<_> = webhooks.iter().map(|(url, _)| Self::id_for(url)).collect();
        webhooks.iter().for_each(|(url, events)| Self::ensure(draft, url, events, &listed));
    }

    /// A new webhook starts at the present, or where the one stands that it replaces: one with the same origin that
    /// is no longer `listed`. So a change of a secret path loses no event.
    fn ensure(draft: &mut Draft, url: &str, events: &[String], listed: &[Id<Self>]) {
        let (id, url) = (Self::id_for(url), shown_url(url));
        match draft.get(id) {
            Some(outbox) if outbox.events == events && outbox.url == url => {}
            Some(outbox) => draft.put(Self { url, events: events.to_vec(), ..outbox }),
            None => {
                let present = Cursor::after(Identity::ensure(draft).epoch, draft.fleet.revision);
                let replaced = draft
                    .fleet
                    .table::<Self>()
                    .iter()
                    .filter(|old| !listed.contains(&old.id) && old.shown_url() == url);
                let cursor = replaced
                    .map(|old| (old.events == events, old.cursor))
                    .max()
                    .map_or(present, |(_, cursor)| cursor);
                draft.put(Self { id, url, events: events.to_vec(), cursor, unknown: Unknown::new() });
            }
        }
    }

    /// Moves the cursor on from `from`. Returns false, and does nothing, if it no longer stands there.
    pub fn advance(draft: &mut Draft, id: Id<Self>, from: Cursor, to: Cursor) -> bool {
        let Some(outbox) = draft.get(id).filter(|outbox| outbox.cursor == from) else { return false };
        draft.put(Self { cursor: to, ..outbox });
        true
    }
}

impl DeadLetter {
    pub fn file(draft: &mut Draft, outbox: Id<Outbox>, event: Option<Event>, error: String) {
        let id = draft.new_id();
        draft.put(Self { id, outbox, event, error, at: draft.now, requeued: false, unknown: Unknown::new() });
    }

    pub fn requeue(draft: &mut Draft, ident: &str) -> Result<Id<Self>, Refusal> {
        let letter = draft.require::<Self>(ident)?;
        if letter.event.is_none() {
            return Err(Refusal::conflict(
                "This dead letter stands for events that are gone. Read the current state, then delete it.",
            ));
        }
        Ok(draft.put_announced(Self { requeued: true, ..letter }).id)
    }

    /// Records how a requeued letter's delivery went.
    pub fn settle(draft: &mut Draft, id: Id<Self>, delivery: Result<(), String>) {
        match (draft.get(id), delivery) {
            (Some(_), Ok(())) => draft.delete(id),
            (Some(letter), Err(error)) => draft.put(Self { error, at: draft.now, requeued: false, ..letter }),
            (None, _) => {}
        }
    }
}

//! A BMC's answer, read leniently: only the fields in use are looked at, and any may be absent.

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use ironlease_types::Cause;
use ironlease_types::hardware::BUSY_MESSAGES;
use serde_json::Value;
use url::Url;

use super::settings::resolve;
use super::{Pass, PassError};
use crate::transport::header_text;

const MAX_MEMBERS: usize = 128;
const MAX_LABEL_CHARS: usize = 128;
const MAX_QUOTED_WORDS: usize = 50;
const HIDDEN: &str = "***";

#[derive(Clone)]
pub struct Reply {
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// `Null` if it was not JSON, or too long.
    pub body: Value,
    /// The body as it came, unless it was too long.
    pub bytes: Option<Bytes>,
}

impl Reply {
    /// The non-empty text at a JSON pointer.
    pub fn text(&self, pointer: &str) -> Option<&str> {
        self.body.pointer(pointer)?.as_str().map(str::trim).filter(|text| !text.is_empty())
    }

    /// The text at a JSON pointer, cut to a length that is fit to keep.
    pub fn label(&self, pointer: &str) -> Option<String> {
        self.text(pointer).map(label)
    }

    pub fn number(&self, pointer: &str) -> Option<u64> {
        self.body.pointer(pointer)?.as_u64()
    }

    pub fn id(&self) -> String {
        let in_path = self.url.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        label(self.text("/Id").unwrap_or(in_path))
    }

    /// An empty socket or bay is a resource too.
    pub fn is_present(&self) -> bool {
        self.text("/Status/State") != Some("Absent")
    }

    /// The texts of the list at a JSON pointer.
    pub fn texts(&self, pointer: &str) -> Vec<&str> {
        self.body.pointer(pointer).into_iter().flat_map(one_or_many).filter_map(Value::as_str).collect()
    }

    /// The URL at a JSON pointer.
    pub fn link(&self, pointer: &str) -> Pass<Option<Url>> {
        self.text(pointer).map(|link| self.follow(link)).transpose()
    }

    /// The resources that the list at a JSON pointer refers to.
    pub fn links(&self, pointer: &str) -> Pass<Vec<Url>> {
        let members = self.body.pointer(pointer).into_iter().flat_map(one_or_many).take(MAX_MEMBERS);
        members.filter_map(|member| member["@odata.id"].as_str()).map(|link| self.follow(link)).collect()
    }

    pub fn follow(&self, link: &str) -> Pass<Url> {
        resolve(&self.url, link).ok_or_else(|| {
            let detail = format!("{} links to another host, where the login is not sent.", self.url.path());
            PassError::fatal(Cause::BmcBadReply, detail)
        })
    }

    pub fn etag(&self) -> Option<&str> {
        let etag = header_text(&self.headers, "etag").or_else(|| self.text("/@odata.etag"))?;
        Some(etag).filter(|etag| !etag.trim_start_matches("W/").trim_matches('"').is_empty())
    }

    /// The BMC is in trouble or busy, and has not judged the request.
    pub fn is_passing_failure(&self) -> bool {
        self.status.is_server_error()
            || matches!(self.status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
    }

    /// The BMC says that the request may succeed later.
    pub fn is_busy(&self) -> bool {
        self.status == StatusCode::CONFLICT || self.message_ids().any(|id| BUSY_MESSAGES.contains(&id))
    }

    /// The BMC has judged the request, and would refuse it again.
    pub fn is_clear_refusal(&self) -> bool {
        !self.status.is_success() && !self.is_passing_failure() && !self.is_busy()
    }

    fn messages(&self) -> impl Iterator<Item = &Value> {
        let of_errors = [&self.body["error"], &self.body]
            .into_iter()
            .flat_map(|at| one_or_many(&at["@Message.ExtendedInfo"]));
        // A task's last message is the one about its end.
        of_errors.chain(one_or_many(&self.body["Messages"]).iter().rev())
    }

    /// Message ids without their registry and version: `Base.1.8.ResourceInUse` is `ResourceInUse`.
    pub fn message_ids(&self) -> impl Iterator<Item = &str> {
        let ids = self.messages().filter_map(|message| message["MessageId"].as_str());
        ids.chain(self.text("/error/code")).filter_map(|id| id.rsplit('.').next())
    }

    /// Vendors name the field that they miss in the message, its arguments or its related properties.
    pub fn mentions(&self, field: &str) -> bool {
        self.body.to_string().contains(field)
    }

    pub fn message(&self) -> Option<&str> {
        let detailed = self.messages().find_map(|message| message["Message"].as_str());
        detailed.or_else(|| self.text("/error/message")).or_else(|| self.text("/Message"))
    }
}

pub fn label(text: &str) -> String {
    text.trim().chars().filter(|c| !c.is_control()).take(MAX_LABEL_CHARS).collect()
}

/// A BMC's own words. BMCs echo what they were sent, so `secrets` are hidden, and so is each word that
/// could be a URL or a piece of one.
pub fn quote(message: &str, secrets: &[String]) -> String {
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    let message = secrets.fold(message.to_owned(), |message, secret| message.replace(secret, HIDDEN));
    let words = message.split_whitespace().take(MAX_QUOTED_WORDS);
    let words = words.map(|word| if word.contains("://") || word.contains('=') { HIDDEN } else { word });
    words.map(label).collect::<Vec<_>>().join(" ")
}

fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Array(many) => many,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

/// The conventional place of something that a resource does not link to.
pub fn below(parent: &Url, path: &str) -> Url {
    let mut url = parent.clone();
    url.set_path(&format!("{}/{path}", parent.path().trim_end_matches('/')));
    url
}

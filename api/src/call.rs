//! One request, read whole: its path parameters, query, body and sender.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, RawPathParams, WebSocketUpgrade};
use axum::http::header::{CONTENT_TYPE, HOST, UPGRADE};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use ironlease_model::{Draft, Fleet, Key, KeyedRequest, Node, Origin, Record, receipt};
use ironlease_types::names::quoted;
use ironlease_types::{Evidence, Hint, Id, Refusal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Api;
use crate::access::{Caller, Grant, Lapse, peer};
use crate::boot::keys::BootKey;
use crate::error::ApiError;
use crate::ironic::Version;
use crate::route::Rule;

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;

pub struct Call {
    pub api: Arc<Api>,
    pub version: Version,
    pub headers: HeaderMap,
    pub method: Method,
    pub uri: Uri,
    /// Scheme and host, as the client reached us.
    pub base_url: String,
    pub query: BTreeMap<String, String>,
    pub origin: Origin,
    /// As everybody is, where there is no login.
    pub is_admin: bool,
    pub role: &'static str,
    pub peer: IpAddr,
    pub boot_key: Option<BootKey>,
    pub lapse: Lapse,
    /// Set if the request asks to become a WebSocket.
    pub upgrade: Option<WebSocketUpgrade>,
    rule: Rule,
    parameters: Vec<(String, String)>,
    body: Bytes,
}

impl Call {
    pub async fn new(api: &Arc<Api>, rule: Rule, mut parts: Parts, body: Bytes) -> Result<Self, ApiError> {
        let parameters = RawPathParams::from_request_parts(&mut parts, api).await;
        let parameters = parameters.map_err(|_| ApiError::invalid("The path is not valid UTF-8."))?;
        let upgrade = if parts.headers.contains_key(UPGRADE) {
            WebSocketUpgrade::from_request_parts(&mut parts, api).await.ok()
        } else {
            None
        };
        let header = |name: &str| parts.headers.get(name)?.to_str().ok();
        let scheme = if header("x-forwarded-proto") == Some("https") { "https" } else { "http" };
        let host =
            header(HOST.as_str()).filter(|host| host.parse::<Authority>().is_ok()).unwrap_or("localhost");
        let mut query = BTreeMap::<String, String>::new();
        for (name, value) in url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()) {
            // A repeated parameter reads as a list.
            query
                .entry(name.into())
                .and_modify(|list| list.extend([",", &value]))
                .or_insert_with(|| value.to_string());
        }
        let caller = parts.extensions.get::<Caller>();
        Ok(Self {
            api: api.clone(),
            version: parts.extensions.get().copied().unwrap_or(Version::LATEST),
            base_url: format!("{scheme}://{host}"),
            query,
            origin: Origin {
                project: caller.and_then(|caller| caller.grant.project()).map(Into::into),
                user: caller.map(|caller| caller.user.as_str().into()),
                // `traces::trace` has checked it.
                trace: header("traceparent").map(Into::into),
            },
            parameters: parameters.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            body,
            is_admin: caller.is_none_or(|caller| caller.grant == Grant::Admin),
            role: caller.map_or(&Grant::Admin, |caller| &caller.grant).role(),
            peer: peer(&parts),
            boot_key: parts.extensions.get().cloned(),
            lapse: caller.map(|caller| caller.lapse.clone()).unwrap_or_default(),
            upgrade,
            rule,
            headers: parts.headers,
            method: parts.method,
            uri: parts.uri,
        })
    }

    /// The path's first parameter: a UUID or a name.
    pub fn ident(&self) -> &str {
        self.parameter(0)
    }

    pub fn parameter(&self, index: usize) -> &str {
        self.parameters.get(index).map_or("", |(_, value)| value)
    }

    /// A parameter of the path that not all of a handler's routes have.
    pub fn named(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn param(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub fn flag(&self, name: &str) -> Result<bool, Refusal> {
        Ok(self.optional_flag(name)?.unwrap_or(false))
    }

    pub fn optional_flag(&self, name: &str) -> Result<Option<bool>, Refusal> {
        self.param(name).map(|text| parse_flag(name, text)).transpose()
    }

    /// Refuses a query that has any other parameter.
    pub fn allow_params<'a>(&self, allowed: impl Iterator<Item = &'a str> + Clone) -> Result<(), Refusal> {
        let Some(name) = self.query.keys().find(|name| !allowed.clone().any(|one| one == *name)) else {
            return Ok(());
        };
        let allowed = Vec::from_iter(allowed).join(", ");
        let allowed = if allowed.is_empty() { "none" } else { &allowed };
        Err(Refusal::invalid(format!("Unknown argument: \"{}\". This route takes: {allowed}.", quoted(name))))
    }

    /// Parses the body. An empty one reads as `{}`, and only a PATCH takes a list.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let (text, false) = encoding_rs::UTF_8.decode_with_bom_removal(&self.body) else {
            return Err(Refusal::invalid("The body is not UTF-8. Send JSON in that encoding."));
        };
        let bytes = text.as_bytes().trim_ascii();
        // serde would otherwise take a list's items for a struct's fields.
        if bytes.starts_with(b"[") && self.method != Method::PATCH {
            return Err(Refusal::invalid("The body is a JSON list, and this route takes an object."));
        }
        let mut parser = serde_json::Deserializer::from_slice(if bytes.is_empty() { b"{}" } else { bytes });
        let malformed = |place: String, error: &serde_json::Error| {
            let problem: String = error.to_string().chars().take(400).collect();
            Refusal::invalid(format!("The body is not the JSON that this route takes{place}: {problem}."))
        };
        let value = serde_path_to_error::deserialize(&mut parser).map_err(|error| {
            let path = quoted(&error.path().to_string());
            let has_place = error.inner().is_data() && path != ".";
            malformed(if has_place { format!(", at {path}") } else { String::new() }, error.inner())
        })?;
        parser.end().map_err(|error| malformed(String::new(), &error))?;
        Ok(value)
    }

    pub async fn read<T>(&self, read: impl FnOnce(&Fleet) -> Result<T, Refusal>) -> Result<T, ApiError> {
        // The name in the path may have passed to another project's record since the last look.
        let read = |fleet: &Fleet| {
            self.rule.check_path(fleet, self.origin.project.as_deref(), self.ident())?;
            read(fleet)
        };
        Ok(self.api.cluster.read(read).await??)
    }

    /// Looks at a record that this request has written, which the replica therefore has unless it is gone.
    pub fn peek_at<T: Record, V>(&self, id: Id<T>, look: fn(&T, &Fleet) -> V) -> Result<V, Refusal> {
        let seen = self.api.cluster.peek(|fleet| fleet.get(id).map(|record| look(record, fleet)));
        seen.ok_or_else(|| Refusal::not_found(T::KIND.noun(), id))
    }

    /// The refusal, with its hint, of a request that has met with `evidence`.
    pub fn refusal_for(&self, evidence: Evidence) -> Refusal {
        Hint::new(&evidence, None, self.api.cluster.environment().now()).into()
    }

    /// The project that the caller is confined to.
    pub fn own_project(&self) -> Option<String> {
        self.origin.project.as_deref().map(Into::into)
    }

    /// Whether the caller has the node only as a service's tenant, and so learns nothing of its machine.
    pub fn is_only_tenant_of(&self, node: &Node) -> bool {
        self.origin.project.as_deref().is_some_and(|project| node.is_only_shown_to(project))
    }

    /// Whether the caller may see a record. Every list must ask this of each.
    pub fn sees<T: Record>(&self, fleet: &Fleet, record: &T) -> bool {
        self.origin.project.as_deref().is_none_or(|project| fleet.shows_to(project, Key::of(record.id())))
    }

    /// Finds a record by its UUID or name. Another project's is as good as missing.
    pub fn require<'a, T: Record>(&self, fleet: &'a Fleet, ident: &str) -> Result<&'a T, Refusal> {
        let record = fleet.table().find(ident).filter(|record| self.sees(fleet, *record));
        record.ok_or_else(|| fleet.missing::<T>(ident))
    }

    /// Whether the caller may see an event of these projects. Every reader of the log must ask this of each.
    pub fn is_among(&self, projects: &[String]) -> bool {
        self.origin.project.as_deref().is_none_or(|project| projects.iter().any(|one| one == project))
    }

    pub async fn transact<T>(
        &self,
        decide: impl FnMut(&mut Draft) -> Result<T, Refusal>,
    ) -> Result<T, ApiError> {
        Ok(self.api.cluster.transact(&self.origin, decide).await?)
    }

    /// Commits the decision of a POST, only once for each `Idempotency-Key`.
    pub async fn transact_once<T>(
        &self,
        mut decide: impl FnMut(&mut Draft) -> Result<Id<T>, Refusal>,
    ) -> Result<Id<T>, ApiError> {
        let key = self.headers.get("idempotency-key").map(|key| key.as_bytes());
        if key.is_some_and(|key| !(1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len())) {
            return Err(ApiError::invalid(format!(
                "An Idempotency-Key has 1 to {MAX_IDEMPOTENCY_KEY_BYTES} bytes."
            )));
        }
        // The same JSON with its keys in another order is the same request.
        let body = self.json::<Value>()?.to_string();
        let request = key.map(|key| KeyedRequest::new(key, self.uri.path(), body.as_bytes()));
        self.transact(|draft| receipt::once(draft, request.as_ref(), &mut decide)).await
    }

    /// Adds a `Location` header to a response.
    pub fn located(&self, path: &str, response: impl IntoResponse) -> Response {
        ([("location", format!("{}{path}", self.base_url))], response).into_response()
    }

    /// Decides about the node that the path names.
    pub(crate) async fn on_node<T>(
        &self,
        decide: impl FnMut(&mut Draft, Node) -> Result<T, Refusal>,
    ) -> Result<T, ApiError> {
        self.on_record(decide).await
    }

    pub(crate) async fn node(&self) -> Result<Node, ApiError> {
        self.read(|fleet| self.record(fleet).cloned()).await
    }
}

/// Booleans as Ironic's clients write them.
pub fn parse_flag(field: &str, text: &str) -> Result<bool, Refusal> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err(Refusal::invalid(format!("{field} must be true or false, not '{}'.", quoted(text)))),
    }
}

/// A flag in a body, which clients send as JSON's own or as text.
pub fn json_flag(field: &str, value: &Value) -> Result<bool, Refusal> {
    value.as_str().map_or_else(|| parse_flag(field, &value.to_string()), |text| parse_flag(field, text))
}

/// Parses one of an enum's words, or lists them.
pub fn parse_word<T>(field: &str, text: &str) -> Result<T, Refusal>
where
    T: strum::IntoEnumIterator + std::fmt::Display,
{
    T::iter().find(|word| word.to_string() == text).ok_or_else(|| {
        let words: Vec<_> = T::iter().map(|word| word.to_string()).collect();
        Refusal::invalid(format!(
            "'{}' is not a valid {field}. Use one of: {}.",
            quoted(text),
            words.join(", ")
        ))
    })
}

pub fn json_response(status: StatusCode, body: &impl Serialize) -> Response {
    let mut bytes = Vec::with_capacity(4096);
    match serde_json::to_writer(&mut bytes, body) {
        Ok(()) => json_bytes(status, bytes),
        Err(error) => ApiError::internal(error).into_response(),
    }
}

pub fn json_bytes(status: StatusCode, bytes: Vec<u8>) -> Response {
    (status, [(CONTENT_TYPE, HeaderValue::from_static("application/json"))], Body::from(bytes))
        .into_response()
}

pub fn ok(body: &impl Serialize) -> Response {
    json_response(StatusCode::OK, body)
}

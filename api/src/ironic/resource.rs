//! How a record is shown. Each resource is a table of fields; the rest is shared.

use std::borrow::Cow;

use axum::http::StatusCode;
use ironlease_model::names::quoted;
use ironlease_model::{Fleet, Id, Object, Record, Refusal, Timestamp};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::Value;
use uuid::Uuid;

use super::version::since;
use crate::call::{Call, json_response, ok};
use crate::error::Answer;

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub fleet: &'a Fleet,
    pub call: &'a Call,
}

/// A field's value. It borrows, because a page of nodes has tens of thousands.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Shown<'a> {
    Null,
    Flag(bool),
    Text(Cow<'a, str>),
    Uuid(Uuid),
    Object(&'a Object),
    Links(Links<'a>),
    Json(Value),
}

impl Shown<'_> {
    pub fn word(word: impl ToString) -> Self {
        Self::Text(word.to_string().into())
    }

    pub fn empty_object() -> Self {
        Self::Json(Value::Object(serde_json::Map::new()))
    }

    /// For sorting and comparing. `None` for null, and for what has no order.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Text(text) => Some(Cow::Borrowed(text)),
            Self::Flag(flag) => Some(flag.to_string().into()),
            Self::Uuid(uuid) => Some(uuid.to_string().into()),
            Self::Null | Self::Object(_) | Self::Links(_) | Self::Json(_) => None,
        }
    }
}

macro_rules! shown_from {
    ($($from:ty => $convert:expr,)*) => {$(
        impl<'a> From<$from> for Shown<'a> {
            fn from(value: $from) -> Self {
                $convert(value)
            }
        }
    )*};
}

shown_from! {
    bool => Shown::Flag,
    Uuid => Shown::Uuid,
    &'a Object => Shown::Object,
    &'a str => |text| Shown::Text(Cow::Borrowed(text)),
    &'a Option<String> => |text: &'a Option<String>| Shown::from(text.as_deref()),
    String => |text| Shown::Text(Cow::Owned(text)),
    Timestamp => |time| Shown::word(python_time(time)),
}

impl<T> From<Id<T>> for Shown<'_> {
    fn from(id: Id<T>) -> Self {
        Self::Uuid(id.uuid())
    }
}

impl<'a, T: Into<Shown<'a>>> From<Option<T>> for Shown<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub fn python_time(time: Timestamp) -> String {
    format!("{time:.6}").replace('Z', "+00:00")
}

pub struct Links<'a> {
    base_url: &'a str,
    path: String,
}

/// `path` is what follows `/v1/`.
pub fn links(call: &Call, path: String) -> Links<'_> {
    Links { base_url: &call.base_url, path }
}

impl Serialize for Links<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Link {
            href: String,
            rel: &'static str,
        }
        let link = |root, rel| Link { href: format!("{}{root}{}", self.base_url, self.path), rel };
        [link("/v1/", "self"), link("/", "bookmark")].serialize(serializer)
    }
}

pub type Reader<T> = for<'a> fn(&'a T, Scene<'a>) -> Shown<'a>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    ReadOnly,
    Writable,
    /// Ironic has it and we do not, so only its default is accepted.
    DefaultOnly,
}

pub struct Field<T> {
    pub name: &'static str,
    pub since: u32,
    pub access: Access,
    pub read: Reader<T>,
}

pub const fn field<T>(name: &'static str, since: u32, access: Access, read: Reader<T>) -> Field<T> {
    Field { name, since, access, read }
}

pub trait Resource: Record {
    /// Its collection, in paths and in lists.
    const PLURAL: &str;
    const FIELDS: &[Field<Self>];
    /// What a list shows without `detail`. Empty means everything.
    const BRIEF: &[&str];

    fn field(name: &str) -> Option<&'static Field<Self>> {
        Self::FIELDS.iter().find(|field| field.name == name)
    }
}

/// The fields that a request is to be answered with.
pub struct Selection<T: 'static>(Vec<&'static Field<T>>);

impl<T: Resource> Selection<T> {
    /// By the `fields` parameter or, without one, by `brief`.
    pub fn of(call: &Call, brief: bool) -> Result<Self, Refusal> {
        let Some(names) = call.param("fields") else {
            let is_wanted =
                |field: &Field<T>| !brief || T::BRIEF.is_empty() || T::BRIEF.contains(&field.name);
            return Ok(Self(
                T::FIELDS.iter().filter(|field| call.version.has(field.since) && is_wanted(field)).collect(),
            ));
        };
        call.version.require(since::FIELDS_PARAMETER, "The fields parameter")?;
        let names: Vec<_> =
            names.split(',').map(str::trim).filter(|name| !["", "links"].contains(name)).collect();
        for &name in &names {
            let unknown =
                || Refusal::invalid(format!("\"{}\" is not a field of {}.", quoted(name), T::PLURAL));
            call.version.require(T::field(name).ok_or_else(unknown)?.since, name)?;
        }
        Ok(Self(T::FIELDS.iter().filter(|field| names.contains(&field.name)).collect()))
    }

    pub fn show<'a>(&'a self, record: &'a T, scene: Scene<'a>) -> impl Serialize + 'a {
        View { selection: self, record, scene }
    }
}

struct View<'a, T: 'static> {
    selection: &'a Selection<T>,
    record: &'a T,
    scene: Scene<'a>,
}

impl<T: Resource> Serialize for View<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for field in &self.selection.0 {
            map.serialize_entry(field.name, &(field.read)(self.record, self.scene))?;
        }
        map.serialize_entry("links", &links(self.scene.call, format!("{}/{}", T::PLURAL, self.record.id())))?;
        map.end()
    }
}

impl Call {
    /// The path's UUID or name. Before names existed, a name finds nothing.
    pub fn versioned_ident<T: Resource>(&self) -> Result<&str, Refusal> {
        if self.version.has(since::NAMES) || Uuid::try_parse(self.ident()).is_ok() {
            return Ok(self.ident());
        }
        let missing = Refusal::not_found(T::KIND.noun(), self.ident());
        let advice =
            format!("Names need the header X-OpenStack-Ironic-API-Version: 1.{} or later.", since::NAMES);
        Err(Refusal { message: format!("{missing} {advice}"), ..missing })
    }

    /// Answers with a record that this request has just written.
    pub fn show_written<T: Resource>(&self, status: StatusCode, record: &T) -> Answer {
        let selection = Selection::of(self, false)?;
        let response = self
            .api
            .cluster
            .peek(|fleet| json_response(status, &selection.show(record, Scene { fleet, call: self })));
        let is_new = status == StatusCode::CREATED;
        Ok(if is_new {
            self.located(&format!("/v1/{}/{}", T::PLURAL, record.id()), response)
        } else {
            response
        })
    }
}

/// `GET /v1/<plural>/{ident}`.
pub async fn show<T: Resource>(call: Call) -> Answer {
    call.allow_params(&["fields"])?;
    let (ident, selection) = (call.versioned_ident::<T>()?, Selection::<T>::of(&call, false)?);
    call.read(|fleet| Ok(ok(&selection.show(fleet.require(ident)?, Scene { fleet, call: &call })))).await
}

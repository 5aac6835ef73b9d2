//! How a record is shown. Each resource is a table of fields; the rest is shared.

use std::borrow::Cow;
use std::fmt::Write;

use ironlease_model::{Fleet, Record};
use ironlease_types::names::{is_unreserved, quoted};
use ironlease_types::{Id, Object, Refusal, Timestamp};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::version::since;
use crate::call::Call;

/// What a field is read in the light of: the fleet, and the request.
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
    Integer(i64),
    Object(&'a Object),
    Links(Links<'a>),
    Json(Value),
}

impl Shown<'_> {
    pub fn word(word: impl ToString) -> Self {
        Self::Text(word.to_string().into())
    }

    pub fn empty_object() -> Self {
        Self::Json(Value::Object(Map::new()))
    }

    /// The value as text, for sorting and comparing. `None` for null, and for what has no order.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Text(text) => Some(Cow::Borrowed(text)),
            Self::Flag(flag) => Some(flag.to_string().into()),
            Self::Uuid(uuid) => Some(uuid.to_string().into()),
            Self::Integer(number) => Some(number.to_string().into()),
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
    i64 => Shown::Integer,
    &'a String => |text: &'a String| Shown::from(text.as_str()),
    &'a Object => Shown::Object,
    &'a str => |text| Shown::Text(Cow::Borrowed(text)),
    &'a Option<String> => |text: &'a Option<String>| Shown::from(text.as_deref()),
    String => |text| Shown::Text(Cow::Owned(text)),
    Timestamp => |time| Shown::from(python_time(time)),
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
    let mut text = String::with_capacity(32);
    let _ = write!(text, "{time:.6}");
    text.pop();
    text + "+00:00"
}

pub struct Links<'a> {
    base_url: &'a str,
    path: String,
}

/// `path` is what follows `/v1/`.
pub fn links(call: &Call, path: String) -> Links<'_> {
    Links { base_url: &call.base_url, path }
}

impl Links<'_> {
    /// Each link's parts, and its relation.
    pub fn pair(&self) -> [([&str; 3], &'static str); 2] {
        [("/v1/", "self"), ("/", "bookmark")].map(|(root, rel)| ([self.base_url, root, &self.path], rel))
    }
}

impl Serialize for Links<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.pair().map(|(parts, rel)| json!({"href": parts.concat(), "rel": rel})).serialize(serializer)
    }
}

pub type Reader<T> = for<'a> fn(&'a T, Scene<'a>) -> Shown<'a>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    ReadOnly,
    Writable,
    /// A POST may have it, and a PATCH may not.
    CreateOnly,
    /// A POST may have it, and no answer does.
    Input,
}

/// A field's JSON type, whose word is its shape in `/openapi.json`. Any that is not required can be null.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Json {
    Text,
    /// A request may also spell it as a string.
    Flag,
    Integer,
    Uuid,
    Time,
    Map,
    #[strum(serialize = "text[]")]
    Texts,
    #[strum(serialize = "map[]")]
    Maps,
    /// Ironic has a list within the list for the nodes of a chassis.
    #[strum(serialize = "any[]")]
    Links,
}

pub struct Field<T> {
    pub name: &'static str,
    pub since: u32,
    pub json: Json,
    pub access: Access,
    pub read: Reader<T>,
}

pub const fn field<T>(
    name: &'static str,
    since: u32,
    json: Json,
    access: Access,
    read: Reader<T>,
) -> Field<T> {
    Field { name, since, json, access, read }
}

/// What a request does with a field or a filter.
#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Create,
    Patch,
    Choose,
    Sort,
    FilterInDetail,
}

pub trait Resource: Record {
    /// Its key in a list.
    const PLURAL: &str;
    /// Its collection, below `/v1/`.
    const PATH: &str = Self::PLURAL;
    /// The version that brought it.
    const SINCE: u32 = 1;
    /// A write is a 405 before this version and, failing that, a 404 before the resource's own.
    const WRITES_SINCE: u32 = 1;
    /// The fields that a write must give, or leave in place.
    const REQUIRED: &[&str] = &[];
    /// Whether a name can stand for its UUID.
    const HAS_NAMES: bool = true;
    const FIELDS: &[Field<Self>];
    /// What a list shows without `detail`. Empty means everything.
    const BRIEF: &[&str];
    /// What Ironic takes at any version, although a later one brought it.
    const UNVERSIONED: &[(&[Usage], &[&str])] = &[];

    fn require_field(call: &Call, usage: Usage, name: &str, since: u32) -> Result<(), Refusal> {
        let is_taken =
            Self::UNVERSIONED.iter().any(|(usages, names)| usages.contains(&usage) && names.contains(&name));
        if is_taken { Ok(()) } else { call.version.require(since, name) }
    }

    /// What stands for it in links and markers.
    fn ident(&self) -> String {
        self.id().uuid().hyphenated().encode_lower(&mut Uuid::encode_buffer()).to_owned()
    }

    /// The record that `ident` names or, if that is a UUID, would name.
    fn id_of(fleet: &Fleet, ident: &str) -> Option<Id<Self>> {
        let by_name = || fleet.table::<Self>().with("name", ident).map(Self::id);
        Uuid::try_parse(ident).map(Id::new).ok().or_else(by_name)
    }

    fn field(name: &str) -> Option<&'static Field<Self>> {
        Self::FIELDS.iter().find(|field| field.name == name)
    }

    /// The wanted fields, as they are shown.
    fn shown_fields(&self, scene: Scene, is_wanted: impl Fn(&Field<Self>) -> bool) -> Map<String, Value> {
        let fields = Self::FIELDS.iter().filter(|field| is_wanted(field));
        fields.map(|field| (field.name.to_owned(), json!((field.read)(self, scene)))).collect()
    }
}

/// The fields that a request is to be answered with.
pub struct Selection<T: 'static>(pub Vec<&'static Field<T>>);

impl<T: Resource> Selection<T> {
    /// Chooses fields by the `fields` parameter or, without one, by `brief`.
    pub fn of(call: &Call, brief: bool) -> Result<Self, Refusal> {
        let Some(names) = call.param("fields") else {
            let shows_all = !brief || T::BRIEF.is_empty();
            let is_wanted = |field: &&Field<T>| shows_all || T::BRIEF.contains(&field.name);
            let is_shown = |field: &&Field<T>| field.access != Access::Input && call.version.has(field.since);
            return Ok(Self(T::FIELDS.iter().filter(is_shown).filter(is_wanted).collect()));
        };
        call.version.require(since::FIELDS_PARAMETER, "The fields parameter")?;
        let names: Vec<_> =
            names.split(',').map(str::trim).filter(|name| !["", "links"].contains(name)).collect();
        for &name in &names {
            let unknown =
                || Refusal::invalid(format!("\"{}\" is not a field of {}.", quoted(name), T::PLURAL));
            let field = T::field(name).filter(|field| field.access != Access::Input);
            T::require_field(call, Usage::Choose, name, field.ok_or_else(unknown)?.since)?;
        }
        Ok(Self(T::FIELDS.iter().filter(|field| names.contains(&field.name)).collect()))
    }
}

/// Why `ident` finds nothing.
pub fn unknown<T: Resource>(ident: &str) -> Refusal {
    let noun = T::KIND.noun();
    match Uuid::try_parse(ident) {
        Err(_) if !T::HAS_NAMES => Refusal::invalid(format!("'{}' is not a UUID.", quoted(ident))),
        Err(_) if !is_unreserved(ident) => {
            Refusal::invalid(format!("'{}' is neither a UUID nor a name.", quoted(ident)))
        }
        _ => Refusal::not_found(noun, ident),
    }
}

/// Finds a record by its UUID or name.
pub fn find<'a, T: Resource>(fleet: &'a Fleet, ident: &str) -> Result<&'a T, Refusal> {
    T::id_of(fleet, ident)
        .and_then(|id| fleet.get(id))
        .ok_or_else(|| fleet.unreadable_as::<T>(ident).unwrap_or_else(|| unknown::<T>(ident)))
}

/// Finds a record that a body refers to. Its absence is a 400, and not a 404.
pub fn referred<T: Resource>(fleet: &Fleet, ident: &str) -> Result<Id<T>, Refusal> {
    find(fleet, ident).map(T::id).map_err(|missing| Refusal::invalid(missing.message))
}

impl Call {
    /// The path's UUID or name. Before names existed, a name finds nothing.
    pub fn versioned_ident<T: Resource>(&self) -> Result<&str, Refusal> {
        if self.version.has(since::NAMES) || !T::HAS_NAMES || Uuid::try_parse(self.ident()).is_ok() {
            return Ok(self.ident());
        }
        let missing = unknown::<T>(self.ident());
        let advice =
            format!("Names need the header X-OpenStack-Ironic-API-Version: 1.{} or later.", since::NAMES);
        Err(Refusal { message: format!("{missing} {advice}"), ..missing })
    }

    /// The record that the path names. Old versions read `.json` as a suffix first, and then as part of a name.
    pub fn record<'a, T: Resource>(&self, fleet: &'a Fleet) -> Result<&'a T, Refusal> {
        let ident = self.versioned_ident::<T>()?;
        let stem = ident.strip_suffix(".json").filter(|_| !self.version.has(since::NO_JSON_SUFFIX));
        stem.and_then(|stem| find(fleet, stem).ok()).map_or_else(|| find(fleet, ident), Ok)
    }
}

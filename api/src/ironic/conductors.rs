//! Conductors. One that has died is not listed: its record went with its lease.

use ironlease_model::{Fleet, Member};
use ironlease_types::Id;
use ironlease_types::hardware::Driver;
use serde_json::json;
use strum::IntoEnumIterator;

use super::collection::show;
use super::listing::{Listed, list_route};
use super::resource::Access::ReadOnly;
use super::resource::Json::{Flag, Text, Texts, Time};
use super::resource::{Field, Resource, Shown, field};
use super::version::since;
use crate::route::{Route, Rule, get};

pub fn routes() -> Vec<Route> {
    vec![
        list_route::<Member>("/v1/conductors", Rule::WholeFleet),
        get("/v1/conductors/{conductor}", Rule::WholeFleet, show::<Member>, "Show a conductor")
            .shows::<Member>(),
    ]
}

impl Resource for Member {
    const PLURAL: &str = "conductors";
    const SINCE: u32 = since::CONDUCTORS;
    const BRIEF: &[&str] = &["hostname", "conductor_group", "alive"];
    #[rustfmt::skip]
    const FIELDS: &[Field<Self>] = &[
        field("hostname",        49, Text,  ReadOnly, |m, _| (&m.name).into()),
        field("conductor_group", 49, Text,  ReadOnly, |m, _| (&m.conductor_group).into()),
        field("alive",           49, Flag,  ReadOnly, |m, _| (!m.evicted).into()),
        field("drivers",         49, Texts, ReadOnly, |_, _| Shown::Json(json!(Vec::from_iter(Driver::iter())))),
        field("created_at",      49, Time,  ReadOnly, |m, _| m.joined_at.into()),
        field("updated_at",      49, Time,  ReadOnly, |m, _| m.joined_at.into()),
    ];

    fn ident(&self) -> String {
        self.name.clone()
    }

    fn id_of(_: &Fleet, name: &str) -> Option<Id<Self>> {
        Some(Self::id_for(name))
    }
}

impl Listed for Member {
    const DEFAULT_SORT_KEY: &str = "hostname";
}

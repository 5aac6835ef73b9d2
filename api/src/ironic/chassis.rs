//! Chassis.

use ironlease_model::{Chassis, ChassisSettings, Node};
use ironlease_types::{Refusal, Unknown};
use serde_json::json;

use super::collection::{self, Parsed, Rules};
use super::document::Document;
use super::listing::{Listed, list_below, list_route};
use super::resource::Access::{CreateOnly, ReadOnly, Writable};
use super::resource::Json::{Links, Map, Text, Time, Uuid};
use super::resource::{Field, Resource, Scene, Shown, field, links};
use crate::route::{Route, Rule};

pub fn routes() -> Vec<Route> {
    let rule = Rule::WholeFleet;
    let others = [
        list_route::<Chassis>("/v1/chassis/detail", rule),
        list_below::<Chassis, Node>("/v1/chassis/{chassis}/nodes", rule, "chassis_uuid"),
        list_below::<Chassis, Node>("/v1/chassis/{chassis}/nodes/detail", rule, "chassis_uuid"),
    ];
    collection::routes::<Chassis>(Rules::to_read(rule, rule), others)
}

/// Ironic wraps this one list of links in another.
fn nodes<'a>(chassis: &'a Chassis, scene: Scene<'a>) -> Shown<'a> {
    Shown::Json(json!([links(scene.call, format!("chassis/{}/nodes", chassis.id))]))
}

impl Resource for Chassis {
    const PLURAL: &str = "chassis";
    const HAS_NAMES: bool = false;
    const BRIEF: &[&str] = &["uuid", "description"];
    #[rustfmt::skip]
    const FIELDS: &[Field<Self>] = &[
        field("uuid",        1, Uuid,  CreateOnly, |c, _| c.id.into()),
        field("created_at",  1, Time,  ReadOnly,   |c, _| c.created_at.into()),
        field("updated_at",  1, Time,  ReadOnly,   |c, _| c.updated_at.into()),
        field("description", 1, Text,  Writable,   |c, _| (&c.settings.description).into()),
        field("extra",       1, Map,   Writable,   |c, _| (&c.settings.extra).into()),
        field("nodes",       1, Links, ReadOnly,   nodes),
    ];
}

impl Listed for Chassis {}

impl Parsed for ChassisSettings {
    fn parse(document: &Document, _: Option<&Self>, _: Scene) -> Result<Self, Refusal> {
        Ok(Self {
            description: document.text("description")?,
            extra: document.object("extra")?,
            unknown: Unknown::new(),
        })
    }
}

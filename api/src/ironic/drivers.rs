//! Drivers. Every conductor has them all.

use axum::routing::get;
use ironlease_drivers::driver_properties;
use ironlease_model::hardware::Driver;
use ironlease_model::node::{Interface, Node};
use ironlease_model::{Fleet, Refusal};
use serde_json::{Map, Value, json};
use strum::IntoEnumIterator;

use super::resource::{Resource, links};
use super::version::since;
use crate::Routes;
use crate::call::{Call, ok};
use crate::error::Answer;

pub fn routes() -> Routes {
    Routes::new()
        .route("/v1/drivers", get(list))
        .route("/v1/drivers/{driver}", get(show))
        .route("/v1/drivers/{driver}/properties", get(properties))
}

fn view(call: &Call, fleet: &Fleet, driver: Driver, in_detail: bool) -> Result<Value, Refusal> {
    let hosts: Vec<_> = fleet.live_members().map(|member| &member.name).collect();
    let mut view = json!({"name": driver, "hosts": hosts, "links": links(call, format!("drivers/{driver}"))});
    if call.version.has(since::DRIVER_PROPERTIES_LINK) {
        view["properties"] = json!(links(call, format!("drivers/{driver}/properties")));
    }
    if call.version.has(since::DYNAMIC_DRIVERS) {
        view["type"] = "dynamic".into();
        // Those that came later arrived together with the node's field.
        let exists = |interface: &Interface| {
            Node::field(&format!("{interface}_interface")).is_some_and(|field| {
                field.since <= since::DYNAMIC_DRIVERS + 1 || call.version.has(field.since)
            })
        };
        for interface in Interface::iter().filter(|_| in_detail).filter(exists) {
            view[format!("default_{interface}_interface")] = interface.implementation(driver).into();
            view[format!("enabled_{interface}_interfaces")] = json!([interface.implementation(driver)]);
        }
    }
    call.keep_fields(view)
}

async fn list(call: Call) -> Answer {
    call.allow_params(&["type", "detail", "fields"])?;
    let in_detail = call.flag("detail")? || call.param("fields").is_some();
    let drivers: Vec<_> = match call.param("type") {
        None | Some("dynamic") => Driver::iter().collect(),
        Some("classic") => Vec::new(),
        Some(_) => return Err(Refusal::invalid("type must be classic or dynamic.").into()),
    };
    call.read(|fleet| {
        let drivers = drivers.into_iter().map(|driver| view(&call, fleet, driver, in_detail));
        Ok(ok(&json!({"drivers": drivers.collect::<Result<Vec<_>, _>>()?})))
    })
    .await
}

fn named(call: &Call) -> Result<Driver, Refusal> {
    call.ident().parse().map_err(|_| Refusal::not_found("Driver", call.ident()))
}

async fn show(call: Call) -> Answer {
    call.allow_params(&["fields"])?;
    call.read(|fleet| Ok(ok(&view(&call, fleet, named(&call)?, true)?))).await
}

async fn properties(call: Call) -> Answer {
    let properties =
        driver_properties(named(&call)?).iter().map(|&(key, text)| (key.to_owned(), text.into()));
    Ok(ok(&properties.collect::<Map<_, _>>()))
}

impl Call {
    /// Applies the `fields` parameter to a view that is not made from a table of fields.
    pub(super) fn keep_fields(&self, mut view: Value) -> Result<Value, Refusal> {
        let (Some(names), Some(map)) = (self.param("fields"), view.as_object_mut()) else { return Ok(view) };
        if let Some(unknown) = names.split(',').find(|name| !map.contains_key(*name)) {
            return Err(Refusal::invalid(format!(
                "There is no field \"{}\".",
                ironlease_model::names::quoted(unknown)
            )));
        }
        map.retain(|key, _| key == "links" || names.split(',').any(|name| name == key));
        Ok(view)
    }
}

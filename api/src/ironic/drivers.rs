//! Drivers. Every conductor has them all.

use ironlease_model::{Fleet, Node};
use ironlease_types::Refusal;
use ironlease_types::hardware::{Driver, Interface};
use ironlease_types::names::quoted;
use serde_json::{Map, Value, json};
use strum::IntoEnumIterator;

use super::resource::{Resource, links};
use super::version::since;
use crate::call::{Call, ok};
use crate::error::Answer;
use crate::openapi::schema;
use crate::route::{Route, Rule, delete, get, patch, post, put};

const LOGICAL_DISK_PROPERTIES: [(&str, &str); 10] = [
    ("raid_level", "JBOD, 0, 1, 2, 5, 6, 1+0, 5+0 or 6+0. Redfish has neither JBOD nor 2. Required."),
    ("size_gb", "A whole number of GiB, or MAX for all that the drives have. Required."),
    (
        "volume_name",
        "The volume's name. By default it is made from the volume's place in the list. Optional.",
    ),
    ("is_root_volume", "true for the one volume that takes the operating system. Default false. Optional."),
    ("share_physical_disks", "true if it may use drives that hold another volume. Default false. Optional."),
    ("disk_type", "hdd or ssd, to use only such drives. Optional."),
    ("interface_type", "sata, scsi, sas or nvme, to use only such drives. Optional."),
    ("number_of_physical_disks", "How many drives to use. Default: the fewest for the level. Optional."),
    ("controller", "The storage controller's id. Default: the first that can make the volume. Optional."),
    ("physical_disks", "The ids of the drives to use, beside a controller. Optional."),
];

pub fn routes() -> Vec<Route> {
    let (rule, one) = (Rule::WholeFleet, "/v1/drivers/{driver}");
    let mut routes = vec![
        get("/v1/drivers", rule, list, "List the drivers").query("type:classic|dynamic detail:flag fields"),
        get(one, rule, show, "Show a driver").query("fields"),
        get(format!("{one}/properties"), rule, properties, "List the keys of its driver_info"),
        get(format!("{one}/raid/logical_disk_properties"), rule, disk_keys, "List a logical disk's keys"),
        get(format!("{one}/vendor_passthru/methods"), rule, vendor_methods, "List its vendor methods"),
    ];
    routes.extend(passthru(&format!("{one}/vendor_passthru"), "method", call_vendor_method));
    routes
}

/// The routes that hand a request with any of HTTP's usual methods to a vendor's method.
pub(super) fn passthru<F: Future<Output = Answer> + Send + 'static>(
    path: &str,
    query: &'static str,
    handler: fn(Call) -> F,
) -> [Route; 5] {
    [get, post, put, patch, delete].map(|route| {
        route(path, Rule::Admin, handler, "Call a vendor's method")
            .loose_query(query)
            .answer_schema(|_| schema("any"))
    })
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
            view[format!("enabled_{interface}_interfaces")] = json!(interface.offered(driver));
        }
    }
    if let (Some(names), Some(map)) = (call.param("fields"), view.as_object_mut()) {
        if let Some(unknown) = names.split(',').find(|name| !map.contains_key(*name)) {
            return Err(Refusal::invalid(format!("There is no field \"{}\".", quoted(unknown))));
        }
        map.retain(|key, _| key == "links" || names.split(',').any(|name| name == key));
    }
    Ok(view)
}

async fn list(call: Call) -> Answer {
    require_fields_version(&call)?;
    if call.param("detail").or(call.param("type")).is_some() {
        call.version.require(since::DYNAMIC_DRIVERS, "A driver's type or detail")?;
    }
    if call.flag("detail")? && call.param("fields").is_some() {
        return Err(Refusal::invalid("Give detail or fields, not both.").into());
    }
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

fn require_fields_version(call: &Call) -> Result<(), Refusal> {
    call.param("fields")
        .map_or(Ok(()), |_| call.version.require(since::DRIVER_FIELDS, "A choice of a driver's fields"))
}

fn named(call: &Call) -> Result<Driver, Refusal> {
    call.ident().parse().map_err(|_| Refusal::not_found("Driver", call.ident()))
}

async fn show(call: Call) -> Answer {
    require_fields_version(&call)?;
    call.read(|fleet| Ok(ok(&view(&call, fleet, named(&call)?, true)?))).await
}

async fn properties(call: Call) -> Answer {
    Ok(ok(&described(named(&call)?.properties)))
}

fn described(keys: &[(&str, &str)]) -> Map<String, Value> {
    keys.iter().map(|&(key, text)| (key.to_owned(), text.into())).collect()
}

async fn disk_keys(call: Call) -> Answer {
    call.version.require(since::RAID_PROPERTIES, "RAID")?;
    named(&call)?;
    Ok(ok(&described(&LOGICAL_DISK_PROPERTIES)))
}

/// No driver has methods of its own.
async fn vendor_methods(call: Call) -> Answer {
    named(&call)?;
    Ok(ok(&Map::new()))
}

async fn call_vendor_method(call: Call) -> Answer {
    named(&call)?;
    Err(no_handler(call.param("method")).into())
}

/// The refusal of a call whose vendor method is missing or unknown.
pub(super) fn no_handler(name: Option<&str>) -> Refusal {
    Refusal::invalid(match name {
        Some(name) => {
            format!("No handler for method {}. vendor_passthru/methods lists those that exist.", quoted(name))
        }
        None => "Missing mandatory parameter: method.".to_owned(),
    })
}

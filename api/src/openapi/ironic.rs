//! `/v1`.

use ironlease_model::allocation::Allocation;
use ironlease_model::chassis::Chassis;
use ironlease_model::deploy_template::DeployTemplate;
use ironlease_model::hardware::{BootDevice, BootMode, Driver};
use ironlease_model::inspection::rules::InspectionRule;
use ironlease_model::node::{Node, PowerTarget, Verb};
use ironlease_model::ownership::Member;
use ironlease_model::port::Port;
use ironlease_model::port::group::PortGroup;
use ironlease_model::runbook::Runbook;
use ironlease_model::volume::{VolumeConnector, VolumeTarget};
use serde_json::{Map, Value, json};
use strum::IntoEnumIterator;

use super::operation::{Operation, get, object, one_of, operation, reference, schema};
use crate::ironic::collection::{Editable, item_path};
use crate::ironic::listing::{Listed, Match};
use crate::ironic::resource::{Access, Field, Json, Resource};

const NODE: &str = "/v1/nodes/{node}";

pub fn operations() -> Vec<Operation> {
    let mut all = vec![
        list::<Node>("/v1/nodes/detail"),
        list::<Node>("/v1/chassis/{chassis}/nodes"),
        list::<Node>("/v1/chassis/{chassis}/nodes/detail"),
        list::<Chassis>("/v1/chassis/detail"),
        list::<VolumeConnector>(&format!("{NODE}/volume/connectors")),
        list::<VolumeTarget>(&format!("{NODE}/volume/targets")),
        list::<Port>("/v1/ports/detail"),
        list::<PortGroup>("/v1/portgroups/detail"),
        list::<Member>("/v1/conductors"),
        show::<Member>("/v1/conductors/{conductor}"),
        show::<Allocation>(&format!("{NODE}/allocation")),
    ];
    for end in ["", "/detail"] {
        all.push(list::<Port>(&format!("{NODE}/ports{end}")));
        all.push(list::<Port>(&format!("/v1/portgroups/{{portgroup}}/ports{end}")));
        all.push(list::<PortGroup>(&format!("{NODE}/portgroups{end}")));
    }
    for method in ["GET", "POST", "PUT", "PATCH", "DELETE"] {
        let call = |path: &str| operation(method, path, 200, "Call a vendor's method").answers(schema("any"));
        all.push(call(&format!("{NODE}/vendor_passthru/{{method}}")));
        all.push(call(&format!("{NODE}/vendor_passthru")).query("method"));
        all.push(call("/v1/drivers/{driver}/vendor_passthru").query("method"));
    }
    let collections = [
        collection::<Node>(),
        collection::<Port>(),
        collection::<PortGroup>(),
        collection::<Chassis>(),
        collection::<Allocation>(),
        collection::<VolumeConnector>(),
        collection::<VolumeTarget>(),
        collection::<DeployTemplate>(),
        collection::<Runbook>(),
        collection::<InspectionRule>(),
        traits::<Node>(),
        traits::<Runbook>(),
    ];
    all.into_iter().chain(collections.into_iter().flatten()).chain(of_nodes()).chain(others()).collect()
}

fn field_schema<T>(field: &Field<T>) -> Value {
    let mut schema = schema(match field.json {
        Json::Text => "text",
        Json::Flag => "flag",
        Json::Integer => "integer",
        Json::Uuid => "uuid",
        Json::Time => "time",
        Json::Map => "map",
        Json::Texts => "text[]",
        Json::Maps => "map[]",
        // Ironic has a list within the list for the nodes of a chassis.
        Json::Links => "any[]",
    });
    schema["type"] = json!([schema["type"], "null"]);
    schema["x-since"] = format!("1.{}", field.since).into();
    schema
}

fn properties<T: Resource>(without: Access) -> Map<String, Value> {
    let fields = T::FIELDS.iter().filter(|field| field.access != without);
    fields.map(|field| (field.name.to_owned(), field_schema(field))).collect()
}

fn show<T: Resource>(path: &str) -> Operation {
    let mut shown = properties::<T>(Access::Input);
    shown.insert("links".into(), schema("map[]"));
    let mut show = get(path, format!("Show one of the {}", T::PLURAL))
        .query("fields")
        .answers(reference(T::KIND.word()));
    show.component = Some((
        T::KIND.word().into(),
        json!({"type": "object", "properties": shown, "additionalProperties": false}),
    ));
    show
}

fn list<T: Listed>(path: &str) -> Operation {
    let mut page = object(&format!("{}! next", T::PLURAL));
    page["properties"][T::PLURAL] = json!({"type": "array", "items": reference(T::KIND.word())});
    let list = get(path, format!("List {}", T::PLURAL)).answers(page);
    let list = list
        .query("limit:integer marker sort_key sort_dir:asc|desc fields detail:flag")
        .query(crate::paging::PLACE);
    T::FILTERS.iter().fold(list, |list, (name, since, how)| {
        let mut schema = schema(match how {
            Match::Flag => "flag",
            Match::Uuid => "uuid",
            Match::Text | Match::Custom(_) => "text",
        });
        schema["x-since"] = format!("1.{since}").into();
        list.parameter(name, schema)
    })
}

fn collection<T: Editable>() -> Vec<Operation> {
    let (all, one, record) = (format!("/v1/{}", T::PATH), item_path::<T>(), reference(T::KIND.word()));
    let flags = |operation, names: &[&str]| {
        names.iter().fold(operation, |it: Operation, name| it.parameter(name, schema("flag")))
    };
    let mut posted = properties::<T>(Access::ReadOnly);
    if let Some(driver) = posted.get_mut("driver") {
        *driver = one_of(Driver::iter());
    }
    let posted = json!({"type": "object", "properties": posted, "required": T::REQUIRED, "additionalProperties": false});
    let writable = T::FIELDS.iter().filter(|field| field.access == Access::Writable);
    let mut change = object("op!:add|replace|remove|test path! value:any");
    change["properties"]["path"]["examples"] = writable.map(|field| format!("/{}", field.name)).collect();
    let patch = operation("PATCH", &one, 200, format!("Change one of the {} by a JSON Patch", T::PLURAL));
    vec![
        list::<T>(&all),
        show::<T>(&one),
        operation("POST", &all, 201, format!("Add to the {}", T::PLURAL))
            .takes(posted)
            .answers(record.clone()),
        flags(patch, T::PATCH_PARAMETERS).takes(json!({"type": "array", "items": change})).answers(record),
        flags(
            operation("DELETE", &one, 204, format!("Delete one of the {}", T::PLURAL)),
            T::DELETE_PARAMETERS,
        ),
    ]
}

fn traits<T: Resource>() -> Vec<Operation> {
    let all = item_path::<T>() + "/traits";
    vec![
        get(&all, "List its traits").answers(object("traits!:text[]")),
        operation("PUT", &all, 204, "Replace its traits").body("traits!:text[]"),
        operation("DELETE", &all, 204, "Remove all its traits"),
        operation("PUT", format!("{all}/{{trait}}"), 204, "Add a trait"),
        operation("DELETE", format!("{all}/{{trait}}"), 204, "Remove a trait"),
    ]
}

#[rustfmt::skip]
fn of_nodes() -> Vec<Operation> {
    let on = |method, rest: &str, status, summary: &str| operation(method, format!("{NODE}/{rest}"), status, summary);
    let verbs = Verb::iter().map(|verb| verb.to_string()).chain(["active", "deleted"].map(String::from));
    vec![
        on("GET", "states", 200, "Show a node's states"),
        on("PUT", "states/provision", 202, "Start an operation")
            .body("target! configdrive:any clean_steps:map[] deploy_steps:map[] service_steps:map[] runbook rescue_password disable_ramdisk:flag")
            .member("target", one_of(verbs)),
        on("PUT", "states/power", 202, "Change the power").body("target! timeout:integer").member("target", one_of(PowerTarget::iter())),
        on("PUT", "states/boot_mode", 202, "Change the boot mode").body("target! timeout:integer").member("target", one_of(BootMode::iter())),
        on("PUT", "states/raid", 204, "Set the RAID configuration that a step is to make").body("logical_disks:map[]"),
        on("PUT", "maintenance", 202, "Begin maintenance").body("reason"),
        on("DELETE", "maintenance", 202, "End maintenance"),
        on("GET", "validate", 200, "Check that each interface has what it needs"),
        on("GET", "inventory", 200, "Show what the last inspection found"),
        on("GET", "management/boot_device", 200, "Ask the BMC for the boot device"),
        on("PUT", "management/boot_device", 204, "Set the boot device").body("boot_device! persistent:flag").member("boot_device", one_of(BootDevice::iter())),
        on("GET", "management/boot_device/supported", 200, "List the boot devices"),
        on("PUT", "states/secure_boot", 202, "Turn secure boot on or off").body("target!:flag"),
        on("GET", "states/console", 200, "Show the console's state"),
        on("PUT", "states/console", 202, "Turn the console on or off").body("enabled!:flag"),
        on("PUT", "management/inject_nmi", 204, "Send a non-maskable interrupt"),
        on("GET", "management/indicators", 200, "List its indicators"),
        on("GET", "management/indicators/{indicator}", 200, "Show an indicator"),
        on("PUT", "management/indicators/{indicator}", 204, "Set an indicator").body("state!:on|off|blinking"),
        on("GET", "bios", 200, "List its BIOS settings").query("detail:flag fields"),
        on("GET", "bios/{setting}", 200, "Show a BIOS setting"),
        on("GET", "firmware", 200, "List its firmware").query("detail:flag fields"),
        on("GET", "vmedia", 200, "List its virtual media").answers(schema("any")),
        on("POST", "vmedia", 204, "Insert a virtual medium").body("device_type!:cdrom|disk|floppy image_url! image_download_source"),
        on("DELETE", "vmedia", 204, "Eject virtual media").query("device_types").body("device_types:text[]"),
        on("DELETE", "vmedia/{types}", 204, "Eject virtual media of some types").query("device_types"),
        on("GET", "vendor_passthru/methods", 200, "List its vendor methods"),
        on("GET", "history", 200, "List what happened to a node").query("detail:flag limit:integer marker sort_key sort_dir:asc|desc"),
        on("GET", "history/{event}", 200, "Show an entry of its history"),
        on("GET", "children", 200, "List its child nodes"),
        on("GET", "volume", 200, "Link to its volume connectors and targets"),
        on("GET", "vifs", 200, "List its VIFs"),
        on("POST", "vifs", 204, "Attach a VIF").body("id! port_uuid:uuid portgroup_uuid:uuid"),
        on("DELETE", "vifs/{vif}", 204, "Detach a VIF"),
        on("DELETE", "allocation", 204, "Delete its allocation"),
    ]
}

#[rustfmt::skip]
fn others() -> Vec<Operation> {
    let heartbeat = |path| operation("POST", path, 202, "For an agent: say where it listens").body("callback_url! agent_token! node_ident agent_version agent_verify_ca");
    vec![
        get("/", "List the API's versions"),
        get("/v1", "Link to the resources"),
        get("/v1/volume", "Link to volume connectors and targets"),
        get("/v1/shards", "Count the nodes of each shard"),
        get("/v1/drivers", "List the drivers").query("type:classic|dynamic detail:flag fields"),
        get("/v1/drivers/{driver}", "Show a driver").query("fields"),
        get("/v1/drivers/{driver}/properties", "List the keys of its driver_info"),
        get("/v1/drivers/{driver}/raid/logical_disk_properties", "List the keys of a logical disk"),
        get("/v1/drivers/{driver}/vendor_passthru/methods", "List its vendor methods"),
        get("/v1/nodes/validate", "Check a node's interfaces").query("node node_uuid:uuid"),
        get("/v1/nodes/states/console/{node}", "Show the console's state, by Ironic's other path"),
        get("/v1/lookup", "For an agent: find its node").query("addresses node_uuid:uuid"),
        heartbeat("/v1/heartbeat"),
        heartbeat("/v1/heartbeat/{node}"),
        operation("POST", "/v1/continue_inspection", 200, "For an agent: hand in an inventory").query("node_uuid:uuid").body("inventory!:map"),
        operation("POST", "/v1/events", 204, "Always refused, since Neutron is not used").body("events:map[]"),
    ]
}

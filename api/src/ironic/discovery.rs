//! Version discovery.

use serde_json::{Value, json};

use super::resource::links;
use super::version::{Version, since};
use crate::call::{Call, ok};
use crate::route::{Route, Rule, get};

pub fn routes() -> Vec<Route> {
    vec![
        get("/", Rule::Open, async |call| Ok(ok(&root(&call))), "List the API's versions"),
        get("/v1", Rule::Open, async |call| Ok(ok(&v1(&call))), "Link to the resources"),
    ]
}

fn version(call: &Call) -> Value {
    json!({
        "id": "v1",
        "links": [{"href": format!("{}/v1/", call.base_url), "rel": "self"}],
        "status": "CURRENT",
        "min_version": Version::EARLIEST.to_string(),
        "version": Version::LATEST.to_string(),
    })
}

fn root(call: &Call) -> Value {
    json!({
        "name": "Ironlease",
        "description": "A bare-metal provisioning cluster that serves the OpenStack Ironic API.",
        "default_version": version(call),
        "versions": [version(call)],
    })
}

fn v1(call: &Call) -> Value {
    let version = version(call);
    let mut body = json!({
        "id": "v1",
        "links": version["links"],
        "media_types": {"base": "application/json", "type": "application/vnd.openstack.ironic.v1+json"},
        "version": version,
    });
    let collections = [
        ("chassis", 1),
        ("nodes", 1),
        ("ports", 1),
        ("drivers", 1),
        ("lookup", since::RAMDISK_ROUTES),
        ("heartbeat", since::RAMDISK_ROUTES),
        ("portgroups", since::PORT_GROUPS),
        ("volume", since::VOLUMES),
        ("conductors", since::CONDUCTORS),
        ("allocations", since::ALLOCATIONS),
        ("events", since::NEUTRON_EVENTS),
        ("deploy_templates", since::DEPLOY_TEMPLATES),
        ("shards", since::SHARDS),
        ("continue_inspection", since::CONTINUE_INSPECTION),
        ("runbooks", since::RUNBOOKS),
        ("inspection_rules", since::INSPECTION_RULES),
    ];
    for (name, _) in collections.into_iter().filter(|(_, since)| call.version.has(*since)) {
        body[name] = json!(links(call, format!("{name}/")));
    }
    body
}

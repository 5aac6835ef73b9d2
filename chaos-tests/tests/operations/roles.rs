//! Every route that `/openapi.json` lists, against every role.

use std::collections::BTreeMap;

use ironlease::client::Client;
use serde_json::{Value, json};

use crate::secured::*;
use crate::support::*;

/// Each as a method and a route, whose parameters are `*`.
const OPEN: &str = "GET /, GET /v1, GET /healthz, GET /readyz, GET /openapi.json, GET /ui, GET /ui/*, \
    GET /v1/lookup, POST /v1/heartbeat, POST /v1/heartbeat/*, POST /v1/continue_inspection, \
    POST /fleet/v1/nodes/*/phone_home, GET /fleet/v1/nodes/*/config_drive.img";
/// They are no part of the API that the document describes.
const UNLISTED: &str = "GET /healthz, GET /readyz, GET /metrics, GET /openapi.json, GET /ui, GET /ui/*, \
    GET /boot/ipxe, GET /boot/files/*, GET /boot/macs/*/ipxe, GET /boot/nodes/*/*/boot.iso";
/// Apart from Heat's.
const MEMBERS_WRITES: &str = "PATCH /v1/nodes/*, PUT /v1/nodes/*/states/provision, PUT /v1/nodes/*/states/power, \
    PUT /v1/nodes/*/states/console, \
    DELETE /v1/nodes/*/allocation, POST /v1/allocations, PATCH /v1/allocations/*, DELETE /v1/allocations/*, \
    POST /fleet/v1/instances, DELETE /fleet/v1/instances/*, POST /fleet/v1/images, DELETE /fleet/v1/images/*, \
    POST /fleet/v1/networks, DELETE /fleet/v1/networks/*, DELETE /fleet/v1/vifs/*, \
    POST /fleet/v1/keypairs, DELETE /fleet/v1/keypairs/*, \
    POST /fleet/v1/instances/*/replace, POST /fleet/v1/instances/*/report, POST /fleet/v1/nodes/*/report, \
    POST /fleet/v1/instances/*/reboot, POST /fleet/v1/instances/*/rebuild, POST /fleet/v1/instances/*/rescue, \
    POST /fleet/v1/instances/*/unrescue, POST /fleet/v1/groups, DELETE /fleet/v1/groups/*, \
    POST /fleet/v1/rollouts, DELETE /fleet/v1/rollouts/*, POST /fleet/v1/rollouts/*/pause, \
    POST /fleet/v1/rollouts/*/resume, POST /fleet/v1/rollouts/*/cancel";
/// They hold what is on a tenant's disk or console, or what may be a secret.
const NO_READERS: &str = "GET /fleet/v1/images/*/file, GET /v1/inspection_rules, GET /v1/inspection_rules/*, \
    GET /v1/nodes/*/vendor_passthru, GET /v1/nodes/*/vendor_passthru/*, GET /v1/nodes/*/states/console, \
    GET /v1/nodes/states/console/*, GET /fleet/v1/nodes/*/console, \
    GET /v1/nodes/*/vmedia, GET /v1/drivers/*/vendor_passthru";

pub async fn all_routes(client: &Client) -> Vec<String> {
    let document = client.get("/openapi.json").await.unwrap();
    let mut routes = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        let segments: Vec<_> =
            path.split('/').map(|part| if part.starts_with('{') { "*" } else { part }).collect();
        let methods =
            ["get", "post", "put", "patch", "delete"].into_iter().filter(|method| item.get(method).is_some());
        routes.extend(methods.map(|method| format!("{} {}", method.to_uppercase(), segments.join("/"))));
    }
    assert!(routes.len() > 150, "{routes:#?}");
    routes.extend(UNLISTED.split(", ").map(str::to_owned));
    routes
}

/// Fills each parameter with what `idents` has for the segment before it.
pub fn filled(route: &str, idents: &BTreeMap<&str, String>) -> String {
    let mut segments: Vec<_> = route.split('/').collect();
    for place in 1..segments.len() {
        if segments[place] == "*" {
            segments[place] = idents.get(segments[place - 1]).map_or("absent", String::as_str);
        }
    }
    segments.join("/")
}

/// It does not wait for the end of an event stream.
pub async fn visit(client: &Client, line: &str) -> (u16, String) {
    let response = request(client, line, Value::Null).send().await.unwrap();
    let is_stream = response.headers().get("content-type").is_some_and(|kind| kind == "text/event-stream");
    (response.status().as_u16(), if is_stream { String::new() } else { response.text().await.unwrap() })
}

/// Gives blue one of everything, and returns their UUIDs by collection.
async fn furnish(Tenants { stage, blue, .. }: &Tenants) -> BTreeMap<&'static str, String> {
    let node = stage.nodes().await.unwrap()[0]["uuid"].take();
    let (admin, image) = (stage.client(), stage.image("good.iso"));
    let mut idents = BTreeMap::from([("nodes", text(&node).to_owned())]);
    for (client, path, body) in [
        (admin, "/v1/ports", json!({"node_uuid": node, "address": "02:00:00:00:00:01"})),
        (admin, "/v1/portgroups", json!({"node_uuid": node})),
        (admin, "/v1/volume/connectors", json!({"node_uuid": node, "type": "iqn", "connector_id": "a"})),
        (
            admin,
            "/v1/volume/targets",
            json!({"node_uuid": node, "volume_type": "iscsi", "boot_index": 0, "volume_id": "a"}),
        ),
        (admin, "/fleet/v1/images", json!({"name": "common", "url": image})),
        (blue, "/fleet/v1/images", json!({"name": "i", "url": "http://images.invalid/never-fetched.iso"})),
        (blue, "/fleet/v1/networks", json!({"name": "n", "cidr": "10.0.0.0/24"})),
        (blue, "/fleet/v1/keypairs", json!({"name": "k", "public_key": "ssh-ed25519 AAAA"})),
        (blue, "/fleet/v1/instances?wait=true", json!({"name": "i", "image": "common", "networks": ["n"]})),
        (blue, "/fleet/v1/groups?wait=true", json!({"name": "g", "count": 1, "image": "common"})),
        (blue, "/fleet/v1/rollouts?wait=true", json!({"name": "r", "group": "g", "image": "common"})),
        (blue, "/v1/allocations", json!({"resource_class": "sim"})),
    ] {
        let made = client.post(path, body).await.unwrap_or_else(|error| panic!("{path}: {error}"));
        idents.insert(
            path.trim_end_matches("?wait=true").rsplit('/').next().unwrap(),
            text(&made["uuid"]).into(),
        );
    }
    idents.insert("vifs", text(&blue.list("/fleet/v1/vifs").await.unwrap()[0]["uuid"]).into());
    let stack = create_stack(blue, "blue", "s", json!({"it": {"type": "OS::Heat::None"}})).await;
    idents.insert("stacks", text(&stack["id"]).into());
    idents
}

#[tokio::test]
async fn every_route_lets_in_only_the_roles_that_it_should() {
    let tenants = Tenants::start(embedded()).await;
    let Tenants { stage, reader, blue_reader, blue, red } = &tenants;
    let (nobody, blues) = (anonymous(stage), furnish(&tenants).await);
    let in_project = |project: &str, idents: &BTreeMap<&'static str, String>| {
        idents.clone().into_iter().chain([("v1", project.to_owned())]).collect::<BTreeMap<_, _>>()
    };
    let mut wrongs = Vec::new();
    for route in all_routes(&nobody).await {
        let is_in = |list: &str| list.split(", ").any(|one| one == route);
        let (is_read, is_heat) = (route.starts_with("GET"), route.contains(" /heat/"));
        let is_open = is_in(OPEN) || route.starts_with("GET /boot/");
        // What is allowed to write gets a record that does not exist, and an empty body.
        let harmless = filled(&route, &in_project("blue", &BTreeMap::new()));
        let on_blues = filled(&route, &in_project("blue", &blues));
        let mut expect = async |role, client, line: &str, is_right: &dyn Fn(u16, &str) -> bool| {
            let (status, body) = visit(client, line).await;
            if !is_right(status, &body) {
                wrongs.push(format!("{role}: {route} gave {status}: {body:.200}"));
            }
        };
        let gate_says = |refusal: u16, is_refused: bool| {
            move |status: u16, _: &str| {
                if is_refused { status == refusal } else { ![401, 403].contains(&status) }
            }
        };

        expect("nobody", &nobody, &harmless, &gate_says(401, !is_open)).await;
        if is_open {
            continue;
        }
        expect("admin", stage.client(), &harmless, &gate_says(403, false)).await;
        expect("reader", reader, &on_blues, &gate_says(403, !is_read || is_in(NO_READERS))).await;
        if is_read {
            // What a project's reader is let into, it finds: its own records are not hidden from it.
            let (seen_by_admin, _) = visit(stage.client(), &on_blues).await;
            for client in [blue_reader, blue] {
                expect("blue", client, &on_blues, &|status, _| [403, seen_by_admin].contains(&status)).await;
            }
        } else {
            expect("blue's reader", blue_reader, &on_blues, &gate_says(403, true)).await;
            expect("blue", blue, &harmless, &gate_says(403, !is_heat && !is_in(MEMBERS_WRITES))).await;
        }
        for line in [on_blues.clone(), filled(&route, &in_project("red", &blues))] {
            let is_blues = |text: &str| blues.values().any(|uuid| text.contains(uuid));
            let learns_nothing = |status, body: &str| match is_blues(&line) {
                true => [400, 403, 404].contains(&status),
                false => !is_blues(body),
            };
            expect("red", red, &line, &learns_nothing).await;
        }
    }
    assert!(wrongs.is_empty(), "{}", wrongs.join("\n"));
}

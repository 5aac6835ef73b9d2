//! Versions, errors, nodes and lists, as Ironic 39 serves them.

use ironlease::client::Client;
use reqwest::header::{HeaderMap, HeaderName};
use serde_json::{Value, json};

use crate::support::*;

const VERSION: &str = "x-openstack-ironic-api-version";
const INSTANCE: &str = "0b1e5a52-7d0e-4f5c-9a3e-1c2d3e4f5a6b";

/// Sends these headers in place of the client's own version.
async fn send_with(client: &Client, headers: &[(&'static str, &str)], line: &str, body: Value) -> Answer {
    let (http, request) = request(client, line, body).build_split();
    let mut request = request.unwrap();
    request.headers_mut().remove(VERSION);
    let headers = headers.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()));
    Answer::to(reqwest::RequestBuilder::from_parts(http, request).headers(HeaderMap::from_iter(headers)))
        .await
}

#[tokio::test]
async fn versions_are_discovered_and_negotiated() {
    let stage = embedded().start().await.unwrap();
    let root = stage.client().get("/").await.unwrap();
    assert_eq!(root["versions"], json!([root["default_version"]]));
    assert_has(
        &root["default_version"],
        json!({"id": "v1", "status": "CURRENT", "min_version": "1.1", "version": "1.115"}),
    );

    let range = [Some("1.1"), Some("1.115")];
    for (headers, status, used, limits) in [
        (&[][..], 200, Some("1.1"), range),
        (&[(VERSION, "1.50")], 200, Some("1.50"), range),
        (&[(VERSION, "latest")], 200, Some("1.115"), range),
        (&[(VERSION, "1.50"), ("openstack-api-version", "baremetal 1.60")], 200, Some("1.60"), range),
        (&[(VERSION, "1.116")], 406, None, range),
        (&[(VERSION, "2.1")], 406, None, range),
        (&[(VERSION, "newest")], 406, None, [None; 2]),
    ] {
        let answer = send_with(stage.client(), headers, "GET /v1/nodes", Value::Null).await.is(status);
        let shown =
            ["minimum", "maximum"].map(|end| answer.header(&format!("x-openstack-ironic-api-{end}-version")));
        assert_eq!((answer.header(VERSION), shown), (used, limits), "{headers:?}");
    }
}

#[tokio::test]
async fn an_old_version_gets_old_behaviour() {
    let stage = embedded().start().await.unwrap();
    let at =
        async |version, line: &str, body| send_with(stage.client(), &[(VERSION, version)], line, body).await;
    for (version, state) in [("1.1", json!(null)), ("1.10", json!("available")), ("1.11", json!("enroll"))] {
        let node = at(version, "POST /v1/nodes", json!({"driver": "fake-hardware"})).await.is(201).json();
        assert_eq!((&node["provision_state"], node.get("conductor")), (&state, None), "{version}");
    }
    create_fake(stage.client(), "named").await;
    for (version, line, status) in [
        ("1.4", "GET /v1/nodes/named", 404),
        ("1.5", "GET /v1/nodes/named", 200),
        ("1.48", "GET /v1/conductors", 404),
        ("1.20", "GET /v1/nodes?resource_class=a", 406),
        ("1.49", "GET /v1/nodes?fields=owner", 406),
    ] {
        at(version, line, Value::Null).await.is(status);
    }
    at("1.49", "PATCH /v1/nodes/named", add("/owner", "me")).await.is(406);
}

#[tokio::test]
async fn errors_have_ironics_two_shapes() {
    let stage = embedded().start().await.unwrap();
    let missing = ask(stage.client(), "GET /v1/nodes/none").await.is(404);
    assert_has(&missing.error(), json!({"faultcode": "Client", "debuginfo": null}));
    assert_says(text(&missing.error()["faultstring"]), "Node none could not be found.");
    assert_eq!(missing.header(VERSION), Some("1.115"));
    assert_has(
        &ask(stage.client(), "GET /v1/nothing").await.is(404).error(),
        json!({"code": 404, "title": "Not Found"}),
    );

    let problem = ask(stage.client(), "GET /fleet/v1/nodes/none").await.is(404);
    assert_eq!(problem.header("content-type"), Some("application/problem+json"));
    assert_has(&problem.json(), json!({"status": 404, "code": "not_found"}));
}

#[tokio::test]
async fn a_node_is_created_found_and_deleted() {
    let stage = embedded().start().await.unwrap();
    let (client, body) = (stage.client(), json!({"name": "one", "driver": "fake-hardware"}));
    let created = send(client, "POST /v1/nodes", body.clone()).await.is(201);
    let (node, time) = (created.json(), text(&created.json()["created_at"]).replace(char::is_numeric, "0"));
    let path = format!("/v1/nodes/{}", text(&node["uuid"]));
    assert_eq!(created.header("location").unwrap(), format!("{}{path}", client.url()));
    assert_eq!(time, "0000-00-00T00:00:00.000000+00:00");
    assert_eq!(client.get(&path).await.unwrap(), node);

    for (refused, status) in [
        (body.clone(), 409),
        (json!({"driver": "fake-hardware", "uuid": node["uuid"]}), 409),
        (json!({"driver": "fake-hardware", "name": "detail"}), 400),
        (json!({"driver": "fake-hardware", "colour": "red"}), 400),
        (json!({"driver": "fake-hardware", "protected": true}), 400),
        (json!({"driver": "nonesuch"}), 400),
        (json!({}), 400),
    ] {
        send(client, "POST /v1/nodes", refused).await.is(status);
    }

    client.patch(&path, add("/instance_uuid", INSTANCE)).await.unwrap();
    ask(client, "DELETE /v1/nodes/one").await.is(409);
    client.patch(&path, json!([{"op": "remove", "path": "/instance_uuid"}])).await.unwrap();
    ask(client, "DELETE /v1/nodes/one").await.is(204);
    ask(client, "DELETE /v1/nodes/one").await.is(404);
    send(client, "POST /v1/nodes", body).await.is(201);
}

#[tokio::test]
async fn a_patch_applies_whole_or_not_at_all() {
    let stage = embedded().start().await.unwrap();
    create_fake(stage.client(), "taken").await;
    create_fake(stage.client(), "one").await;
    let patch = async |operations| send(stage.client(), "PATCH /v1/nodes/one", operations).await;
    patch(json!([])).await.is(200);
    patch(add("/instance_uuid", INSTANCE)).await.is(200);
    let before = patch(add("/extra", json!({"kept": 1, "password": "shown"}))).await.is(200).json();
    assert_eq!(before["extra"]["password"], "shown");

    for (op, path, value, status) in [
        ("replace", "/extra/absent", "x", 400),
        ("remove", "/extra/absent", "x", 400),
        ("copy", "/name", "one", 400),
        ("add", "/colour", "red", 400),
        ("add", "/retired_reason", "Not retired.", 400),
        ("add", "/uuid", INSTANCE, 400),
        ("replace", "/provision_state", "active", 400),
        ("replace", "/power_state", "power on", 400),
        ("remove", "/driver", "x", 400),
        ("replace", "/name", "taken", 409),
        ("replace", "/instance_uuid", &INSTANCE.replace('0', "9"), 409),
    ] {
        patch(json!([{"op": "remove", "path": "/extra/kept"}, {"op": op, "path": path, "value": value}]))
            .await
            .is(status);
    }
    assert_eq!(stage.client().get("/v1/nodes/one").await.unwrap(), before);
    assert_eq!(patch(json!([{"op": "remove", "path": "/extra"}])).await.is(200).json()["extra"], json!({}));
}

#[tokio::test]
async fn lists_are_filtered_sorted_and_paged() {
    let stage = embedded().start().await.unwrap();
    let client = stage.client();
    for (name, class) in [("c", "big"), ("a", "small"), ("d", "big"), ("b", "big")] {
        client
            .post("/v1/nodes", json!({"name": name, "driver": "fake-hardware", "resource_class": class}))
            .await
            .unwrap();
    }
    client.put("/v1/nodes/d/maintenance", json!({})).await.unwrap();
    for (query, names) in [
        ("limit=1", "cadb"),
        ("limit=99999", "cadb"),
        ("limit=3&sort_dir=desc", "bdac"),
        ("limit=1&sort_key=name", "abcd"),
        ("limit=1&sort_key=resource_class&sort_dir=desc", "abdc"),
        ("limit=1&resource_class=big", "cdb"),
        ("limit=1&maintenance=true", "d"),
        ("limit=1&provision_state=enroll&maintenance=false&sort_dir=desc", "bac"),
        ("driver=redfish", ""),
    ] {
        let nodes = client.list(&format!("/v1/nodes?{query}")).await.unwrap();
        assert_eq!(nodes.iter().map(|node| text(&node["name"])).collect::<String>(), names, "{query}");
    }

    let full = client.get("/v1/nodes/?limit=4").await.unwrap();
    assert!(text(&full["next"]).starts_with(&format!("{}/v1/nodes?", client.url())));
    assert!(text(&full["next"]).ends_with(&format!("limit=4&marker={}", text(&full["nodes"][3]["uuid"]))));
    let picked = client.get("/v1/nodes?fields=name").await.unwrap();
    assert_eq!(picked.get("next"), None);
    assert_eq!(Vec::from_iter(picked["nodes"][0].as_object().unwrap().keys()), ["links", "name"]);
    for (rest, status) in [
        ("?limit=0", 400),
        ("?limit=-1", 400),
        ("?colour=red", 400),
        ("?fault=power_failure", 400),
        ("?fields=colour", 400),
        ("/detail?fields=name", 400),
        (&format!("?marker={INSTANCE}"), 404),
        (".json", 404),
    ] {
        ask(client, &format!("GET /v1/nodes{rest}")).await.is(status);
    }
}

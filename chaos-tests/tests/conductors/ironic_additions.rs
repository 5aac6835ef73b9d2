//! What Ironlease adds to Ironic's API without changing its wire format.

use ironlease::client::Client;
use ironlease_sim::MachineFault;
use serde_json::{Value, json};

use crate::support::*;

on_both_stores!(
    of_writers_with_one_etag_one_wins,
    a_forced_delete_ends_a_stuck_operation_and_history_outlives_it
);

async fn send_if(client: &Client, etag: &str, line: &str, body: Value) -> Answer {
    Answer::to(request(client, line, body).header("if-match", etag)).await
}

fn names(page: &Value) -> String {
    page["nodes"].as_array().unwrap().iter().map(|node| text(&node["name"])).collect()
}

async fn of_writers_with_one_etag_one_wins(plan: ironlease::local::Plan) {
    let stage = plan.start().await.unwrap();
    let client = stage.client();
    for (collection, body) in [("nodes", json!({"driver": "fake-hardware"})), ("chassis", json!({}))] {
        let created = send(client, &format!("POST /v1/{collection}"), body).await.is(201);
        let (path, first) =
            (format!("/v1/{collection}/{}", text(&created.json()["uuid"])), created.header("etag").unwrap());
        let (patch, delete) = (format!("PATCH {path}"), format!("DELETE {path}"));
        assert_eq!(ask(client, &format!("GET {path}")).await.header("etag"), Some(first));

        let racing = (0..8).map(|writer| send_if(client, first, &patch, add("/extra/writer", writer)));
        let (won, lost): (Vec<_>, Vec<_>) =
            futures_util::future::join_all(racing).await.into_iter().partition(|answer| answer.status == 200);
        assert_eq!((won.len(), lost.iter().filter(|answer| answer.status == 412).count()), (1, 7));
        assert_eq!(client.get(&path).await.unwrap()["extra"], won[0].json()["extra"]);

        send_if(client, first, &delete, Value::Null).await.is(412);
        send_if(client, "*", &patch, json!([])).await.is(200);
        send_if(client, &format!("{first}, {}", won[0].header("etag").unwrap()), &delete, Value::Null)
            .await
            .is(204);
    }
    create_fake(client, "one").await;
    send_if(client, "\"1\"", "PUT /v1/nodes/one/states/provision", json!({"target": "manage"})).await.is(412);
    assert_eq!(client.get("/v1/nodes/one").await.unwrap()["provision_state"], "enroll");
}

#[tokio::test]
async fn a_patch_can_test_any_field_and_no_secret() {
    let stage = embedded().start().await.unwrap();
    let node = json!({"name": "one", "driver": "fake-hardware", "driver_info": {"password": "hunter2"}});
    stage.client().post("/v1/nodes", node).await.unwrap();
    for (number, (path, value, status)) in [
        ("/provision_state", json!("enroll"), 200),
        ("/instance_uuid", json!(null), 200),
        ("/provision_state", json!("available"), 409),
        ("/extra/absent", json!(1), 409),
        ("/driver_info/password", json!("hunter2"), 409),
        ("/colour", json!("red"), 400),
    ]
    .into_iter()
    .enumerate()
    {
        let patch = json!([{"op": "add", "path": "/extra/last", "value": number}, {"op": "test", "path": path, "value": value}]);
        send(stage.client(), "PATCH /v1/nodes/one", patch).await.is(status);
    }
    assert_eq!(stage.client().get("/v1/nodes/one").await.unwrap()["extra"], json!({"last": 1}));
}

#[tokio::test]
async fn nodes_are_found_by_trait_name_and_several_states() {
    let stage = embedded().start().await.unwrap();
    let client = stage.client();
    for (name, traits) in
        [("a", json!(["CUSTOM_X"])), ("b", json!(["CUSTOM_X", "CUSTOM_Y"])), ("C", json!([]))]
    {
        create_fake(client, name).await;
        client.put(&format!("/v1/nodes/{name}/traits"), json!({"traits": traits})).await.unwrap();
    }
    client.put("/v1/nodes/b/states/provision", json!({"target": "manage"})).await.unwrap();
    until("b to be manageable", async || {
        client.get("/v1/nodes/b").await.unwrap()["provision_state"] == "manageable"
    })
    .await;
    for (query, found) in [
        ("trait=CUSTOM_X", "ab"),
        ("trait=CUSTOM_X&trait=CUSTOM_Y", "b"),
        ("traits=CUSTOM_X,CUSTOM_Z", ""),
        ("name=C,a,none", "aC"),
        ("name_contains=c", "C"),
        ("provision_state=enroll,manageable", "abC"),
        ("provision_state=active&provision_state=manageable", "b"),
    ] {
        assert_eq!(names(&client.get(&format!("/v1/nodes?{query}")).await.unwrap()), found, "{query}");
    }
    ask(client, "GET /v1/nodes?provision_state=enroll,enrol").await.is(400).says("enrol");
}

#[tokio::test]
async fn paging_goes_on_when_the_markers_node_is_deleted() {
    let stage = on_etcd(2).start().await.unwrap();
    let (client, other) = (stage.conductors[0].client(), stage.conductors[1].client());
    for (order, rest) in [("sort_key=id", "db"), ("sort_dir=desc", "ac"), ("sort_key=name", "cd")] {
        for name in ["c", "a", "d", "b"] {
            create_fake(client, name).await;
        }
        let first = client.get(&format!("/v1/nodes?limit=2&{order}")).await.unwrap();
        for node in first["nodes"].as_array().unwrap() {
            ask(client, &format!("DELETE /v1/nodes/{}", text(&node["uuid"]))).await.is(204);
        }
        let own = format!("/v1/nodes?{order}&marker={}", text(&first["nodes"][1]["uuid"]));
        for path in [text(&first["next"]).strip_prefix(client.url()).unwrap(), &own] {
            assert_eq!(names(&other.get(path).await.unwrap()), rest, "{path}");
        }
        for name in rest.chars() {
            ask(client, &format!("DELETE /v1/nodes/{name}")).await.is(204);
        }
    }
}

#[tokio::test]
async fn a_next_link_holds_when_its_marker_is_renamed_or_long_forgotten() {
    let stage = embedded().start().await.unwrap();
    let client = stage.client();
    for name in ["a", "b", "c"] {
        create_fake(client, name).await;
    }
    let first = client.get("/v1/nodes?limit=1&sort_key=name").await.unwrap();
    let next = text(&first["next"]).strip_prefix(client.url()).unwrap();
    client.patch("/v1/nodes/a", add("/name", "z")).await.unwrap();
    assert_eq!(names(&client.get(next).await.unwrap()), "b");

    ask(client, "DELETE /v1/nodes/z").await.is(204);
    let churn = (0..130).map(async |number| {
        create_fake(client, &format!("n{number}")).await;
        ask(client, &format!("DELETE /v1/nodes/n{number}")).await.is(204);
    });
    futures_util::future::join_all(churn).await;
    assert_eq!(names(&client.get(next).await.unwrap()), "b");
    ask(client, &format!("GET /v1/nodes?sort_key=name&marker={}", text(&first["nodes"][0]["uuid"])))
        .await
        .is(404);
}

async fn a_forced_delete_ends_a_stuck_operation_and_history_outlives_it(plan: ironlease::local::Plan) {
    let stage = enrolled(plan).await;
    let (client, path) = (stage.client(), format!("/v1/nodes/{}", stage.name(0)));
    let uuid = client.patch(&path, add("/description", "Rack 4")).await.unwrap()["uuid"].take();
    let never =
        send(client, "POST /v1/nodes", json!({"driver": "fake-hardware", "uuid": uuid})).await.is(409);
    assert_eq!((never.header("x-ironlease-error"), never.header("retry-after")), (Some("conflict"), None));

    stage.sim.set_faults(0, &[MachineFault::StallsPowerOn]);
    stage.deploy(0, "good.iso").await.unwrap();
    node_when(&stage, 0, |node| node["step"] == "power_on").await;
    let busy = ask(client, &format!("DELETE {path}")).await.is(409);
    assert_eq!((busy.header("x-ironlease-error"), busy.header("retry-after")), (Some("busy"), Some("2")));
    ask(client, &format!("DELETE {path}?force=true")).await.is(204);
    ask(client, &format!("GET {path}")).await.is(404);

    let history =
        client.list(&format!("/v1/nodes/{}/history?detail=true&limit=3", text(&uuid))).await.unwrap();
    let told = column(&history, "event").to_string();
    let mut rest = told.as_str();
    for words in ["Enrolled", "Changed description.", "from available to deploying", "forced", "Deleted."] {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("{words} is not in its place in {told}")).1;
    }
    let newest = client.get(&format!("{path}/history?sort_dir=desc&limit=1")).await.unwrap();
    let link = text(&newest["history"][0]["links"][0]["href"]).strip_prefix(client.url()).unwrap();
    assert_eq!(Some(&client.get(link).await.unwrap()), history.last());

    // Nothing of the old node's operation stands in the way of a new node with its UUID.
    client
        .post("/v1/nodes", json!({"driver": "fake-hardware", "uuid": uuid, "name": stage.name(0)}))
        .await
        .unwrap();
    client.put(&format!("{path}/states/provision"), json!({"target": "manage"})).await.unwrap();
    assert_ends_as(&stage, 0, "manageable").await;
}

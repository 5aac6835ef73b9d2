//! Malformed, huge and deeply nested input is the client's mistake, and harms nothing.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::support::*;

const ROUTES_WITH_BODIES: [&str; 13] = [
    "POST /v1/nodes",
    "PATCH /v1/nodes/target",
    "PUT /v1/nodes/target/states/provision",
    "PUT /v1/nodes/target/states/power",
    "PUT /v1/nodes/target/states/boot_mode",
    "PUT /v1/nodes/target/maintenance",
    "PUT /v1/nodes/target/management/boot_device",
    "PUT /v1/nodes/target/traits",
    "POST /v1/ports",
    "POST /v1/allocations",
    "POST /fleet/v1/instances",
    "POST /fleet/v1/images",
    "POST /fleet/v1/tickets/none/resolve",
];

fn nested(depth: usize) -> String {
    format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth))
}

#[tokio::test]
async fn no_route_accepts_a_malformed_body() {
    let stage = embedded().start().await.unwrap();
    let before = create_fake(stage.client(), "target").await;
    let bodies: [Vec<u8>; 9] = [
        "{".into(),
        "null".into(),
        "1e999".into(),
        r#"["manage"]"#.into(),
        r#"{"driver": "fake-hardware"} trailing"#.into(),
        b"{\"name\": \"\xff\xfe\"}".into(),
        "[".repeat(500_000).into(),
        nested(100_000).into(),
        json!({"x".repeat(500_000): 1}).to_string().into(),
    ];
    for (line, body) in ROUTES_WITH_BODIES.iter().flat_map(|line| bodies.iter().map(move |body| (line, body)))
    {
        let answer = Answer::to(request(stage.client(), line, Value::Null).body(body.clone())).await;
        assert_eq!(answer.status, 400, "{line} with {:.40}", String::from_utf8_lossy(body));
        assert!(answer.text.len() < 2000, "{line} repeats its input");
    }
    assert_eq!(json!(stage.client().list("/v1/nodes/detail").await.unwrap()), json!([before]));
}

#[tokio::test]
async fn a_field_of_the_wrong_type_or_size_is_refused_by_name() {
    let stage = embedded().start().await.unwrap();
    create_fake(stage.client(), "target").await;
    for (field, value) in [
        ("name", json!("two words")),
        ("name", json!("n".repeat(256))),
        ("name", json!("nul\0")),
        ("name", json!(7)),
        ("extra", json!([])),
        ("extra", json!({"bulk": "x".repeat(100_000)})),
        ("extra", serde_json::from_str(&nested(100)).unwrap()),
        ("driver_info", serde_json::from_str(&nested(100)).unwrap()),
        ("description", json!("x".repeat(5000))),
        ("instance_uuid", json!("not-a-uuid")),
        ("maintenance", json!("perhaps")),
    ] {
        send(stage.client(), "POST /v1/nodes", json!({"driver": "fake-hardware", field: value}))
            .await
            .is(400)
            .says(field);
        send(stage.client(), "PATCH /v1/nodes/target", add(&format!("/{field}"), value))
            .await
            .is(400)
            .says(field);
    }
}

#[tokio::test]
async fn a_patch_cannot_build_what_a_body_may_not_hold() {
    let stage = embedded().start().await.unwrap();
    create_fake(stage.client(), "target").await;
    let add_object = |path: String| json!({"op": "add", "path": path, "value": {}});
    let deepening: Value =
        (1..900).map(|depth| add_object(format!("/extra{}", "/a".repeat(depth)))).collect();
    let endless: Value = (0..5000).map(|key| add_object(format!("/extra/{key}"))).collect();
    for patch in [deepening, endless] {
        send(stage.client(), "PATCH /v1/nodes/target", patch).await.is(400);
    }
}

#[tokio::test]
async fn the_largest_node_that_is_accepted_can_be_stored() {
    let stage = on_etcd(1).start().await.unwrap();
    let (bulk, mut node) =
        (json!({"password": "p", "bulk": "\"".repeat(32_000)}), json!({"driver": "fake-hardware"}));
    for field in ["driver_info", "instance_info", "properties", "extra"] {
        node[field] = bulk.clone();
    }
    assert_eq!(send(stage.client(), "POST /v1/nodes", node).await.is(201).json()["extra"], bulk);
}

#[tokio::test]
async fn an_odd_path_or_query_is_the_clients_mistake() {
    let stage = embedded().start().await.unwrap();
    for (line, status) in [
        ("GET /v1/nodes/%ff", 400),
        ("GET /v1/nodes/%00", 400),
        ("GET /v1//nodes", 404),
        ("GET /v1/nodes?limit=1e9", 400),
        ("GET /v1/nodes?limit=1&limit=2", 400),
        ("GET /v1/nodes?sort_key=nothing", 400),
        ("GET /v1/nodes?maintenance=perhaps", 400),
        ("GET /v1/ports?address=nonsense", 400),
        ("GET /fleet/v1/hints?marker=nonsense", 400),
        ("DELETE /fleet/v1/nodes/none/reservation?abort=perhaps", 400),
        ("PUT /v1/nodes", 405),
        (&format!("GET /v1/nodes/{}", "n".repeat(30_000)), 400),
    ] {
        let answer = ask(stage.client(), line).await;
        assert_eq!(answer.status, status, "{line:.80}");
        assert!(answer.json().is_object() && answer.text.len() < 2000, "{line:.80}");
    }
}

#[tokio::test]
async fn a_huge_body_is_refused_before_it_is_sent() {
    let stage = embedded().start().await.unwrap();
    let mut socket = TcpStream::connect(stage.client().url().trim_start_matches("http://")).await.unwrap();
    socket
        .write_all(b"POST /v1/nodes HTTP/1.1\r\nHost: a\r\nContent-Length: 9000000000\r\n\r\n")
        .await
        .unwrap();
    assert_says(&BufReader::new(socket).lines().next_line().await.unwrap().unwrap(), " 413 ");
}

#[tokio::test]
async fn a_web_page_of_another_origin_can_change_nothing() {
    let stage = embedded().start().await.unwrap();
    for (origin, status) in [("http://elsewhere.example", 403), ("null", 403), (stage.client().url(), 201)] {
        let create = request(stage.client(), "POST /v1/nodes", json!({"driver": "fake-hardware"}));
        Answer::to(create.header("origin", origin)).await.is(status);
    }
}

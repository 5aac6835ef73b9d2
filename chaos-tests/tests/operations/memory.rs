//! What large bodies and slow readers can make a conductor hold.

use futures_util::future::join_all;
use ironlease::local::{Stage, TIMEOUT};
use serde_json::{Value, json};

use crate::limits::connect;
use crate::secured::settled_stack;
use crate::support::*;

/// The most that the conductor has ever had resident.
fn peak_mib(stage: &Stage) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", stage.conductors[0].pid().unwrap()));
    let status = status.unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10
}

#[track_caller]
fn assert_grew_little(stage: &Stage, before: usize) {
    let growth = peak_mib(stage) - before;
    assert!(growth < 256, "the conductor grew by {growth} MiB");
}

fn list(item: &str, count: usize) -> String {
    format!("[{}]", vec![item; count].join(","))
}

async fn send_at_once(stage: &Stage, count: usize, line: &str, body: &str) -> Vec<Answer> {
    let one = |_| Answer::to(request(stage.client(), line, Value::Null).body(body.to_owned()));
    join_all((0..count).map(one)).await
}

#[tokio::test]
async fn bodies_of_many_small_values_take_little_memory() {
    let stage = embedded().set("limits-queue-time", "1m").start().await.unwrap();
    create_fake(stage.client(), "n").await;
    let before = peak_mib(&stage);
    // The second is within the limits, so it is parsed.
    for (bulk, is_refused) in [(list(r#"{"":0}"#, 149_000), true), (list(r#"{"":0}"#, 39_000), false)] {
        for (line, body, status) in [
            ("POST /v1/continue_inspection", format!(r#"{{"inventory":{{"a":{bulk}}}}}"#), 404),
            ("PATCH /v1/nodes/n", format!(r#"[{{"op":"add","path":"/extra/a","value":{bulk}}}]"#), 400),
        ] {
            let answers = send_at_once(&stage, 16, line, &body).await;
            assert_grew_little(&stage, before);
            answers.into_iter().for_each(|answer| drop(answer.is(if is_refused { 413 } else { status })));
        }
    }
}

#[tokio::test]
async fn readers_that_stall_hold_little_and_give_way() {
    const NODES: usize = 100;
    let stage = embedded().set("limits-queue-time", "1m").start().await.unwrap();
    let bulk = json!({"bulk": "x".repeat(60_000)});
    let node = json!({"driver": "fake-hardware", "extra": bulk, "properties": bulk, "instance_info": bulk});
    for _ in 0..NODES {
        stage.client().post("/v1/nodes", node.clone()).await.unwrap();
    }
    let before = peak_mib(&stage);
    let asking = "GET /v1/nodes/detail HTTP/1.1\r\nhost: a\r\n\r\n";
    let stalled = join_all((0..24).map(|_| connect(&stage, asking))).await;
    let answered = join_all(stalled.iter().map(|socket| socket.readable()));
    tokio::time::timeout(TIMEOUT, answered).await.unwrap();

    assert_eq!(stage.client().list("/v1/nodes/detail").await.unwrap().len(), NODES);
    assert_grew_little(&stage, before);
}

#[tokio::test]
async fn templates_of_many_small_values_take_little_memory() {
    let stage = embedded().set("limits-queue-time", "1m").start().await.unwrap();
    let before = peak_mib(&stage);
    let template =
        format!("heat_template_version: wallaby\noutputs: {{a: {{value: {}}}}}", list("{a}", 120_000));
    let body = json!({"stack_name": "s", "template": template}).to_string();
    let answers = send_at_once(&stage, 4, "POST /heat/v1/p/stacks", &body).await;
    assert_grew_little(&stage, before);
    answers.into_iter().for_each(|answer| drop(answer.is(400).says("lists and maps")));
}

#[tokio::test]
async fn a_stacks_outputs_are_limited_together() {
    let stage = embedded().start().await.unwrap();
    let text = json!({"type": "OS::Heat::Value", "properties": {"value": "x".repeat(60_000)}});
    let output = json!({"value": {"list_join": ["", vec![json!({"get_attr": ["text", "value"]}); 50]]}});
    let outputs: Value = (0..100).map(|index| (format!("o{index:02}"), output.clone())).collect();
    let template =
        json!({"heat_template_version": "wallaby", "resources": {"text": text}, "outputs": outputs});
    let before = peak_mib(&stage);
    let body = json!({"stack_name": "s", "template": template});
    stage.client().post("/heat/v1/p/stacks", body).await.unwrap();
    let stack = settled_stack(stage.client(), "p", "s").await;
    assert_grew_little(&stage, before);
    assert_eq!(stack["outputs"][0]["output_value"].as_str().map(str::len), Some(3_000_000));
    assert_says(stack["outputs"][99]["output_error"].as_str().unwrap(), "by itself");
    let alone = format!("GET /heat/v1/p/stacks/s/{}/outputs/o99", stack["id"].as_str().unwrap());
    assert!(ask(stage.client(), &alone).await.is(200).text.len() > 3_000_000);
}

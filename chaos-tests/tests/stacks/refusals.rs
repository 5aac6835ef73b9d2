//! Templates that are refused before anything is created.

use anyhow::Result;
use reqwest::StatusCode;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::cloud::{Cloud, HEAT, example, of, plan, refusal, server, text};

fn written(body: &str) -> Value {
    json!({"template": format!("heat_template_version: wallaby\n{body}")})
}

fn security_group() -> Value {
    of(
        json!({"web": {"type": "OS::Neutron::SecurityGroup", "properties": {"rules": [{"protocol": "icmp"}]}}}),
    )
}

#[tokio::test]
async fn a_bad_template_gets_a_400_that_says_why() -> Result<()> {
    let cloud = Cloud::start(plan(0)).await?;
    let after = |other: &str| json!({"type": "OS::Heat::None", "depends_on": other});
    let bomb: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let recursive = written("resources: {again: {type: self.yaml}}")["template"].take();
    let deep = (0..100).fold(json!(0), |inner, _| json!([inner]));
    for (body, words) in [
        (of(json!({"a": after("b"), "b": after("a")})), "in a cycle"),
        (written(&format!("a0: &a0 x\n{bomb}")), "aliases expand"),
        (written(&format!("#{}", "x".repeat(600 << 10))), "512 KiB"),
        (written(&format!("a:\n{}", "- ".repeat(100_000))), "40 levels"),
        (of(json!({"a": {"type": "OS::Heat::Value", "properties": {"value": deep}}})), "40 levels"),
        (json!({"template": recursive, "files": {"self.yaml": recursive}}), "self.yaml"),
        (of(json!({"a": {"type": "OS::Cinder::Volume"}})), "OS::Cinder::Volume"),
        (of(json!({"a": server(json!({"scheduler_hints": {"same_host": "g"}}))})), "scheduler_hints"),
        (security_group(), "unenforced_security_groups"),
    ] {
        let (status, answer) = refusal(cloud.begin_create("s", body).await)?;
        assert!(status == StatusCode::BAD_REQUEST && answer.contains(words), "{words}: {status} {answer}");
    }
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn a_huge_request_gets_its_400_before_it_is_sent() -> Result<()> {
    let cloud = Cloud::start(plan(0)).await?;
    let mut socket = TcpStream::connect(cloud.client().url().trim_start_matches("http://")).await?;
    let head = format!("POST {HEAT}/stacks HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\n");
    socket.write_all(head.as_bytes()).await?;
    let mut status_line = String::new();
    BufReader::new(socket).read_line(&mut status_line).await?;
    assert_eq!(status_line, "HTTP/1.1 400 Bad Request\r\n");
    Ok(())
}

#[tokio::test]
async fn a_port_indented_under_another_is_pointed_out() -> Result<()> {
    let cloud = Cloud::start(plan(0)).await?;
    let template = text(&example("two-servers.yaml")?["template"])?;
    let (start, end) = (template.find("  port_2:").unwrap(), template.find("  server_1:").unwrap());
    let port_2: String = template[start..end].lines().map(|line| format!("  {line}\n")).collect();
    let slipped = format!("{}{port_2}{}", &template[..start], &template[end..]);
    let words = "`port_2` looks like a definition of its own that is indented under `port_1`";

    let (_, answer) = refusal(cloud.begin_create("s", json!({"template": slipped})).await)?;
    let line = template[..start].lines().count() + 1;
    assert!(answer.contains(words) && answer.contains(&format!("line {line}")), "{answer}");

    std::fs::write(cloud.files.path().join("slipped.yaml"), slipped)?;
    let printed =
        cloud.stack_in(cloud.files.path(), "create -t slipped.yaml s").await.unwrap_err().to_string();
    assert!(printed.contains(words) && printed.contains("resources.port_1.port_2"), "{printed}");
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn a_security_group_that_the_operator_allows_says_that_it_is_not_enforced() -> Result<()> {
    let cloud = Cloud::start(plan(0).set("stacks-unenforced-security-groups", "true")).await?;
    let stack = cloud.create("s", security_group()).await?;
    assert_eq!(stack["warnings"].as_array().map(Vec::len), Some(1), "{stack}");
    assert!(text(&cloud.resource("s", "web").await?["resource_status_reason"])?.contains("not enforced"));
    Ok(())
}

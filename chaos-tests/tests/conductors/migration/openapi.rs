//! `/openapi.json` against a running conductor.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::imports::furnish;
use crate::clients::python_tool;
use crate::support::*;

/// A handler names the parameters and members that it takes when it is sent another.
#[tokio::test]
async fn handlers_take_the_parameters_and_members_that_are_described() {
    let stage = embedded().start().await.unwrap();
    let client = stage.client();
    create_fake(client, "x").await;
    let document = client.get("/openapi.json").await.unwrap();
    let (mut compared, mut disagreements) = (0, Vec::new());
    let mut compare = |line: &str, taken: Option<BTreeSet<&str>>, described: BTreeSet<&str>| {
        compared += usize::from(taken.is_some());
        disagreements.extend(
            taken
                .filter(|taken| *taken != described)
                .map(|taken| format!("{line} takes {taken:?}, and not {described:?}")),
        );
    };
    for (path, methods) in document["paths"].as_object().unwrap() {
        let segments = path.split('/').map(|segment| if segment.starts_with('{') { "x" } else { segment });
        let path = segments.collect::<Vec<_>>().join("/");
        for (method, operation) in methods.as_object().unwrap() {
            let line = format!("{} {path}", method.to_uppercase());
            let answer = ask(client, &format!("{line}?no_such=1")).await;
            assert!(answer.status < 500 && !answer.text.contains("no_such_route"), "{line}: {}", answer.text);
            let listed =
                answer.text.split_once("This route takes: ").and_then(|(_, rest)| rest.split('.').next());
            let parameters =
                operation["parameters"].as_array().unwrap().iter().filter(|it| it["in"] == "query");
            let taken = listed.map(|list| list.split(", ").filter(|name| *name != "none").collect());
            compare(&line, taken, parameters.map(|it| text(&it["name"])).collect());

            let Some(members) = operation.pointer("/requestBody/content/application~1json/schema/properties")
            else {
                continue;
            };
            let answer = send(client, &line, json!({"no_such": 1})).await;
            let listed = answer
                .text
                .split_once("`no_such`, expected")
                .and_then(|(_, rest)| rest.split(" at line").next());
            let taken = listed.map(|list| list.split('`').skip(1).step_by(2).collect());
            compare(&line, taken, members.as_object().unwrap().keys().map(String::as_str).collect());
        }
    }
    assert!(disagreements.is_empty(), "mend the declarations of these routes: {disagreements:#?}");
    assert!(compared > 100, "only {compared} refusals could be read");
}

#[tokio::test]
#[ignore = "run by scripts/test-schemathesis"]
async fn schemathesis_finds_no_server_error_and_no_hang() {
    let devices = std::fs::read_to_string("/proc/net/dev").unwrap();
    let routes = std::fs::read_to_string("/proc/net/route").unwrap();
    assert!(
        routes.lines().count() <= 1,
        "made-up addresses must lead nowhere; use scripts/test-schemathesis:\n{devices}"
    );
    let stage = embedded().start().await.unwrap();
    let client = stage.client();
    for (name, verbs) in [("spare", &["manage", "provide"][..]), ("tenant", &["manage", "provide", "deploy"])]
    {
        create_fake(client, name).await;
        client.put(&format!("/v1/nodes/{name}/states/power"), json!({"target": "power on"})).await.unwrap();
        for verb in verbs {
            stage.settled().await.unwrap();
            client.put(&format!("/v1/nodes/{name}/states/provision"), json!({"target": verb})).await.unwrap();
        }
    }
    stage.settled().await.unwrap();
    furnish(client, "spare", "tenant").await;
    create_fake(client, "x").await;
    let template =
        json!({"heat_template_version": "2021-04-16", "resources": {"x": {"type": "OS::Heat::None"}}});
    client.post("/heat/v1/x/stacks", json!({"stack_name": "x", "template": template})).await.unwrap();

    let examples = std::env::var("EXAMPLES").unwrap_or_else(|_| "20".into());
    let known = include_str!("../../../clients/schemathesis.toml");
    // First on records that exist, which it must not delete, and then on whatever it makes up.
    for (config, arguments) in [(known, &["--exclude-method", "DELETE"][..]), ("", &[])] {
        super::write(&stage, "schemathesis.toml", config);
        let mut command = python_tool(&stage, "schemathesis");
        command
            .current_dir(stage.files.path())
            .env("LC_ALL", "C.UTF-8")
            .args(["run", &format!("{}/openapi.json", client.url())]);
        command.args([
            "--checks",
            "not_a_server_error,response_schema_conformance",
            "--phases",
            "examples,fuzzing",
        ]);
        command.args([
            "--seed",
            "1",
            "--max-examples",
            &examples,
            "--request-timeout",
            "30",
            "--max-redirects",
            "1",
        ]);
        // The first never ends, and the second stops the conductor: both as they should.
        command.args(["--exclude-path", "/fleet/v1/events", "--exclude-path", "/fleet/v1/drain"]);
        command.args(["--suppress-health-check", "all"]).args(arguments);
        assert!(command.status().await.expect("see scripts/test-schemathesis").success());
    }
    assert_eq!(client.get("/readyz").await.unwrap()["status"], Value::from("ready"));
    assert!(!stage.conductors[0].log().contains("panicked"));
}

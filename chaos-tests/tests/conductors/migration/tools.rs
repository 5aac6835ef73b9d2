//! The `baremetal` CLI, openstacksdk and Ansible, unmodified, over the resources and verbs beyond a deploy.

use ironlease_types::hardware::Power;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::clients::{baremetal, python_tool};
use crate::support::*;

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clients");

async fn output_of(command: &mut Command) -> String {
    let output = command.stdin(std::process::Stdio::null()).output().await.expect("see scripts/with-clients");
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{out}\n{err}");
    out
}

#[tokio::test]
async fn openstacksdk_uses_the_resources_and_verbs() {
    let stage = embedded().start().await.unwrap();
    let mut script = python_tool(&stage, "python3");
    let seen = output_of(script.arg(format!("{CLIENTS}/sdk_resources.py")).arg(stage.client().url())).await;
    assert_eq!(
        serde_json::from_str::<Value>(&seen).unwrap(),
        json!({
            "ports": [["52:54:00:00:00:01", {"cable": 7}]],
            "vifs": ["vif-1"],
            "connectors": ["iqn"],
            "templates": ["CUSTOM_GPU"],
            "runbooks": ["CUSTOM_RESET"],
            "allocated": true,
            "states": ["manageable", "manageable", "manageable", "available", "active", "rescue", "active", "available"],
            "left": [],
        })
    );
}

#[tokio::test]
async fn the_baremetal_cli_uses_the_resources_and_verbs() {
    let stage = embedded().start().await.unwrap();
    let (client, file) = (stage.client(), format!("{CLIENTS}/../../examples/rosters/baremetal-create.json"));
    baremetal(&stage, &format!("create {file}")).await;
    let enrolled = super::ironlease(&stage, &format!("enroll --json {file}")).await.exits(0);
    assert_eq!(enrolled.json()["changes"], json!([]), "enroll reads the file as the CLI does");

    let step = |rank: &str| format!(r#"[{{"interface":"bios","step":"factory_reset","args":{{}}{rank}}}]"#);
    baremetal(&stage, &format!("deploy template create CUSTOM_FRESH --steps {}", step(r#","priority":10"#)))
        .await;
    baremetal(&stage, &format!("runbook create --name CUSTOM_RESET --steps {}", step(r#","order":1"#))).await;
    baremetal(&stage, "node vif attach blade-1 vif-1").await;
    let bond = baremetal(&stage, "port group show blade-1-bond -f value -c internal_info").await;
    assert_says(&bond, "vif-1");
    assert_eq!(client.get("/v1/runbooks/CUSTOM_RESET").await.unwrap()["steps"][0]["order"], 1);

    create_fake(client, "fake").await;
    for (verb, state) in [
        ("manage fake".to_owned(), "manageable"),
        ("inspect fake".into(), "manageable"),
        (format!("clean fake --clean-steps {}", step("")), "manageable"),
        ("adopt fake".into(), "active"),
        (format!("service fake --service-steps {}", step("")), "active"),
        ("rescue fake --rescue-password hunter2".into(), "rescue"),
        ("unrescue fake".into(), "active"),
    ] {
        baremetal(&stage, &format!("node {verb}")).await;
        stage.settled().await.unwrap();
        assert_has(
            &client.get("/v1/nodes/fake").await.unwrap(),
            json!({"provision_state": state, "last_error": null}),
        );
    }
}

#[tokio::test]
#[ignore = "run by scripts/test-ansible"]
async fn ansible_enrols_inspects_deploys_and_removes_a_machine() {
    let stage = embedded().machines(1).set("clean-automated", "false").start().await.unwrap();
    let client = stage.client();
    let variables = json!({
        "endpoint": client.url(),
        "driver_info": stage.sim.driver_info(&stage.sim_url, 0),
        "boot_iso": stage.image("good.iso"),
    });
    let play = async |tag: &str| {
        let mut command = python_tool(&stage, "ansible-playbook");
        command.env("LC_ALL", "C.UTF-8").args(["--tags", tag, "--extra-vars", &variables.to_string()]);
        output_of(command.arg(format!("{CLIENTS}/ansible.yaml"))).await
    };

    play("enrol").await;
    assert_eq!(client.list("/v1/nodes/machine/ports").await.unwrap().len(), 2);
    client.get("/v1/deploy_templates/CUSTOM_FRESH").await.unwrap();
    // As with Ironic, the masked password makes the node look changed.
    assert_says(&play("enrol").await, "changed=1 ");

    play("deploy").await;
    let node = client.get("/v1/nodes/machine").await.unwrap();
    assert_eq!(node["provision_state"], "active");
    assert!(node["inspection_finished_at"].is_string());
    assert_eq!(stage.sim.machine(0).booted_image, Some(stage.image("good.iso")));

    play("remove").await;
    assert_eq!(stage.sim.machine(0).power, Power::Off);
    assert!(super::contents(client, &[]).await.is_empty());
}

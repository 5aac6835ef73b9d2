//! An import from real Ironic.

use std::process::Stdio;

use ironlease::client::Client;
use ironlease::local::Stage;
use ironlease_types::hardware::Power;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::process::Child;

use super::imports::furnish;
use super::{assert_same, contents, ironlease, write};
use crate::clients::python_tool;
use crate::support::*;

/// Ironic's stable states, the failures that can be provoked, and how to get there. `break` gives the node a
/// BMC that refuses its login.
const STATES: [(&str, &str); 11] = [
    ("enroll", ""),
    ("manageable", "manage inspect"),
    ("available", "manage provide"),
    ("active", "manage provide deploy"),
    ("rescue", "manage provide deploy rescue"),
    ("error", "manage provide deploy break undeploy"),
    ("clean failed", "manage clean"),
    ("inspect failed", "manage break inspect"),
    ("adopt failed", "manage break adopt"),
    ("deploy failed", "manage provide break deploy"),
    ("service failed", "manage provide deploy service"),
];

/// They describe the service and its last operation, and not the fleet.
const NOT_CARRIED: [&str; 5] =
    ["conductor", "driver_internal_info", "fault", "target_provision_state", "deploy_step"];

/// The password is hunter2.
const HTPASSWD: &str = "admin:$2b$04$zQ6wK0.dkGylCmF0Pc6p5OOmL.TfUhNxH2utW5END.HK5yy9CGGTa";

struct Ironic {
    client: Client,
    process: Child,
}

impl Ironic {
    async fn start(stage: &Stage) -> Self {
        let claimed = ironlease_sim::local::Port::claim().unwrap();
        let port = claimed.number;
        let config = include_str!("../../../clients/ironic.conf").replace("PORT", &port.to_string());
        write(stage, "ironic.conf", config.replace("DIRECTORY", stage.files.path().to_str().unwrap()));
        write(stage, "htpasswd", HTPASSWD);
        let command = |program: &str| {
            let mut command = python_tool(stage, program);
            command
                .current_dir(stage.files.path())
                .args(["--config-file", "ironic.conf"])
                .stdout(Stdio::null());
            command
        };
        assert!(command("ironic-dbsync").arg("create_schema").status().await.unwrap().success());
        let process = command("ironic").process_group(0).spawn().unwrap();
        let client =
            Client::new(&format!("http://127.0.0.1:{port}")).unwrap().with_password("admin", "hunter2");
        let ironic = Self { client, process };
        until("Ironic to start", async || ironic.client.get("/v1/drivers/redfish").await.is_ok()).await;
        ironic
    }

    async fn settled(&self, path: &str) -> Value {
        let is_idle = |node: Value| {
            let rests = STATES.iter().any(|(state, _)| node["provision_state"] == *state);
            rests && node["reservation"].is_null() && node["target_power_state"].is_null()
        };
        until("Ironic", async || is_idle(self.client.get(path).await.unwrap())).await;
        self.client.get(path).await.unwrap()
    }

    async fn bring(&self, stage: &Stage, name: &str, verbs: &str) -> Value {
        let (client, path) = (&self.client, format!("/v1/nodes/{name}"));
        client
            .post("/v1/nodes", json!({"name": name, "driver": "fake-hardware", "extra": {"verbs": verbs}}))
            .await
            .unwrap();
        client.put(&format!("{path}/states/power"), json!({"target": "power on"})).await.unwrap();
        for verb in verbs.split_whitespace() {
            self.settled(&path).await;
            let mut request = json!({"target": verb});
            match verb {
                "break" => {
                    // A machine of its own, which is on as its record says.
                    let index = (0..).find(|&index| stage.sim.machine(index).power == Power::Off).unwrap();
                    stage.sim.set_power(index, Power::On);
                    let mut bmc = stage.sim.driver_info(&stage.sim_url, index);
                    bmc["redfish_password"] = "wrong".into();
                    let mut changes = vec![add("/driver", "redfish"), add("/driver_info", bmc)];
                    if name == "deploy-failed" {
                        changes.push(add("/instance_info/boot_iso", stage.image("good.iso")));
                    }
                    let patch = changes.iter().map(|patch| patch[0].clone()).collect();
                    client.put(&format!("{path}/maintenance"), json!({})).await.unwrap();
                    client.patch(&format!("{path}?reset_interfaces=true"), patch).await.unwrap();
                    client.delete(&format!("{path}/maintenance")).await.unwrap();
                    continue;
                }
                "rescue" => request["rescue_password"] = "hunter2".into(),
                "clean" | "service" => {
                    request[format!("{verb}_steps")] =
                        json!([{"interface": "deploy", "step": "no_such_step"}])
                }
                _ => {}
            }
            client.put(&format!("{path}/states/provision"), request).await.unwrap();
        }
        self.settled(&path).await
    }
}

impl Drop for Ironic {
    fn drop(&mut self) {
        _ = self.process.id().map(|id| killpg(Pid::from_raw(id as i32), Signal::SIGKILL));
    }
}

#[tokio::test]
#[ignore = "run by scripts/test-import"]
async fn a_fleet_in_every_stable_state_compares_equal() {
    // A poll would learn things of the machines that Ironic has not.
    let stage = embedded()
        .machines(STATES.len())
        .set("polls-interval", "0s")
        .set("clean-automated", "false")
        .start()
        .await
        .unwrap();
    let ironic = Ironic::start(&stage).await;
    let (old, new) = (&ironic.client, stage.client());
    let password = stage.sim.driver_info("", 0)["redfish_password"].take();
    let mut passwords = "name,password\n".to_owned();
    for (state, verbs) in STATES {
        let name = state.replace(' ', "-");
        let node = ironic.bring(&stage, &name, verbs).await;
        assert_eq!(node["provision_state"], state, "{node}");
        passwords += &format!("{name},{}\n", text(&password));
    }
    write(&stage, "passwords.csv", passwords);
    furnish(old, "available", "active").await;

    let anonymous = format!("import ironic {} --json --credentials passwords.csv", old.url());
    assert_says(&ironlease(&stage, &anonymous).await.exits(1).err, "it refuses the login");
    let import = format!("{anonymous} --source-username admin --source-password hunter2");
    let before = contents(old, &[]).await;
    assert_eq!(ironlease(&stage, &import).await.exits(0).json()["counts"]["node"], json!({"created": 12}));
    let mut expected = contents(old, &NOT_CARRIED).await;
    // Such as the rescue password, which Ironic does not tell.
    for (_, info) in expected.iter_mut().filter(|(path, _)| path.ends_with("/instance_info")) {
        info.as_object_mut().unwrap().retain(|_, value| value != "******");
    }
    assert_same(&expected, &contents(new, &NOT_CARRIED).await);
    let again = ironlease(&stage, &import).await.exits(0).json()["counts"].to_string();
    assert!(!again.contains("created") && !again.contains("updated"), "{again}");
    assert_same(&before, &contents(old, &[]).await);

    // The file has the password that Ironic lacked, so the undeploy that failed there succeeds here.
    ironlease(&stage, "cutover --all").await.exits(0);
    for node in ["error", "rescue"] {
        new.put(&format!("/v1/nodes/{node}/states/provision"), json!({"target": "undeploy"})).await.unwrap();
        stage.settled().await.unwrap();
        let node = new.get(&format!("/v1/nodes/{node}")).await.unwrap();
        assert_has(&node, json!({"provision_state": "available", "last_error": null}));
    }
}

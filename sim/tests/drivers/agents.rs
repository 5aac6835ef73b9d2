//! The conductor's side of ironic-python-agent's commands, against a script that answers as its source does.

use ironlease_drivers::{Agent, DriverError, ImageChecker};
use ironlease_types::agent::{Address, Call, Request};
use ironlease_types::{Cause, Sealed};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::rig::{Rig, reply, script};

#[tokio::test(start_paused = true)]
async fn a_missing_efi_partition_fails_a_deploy_as_the_images_fault() {
    let commands = Mutex::new(Vec::new());
    let transport = script(move |request| {
        if let Ok(sent) = serde_json::from_slice::<Value>(request.body()) {
            let is_ignored = sent["params"]["ignore_bootloader_failure"] == true;
            commands.lock().push(json!({
                "command_name": "install_bootloader",
                "command_status": if is_ignored { "SUCCEEDED" } else { "FAILED" },
                "command_error": (!is_ignored).then(|| json!({"type": "DeviceNotFound"})),
            }));
        }
        reply(200, &[], json!({"commands": *commands.lock()}).to_string())
    });
    let call = Call {
        address: Address { url: "http://agent.test".into(), certificate: None, version: None },
        token: Sealed::new("token"),
        commands_settled: 0,
        node: ironlease_types::agent::CalledNode::default(),
        ports: Vec::new(),
        versions: Value::Null,
        request: Request::InstallBootloader,
    };
    let images = &ImageChecker::new(transport.clone(), crate::images::LIMITS);
    let answer =
        Agent { transport: &*transport, images, call: &call, terms: &Rig::new(&[]).terms }.run().await;
    let is_blamed = matches!(&answer, Err(DriverError::Failed(it)) if it.cause == Cause::ImageInvalid);
    assert!(is_blamed, "{answer:?}");
}

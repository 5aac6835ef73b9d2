//! The conductor's side of ironic-python-agent's commands, against a script that answers as its source does.

use std::sync::Arc;

use ironlease_drivers::{Agent, DriverError, ImageChecker};
use ironlease_types::agent::{Address, Call, Request, SecureErase};
use ironlease_types::{Cause, DriverStep, Phase, Sealed};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::rig::{Rig, reply, script};

fn call(request: Request) -> Call {
    Call {
        disk_bytes: None,
        address: Address { url: "http://agent.test".into(), certificate: None, version: None },
        token: Sealed::new("token"),
        commands_settled: 0,
        node: ironlease_types::agent::CalledNode::default(),
        ports: Vec::new(),
        versions: Value::Null,
        request,
    }
}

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
    let call = call(Request::InstallBootloader);
    let images = &ImageChecker::new(transport.clone(), crate::images::LIMITS);
    let answer = Agent {
        transport: &*transport,
        images,
        call: &call,
        erase: Default::default(),
        terms: &Rig::new(&[]).terms,
    }
    .run()
    .await;
    let is_blamed = matches!(&answer, Err(DriverError::Failed(it)) if it.cause == Cause::ImageInvalid);
    assert!(is_blamed, "{answer:?}");
}

#[tokio::test(start_paused = true)]
async fn a_step_carries_the_settings_for_secure_erase_under_ironics_names() {
    let commands = Arc::new(Mutex::new(Vec::new()));
    let listed = commands.clone();
    let transport = script(move |request| {
        if let Ok(sent) = serde_json::from_slice::<Value>(request.body()) {
            let info = &sent["params"]["node"]["driver_internal_info"];
            listed
                .lock()
                .push(json!({"command_name": sent["name"], "command_status": "SUCCEEDED", "info": info}));
        }
        reply(200, &[], json!({"commands": *listed.lock()}).to_string())
    });
    let step = DriverStep {
        interface: "deploy".into(),
        step: "erase_devices".into(),
        args: Default::default(),
        priority: 0,
    };
    let (call, images) = (
        call(Request::RunStep(Phase::Clean, step)),
        &ImageChecker::new(transport.clone(), crate::images::LIMITS),
    );
    let erase = SecureErase { nvme: false, ata: true, overwrites_on_failure: true };
    Agent { transport: &*transport, images, call: &call, erase, terms: &Rig::new(&[]).terms }
        .run()
        .await
        .unwrap();
    let sent = ["enable_nvme_secure_erase", "enable_ata_secure_erase", "continue_if_secure_erase_failed"]
        .map(|name| commands.lock()[0]["info"][format!("agent_{name}")].as_bool());
    assert_eq!(sent, [Some(false), Some(true), Some(true)]);
}

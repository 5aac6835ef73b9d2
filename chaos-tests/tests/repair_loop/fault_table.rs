//! Injected faults, each on a machine of its own, and the verdict that a client gets for each.

use anyhow::Result;
use futures_util::future::try_join_all;
use http::StatusCode;
use ironlease::local::Stage;
use ironlease_sim::MachineFault::{self, *};
use serde_json::{Value, json};

use self::Injection::{DriverInfo, InstanceInfo, Machine, Request};
use crate::servers::{Server, hanging_up};
use crate::support::*;

const MACHINES: usize = 60;

#[derive(Debug)]
enum Injection {
    Machine(MachineFault),
    DriverInfo(&'static str, Value),
    /// Fields of the request for an instance.
    Request(Value),
    /// For a deploy through Ironic's API, on a machine that offers only UEFI.
    InstanceInfo(Value),
}

#[rustfmt::skip]
async fn table(stage: &Stage) -> Result<Vec<(Injection, &'static str)>> {
    let (server, hangs_up) = (Server::start().await?, hanging_up().await?);
    let image = |url: String| Request(json!({"image": url}));
    let checksum = |checksum: String| Request(json!({"checksum": checksum}));
    let status = |code: u16| anyhow::Ok(server.answer(&format!("/{code}.iso"), StatusCode::from_u16(code)?, ""));
    let (iso, without_tls) = (stage.image("good.iso"), stage.sim_url.replace("http:", "https:"));
    Ok(vec![
        (Machine(Dead),                "host/bmc_unreachable"),
        (Machine(Hung),                "host/bmc_timeout"),
        (Machine(RefusesLogin),        "host/bmc_login_refused"),
        (Machine(SessionsFull),        "host/bmc_sessions_full"),
        (Machine(ServerErrors),        "host/bmc_error"),
        (Machine(Garbage),             "host/bmc_bad_reply"),
        (Machine(SystemMissing),       "host/bmc_system_not_found"),
        (Machine(RejectsCommands),     "host/bmc_command_refused"),
        (Machine(NoVirtualMedia),      "host/virtual_media_missing"),
        (Machine(IgnoresBootSettings), "host/boot_setting_ignored"),
        (Machine(WillNotPowerOn),      "host/power_on_failed"),
        (Machine(StallsPowerOn),       "host/power_on_failed"),
        (Machine(WillNotPowerOff),     "host/power_off_failed"),
        (Machine(RefusesMedia),        "host/media_refused"),
        (Machine(SilentBoot),          "host/boot_silent"),
        (Machine(StallsBoot),          "host/boot_silent"),

        (DriverInfo("redfish_address", json!("")),               "host/driver_info_invalid"),
        (DriverInfo("redfish_auth_type", json!("kerberos")),     "host/driver_info_invalid"),
        (DriverInfo("redfish_password", json!("wrong")),         "host/bmc_login_refused"),
        (DriverInfo("redfish_system_id", json!("7")),            "host/bmc_system_not_found"),
        (DriverInfo("redfish_address", json!(hangs_up)),         "host/bmc_unreachable"),
        (DriverInfo("redfish_address", json!(without_tls)),      "host/bmc_tls_failed"),

        (image("unlisted".into()),                               "client/image_unknown"),
        (image("ftp://127.0.0.1/os.iso".into()),                 "client/image_url_refused"),
        (image(stage.image("loop.iso")),                         "client/image_url_refused"),
        (image(stage.image("missing.iso")),                      "client/image_not_found"),
        (image(status(410)?),                                    "client/image_not_found"),
        (image(stage.image("forbidden.iso")),                    "client/image_forbidden"),
        (image(status(401)?),                                    "client/image_forbidden"),
        (image(stage.image("page.iso")),                         "client/image_invalid"),
        (image(stage.image("empty.iso")),                        "client/image_invalid"),
        (image(stage.image("truncated.iso")),                    "client/image_invalid"),
        (image(server.file("/noise.iso", [0xa7; 70_000])),       "client/image_invalid"),
        (image(server.file("/zipped.iso", *b"\x1f\x8b\x08\0")),  "client/image_invalid"),
        (image(stage.image("huge.iso")),                         "client/image_too_large"),
        (checksum("sha256:beef".into()),                         "client/checksum_invalid"),
        (checksum(stage.image("NO-SUCH-SUMS")),                  "client/checksum_invalid"),
        (checksum(server.file("/SUMS", format!("{:064}  a.iso\n{:064}  b.iso\n", 1, 2))), "client/checksum_invalid"),
        (checksum("0".repeat(64)),                               "client/checksum_mismatch"),
        (checksum(format!("md5:{:032}", 0)),                     "client/checksum_mismatch"),
        (Request(json!({"resource_class": "mainframe"})),        "client/no_matching_node"),
        (Request(json!({"traits": ["CUSTOM_QUANTUM"]})),         "client/no_matching_node"),

        (InstanceInfo(json!({})),                                               "client/instance_info_invalid"),
        (InstanceInfo(json!({"boot_iso": 7})),                                  "client/instance_info_invalid"),
        (InstanceInfo(json!({"boot_iso": iso, "deploy_boot_mode": "floppy"})),  "client/instance_info_invalid"),
        (InstanceInfo(json!({"boot_iso": iso, "deploy_boot_mode": "bios"})),    "client/boot_mode_unsupported"),
        (InstanceInfo(json!({"boot_iso": "os.iso"})),                           "client/image_url_refused"),
        (InstanceInfo(json!({"boot_iso": stage.image("missing.iso")})),         "client/image_not_found"),
        (InstanceInfo(json!({"boot_iso": iso, "boot_iso_checksum": "0".repeat(40)})), "client/checksum_mismatch"),
        (InstanceInfo(json!({"boot_iso": stage.image("busy.iso")})),            "service/image_server_error"),

        (image(stage.image("busy.iso")),                         "service/image_server_error"),
        (image(status(500)?),                                    "service/image_server_error"),
        (image(status(429)?),                                    "service/image_server_error"),
        (checksum(status(502)?),                                 "service/image_server_error"),
        (image(format!("{hangs_up}/os.iso")),                    "service/image_server_unreachable"),
        (image(format!("{without_tls}/images/good.iso")),        "service/image_server_untrusted"),
    ])
}

/// The hint that the client gets.
async fn inject(stage: &Stage, index: usize, injection: &Injection) -> Result<Value> {
    let name = stage.name(index);
    let mut request = json!({});
    match injection {
        Machine(fault) => {
            if *fault == WillNotPowerOff {
                stage
                    .client()
                    .put(&format!("/v1/nodes/{name}/states/power"), json!({"target": "power on"}))
                    .await?;
                until_node(stage, index, "/power_state", json!("power on")).await?;
            }
            stage.sim.set_faults(index, &[*fault]);
            // An image of its own, so that one machine's failure is no witness in another's.
            request["image"] = stage.image(&format!("good-{index}.iso")).into();
        }
        DriverInfo(key, value) => {
            edit_node(stage, index, "/driver_info/redfish_system_id", json!("1")).await?;
            let patch = json!([
                {"op": "add", "path": format!("/driver_info/{key}"), "value": value},
                {"op": "add", "path": "/driver_info/keep_password", "value": true},
            ]);
            stage.client().patch(&format!("/v1/nodes/{}", stage.name(index)), patch).await?;
        }
        Request(fields) => request = fields.clone(),
        InstanceInfo(info) => {
            stage.sim.set_faults(index, &[UefiOnly]);
            edit_node(stage, index, "/instance_info", info.clone()).await?;
            stage.provision(index, "deploy").await?;
            return Ok(until_node(stage, index, "/operation", Value::Null).await?["hint"].take());
        }
    }
    request["candidate_nodes"] = json!([name]);
    let (status, mut problem) = launch(stage, index, &name, request).await?;
    let class =
        [(422, "client"), (502, "host"), (503, "service")].into_iter().find(|class| class.0 == status);
    assert_eq!(class.map(|class| class.1), problem["hint"]["fault"].as_str(), "{injection:?}: {problem}");
    Ok(problem["hint"].take())
}

#[tokio::test]
async fn every_injected_fault_gets_its_class_and_code_and_only_a_hosts_holds_its_node() -> Result<()> {
    let stage =
        enrolled(plan(MACHINES).set("quarantine-max-share", "1").set("timeouts-bmc-request", "5s")).await?;
    let table = table(&stage).await?;
    let injections = table.iter().enumerate().map(|(index, (injection, _))| inject(&stage, index, injection));
    let hints = try_join_all(injections).await?;
    let nodes = stage.settled().await?;

    let mut misses = Vec::new();
    for (((injection, expected), hint), node) in table.iter().zip(&hints).zip(&nodes) {
        let (fault, code) = expected.split_once('/').unwrap();
        let (retry, has_advice) = match fault {
            "client" => ("change_request", hint["field"].is_string()),
            "host" => ("another_host", hint["exclude_nodes"] == json!([node["uuid"]])),
            _ => ("later", hint["retry_after_secs"].is_u64()),
        };
        let is_held = node["holds"] != json!([]);
        if [&hint["fault"], &hint["code"], &hint["retry"]] != [fault, code, retry]
            || !has_advice
            || is_held != (fault == "host")
        {
            misses.push(format!("{injection:?} is not {expected}: {hint}, held: {is_held}"));
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
    Ok(())
}

//! The serial console, through `ipmi_sim`'s serial-over-LAN.

use ironlease::local::Plan;
use serde_json::json;

use crate::guest::Firmware;
use crate::lab::{Boot, Lab, NODE, PROGRAM, until};

#[tokio::test]
#[ignore = "run by scripts/test-qemu"]
async fn a_kernel_panic_reaches_the_ticket() {
    // With one machine no control can settle a suspicion, so every failed deploy is given a ticket.
    let plan = Plan::embedded(PROGRAM).set("timeouts-agent-boot", "90s").set("quarantine-on", "any");
    let plan = plan.set("quarantine-remedies-at-once", "0").set("clean-automated", "false");
    let lab = Lab::start(plan, Boot::Ipxe, Firmware::Bios, 128).await.unwrap();
    let (client, parameters) = (lab.stage.client(), "console=ttyS0 rdinit=/absent");
    let patch = json!([{"op": "add", "path": "/driver_info/kernel_append_params", "value": parameters}]);
    client.patch(NODE, patch).await.unwrap();
    lab.provision(json!({"target": "provide"}), "available").await.unwrap();

    lab.begin_deploy("tiny.raw", "", "none").await.unwrap();
    let ticket = until("a ticket", async || Ok(client.list("/fleet/v1/tickets").await?.pop())).await.unwrap();
    assert_eq!(ticket["hint"]["code"], "agent_silent");
    let console = ticket["evidence"]["logs"]["console"].as_str().unwrap_or_default();
    assert!(console.contains("Kernel panic - not syncing: VFS: Unable to mount root fs"), "{ticket:#}");
}

//! `ironlease import`, `cutover` and `observe`, with another Ironlease as the source.

use ironlease::client::Client;
use ironlease::local::Stage;
use ironlease_sim::MachineFault;
use serde_json::{Value, json};

use super::{assert_same, contents, ironlease, write};
use crate::support::*;

/// Gives a fleet one of each thing that an import carries. `node` is available, and `tenant` is active.
pub async fn furnish(client: &Client, node: &str, tenant: &str) {
    let post = async |path: &str, body: Value| {
        client.post(&format!("/v1/{path}"), body).await.unwrap()["uuid"].take()
    };
    let uuid = async |name: &str| client.get(&format!("/v1/nodes/{name}")).await.unwrap()["uuid"].take();
    let (node_uuid, tenant_uuid) = (uuid(node).await, uuid(tenant).await);

    let chassis = post("chassis", json!({"description": "enclosure", "extra": {"slots": 8}})).await;
    let child = json!({"name": "dpu", "driver": "fake-hardware", "parent_node": node_uuid, "chassis_uuid": chassis, "lessee": "blue", "shard": "s1"});
    let child = post("nodes", child).await;
    let bond = post(
        "portgroups",
        json!({"node_uuid": child, "name": "bond", "address": "52:54:00:00:01:00", "mode": "802.3ad"}),
    )
    .await;
    let link = json!({"switch_id": "0a:1b:2c:3d:4e:5f", "port_id": "eth7"});
    post("ports", json!({"node_uuid": child, "address": "52:54:00:00:01:01", "portgroup_uuid": bond, "local_link_connection": link})).await;
    post("ports", json!({"node_uuid": tenant_uuid, "address": "52:54:00:00:02:01", "name": "uplink", "physical_network": "a"})).await;
    post(
        "volume/connectors",
        json!({"node_uuid": child, "type": "iqn", "connector_id": "iqn.2026-01.example:dpu"}),
    )
    .await;
    post(
        "volume/targets",
        json!({"node_uuid": child, "volume_type": "iscsi", "boot_index": 0, "volume_id": "v1"}),
    )
    .await;
    client.put(&format!("/v1/nodes/{node}/traits"), json!({"traits": ["CUSTOM_GPU"]})).await.unwrap();
    client.put("/v1/nodes/dpu/maintenance", json!({"reason": "a loose cable"})).await.unwrap();
    client.patch(&format!("/v1/nodes/{node}"), add("/resource_class", "gpu")).await.unwrap();
    client
        .patch(&format!("/v1/nodes/{tenant}"), add("/instance_uuid", "1be26c0b-03f2-4d2e-ae87-c02d7f33c123"))
        .await
        .unwrap();
    client.patch(&format!("/v1/nodes/{tenant}"), add("/protected", true)).await.unwrap();
    let step = |key: &str| json!([{"interface": "bios", "step": "apply_configuration", "args": {"settings": []}, key: 10}]);
    post("deploy_templates", json!({"name": "CUSTOM_TURBO", "steps": step("priority")})).await;
    post("runbooks", json!({"name": "CUSTOM_RESET", "steps": step("order")})).await;
    post(
        "allocations",
        json!({"name": "mine", "resource_class": "gpu", "traits": ["CUSTOM_GPU"], "candidate_nodes": [node]}),
    )
    .await;
    until("the allocation", async || client.get("/v1/allocations/mine").await.unwrap()["state"] == "active")
        .await;
}

/// sim-0000 and sim-0002 are available, and sim-0001 is active.
async fn source_and_target(polls: &str) -> (Stage, Stage, String) {
    let source = enrolled(embedded().machines(3)).await;
    source.deploy(1, "good.iso").await.unwrap();
    assert_ends_as(&source, 1, "active").await;
    let target = embedded().set("polls-interval", polls).start().await.unwrap();
    let rows = (0..3).map(|index| {
        format!("{},{}\n", source.name(index), text(&source.sim.driver_info("", index)["redfish_password"]))
    });
    write(&target, "passwords.csv", format!("name,password\n{}", rows.collect::<String>()));
    let import = format!("import ironic {}/v1 --json", source.client().url());
    (source, target, import)
}

fn commands(source: &Stage) -> usize {
    (0..3).map(|index| source.sim.machine(index).commands.len()).sum()
}

#[tokio::test]
async fn a_fleet_is_copied_whole_and_again_until_its_cutover() {
    let (source, target, import) = source_and_target("0s").await;
    let (old, new) = (source.client(), target.client());
    furnish(old, "sim-0000", "sim-0001").await;
    old.post("/v1/nodes/sim-0001/vifs", json!({"id": "vif-1"})).await.unwrap();
    let import = format!("{import} --credentials passwords.csv");

    let rehearsed = ironlease(&target, &format!("{import} --dry-run")).await.exits(0).json();
    assert!(contents(new, &[]).await.is_empty());
    let report = ironlease(&target, &import).await.exits(0).json();
    assert_eq!((&report["counts"], &report["notes"]), (&rehearsed["counts"], &json!([])));
    assert_eq!(report["counts"]["node"], json!({"created": 4}));
    assert_same(&contents(old, &[]).await, &contents(new, &[]).await);
    let again = ironlease(&target, &import).await.exits(0).json()["counts"].to_string();
    assert!(!again.contains("created") && !again.contains("updated"), "{again}");

    // The source goes on working.
    old.delete("/v1/allocations/mine").await.unwrap();
    old.delete("/v1/nodes/dpu/maintenance").await.unwrap();
    old.delete("/v1/nodes/sim-0001/vifs/vif-1").await.unwrap();
    let replaced = old.get("/v1/ports/uplink").await.unwrap();
    old.delete("/v1/ports/uplink").await.unwrap();
    old.post("/v1/ports", json!({"node_uuid": replaced["node_uuid"], "address": replaced["address"]}))
        .await
        .unwrap();
    source.deploy(2, "good.iso").await.unwrap();
    assert_ends_as(&source, 2, "active").await;
    ironlease(&target, &import).await.exits(0);
    assert_same(&contents(old, &[]).await, &contents(new, &[]).await);

    ironlease(&target, "cutover sim-0002").await.exits(0);
    let undeploy = json!({"target": "undeploy"});
    new.put("/v1/nodes/sim-0002/states/provision", undeploy).await.unwrap();
    let state = async || new.get("/v1/nodes/sim-0002").await.unwrap()["provision_state"].take();
    until("the undeploy", async || state().await == "available").await;
    assert_eq!(source.sim.machine(2).media, None);
    let report = ironlease(&target, &import).await.exits(0).json();
    assert_eq!((&report["counts"]["node"]["kept"], state().await), (&json!(1), json!("available")));

    // The way back.
    assert_eq!(
        ironlease(&target, "observe --all --json").await.exits(0).json()["changed"],
        json!(["sim-0002"])
    );
    ironlease(&target, &import).await.exits(0);
    assert_eq!(state().await, "active");
}

#[tokio::test]
async fn no_command_reaches_an_observed_machine() {
    let (source, target, import) = source_and_target("100ms").await;
    let (new, before) = (target.client(), commands(&source));
    let report = ironlease(&target, &import).await.exits(0).json();
    assert_says(text(&report["notes"][0]["message"]), "--credentials");
    assert_says(&ironlease(&target, "cutover --all").await.exits(3).err, "lacks a secret");
    ironlease(&target, &format!("{import} --credentials passwords.csv")).await.exits(0);
    // Without the file, the passwords stay.
    assert_eq!(ironlease(&target, &import).await.exits(0).json()["notes"], json!([]));

    for (node, line, body) in [
        (0, "PUT states/power", json!({"target": "power on"})),
        (0, "PUT states/provision", json!({"target": "deploy"})),
        (0, "PUT states/provision", json!({"target": "manage"})),
        (1, "PUT states/provision", json!({"target": "undeploy"})),
        (1, "PUT states/boot_mode", json!({"target": "bios"})),
        (1, "PUT states/secure_boot", json!({"target": true})),
        (1, "PUT management/boot_device", json!({"boot_device": "pxe"})),
        (1, "PUT management/inject_nmi", json!({})),
        (1, "POST vmedia", json!({"device_type": "cdrom", "image_url": source.image("good.iso")})),
        (1, "DELETE vmedia", Value::Null),
    ] {
        let line = line.replace(' ', &format!(" /v1/nodes/{}/", source.name(node)));
        send(new, &line, body).await.is(409).says("ironlease cutover");
    }
    let instance = json!({"name": "web", "image": source.image("good.iso")});
    assert!(new.post("/fleet/v1/instances?wait=true", instance.clone()).await.is_err());
    new.delete("/fleet/v1/instances/web?wait=true").await.unwrap();
    after_polls(new, 9).await;
    assert_eq!(commands(&source), before);

    // It is looked at, though.
    source.client().put("/v1/nodes/sim-0001/states/power", json!({"target": "power off"})).await.unwrap();
    until("a poll", async || new.get("/v1/nodes/sim-0001").await.unwrap()["power_state"] == "power off")
        .await;

    let before = commands(&source);
    assert_says(
        &ironlease(&target, "cutover --conductor-group=").await.exits(0).out,
        "commanded from here: 3",
    );
    after_polls(new, 9).await;
    assert_eq!(commands(&source), before, "a cutover reboots nothing");
    new.post("/fleet/v1/instances?wait=true", instance).await.unwrap();
}

#[tokio::test]
async fn what_cannot_be_carried_is_reported_and_the_rest_is_imported() {
    let (source, target, import) = source_and_target("0s").await;
    let import = format!("{import} --credentials passwords.csv");
    ironlease(&target, &import).await.exits(0);
    source.sim.set_faults(0, &[MachineFault::StallsBoot]);
    source.deploy(0, "good.iso").await.unwrap();
    source.client().delete("/v1/nodes/sim-0002").await.unwrap();
    create_fake(source.client(), "new").await;

    let report = ironlease(&target, &import).await.exits(3).json();
    assert_eq!(report["counts"]["node"], json!({"created": 1, "unchanged": 1, "refused": 1}));
    assert_eq!(report["not_imported"][0]["name"], "sim-0000");
    assert_says(text(&report["not_imported"][0]["message"]), "in the middle of an operation");
    assert_eq!(report["notes"][0]["name"], "sim-0002");
    // Its copy still says `available`, and must not be handed to anyone.
    let maintenance = async || target.client().get("/v1/nodes/sim-0000").await.unwrap()["maintenance"].take();
    assert_eq!(maintenance().await, true);
    source.sim.set_faults(0, &[]);
    assert_ends_as(&source, 0, "active").await;
    ironlease(&target, &import).await.exits(0);
    assert_eq!(maintenance().await, false);
    target.client().delete("/v1/nodes/sim-0002").await.unwrap();

    let report = ironlease(&target, &format!("{import} --dry-run --map driver:fake-hardware=ilo"))
        .await
        .exits(3)
        .json();
    assert_says(text(&report["not_imported"][0]["message"]), "--map driver:ilo=NEW");
    let no_ironic = ironlease(&target, &format!("import ironic {}", source.sim_url)).await.exits(1);
    assert_says(&no_ironic.err, "cannot read the Ironic at");
}

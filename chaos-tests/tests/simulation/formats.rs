//! Stored formats in a simulation: the fixtures of formats 2 to 5, fields of a later release, and records of an earlier one.

use std::collections::BTreeMap;

use ironlease_chaos_tests::losses;
use ironlease_chaos_tests::simulation::{Scenario, Simulation};
use ironlease_model::Key;
use ironlease_types::hardware::{BootDevice, Power};
use serde_json::{Value, json};

use crate::wiring;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");
const MACHINES: usize = 6;
const STACK: &str = "/heat/v1/tenant/stacks/app";

pub fn fixture<T: serde::de::DeserializeOwned>(name: &str) -> BTreeMap<String, T> {
    serde_json::from_slice(&std::fs::read(format!("{FIXTURE}/{name}")).unwrap()).unwrap()
}

/// As after a stop of every conductor.
pub fn without_leases(mut records: BTreeMap<String, String>) -> Scenario {
    records.retain(|key, _| Key::parse(key).is_none_or(|key| !key.kind.is_leased()));
    Scenario { stored: records, ..Scenario::new(2, MACHINES) }
}

#[test]
fn what_format_2_stored_reads_the_same_and_what_was_under_way_is_finished() {
    let records = fixture::<String>("format-2/records.json");
    assert!(records.values().any(|value| value.starts_with(r#"{"format":2,"#)));
    without_leases(records).run(async |world| {
        for (path, then) in fixture::<Value>("format-2/answers.json") {
            let (status, now) = world.get(&path).await;
            assert_eq!(status, 200, "{path}");
            assert_eq!(losses(&path, &then, &now), [""; 0]);
        }
        let is_active = async || world.get("/fleet/v1/instances/in-flight").await.1["state"] == "active";
        world.wait_until("the deploy that was under way", is_active).await;

        assert_eq!(world.delete(STACK).await.0, 204);
        world.wait_until("the stack to be gone", async || world.get(STACK).await.0 == 404).await;
        assert_eq!(
            world.get("/fleet/v1/audit").await.1,
            json!({"leaks": [], "missing": [], "foreign_objects": 0})
        );
    });
}

#[test]
fn what_format_3_stored_is_read_and_its_incident_and_remedy_end() {
    let records = fixture::<String>("format-3/records.json");
    for shape in [r#""incident":{"#, r#""reset_bmc""#, r#""insert_iso""#, "conductor_failed"] {
        assert!(
            records.values().any(|value| value.starts_with(r#"{"format":3,"#) && value.contains(shape)),
            "{shape}"
        );
    }
    Scenario { sim: Scenario::new(2, 8).sim, ..without_leases(records) }.run(async |world| {
        assert_eq!(world.get("/fleet/v1/images/os").await.1["architecture"], "aarch64");
        assert_eq!(world.get("/fleet/v1/instances/exhausted").await.1["hint"]["code"], "conductor_failed");
        crate::support::until_all_are_free(world).await;
        world
            .wait_until("the incident's end", async || crate::support::open_tickets(world).await.is_empty())
            .await;
        assert_eq!(world.store.events("node.remedied").len(), 1);
    });
}

#[test]
fn what_format_4_stored_is_read_and_its_staged_setting_is_seen_through() {
    let records = fixture::<String>("format-4/records.json");
    for shape in [r#""apply_staged":"#, r#""format":"bzip2""#] {
        let mut having = records.values().filter(|value| value.contains(shape)).peekable();
        assert!(
            having.peek().is_some() && having.all(|value| value.starts_with(r#"{"format":4,"#)),
            "{shape}"
        );
    }
    Scenario { sim: Scenario::new(2, 2).sim, ..without_leases(records) }.run(async |world| {
        assert_eq!(world.get("/fleet/v1/images/packed").await.1["format"], "bzip2");
        world.settled().await;
        assert_eq!(world.node(0).await["provision_state"], "available");
        assert_eq!(world.sim.machine(0).boots, 1);
        world.put("/v1/nodes/sim-0001/states/power", json!({"target": "power on"})).await;
        world.settled().await;
        assert_eq!(world.sim.machine(1).booted_from, Some(BootDevice::Cdrom));
    });
}

#[test]
fn what_format_5_stored_is_read_and_its_consoles_port_stays_taken() {
    let records = fixture::<String>("format-5/records.json");
    let node = records.values().find(|value| value.contains(r#""console_port":14711"#)).unwrap();
    assert!(node.starts_with(r#"{"format":5,"#));
    without_leases(records).run(async |world| {
        assert_eq!(world.get("/v1/nodes/first").await.1["console_enabled"], true);
        let info = json!({"ipmi_address": "sim-0001", "ipmi_terminal_port": 14711});
        world.post("/v1/nodes", json!({"name": "second", "driver": "ipmi", "driver_info": info})).await;
        let enable = async || world.put("/v1/nodes/second/states/console", json!({"enabled": true})).await.0;
        assert_eq!(enable().await, 409);
        assert_eq!(world.delete("/v1/nodes/first").await.0, 204);
        assert_eq!(enable().await, 202);
    });
}

#[test]
fn a_deploy_that_format_5_stored_as_it_connected_its_machine_is_finished() {
    let records = fixture::<String>("format-5/wiring.json");
    for shape in
        [r#""wiring":{"place":"#, r#""connect""#, r#""is_leased_to_tenant":true"#, "network_service_failed"]
    {
        assert!(
            records.values().any(|value| value.starts_with(r#"{"format":5,"#) && value.contains(shape)),
            "{shape}"
        );
    }
    Scenario { stored: without_leases(records).stored, ..wiring::with_switches() }.run(async |world| {
        assert_eq!(world.with_firmware(world.settled()).await[0]["provision_state"], "active");
        assert_eq!(world.switches.connected(), ["tenants-port"]);
        world.provision(0, "undeploy").await;
        world.with_firmware(world.settled()).await;
        wiring::assert_leaves_nothing(world).await;
    });
}

#[test]
fn fields_of_a_later_release_survive_a_rewrite() {
    const PLACES: [&str; 4] = ["", "/record", "/record/settings", "/record/holds/0"];
    let mut records = fixture::<String>("format-2/records.json");
    let (key, text) = records
        .iter_mut()
        .find(|(key, text)| key.starts_with("live/node/") && text.contains("deploy_fault"))
        .unwrap();
    let (key, mut node) = (key.clone(), serde_json::from_str::<Value>(text).unwrap());
    PLACES.iter().for_each(|place| node.pointer_mut(place).unwrap()["novelty"] = json!({"at": place}));
    *text = node.to_string();

    without_leases(records).run(async |world| {
        let path = format!("/v1/nodes/{}", node["record"]["id"].as_str().unwrap());
        assert_eq!(
            world.patch(&path, json!([{"op": "add", "path": "/description", "value": "edited"}])).await.0,
            200
        );
        let rewritten: Value = serde_json::from_str(&world.store.contents()[&key]).unwrap();
        assert_eq!(rewritten["record"]["settings"]["description"], "edited");
        for place in PLACES {
            assert_eq!(rewritten.pointer(place).unwrap()["novelty"], json!({"at": place}));
        }
    });
}

/// The records of two nodes on the machines 0 and 1, as a release without identities would have left them.
fn without_identities(prepare: impl AsyncFnOnce(&Simulation)) -> Scenario {
    let mut records = Scenario::new(1, 2).run(async |world| {
        world.enrol().await;
        prepare(world).await;
        world.store.contents()
    });
    for (_, text) in records.iter_mut().filter(|(key, _)| key.starts_with("live/node/")) {
        let mut node: Value = serde_json::from_str(text).unwrap();
        node["record"].as_object_mut().unwrap().remove("machine").unwrap();
        *text = node.to_string();
    }
    Scenario { conductors: 1, ..without_leases(records) }
}

/// Behind the conductors' backs.
async fn start_machine(world: &Simulation, index: usize) {
    world.sim.set_power(index, Power::On);
    world.wait_until("the machine to run", async || world.sim.machine(index).power == Power::On).await;
}

#[test]
fn a_twin_waits_until_a_tenants_held_node_is_identified() {
    let scenario = without_identities(async |world| {
        world.deploy(0, "good.iso").await;
        world.settled().await;
        world.put("/v1/nodes/sim-0000/maintenance", json!({})).await;
    });
    scenario.run(async |world| {
        start_machine(world, 0).await;
        let info = world.sim.driver_info("http://alias.test", 0);
        let twin =
            json!({"name": "twin", "driver": "redfish", "driver_info": info, "automated_clean": false});
        assert_eq!(world.post("/v1/nodes", twin).await.0, 201);
        let twin = async || world.get("/fleet/v1/nodes/twin").await.1;
        for verb in ["manage", "provide"] {
            world.wait_until("the twin", async || twin().await["operation"].is_null()).await;
            world.put("/v1/nodes/twin/states/provision", json!({"target": verb})).await;
        }
        let is_waiting = async || twin().await["waiting_for"].to_string().contains("sim-0000");
        world.wait_until("the twin to wait", is_waiting).await;
        world.wait_until("the verdict", async || twin().await["hint"]["code"] == "wrong_machine").await;
        assert_eq!(world.sim.machine(0).power, Power::On);
    });
}

#[test]
fn a_free_node_whose_machine_runs_at_its_first_read_is_only_observed() {
    without_identities(async |_| {}).run(async |world| {
        start_machine(world, 0).await;
        world.deploy(0, "good.iso").await;
        world.wait_until("the node to be observed", async || world.node(0).await["observed"] == true).await;
        assert_eq!(world.sim.machine(0).power, Power::On);
    });
}

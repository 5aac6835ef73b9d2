//! A member is confined to its project.

use ironlease::client::Client;
use serde_json::{Value, json};

use crate::secured::*;
use crate::support::*;

async fn names(client: &Client, path: &str) -> Value {
    column(&client.list(path).await.unwrap(), "name")
}

#[tokio::test]
async fn a_member_sees_and_edits_only_a_tenants_part_of_its_own_nodes() {
    let Tenants { stage, blue, blue_reader, red, reader } = Tenants::start(embedded()).await;
    let mut events = follow(&red).await;
    for (index, node) in stage.nodes().await.unwrap().iter().enumerate() {
        let port = json!({"node_uuid": node["uuid"], "address": format!("02:00:00:00:00:0{index}"), "name": format!("p{index}")});
        stage.client().post("/v1/ports", port).await.unwrap();
    }
    for path in
        ["/v1/nodes", "/v1/nodes/detail?limit=1", "/v1/nodes?sort_key=name", "/fleet/v1/nodes?limit=1"]
    {
        assert_eq!(names(&blue, path).await, json!(["sim-0000", "sim-0001"]), "{path}");
        assert_eq!(names(&blue_reader, path).await, json!(["sim-0000", "sim-0001"]), "{path}");
        assert_eq!(reader.list(path).await.unwrap().len(), 6, "{path}");
    }
    assert_eq!(names(&red, "/v1/ports/detail").await, json!(["p2"]));
    assert_eq!(names(&red, "/v1/ports/detail?node=sim-0000").await, json!([]));
    ask(&red, "GET /v1/ports/p0").await.is(404);
    let (foreign, absent) =
        (ask(&red, "GET /v1/nodes/sim-0000").await.is(404), ask(&red, "GET /v1/nodes/sim-9999").await);
    assert_eq!(foreign.text.replace("0000", "9999"), absent.text);

    stage
        .client()
        .patch("/v1/nodes/sim-0001", add("/instance_info/boot_iso", stage.image("good.iso")))
        .await
        .unwrap();
    for (path, value, status) in [
        ("/extra/note", json!("blue's own"), 200),
        ("/instance_info/display_name", json!("blue's own"), 200),
        ("/driver_info/redfish_username", json!("x"), 403),
        // The right password is refused like a wrong one.
        ("/driver_info/redfish_password", json!("sim-secret"), 403),
        ("/owner", json!("blue"), 403),
        ("/lessee", json!("red"), 403),
        ("/properties/rack", json!("x"), 403),
        ("/resource_class", json!("x"), 403),
        ("/name", json!("x"), 403),
        ("/maintenance", json!(true), 403),
    ] {
        send(&blue, "PATCH /v1/nodes/sim-0001", add(path, value)).await.is(status);
    }
    let provision = "PUT /v1/nodes/sim-0001/states/provision";
    send(&blue, provision, json!({"target": "manage"})).await.is(403);
    send(&blue, provision, json!({"target": "active", "deploy_steps": []})).await.is(403);
    for (target, state) in [("active", "active"), ("deleted", "available")] {
        send(&blue, provision, json!({"target": target})).await.is(202);
        assert_ends_as(&stage, 1, state).await;
    }

    stage.client().patch("/v1/nodes/sim-0002", add("/name", "last-event")).await.unwrap();
    let stream = read_until(&mut events, "last-event").await;
    assert!(
        stream.contains("port.created") && !stream.contains("sim-000") && !stream.contains("blue"),
        "{stream}"
    );
}

#[tokio::test]
async fn a_members_instances_and_allocations_land_only_on_its_nodes() {
    let Tenants { stage, blue, red, .. } = Tenants::start(embedded()).await;
    let (mut blue_events, nodes) = (follow(&blue).await, stage.nodes().await.unwrap());
    stage
        .client()
        .post("/fleet/v1/images", json!({"name": "common", "url": stage.image("good.iso")}))
        .await
        .unwrap();
    let create = async |client: &Client, mut body: Value| {
        body["image"] = body.get("image").cloned().unwrap_or_else(|| "common".into());
        send(client, "POST /fleet/v1/instances?wait=true", body).await
    };
    assert_eq!(create(&red, json!({"name": "r1"})).await.is(201).json()["node"], nodes[2]["uuid"]);
    create(&red, json!({"name": "r2"})).await.is(503);
    create(&red, json!({"name": "r3", "candidate_nodes": ["sim-0005"]})).await.is(422);
    create(&red, json!({"name": "r4", "owner": "blue"})).await.is(403);
    send(&red, "POST /v1/allocations", json!({"resource_class": "sim", "owner": "blue"})).await.is(403);
    send(&blue, "POST /v1/allocations", json!({"resource_class": "sim", "name": "a"})).await.is(201);
    until("an allocation", async || blue.get("/v1/allocations/a").await.unwrap()["state"] == "active").await;
    let allocated = blue.get("/v1/allocations/a").await.unwrap()["node_uuid"].take();
    assert!(nodes[..2].iter().any(|node| node["uuid"] == allocated));
    assert_eq!(names(&red, "/v1/allocations").await, json!([]));
    ask(&red, "DELETE /v1/allocations/a").await.is(404);
    ask(&blue, "DELETE /fleet/v1/instances/r1").await.is(404);
    assert_eq!(names(&blue, "/fleet/v1/instances").await, json!([]));
    assert_eq!(blue.list("/fleet/v1/hints").await.unwrap().len(), 0);
    assert_eq!(red.list("/fleet/v1/hints").await.unwrap().len(), 2);

    red.post("/fleet/v1/images", json!({"name": "reds", "url": "http://images.invalid/never-fetched.iso"}))
        .await
        .unwrap();
    for (client, name, cidr) in [(stage.client(), "common", "10.1.0.0/24"), (&red, "reds", "10.2.0.0/24")] {
        client.post("/fleet/v1/networks", json!({"name": name, "cidr": cidr})).await.unwrap();
    }
    for plural in ["images", "networks"] {
        assert_eq!(names(&blue, &format!("/fleet/v1/{plural}")).await, json!(["common"]));
        ask(&blue, &format!("DELETE /fleet/v1/{plural}/common")).await.is(403);
        ask(&blue, &format!("DELETE /fleet/v1/{plural}/reds")).await.is(404);
    }
    send(&red, "POST /fleet/v1/networks", json!({"name": "private", "cidr": "10.3.0.0/24"})).await.is(403);
    create(&blue, json!({"name": "b1", "image": "reds"})).await.is(403);
    create(&blue, json!({"name": "b1", "networks": ["reds"]})).await.is(403);
    create(&blue, json!({"name": "b1", "image": "common", "networks": ["common"]})).await.is(201);
    assert_eq!(
        (names(&blue, "/fleet/v1/vifs").await, names(&red, "/fleet/v1/vifs").await),
        (json!([null]), json!([]))
    );
    ask(&blue, "DELETE /fleet/v1/instances/b1?wait=true").await.is(204);
    let stream = read_until(&mut blue_events, "instance.deleted").await;
    assert!(!stream.contains("\"red") && !stream.contains("\"r1\""), "{stream}");
}

#[tokio::test]
async fn a_members_stack_uses_only_what_its_project_has() {
    let Tenants { stage, blue, red, .. } = Tenants::start(embedded()).await;
    let (image, nodes) = ("common", stage.nodes().await.unwrap());
    // Its snapshot needs no agent then.
    stage.client().patch("/v1/nodes/sim-0002", add("/driver", "fake-hardware")).await.unwrap();
    stage
        .client()
        .post("/fleet/v1/images", json!({"name": image, "url": stage.image("good.iso")}))
        .await
        .unwrap();
    let network = json!({"type": "OS::Neutron::Net", "properties": {"name": "reds"}});
    let stack = create_stack(&red, "red", "web", json!({"server": server(image), "net": network})).await;
    assert_eq!(stack["stack_status"], "CREATE_COMPLETE", "{stack}");
    let instance = red.list("/fleet/v1/instances").await.unwrap().remove(0);
    assert_eq!(instance["node"], nodes[2]["uuid"]);
    red.post("/heat/v1/red/stacks/web/snapshots", json!({})).await.unwrap();
    assert_eq!(settled_stack(&red, "red", "web").await["stack_status"], "SNAPSHOT_COMPLETE");
    let disk = red.list("/fleet/v1/images").await.unwrap().remove(1)["uuid"].take();
    ask(&red, &format!("GET /fleet/v1/images/{}/file", text(&disk))).await.is(200);
    ask(&blue, &format!("GET /fleet/v1/images/{}/file", text(&disk))).await.is(404);

    ask(&blue, "GET /heat/v1/red/stacks/web").await.is(403);
    ask(&blue, &format!("GET /heat/v1/blue/stacks/web/{}", text(&stack["id"]))).await.is(404);
    assert_eq!(names(&blue, "/fleet/v1/images").await, json!(["common"]));
    for path in ["/heat/v1/blue/stacks?global_tenant=true", "/fleet/v1/networks"] {
        assert_eq!(names(&blue, path).await, json!([]), "{path}");
    }
    for (name, resource) in [
        ("disk", server(text(&disk))),
        ("external", json!({"type": "OS::Nova::Server", "external_id": instance["uuid"]})),
        (
            "subnet",
            json!({"type": "OS::Neutron::Subnet", "properties": {"network": "reds", "cidr": "10.0.0.0/24"}}),
        ),
    ] {
        let stack = create_stack(&blue, "blue", name, json!({"it": resource})).await;
        assert_says(text(&stack["stack_status_reason"]), "does not belong to the project 'blue'");
    }
    assert_eq!(
        create_stack(&red, "red", "more", json!({"it": server(image)})).await["stack_status"],
        "CREATE_FAILED"
    );

    create_stack(stage.client(), "red", "admins", json!({"it": server(image)})).await;
    ask(&red, "GET /heat/v1/red/stacks/admins/resources").await.is(200);
    ask(&red, "DELETE /heat/v1/red/stacks/admins").await.is(403);
    ask(&red, "DELETE /heat/v1/red/stacks/web").await.is(204);
    until("the stack to go", async || ask(&red, "GET /heat/v1/red/stacks/web").await.status == 404).await;
}

#[tokio::test]
async fn only_an_admin_sends_a_conductor_to_its_own_loopback() {
    let Tenants { stage, blue, .. } = Tenants::start(embedded()).await;
    let (iso, sums) = (stage.image("good.iso"), stage.image("SHA256SUMS"));
    let port = stage.sim_url.rsplit(':').next().unwrap();
    // What an admin chose works for a member too, and leaves the image in the cache.
    stage
        .client()
        .post("/fleet/v1/images", json!({"name": "os", "url": iso, "checksum": sums}))
        .await
        .unwrap();
    send(&blue, "POST /fleet/v1/instances?wait=true", json!({"name": "a", "image": "os"})).await.is(201);
    ask(&blue, "DELETE /fleet/v1/instances/a?wait=true").await.is(204);
    let requests = stage.sim.image_requests();

    let drive = json!({"network_data": {"networks": [{"ip_address": "127.0.0.1"}]}});
    let mut infos = vec![
        json!({"boot_check": format!("tcp:127.0.0.1:{port}")}),
        json!({"boot_check": format!("tcp:{port}"), "configdrive": drive}),
    ];
    for host in ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"] {
        let url = iso.replace("127.0.0.1", host);
        let keys = "image_source image_checksum image_os_hash_value boot_iso boot_iso_checksum kernel ramdisk configdrive";
        infos.extend(keys.split(' ').map(|key| json!({key: url})));
        send(&blue, "POST /fleet/v1/images", json!({"name": "mine", "url": url})).await.is(422).says("admin");
        for body in [json!({"name": "b", "image": url}), json!({"name": "b", "image": "os", "checksum": url})]
        {
            send(&blue, "POST /fleet/v1/instances?wait=true", body).await.is(422).says("admin");
        }
    }
    for info in infos {
        send(&blue, "PATCH /v1/nodes/sim-0000", add("/instance_info", info)).await.is(403).says("admin");
    }
    blue.post("/fleet/v1/networks", json!({"name": "local", "cidr": "127.0.0.0/24"})).await.unwrap();
    for body in [
        json!({"name": "b", "image": "os", "boot_check": format!("tcp:127.0.0.1:{port}")}),
        json!({"name": "b", "image": "os", "boot_check": format!("tcp:{port}"), "networks": ["local"]}),
    ] {
        send(&blue, "POST /fleet/v1/instances", body).await.is(403).says("admin");
    }
    let stack = create_stack(&blue, "blue", "s", json!({"it": server(&iso)})).await;
    assert_says(text(&stack["stack_status_reason"]), "only an admin");
    assert_eq!(stage.sim.image_requests(), requests);
}

#[tokio::test]
async fn a_member_cannot_erase_an_admins_instance_that_landed_on_its_node() {
    let Tenants { stage, red, .. } = Tenants::start(embedded()).await;
    let instance =
        json!({"name": "admins", "image": stage.image("good.iso"), "candidate_nodes": ["sim-0002"]});
    stage.client().post("/fleet/v1/instances?wait=true", instance).await.unwrap();
    send(&red, "PUT /v1/nodes/sim-0002/states/provision", json!({"target": "deleted"})).await.is(403);
    assert_eq!(stage.client().get("/fleet/v1/instances/admins").await.unwrap()["state"], "active");
}

#[tokio::test]
async fn a_tenants_volume_targets_go_with_its_tenancy() {
    let stage = enrolled(embedded().machines(1)).await;
    stage.deploy(0, "good.iso").await.unwrap();
    let node = assert_ends_as(&stage, 0, "active").await;
    for index in 0..40 {
        let target = json!({"node_uuid": node["uuid"], "volume_type": "iscsi", "boot_index": index, "volume_id": "blue"});
        stage.client().post("/v1/volume/targets", target).await.unwrap();
    }
    stage.provision(0, "deleted").await.unwrap();
    assert_ends_as(&stage, 0, "available").await;
    assert_eq!(stage.client().get("/v1/volume/targets").await.unwrap()["targets"], json!([]));
}

#[tokio::test]
async fn a_bios_password_and_user_data_are_masked() {
    let stage = embedded().start().await.unwrap();
    let settings =
        json!([{"name": "AdminPassword", "value": "hunter2"}, {"name": "BootMode", "value": "Uefi"}]);
    let step = json!({"interface": "bios", "step": "apply_configuration", "args": {"settings": settings}, "priority": 150});
    let template = json!({"name": "CUSTOM_BIOS", "steps": [step]});
    let node =
        json!({"driver": "fake-hardware", "instance_info": {"user_data": "hunter2", "display_name": "Uefi"}});
    for (path, body) in [("/v1/deploy_templates", template), ("/v1/nodes", node)] {
        let shown = stage.client().post(path, body).await.unwrap().to_string();
        assert!(shown.contains("Uefi") && !shown.contains("hunter2"), "{shown}");
    }
}

#[tokio::test]
async fn a_members_group_and_rollout_stay_within_its_project() {
    let Tenants { stage, blue, red, .. } = Tenants::start(embedded()).await;
    stage
        .client()
        .post("/fleet/v1/images", json!({"name": "os", "url": stage.image("good.iso")}))
        .await
        .unwrap();
    red.post("/fleet/v1/images", json!({"name": "reds", "url": "http://images.invalid/os.iso"}))
        .await
        .unwrap();
    red.post("/fleet/v1/networks", json!({"name": "reds", "cidr": "10.0.0.0/24"})).await.unwrap();
    let group = async |name: &str, count: usize, mut body: Value| {
        (body["name"], body["count"]) = (name.into(), count.into());
        send(&blue, "POST /fleet/v1/groups?wait=true", body).await
    };
    group("a", 1, json!({"image": "reds"})).await.is(403);
    group("b", 1, json!({"image": "os", "networks": ["reds"]})).await.is(403);
    group("c", 1, json!({"image": "os", "owner": "red"})).await.is(403);
    group("d", 3, json!({"image": "os"})).await.is(422).says("only 2 that fit");
    group("web", 2, json!({"image": "os"})).await.is(201);

    let rollout = |image: &str| json!({"name": "r", "group": "web", "image": image});
    send(&red, "POST /fleet/v1/rollouts", rollout("os")).await.is(400).says("could not be found");
    send(&blue, "POST /fleet/v1/rollouts", rollout("reds")).await.is(403);
    send(&blue, "POST /fleet/v1/rollouts", json!({"name": "r", "nodes": {"name": "*"}, "runbook": "x"}))
        .await
        .is(403);
    send(&blue, "POST /fleet/v1/rollouts?wait=true", rollout("os")).await.is(201);
    ask(&blue, "DELETE /fleet/v1/rollouts/r").await.is(204);
    ask(&blue, "DELETE /fleet/v1/groups/web?wait=true").await.is(204);
}

#[tokio::test]
async fn a_member_reports_and_replaces_only_within_its_project() {
    let Tenants { stage, blue, red, .. } = Tenants::start(embedded()).await;
    let reason = json!({"reason": "It hums."});
    let instance = json!({"name": "web", "image": stage.image("good.iso"), "owner": "blue"});
    let node =
        stage.client().post("/fleet/v1/instances?wait=true", instance).await.unwrap()["node_name"].take();
    for path in ["instances/web/report", "instances/web/replace", &format!("nodes/{}/report", text(&node))] {
        send(&red, &format!("POST /fleet/v1/{path}"), reason.clone()).await.is(404);
    }
    send(&blue, "POST /fleet/v1/instances/web/replace?wait=true", reason.clone()).await.is(200);
    send(&red, "POST /fleet/v1/nodes/sim-0002/report", reason).await.is(200);
    node_when(&stage, 2, |node| node["holds"][0]["kind"] == "hardware_fault").await;
}

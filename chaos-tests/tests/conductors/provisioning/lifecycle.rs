use ironlease_drivers::config_drive::{ConfigDrive, build, pack};
use ironlease_sim::CommandKind;
use ironlease_types::hardware::{BootDevice, Power};

use super::*;

#[tokio::test]
async fn a_blank_machine_is_inspected_cleaned_deployed_and_wiped() {
    for boot in ["redfish-virtual-media", "ipxe"] {
        let fields = json!({"boot_interface": boot, "inspect_interface": "agent"});
        let rack = Rack::manageable(embedded().machines(1), fields).await;
        let (client, mac_address) = (rack.stage.client(), rack.stage.sim.machine(0).mac_address);

        rack.run(0, json!({"target": "inspect"}), "manageable").await;
        let node = rack.node(0).await;
        assert_has(
            &node["properties"],
            json!({"cpus": 4, "memory_mb": 16384, "cpu_arch": "x86_64", "capabilities": "boot_mode:uefi"}),
        );
        assert!(node["inspection_finished_at"].is_string());
        let ports = client.get(&rack.path(0, "/ports")).await.unwrap();
        assert_eq!(ports["ports"][0]["address"], mac_address);
        let report = client.get(&rack.path(0, "/inventory")).await.unwrap();
        assert_eq!(report["inventory"]["disks"][0]["size"], ironlease_sim::DISK_BYTES);

        rack.change_system(0, "a former tenant's");
        rack.run(0, json!({"target": "provide"}), "available").await;
        assert!(rack.is_blank(0));

        rack.choose(0, "good.img", json!({})).await;
        let deploy = json!({"target": "deploy", "configdrive": {"user_data": "marker"}});
        rack.run(0, deploy, "active").await;
        assert_eq!(rack.node(0).await["deploy_interface"], "direct");
        assert_eq!(rack.system(0), "good.img");
        let drive = rack.config_drive(0);
        assert_eq!((drive.user_data, &drive.meta_data["uuid"]), (Some(b"marker".to_vec()), &node["uuid"]));
        let machine = rack.stage.sim.machine(0);
        assert_eq!(
            (machine.power, machine.booted_from, machine.media),
            (Power::On, Some(BootDevice::Disk), None)
        );

        rack.run(0, json!({"target": "undeploy"}), "available").await;
        assert!(rack.is_blank(0), "{boot}");
        assert_eq!(rack.stage.sim.machine(0).media, None);
    }
}

#[tokio::test]
async fn the_bmc_alone_inspects_a_machine_and_its_inventory_goes_with_the_node() {
    let rack = Rack::manageable(on_etcd(1).machines(1), Value::Null).await;
    let client = rack.stage.client();
    ask(client, &format!("GET {}", rack.path(0, "/inventory"))).await.is(404);
    for _ in 0..2 {
        rack.run(0, json!({"target": "inspect"}), "manageable").await;
    }
    assert_eq!(rack.stage.sim.machine(0).boots, 0);
    assert!(rack.node(0).await["properties"]["memory_mb"].as_u64() > Some(0));
    let report = client.get(&rack.path(0, "/inventory")).await.unwrap();
    let ports = client.list(&rack.path(0, "/ports?sort_key=address")).await.unwrap();
    assert_eq!(
        column(&ports, "address"),
        column(report["inventory"]["interfaces"].as_array().unwrap(), "mac_address")
    );

    let has_inventory =
        async || etcd_contents(&rack.stage).await.1.iter().any(|entry| entry.key.contains("inventories/"));
    assert!(has_inventory().await);
    client.delete(&rack.path(0, "")).await.unwrap();
    assert!(!has_inventory().await);
}

#[tokio::test]
async fn an_inventory_with_more_interfaces_than_fit_one_commit_gives_a_port_for_each() {
    let rack = Rack::manageable(embedded().machines(1), json!({"inspect_interface": "agent"})).await;
    rack.use_unpatched_iso().await;
    rack.stage.sim.set_faults(0, &[ironlease_sim::MachineFault::StallsBoot]);
    let (client, uuid) = (rack.stage.client(), rack.node(0).await["uuid"].clone());
    let interfaces: Vec<_> =
        (0..40).map(|n| json!({"mac_address": format!("02:00:00:00:00:{n:02x}")})).collect();
    let report =
        json!({"inventory": {"interfaces": interfaces, "boot": {"pxe_interface": "01-02-00-00-00-00-21"}}});
    let line = format!("POST /v1/continue_inspection?node_uuid={}", text(&uuid));
    send(client, &line, report.clone()).await.is(404);

    rack.ask(0, json!({"target": "inspect"})).await.is(202);
    rack.reaches(0, "inspect wait").await;
    send(client, &line, report).await.is(200);
    assert_ends_as(&rack.stage, 0, "manageable").await;
    let ports = client.get(&rack.path(0, "/ports/detail")).await.unwrap();
    let ports = ports["ports"].as_array().unwrap();
    let for_booting: Vec<_> = ports.iter().filter(|port| port["pxe_enabled"] == true).cloned().collect();
    assert_eq!(column(&for_booting, "address"), json!(["02:00:00:00:00:21"]));
    let booted_from_first = [0x21].into_iter().chain((0..40).filter(|&n| n != 0x21));
    let addresses: Value = booted_from_first.map(|n| format!("02:00:00:00:00:{n:02x}")).collect();
    assert_eq!(column(ports, "address"), addresses);
}

#[tokio::test]
async fn a_config_drive_may_come_packed_or_by_url() {
    let rack = Rack::available(embedded().machines(1)).await;
    let packed = |user_data: &str| {
        pack(&build(&ConfigDrive::from_json(&json!({"user_data": user_data})).unwrap()).unwrap()).unwrap()
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/drive", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, axum::Router::new().fallback(axum::routing::get(packed("fetched"))))
            .into_future(),
    );
    rack.choose(0, "good.img", json!({})).await;
    rack.ask(0, json!({"target": "deploy", "configdrive": "bm90IGd6aXA="}))
        .await
        .is(400)
        .says("gzip and base64");
    for (verb, drive, user_data) in [("deploy", packed("sent"), "sent"), ("rebuild", url, "fetched")] {
        rack.run(0, json!({"target": verb, "configdrive": drive}), "active").await;
        assert_eq!(rack.config_drive(0).user_data.unwrap(), user_data.as_bytes());
    }
}

#[tokio::test]
async fn instances_share_one_download_of_their_image() {
    let rack = Rack::available(embedded().machines(4)).await;
    let (client, sim) = (rack.stage.client(), &rack.stage.sim);
    let create = async |name: &str| {
        let before = sim.image_requests();
        let body = json!({"name": name, "image": rack.stage.image("good.img")});
        assert_eq!(client.post("/fleet/v1/instances?wait=true", body).await.unwrap()["state"], "active");
        sim.image_requests() - before
    };
    let first = create("a").await;
    for name in ["b", "c", "d"] {
        assert_eq!(create(name).await, first - 1, "only its checks go to the image's server");
    }
    assert!((0..4).all(|index| rack.system(index) == "good.img"));
}

#[tokio::test]
async fn a_stack_snapshot_brings_a_real_disk_back() {
    let rack = Rack::available(embedded().machines(1)).await;
    let client = rack.stage.client();
    let stack = rack.create_stack().await;

    rack.change_system(0, "first");
    let snapshot = client.post(&format!("{stack}/snapshots"), json!({})).await.unwrap();
    rack.stack_ends_as(&stack, "SNAPSHOT_COMPLETE").await;
    let machine = rack.stage.sim.machine(0);
    assert_eq!((machine.power, machine.booted_from), (Power::On, Some(BootDevice::Disk)));
    assert!(machine.commands.iter().any(|command| command.what == CommandKind::SoftPowerOff));
    let image = client.list("/fleet/v1/images").await.unwrap().pop().unwrap();
    assert_eq!(image["format"], "zstd");
    assert!(image["size_bytes"].as_u64() < Some(ironlease_sim::DISK_BYTES / 100), "{image}");

    rack.change_system(0, "second");
    client.post(&format!("{stack}/snapshots/{}/restore", text(&snapshot["id"])), json!({})).await.unwrap();
    rack.stack_ends_as(&stack, "RESTORE_COMPLETE").await;
    assert_eq!(rack.system(0), "first");

    client.delete(&stack).await.unwrap();
    rack.reaches(0, "available").await;
    assert!(rack.is_blank(0));
    until("the snapshot's image to go", async || client.list("/fleet/v1/images").await.unwrap().len() == 1)
        .await;
    assert_has(&client.get("/fleet/v1/audit").await.unwrap(), json!({"leaks": [], "missing": []}));
}

#[tokio::test]
async fn an_adopted_machine_is_not_touched_and_is_cleaned_when_it_is_given_back() {
    let rack = Rack::manageable(embedded().machines(1), Value::Null).await;
    rack.change_system(0, "running");
    rack.run(0, json!({"target": "adopt"}), "active").await;
    assert_eq!((rack.stage.sim.machine(0).commands, rack.system(0)), (vec![], "running".into()));
    rack.run(0, json!({"target": "undeploy"}), "available").await;
    assert!(rack.is_blank(0));
}

#[tokio::test]
async fn a_machine_whose_power_must_stay_on_is_only_restarted() {
    let rack = Rack::manageable(embedded().machines(1), json!({"disable_power_off": true})).await;
    rack.run(0, json!({"target": "provide"}), "available").await;
    rack.deploy(0, "good.img", json!({}), "active").await;
    let power = format!("PUT {}", rack.path(0, "/states/power"));
    send(rack.stage.client(), &power, json!({"target": "power off"})).await.is(400).says("disable_power_off");
    rack.run(0, json!({"target": "undeploy"}), "available").await;
    let commands = rack.stage.sim.machine(0).commands;
    assert!(commands.iter().all(|command| command.what != CommandKind::PowerOff), "{commands:?}");
    assert!(rack.is_blank(0));
}

#[tokio::test]
async fn an_instance_is_told_to_bond_a_port_group_and_a_client_may_add_vlans() {
    let rack = Rack::manageable(embedded().machines(1), Value::Null).await;
    let (client, node) = (rack.stage.client(), rack.node(0).await["uuid"].clone());
    let group = json!({"node_uuid": node, "mode": "802.3ad", "properties": {"miimon": 100}});
    let group = client.post("/v1/portgroups", group).await.unwrap();
    for address in ["02:00:00:00:00:01", "02:00:00:00:00:02"] {
        client
            .post(
                "/v1/ports",
                json!({"node_uuid": node, "address": address, "portgroup_uuid": group["uuid"]}),
            )
            .await
            .unwrap();
    }
    rack.run(0, json!({"target": "provide"}), "available").await;
    client.post("/fleet/v1/networks", json!({"name": "n", "cidr": "10.0.0.0/24"})).await.unwrap();
    let instance =
        json!({"name": "a", "image": rack.stage.image("good.img"), "networks": [{"network": "n"}]});
    client.post("/fleet/v1/instances?wait=true", instance).await.unwrap();
    let mut data = rack.config_drive(0).network_data.unwrap();
    assert_eq!(column(data["links"].as_array().unwrap(), "type"), json!(["phy", "phy", "bond"]));
    assert_has(
        &data["links"][2],
        json!({"id": data["networks"][0]["link"], "bond_mode": "802.3ad", "bond_miimon": 100, "bond_links": ["link0-0", "link0-1"]}),
    );

    data["links"]
        .as_array_mut()
        .unwrap()
        .push(json!({"id": "v", "type": "vlan", "vlan_link": "link0", "vlan_id": 7}));
    rack.run(0, json!({"target": "rebuild", "configdrive": {"network_data": data}}), "active").await;
    assert_eq!(rack.config_drive(0).network_data.unwrap(), data);
}

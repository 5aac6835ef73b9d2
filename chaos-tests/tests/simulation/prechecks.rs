//! Mistakes that are caught before a machine is touched.

use ironlease_chaos_tests::simulation::Scenario;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn placement_matches_an_images_architecture_boot_mode_and_size_and_names_them() {
    with_agent(2).run(async |world| {
        world
            .enrol_with(
                |index| json!({"properties": {"cpu_arch": (["x86_64", "arm64"][index]), "local_gb": 100}}),
            )
            .await;
        let entry = json!({"name": "large", "url": world.image("good.img"), "disk_bytes": 200_u64 << 30});
        assert_eq!(world.post("/fleet/v1/images", entry).await.0, 201);
        let commands = world.sim.machine(0).commands;
        for (number, (image, asked)) in (0..).zip([
            (world.image("arm.img"), "architecture aarch64"),
            (world.image("bios-only.img"), "boot_mode bios"),
            ("large".into(), "disk_size 200 GiB"),
        ]) {
            let request =
                json!({"name": format!("web-{number}"), "image": image, "candidate_nodes": ["sim-0000"]});
            let (status, problem) = world.post("/fleet/v1/instances?wait=true", request).await;
            assert_eq!(
                (status, text(&problem["code"]), text(&problem["hint"]["field"])),
                (422, "no_matching_node", "image")
            );
            assert!(text(&problem["detail"]).contains(asked), "{problem}");
        }
        set(world, 0, "/instance_info/image_source", world.image("arm.img").into()).await;
        world.provision(0, "deploy").await;
        assert!(
            text(&world.settled().await[0]["hint"]["message"])
                .contains("is for aarch64, and the machine is x86_64")
        );
        assert_eq!(world.sim.machine(0).commands, commands);
        assert_eq!(world.with_firmware(world.launch("arm", "arm.img", &[])).await.1["node_name"], "sim-0001");
    });
}

#[test]
fn user_data_and_boot_checks_are_refused_at_the_request() {
    quick(1, 1).run(async |world| {
        world.enrol().await;
        for (fields, field) in [
            (json!({"user_data": "#cloud-config\npassword: hunter2\n  users: [\n"}), "user_data"),
            (json!({"user_data": "\n#Cloud-Config\njust words\n"}), "user_data"),
            (json!({"boot_check": "tcp:22"}), "boot_check"),
        ] {
            let (status, problem) = launch_with(world, "web", "good.iso", fields).await;
            assert_eq!((status, text(&problem["hint"]["field"])), (422, field), "{problem}");
            assert!(!problem.to_string().contains("hunter2"));
        }
        assert_eq!(world.list("/fleet/v1/instances").await, [] as [Value; 0]);
        // cloud-init takes all of this: a repeated key, a tag, and a list that goes on at the margin.
        let lax = "#cloud-config\na: 1\na: 2\nb: !!binary aGk=\nruncmd:\n - [sh,\n x]\n";
        assert_eq!(launch_with(world, "web", "good.iso", json!({"user_data": lax})).await.0, 201);
    });
}

#[test]
fn an_image_in_the_catalogue_may_name_its_boot_check() {
    with_agent(1).run(async |world| {
        world.enrol().await;
        let entry = |check| json!({"name": "os", "url": world.image("never-boots.img"), "boot_check": check});
        assert_eq!(world.post("/fleet/v1/images", entry("tcp:192.0.2.1:22")).await.0, 400);
        assert_eq!(world.post("/fleet/v1/images", entry("phone_home")).await.0, 201);
        let launch = world.post("/fleet/v1/instances?wait=true", json!({"name": "web", "image": "os"}));
        assert!(text(&world.with_firmware(launch).await.1["detail"]).contains("did not phone home"));
    });
}

#[test]
fn a_nodes_own_malformed_root_device_is_refused_when_it_is_set_and_is_the_hosts_fault_if_it_was_stored() {
    let mut stored = with_agent(1).run(async |world| {
        world.enrol().await;
        let (status, refusal) = set(world, 0, "/properties/root_device", json!({"size": "480GB"})).await;
        assert!(status == 400 && refusal.to_string().contains("properties.root_device"), "{refusal}");
        assert_eq!(set(world, 0, "/properties/root_device", json!({"size": ">= 480"})).await.0, 200);
        world.store.contents()
    });
    stored.retain(|key, _| ironlease_model::Key::parse(key).is_none_or(|key| !key.kind.is_leased()));
    stored.values_mut().for_each(|value| *value = value.replace(">= 480", "480GB"));
    Scenario { stored, seed: 2, ..with_agent(1) }.run(async |world| {
        assert_eq!(set(world, 0, "/properties/rack", json!("r1")).await.0, 200);
        let (status, problem) = world.launch("web", "good.img", &[]).await;
        assert_eq!((status, text(&problem["code"])), (502, "properties_invalid"));
        assert_eq!(
            (hold_kinds(world, 0).await, world.sim.machine(0).boots),
            (vec!["deploy_fault".to_owned()], 0)
        );
    });
}

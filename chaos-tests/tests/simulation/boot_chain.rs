//! A machine is given only what its architecture and its Secure Boot let it start.

use std::collections::BTreeMap;

use http::Method;
use ironlease_chaos_tests::simulation::{SIM_URL, Scenario, Simulation};
use ironlease_types::Architecture::{Aarch64, X86_64};
use ironlease_types::ImageUrl;
use serde_json::{Value, json};

use crate::support::*;

fn url(name: &str) -> ImageUrl {
    format!("{SIM_URL}/images/{name}").parse().unwrap()
}

/// Its conductors have agents for these architectures alone.
fn by_architecture(machines: usize) -> Scenario {
    let mut scenario = with_agent(machines);
    let agents = &mut scenario.policy.provisioning;
    (agents.agent_iso, agents.agent_kernel, agents.agent_ramdisk) = (None, None, None);
    agents.agent_iso_by_arch = BTreeMap::from([(X86_64, url("signed.iso")), (Aarch64, url("arm.iso"))]);
    agents.agent_kernel_by_arch = [(X86_64, "unsigned.kernel"), (Aarch64, "arm.kernel")]
        .map(|(architecture, kernel)| (architecture, (url(kernel), url("agent.initramfs"))))
        .into();
    scenario
}

/// Returns the first node afterwards.
async fn order(world: &Simulation, verb: &str) -> Value {
    world.provision(0, verb).await;
    world.with_firmware(world.settled()).await.remove(0)
}

async fn deploy(world: &Simulation, info: Value) -> Value {
    assert_eq!(set(world, 0, "/instance_info", info).await.0, 200);
    order(world, "deploy").await
}

/// Also that the first machine has had no command, and that nobody is asked to repair it.
async fn assert_refused(world: &Simulation, node: &Value, fault: &str, words: &str) {
    assert!(node["hint"]["fault"] == fault && text(&node["hint"]["message"]).contains(words), "{node}");
    assert_eq!((world.sim.machine(0).commands.len(), host_tickets(world).await.len()), (0, 0));
}

#[test]
fn under_secure_boot_an_unsigned_agent_is_refused_before_any_command() {
    for (interface, iso, words) in [
        ("redfish-virtual-media", "unsigned.iso", "unsigned.iso is not signed"),
        ("ipxe", "", "iPXE is not signed"),
    ] {
        with_agent(1).run(async |world| {
            world.enrol_with(|_| json!({"boot_interface": interface})).await;
            set(world, 0, "/driver_info/deploy_iso", world.image(iso).into()).await;
            // The node's record still has it off.
            world.sim.set_secure_boot(0, true);
            let node = deploy(world, json!({"image_source": world.image("signed.img")})).await;
            assert_refused(world, &node, "service", words).await;
        });
    }
    with_agent(1).run(async |world| {
        world.enrol().await;
        world.sim.set_secure_boot(0, true);
        set(world, 0, "/driver_info/deploy_kernel", world.image("unsigned.kernel").into()).await;
        set(world, 0, "/driver_info/deploy_ramdisk", world.image("agent.initramfs").into()).await;
        let node = deploy(world, json!({"image_source": world.image("signed.img")})).await;
        assert_refused(world, &node, "service", "unsigned.kernel is not signed").await;
    });
}

#[test]
fn a_cleaning_that_secure_boot_has_stopped_goes_on_once_that_is_off() {
    with_agent(1).run(async |world| {
        world.sim.set_secure_boot(0, true);
        world.enrol_with(|_| json!({"boot_interface": "ipxe"})).await;
        order(world, "manage").await;
        set(world, 0, "/automated_clean", true.into()).await;
        assert_refused(world, &order(world, "provide").await, "service", "iPXE is not signed").await;

        world.sim.set_secure_boot(0, false);
        let is_clean = async || world.node(0).await["provision_state"] == "available";
        world.with_firmware(world.wait_until("the cleaning", is_clean)).await;
    });
}

#[test]
fn a_tenants_unsigned_image_is_refused_if_secure_boot_is_on_or_asked_for() {
    for is_asked_for in [false, true] {
        with_agent(1).run(async |world| {
            world.enrol().await;
            world.sim.set_secure_boot(0, !is_asked_for);
            for (field, file) in [
                ("image_source", "unsigned.img"),
                ("boot_iso", "unsigned.iso"),
                ("kernel", "unsigned.kernel"),
            ] {
                let mut info =
                    json!({field: world.image(file), "capabilities": {"secure_boot": is_asked_for}});
                if field == "kernel" {
                    info["ramdisk"] = world.image("agent.initramfs").into();
                }
                let node = deploy(world, info).await;
                assert_refused(world, &node, "client", "is not signed").await;
                assert_eq!(node["hint"]["field"], format!("instance_info.{field}"));
            }
        });
    }
}

#[test]
fn what_is_signed_or_cannot_be_told_or_is_vouched_for_boots_with_secure_boot_left_on() {
    for (agent, image, checks) in [
        ("signed.iso", "signed.img", true),
        ("agent.iso", "good.img", true),
        ("unsigned.iso", "unsigned.img", false),
    ] {
        with_agent(1).run(async |world| {
            world.enrol().await;
            // The node's record still has it off.
            world.sim.set_secure_boot(0, true);
            set(world, 0, "/driver_info/deploy_iso", world.image(agent).into()).await;
            set(world, 0, "/driver_info/check_signatures", checks.into()).await;
            let info = json!({"image_source": world.image(image), "capabilities": {"secure_boot": true}});
            assert_eq!(deploy(world, info).await["provision_state"], "active", "{image}");
            assert_eq!(order(world, "undeploy").await["provision_state"], "available");
            assert!(world.sim.machine(0).secure_boot);
        });
    }
}

#[test]
fn an_unsigned_agent_cleans_up_after_a_tenant_that_had_secure_boot() {
    with_agent(1).run(async |world| {
        world.enrol_with(|_| json!({"boot_interface": "ipxe"})).await;
        set(world, 0, "/automated_clean", true.into()).await;
        let info = json!({"image_source": world.image("signed.img"), "capabilities": {"secure_boot": true}});
        assert_eq!(deploy(world, info).await["provision_state"], "active");
        assert_eq!(order(world, "rebuild").await["provision_state"], "active");
        assert!(world.sim.machine(0).secure_boot);
        assert_eq!(order(world, "undeploy").await["provision_state"], "available");
        assert!(!world.sim.machine(0).secure_boot);
    });
}

#[test]
fn an_unsigned_instance_is_placed_where_secure_boot_is_off() {
    with_agent(2).run(async |world| {
        world.sim.set_secure_boot(0, true);
        world.enrol().await;
        let (status, problem) = world.launch("pinned", "unsigned.img", &[0]).await;
        assert!(status == 422 && text(&problem["detail"]).contains("secure_boot off"), "{problem}");
        let instance = world.with_firmware(world.launch("web", "unsigned.img", &[])).await.1;
        assert_eq!(instance["node_name"], "sim-0001", "{instance}");
    });
}

#[test]
fn an_agent_for_another_architecture_is_refused_before_any_command() {
    for (key, file) in [("deploy_iso", "arm.iso"), ("deploy_kernel", "arm.kernel")] {
        with_agent(1).run(async |world| {
            world.enrol_with(|_| json!({"properties": {"cpu_arch": "x86_64"}})).await;
            set(world, 0, "/driver_info/deploy_ramdisk", world.image("agent.initramfs").into()).await;
            set(world, 0, &format!("/driver_info/{key}"), world.image(file).into()).await;
            let node = deploy(world, json!({"image_source": world.image("good.img")})).await;
            assert_refused(world, &node, "service", "is for aarch64, and the machine is x86_64").await;
        });
    }
}

#[test]
fn each_architecture_gets_its_own_agent() {
    for interface in ["redfish-virtual-media", "ipxe"] {
        // The other's agent would be refused.
        for (architecture, image) in [("x86_64", "good.img"), ("arm64", "arm.img")] {
            by_architecture(1).run(async |world| {
                let node = json!({"boot_interface": interface, "properties": {"cpu_arch": architecture}});
                world.enrol_with(|_| node.clone()).await;
                let node = deploy(world, json!({"image_source": world.image(image)})).await;
                assert_eq!(node["provision_state"], "active", "{node}");
            });
        }
    }
}

#[test]
fn an_inspection_asks_the_bmc_for_an_architecture_that_is_not_known() {
    by_architecture(1).run(async |world| {
        world.enrol_with(|_| json!({"inspect_interface": "agent"})).await;
        set(world, 0, "/instance_info/image_source", world.image("good.img").into()).await;
        let (status, refusal) =
            world.put("/v1/nodes/sim-0000/states/provision", json!({"target": "deploy"})).await;
        assert!(status == 400 && refusal.to_string().contains("architecture is not known"), "{refusal}");

        order(world, "manage").await;
        world.provision(0, "inspect").await;
        world.wait_until("the agent's boot", async || world.sim.machine(0).boots == 1).await;
        assert_eq!(world.get("/v1/nodes/sim-0000").await.1["properties"]["cpu_arch"], "x86_64");
    });
}

#[test]
fn a_disk_image_is_not_blamed_for_a_node_whose_architecture_has_no_agent() {
    by_architecture(1).run(async |world| {
        world.enrol().await;
        let instance = world.with_firmware(world.launch("web", "good.img", &[])).await.1;
        assert!(instance.to_string().contains("agent_image_missing"), "{instance}");
    });
}

/// Starts a deploy of a node whose architecture is not known, and asks as its iPXE would.
async fn kernel_for(world: &Simulation, buildarch: &str) -> Option<Vec<u8>> {
    world.enrol_with(|_| json!({"boot_interface": "ipxe"})).await;
    set(world, 0, "/instance_info/image_source", world.image("good.img").into()).await;
    world.provision(0, "deploy").await;
    world.wait_until("the agent's boot", async || world.sim.machine(0).boots == 1).await;
    let folder = format!("/boot/macs/{}", world.sim.machine(0).mac_address.replace(':', "-"));
    let get = async |file: String| {
        let body = world.send(Method::GET, &format!("{folder}/{file}"), &Value::Null).await.into_body();
        axum::body::to_bytes(body, usize::MAX).await.unwrap().to_vec()
    };
    let script = String::from_utf8(get(format!("ipxe?arch={buildarch}")).await).unwrap();
    Some(get(script.split_once("\nkernel ")?.1.split(' ').next()?.to_owned()).await)
}

#[test]
fn ipxe_is_sent_the_agent_for_the_architecture_that_it_names() {
    for (buildarch, machine) in [("i386", [0x64, 0x86]), ("x86_64", [0x64, 0x86]), ("arm64", [0x64, 0xaa])] {
        let kernel = by_architecture(1).run(async |world| kernel_for(world, buildarch).await).unwrap();
        assert_eq!(kernel[0x84..0x86], machine, "{buildarch}");
    }
}

#[test]
fn a_machine_whose_ipxe_names_an_architecture_that_has_no_agent_fails_at_once_and_is_not_blamed() {
    let mut scenario = with_agent(1);
    scenario.policy.provisioning.agent_kernel = Some(url("unsigned.kernel"));
    scenario.run(async |world| {
        assert_eq!(kernel_for(world, "arm64").await, None);
        let hint = world.settled().await[0]["hint"].clone();
        assert!(text(&hint["message"]).contains("is for x86_64, and the machine is aarch64"), "{hint}");
        assert_eq!((text(&hint["fault"]), host_tickets(world).await.len()), ("service", 0));
    });
}

//! Rosters as Metal3, TripleO, Bifrost and NetBox keep them.

use ironlease::local::Stage;
use serde_json::{Value, json};

use super::{ironlease, write};
use crate::support::*;

const HOSTS: &str = "\
apiVersion: v1
kind: Secret
metadata: {name: login, namespace: lab}
data: {username: cm9vdA==, password: aHVudGVyMg==}
---
apiVersion: metal3.io/v1alpha1
kind: BareMetalHost
metadata: {name: m1, namespace: lab, labels: {tier: edge}}
spec:
  online: true
  bootMode: UEFISecureBoot
  bootMACAddress: 52:54:00:00:00:01
  automatedCleaningMode: disabled
  rootDeviceHints: {deviceName: /dev/disk/by-path/pci-0, minSizeGigabytes: 400, model: PM9A3, rotational: false}
  bmc:
    address: redfish-virtualmedia+http://192.0.2.1:8000/redfish/v1/Systems/7
    credentialsName: login
    disableCertificateVerification: true
---
apiVersion: metal3.io/v1alpha1
kind: BareMetalHost
metadata: {name: m2, namespace: lab}
spec:
  bmc: {address: 'ipmi://[2001:db8::2]:6230', credentialsName: login, disableCertificateVerification: true}
";

/// Enrols a file twice, and returns the node of that name.
async fn enrol(stage: &Stage, file: &str, text: &str, name: &str) -> Value {
    write(stage, file, text);
    ironlease(stage, &format!("enroll {file}")).await.exits(0);
    assert_eq!(
        ironlease(stage, &format!("enroll --json {file}")).await.exits(0).json()["changes"],
        json!([])
    );
    stage.client().get(&format!("/v1/nodes/{name}")).await.unwrap()
}

#[tokio::test]
async fn bare_metal_hosts_are_read_with_their_secrets() {
    let stage = embedded().start().await.unwrap();
    let node = enrol(&stage, "hosts.yaml", HOSTS, "m1").await;
    let hints = json!({"by_path": "s== /dev/disk/by-path/pci-0", "size": ">= 400", "model": "<in> PM9A3", "rotational": false});
    assert_has(
        &node["properties"],
        json!({"root_device": hints, "capabilities": "boot_mode:uefi,secure_boot:true"}),
    );
    assert_has(&node, json!({"automated_clean": false, "extra": {"labels": {"tier": "edge"}}}));
    let bmc = json!({"redfish_address": "http://192.0.2.1:8000", "redfish_system_id": "/redfish/v1/Systems/7",
        "redfish_username": "root", "redfish_password": "******", "redfish_verify_ca": false});
    assert_eq!(node["driver_info"], bmc);
    let node = stage.client().get("/v1/nodes/m2").await.unwrap();
    assert_has(&node["driver_info"], json!({"ipmi_address": "2001:db8::2", "ipmi_port": 6230}));
    write(&stage, "same.csv", "name,password,mac\nm1,hunter2,52:54:00:00:00:01");
    assert_eq!(ironlease(&stage, "enroll --json same.csv").await.exits(0).json()["changes"], json!([]));

    for (old, new, says) in [
        ("{name: login, namespace: lab}", "{name: login, namespace: other}", "has no Secret login"),
        ("online: true", "raid: {hardwareRAIDVolumes: [{level: '1'}]}", "line 6 (m1), column raid"),
        ("model: PM9A3", "modell: PM9A3", "modell"),
        ("redfish-virtualmedia+http", "irmc", "no driver"),
        ("aHVudGVyMg==", "hunter2!", "base64"),
    ] {
        write(&stage, "bad.yaml", HOSTS.replace(old, new));
        let ran = ironlease(&stage, "enroll bad.yaml").await.exits(3);
        assert!(ran.err.contains(says) && !ran.err.contains("hunter2"), "{}", ran.err);
    }
}

#[tokio::test]
async fn what_other_tools_say_of_a_machine_is_kept() {
    let stage = embedded().start().await.unwrap();
    let tripleo = json!({"nodes": [{"name": "t1", "pm_type": "pxe_ipmitool", "pm_addr": "192.0.2.3", "pm_user": "root",
        "pm_password": "hunter2", "cpu": "4", "memory": "6144", "disk": "40", "root_device": {"serial": "S1"},
        "mac": ["52:54:00:00:00:03"]}]});
    let node = enrol(&stage, "instackenv.json", &tripleo.to_string(), "t1").await;
    let properties = json!({"cpus": 4, "memory_mb": 6144, "local_gb": 40, "root_device": {"serial": "S1"}});
    assert_has(&node, json!({"driver": "ipmi", "properties": properties}));

    let bifrost = json!({"b1": {"driver": "ipmi", "nics": [{"mac": "52:54:00:00:00:04", "pxe_enabled": false}],
        "driver_info": {"power": {"ipmi_address": "192.0.2.4"}}}});
    let node = enrol(&stage, "inventory.json", &bifrost.to_string(), "b1").await;
    assert_eq!(node["driver_info"], json!({"ipmi_address": "192.0.2.4"}));
    assert_eq!(stage.client().list("/v1/ports/detail?node=b1").await.unwrap()[0]["pxe_enabled"], false);

    let netbox = "Name,Status,Rack,OOB IP\nx1,Active,r1,192.0.2.5/24\nx2,Active,r1,2001:db8::6/64";
    assert_eq!(
        enrol(&stage, "netbox.csv", netbox, "x1").await["driver_info"]["redfish_address"],
        "192.0.2.5"
    );
    assert_eq!(
        enrol(&stage, "netbox.csv", netbox, "x2").await["driver_info"]["redfish_address"],
        "[2001:db8::6]"
    );
    let node = enrol(&stage, "i.csv", "name,ipmi_address\ni1,192.0.2.7/24", "i1").await;
    assert_eq!(node["driver_info"]["ipmi_address"], "192.0.2.7");

    write(&stage, "other.csv", "name,bmc\nx1,ipmi://192.0.2.5");
    assert_says(&ironlease(&stage, "enroll other.csv").await.exits(3).err, "the node's driver is redfish");
}

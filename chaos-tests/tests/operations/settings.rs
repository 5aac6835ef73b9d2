//! A setting is read as meant, or refused with its cause.

use ironlease::config::{SETTINGS, check_file};
use ironlease::local::{LocalConductor, Stage};
use ironlease_sim::MachineFault;
use serde_json::json;

use crate::encryption::new_key;
use crate::secured::*;
use crate::support::*;

/// Why a conductor would refuse the file, if it would.
fn complaint(file: &str) -> Option<String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("ironlease.toml");
    std::fs::write(&path, file).unwrap();
    check_file(&path).err().map(|error| format!("{error:#}"))
}

#[test]
fn every_setting_refuses_a_value_of_another_type_and_names_its_line() {
    let lists = "allowed_hosts etcd agent.kernel_parameters clean.priorities images.allowed_hosts images.no_proxy \
                 placement.failure_domains agent.iso_by_arch agent.kernel_by_arch agent.ramdisk_by_arch \
                 serial.allowed_networks";
    for setting in SETTINGS {
        let (key, default) = (setting.key(), setting.default.unwrap_or_default());
        let mut values = vec!["2020-01-01".to_owned(), "[1]".into(), "[['a']]".into(), "{ a = 'b' }".into()];
        if !lists.split(' ').any(|list| list == key) {
            values.extend(["[]".into(), format!("['{default}']"), "['a', 'b']".into()]);
        }
        if default.is_empty() {
            values.extend(["false".into(), "0x10".into()]);
        }
        for value in values {
            let complaint = complaint(&format!("# Hall 2\n\n{key} = {value}"));
            assert_says(
                &complaint.unwrap_or(format!("{key} = {value} is taken")),
                &format!("{key} on line 3 of"),
            );
        }
    }
}

#[test]
fn a_value_that_would_not_do_what_it_says_is_refused() {
    for (file, remedy) in [
        ("images.allowed_hosts = []", "remove the setting to allow any"),
        ("images.allowed_hosts = ['']", "remove the setting to allow any"),
        ("images.allowed_hosts = ' , '", "remove the setting to allow any"),
        ("etcd = []", "is empty"),
        ("auth.tokens_file = ''", "is empty"),
        ("encryption.key_file = ' '", "is empty"),
        ("data_dir = '~/ironlease'", "write the whole path"),
        ("image_store = 's3:/bucket'", "s3://bucket"),
        ("images.cache_size = 20", "with its unit"),
        ("allowed_hosts = ['https://ironlease.example']", "no scheme"),
        ("lease-ttl = '5s'\nlease_ttl = '9s'", "keep one of them"),
        ("clean.priorities = 'erase_device=0'", "did you mean erase_devices?"),
        ("clean.priorities = 'deploy.erase_devcies:0'", "did you mean erase_devices?"),
        ("clean.priorities = ['wipe=10']", "use one of erase_devices"),
        ("clean.priorities = 'erase_devices=0,deploy.erase_devices=5'", "twice"),
        ("agent.iso_by_arch = 'http://h/a.iso'", "x86_64=URL or aarch64=URL"),
        ("agent.iso_by_arch = 'arm64=ftp://h/a.iso'", "its URL for aarch64"),
        ("agent.iso_by_arch = 'arm64=http://h/a,aarch64=http://h/b'", "twice"),
        (
            "agent.kernel_by_arch = 'aarch64=http://h/k'\nagent.ramdisk_by_arch = 'x86_64=http://h/r'",
            "in both",
        ),
        ("[[webhooks]]\nurl = 'http://127.0.0.1:9'\nsecret = 's'\nevents = [' ']", "needs a value"),
        ("[[webhooks]]\nurl = 'http://127.0.0.1:9'\nsecret = ['a', 'b']", "secret on line 3"),
    ] {
        assert_says(&complaint(file).unwrap_or(format!("{file} is taken")), remedy);
    }
    for file in [
        "clean.priorities = 'erase_devices = 0, raid.delete_configuration:5 deploy.polish=1'",
        "[clean.priorities]\nerase_devices = 0\ndeploy.erase_devices_express = 10",
        "images.allowed_hosts = '''\n\timages.example\n\t10.0.0.0/8\n'''",
        "agent.iso_by_arch = 'x86_64:http://h/a?v=1, aarch64=http://h/b'",
        "[agent.kernel_by_arch]\narm64 = 'http://h/k'\n[agent.ramdisk_by_arch]\naarch64 = 'http://h/r'",
        "[events]\rkeep = 50_000\r",
    ] {
        assert_eq!(complaint(file), None, "{file}");
    }
}

#[tokio::test]
async fn an_empty_variable_leaves_the_files_logins_and_encryption_on() {
    let mut stage = unstarted(embedded()).await;
    let [tokens, keys] = ["tokens", "keys"].map(|name| stage.files.path().join(name));
    let (token, (key, _)) = (new_token(&tokens, "root", "admin").await, new_key().await);
    std::fs::write(&keys, key).unwrap();
    give_file(
        &mut stage,
        "config",
        &format!("auth.tokens_file = {tokens:?}\nencryption.key_file = {keys:?}"),
    );
    let mut command = stage.command("conductor-1");
    let variables = SETTINGS.iter().map(|setting| setting.variable());
    let is_for_security = |name: &String| ["_AUTH_", "_ENCRYPTION_"].iter().any(|word| name.contains(word));
    command.envs(variables.filter(is_for_security).map(|name| (name, "")));
    let conductor = LocalConductor::spawn("conductor-1", command).unwrap().ready().await.unwrap();

    ask(conductor.client(), "GET /v1/nodes").await.is(401);
    let node = json!({"driver": "fake-hardware", "driver_info": {"password": "hunter2"}});
    conductor.client().clone().with_token(&token).post("/v1/nodes", node).await.unwrap();
    let list = on_store(&stage, &["key", "list"]).await.unwrap();
    assert!(!list.contains("not encrypted"), "{list}");

    let mut command = stage.command("refused");
    command.arg("--auth-tokens-file=");
    assert_says(&refusal_of(command).await, "--auth-tokens-file is empty");
}

/// Names the stage's own etcd by an address that reaches it and is no loopback address.
fn name_etcd_as_remote(stage: &mut Stage) {
    let url = stage.etcd.as_ref().unwrap().endpoints()[0].replace("127.0.0.1", "0.0.0.0");
    stage.plan.flags.insert("etcd".into(), url);
}

#[tokio::test]
async fn an_etcd_off_loopback_gets_secrets_only_encrypted_or_by_choice() {
    let mut stage = on_etcd(1).start().await.unwrap();
    name_etcd_as_remote(&mut stage);
    let backup = stage.files.path().join("backup").display().to_string();
    on_store(&stage, &["backup", &backup]).await.unwrap();

    stage.plan.flags.insert("etcd-prefix".into(), "/other".into());
    assert_says(&on_store(&stage, &["restore", &backup]).await.unwrap_err(), "--encryption-key-file");
    assert_says(&refusal_of(stage.command("refused")).await, "--allow-unencrypted");
    on_store(&stage, &["restore", &backup, "--allow-unencrypted"]).await.unwrap();
    give_file(&mut stage, "encryption-key-file", &new_key().await.0);
    stage.add_conductor("with-key").await.unwrap();
}

#[tokio::test]
async fn a_list_of_kernel_parameters_reaches_the_machine_as_words() {
    let mut stage = unstarted(embedded().machines(1)).await;
    let iso = stage.image("agent.iso");
    give_file(
        &mut stage,
        "config",
        &format!("[agent]\niso = '{iso}'\nkernel_parameters = ['console=ttyS0,115200', 'quiet']"),
    );
    stage.add_conductor("conductor-1").await.unwrap();
    stage.sim.set_faults(0, &[MachineFault::StallsPowerOn]);
    let info = stage.sim.driver_info(&stage.sim_url, 0);
    let node = json!({"name": stage.name(0), "driver": "redfish", "driver_info": info, "inspect_interface": "agent"});
    stage.client().post("/v1/nodes", node).await.unwrap();
    stage.provision(0, "manage").await.unwrap();
    assert_ends_as(&stage, 0, "manageable").await;
    stage.provision(0, "inspect").await.unwrap();
    node_when(&stage, 0, |node| node["step"] == "power_on").await;
    let medium = stage.sim.machine(0).media.unwrap().replace(stage.client().url(), "GET ");
    ask(stage.client(), &medium).await.is(200).says("'console=ttyS0,115200' 'quiet'");
}

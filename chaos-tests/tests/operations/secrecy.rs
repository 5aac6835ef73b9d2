//! One marked secret goes in by every way that there is, and comes out by none.

use std::collections::BTreeMap;

use ironlease::client::Client;
use ironlease_types::secret::holds_secret;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::encryption::new_key;
use crate::roles::{all_routes, filled, visit};
use crate::secured::*;
use crate::support::*;

const SECRET: &str = "hunter2";

#[tokio::test]
async fn no_secret_reaches_a_log_a_metric_an_event_an_answer_the_store_or_a_backup() {
    let plan = on_etcd(1).machines(4).set("log-level", "debug").set("timeouts-bmc-retry", "200ms");
    let (mut stage, (key, _)) = (unstarted(plan).await, new_key().await);
    let with_login = |url: &str| url.replace("://", &format!("://me:{SECRET}@"));
    let hook = with_login(&format!("{}/no-such-hook?token={SECRET}", stage.sim_url));
    let config =
        format!("[[webhooks]]\nurl = '{hook}'\nsecret = '{SECRET}'\nevents = ['hint.*']\nmax_attempts = 1");
    std::fs::write(stage.files.path().join("config.toml"), config).unwrap();
    give_file(&mut stage, "encryption-key-file", &key);
    give_file(&mut stage, "auth-htpasswd-file", &htpasswd_line("alice", SECRET, 4));
    let token = new_token(&give_file(&mut stage, "auth-tokens-file", ""), "ci", "admin").await;
    start_with(&mut stage, "conductor-1", |url| Client::new(url).unwrap().with_password("alice", SECRET))
        .await;
    let client = anonymous(&stage).with_token(&token);
    let mut events = follow(&client).await;
    stage.enrol().await.unwrap();

    let signed = |image| format!("{}?X-Amz-Signature={SECRET}", with_login(&stage.image(image)));
    let node = stage.nodes().await.unwrap()[3]["uuid"].take();
    ironlease_chaos_tests::add_fake_node(&stage, "fake", "fake").await.unwrap();
    let server = json!({"image": "i", "flavor": "fake", "admin_pass": {"get_param": "word"}, "user_data": {"get_param": "word"}});
    let template = json!({"heat_template_version": "wallaby", "parameters": {"word": {"type": "string", "hidden": true}},
        "resources": {"it": {"type": "OS::Nova::Server", "properties": server}}});
    let mut places = BTreeMap::new();
    for (line, body, status) in [
        ("POST /fleet/v1/images", json!({"name": "i", "url": signed("good.iso")}), 201),
        ("PATCH /v1/nodes/sim-0003", add("/driver_info/redfish_password", SECRET), 200),
        (
            "POST /fleet/v1/instances?wait=true",
            json!({"name": "a", "image": "i", "candidate_nodes": [node]}),
            502,
        ),
        ("POST /fleet/v1/instances?wait=true", json!({"name": "b", "image": signed("absent.iso")}), 422),
        ("PATCH /v1/nodes/sim-0000", add("/instance_info/boot_iso", signed("good.iso")), 200),
        (
            "PUT /v1/nodes/sim-0000/states/provision",
            json!({"target": "active", "configdrive": {"user_data": SECRET}}),
            202,
        ),
        (
            "POST /fleet/v1/instances?wait=true",
            json!({"name": "c", "image": "i", "resource_class": "sim", "user_data": SECRET}),
            201,
        ),
        (
            "POST /heat/v1/demo/stacks",
            json!({"stack_name": "s", "template": template, "parameters": {"word": SECRET}}),
            201,
        ),
        (
            "POST /v1/volume/targets",
            json!({"node_uuid": node, "volume_type": "iscsi", "boot_index": 0, "volume_id": "a",
            "properties": {"auth_password": SECRET}}),
            201,
        ),
    ] {
        places.insert(format!("{line} {body}"), send(&client, line, body).await.is(status).text);
    }
    assert_eq!(settled_stack(&client, "demo", "s").await["stack_status"], "CREATE_COMPLETE");
    client.post("/heat/v1/demo/stacks/s/snapshots", json!({"name": "kept"})).await.unwrap();
    assert_eq!(settled_stack(&client, "demo", "s").await["stack_status"], "SNAPSHOT_COMPLETE");
    until("a dead letter", async || !client.list("/fleet/v1/dead_letters").await.unwrap().is_empty()).await;
    ask(&anonymous(&stage).with_password(SECRET, SECRET), "GET /v1/nodes").await.is(401);
    ask(&client, &format!("GET /boot/nodes/{}/{SECRET}/boot.iso", text(&node))).await.is(404);
    ask(&client, &format!("GET /fleet/v1/nodes/sim-0000/config_drive.img?token={SECRET}")).await.is(404);

    let reads: Vec<_> =
        all_routes(&client).await.into_iter().filter(|route| route.starts_with("GET")).collect();
    for node in 0..4 {
        let named =
            [("v1", "demo"), ("stacks", "s"), ("resources", "it"), ("snapshots", "kept"), ("images", "i")];
        let idents = named
            .map(|(plural, name)| (plural, name.to_owned()))
            .into_iter()
            .chain([("nodes", stage.name(node))])
            .collect();
        for line in reads
            .iter()
            .map(|route| filled(route, &idents))
            .chain(["GET /v1/volume/targets?detail=true".into()])
        {
            if !places.contains_key(&line) {
                places.insert(line.clone(), visit(&client, &line).await.1);
            }
        }
    }
    create_fake(&client, "last-event").await;
    places.insert("events".into(), read_until(&mut events, "last-event").await);
    places.insert("doctor".into(), on_store(&stage, &["doctor"]).await.unwrap_or_else(|report| report));
    let backup = on_store(&stage, &["backup", "-"]).await.unwrap();
    let backup = ironlease_cluster::backup::Backup::read(backup.as_bytes()).unwrap();
    for entry in backup.entries.into_iter().chain(etcd_contents(&stage).await.1) {
        assert!(!holds_secret(&entry.value), "{} is not encrypted", entry.key);
        places.entry(entry.key).or_default().push_str(&String::from_utf8_lossy(&entry.value));
    }
    let conductor = &mut stage.conductors[0];
    conductor.signal(Signal::SIGTERM).unwrap();
    conductor.exited().await.unwrap();
    places.insert("log".into(), conductor.log());

    for (place, words) in [
        ("log", "DEBUG"),
        ("events", "ticket.opened"),
        ("GET /metrics", "ironlease_nodes"),
        ("GET /v1/nodes/detail", "******"),
    ] {
        assert_says(places.get(place).expect(place), words);
    }
    let secrets = [SECRET, "sim-secret", &token, &key[..64]];
    let lines = places.iter().flat_map(|(place, text)| text.lines().map(move |line| (place, line)));
    let leaks: Vec<_> =
        lines.filter(|(_, line)| secrets.iter().any(|secret| line.contains(secret))).collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
}

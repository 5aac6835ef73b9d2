//! The tokens that a conductor makes for agents and boot files reach nobody else.

use std::collections::BTreeSet;

use futures_util::StreamExt;
use ironlease_cluster::store::{Change, Store};
use ironlease_sim::MachineFault;
use ironlease_types::Sealed;
use nix::sys::signal::Signal;

use super::*;

fn collect_tokens(value: &Value, tokens: &mut BTreeSet<String>) {
    let sealed = serde_json::from_value::<Sealed>(value.clone()).ok();
    let is_token = |text: &String| text.len() >= 20 && !text.contains(['/', '{', ' ']);
    tokens.extend(sealed.map(|sealed| sealed.expose().to_owned()).filter(is_token));
    let parts = value.as_object().into_iter().flat_map(|map| map.values());
    parts.chain(value.as_array().into_iter().flatten()).for_each(|part| collect_tokens(part, tokens));
}

/// Each one that was ever stored.
async fn tokens(stage: &Stage) -> BTreeSet<String> {
    let (last, mut tokens) = (etcd_contents(stage).await.0, BTreeSet::new());
    let store = etcd_store(stage);
    let mut watch = store.watch(0);
    loop {
        let revision = watch.next().await.unwrap().unwrap();
        for change in revision.changes {
            let Change::Put(entry) = change else { continue };
            collect_tokens(&serde_json::from_slice(&entry.value).unwrap_or_default(), &mut tokens);
        }
        if revision.revision >= last {
            return tokens;
        }
    }
}

#[tokio::test]
async fn no_token_or_rescue_password_is_answered_logged_measured_or_announced() {
    const PASSWORD: &str = "hunter2";
    for boot in ["redfish-virtual-media", "ipxe"] {
        let fields =
            json!({"boot_interface": boot, "inspect_interface": "agent", "rescue_interface": "agent"});
        let mut rack = Rack::manageable(on_etcd(1).machines(1).set("log-level", "debug"), fields).await;
        let (client, mut shown) = (rack.stage.client().clone(), String::new());
        let mut events = client.send(request(&client, "GET /fleet/v1/events", Value::Null)).await.unwrap();
        rack.choose(0, "good.img", json!({})).await;
        for (verb, state) in [
            (json!({"target": "inspect"}), "manageable"),
            (json!({"target": "provide"}), "available"),
            (json!({"target": "deploy", "configdrive": {"user_data": PASSWORD}}), "active"),
            (json!({"target": "rescue", "rescue_password": PASSWORD}), "rescue"),
        ] {
            rack.ask(0, verb).await.is(202);
            let mut look = async || {
                let node = client.get("/fleet/v1/nodes/sim-0000").await.unwrap();
                shown += &format!("{node}\n{}\n", rack.node(0).await);
                node["operation"].is_null()
            };
            until(state, &mut look).await;
            assert_ends_as(&rack.stage, 0, state).await;
        }
        for path in [&rack.path(0, "/history?detail=true"), &rack.path(0, "/inventory"), "/metrics"] {
            shown += &ask(&client, &format!("GET {path}")).await.is(200).text;
        }
        create_fake(&client, "last-event").await;
        while !shown.contains("last-event") {
            shown += &String::from_utf8_lossy(&events.chunk().await.unwrap().unwrap());
        }
        let conductor = &mut rack.stage.conductors[0];
        conductor.signal(Signal::SIGTERM).unwrap();
        conductor.exited().await.unwrap();
        shown += &conductor.log();

        let tokens = tokens(&rack.stage).await;
        assert!(tokens.len() >= 4, "two boots have only {} tokens", tokens.len());
        ["DEBUG", "agent_url"].into_iter().for_each(|sign| assert_says(&shown, sign));
        for secret in tokens.iter().map(String::as_str).chain([PASSWORD]) {
            assert_eq!(shown.lines().find(|line| line.contains(secret)), None, "{boot}");
        }
    }
}

/// The test asks as the agent that an inspection left running does, until its machine restarts.
#[tokio::test]
async fn an_agent_from_before_a_restart_is_not_handed_the_next_ones_token() {
    let rack = Rack::manageable(embedded().machines(1), json!({"disable_power_off": true})).await;
    rack.use_unpatched_iso().await;
    let client = rack.stage.client();
    let look_up = format!("GET /v1/lookup?node_uuid={}", text(&rack.node(0).await["uuid"]));
    rack.stage.sim.set_faults(0, &[MachineFault::StallsPowerOn, MachineFault::StallsBoot]);
    rack.ask(0, json!({"target": "provide"})).await.is(202);
    node_when(&rack.stage, 0, |node| node["step"] == "power_on").await;
    ask(client, &look_up).await.is(404);

    rack.stage.sim.set_faults(0, &[MachineFault::StallsBoot]);
    until("the token", async || ask(client, &look_up).await.status == 200).await;
    assert_has(&client.get("/fleet/v1/nodes/sim-0000").await.unwrap(), json!({"step": "await_agent"}));
}

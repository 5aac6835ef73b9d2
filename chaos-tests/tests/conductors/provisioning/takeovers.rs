use ironlease_sim::MachineFault;
use nix::sys::signal::Signal;

use super::*;

impl Rack {
    async fn kill_owner(&mut self) {
        let owner = self.stage.nodes().await.unwrap()[0]["owner"].clone();
        self.stage.take_conductor(text(&owner)).unwrap().signal(Signal::SIGKILL).unwrap();
        node_when(&self.stage, 0, |node| node["reservation"].is_string() && node["reservation"] != owner)
            .await;
    }
}

#[tokio::test]
async fn a_conductor_killed_during_the_write_costs_no_second_boot_of_the_agent() {
    let mut rack = Rack::available(on_etcd(2).machines(1).set("lease-ttl", "2s")).await;
    let boots = rack.stage.sim.machine(0).boots;
    rack.stage.sim.set_faults(0, &[MachineFault::StallsDiskRead]);
    rack.choose(0, "good.img", json!({})).await;
    rack.ask(0, json!({"target": "deploy"})).await.is(202);
    until("the write", async || rack.agents.machine(0).is_stalled()).await;
    rack.kill_owner().await;
    rack.stage.sim.set_faults(0, &[]);
    assert_has(&assert_ends_as(&rack.stage, 0, "active").await, json!({"hint": null}));
    assert_eq!((rack.system(0), rack.stage.sim.machine(0).boots), ("good.img".into(), boots + 1));
}

#[tokio::test]
async fn a_machine_that_was_sent_to_a_dead_conductor_is_booted_again() {
    let plan = on_etcd(2).machines(1).set("lease-ttl", "2s").set("timeouts-agent-boot", "10s");
    let mut rack = Rack::manageable(plan, Value::Null).await;
    rack.stage.sim.set_faults(0, &[MachineFault::StallsBoot]);
    rack.ask(0, json!({"target": "provide"})).await.is(202);
    rack.reaches(0, "clean wait").await;
    rack.kill_owner().await;
    rack.stage.sim.set_faults(0, &[]);
    assert_has(&assert_ends_as(&rack.stage, 0, "available").await, json!({"hint": null, "holds": []}));
    assert_eq!(rack.stage.sim.machine(0).boots, 2);
}

#[tokio::test]
async fn a_token_is_handed_out_once_and_any_conductor_takes_it_after_a_takeover() {
    let mut rack = Rack::manageable(on_etcd(3).machines(1).set("lease-ttl", "2s"), Value::Null).await;
    rack.use_unpatched_iso().await;
    let uuid = rack.node(0).await["uuid"].clone();
    let look_up = format!("GET /v1/lookup?node_uuid={}", text(&uuid));
    ask(rack.stage.client(), &look_up).await.is(404);
    rack.stage.sim.set_faults(0, &[MachineFault::StallsBoot]);
    rack.ask(0, json!({"target": "provide"})).await.is(202);
    rack.reaches(0, "clean wait").await;
    let token = ask(rack.stage.client(), &look_up).await.is(200).json()["config"]["agent_token"].clone();
    assert_eq!(ask(rack.stage.client(), &look_up).await.is(200).json()["config"]["agent_token"], "******");

    // It takes connections and never answers, so the conductor's first command stays under way.
    let agent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", agent.local_addr().unwrap());
    let heartbeat = format!("POST /v1/heartbeat/{}", text(&uuid));
    send(rack.stage.client(), &heartbeat, json!({"callback_url": url, "agent_token": token})).await.is(202);
    rack.kill_owner().await;
    for client in rack.stage.conductors.iter().map(|conductor| conductor.client()) {
        send(client, &heartbeat, json!({"callback_url": url, "agent_token": "x".repeat(40)})).await.is(400);
        send(client, &heartbeat, json!({"callback_url": url, "agent_token": token})).await.is(202);
    }
    node_when(&rack.stage, 0, |node| node["step"] == "list_agent_steps").await;
    let moved = json!({"callback_url": "http://127.0.0.1:1", "agent_token": token});
    send(rack.stage.client(), &heartbeat, moved).await.is(400).says("cannot change");

    let (_, entries) = etcd_contents(&rack.stage).await;
    let stored = entries.iter().map(|entry| String::from_utf8_lossy(&entry.value).into_owned());
    let seen = stored
        .chain(rack.stage.conductors.iter().map(|conductor| conductor.log()))
        .chain([rack.node(0).await.to_string()]);
    assert!(seen.into_iter().all(|seen| !seen.contains(text(&token))));
}

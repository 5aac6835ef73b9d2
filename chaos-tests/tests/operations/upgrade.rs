//! Two builds side by side in one cluster.

use ironlease::local::Plan;
use ironlease_cluster::store::{Store, Txn, Values, Write};
use ironlease_model::{Key, Member};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::secured::*;
use crate::support::*;

const MACHINES: usize = 12;

#[tokio::test]
#[ignore = "run by scripts/test-upgrade"]
async fn a_cluster_is_upgraded_and_rolled_back_in_mid_deploy() {
    let older = std::env::var("OLDER_IRONLEASE").expect("scripts/test-upgrade sets OLDER_IRONLEASE");
    assert_ne!(std::fs::read(&older).unwrap(), std::fs::read(PROGRAM).unwrap(), "the builds are the same");
    let mut stage =
        enrolled(Plan::on_etcd(&older, 3).machines(MACHINES + 2).set("lease-ttl", ENDLESS_TTL)).await;
    let all: Vec<_> = (0..MACHINES).collect();

    for (program, nodes) in [(PROGRAM, &all[..MACHINES / 2]), (&older, &all[MACHINES / 2..])] {
        stall_deploys(&stage, nodes).await;
        stage.plan.program = program.into();
        for number in 1..=3 {
            let name = format!("conductor-{number}");
            let mut former = stage.take_conductor(&name).unwrap();
            former.signal(Signal::SIGTERM).unwrap();
            assert!(former.exited().await.unwrap().success());
            assert!(!former.log().contains("\"ERROR\""), "{}", former.log());
            stage.add_conductor(&name).await.unwrap();

            // One deploy ends at each stage, and each build takes writes that the other must read.
            finish_deploys(&stage, &nodes[number - 1..number]).await;
            for conductor in &stage.conductors {
                let name = format!("by-{}-{}-{number}", conductor.name, nodes[0]);
                let node = json!({"name": name, "driver": "fake-hardware", "driver_info": {"password": "p"}});
                conductor.client().post("/v1/nodes", node).await.unwrap();
            }
            let names = column(&stage.nodes().await.unwrap(), "name");
            for conductor in &stage.conductors {
                assert_eq!(column(&conductor.client().list("/v1/nodes").await.unwrap(), "name"), names);
                assert_eq!(metric(conductor.client(), "ironlease_damaged_records_total").await, 0.0);
            }
        }
        finish_deploys(&stage, nodes).await;
    }

    stage.plan.program = PROGRAM.into();
    stage.add_conductor("newer").await.unwrap();
    let image = stage.image("good.iso");
    for (conductor, name) in [(&stage.conductors[0], "by-older"), (&stage.conductors[3], "by-newer")] {
        let stack = create_stack(conductor.client(), "demo", name, json!({"it": server(&image)})).await;
        assert_eq!(stack["stack_status"], "CREATE_COMPLETE", "{stack}");
    }
}

#[tokio::test]
async fn a_new_shape_is_written_only_once_every_member_reads_it() {
    let stage = enrolled(on_etcd(1).machines(2).set("polls-interval", "0s")).await;
    let (client, store) = (stage.client(), etcd_store(&stage));
    let write = async |write| store.commit(&[Txn { guards: Vec::new(), writes: vec![write] }]).await.unwrap();
    let newer = async || {
        let (_, entries) = etcd_contents(&stage).await;
        entries.iter().filter(|entry| entry.value.starts_with(br#"{"format":2"#)).count()
    };
    // As a conductor of format 1 records itself.
    let entry = store.scan("live/member/", Values::Include).await.unwrap().1.remove(0);
    let mut member: Value = serde_json::from_slice(&entry.value).unwrap();
    let record = member["record"].as_object_mut().unwrap();
    record.remove("format").unwrap();
    record.extend([("name".into(), "older".into()), ("conductor_group".into(), "other".into())]);
    let key = Key::of(Member::id_for("older")).to_string();
    write(Write::Put { key: key.clone(), value: member.to_string().into(), lease: None }).await;

    client.delete("/v1/nodes/sim-0001").await.unwrap();
    client
        .patch("/v1/nodes/sim-0000", add("/driver_info", stage.sim.driver_info(&stage.sim_url, 1)))
        .await
        .unwrap();
    client.put("/v1/nodes/sim-0000/states/power", json!({"target": "power on"})).await.unwrap();
    until("the refusal", async || stage.conductors[0].log().contains("older reads only format 1")).await;
    assert_eq!(newer().await, 0);

    write(Write::Delete { key }).await;
    assert_eq!(assert_ends_as(&stage, 0, "available").await["hint"]["code"], "wrong_machine");
    assert!(newer().await > 0);
}

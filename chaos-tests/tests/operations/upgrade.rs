//! Two builds side by side in one cluster.

use ironlease::local::Plan;
use nix::sys::signal::Signal;
use serde_json::json;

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

//! Whatever interrupts a stack, its deletion leaves nothing.

use std::time::Duration;

use ironlease_chaos_tests::simulation::{Mishap, Scenario, Simulation, Upload};
use serde_json::{Value, json};

use super::{Heat, STACK, brisk, template};
use crate::support::{Point, YEAR_SECS, text};

const ONE: (&str, &str, &str) = ("server_1", "good", "");
const TWO: (&str, &str, &str) = ("server_2", "good", "");

#[derive(Clone, Copy, Debug)]
enum Story {
    DropsAServer,
    ReplacesAServer,
    RestoresADroppedServer,
    SnapshotFailsHalfWay,
    DeleteInterruptsASnapshot,
    /// The only one on machines with BMCs. They run ISOs.
    SnapshotIsUnsupported,
}

/// What the disk of a server on a fake machine is made from.
async fn seed_of(heat: &Heat<'_>, server: &str) -> String {
    let node = heat.instance_of(server).await["node"].take();
    let stored: Value =
        serde_json::from_str(&heat.0.store.contents()[&format!("live/node/{}", text(&node))]).unwrap();
    text(&stored["record"]["fake_disk"]).to_owned()
}

/// `new_chapter` is called before each request that sets the stack to work.
async fn tell(world: &Simulation, story: Story, new_chapter: impl Fn()) {
    let driver = if matches!(story, Story::SnapshotIsUnsupported) { "redfish" } else { "fake-hardware" };
    let heat = Heat::prepare_as(world, |_| driver).await;
    new_chapter();
    heat.create(json!({"template": template(&[ONE, TWO])})).await;
    heat.expect("CREATE_COMPLETE").await;
    let second = heat.machine_of("server_2").await;

    new_chapter();
    match story {
        Story::SnapshotIsUnsupported => {
            heat.snapshot().await;
            assert_eq!(heat.expect("SNAPSHOT_FAILED").await["hint"]["code"], "capture_unsupported");
            new_chapter();
            heat.update(json!({"template": template(&[ONE, ("server_2", "good", "new")])})).await;
            heat.expect("UPDATE_COMPLETE").await;
        }
        Story::SnapshotFailsHalfWay => {
            world.objects.set_other_disks(Upload::Fails);
            heat.snapshot().await;
            assert_eq!(heat.expect("SNAPSHOT_FAILED").await["hint"]["code"], "image_store_failed");
            assert_eq!(world.list("/fleet/v1/images").await.len(), 4, "the other server's image was saved");
        }
        Story::DeleteInterruptsASnapshot => {
            world.objects.set_other_disks(Upload::Hangs);
            heat.snapshot().await;
            world.wait_until("one of the two images", async || !world.objects.names().await.is_empty()).await;
        }
        Story::DropsAServer | Story::ReplacesAServer | Story::RestoresADroppedServer => {
            let (disk, snapshot) = (seed_of(&heat, "server_2").await, heat.snapshot().await);
            heat.expect("SNAPSHOT_COMPLETE").await;
            let address = heat.resource("server_2_port").await["attributes"]["fixed_ips"].take();
            let servers: &[_] = if matches!(story, Story::ReplacesAServer) {
                &[ONE, ("server_2", "good", "new")]
            } else {
                &[ONE]
            };
            new_chapter();
            heat.update(json!({"template": template(servers)})).await;
            heat.expect("UPDATE_COMPLETE").await;
            assert_eq!(world.list("/fleet/v1/instances").await.len(), servers.len());
            assert_eq!(world.node(second).await["provision_state"], "available");
            assert_eq!(world.list("/fleet/v1/images").await.len(), 5, "the snapshot keeps both images");
            if matches!(story, Story::RestoresADroppedServer) {
                new_chapter();
                heat.restore(&snapshot).await;
                heat.expect("RESTORE_COMPLETE").await;
                assert_eq!(seed_of(&heat, "server_2").await, disk);
                assert_eq!(heat.resource("server_2_port").await["attributes"]["fixed_ips"], address);
            }
        }
    }
    new_chapter();
    heat.delete().await;
    heat.assert_nothing_is_left().await;
}

/// One run strikes at the same place in every chapter, so it takes only as many as the longest has places.
fn crashes_at_every(point: Point, story: Story, mishap: Mishap) -> usize {
    let crashes_at = |passing| {
        println!("{story:?}: {mishap:?} at {point:?} {passing} of each chapter");
        let mut scenario = brisk(11, 3);
        scenario.timeouts.image_retry = Duration::from_secs(20);
        scenario.run(async |world| {
            tell(world, story, || point.of(world).replace(passing, mishap)).await;
            assert_eq!(world.crashes(), point.of(world).struck());
            world.crashes()
        })
    };
    (0..).map(crashes_at).take_while(|&crashes| crashes > 0).sum()
}

fn at_every(point: Point, story: Story, mishap: Mishap) {
    point.require_many(crashes_at_every(point, story, mishap));
}

#[test]
fn a_dropped_server_is_restored_and_leaves_nothing_whichever_effect_is_hit() {
    let uploads_and_deletes =
        crashes_at_every(Point::Effect, Story::RestoresADroppedServer, Mishap::CrashAfter);
    assert!(uploads_and_deletes >= 4, "{uploads_and_deletes}");
}

#[test]
fn a_stack_on_machines_with_bmcs_leaves_nothing_whichever_effect_or_commit_is_hit() {
    for point in [Point::Effect, Point::Commit] {
        at_every(point, Story::SnapshotIsUnsupported, Mishap::CrashAfter);
    }
}

#[test]
fn a_dropped_servers_image_goes_with_the_stack_whichever_commit_is_hit() {
    at_every(Point::Commit, Story::DropsAServer, Mishap::CrashAfter);
}

#[test]
fn a_dropped_servers_image_goes_with_the_stack_whichever_commit_never_arrives() {
    at_every(Point::Commit, Story::DropsAServer, Mishap::CrashBefore);
}

#[test]
fn a_replaced_servers_image_goes_with_the_stack_whichever_commit_is_hit() {
    at_every(Point::Commit, Story::ReplacesAServer, Mishap::CrashAfter);
}

#[test]
fn a_dropped_server_is_restored_with_its_bytes_and_address_whichever_commit_is_hit() {
    at_every(Point::Commit, Story::RestoresADroppedServer, Mishap::CrashAfter);
}

#[test]
fn a_snapshot_that_failed_half_way_leaves_nothing_whichever_commit_is_hit() {
    at_every(Point::Commit, Story::SnapshotFailsHalfWay, Mishap::CrashAfter);
}

#[test]
fn a_delete_during_a_snapshot_leaves_nothing_whichever_commit_is_hit() {
    at_every(Point::Commit, Story::DeleteInterruptsASnapshot, Mishap::CrashAfter);
}

#[test]
fn a_delete_does_not_wait_for_a_retry_that_a_wrong_clock_has_set() {
    brisk(1, 1).run(async |world| {
        let heat = Heat::prepare_fake(world).await;
        heat.create(json!({"template": template(&[ONE])})).await;
        heat.expect("CREATE_COMPLETE").await;
        heat.snapshot().await;
        heat.expect("SNAPSHOT_COMPLETE").await;

        world.objects.set_failing(true);
        world.set_clocks_ahead(YEAR_SECS);
        world.delete(STACK).await;
        tokio::time::sleep(Duration::from_secs(10)).await;
        world.set_clocks_ahead(0);
        world.objects.set_failing(false);
        tokio::time::sleep(Duration::from_mins(2)).await;
        assert_eq!(heat.stack().await, None);
    });
}

#[test]
fn a_delete_waits_out_a_failing_image_store_and_says_why() {
    Scenario::new(1, 2).run(async |world| {
        let heat = Heat::prepare_fake(world).await;
        heat.create(json!({"template": template(&[ONE, TWO])})).await;
        heat.expect("CREATE_COMPLETE").await;
        heat.snapshot().await;
        heat.expect("SNAPSHOT_COMPLETE").await;

        world.objects.set_failing(true);
        assert_eq!(world.delete(STACK).await.0, 204);
        tokio::time::sleep(Duration::from_mins(30)).await;
        let stack = heat.stack().await.expect("the delete has not reported success");
        assert_eq!(stack["stack_status"], "DELETE_IN_PROGRESS");
        assert!(
            stack["stack_status_reason"].as_str().unwrap().contains("The image store is down"),
            "{stack}"
        );
        assert_eq!((world.objects.names().await.len(), world.get("/fleet/v1/audit").await.0), (2, 503));

        world.objects.set_failing(false);
        world.wait_until("the stack to be gone", async || heat.stack().await.is_none()).await;
        assert_eq!(world.objects.names().await, [""; 0]);
        heat.assert_nothing_is_left().await;
    });
}

#[test]
fn a_snapshot_outlasts_a_brief_failure_of_the_image_store_and_blames_no_host_for_a_long_one() {
    Scenario::new(1, 1).run(async |world| {
        let heat = Heat::prepare_fake(world).await;
        heat.create(json!({"template": template(&[ONE])})).await;
        heat.expect("CREATE_COMPLETE").await;
        world.objects.set_failing(true);
        heat.snapshot().await;
        let hint = heat.expect("SNAPSHOT_FAILED").await["hint"].take();
        assert_eq!((&hint["fault"], &hint["code"]), (&json!("service"), &json!("image_store_failed")));
        assert_eq!(world.node(0).await["holds"], json!([]));

        heat.snapshot().await;
        tokio::time::sleep(Duration::from_mins(1)).await;
        world.objects.set_failing(false);
        heat.expect("SNAPSHOT_COMPLETE").await;
        heat.delete().await;
        heat.assert_nothing_is_left().await;
    });
}

#[test]
fn an_upload_that_lands_after_its_stack_has_gone_is_swept_and_its_tombstone_expires() {
    Scenario::new(1, 1).run(async |world| {
        let heat = Heat::prepare_fake(world).await;
        heat.create(json!({"template": template(&[ONE])})).await;
        heat.expect("CREATE_COMPLETE").await;
        world.objects.set_upload_time(Duration::from_mins(5));
        heat.snapshot().await;
        tokio::time::sleep(Duration::from_secs(10)).await;
        heat.delete().await;
        assert_eq!(world.objects.names().await, [""; 0]);

        world.wait_until("the late object", async || !world.objects.names().await.is_empty()).await;
        assert_eq!(heat.audit().await["leaks"].as_array().unwrap().len(), 1);
        heat.assert_nothing_is_left().await;
        assert!(heat.stored_kinds().contains("live/upload"));
        // In one leap, as if the conductors had been frozen for the day.
        tokio::time::advance(Duration::from_hours(25)).await;
        tokio::time::sleep(Duration::from_mins(1)).await;
        assert!(!heat.stored_kinds().contains("live/upload"));
    });
}

#[test]
fn an_undeploy_does_not_cut_a_capture_short() {
    brisk(1, 3).run(async |world| {
        let heat = Heat::prepare_as(world, |_| "fake-hardware").await;
        heat.create(json!({"template": template(&[ONE, TWO])})).await;
        heat.expect("CREATE_COMPLETE").await;
        world.objects.set_other_disks(Upload::Hangs);
        heat.snapshot().await;
        world.wait_until("one of the two images", async || !world.objects.names().await.is_empty()).await;
        let copying =
            async || world.list("/fleet/v1/nodes").await.into_iter().find(|it| it["step"] == "capture_disk");
        let path = format!(
            "/v1/nodes/{}/states/provision",
            text(&world.wait_for("a capture", copying).await["uuid"])
        );
        assert_eq!(world.put(&path, json!({"target": "deleted"})).await.0, 409);
    });
}

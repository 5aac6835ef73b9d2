//! Conductors act only on the image store that holds the cluster's images.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ironlease::local::{Plan, wait_for};
use ironlease_chaos_tests::etcd_store;
use ironlease_cluster::store::{Store, Txn, Write};
use ironlease_test_backends::LocalS3;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;
use tokio::process::Command;

use crate::cloud::{Cloud, HEAT, PROGRAM, example, plan, refusal, text};

const NOT_OURS: &str = "is not this cluster's";

async fn with_a_snapshot(plan: Plan) -> Result<Cloud> {
    let cloud = Cloud::fake(plan.set("timeouts-image-retry", "0s")).await?;
    cloud.create("s", example("one-server.yaml")?).await?;
    cloud.snapshot("s", "before").await?;
    Ok(cloud)
}

fn files_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        files.extend(if path.is_dir() { files_in(&path)? } else { vec![path] });
    }
    Ok(files)
}

fn images_in(directory: &Path) -> Result<usize> {
    Ok(files_in(directory)?.iter().filter(|path| path.extension().is_some_and(|end| end == "img")).count())
}

impl Cloud {
    /// Leaves an empty mount point, and returns where the volume is.
    fn unmount(&self) -> Result<PathBuf> {
        let volume = self.files.path().join("volume");
        fs::rename(self.image_dir(), &volume)?;
        fs::create_dir(self.image_dir())?;
        Ok(volume)
    }

    async fn copy_store(&self, name: &str) -> Result<PathBuf> {
        let copy = self.files.path().join(name);
        assert!(Command::new("cp").arg("-r").args([&self.image_dir(), &copy]).status().await?.success());
        Ok(copy)
    }

    fn use_store(&mut self, location: &Path) {
        self.stage.plan.flags.insert("image-store".into(), location.display().to_string());
    }

    async fn stop(&mut self) -> Result<()> {
        let mut conductor = self.stage.conductors.remove(0);
        conductor.signal(Signal::SIGTERM)?;
        conductor.exited().await.map(drop)
    }

    async fn restart(&mut self) -> Result<()> {
        self.stop().await?;
        self.stage.add_conductor("conductor-1").await
    }

    /// Whether a command with the conductor's settings succeeded, and what it printed.
    async fn admin(&self, arguments: &[&str]) -> Result<(bool, String)> {
        let serve = self.command("conductor-1");
        let mut command = Command::new(PROGRAM);
        command.args(arguments).args(serve.as_std().get_args().skip(1)).envs(self.plan.environment.clone());
        let output = command.output().await?;
        Ok((output.status.success(), String::from_utf8([output.stdout, output.stderr].concat())?))
    }

    async fn assert_store_is_refused(&self, words: &str) -> Result<()> {
        for (method, path) in [(Method::GET, "/fleet/v1/audit"), (Method::POST, "/fleet/v1/audit/repair")] {
            let (status, body) = refusal(self.client().call(method, path, None).await)?;
            assert!(status == 503 && body.contains(words), "{status} {body}");
        }
        let (is_well, report) = self.admin(&["doctor"]).await?;
        assert!(!is_well && report.contains(words) && report.contains("adopt-image-store"), "{report}");
        Ok(())
    }

    async fn delete_until_held_up(&self, words: &str) -> Result<()> {
        self.client().delete(&format!("{HEAT}/stacks/s")).await?;
        let says_why = async || {
            let shown = self.get("s").await.context("the stack was deleted")?;
            Ok(text(&shown["stack"]["stack_status_reason"])?.contains(words).then_some(()))
        };
        wait_for("the delete to be held up", says_why).await
    }
}

#[tokio::test]
async fn nothing_is_done_with_an_empty_mount_point_before_or_after_a_restart() -> Result<()> {
    let mut cloud = with_a_snapshot(plan(1)).await?;
    let volume = cloud.unmount()?;
    cloud.assert_store_is_refused(NOT_OURS).await?;
    let image = cloud.saved_image("s", "before", "server_1").await?;
    let (_, body) = refusal(cloud.client().get(&format!("/fleet/v1/images/{image}/file")).await)?;
    assert!(body.contains(NOT_OURS), "{body}");
    cloud.client().post(&format!("{HEAT}/stacks/s/snapshots"), json!({"name": "after"})).await?;
    assert_eq!(cloud.ends("s", "SNAPSHOT_FAILED").await?["hint"]["code"], "image_store_failed");

    cloud.restart().await?;
    cloud.delete_until_held_up(NOT_OURS).await?;
    assert_eq!((files_in(&cloud.image_dir())?.len(), images_in(&volume)?), (0, 1));
    fs::rename(&volume, cloud.image_dir())?;
    cloud.gone("s").await?;
    cloud.assert_only_tombstones_are_left(1).await
}

#[tokio::test]
async fn a_conductor_with_another_store_cannot_join_until_it_is_alone() -> Result<()> {
    let mut cloud = Cloud::fake(plan(1)).await?;
    let other = cloud.files.path().join("other");
    cloud.use_store(&other);
    let refused = cloud.stage.add_conductor("second").await.err().context("it joined")?.to_string();
    assert!(refused.contains(NOT_OURS), "{refused}");
    assert_eq!(files_in(&other)?.len(), 0);

    // The cluster has no images, so nothing ties it to the first store.
    cloud.restart().await?;
    cloud.create("s", example("one-server.yaml")?).await?;
    cloud.snapshot("s", "before").await?;
    assert_eq!(images_in(&other)?, 1);
    Ok(())
}

#[tokio::test]
async fn a_store_can_be_moved_and_what_was_left_behind_is_then_refused() -> Result<()> {
    let mut cloud = with_a_snapshot(plan(1)).await?;
    let copy = cloud.copy_store("copy").await?;
    cloud.use_store(&copy);
    cloud.restart().await?;
    cloud.restore("s", "before").await?;
    cloud.snapshot("s", "after").await?;

    cloud.use_store(&cloud.image_dir());
    cloud.restart().await?;
    cloud.assert_store_is_refused("an older copy").await?;
    let (has_worked, report) = cloud.admin(&["adopt-image-store"]).await?;
    assert!(has_worked && report.contains("1 of"), "{report}");
    assert_eq!(cloud.client().get("/fleet/v1/audit").await?["missing"].as_array().map(Vec::len), Some(1));
    cloud.delete("s").await?;
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn a_store_from_before_marks_is_adopted_and_its_empty_mount_point_is_not() -> Result<()> {
    let mut cloud = with_a_snapshot(plan(1)).await?;
    cloud.stop().await?;
    let writes = vec![Write::Delete { key: format!("live/store_mark/{}", uuid::Uuid::nil()) }];
    etcd_store(&cloud).commit(&[Txn { guards: Vec::new(), writes }]).await?;
    let volume = cloud.unmount()?;
    for mark in files_in(&volume)?.iter().filter(|path| path.parent() == Some(&volume)) {
        fs::remove_file(mark)?;
    }

    cloud.stage.add_conductor("conductor-1").await?;
    cloud.assert_store_is_refused(NOT_OURS).await?;
    cloud.delete_until_held_up(NOT_OURS).await?;
    fs::rename(&volume, cloud.image_dir())?;
    cloud.gone("s").await?;
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn a_restored_backup_takes_the_store_that_has_moved_on_since() -> Result<()> {
    let mut cloud = with_a_snapshot(plan(1)).await?;
    let file = cloud.files.path().join("fleet.backup").display().to_string();
    assert!(cloud.admin(&["backup", &file]).await?.0);
    cloud.snapshot("s", "after").await?;
    cloud.stop().await?;
    cloud.stage.plan.flags.insert("etcd-prefix".into(), "/restored/".into());
    assert!(cloud.admin(&["restore", &file]).await?.0);
    assert!(cloud.admin(&["doctor"]).await?.0);
    cloud.stage.add_conductor("conductor-1").await?;
    let report = cloud.client().get("/fleet/v1/audit").await?;
    assert_eq!((report["leaks"].as_array().map(Vec::len), &report["missing"]), (Some(1), &json!([])));
    Ok(())
}

#[tokio::test]
async fn another_prefix_of_the_bucket_is_not_the_store() -> Result<()> {
    let s3 = LocalS3::start().await?;
    let plan = Plan { environment: s3.environment(), ..plan(1) }.set("image-store", &s3.location());
    let mut cloud = with_a_snapshot(plan).await?;
    cloud.use_store(format!("{}-mistyped", s3.location()).as_ref());
    cloud.restart().await?;
    cloud.assert_store_is_refused(NOT_OURS).await?;
    cloud.delete_until_held_up(NOT_OURS).await?;
    cloud.use_store(s3.location().as_ref());
    cloud.restart().await?;
    cloud.gone("s").await?;
    cloud.assert_nothing_is_left().await
}

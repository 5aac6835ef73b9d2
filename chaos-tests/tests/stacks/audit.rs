//! The audit, through the API, the command line and the metric.

use anyhow::{Context, Result};
use ironlease::local::wait_for;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::cloud::{Cloud, PROGRAM, example, plan};

/// Whether `ironlease audit` succeeded, and what it printed.
async fn audit(cloud: &Cloud, flags: &[&str]) -> Result<(bool, String)> {
    let output =
        Command::new(PROGRAM).args(["audit", "--url", cloud.client().url()]).args(flags).output().await?;
    Ok((output.status.success(), String::from_utf8(output.stdout)?))
}

fn names(findings: &Value) -> Vec<&str> {
    findings.as_array().into_iter().flatten().filter_map(|finding| finding["name"].as_str()).collect()
}

async fn metric_shows(cloud: &Cloud, leaks: usize, missing: usize) -> Result<()> {
    let lines = [("leak", leaks), ("missing", missing)].map(|(what, count)| format!("=\"{what}\"}} {count}"));
    let shows = async || {
        let metrics = String::from_utf8(cloud.download("/metrics").await?.into())?;
        let ours: Vec<_> =
            metrics.lines().filter(|line| line.starts_with("ironlease_audit_findings")).collect();
        Ok(lines.iter().all(|end| ours.iter().any(|line| line.ends_with(end))).then_some(()))
    };
    wait_for("the metric to count the findings", shows).await
}

#[tokio::test]
async fn a_stray_object_and_a_removed_one_are_reported_and_only_the_stray_is_deleted() -> Result<()> {
    let cloud = Cloud::fake(plan(2).set("audit-interval", "200ms")).await?;
    cloud.create("s", example("two-servers.yaml")?).await?;
    cloud.snapshot("s", "before").await?;
    assert!(audit(&cloud, &[]).await?.0);
    metric_shows(&cloud, 0, 0).await?;

    let (objects, file) = (cloud.objects().await?, "6f1d2c3b-0a4e-4c5d-8e9f-123456789abc.img");
    let (removed, sound) = (&objects[0], &objects[1]);
    let folder = removed.split_once('/').context("the object is in no folder")?.0;
    let (stray, notes) = (format!("{folder}/{file}"), format!("{folder}/notes.txt"));
    let of_another_cluster = format!("another/{file}");
    let directory = cloud.image_dir();
    std::fs::create_dir(directory.join("another"))?;
    for name in [&stray, &notes, &of_another_cluster, file] {
        std::fs::write(directory.join(name), "planted")?;
    }
    std::fs::remove_file(directory.join(removed))?;

    let report = cloud.client().get("/fleet/v1/audit").await?;
    assert_eq!(names(&report["leaks"]), [&stray, &notes]);
    assert_eq!(names(&report["missing"]), [removed]);
    let (is_clean, printed) = audit(&cloud, &[]).await?;
    assert!(!is_clean && printed.contains(&stray) && printed.contains(removed), "{printed}");
    metric_shows(&cloud, 2, 1).await?;
    assert!(directory.join(&stray).exists(), "only a repair deletes");

    let (is_clean, printed) = audit(&cloud, &["--repair", "--json"]).await?;
    assert_eq!(names(&serde_json::from_str::<Value>(&printed)?["repaired"]), [&stray]);
    assert!(!is_clean && !directory.join(&stray).exists() && directory.join(sound).exists());
    metric_shows(&cloud, 1, 1).await?;

    cloud.delete("s").await?;
    for foreign in [&notes, &of_another_cluster, file] {
        std::fs::remove_file(directory.join(foreign)).context("a foreign file was deleted")?;
    }
    cloud.assert_nothing_is_left().await
}

#[tokio::test]
async fn a_conductor_without_the_image_store_does_not_call_it_clean() -> Result<()> {
    let mut cloud = Cloud::fake(plan(1)).await?;
    cloud.create("s", example("one-server.yaml")?).await?;
    cloud.snapshot("s", "before").await?;
    cloud.stage.plan.flags.insert("image-store".into(), String::new());
    cloud.stage.add_conductor("blind").await?;
    let report = cloud.conductors[1].client().get("/fleet/v1/audit").await?;
    assert_eq!(json!(names(&report["missing"])), json!(["--image-store"]));
    cloud.assert_audit_is_clean().await
}

#[tokio::test]
async fn a_server_that_was_undeployed_behind_its_stacks_back_is_missing() -> Result<()> {
    let cloud = Cloud::start(plan(1)).await?;
    cloud.create("s", example("one-server.yaml")?).await?;
    let server = cloud.physical_id("s", "server_1").await?;
    cloud.provision(cloud.machine("s", "server_1").await?, "deleted").await?;
    cloud.settled().await?;
    let (is_clean, printed) = audit(&cloud, &[]).await?;
    assert!(!is_clean && printed.contains(&server), "{printed}");
    Ok(())
}

//! The client commands, as a person and a script use them.

use std::process::Stdio;

use anyhow::{Context, Result};
use ironlease::client::EventStream;
use ironlease::local::{Stage, TIMEOUT};
use ironlease_sim::MachineFault::{Dead, StallsBoot, StallsJobs};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::support::*;

struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

fn command(stage: &Stage, line: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(line.split(' ')).env("IRONLEASE_URL", client(stage, 1).url());
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

async fn run(stage: &Stage, line: &str) -> Result<Ran> {
    let output = timeout(TIMEOUT, command(stage, line).output()).await??;
    Ok(Ran {
        code: output.status.code(),
        out: String::from_utf8(output.stdout)?,
        err: String::from_utf8(output.stderr)?,
    })
}

/// The words of each line of a command that must succeed.
async fn table(stage: &Stage, line: &str) -> Result<Vec<Vec<String>>> {
    let ran = run(stage, line).await?;
    assert_eq!(ran.code, Some(0), "{line}: {}", ran.err);
    Ok(ran.out.lines().map(|line| line.split_whitespace().map(str::to_owned).collect()).collect())
}

#[tokio::test]
async fn exit_codes_tell_the_fault_classes_apart_in_text_and_in_json() -> Result<()> {
    let stage = enrolled(plan(2)).await?;
    break_all(&stage, &[Dead]);
    for (image, exit_code, fault, code) in [
        ("unlisted".to_owned(), 3, "client", "image_unknown"),
        (stage.image("missing.iso"), 3, "client", "image_not_found"),
        (stage.image("busy.iso"), 5, "service", "image_server_error"),
        (stage.image("good.iso"), 4, "host", "bmc_unreachable"),
    ] {
        let ran = run(&stage, &format!("instance create {code} --image {image} --max-attempts 1")).await?;
        assert_eq!((ran.code, &*ran.out), (Some(exit_code), ""));
        assert!(ran.err.contains(&format!("ironlease: [{fault}/{code}/")), "{}", ran.err);

        let ran = run(&stage, &format!("instance create {code}-json --image {image} --json")).await?;
        let hint = serde_json::from_str::<Value>(&ran.out)?["hint"].take();
        assert_eq!((ran.code, text(&hint["fault"]), text(&hint["code"])), (Some(exit_code), fault, code));
    }

    let open: Value = serde_json::from_str(&run(&stage, "ticket list --json").await?.out)?;
    assert_eq!(items(&open), tickets(&stage, "state=open").await?);
    let resolve = format!("ticket resolve {} --note reseated", text(&open[0]["node_name"]));
    let ran = run(&stage, &resolve).await?;
    assert!(ran.code == Some(4) && ran.err.contains("still broken"), "{}", ran.err);
    break_all(&stage, &[]);
    assert!(table(&stage, &resolve).await?.contains(&vec!["state".into(), "resolved".into()]));
    assert_eq!(
        table(&stage, "ticket list").await?[1][..3],
        [text(&open[1]["uuid"]), "open", text(&open[1]["node_name"])]
    );
    assert_eq!(
        table(&stage, "hint list --fault service").await?[1][1..4],
        ["service", "confirmed", "image_server_error"]
    );
    assert_eq!(run(&stage, "instance create nameless").await?.code, Some(2));
    Ok(())
}

#[tokio::test]
async fn a_command_that_waits_shows_progress_and_lists_are_tables() -> Result<()> {
    let stage = enrolled(plan(1).set("timeouts-boot", "3m")).await?;
    let cursor = EventStream::open(stage.client(), "*", None).await?.cursor;
    table(
        &stage,
        &format!("image add os {} --checksum {}", stage.image("good.iso"), stage.image("SHA256SUMS")),
    )
    .await?;

    break_all(&stage, &[StallsBoot]);
    let mut creating = command(&stage, "instance create web --image os --resource-class sim").spawn()?;
    let mut progress = BufReader::new(creating.stderr.take().context("no standard error")?).lines();
    while timeout(TIMEOUT, progress.next_line()).await??.context("it ended early")?
        != "building on sim-0000: await boot"
    {}
    break_all(&stage, &[]);
    assert!(timeout(TIMEOUT, creating.wait()).await??.success());

    let instances = table(&stage, "instance list").await?;
    assert_eq!(instances[0][..4], ["NAME", "UUID", "STATE", "NODE"]);
    assert_eq!(instances[1][2..], ["active", "sim-0000", "-", "-", "-", "-", "os"]);
    assert_eq!(table(&stage, "image list").await?[1][..3], ["os", "iso", "98304"]);
    table(&stage, "instance delete web").await?;
    assert_eq!(table(&stage, "node list").await?[1][2..5], ["available", "power", "off"]);

    let mut following =
        command(&stage, &format!("events --types instance.deleted --after {cursor} --json")).spawn()?;
    let mut events = BufReader::new(following.stdout.take().context("no standard output")?).lines();
    let event: Value =
        serde_json::from_str(&timeout(TIMEOUT, events.next_line()).await??.context("no event")?)?;
    assert_eq!(event["subject"], instances[1][1]);
    Ok(())
}

/// Kills a conductor other than the command's own, ends every stall, and lets the command end.
async fn kill_during(stage: &mut Stage, running: Child) -> Result<()> {
    let victim = stage.conductors[2].name.clone();
    kill(stage, &victim).await?;
    break_all(stage, &[]);
    stage.add_conductor(&victim).await?;
    let output = timeout(3 * TIMEOUT, running.wait_with_output()).await??;
    assert!(output.status.success(), "{output:?}");
    Ok(())
}

#[tokio::test]
async fn a_group_and_each_rollout_take_one_command() -> Result<()> {
    let mut stage = enrolled(plan(6).set("timeouts-boot", "3m")).await?;
    let admin = stage.client().clone();
    for index in 0..6 {
        let patch = json!([{"op": "add", "path": "/properties/rack", "value": format!("r{}", index % 2)}]);
        admin.patch(&format!("/v1/nodes/{}", stage.name(index)), patch).await?;
        admin
            .put(&format!("/v1/nodes/{}/traits", stage.name(index)), json!({"traits": ["CUSTOM_BIOS"]}))
            .await?;
    }
    let args = json!({"settings": [{"component": "bios", "url": "http://files.test/bios-2.0.bin"}]});
    let step = json!({"interface": "firmware", "step": "update", "args": args, "order": 1});
    admin.post("/v1/runbooks", json!({"name": "bios", "steps": [step]})).await?;
    admin.put("/v1/runbooks/bios/traits", json!({"traits": ["CUSTOM_BIOS"]})).await?;
    // A kill just as firmware is submitted would leave its job in doubt.
    stage.sim.set_faults(2, &[StallsJobs]);
    let running = command(&stage, "rollout create bios --runbook bios --filter rack=r0 --batch 2").spawn()?;
    until_node(&stage, 2, "/step", json!("await_job")).await?;
    kill_during(&mut stage, running).await?;
    assert_eq!(table(&stage, "rollout list").await?[1][2..5], ["complete", "3", "0"]);

    let create = format!("group create web --image {} --spread-over rack --count", stage.image("good.iso"));
    let ran = run(&stage, &format!("{create} 16")).await?;
    assert!(ran.code == Some(3) && ran.err.contains("the fleet has only 6"), "{}", ran.err);
    table(&stage, "group delete web").await?;
    table(&stage, &format!("{create} 4")).await?;
    let nodes = table(&stage, "node list --filter instance_name=web-* --sort rack").await?;
    assert_eq!(Vec::from_iter(nodes[1..].iter().map(|row| &*row[5])), ["r0", "r0", "r1", "r1"]);

    let ran =
        run(&stage, &format!("rollout create bad --group web --image {}", stage.image("page.iso"))).await?;
    assert!(ran.code == Some(3) && ran.err.contains("web-0 failed: [client/image_invalid/"), "{}", ran.err);
    table(&stage, "rollout cancel bad").await?;
    let line = format!("rollout create os --group web --batch 2 --image {}", stage.image("good-2.iso"));
    let mut running = command(&stage, &line).spawn()?;
    let mut progress = BufReader::new(running.stderr.take().context("no standard error")?).lines();
    while timeout(TIMEOUT, progress.next_line()).await??.context("it ended early")? != "web-0 done" {}
    kill_during(&mut stage, running).await?;
    table(&stage, "instance reboot web-1").await?;
    let members = table(&stage, "instance list --group web").await?;
    assert!(
        members.len() == 5 && members[1..].iter().all(|row| row[8].ends_with("good-2.iso")),
        "{members:?}"
    );
    table(&stage, "group delete web").await?;
    assert_eq!(run(&stage, "audit").await?.code, Some(0));
    Ok(())
}

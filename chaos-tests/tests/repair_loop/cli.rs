//! The client commands, as a person and a script use them.

use std::process::Stdio;

use anyhow::{Context, Result};
use ironlease::client::EventStream;
use ironlease::local::{Stage, TIMEOUT};
use ironlease_sim::MachineFault::{Dead, StallsBoot};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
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
    let resolve = format!("ticket resolve {} --note reseated", text(&open[0]["uuid"]));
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
    assert_eq!(instances[1][2..], ["active", "sim-0000", "-", "-", "os"]);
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

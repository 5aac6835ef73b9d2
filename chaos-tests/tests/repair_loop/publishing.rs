//! The event stream, webhooks, and the example that answers them.

use std::process::Stdio;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use ironlease::client::{Client, EventStream};
use ironlease::local::{TIMEOUT, wait_for};
use ironlease_sim::MachineFault::Dead;
use ironlease_types::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};
use sha2::Sha256;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::timeout;

use crate::servers::{SECRET, Server, webhook};
use crate::support::*;

async fn read_through(stream: &mut EventStream, last_type: &str) -> Result<Vec<Value>> {
    let mut events = Vec::<Value>::new();
    while events.last().is_none_or(|event| event["type"] != last_type) {
        events.push(timeout(TIMEOUT, stream.next()).await??);
    }
    Ok(events)
}

fn signature(body: &[u8]) -> Result<String> {
    let mac = Hmac::<Sha256>::new_from_slice(SECRET.as_bytes())?.chain_update(body);
    Ok(format!("sha256={}", hex::encode(mac.finalize().into_bytes())))
}

/// As Standard Webhooks has it.
fn timed_signature(id: &str, timestamp: &str, body: &[u8]) -> Result<String> {
    let mac = Hmac::<Sha256>::new_from_slice(SECRET.as_bytes())?.chain_update(format!("{id}.{timestamp}."));
    Ok(format!("v1,{}", BASE64_STANDARD.encode(mac.chain_update(body).finalize().into_bytes())))
}

#[tokio::test]
async fn the_stream_resumes_on_another_conductor_with_no_gap_and_no_repeat() -> Result<()> {
    let mut stage = enrolled(plan(1).set("lease-ttl", "2s")).await?;
    let mut unbroken = EventStream::open(client(&stage, 0), "*", None).await?;
    let mut broken = EventStream::open(client(&stage, 2), "*", Some(&unbroken.cursor)).await?;
    break_all(&stage, &[Dead]);
    launch(&stage, 0, "web", json!({})).await?;
    // The hint and the node's change follow in the same commit, so the stream breaks in the middle of one.
    let before = read_through(&mut broken, "ticket.opened").await?;
    kill(&mut stage, "conductor-3").await?;
    break_all(&stage, &[]);
    resolve(&stage, &tickets(&stage, "").await?[0]).await?;
    let whole = read_through(&mut unbroken, "ticket.resolved").await?;

    // One has these events in memory, and the newcomer must read them from the store.
    stage.add_conductor("newcomer").await?;
    for turn in [1, 2] {
        let mut resumed = EventStream::open(client(&stage, turn), "*", Some(&broken.cursor)).await?;
        assert_eq!([before.clone(), read_through(&mut resumed, "ticket.resolved").await?].concat(), whole);
    }
    let resume = |cursor: &str| {
        stage.client().request(Method::GET, "/fleet/v1/events").header("Last-Event-ID", cursor)
    };
    let resumed = resume(&broken.cursor).send().await?;
    assert_eq!(resumed.headers()["x-ironlease-cursor"], broken.cursor);
    let of_another_store = format!("00000000{}", &broken.cursor[8..]);
    assert_eq!(answer(resume(&of_another_store)).await?.1["code"], "cursor_too_old");
    Ok(())
}

#[tokio::test]
async fn a_webhook_is_signed_and_carries_the_ticket() -> Result<()> {
    let receiver = Server::start().await?;
    let mut plan = plan(1);
    plan.config = webhook(&receiver.file("/repairs", ""));
    let stage = enrolled(plan).await?;
    break_all(&stage, &[Dead]);
    launch(&stage, 0, "web", json!({})).await?;

    let request = receiver.until_asked(|request| request.path == "/repairs").await?;
    assert_eq!(request.headers["x-ironlease-signature"], signature(&request.body)?);
    assert_eq!(request.headers["x-ironlease-event"], "ticket.opened");
    assert_eq!(request.headers["x-ironlease-event-id"], text(&request.json()["id"]));
    let (id, sent) =
        (request.headers["webhook-id"].to_str()?, request.headers["webhook-timestamp"].to_str()?);
    assert_eq!(id, request.json()["id"]);
    assert!(Timestamp::now().as_second().abs_diff(sent.parse()?) < 300);
    assert_eq!(request.headers["webhook-signature"], timed_signature(id, sent, &request.body)?);
    assert_eq!(request.json()["data"], tickets(&stage, "").await?[0]);
    Ok(())
}

#[tokio::test]
async fn the_example_repairs_a_machine_and_ignores_forgeries_and_repeats() -> Result<()> {
    let mut stage = enrolled(plan(1)).await?;
    let mut example = Command::new("python3")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/repair_webhook.py"))
        .args(["--port", "0", "--api", stage.client().url(), "--sim", &stage.sim_url])
        .env("WEBHOOK_SECRET", SECRET)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("this test needs python3")?;
    let mut lines = BufReader::new(example.stdout.take().context("it has no output")?).lines();
    let greeting = timeout(TIMEOUT, lines.next_line()).await??.context("the example ended")?;
    let url = greeting.trim_start_matches("listening on ");
    // Each needs the other's port, so the conductor with the webhook comes last.
    std::fs::write(stage.files.path().join("config.toml"), webhook(url))?;
    stage.add_conductor("courier").await?;

    let mut stream = EventStream::open(stage.client(), "ticket.opened", None).await?;
    break_all(&stage, &[Dead]);
    assert_eq!(launch(&stage, 0, "first", json!({})).await?.0, 502);
    let ticket = wait_for("the repair", async || Ok(tickets(&stage, "state=resolved").await?.pop())).await?;
    assert!(text(&ticket["history"][2]["note"]).contains("repair_webhook.py"), "{ticket}");
    assert_eq!(launch(&stage, 0, "second", json!({})).await?.0, 201);

    let (receiver, body) = (Client::new(url)?, stream.next().await?.to_string());
    for (signed, age_secs, status) in [(&*body, 0, 200), ("something else", 0, 401), (&*body, 3600, 401)] {
        let sent = (Timestamp::now().as_second() - age_secs).to_string();
        let request = receiver
            .request(Method::POST, "/")
            .header("webhook-id", "id")
            .header("webhook-timestamp", &sent)
            .header("webhook-signature", timed_signature("id", &sent, signed.as_bytes())?);
        assert_eq!(answer(request.body(body.clone())).await?.0, status);
    }
    Ok(())
}

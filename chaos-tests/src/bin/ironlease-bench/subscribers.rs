//! A thousand event streams, first all reading, and then with one that never reads.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use ironlease::client::Client;
use ironlease::local::Stage;
use reqwest::{Method, Response};
use serde_json::json;
use tokio::time::sleep_until;

use crate::process::Process;
use crate::report::{Row, count, percentile};
use crate::rig;

const SUBSCRIBERS: usize = 1000;
const TIMED_EVENTS: u32 = 500;
const EVENT_GAP: Duration = Duration::from_millis(10);
/// Far more than the sockets' buffers and the log's tail hold.
const FLOOD: usize = 40_000;

pub async fn measure() -> Result<Vec<Row>> {
    let stage = rig::on_etcd(1)?.start().await?;
    let (client, conductor) = (stage.client(), Process::of(&stage.conductors[0])?);
    let node = |index| json!({"name": format!("node-{index}"), "driver": "fake-hardware"});
    rig::for_each(0..100, async |index| client.post("/v1/nodes", node(index)).await).await?;
    let flood = async || {
        let patch = |index| json!([{"op": "add", "path": "/extra/serial", "value": index}]);
        let path = |index| format!("/v1/nodes/node-{}", index % 100);
        rig::for_each(0..FLOOD, async |index| client.patch(&path(index), patch(index)).await.map(drop)).await
    };

    flood().await?;
    let before = conductor.resident_mib()?;
    let (unhindered, with_readers) = time_deliveries(&stage, SUBSCRIBERS).await?;
    let _stalled = subscribe(client, "*").await?;
    flood().await?;
    let (hindered, with_stalled) = time_deliveries(&stage, SUBSCRIBERS - 1).await?;
    let subscribers = count(SUBSCRIBERS);
    Ok(vec![
        Row::cost(
            format!("Delivery p99, {subscribers} subscribers, 100 events a second"),
            "ms",
            [unhindered],
        ),
        Row::cost("The same with one of them stalled", "ms", [hindered]),
        Row::cost("The second against the first", "times", [hindered / unhindered]),
        Row::cost(format!("Memory for {subscribers} subscribers"), "MiB", [with_readers - before]),
        Row::cost(
            format!("More memory after {} events unread", count(FLOOD)),
            "MiB",
            [with_stalled - with_readers],
        ),
    ])
}

async fn subscribe(client: &Client, types: &str) -> Result<Response> {
    client.send(client.request(Method::GET, &format!("/fleet/v1/events?types={types}"))).await
}

/// The 99th percentile of the time from sending a request until a subscriber has its event, and
/// the conductor's memory while they all read.
async fn time_deliveries(stage: &Stage, subscribers: usize) -> Result<(f64, f64)> {
    let client = stage.client();
    let streams = rig::for_each(0..subscribers, async |_| subscribe(client, "node.updated").await).await?;
    let reading = try_join_all(streams.into_iter().map(|stream| tokio::spawn(read_events(stream))));
    let (began, mut sent) = (Instant::now(), Vec::new());
    for serial in 0..TIMED_EVENTS {
        sleep_until((began + EVENT_GAP * serial).into()).await;
        sent.push(Instant::now());
        client
            .patch("/v1/nodes/node-0", json!([{"op": "add", "path": "/extra/serial", "value": serial}]))
            .await?;
    }
    let (readers, mut delays) = (reading.await?.into_iter().collect::<Result<Vec<_>>>()?, Vec::new());
    for reader in &readers {
        ensure!(reader.ids == readers[0].ids, "two subscribers got different events");
        let delay = |(came, sent): (&Instant, &Instant)| (*came - *sent).as_secs_f64() * 1000.0;
        delays.extend(reader.arrivals.iter().zip(&sent).map(delay));
    }
    ensure!(BTreeSet::from_iter(&readers[0].ids).len() == sent.len(), "an event came twice");
    Ok((percentile(&delays, 0.99), Process::of(&stage.conductors[0])?.resident_mib()?))
}

struct Reader {
    _open: Response,
    ids: Vec<String>,
    arrivals: Vec<Instant>,
}

async fn read_events(mut stream: Response) -> Result<Reader> {
    let (mut ids, mut arrivals, mut unread) = (Vec::new(), Vec::new(), String::new());
    while arrivals.len() < TIMED_EVENTS as usize {
        unread.push_str(str::from_utf8(&stream.chunk().await?.context("a stream ended")?)?);
        let (now, whole) = (Instant::now(), unread.rfind("\n\n").map_or(0, |end| end + 2));
        for frame in unread[..whole].split("\n\n").filter(|frame| frame.contains("data: ")) {
            ensure!(frame.contains(r#""name":"node-0""#), "a wrong event: {frame}");
            ids.push(
                frame.lines().find(|line| line.starts_with("id: ")).context("an event has no id")?.into(),
            );
            arrivals.push(now);
        }
        unread.drain(..whole);
    }
    Ok(Reader { _open: stream, ids, arrivals })
}

//! Writes a second through the API, against the same writes sent straight to etcd in full batches.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use ironlease::local::Stage;
use ironlease_chaos_tests::etcd_store;
use ironlease_cluster::store::{Entry, Guard, MAX_BATCH_TXNS, Store, Txn, Values, Write};
use ironlease_model::{Event, Kind};
use serde_json::json;
use tokio::net::TcpStream;

use crate::process::Process;
use crate::report::Row;
use crate::rig;

const CLIENTS: usize = 256;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_secs(3);

pub async fn measure() -> Result<Vec<Row>> {
    let (mut through_api, mut raw, mut etcd_shares) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let mut stage = rig::on_etcd(1)?.start().await?;
        let node = |index| json!({"name": format!("node-{index}"), "driver": "fake-hardware", "extra": {"serial": 0}});
        rig::for_each(0..CLIENTS, async |index| stage.client().post("/v1/nodes", node(index)).await).await?;
        let etcd = Process::etcd(&stage)?;

        let (began, etcd_cpu) = (Instant::now(), etcd.cpu_seconds()?);
        let serials =
            try_join_all((0..CLIENTS).map(|index| patch_until(&stage, index, began + ROUND))).await?;
        through_api.push(serials.iter().sum::<usize>() as f64 / began.elapsed().as_secs_f64());
        etcd_shares.push(100.0 * (etcd.cpu_seconds()? - etcd_cpu) / began.elapsed().as_secs_f64());
        for (index, serial) in serials.into_iter().enumerate() {
            let node = stage.client().get(&format!("/v1/nodes/node-{index}")).await?;
            ensure!(node["extra"]["serial"] == serial, "a write was lost: {node}");
        }
        raw.push(write_raw(&mut stage).await?);
    }
    let shares: Vec<_> = through_api.iter().zip(&raw).map(|(api, raw)| 100.0 * api / raw).collect();
    Ok(vec![
        Row::gain("Raw fenced transactions on etcd, in full batches", "a second", raw),
        Row::gain(format!("PATCHes on etcd, {CLIENTS} clients"), "a second", through_api),
        Row::gain("Those against the raw transactions", "%", shares),
        Row::cost("etcd's CPU during those PATCHes", "% of a core", etcd_shares),
    ])
}

/// Returns how many it made. The client shares the machine, so it does as little as it can.
async fn patch_until(stage: &Stage, index: usize, end: Instant) -> Result<usize> {
    let socket = TcpStream::connect(stage.client().url().trim_start_matches("http://")).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    let patching = async move {
        let (path, mut serial) = (format!("/v1/nodes/node-{index}"), 0);
        while Instant::now() < end {
            serial += 1;
            let patch = format!(r#"[{{"op":"replace","path":"/extra/serial","value":{serial}}}]"#);
            let request = Request::patch(&path).header("x-openstack-ironic-api-version", "1.82");
            sender.ready().await?;
            let answer = sender.send_request(request.body(Full::new(Bytes::from(patch)))?).await?;
            let body = answer.into_body().collect().await?.to_bytes();
            let body = str::from_utf8(&body)?;
            ensure!(body.contains(&format!(r#""extra":{{"serial":{serial}}}"#)), "wrong answer: {body}");
        }
        Ok(serial)
    };
    tokio::join!(patching, connection).0
}

/// Each transaction compares a fence and a record, and writes the record and an event of the sizes
/// that a PATCH wrote. As many are in flight as there were clients, and nothing watches.
async fn write_raw(stage: &mut Stage) -> Result<f64> {
    let store = etcd_store(stage);
    let (_, nodes) = store.scan(&Kind::Node.prefix(), Values::Include).await?;
    let subject = nodes[0].key.rsplit('/').next().and_then(|uuid| uuid.parse().ok());
    let (_, events) = store.scan(&Event::prefix(Kind::Node.word(), subject), Values::Include).await?;
    let event = events.first().context("there is no event")?;
    stage.conductors.clear();

    let began = Instant::now();
    let write_batches = async |nodes: &[Entry]| {
        let (mut revisions, mut written): (Vec<_>, _) = (nodes.iter().map(|node| node.modified).collect(), 0);
        while began.elapsed() < ROUND {
            let txn = |(node, &at): (&Entry, _)| Txn {
                guards: vec![
                    Guard { key: event.key.clone(), at: event.modified },
                    Guard { key: node.key.clone(), at },
                ],
                writes: [(node.key.clone(), node), (format!("events/{}/{written:036}", node.key), event)]
                    .map(|(key, like)| Write::Put { key, value: like.value.clone(), lease: None })
                    .into(),
            };
            let outcome = store.commit(&nodes.iter().zip(&revisions).map(txn).collect::<Vec<_>>()).await?;
            ensure!(outcome.applied.iter().all(|applied| *applied), "a raw transaction was refused");
            revisions.fill(outcome.revision);
            written += nodes.len();
        }
        Ok(written)
    };
    let written = try_join_all(nodes.chunks(MAX_BATCH_TXNS).map(write_batches)).await?;
    Ok(written.iter().sum::<usize>() as f64 / began.elapsed().as_secs_f64())
}

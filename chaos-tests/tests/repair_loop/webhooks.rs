//! What a webhook's receiver may ask for, and what is shown of its URL.

use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use ironlease::local::{Plan, wait_for};
use ironlease_chaos_tests::etcd_store;
use ironlease_cluster::store::{Store, Txn, Values, Write};
use ironlease_types::Id;
use reqwest::Method;
use serde_json::{Value, json};

use crate::servers::Server;
use crate::support::*;

fn sending_to(url: &str, max_attempts: u32) -> Plan {
    let webhook =
        format!("url = '{url}'\nsecret = 's'\nevents = ['node.created']\nmax_attempts = {max_attempts}");
    Plan { config: format!("[[webhooks]]\n{webhook}"), ..Plan::on_etcd(PROGRAM, 1).set("log-level", "debug") }
}

fn node() -> Value {
    json!({"driver": "fake-hardware"})
}

#[tokio::test]
async fn retry_after_holds_back_the_next_attempt_and_the_next_event() -> Result<()> {
    let receiver = Server::start().await?;
    receiver.headers.lock().insert("retry-after", "2".parse()?);
    let stage = sending_to(&receiver.answer("/", StatusCode::TOO_MANY_REQUESTS, ""), 2).start().await?;
    for _ in 0..2 {
        stage.client().post("/v1/nodes", node()).await?;
    }
    let requests =
        wait_for("three", async || Ok(Some(receiver.requests()).filter(|all| all.len() >= 3))).await?;
    for pair in requests.windows(2) {
        assert!(pair[1].at - pair[0].at >= Duration::from_secs(2), "{:?}", pair[1].at - pair[0].at);
    }
    Ok(())
}

#[tokio::test]
async fn a_secret_url_is_shown_nowhere_and_its_webhook_keeps_what_format_1_stored() -> Result<()> {
    let receiver = Server::start().await?;
    let path = receiver.answer("/services/hush-path", StatusCode::BAD_GATEWAY, "");
    let url = format!("{path}?code=hush-query&token=hush-token").replace("://", "://hush-user:hush-pass@");
    let mut stage = sending_to(&url, 1).start().await?;
    stage.client().post("/v1/nodes", node()).await?;
    let letters = async || Ok(stage.client().list("/fleet/v1/dead_letters").await?.pop());
    let letter = wait_for("a dead letter", letters).await?;
    let mut shown = vec![stage.conductors[0].log()];

    let format_1_url = url.replace("hush-pass", "******").replace("hush-token", "******");
    let key = format!("live/outbox/{}", Id::<()>::derived(&[format_1_url.as_bytes()]));
    let store = etcd_store(&stage);
    let mut outbox: Value = serde_json::from_slice(&store.scan(&key, Values::Include).await?.1[0].value)?;
    outbox["record"]["url"] = format_1_url.into();
    let writes = vec![Write::Put { key, value: outbox.to_string().into(), lease: None }];
    store.commit(&[Txn { guards: Vec::new(), writes }]).await?;
    stage.add_conductor("upgraded").await?;

    let webhooks = stage.client().list("/fleet/v1/webhooks").await?;
    assert_eq!((webhooks.len(), &webhooks[0]["dead_letters"]), (1, &json!(1)));
    shown.extend([json!(webhooks).to_string(), letter.to_string()]);
    shown.push(stage.client().request(Method::GET, "/metrics").send().await?.text().await?);
    let stored = store.scan("", Values::Include).await?.1;
    shown.extend(stored.iter().map(|entry| String::from_utf8_lossy(&entry.value).into_owned()));
    std::fs::write(stage.files.path().join("config.toml"), format!("{0}\n{0}", stage.plan.config))?;
    shown.push(stage.add_conductor("twice").await.unwrap_err().to_string());
    assert_eq!(shown.iter().find(|text| text.contains("hush-")), None);
    Ok(())
}

#[tokio::test]
async fn a_webhook_whose_secret_path_is_replaced_gets_what_was_waiting() -> Result<()> {
    let receiver = Server::start().await?;
    let mut stage = sending_to(&receiver.answer("/old", StatusCode::BAD_GATEWAY, ""), 20).start().await?;
    let waiting = stage.client().post("/v1/nodes", node()).await?;
    receiver.until_asked(|_| true).await?;

    let replaced = sending_to(&receiver.answer("/new", StatusCode::OK, ""), 20).config;
    std::fs::write(stage.files.path().join("config.toml"), replaced)?;
    stage.add_conductor("changed").await?;
    stage.client().post("/v1/nodes", node()).await?;
    let first = receiver.until_asked(|request| request.path == "/new").await?;
    assert_eq!(first.json()["data"]["uuid"], waiting["uuid"]);
    Ok(())
}

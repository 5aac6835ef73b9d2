//! A whole installation on loopback, for the demo, the tests and the benchmarks.

mod conductor;
mod stage;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use reqwest::Method;
use tokio::time::{Instant, sleep};

pub use self::conductor::LocalConductor;
pub use self::stage::{Plan, Stage};
use crate::client::Client;

/// How long [`wait_for`] waits.
pub const TIMEOUT: Duration = Duration::from_secs(90);

/// The sum of a conductor's series whose name and labels contain `series`.
pub async fn metric(client: &Client, series: &str) -> Result<f64> {
    let page = client.send(client.request(Method::GET, "/metrics")).await?.text().await?;
    ensure!(page.contains(series), "there is no series {series}");
    let samples = page.lines().filter(|line| !line.starts_with('#') && line.contains(series));
    samples.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
}

/// Asks again and again, often at first, until `ready` gives a value.
pub async fn wait_for<T>(what: &str, mut ready: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    while began.elapsed() < TIMEOUT {
        if let Some(value) = ready().await? {
            return Ok(value);
        }
        sleep((began.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(100))).await;
    }
    bail!("waited {TIMEOUT:?} in vain for {what}")
}

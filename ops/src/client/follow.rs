//! Starts a piece of work, and follows it to its end.

use std::collections::BTreeSet;

use anyhow::Result;
use clap::Args;
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde_json::Value;

use super::{Console, Failure, POLL_PERIOD, path_of};

const MOST_FAILED_POLLS: usize = 150;

#[derive(Args)]
pub struct Start {
    /// Repeating the command with the same key does nothing a second time
    #[arg(long)]
    idempotency_key: Option<String>,
    /// Return as soon as the request is accepted
    #[arg(long)]
    pub no_wait: bool,
}

impl Start {
    pub(super) async fn post(&self, console: &Console, path: &str, body: &impl Serialize) -> Result<Value> {
        let request = console.client.request(Method::POST, path).json(body);
        let request =
            self.idempotency_key.iter().fold(request, |request, key| request.header("Idempotency-Key", key));
        Ok(console.client.send(request).await?.json().await?)
    }
}

/// What one look at a record has shown.
pub(super) struct Progress {
    /// What has happened so far. Each line is printed once.
    pub news: Vec<String>,
    /// What is under way, which is printed when it changes. `None` once the work has ended.
    pub status: Option<String>,
}

impl Console {
    /// Bears with a conductor that is away for a while, since the work goes on without it.
    pub(crate) async fn patiently<T>(&self, call: impl AsyncFn() -> Result<T>) -> Result<T> {
        for _ in 0..MOST_FAILED_POLLS {
            match call().await {
                Err(error) if Failure::status_of(&error).is_none_or(|status| status.is_server_error()) => {
                    tokio::time::sleep(POLL_PERIOD).await
                }
                answer => return answer,
            }
        }
        call().await
    }

    /// Between two looks. Thousands of machines are not asked for five times a second.
    pub(crate) async fn pause_for(&self, machines: usize) {
        tokio::time::sleep(POLL_PERIOD * (1 + machines as u32 / 100)).await;
    }

    /// Returns the record as it ends.
    pub(super) async fn follow(
        &self,
        plural: &str,
        mut record: Value,
        look: impl Fn(&Value) -> Result<Progress>,
    ) -> Result<Value> {
        let path = path_of(plural, record["uuid"].as_str().unwrap_or_default());
        let (mut printed, mut last_status) = (BTreeSet::new(), String::new());
        loop {
            let Progress { news, status } = look(&record)?;
            news.into_iter()
                .filter(|line| printed.insert(line.clone()))
                .for_each(|line| self.progress(&line));
            let Some(status) = status else { return Ok(record) };
            if status != last_status {
                self.progress(&status);
                last_status = status;
            }
            self.pause_for(record["machines"].as_array().map_or(0, Vec::len)).await;
            record = self.patiently(async || self.client.get(&path).await).await?;
        }
    }

    /// Deletes each of several records, and then waits for all to go. One that is refused does not stop the others.
    pub(super) async fn delete_all(
        &self,
        plural: &str,
        idents: &[String],
        no_wait: bool,
        look: impl Fn(&Value) -> Result<Progress>,
    ) -> Result<()> {
        let (mut going, mut refusal) = (Vec::new(), None);
        for ident in idents {
            match self.client.delete(&path_of(plural, ident)).await {
                Ok(record) => going.push((ident.as_str(), record)),
                Err(error) => {
                    refusal.replace(error).into_iter().for_each(|earlier| self.progress(&earlier.to_string()))
                }
            }
        }
        for (_, record) in going.iter().filter(|_| !no_wait) {
            match self.follow(plural, record.clone(), &look).await {
                Err(error) if Failure::status_of(&error) != Some(StatusCode::NOT_FOUND) => return Err(error),
                _ => {}
            }
        }
        let names = Vec::from_iter(going.iter().map(|(ident, _)| *ident)).join(", ");
        let done = format!("{} {names}.", if no_wait { "Deleting" } else { "Deleted" });
        match (refusal, &going[..]) {
            (Some(refusal), _) => {
                going.first().into_iter().for_each(|_| self.progress(&done));
                Err(refusal)
            }
            (None, [(_, record)]) if no_wait => self.show(record),
            (None, _) => self.done(&done),
        }
    }
}

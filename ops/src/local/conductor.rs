//! A conductor as a child process.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{TIMEOUT, wait_for};
use crate::client::Client;

/// A conductor's process and its log. Dropping it kills the process.
pub struct LocalConductor {
    pub name: String,
    child: Child,
    log: Arc<Mutex<Vec<String>>>,
    reading_log: Option<tokio::task::JoinHandle<()>>,
    client: Option<Client>,
}

impl LocalConductor {
    /// `program serve` on a free port, untouched by the caller's own `IRONLEASE_*` variables.
    pub fn command(program: &Path, name: &str, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(program);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("IRONLEASE_"))
        {
            command.env_remove(name);
        }
        command.args(["serve", "--name", name, "--log-format", "json"]).args(arguments);
        command.env("IRONLEASE_LISTEN", "127.0.0.1:0");
        command
    }

    pub fn spawn(name: &str, mut command: Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(child.stderr.take().context("the conductor has no log")?).lines();
        let log = Arc::<Mutex<Vec<String>>>::default();
        let reading_log = tokio::spawn({
            let log = log.clone();
            async move {
                while let Ok(Some(line)) = lines.next_line().await {
                    log.lock().push(line);
                }
            }
        });
        Ok(Self { name: name.to_owned(), child, log, reading_log: Some(reading_log), client: None })
    }

    /// Waits until it has said where it listens, and fails with the log if the process ends first.
    pub async fn listening(mut self) -> Result<Self> {
        let url_in =
            |line: &String| Some(serde_json::from_str::<Value>(line).ok()?["url"].as_str()?.to_owned());
        let url = wait_for("a conductor to listen", async || {
            self.require_running().await?;
            Ok(self.log.lock().iter().find_map(url_in))
        });
        let url = url.await?;
        self.client = Some(self.client.take().map_or_else(|| Client::new(&url), Ok)?);
        Ok(self)
    }

    /// Replaces its client, as with one that has a login or trusts its certificate.
    pub fn set_client(&mut self, client: Client) {
        self.client = Some(client);
    }

    /// Waits until `/readyz` says so, and fails with the log if the process ends first.
    pub async fn ready(self) -> Result<Self> {
        let mut this = self.listening().await?;
        let is_ready = async || {
            this.require_running().await?;
            Ok(this.client().get("/readyz").await.ok().map(drop))
        };
        wait_for("a conductor to be ready", is_ready).await?;
        Ok(this)
    }

    async fn require_running(&mut self) -> Result<()> {
        if self.child.try_wait()?.is_some() {
            let status = self.exited().await?;
            bail!("conductor {} ended with {status}: {}", self.name, self.log());
        }
        Ok(())
    }

    /// # Panics
    /// Before [`listening`](Self::listening) or [`ready`](Self::ready).
    pub fn client(&self) -> &Client {
        self.client.as_ref().expect("the conductor has been listening")
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.pid().context("the conductor has ended")?;
        Ok(kill(Pid::from_raw(pid.try_into()?), signal)?)
    }

    /// Waits for the process to end, and for the last of its log.
    pub async fn exited(&mut self) -> Result<ExitStatus> {
        let status = tokio::time::timeout(TIMEOUT, self.child.wait())
            .await
            .context("the conductor is still running")??;
        if let Some(reading_log) = self.reading_log.take() {
            reading_log.await?;
        }
        Ok(status)
    }

    pub fn log(&self) -> String {
        self.log.lock().join("\n")
    }
}

/// A failing test shows what its conductors said.
impl Drop for LocalConductor {
    fn drop(&mut self) {
        // Its data directory and its sockets are free only once it has ended.
        if self.child.start_kill().is_ok() {
            while matches!(self.child.try_wait(), Ok(None)) {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        }
        if std::thread::panicking() {
            eprintln!("The log of {}:\n{}", self.name, self.log());
        }
    }
}

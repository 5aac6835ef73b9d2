//! One rigged conductor: its process, and the port, proxies and files that outlast it.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result};
use ironlease::client::Client;
use ironlease::local::{Stage, TIMEOUT};
use ironlease_sim::local::Port;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::rigged::{SETTINGS_VARIABLE, Settings};
use crate::link::Link;
use crate::rig::Knobs;

/// Dropping it kills the process.
pub(super) struct Conductor {
    pub client: Client,
    /// To each member of etcd.
    pub links: Vec<Link>,
    process: RefCell<Option<Child>>,
    command: RefCell<Command>,
    settings: Settings,
    settings_file: PathBuf,
    log: PathBuf,
    /// An end that nobody had asked for, and that has yet to be reported.
    surprise: RefCell<Option<ExitStatus>>,
    /// It has been told to kill itself at a chosen moment.
    is_doomed: Cell<bool>,
    /// One of its vital tasks has been told to panic, after which it is to exit with an error.
    is_to_fail: Cell<bool>,
    _port: Port,
}

impl Conductor {
    pub async fn start(stage: &mut Stage, etcd: &[String], logs: &Path, settings: Settings) -> Result<Self> {
        let mut links = Vec::new();
        for endpoint in etcd {
            links.push(Link::to(endpoint).await?);
        }
        let (port, name) = (Port::claim()?, &settings.name);
        let address = format!("127.0.0.1:{}", port.number);
        let urls: Vec<_> = links.iter().map(|link| &*link.url).collect();
        stage.plan.flags.extend([("etcd".into(), urls.join(",")), ("listen".into(), address.clone())]);
        let (log, settings_file) =
            (logs.join(format!("{name}.log")), stage.files.path().join(format!("{name}.json")));
        let mut command = stage.command(name);
        let log_file = File::create(&log).with_context(|| format!("cannot write {}", log.display()))?;
        command
            .env(SETTINGS_VARIABLE, &settings_file)
            .stdin(Stdio::null())
            .stderr(log_file)
            .kill_on_drop(true);
        let conductor = Self {
            client: Client::new(&format!("http://{address}"))?,
            links,
            process: RefCell::default(),
            command: RefCell::new(command),
            settings,
            settings_file,
            log,
            surprise: RefCell::default(),
            is_doomed: Cell::new(false),
            is_to_fail: Cell::new(false),
            _port: port,
        };
        conductor.set_knobs(conductor.settings.knobs)?;
        conductor.spawn()?;
        Ok(conductor)
    }

    pub fn spawn(&self) -> Result<()> {
        self.is_doomed.set(false);
        self.is_to_fail.set(false);
        self.process.replace(Some(self.command.borrow_mut().spawn().context("cannot start a conductor")?));
        Ok(())
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.borrow().as_ref()?.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(self.pid().map_or(Ok(()), |pid| kill(Pid::from_raw(pid.cast_signed()), signal))?)
    }

    /// Returns when the process has ended.
    pub async fn stop(&self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        let Some(mut process) = self.process.take() else { return Ok(()) };
        let ended = timeout(TIMEOUT, process.wait()).await;
        let status = ended.with_context(|| format!("{} ignores {signal}", self.settings.name))??;
        if !status.success() && status.signal() != Some(signal as i32) && !self.was_meant(status) {
            self.surprise.replace(Some(status));
        }
        Ok(())
    }

    /// Whoever brought such an end about starts it again.
    fn was_meant(&self, status: ExitStatus) -> bool {
        (self.is_doomed.get() && status.signal() == Some(Signal::SIGKILL as i32))
            || (self.is_to_fail.get() && status.code().is_some_and(|code| code != 0))
    }

    /// Starts it again if it has ended by itself, and says how it did.
    pub fn revive(&self) -> Result<Option<String>> {
        let ended = self.process.borrow_mut().as_mut().map(Child::try_wait).transpose()?.flatten();
        if let Some(status) = ended.filter(|&status| !self.was_meant(status)) {
            self.surprise.replace(Some(status));
            self.spawn()?;
        }
        Ok(self.surprise.take().map(|status| format!("{} ended by itself with {status}", self.settings.name)))
    }

    /// Its supervisor may have hidden a panic from the clients.
    pub fn printed_panic(&self) -> Result<Option<String>> {
        let log = String::from_utf8_lossy(&fs::read(&self.log)?).into_owned();
        Ok(log
            .lines()
            .find(|line| line.contains("panicked at"))
            .map(|line| format!("{}: {line}", self.settings.name)))
    }

    pub fn set_knobs(&self, knobs: Knobs) -> Result<()> {
        self.is_doomed.set(self.is_doomed.get() || knobs.dies_at.is_some());
        self.is_to_fail.set(self.is_to_fail.get() || knobs.panicking_task.is_some());
        let staged = self.settings_file.with_extension("new");
        fs::write(&staged, serde_json::to_vec(&Settings { knobs, ..self.settings.clone() })?)?;
        Ok(fs::rename(staged, &self.settings_file)?)
    }
}

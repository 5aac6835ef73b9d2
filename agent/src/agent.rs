//! One boot of the agent on one machine.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use ironlease_types::agent::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use serde_json::Value;
use subtle::ConstantTimeEq;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use crate::capture::capture;
use crate::commands::Command;
use crate::commands::history::{Entry, History};
use crate::conductors::{Conductors, Retry};
use crate::host::Host;
use crate::http::{ImageClient, Trust, conductor_client};
use crate::inventory::Inventory;
use crate::journal::Journal;
use crate::machine::Machine;
use crate::parameters::Parameters;
use crate::power::Power;

/// After a rescue, how long the API stays open for a conductor that has missed the answer.
const TIME_TO_COLLECT: Duration = Duration::from_mins(2);

/// Where conductors reach `Agent::router`.
pub struct Callback {
    pub url: String,
    /// In PEM, if the agent serves TLS with a certificate that it made.
    pub certificate: Option<String>,
}

/// The agent of one boot. Clones are the same agent.
#[derive(Clone)]
pub struct Agent(pub(crate) Arc<State>);

pub(crate) struct State {
    pub host: Host,
    pub history: History,
    parameters: Parameters,
    client: reqwest::Client,
    token: OnceLock<String>,
    /// As a conductor last described it.
    node: Mutex<Arc<Value>>,
    /// Of the capture in progress.
    capturing: Mutex<Power>,
    news: Notify,
}

impl Agent {
    pub fn new(machine: Arc<dyn Machine>, parameters: Parameters, trust: &Trust) -> Result<Self> {
        let host = Host {
            machine,
            power: Power::default(),
            journal: Journal::new(),
            images: ImageClient::new(trust)?,
            guards_shared_volumes: parameters.guards_shared_volumes,
        };
        Ok(Self(Arc::new(State {
            host,
            history: History::default(),
            parameters,
            client: conductor_client(trust)?,
            token: OnceLock::new(),
            node: Mutex::default(),
            capturing: Mutex::default(),
            news: Notify::new(),
        })))
    }

    /// Reports the inventory if asked to, looks the node up, and sends heartbeats. It ends only at
    /// `power_off` or after a rescue, and dropping it is a `power_off`.
    pub fn run(&self, callback: Callback) -> impl Future<Output = ()> + Send + use<> {
        struct Running(Agent);
        impl Drop for Running {
            fn drop(&mut self) {
                self.0.power_off();
            }
        }
        let running = Running(self.clone());
        async move {
            let agent = &running.0;
            let _ = agent.0.host.power.while_on(agent.keep_in_touch(&callback)).await;
        }
    }

    /// Stops all work for good. No disk changes after it returns, and the API answers 503.
    pub fn power_off(&self) {
        self.0.host.power.cut();
    }

    async fn keep_in_touch(&self, callback: &Callback) {
        let State { host, parameters, client, .. } = &*self.0;
        let mut conductors = Conductors { client, parameters, host, preferred: 0 };
        let mut uuid = parameters.node_uuid.clone();
        if !parameters.inspection_urls.is_empty() {
            uuid = conductors.inspect(&self.inventory(Host::inventory_with_health).await).await.or(uuid);
        }
        let mut retry = Retry::default();
        let enrolment = loop {
            match conductors.look_up(&self.inventory(Host::inventory).await, uuid.as_deref()).await {
                Ok(enrolment) => break enrolment,
                Err(failure) => retry.after(host, "lookup", failure).await,
            }
        };
        host.log(&format!("this is node {}, listening at {}", enrolment.uuid, callback.url));
        *self.0.node.lock() = Arc::new(enrolment.node.clone());
        self.0.token.get_or_init(|| enrolment.token.clone());
        loop {
            let mut retry = Retry::default();
            while let Err(failure) = conductors.heartbeat(&enrolment, callback).await {
                retry.after(host, "a heartbeat", failure).await;
            }
            let _ = tokio::time::timeout(enrolment.heartbeat_every, self.0.news.notified()).await;
        }
    }

    async fn inventory(&self, take: fn(&Host) -> Inventory) -> Inventory {
        let state = self.0.clone();
        let mut inventory = spawn_blocking(move || take(&state.host)).await.unwrap_or_default();
        inventory.boot.pxe_interface = self.0.parameters.boot_mac.clone().or(inventory.boot.pxe_interface);
        inventory
    }

    /// The news of a rescue is the agent's last word: the tenant's network may reach its API.
    pub(crate) fn tell(&self, entry: &Entry) -> Value {
        let report = entry.report();
        if entry.command == Command::Rescue && report["command_status"] == "SUCCEEDED" {
            self.power_off();
        }
        report
    }

    pub(crate) fn accepts(&self, token: &str) -> bool {
        self.0.token.get().is_some_and(|own| own.as_bytes().ct_eq(token.as_bytes()).into())
    }

    pub(crate) fn start(&self, name: &str, mut parameters: Value) -> Result<Arc<Entry>> {
        let entry = self.0.history.begin(Command::parse(name)?, name)?;
        if let Some(node) = parameters.get_mut("node").filter(|node| node.is_object()) {
            *self.0.node.lock() = Arc::new(node.take());
        }
        let (state, command, node) = (self.0.clone(), entry.command, self.0.node.lock().clone());
        let running = spawn_blocking(move || {
            if !command.is_immediate() {
                // A capture of a disk that changes would be of no use.
                state.capturing.lock().cut();
            }
            command.run(&state.host, &node, &parameters)
        });
        let (state, started) = (self.0.clone(), entry.clone());
        tokio::spawn(async move {
            let outcome = running.await.map_err(crashed).flatten();
            match &outcome {
                Ok(_) => state.host.log(&format!("{} succeeded", entry.name)),
                Err(error) => state.host.log(&format!("{} failed: {error}", entry.name)),
            }
            let _ = entry.outcome.set(outcome);
            if !command.is_immediate() {
                state.news.notify_one();
            }
            if entry.has_handed_over() {
                let _ = state.host.power.while_on(tokio::time::sleep(TIME_TO_COLLECT)).await;
                state.host.power.cut();
            }
        });
        Ok(started)
    }

    /// Ends an earlier capture, whose conductor may have died without closing its connection.
    pub(crate) async fn capture(&self) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>> {
        let state = self.0.clone();
        let opening = spawn_blocking(move || {
            let mut capturing = state.capturing.lock();
            state.history.check_idle()?;
            std::mem::replace(&mut *capturing, state.host.power.branch()).cut();
            let node = state.node.lock().clone();
            let mut disk = state.host.open_root(&node)?;
            disk.power = capturing.clone();
            state.host.log(&format!("capturing {}", disk.name));
            Ok(disk)
        });
        let state = self.0.clone();
        Ok(capture(opening.await.map_err(crashed).flatten()?, move |outcome| match outcome {
            Ok(()) => state.host.log("the capture is complete"),
            Err(error) => state.host.log(&format!("the capture failed: {error}")),
        }))
    }
}

fn crashed(error: tokio::task::JoinError) -> Error {
    ErrorKind::Other.because(format!("The command crashed: {error}."))
}

//! The API of agents that are only a script. The real agent needs threads and files, and so a real clock.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::{StreamExt, stream};
use http::{Method, Request, Response};
use ironlease_drivers::transport::{RequestBody, ResponseBody, TransportError};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// It is carried out at once, and an agent answers nothing after it.
const RESCUE: &str = "rescue.finalize_rescue";

#[derive(Default)]
pub(super) struct Agents {
    /// Each running agent's commands, by its host name.
    running: Mutex<BTreeMap<String, Vec<Value>>>,
    pub is_cut_off: AtomicBool,
}

/// An agent answers for as long as this lives.
pub(super) struct Running<'a> {
    agents: &'a Agents,
    host: String,
}

impl Agents {
    pub fn start(&self, machine: &str) -> Running<'_> {
        let host = format!("{machine}.agents.test");
        self.running.lock().insert(host.clone(), Vec::new());
        Running { agents: self, host }
    }

    /// `None` for a request that is not to an agent.
    pub fn answer(
        &self,
        request: &Request<RequestBody>,
    ) -> Option<Result<Response<ResponseBody>, TransportError>> {
        let host = request.uri().host().filter(|host| host.ends_with(".agents.test"))?;
        let mut running = self.running.lock();
        let is_open = |commands: &&mut Vec<Value>| {
            !self.is_cut_off.load(Ordering::Relaxed) && commands.iter().all(|it| it["command_name"] != RESCUE)
        };
        let Some(commands) = running.get_mut(host).filter(is_open) else {
            return Some(Err(TransportError::ConnectFailed("there is no route to it".into())));
        };
        Some(request.body().release().map(|body| {
            if request.method() == Method::POST {
                let sent: Value = serde_json::from_slice(&body).expect("a command is JSON");
                let status = if sent["name"] == RESCUE { "SUCCEEDED" } else { "RUNNING" };
                commands.push(json!({"command_name": sent["name"], "command_params": sent["params"], "command_status": status}));
            }
            let last = commands.last().filter(|_| request.method() == Method::POST);
            let answer = last.cloned().unwrap_or_else(|| json!({"commands": commands}));
            Response::new(stream::iter([Ok(answer.to_string().into())]).boxed())
        }))
    }
}

impl Running<'_> {
    pub fn url(&self) -> String {
        format!("http://{}", self.host)
    }

    /// The one that it has yet to carry out.
    pub fn command(&self) -> Option<Value> {
        self.agents.running.lock()[&self.host]
            .last()
            .filter(|last| last["command_status"] == "RUNNING")
            .cloned()
    }

    /// An error is given by its type.
    pub fn finish(&self, outcome: Result<Value, &str>) {
        let mut running = self.agents.running.lock();
        let Some(command) = running.get_mut(&self.host).and_then(|commands| commands.last_mut()) else {
            return;
        };
        command["command_params"].take();
        command["command_status"] = if outcome.is_ok() { "SUCCEEDED" } else { "FAILED" }.into();
        match outcome {
            Ok(result) => command["command_result"] = result,
            Err(kind) => command["command_error"] = json!({"type": kind}),
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.agents.running.lock().remove(&self.host);
    }
}

//! One machine's BMC, and its Redfish service.

mod commands;
mod ipmi_commands;
mod ipmi_sessions;
mod jobs;
mod login;
mod parts;
mod resources;
mod vendors;

use ironlease_types::hardware::Power;
use std::collections::VecDeque;
use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::json;
use strum::IntoEnumIterator;
use tokio::time::Instant;

use crate::machine::Machine;
use crate::message::{self, Request, Response};
use crate::sim::machine_name;
use crate::{Command, CommandKind, MachineFault as Fault, MachineView, SimConfig};
use login::Session;
pub use login::{PASSWORD, USERNAME};

const RELOAD_TIME: Duration = Duration::from_secs(25);
const HELD_REQUEST_TIME: Duration = Duration::from_secs(70);
const CUT_EVERY: u64 = 3;

/// Many BMCs share one port, so each has its service root under a path of its own.
pub fn path_prefix(index: usize) -> String {
    format!("/bmc/{}", machine_name(index))
}

pub struct Answer {
    /// `None` closes the connection unanswered.
    pub response: Option<Response>,
    /// The answer waits until this fault is cleared.
    pub held_by: Option<Fault>,
    pub delay: Duration,
}

/// A Redfish error: status, message id and message.
struct Refusal(StatusCode, &'static str, String);

impl Refusal {
    fn new(status: StatusCode, id: &'static str, message: impl Into<String>) -> Self {
        Self(status, id, message.into())
    }

    fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "ResourceMissingAtURI", "There is no such resource.")
    }
}

pub struct Bmc {
    index: usize,
    uuid: uuid::Uuid,
    machine: Machine,
    require_sessions: bool,
    identifies_volumes: bool,
    sessions: Vec<Session>,
    logins: u64,
    refused_logins: u64,
    ipmi: ipmi_sessions::Lan,
    parts: parts::Parts,
    jobs: jobs::Jobs,
    requests: u64,
    commands: VecDeque<Command>,
    first_request_since_faults: Option<Instant>,
}

impl Bmc {
    pub fn new(index: usize, config: &SimConfig) -> Self {
        Self {
            index,
            uuid: uuid::Uuid::from_u64_pair(config.site.into(), index as u64 + 1),
            machine: Machine::new(index, config),
            require_sessions: config.require_sessions,
            identifies_volumes: config.identifies_volumes,
            sessions: Vec::new(),
            logins: 0,
            refused_logins: 0,
            ipmi: Default::default(),
            parts: Default::default(),
            jobs: jobs::Jobs::new(config.boot_delay),
            requests: 0,
            commands: VecDeque::new(),
            first_request_since_faults: None,
        }
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.machine.has(fault)
    }

    pub fn set_faults(&mut self, faults: &[Fault]) {
        // The time that has passed did so under the old faults.
        self.machine.catch_up();
        self.advance_jobs();
        self.machine.faults = Fault::iter().filter(|fault| faults.contains(fault)).collect();
        self.first_request_since_faults = None;
        if self.has(Fault::RefusesLogin) || self.has(Fault::SessionsFull) {
            self.sessions.clear();
            self.ipmi.sessions.clear();
        }
    }

    pub fn view(&mut self) -> MachineView {
        self.machine.catch_up();
        self.advance_jobs();
        let (machine, boot) = (&self.machine, self.machine.next_boot());
        MachineView {
            name: machine_name(self.index),
            serial_number: self.serial_number(),
            power: machine.power,
            media: machine.cd.image.clone(),
            config_drive: machine.usb.image.clone(),
            boot_device: boot.persistent.and(boot.device),
            boot_mode: boot.mode,
            secure_boot: machine.secure_boot,
            boots: machine.boots,
            booted_from: machine.booted_from,
            mac_address: machine.mac_address(),
            booted_image: machine.booted_image.clone(),
            os_running: machine.os_running,
            requests: self.requests,
            sessions: self.sessions.len() + self.ipmi.sessions.len(),
            refused_logins: self.refused_logins,
            running_jobs: self.jobs.running(),
            interrupted_jobs: self.jobs.interrupted,
            faults: machine.faults.clone(),
            commands: self.commands.iter().cloned().collect(),
        }
    }

    pub fn press_power_button(&mut self, wanted: Power) {
        self.machine.catch_up();
        self.machine.request_power(wanted);
    }

    pub fn switch_secure_boot(&mut self, is_on: bool) {
        self.machine.secure_boot = is_on;
    }

    pub fn clear_boot_device(&mut self) {
        (self.machine.boot.device, self.machine.boot.persistent) = (None, None);
    }

    /// `path` is what follows the service root.
    pub fn handle(&mut self, path: &[&str], request: &Request) -> Answer {
        self.machine.catch_up();
        self.advance_jobs();
        self.requests += 1;
        let is_first = self.first_request_since_faults.is_none();
        let since_first = self.first_request_since_faults.get_or_insert_with(Instant::now).elapsed();
        if self.has(Fault::Dead) || self.has(Fault::Hung) {
            let held_by = (!self.has(Fault::Dead)).then_some(Fault::Hung);
            return Answer { response: None, held_by, delay: Duration::ZERO };
        }

        let is_job = jobs::recognise(request.method(), path).is_some();
        if is_job && self.has(Fault::StallsJobRequest) {
            self.log(CommandKind::Unknown, "a stalled job request");
            return Answer { response: None, held_by: Some(Fault::StallsJobRequest), delay: Duration::ZERO };
        }

        let result = if self.has(Fault::ServerErrors)
            || (self.has(Fault::Reloads) && since_first < RELOAD_TIME)
        {
            Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", "The service is not ready."))
        } else if self.has(Fault::Garbage) {
            Ok(message::web_page())
        } else {
            self.route(path, request)
        };
        let response = result.unwrap_or_else(|refusal| self.explain(refusal));

        let is_login = path.first() == Some(&"SessionService");
        let is_cut = self.has(Fault::CutsConnections) && self.requests.is_multiple_of(CUT_EVERY) && !is_login;
        let awaits_media = request.method() != Method::GET
            && path.contains(&"VirtualMedia")
            && (self.machine.cd.pending.is_some() || self.machine.usb.pending.is_some());
        Answer {
            response: (!is_cut).then_some(response),
            held_by: awaits_media.then_some(Fault::StallsMedia).or(is_job.then_some(Fault::StallsJobAnswer)),
            delay: if is_first && self.has(Fault::HoldsNextRequest) {
                HELD_REQUEST_TIME
            } else {
                Duration::ZERO
            },
        }
    }

    fn route(&mut self, path: &[&str], request: &Request) -> Result<Response, Refusal> {
        match (request.method().as_str(), path) {
            ("GET", []) => return self.read(path),
            (_, ["SessionService", ..]) if self.has(Fault::NoSessionService) => {
                return Err(Refusal::not_found());
            }
            ("POST", ["SessionService", "Sessions"]) => return self.log_in(request),
            _ => self.authenticate(request)?,
        }
        match (request.method().as_str(), path) {
            ("DELETE", ["SessionService", "Sessions", id]) => self.log_out(id),
            (_, ["Systems", _, ..]) if self.has(Fault::SystemMissing) => Err(Refusal::not_found()),
            ("GET" | "HEAD", _) => self.read(path),
            _ => self.command(path, request),
        }
    }

    fn explain(&self, Refusal(status, id, text): Refusal) -> Response {
        let info = json!({"MessageId": format!("Base.1.8.{id}"), "Message": text});
        let error = if self.has(Fault::BendsSchema) {
            json!({"@Message.ExtendedInfo": info})
        } else {
            json!({"code": "Base.1.8.GeneralError", "message": "The request failed.", "@Message.ExtendedInfo": [info]})
        };
        message::json(status, &json!({"error": error}))
    }

    fn url(&self, path: &str) -> String {
        format!("{}/redfish/v1/{path}", path_prefix(self.index))
    }

    fn serial_number(&self) -> String {
        format!("SIM{:07}", self.index)
    }
}

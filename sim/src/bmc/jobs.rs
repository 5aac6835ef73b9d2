//! BIOS, RAID and firmware jobs, each with a task. A job that loses its power fails.

use std::time::Duration;

use http::{Method, StatusCode};
use ironlease_types::hardware::{BootDevice, RaidLevel};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::commands::bad_request;
use super::parts::{DRIVES, default_bios};
use super::{Bmc, Fault, Refusal};
use crate::CommandKind;
use crate::message::{self, Response, with_header};

const MAX_TASKS: usize = 64;
const LISTING_DELAY: Duration = Duration::from_secs(3);

pub struct Jobs {
    duration: Duration,
    tasks: Vec<Task>,
    last_id: u64,
    pub interrupted: u64,
}

struct Task {
    id: u64,
    /// The path of its request.
    target: String,
    work: Work,
    stage: Stage,
    shown_from: Instant,
}

impl Task {
    fn is_shown(&self) -> bool {
        self.shown_from <= Instant::now()
    }

    fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Pending(_) | Stage::Running(_))
    }
}

enum Work {
    ApplyBios(Map<String, Value>),
    ResetBios,
    CreateVolume(Value),
    DeleteVolume(String),
    /// The component and its version.
    UpdateFirmware(String, String),
    /// Whether that is to stay.
    BootFromCd(bool),
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Until the machine has had more boots than these.
    Pending(u64),
    Running(Instant),
    Completed,
    Failed(&'static str),
}

pub fn recognise(method: &Method, path: &[&str]) -> Option<CommandKind> {
    Some(match (method.as_str(), path) {
        ("PATCH", ["Systems", "1", "Bios", "Settings"]) => CommandKind::ApplyBios,
        ("POST", ["Systems", "1", "Bios", "Actions", "Bios.ResetBios"]) => CommandKind::ResetBios,
        ("POST", ["Systems", "1", "Storage", "RAID", "Volumes"]) => CommandKind::CreateVolume,
        ("DELETE", ["Systems", "1", "Storage", "RAID", "Volumes", _]) => CommandKind::DeleteVolume,
        ("POST", ["UpdateService", "Actions", "UpdateService.SimpleUpdate"]) => CommandKind::UpdateFirmware,
        ("POST", ["Managers", "1", "Actions", "Oem", "ImportSystemConfiguration"]) => {
            CommandKind::ImportProfile
        }
        _ => return None,
    })
}

impl Jobs {
    pub fn new(duration: Duration) -> Self {
        Self { duration, tasks: Vec::new(), last_id: 0, interrupted: 0 }
    }

    pub fn running(&self) -> usize {
        self.tasks.iter().filter(|task| matches!(task.stage, Stage::Running(_))).count()
    }

    pub fn interrupt(&mut self) {
        for task in self.tasks.iter_mut().filter(|task| matches!(task.stage, Stage::Running(_))) {
            task.stage = Stage::Failed("The power was cut.");
            self.interrupted += 1;
        }
    }

    fn open(&self) -> impl Iterator<Item = &Work> {
        self.tasks.iter().filter(|task| task.is_shown() && task.is_open()).map(|task| &task.work)
    }

    pub fn has_bios_reset(&self) -> bool {
        self.open().any(|work| matches!(work, Work::ResetBios))
    }

    pub fn pending_bios(&self) -> Map<String, Value> {
        self.open()
            .filter_map(|work| if let Work::ApplyBios(values) = work { Some(values.clone()) } else { None })
            .flatten()
            .collect()
    }
}

impl Bmc {
    pub(super) fn submit(
        &mut self,
        what: CommandKind,
        path: &[&str],
        body: &Value,
    ) -> Result<Response, Refusal> {
        let id = self.jobs.last_id + 1;
        let work = match what {
            CommandKind::ApplyBios => Work::ApplyBios(bios_values(body)?),
            CommandKind::ResetBios => Work::ResetBios,
            CommandKind::ImportProfile => Work::BootFromCd(profile_persistence(body)?),
            CommandKind::CreateVolume => {
                let mut volume = volume(id, body)?;
                if self.identifies_volumes {
                    let wwn = format!("600508B1001C4D41{id:016X}");
                    volume["Identifiers"] = json!([{"DurableNameFormat": "NAA", "DurableName": wwn}]);
                }
                Work::CreateVolume(volume)
            }
            CommandKind::DeleteVolume => {
                self.part(path).ok_or_else(Refusal::not_found)?;
                Work::DeleteVolume(path[path.len() - 1].to_owned())
            }
            _ => {
                let file =
                    body["ImageURI"].as_str().and_then(|url| url.split('?').next()?.rsplit('/').next());
                let named = file.and_then(|file| file.strip_suffix(".bin")?.split_once('-'));
                let (component, version) =
                    named.filter(|(component, _)| ["bios", "bmc", "nic"].contains(component)).ok_or_else(
                        || bad_request("ActionParameterValueError", "An image is named like bios-2.0.bin."),
                    )?;
                Work::UpdateFirmware(component.to_owned(), version.to_owned())
            }
        };
        let waits = match &work {
            Work::ApplyBios(_) | Work::ResetBios => true,
            Work::UpdateFirmware(component, _) if component == "bmc" => false,
            _ => self.has(Fault::JobsAtReset),
        };
        let shown_from = Instant::now() + LISTING_DELAY * self.has(Fault::ListsJobsLate).into();
        let stage = if waits { Stage::Pending(self.machine.boots) } else { Stage::Running(shown_from) };
        if self.jobs.tasks.len() >= MAX_TASKS {
            self.jobs.tasks.remove(0);
        }
        self.jobs.tasks.push(Task { id, target: self.url(&path.join("/")), work, stage, shown_from });
        self.jobs.last_id = id;
        if self.has(Fault::JobGatewayTimeout) {
            return Ok(message::empty(StatusCode::GATEWAY_TIMEOUT));
        }
        let monitor = self.url(&format!("TaskService/Tasks/{id}"));
        Ok(with_header(message::empty(StatusCode::ACCEPTED), "location", &monitor))
    }

    pub(super) fn advance_jobs(&mut self) {
        let (stalls, fails) = (self.has(Fault::StallsJobs), self.has(Fault::FailsJobs));
        if self.has(Fault::ForgetsJobs) {
            self.jobs.tasks.clear();
        }
        let drops = self.has(Fault::DropsJobs);
        for task in self.jobs.tasks.iter_mut().filter(|task| task.is_shown()) {
            if matches!(task.stage, Stage::Pending(boots) if self.machine.boots > boots) {
                task.stage = Stage::Running(self.machine.power_since.unwrap_or_else(Instant::now));
            }
            if stalls || !matches!(task.stage, Stage::Running(since) if since.elapsed() >= self.jobs.duration)
            {
                continue;
            }
            task.stage = if fails { Stage::Failed("The part did not respond.") } else { Stage::Completed };
            let parts = &mut self.parts;
            match &task.work {
                _ if fails || drops => {}
                Work::ApplyBios(values) => parts.bios.extend(values.clone()),
                Work::ResetBios => parts.bios.clear(),
                &Work::BootFromCd(persistent) => {
                    let boot = &mut self.machine.boot;
                    (boot.device, boot.persistent) = (Some(BootDevice::Cdrom), Some(persistent));
                    self.machine.has_cd_profile = true;
                }
                Work::CreateVolume(volume) => parts.volumes.push(volume.clone()),
                Work::DeleteVolume(id) => parts.volumes.retain(|volume| volume["Id"] != *id),
                Work::UpdateFirmware(component, version) => {
                    _ = parts.versions.insert(component.clone(), version.clone())
                }
            }
        }
        if drops || self.has(Fault::DropsEndedTasks) {
            self.jobs.tasks.retain(Task::is_open);
        }
    }

    pub(super) fn task_resource(&self, path: &[&str]) -> Option<Value> {
        let mut tasks = self.jobs.tasks.iter().filter(|task| task.is_shown());
        let task = match path {
            ["TaskService", "Tasks"] if !self.has(Fault::NoTaskList) => {
                return Some(self.collection(path, tasks.map(|task| task.id)));
            }
            ["TaskService", "Tasks", id] => tasks.find(|task| task.id.to_string() == *id)?,
            _ => return None,
        };
        let (state, id, message) = match task.stage {
            Stage::Pending(_) => ("Pending", "ResetRequired", "It goes on at the next start."),
            Stage::Running(_) => ("Running", "TaskStarted", "It has begun."),
            Stage::Completed => ("Completed", "Success", "It has ended."),
            Stage::Failed(why) => ("Exception", "GeneralError", why),
        };
        Some(json!({
            "TaskState": state,
            "Messages": [{"MessageId": format!("Base.1.8.{id}"), "Message": message}],
            "Payload": {"TargetUri": task.target},
        }))
    }
}

fn bios_values(body: &Value) -> Result<Map<String, Value>, Refusal> {
    let values = body["Attributes"].as_object().cloned().unwrap_or_default();
    let is_valid = |(name, value): &(&String, &Value)| match name.as_str() {
        "HyperThreading" => *value == "Enabled" || *value == "Disabled",
        "BootRetries" => value.as_u64().is_some_and(|retries| retries <= 9),
        "QuietBoot" => value.is_boolean(),
        other => default_bios().get(other).is_some() && value.as_str().is_some_and(|text| text.len() <= 32),
    };
    match values.iter().find(|setting| !is_valid(setting)) {
        Some((name, value)) => {
            Err(bad_request("PropertyValueNotInList", format!("{name} cannot be {value}.")))
        }
        None => Ok(values),
    }
}

fn profile_persistence(body: &Value) -> Result<bool, Refusal> {
    let profile = body["ImportBuffer"].as_str().filter(|profile| {
        profile.contains(r#"<Component FQDD="1">"#) && profile.contains(r#"#FirstBootDevice">VCD-DVD<"#)
    });
    let profile = profile.filter(|_| body["ShareParameters"]["Target"].is_array());
    let profile =
        profile.ok_or_else(|| bad_request("ActionParameterValueError", "The profile is not valid."))?;
    Ok(profile.contains(r#"#BootOnce">Disabled<"#))
}

fn volume(id: u64, body: &Value) -> Result<Value, Refusal> {
    let size = |link: &Value| {
        Some(DRIVES.get(link["@odata.id"].as_str()?.rsplit('/').next()?.parse::<usize>().ok()?)?.1)
    };
    let most = || {
        let sizes: Vec<_> = body["Links"]["Drives"].as_array()?.iter().map(size).collect::<Option<_>>()?;
        let level: RaidLevel =
            body["RAIDType"].as_str()?.strip_prefix("RAID")?.replace("10", "1+0").parse().ok()?;
        Some(sizes.iter().min()? * level.data_drives(sizes.len())? as u64)
    };
    let most = most().filter(|most| body["CapacityBytes"].as_u64() <= Some(*most));
    let most =
        most.ok_or_else(|| bad_request("PropertyValueConflict", "Those drives cannot make that volume."))?;
    Ok(json!({
        "Id": id.to_string(),
        "Name": body["Name"],
        "DisplayName": body["DisplayName"],
        "RAIDType": body["RAIDType"],
        "CapacityBytes": body["CapacityBytes"].as_u64().unwrap_or(most),
        "Links": body["Links"],
    }))
}

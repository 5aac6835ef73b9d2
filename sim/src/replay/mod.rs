//! Serves a captured BMC as a machine that can be powered, booted and given media.
//!
//! It takes a command only where, and with the values that, the capture advertises. A capture shows no behaviour, so
//! changes take effect at once, a settings object is applied at the next start, and a drive with no action takes PATCH.

mod tree;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use ironlease_types::json::items;
use serde_json::{Value, json};

use self::tree::{ROOT, Tree, key, link};
use crate::message::{self, Request, Response, header, with_header};
use crate::{PASSWORD, USERNAME};

const TOKEN: &str = "replay";
const ENABLED: &str = "BootSourceOverrideEnabled";
const TARGET: &str = "BootSourceOverrideTarget";

/// Each names the resource that it changes.
#[derive(Clone)]
enum Command {
    Reset { system: String, action: Value },
    SetBoot { system: String, holder: String },
    Insert { drive: String, action: Value },
    Eject { drive: String },
    PatchDrive { drive: String },
}

/// A Redfish error: status, message id and message.
type Refusal = (StatusCode, &'static str, String);

fn bad_request(id: &'static str, message: String) -> Refusal {
    (StatusCode::BAD_REQUEST, id, message)
}

pub struct Replay {
    tree: Tree,
    /// By method and path.
    commands: BTreeMap<(&'static str, String), Command>,
}

impl Replay {
    pub fn open(directory: &Path) -> Result<Self> {
        let tree = Tree::open(directory).with_context(|| format!("cannot replay {}", directory.display()))?;
        let mut commands = BTreeMap::new();
        let target = |action: &Value| action["target"].as_str().map(|target| ("POST", key(target)));
        for system in tree.members(&tree.get(ROOT)["Systems"]) {
            let resource = tree.get(&system);
            let action = resource["Actions"]["#ComputerSystem.Reset"].clone();
            commands
                .extend(target(&action).map(|at| (at, Command::Reset { system: system.clone(), action })));
            for holder in settings_of(resource).into_iter().chain([system.clone()]) {
                commands
                    .insert(("PATCH", holder.clone()), Command::SetBoot { system: system.clone(), holder });
            }
            let managers =
                items(&resource["Links"]["ManagedBy"]).filter_map(link).map(|manager| tree.get(&manager));
            for drive in managers.chain([resource]).flat_map(|owner| tree.members(&owner["VirtualMedia"])) {
                let actions = &tree.get(&drive)["Actions"];
                let (action, eject) = (
                    actions["#VirtualMedia.InsertMedia"].clone(),
                    target(&actions["#VirtualMedia.EjectMedia"]),
                );
                commands
                    .extend(target(&action).map(|at| (at, Command::Insert { drive: drive.clone(), action })));
                // An empty drive may hide its eject action, so the capture cannot rule out a PATCH.
                commands.extend([match eject {
                    Some(at) => (at, Command::Eject { drive }),
                    None => (("PATCH", drive.clone()), Command::PatchDrive { drive }),
                }]);
            }
        }
        Ok(Self { tree, commands })
    }

    pub(crate) fn handle(&mut self, request: &Request) -> Response {
        self.route(request).unwrap_or_else(|(status, id, text)| {
            let info = json!({"MessageId": format!("Base.1.8.{id}"), "Message": text});
            message::json(status, &json!({"error": {"@Message.ExtendedInfo": [info]}}))
        })
    }

    fn route(&mut self, request: &Request) -> Result<Response, Refusal> {
        let (method, path) = (request.method().as_str(), key(request.uri().path()));
        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let sessions = link(&self.tree.get(ROOT)["Links"]["Sessions"]);
        let session = sessions.as_ref().map(|sessions| format!("{sessions}/{TOKEN}")).unwrap_or_default();
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{USERNAME}:{PASSWORD}")));
        let is_known = header(request, "x-auth-token") == Some(TOKEN)
            || header(request, "authorization") == Some(&basic);
        let logs_in =
            Some(&path) == sessions.as_ref() && body["UserName"] == USERNAME && body["Password"] == PASSWORD;
        let command = self.commands.iter().find(|((of, at), _)| *of == method && *at == path);
        match (method, self.tree.get(&path)) {
            ("POST", _) if logs_in => {
                let response =
                    with_header(message::json(StatusCode::CREATED, &json!({})), "location", &session);
                return Ok(with_header(response, "x-auth-token", TOKEN));
            }
            _ if !is_known && path != ROOT => {
                return Err((StatusCode::UNAUTHORIZED, "NoValidSession", "The login is not valid.".into()));
            }
            ("DELETE", _) if path == session => {}
            _ if let Some((_, command)) = command => self.obey(command.clone(), &body)?,
            (_, Value::Null) => {
                return Err((
                    StatusCode::NOT_FOUND,
                    "ResourceMissingAtURI",
                    "The capture has no such resource.".into(),
                ));
            }
            ("GET", resource) => return Ok(message::json(StatusCode::OK, resource)),
            _ => {
                return Err((
                    StatusCode::METHOD_NOT_ALLOWED,
                    "OperationNotAllowed",
                    "No such command is replayed.".into(),
                ));
            }
        }
        Ok(message::empty(StatusCode::NO_CONTENT))
    }

    fn obey(&mut self, command: Command, body: &Value) -> Result<(), Refusal> {
        match command {
            Command::Reset { system, action } => {
                self.judge_action(&action, body)?;
                let is_on = self.tree.get(&system)["PowerState"] == "On";
                match body["ResetType"].as_str().unwrap_or_default() {
                    "ForceOff" | "GracefulShutdown" | "Off" => {
                        self.tree.edit(&system)["PowerState"] = "Off".into()
                    }
                    "On" | "ForceOn" if !is_on => self.start(&system),
                    "ForceRestart" | "GracefulRestart" | "PowerCycle" => self.start(&system),
                    _ => {}
                }
            }
            Command::SetBoot { system, holder } => {
                let annotated = [&holder, &system].map(|key| &self.tree.get(key)["Boot"]);
                judge_fields(&body["Boot"], annotated[0], &annotated)?;
                merge(&mut self.tree.edit(&holder)["Boot"], &body["Boot"]);
            }
            Command::Insert { drive, action } => {
                self.judge_action(&action, body)?;
                if self.tree.get(&drive)["Inserted"] == true {
                    return Err((StatusCode::CONFLICT, "ResourceInUse", "The drive is not empty.".into()));
                }
                merge(self.tree.edit(&drive), &json!({"Image": body["Image"], "Inserted": true}));
            }
            Command::Eject { drive } => {
                merge(self.tree.edit(&drive), &json!({"Image": null, "Inserted": false}))
            }
            Command::PatchDrive { drive } => {
                judge_fields(body, self.tree.get(&drive), &[])?;
                merge(self.tree.edit(&drive), body);
            }
        }
        Ok(())
    }

    fn judge_action(&self, action: &Value, body: &Value) -> Result<(), Refusal> {
        let info =
            action["@Redfish.ActionInfo"].as_str().map_or(&Value::Null, |path| self.tree.get(&key(path)));
        for parameter in items(&info["Parameters"]) {
            let name = parameter["Name"].as_str().unwrap_or_default();
            match body.get(name) {
                Some(value) => judge_value(name, value, &parameter["AllowableValues"])?,
                None if parameter["Required"] == true => {
                    return Err(bad_request("ActionParameterMissing", format!("{name} is required.")));
                }
                None => {}
            }
        }
        judge_fields(body, body, &[action])
    }

    /// A one-time boot device is used up, and the capture's own boot progress says nothing of this boot.
    fn start(&mut self, system: &str) {
        let settings = settings_of(self.tree.get(system));
        let pending = settings.as_ref().map(|key| self.tree.get(key)["Boot"].clone()).unwrap_or_default();
        let resource = self.tree.edit(system);
        resource["PowerState"] = "On".into();
        resource
            .pointer_mut("/BootProgress/LastState")
            .into_iter()
            .for_each(|state| *state = "OSRunning".into());
        resource.get_mut("Boot").into_iter().for_each(|boot| merge(boot, &pending));
        for holder in settings.into_iter().chain([system.to_owned()]) {
            if self.tree.get(&holder)["Boot"][ENABLED] == "Once" {
                merge(&mut self.tree.edit(&holder)["Boot"], &json!({ENABLED: "Disabled", TARGET: "None"}));
            }
        }
    }
}

fn settings_of(system: &Value) -> Option<String> {
    link(&system["@Redfish.Settings"]["SettingsObject"])
}

fn merge(resource: &mut Value, fields: &Value) {
    if let (Some(resource), Some(fields)) = (resource.as_object_mut(), fields.as_object()) {
        resource.extend(fields.clone());
    }
}

/// Each field must be one that is `shown`, with a value that the `annotated` allow.
fn judge_fields(fields: &Value, shown: &Value, annotated: &[&Value]) -> Result<(), Refusal> {
    let nothing = || bad_request("PropertyNotWritable", "Nothing that is replayed is set.".into());
    for (name, value) in fields.as_object().ok_or_else(nothing)? {
        shown.get(name).ok_or_else(|| bad_request("PropertyUnknown", format!("There is no {name}.")))?;
        let annotation = format!("{name}@Redfish.AllowableValues");
        annotated
            .iter()
            .find_map(|it| it.get(&annotation))
            .map_or(Ok(()), |all| judge_value(name, value, all))?;
    }
    Ok(())
}

fn judge_value(name: &str, value: &Value, allowed: &Value) -> Result<(), Refusal> {
    match allowed.as_array() {
        Some(allowed) if !allowed.is_empty() && !allowed.contains(value) => {
            Err(bad_request("PropertyValueNotInList", format!("{name} cannot have that value.")))
        }
        _ => Ok(()),
    }
}

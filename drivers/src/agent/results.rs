//! What came of an agent's command. A failure is judged by its type, never by its words.

use ironlease_types::agent::{Advertised, Answer, Call, Catalogue, ErrorKind, Request};
use ironlease_types::{Cause, DriverStep, Evidence, Guarded, MASK, Phase};
use serde::Deserialize;
use serde_json::{Value, json};

use super::commands::Command;
use super::logs;

/// The catalogue is kept in the node's record.
const MAX_CATALOGUE_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
pub struct Listed {
    command_name: String,
    command_status: String,
    #[serde(default)]
    command_result: Value,
    #[serde(default)]
    command_error: Value,
}

impl Listed {
    pub fn is_running(&self) -> bool {
        self.command_status == "RUNNING"
    }

    /// The agent lists some with their extension, and most without.
    pub fn is(&self, command: &Command) -> bool {
        self.command_name.rsplit('.').next() == command.name.rsplit('.').next()
    }

    pub fn packed_logs(&self) -> Option<&str> {
        self.command_result["system_logs"].as_str()
    }

    /// The disk that ironic-python-agent says it has written an image to.
    pub fn written_disk(&self) -> Option<&str> {
        let message = self.command_result["deploy_result"]["result"].as_str()?;
        message.split_once(" written to device ")?.1.split(' ').next()
    }

    pub fn answer(&self, call: &Call, command: &Command) -> Result<Answer, Evidence> {
        if self.command_status != "SUCCEEDED" {
            return Err(failure(call, command, &self.command_error, Cause::AgentStepFailed));
        }
        let mut answer = Answer::default();
        match &call.request {
            Request::ListSteps(phase) => {
                answer.catalogue = Some(catalogue(&self.command_result, &format!("{phase}_steps"))?);
                answer.disk_bytes = self.command_result["largest_disk_bytes"].as_u64();
            }
            // ironic-python-agent takes a machine with no disks for erased.
            Request::RunStep(Phase::Clean, step)
                if step.step == "erase_devices" && self.command_result["clean_result"] == json!({}) =>
            {
                return Err(Evidence::new(
                    Cause::RootDiskMissing,
                    "The agent erased no disk. If the machine has none, set the node's automated_clean to false.",
                ));
            }
            Request::CollectLogs(secrets) => {
                let log = self.packed_logs().and_then(logs::unpack);
                answer.log = log.map(|log| without(log, secrets.iter().map(|secret| secret.expose())));
            }
            _ => {}
        }
        Ok(answer)
    }
}

pub fn failure(call: &Call, command: &Command, error: &Value, otherwise: Cause) -> Evidence {
    let writes_image = matches!(call.request, Request::WriteImage(..));
    let cause = match error["type"].as_str().and_then(|name| name.parse().ok()).unwrap_or(ErrorKind::Other) {
        ErrorKind::Checksum => Cause::ChecksumMismatch,
        ErrorKind::InvalidImage => Cause::ImageInvalid,
        ErrorKind::ImageTooLarge => Cause::ImageExceedsDisk,
        ErrorKind::Download => Cause::ImageServerUnreachable,
        ErrorKind::ImageWrite | ErrorKind::Disk | ErrorKind::Erase => Cause::DiskFailed,
        ErrorKind::Protected => Cause::DiskProtected,
        ErrorKind::BurnIn => Cause::BurnInFailed,
        // The disk has just been written, so what is missing is the image's EFI partition.
        ErrorKind::DeviceNotFound if call.request == Request::InstallBootloader => Cause::ImageInvalid,
        ErrorKind::DeviceNotFound => Cause::RootDiskMissing,
        ErrorKind::BadParameters if writes_image => Cause::InstanceInfoInvalid,
        ErrorKind::BadParameters | ErrorKind::UnknownStep => Cause::StepInvalid,
        ErrorKind::UnknownCommand => Cause::Unsupported,
        ErrorKind::VersionMismatch | ErrorKind::Busy | ErrorKind::Other => otherwise,
    };
    let words = ["details", "message", "faultstring", "error"]
        .into_iter()
        .find_map(|key| error[key].as_str().filter(|text| !text.is_empty()));
    let sent = match &call.request {
        Request::WriteImage(image, _) => &image.urls[..],
        Request::FinishRescue(password, _) => std::slice::from_ref(password),
        _ => &[],
    };
    let secrets = sent.iter().chain([&call.token]).map(|secret| secret.expose());
    let words = without(words.unwrap_or("it gave no reason").trim_end_matches('.').to_owned(), secrets);
    Evidence::new(cause, format!("The agent failed at {}: {words}.", command.title))
}

fn without<'a>(text: String, secrets: impl Iterator<Item = &'a str>) -> String {
    secrets.filter(|secret| !secret.is_empty()).fold(text, |text, secret| text.replace(secret, MASK))
}

/// The agent groups its steps by hardware manager.
fn catalogue(result: &Value, key: &str) -> Result<Catalogue, Evidence> {
    let managers = result[key].as_object().into_iter().flat_map(|managers| managers.values());
    let steps = managers.filter_map(Value::as_array).flatten().map(advertised).collect::<Option<Vec<_>>>();
    let catalogue =
        steps.map(|steps| Catalogue { steps, versions: result["hardware_manager_version"].clone() });
    let fits = |catalogue: &Catalogue| {
        serde_json::to_vec(catalogue).is_ok_and(|bytes| bytes.len() <= MAX_CATALOGUE_BYTES)
    };
    // An empty list would pass a machine for clean that nothing had erased.
    catalogue.filter(|catalogue| result[key].is_object() && fits(catalogue)).ok_or_else(|| {
        Evidence::new(
            Cause::AgentStepFailed,
            format!("The agent's {key} are malformed, or larger than {MAX_CATALOGUE_BYTES} bytes."),
        )
    })
}

fn advertised(step: &Value) -> Option<Advertised> {
    let arguments = step["argsinfo"].as_object().into_iter().flatten();
    Some(Advertised {
        step: DriverStep {
            interface: step["interface"].as_str()?.to_owned(),
            step: step["step"].as_str()?.to_owned(),
            args: Guarded::default(),
            priority: step["priority"].as_u64()?.try_into().ok()?,
        },
        required_args: arguments
            .filter(|(_, about)| about["required"] == true)
            .map(|(name, _)| name.clone())
            .collect(),
        reboots: step["reboot_requested"] == true,
        abortable: step["abortable"] == true,
    })
}

#[cfg(test)]
mod tests {
    use ironlease_types::Sealed;
    use ironlease_types::agent::Address;

    use super::*;

    fn call(request: Request) -> Call {
        Call {
            disk_bytes: None,
            address: Address { url: "http://agent.example".into(), certificate: None, version: None },
            token: Sealed::new("token"),
            commands_settled: 0,
            node: ironlease_types::agent::CalledNode::default(),
            ports: Vec::new(),
            versions: Value::Null,
            request,
        }
    }

    #[test]
    fn an_agents_complaint_is_passed_on_without_the_rescue_password() {
        let call = call(Request::FinishRescue(Sealed::new("hunter2"), None));
        let (command, error) =
            (Command::of(&call, Default::default()).unwrap(), json!({"details": "bad: hunter2"}));
        let evidence = failure(&call, &command, &error, Cause::AgentStepFailed);
        assert!(evidence.detail.ends_with(&format!("bad: {MASK}.")), "{evidence}");
    }

    #[test]
    fn an_erase_that_names_no_disk_has_failed() {
        let step = DriverStep {
            interface: "deploy".into(),
            step: "erase_devices".into(),
            args: Guarded::default(),
            priority: 10,
        };
        let call = call(Request::RunStep(Phase::Clean, step));
        for (erased, cause) in [(json!({}), Some(Cause::RootDiskMissing)), (json!({"/dev/sda": null}), None)]
        {
            let listed = Listed {
                command_name: "execute_clean_step".into(),
                command_status: "SUCCEEDED".into(),
                command_result: json!({"clean_result": erased}),
                command_error: Value::Null,
            };
            let answer = listed.answer(&call, &Command::of(&call, Default::default()).unwrap());
            assert_eq!(answer.err().map(|evidence| evidence.cause), cause);
        }
    }
}

//! What a ramdisk deploy is asked to boot, read from `instance_info`.

use serde_json::{Map, Value};

use super::{Node, NodeSettings, Verb};
use crate::faults::Trial;
use crate::hardware::{BootMode, Driver};
use crate::image::Location;
use crate::image_check::{CheckedImage, ImageFormat, ImageSource};
use crate::image_url::ImageUrl;
use crate::secret::{Guarded, MASK, Sealed};
use crate::subject::Subject;
use crate::verdict::{Cause, Evidence};
use crate::{Fleet, Id, Refusal};

const BOOT_ISO: &str = "instance_info.boot_iso";
const CHECKSUM: &str = "instance_info.boot_iso_checksum";
const CONFIG_DRIVE: &str = "instance_info.configdrive";
const CAPABILITIES: &str = "instance_info.capabilities";

#[derive(Clone, Debug, PartialEq)]
pub struct BootRequest {
    pub image: ImageSource,
    pub(super) has_config_drive: bool,
    requested_mode: Option<BootMode>,
    /// From the node's own `capabilities` property.
    usual_mode: Option<BootMode>,
}

fn invalid(field: &str, problem: &str) -> Evidence {
    Evidence::new(Cause::InstanceInfoInvalid, format!("{field} {problem}.")).in_field(field)
}

impl BootRequest {
    pub fn parse(settings: &NodeSettings) -> Result<Self, Evidence> {
        let info = settings.instance_info.expose();
        let text = |field: &str| match info.get(field.trim_start_matches("instance_info.")) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.trim()).filter(|text| !text.is_empty())),
            Some(_) => Err(invalid(field, "is not a string")),
        };
        let url = text(BOOT_ISO)?
            .ok_or_else(|| invalid(BOOT_ISO, "is missing: a ramdisk deploy boots the ISO at that URL"))?;
        let location = Location::new(BOOT_ISO, url, text(CHECKSUM)?).map_err(Self::locate)?;
        let has_config_drive = match info.get("configdrive") {
            None | Some(Value::Null) => false,
            Some(drive) => Self::check_config_drive(drive).map(|()| true)?,
        };

        let wanted = capabilities(info.get("capabilities")).ok_or_else(|| {
            invalid(CAPABILITIES, "is neither a JSON object nor a list like boot_mode:uefi")
        })?;
        if wanted.get("secure_boot").is_some_and(|on| as_word(on) == "true") {
            return Err(invalid(CAPABILITIES, "asks for secure_boot, which this release cannot turn on"));
        }
        let requested_mode = [
            (CAPABILITIES, wanted.get("boot_mode")),
            ("instance_info.deploy_boot_mode", info.get("deploy_boot_mode")),
        ]
        .into_iter()
        .find_map(|(field, mode)| Some((field, mode.filter(|mode| !mode.is_null())?)))
        .map(|(field, mode)| {
            as_word(mode).parse().map_err(|_| invalid(field, "names a boot mode other than uefi or bios"))
        })
        .transpose()?;
        let offered = capabilities(settings.properties.to_map().get("capabilities")).unwrap_or_default();
        let usual_mode = offered.get("boot_mode").and_then(|mode| as_word(mode).parse().ok());
        Ok(Self { image: location.source(BOOT_ISO)?, has_config_drive, requested_mode, usual_mode })
    }

    /// Only Ironic's JSON form is taken, and not an image that the client has built.
    fn check_config_drive(drive: &Value) -> Result<(), Evidence> {
        let is_part = |(key, value): (&String, &Value)| match key.as_str() {
            "meta_data" | "network_data" | "vendor_data" => value.is_object() || value.is_null(),
            "user_data" => !value.is_number() && !value.is_boolean(),
            _ => false,
        };
        if drive.as_object().is_some_and(|parts| parts.iter().all(is_part)) {
            return Ok(());
        }
        Err(invalid(
            CONFIG_DRIVE,
            "is not a JSON object of meta_data, network_data, vendor_data and user_data",
        ))
    }

    pub(super) fn mode(&self) -> Option<BootMode> {
        self.requested_mode.or(self.usual_mode)
    }

    /// Accepts only an image that can be booted from a virtual CD, and names its trial.
    pub(super) fn accept(&self, image: &CheckedImage) -> Result<Id<Trial>, Evidence> {
        if image.format != ImageFormat::Iso {
            let detail =
                format!("{} is a {} image, and a ramdisk deploy boots an ISO.", self.image.url, image.format);
            return Err(Evidence::new(Cause::ImageInvalid, detail));
        }
        let mode = self.requested_mode.map(|mode| mode.to_string()).unwrap_or_default();
        // The BMC fetches the image itself, so success from one server says nothing of another.
        let server = self.image.url.expose().origin().ascii_serialization();
        Ok(Id::derived(&[image.digest.as_bytes(), mode.as_bytes(), server.as_bytes()]))
    }

    /// A driver cannot know who chose the boot mode that its machine lacks.
    pub(super) fn attribute(settings: &NodeSettings, mut evidence: Evidence) -> Evidence {
        if evidence.cause == Cause::BootModeUnsupported
            && Self::parse(settings).is_ok_and(|request| request.requested_mode.is_none())
        {
            evidence.cause = Cause::BootModeMisconfigured;
        }
        Self::locate(evidence)
    }

    /// Names the field to change where whoever found the fault could not.
    pub(crate) fn locate(evidence: Evidence) -> Evidence {
        match evidence.cause {
            Cause::ChecksumInvalid | Cause::ChecksumMismatch => evidence.in_field(CHECKSUM),
            Cause::UserDataUnsupported => evidence.in_field(CONFIG_DRIVE),
            Cause::BootModeUnsupported => evidence.in_field(CAPABILITIES),
            _ if evidence.field.is_none() => evidence.in_field(BOOT_ISO),
            _ => evidence,
        }
    }
}

fn as_word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned).trim().to_ascii_lowercase()
}

/// Ironic takes an object, an object as a string, or `key:value,key:value`.
fn capabilities(value: Option<&Value>) -> Option<Map<String, Value>> {
    match value {
        None | Some(Value::Null) => Some(Map::new()),
        Some(Value::Object(map)) => Some(map.clone()),
        Some(Value::String(text)) if text.trim_start().starts_with('{') => serde_json::from_str(text).ok(),
        Some(Value::String(text)) => text
            .split(',')
            .filter(|pair| !pair.trim().is_empty())
            .map(|pair| pair.split_once(':').map(|(key, value)| (key.trim().to_owned(), value.into())))
            .collect(),
        Some(_) => None,
    }
}

impl Node {
    /// Takes the config drive that came with a verb. A fake machine reads none, so any form will do.
    pub fn set_config_drive(&mut self, verb: Verb, drive: &Value) -> Result<(), Refusal> {
        if !matches!(verb, Verb::Deploy | Verb::Rebuild) {
            return Err(Refusal::invalid("A config drive goes only with deploy or rebuild."));
        }
        if self.settings.driver != Driver::FakeHardware {
            BootRequest::check_config_drive(drive).map_err(|evidence| Refusal::invalid(evidence.detail))?;
        }
        let mut info = self.settings.instance_info.expose();
        info.insert("configdrive".into(), if drive.is_object() { drive.clone() } else { MASK.into() });
        self.settings.instance_info = Guarded::new("instance_info with its config drive", info)?;
        Ok(())
    }

    /// Where its BMC reads its config drive: at the conductor that is deploying it. The secret is in
    /// the query, which no message shows.
    pub(super) fn config_drive_url(&self, fleet: &Fleet) -> Result<ImageUrl, Evidence> {
        let base = fleet.owner(Subject::Node(self.id)).map_or("", |owner| &owner.public_url);
        let token = self.config_drive_token.as_ref().map_or("", Sealed::expose);
        let url = format!("{base}/fleet/v1/nodes/{}/config_drive.img?token={token}", self.id).parse();
        url.map_err(|why| Evidence::new(Cause::InternalError, format!("This conductor's public_url {why}.")))
    }
}

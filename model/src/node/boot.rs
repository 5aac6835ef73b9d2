//! What a ramdisk deploy is asked to boot, read from `instance_info`.

use serde_json::{Map, Value};

use super::NodeSettings;
use crate::Id;
use crate::faults::Trial;
use crate::hardware::BootMode;
use crate::image::Location;
use crate::image_check::{CheckedImage, ImageFormat, ImageSource};
use crate::verdict::{Cause, Evidence};

const BOOT_ISO: &str = "instance_info.boot_iso";
const CHECKSUM: &str = "instance_info.boot_iso_checksum";
const CAPABILITIES: &str = "instance_info.capabilities";

#[derive(Clone, Debug, PartialEq)]
pub struct BootRequest {
    pub image: ImageSource,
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
        if info.get("configdrive").is_some_and(|drive| !drive.is_null()) {
            let detail = "A ramdisk deploy cannot deliver a config drive.";
            return Err(
                Evidence::new(Cause::UserDataUnsupported, detail).in_field("instance_info.configdrive")
            );
        }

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
        Ok(Self { image: location.source(BOOT_ISO)?, requested_mode, usual_mode })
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

    /// Names the field to change where whoever found the fault could not.
    pub(crate) fn locate(evidence: Evidence) -> Evidence {
        match evidence.cause {
            Cause::ChecksumInvalid | Cause::ChecksumMismatch => evidence.in_field(CHECKSUM),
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

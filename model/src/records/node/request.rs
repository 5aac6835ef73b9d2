//! What a deploy is asked to boot, read from `instance_info`.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use ironlease_types::hardware::BootMode;
use ironlease_types::{
    BootCheck, CONFIG_DRIVE, Cause, ConfigDrive, Evidence, ImageSource, ImageUrl, Policy, invalid_field,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::DeployMethod;
use crate::records::{Location, NodeSettings};

const BOOT_ISO: &str = "instance_info.boot_iso";
const ISO_CHECKSUM: &str = "instance_info.boot_iso_checksum";
const IMAGE_SOURCE: &str = "instance_info.image_source";
const IMAGE_CHECKSUM: &str = "instance_info.image_checksum";
const HASH_VALUE: &str = "instance_info.image_os_hash_value";
pub(crate) const KERNEL: &str = "instance_info.kernel";
pub(crate) const RAMDISK: &str = "instance_info.ramdisk";
const PARAMETERS: &str = "instance_info.kernel_append_params";
const RAMDISK_PARAMETERS: &str = "instance_info.ramdisk_kernel_arguments";
const CAPABILITIES: &str = "instance_info.capabilities";
pub(crate) const BOOT_CHECK: &str = "instance_info.boot_check";

const MAX_PARAMETER_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub enum BootFiles {
    Iso(ImageUrl),
    Kernel { kernel: ImageUrl, ramdisk: ImageUrl },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum BootSource {
    Iso(ImageSource),
    Kernel {
        kernel: ImageUrl,
        ramdisk: ImageUrl,
    },
    /// An agent writes it to the disk.
    Direct(ImageSource),
    /// The agent's own steps install the system.
    Custom,
}

/// A deploy's `instance_info`, checked.
#[derive(Clone, Debug, PartialEq)]
pub struct BootRequest {
    pub(crate) method: BootSource,
    /// For a ramdisk's kernel.
    pub(crate) parameters: String,
    pub(crate) check: Option<BootCheck>,
    pub(crate) requested_mode: Option<BootMode>,
    /// From the node's own `capabilities` property.
    usual_mode: Option<BootMode>,
}

struct Info<'a> {
    pub(crate) settings: &'a NodeSettings,
    values: Map<String, Value>,
}

fn key(field: &str) -> &str {
    field.trim_start_matches("instance_info.")
}

impl<'a> Info<'a> {
    pub(crate) fn of(settings: &'a NodeSettings) -> Self {
        Self { settings, values: settings.instance_info.expose() }
    }

    pub(crate) fn text(&self, field: &str) -> Result<Option<&str>, Evidence> {
        match self.values.get(key(field)) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.trim()).filter(|text| !text.is_empty())),
            Some(_) => Err(invalid_field(field, "is not a string")),
        }
    }

    /// The field with the checksum of the ISO or the disk image. The other's field counts if there is no other.
    fn checksum_field(&self, image: &str) -> &'static str {
        let (of_iso, of_disk): (&[_], &[_]) = (&[ISO_CHECKSUM], &[HASH_VALUE, IMAGE_CHECKSUM]);
        let (own, usual, other, others) = match image {
            BOOT_ISO => (of_iso, ISO_CHECKSUM, IMAGE_SOURCE, of_disk),
            _ => (of_disk, IMAGE_CHECKSUM, BOOT_ISO, of_iso),
        };
        let is_set = |field: &str| self.text(field) != Ok(None);
        let mut fields = own.iter().chain(others.iter().filter(|_| !is_set(other))).copied();
        fields.find(|field| is_set(field)).unwrap_or(usual)
    }

    pub(crate) fn checksum(&self, field: &str) -> Result<Option<String>, Evidence> {
        // A checksum's URL names no algorithm.
        Ok(match (self.text("instance_info.image_os_hash_algo")?, self.text(field)?) {
            (Some(algorithm), Some(value)) if field == HASH_VALUE && !value.contains("://") => {
                Some(format!("{algorithm}:{value}"))
            }
            (_, value) => value.map(str::to_owned),
        })
    }

    pub(crate) fn image(&self, field: &str, if_missing: &str) -> Result<ImageSource, Evidence> {
        let url =
            self.text(field)?.ok_or_else(|| invalid_field(field, &format!("is missing: {if_missing}")))?;
        let checksum_field = self.checksum_field(field);
        let checksum = if [KERNEL, RAMDISK].contains(&field) { None } else { self.checksum(checksum_field)? };
        let [url_chooser, checksum_chooser] =
            [field, checksum_field].map(|field| self.settings.chooser_of(key(field)));
        Location::new(field, url, checksum.as_deref())?
            .chosen_by(field, url_chooser, checksum_chooser)?
            .source(field)
    }

    pub(crate) fn ramdisk(&self) -> Result<BootSource, Evidence> {
        if self.text(BOOT_ISO)?.is_some() || self.text(KERNEL)?.is_none() {
            return self.image(BOOT_ISO, "a ramdisk deploy boots the ISO at that URL").map(BootSource::Iso);
        }
        let url = |field| self.image(field, "a kernel needs its ramdisk").map(|source| source.url);
        Ok(BootSource::Kernel { kernel: url(KERNEL)?, ramdisk: url(RAMDISK)? })
    }

    pub(crate) fn direct(&self) -> Result<BootSource, Evidence> {
        const TYPE: &str = "instance_info.image_type";
        if self.text(TYPE)?.map_or(self.text(KERNEL)?.is_some(), |kind| kind != "whole-disk") {
            return Err(invalid_field(TYPE, "is not whole-disk, and partition images are not supported"));
        }
        self.image(IMAGE_SOURCE, "a direct deploy writes the image at that URL").map(BootSource::Direct)
    }

    pub(crate) fn parameters(&self) -> Result<String, Evidence> {
        let field = if self.text(PARAMETERS)?.is_some() { PARAMETERS } else { RAMDISK_PARAMETERS };
        kernel_parameters(self.text(field)?.unwrap_or_default()).map_err(|why| invalid_field(field, &why))
    }

    pub(crate) fn capabilities(&self) -> Result<Map<String, Value>, Evidence> {
        capabilities(self.values.get("capabilities")).ok_or_else(|| {
            invalid_field(CAPABILITIES, "is neither a JSON object nor a list like boot_mode:uefi")
        })
    }

    pub(crate) fn mode(&self) -> Result<Option<BootMode>, Evidence> {
        let wanted = self.capabilities()?;
        [
            (CAPABILITIES, wanted.get("boot_mode")),
            ("instance_info.deploy_boot_mode", self.values.get("deploy_boot_mode")),
        ]
        .into_iter()
        .find_map(|(field, mode)| Some((field, mode.filter(|mode| !mode.is_null())?)))
        .map(|(field, mode)| {
            as_word(mode)
                .parse()
                .map_err(|_| invalid_field(field, "names a boot mode other than uefi or bios"))
        })
        .transpose()
    }
}

/// A node's settings, with the request in them parsed when it is first asked for. Any change forgets that.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ParsedSettings {
    settings: NodeSettings,
    #[serde(skip)]
    request: OnceLock<Result<Arc<BootRequest>, Box<Evidence>>>,
}

impl ParsedSettings {
    pub fn request(&self) -> Result<Arc<BootRequest>, Evidence> {
        let parse = || BootRequest::parse(&self.settings).map(Arc::new).map_err(Box::new);
        self.request.get_or_init(parse).clone().map_err(|evidence| *evidence)
    }
}

impl From<NodeSettings> for ParsedSettings {
    fn from(settings: NodeSettings) -> Self {
        Self { settings, request: OnceLock::new() }
    }
}

impl Deref for ParsedSettings {
    type Target = NodeSettings;

    fn deref(&self) -> &NodeSettings {
        &self.settings
    }
}

impl DerefMut for ParsedSettings {
    fn deref_mut(&mut self) -> &mut NodeSettings {
        self.request.take();
        &mut self.settings
    }
}

impl BootRequest {
    fn parse(settings: &NodeSettings) -> Result<Self, Evidence> {
        let info = Info::of(settings);
        let method = match settings.deploy_method() {
            DeployMethod::Direct => info.direct(),
            DeployMethod::CustomAgent => Ok(BootSource::Custom),
            DeployMethod::Ramdisk | DeployMethod::Fake => info.ramdisk(),
        };
        let method = method.map_err(|evidence| Self::locate(settings, evidence))?;
        ConfigDrive::requested(&info.values)?;
        let check =
            info.text(BOOT_CHECK)?.map(|check| check.parse().map_err(|why| invalid_field(BOOT_CHECK, why)));
        Ok(Self {
            method,
            parameters: info.parameters()?,
            check: check.transpose()?,
            requested_mode: info.mode()?,
            usual_mode: Self::usual_mode(settings),
        })
    }

    pub(crate) fn usual_mode(settings: &NodeSettings) -> Option<BootMode> {
        as_word(capabilities(settings.properties.to_map().get("capabilities"))?.get("boot_mode")?)
            .parse()
            .ok()
    }

    pub(crate) fn wants_secure_boot(settings: &NodeSettings) -> bool {
        let wanted = Info::of(settings).capabilities().unwrap_or_default();
        wanted.get("secure_boot").is_some_and(|on| as_word(on) == "true")
    }

    pub(crate) fn mode(&self) -> Option<BootMode> {
        self.requested_mode.or(self.usual_mode)
    }

    /// The conductor's own can neither be added to a packed config drive nor read its address, and its client has not asked for it.
    pub(crate) fn check(&self, policy: &Policy, settings: &NodeSettings) -> BootCheck {
        let is_packed = || settings.instance_info.expose().get("configdrive").is_some_and(Value::is_string);
        let usual =
            Some(policy.provisioning.boot_check).filter(|check| *check != BootCheck::None && !is_packed());
        self.check.or(usual).unwrap_or(BootCheck::None)
    }

    /// The ISO or the disk image.
    pub(crate) fn image(&self) -> Option<&ImageSource> {
        match &self.method {
            BootSource::Iso(image) | BootSource::Direct(image) => Some(image),
            BootSource::Kernel { .. } | BootSource::Custom => None,
        }
    }

    /// `None` if the machine boots from its disk.
    pub(crate) fn ramdisk_files(&self) -> Option<BootFiles> {
        match &self.method {
            BootSource::Iso(image) => Some(BootFiles::Iso(image.url.clone())),
            BootSource::Kernel { kernel, ramdisk } => {
                Some(BootFiles::Kernel { kernel: kernel.clone(), ramdisk: ramdisk.clone() })
            }
            BootSource::Direct(_) | BootSource::Custom => None,
        }
    }

    /// Names the field to change where whoever found the fault could not.
    pub(crate) fn locate(settings: &NodeSettings, evidence: Evidence) -> Evidence {
        let image = if settings.deploy_method() == DeployMethod::Direct { IMAGE_SOURCE } else { BOOT_ISO };
        let checksum = Info::of(settings).checksum_field(image);
        match evidence.cause {
            Cause::ChecksumInvalid | Cause::ChecksumMismatch => evidence.in_field(checksum),
            Cause::UserDataUnsupported => evidence.in_field(CONFIG_DRIVE),
            Cause::BootModeUnsupported => evidence.in_field(CAPABILITIES),
            Cause::StepInvalid => evidence.in_field("deploy_steps"),
            Cause::BootCheckFailed => evidence.in_field(BOOT_CHECK),
            Cause::NetworkUnusable => evidence.in_field("vifs"),
            _ if evidence.field.is_none() => evidence.in_field(image),
            _ => evidence,
        }
    }
}

pub(crate) fn as_word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned).trim().to_ascii_lowercase()
}

/// Ironic takes an object, an object as a string, or `key:value,key:value`.
pub(crate) fn capabilities(value: Option<&Value>) -> Option<Map<String, Value>> {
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

/// They go into boot scripts, so they must be one plain line.
pub fn kernel_parameters(text: &str) -> Result<String, String> {
    let line = text.replace("%default%", "").split_whitespace().collect::<Vec<_>>().join(" ");
    if line.len() > MAX_PARAMETER_BYTES || !line.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        return Err(format!("is not printable ASCII of at most {MAX_PARAMETER_BYTES} bytes"));
    }
    Ok(line)
}

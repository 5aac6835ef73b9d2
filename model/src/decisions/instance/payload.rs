//! What an instance puts on its node: an image, perhaps a saved disk, and what cloud-init is told.

use std::collections::BTreeMap;

use ironlease_types::names::quoted;
use ironlease_types::{
    Cause, Certainty, CheckedImage, Evidence, Fault, Hint, Id, ImageFormat, MASK, Refusal, Sealed, Unknown,
};
use serde_json::{Map, Value, json};

use crate::cache::Fleet;
use crate::decisions::node::{check_user_data, names_agent_image};
use crate::records::{
    DeployMethod, Image, Instance, KeyPair, Location, Node, Payload, Record, SavedDisk, Stack, UploadState,
};
use crate::transaction::Draft;

/// For user data, keys and metadata together, as JSON.
pub const MAX_GUEST_DATA_BYTES: usize = 48 * 1024;

#[derive(Default)]
pub struct PayloadRequest<'a> {
    /// A name or UUID in the catalogue, or a URL.
    pub image: &'a str,
    /// Replaces the catalogue's.
    pub checksum: Option<&'a str>,
    pub user_data: Option<&'a str>,
    pub key_name: Option<&'a str>,
    pub admin_pass: Option<&'a str>,
    pub metadata: BTreeMap<String, String>,
    /// The machine gets a config drive even if there is nothing else to tell it.
    pub needs_config_drive: bool,
    pub image_is_hidden: bool,
}

impl Payload {
    pub(crate) fn new(draft: &mut Draft, request: &PayloadRequest) -> Result<Self, Refusal> {
        let entry = draft.fleet.table::<Image>().find(request.image);
        let image = match entry {
            Some(entry) => entry.location_for(draft, request.checksum),
            None if request.image.contains(['/', ':']) => {
                Location::new("image", request.image, request.checksum)
                    .and_then(|location| location.requested_in(draft, "image"))
            }
            None => Err(unknown_image(format!("There is no image named {}.", quoted(request.image)))),
        };
        let disk = entry.map_or(Ok(None), |entry| saved_disk(draft, entry));
        let refuse = |evidence: Evidence| {
            Hint::new(&if request.image_is_hidden { concealed(evidence) } else { evidence }, None, draft.now)
        };
        if request.checksum.is_some() && disk.as_ref().is_ok_and(Option::is_some) {
            return Err(Refusal::invalid(
                "A snapshot's image is checked against its own SHA-256. Leave checksum out.",
            ));
        }
        Ok(Self {
            image: image.map_err(refuse)?,
            catalogue_entry: entry.map(Image::id),
            declared: entry.map(|entry| entry.declared.clone()).unwrap_or_default(),
            disk: disk.map_err(refuse)?,
            guest_data: guest_data(draft, request)?,
            image_is_hidden: request.image_is_hidden,
            unknown: Unknown::new(),
        })
    }

    /// What the catalogue says of the image stands in place of what its check found.
    pub(crate) fn as_declared(&self, checked: CheckedImage) -> CheckedImage {
        CheckedImage { needs: self.declared.needs.or(checked.needs), ..checked }
    }

    /// The name of its key pair, and whether it has user data.
    pub fn shown_guest_data(&self) -> (Option<String>, bool) {
        let data: Value = self.guest_data.as_ref().and_then(Sealed::open).unwrap_or_default();
        let keys = data["meta_data"]["public_keys"].as_object();
        (keys.and_then(|keys| keys.keys().next().cloned()), data["user_data"].is_string())
    }

    /// The name in the catalogue, or else the URL.
    pub fn shown_image(&self, fleet: &Fleet) -> String {
        match self.catalogue_entry.and_then(|id| fleet.get(id)) {
            _ if self.image_is_hidden => MASK.into(),
            Some(entry) => entry.name.clone(),
            None => self.image.shown_url(),
        }
    }

    /// For a machine that was given `image` through Ironic's API.
    pub(super) fn replace_image(&mut self, image: Location) {
        let is_same = self.image.source("image").ok().map(|own| own.url)
            == image.source("image").ok().map(|new| new.url);
        if self.disk.take().is_some() || !is_same {
            (self.catalogue_entry, self.declared) = Default::default();
        }
        self.image_is_hidden &= is_same;
        self.image = image;
    }

    pub(crate) fn conceal(&self, evidence: Evidence) -> Evidence {
        if self.image_is_hidden { concealed(evidence) } else { evidence }
    }

    /// Whether a key pair of this stack has another key by now than its machine was given.
    pub(crate) fn has_outdated_key(&self, fleet: &Fleet, stack: Id<Stack>) -> bool {
        let data: Value = self.guest_data.as_ref().and_then(Sealed::open).unwrap_or_default();
        data["meta_data"]["public_keys"].as_object().into_iter().flatten().any(|(name, key)| {
            let pair = fleet.table::<KeyPair>().find(name);
            pair.is_some_and(|pair| pair.stack == Some(stack) && *key != pair.public_key)
        })
    }
}

/// Image servers, BMCs and agents quote a URL in whole or in part, and in spellings of their own. So
/// whatever may be about the image says no more than its code does.
pub fn concealed(mut evidence: Evidence) -> Evidence {
    let verdict = evidence.cause.verdict();
    let is_about_a_machine =
        matches!(evidence.cause, Cause::NoFreeNode | Cause::NoMatchingNode | Cause::Aborted)
            || (verdict.fault, verdict.certainty) == (Fault::Host, Certainty::Confirmed);
    if !is_about_a_machine || evidence.detail.contains("://") {
        evidence.detail = verdict.meaning.into();
    }
    evidence.logs = None;
    evidence
}

fn unknown_image(detail: String) -> Evidence {
    Evidence::new(Cause::ImageUnknown, detail).in_field("image")
}

/// The commit depends on the upload, so that no instance can take an image that has just been released.
fn saved_disk(draft: &mut Draft, entry: &Image) -> Result<Option<SavedDisk>, Evidence> {
    let Some(disk) = &entry.disk else { return Ok(None) };
    match (draft.get(disk.upload).map(|upload| upload.state), &disk.content) {
        (Some(UploadState::Stored), Some(content)) => Ok(Some(SavedDisk {
            image: entry.id,
            upload: disk.upload,
            sha256: content.sha256.clone(),
            compressed: content.compressed,
        })),
        _ => Err(unknown_image(format!(
            "The image {} is still being saved, or its snapshot has been deleted.",
            entry.name
        ))),
    }
}

fn guest_data(draft: &Draft, request: &PayloadRequest) -> Result<Option<Sealed>, Refusal> {
    let mut meta_data = Map::new();
    if let Some(name) = request.key_name {
        let pair =
            draft.fleet.require::<KeyPair>(name).map_err(|missing| Refusal::invalid(missing.message))?;
        meta_data.insert("public_keys".into(), json!({&pair.name: pair.public_key}));
    }
    meta_data.extend(request.admin_pass.map(|password| ("admin_pass".into(), password.into())));
    meta_data.extend((!request.metadata.is_empty()).then(|| ("meta".into(), json!(request.metadata))));
    let user_data = request.user_data.filter(|data| !data.is_empty());
    check_user_data("user_data", user_data).map_err(|evidence| Hint::new(&evidence, None, draft.now))?;
    if meta_data.is_empty() && user_data.is_none() && !request.needs_config_drive {
        return Ok(None);
    }
    let text = json!({"meta_data": Value::Object(meta_data), "user_data": user_data}).to_string();
    if text.len() > MAX_GUEST_DATA_BYTES {
        return Err(Refusal::invalid(format!(
            "user_data, key and metadata are larger than {MAX_GUEST_DATA_BYTES} bytes together. Shorten them."
        )));
    }
    Ok(Some(Sealed::new(&text)))
}

/// The `instance_info` that deploys an instance on `node`.
pub(super) fn instance_info(draft: &Draft, instance: &Instance, node: &Node) -> Map<String, Value> {
    let is_iso = instance.checked.as_ref().is_some_and(|image| image.format == ImageFormat::Iso);
    let is_ramdisk = match node.settings.chosen_deploy_method() {
        _ if !node.settings.driver.has_machine => false,
        Some(chosen) => chosen == DeployMethod::Ramdisk,
        None => is_iso || !(names_agent_image(draft, node) || draft.policy.provisioning.has_agents_by_arch()),
    };
    let (url_key, checksum_key) =
        if is_ramdisk { ("boot_iso", "boot_iso_checksum") } else { ("image_source", "image_checksum") };
    let image = &instance.payload.image;
    [
        (url_key, Some(image.url.expose().into())),
        (checksum_key, image.checksum.as_ref().map(|checksum| checksum.expose().into())),
        ("configdrive", instance.config_drive(draft.fleet, node)),
        ("boot_check", instance.chosen_boot_check().map(Value::from)),
    ]
    .into_iter()
    .filter_map(|(key, value)| Some((key.to_owned(), value?)))
    .collect()
}

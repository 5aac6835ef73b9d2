//! What an instance puts on its node: an image, perhaps a saved disk, and what cloud-init is told.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::faults::Hint;
use crate::image::{Image, Location, SavedDisk};
use crate::keypair::KeyPair;
use crate::names::quoted;
use crate::secret::Sealed;
use crate::upload::UploadState;
use crate::verdict::{Cause, Evidence};
use crate::{Draft, Id, Record, Refusal, Unknown};

/// For user data, keys and metadata together, as JSON.
pub const MAX_GUEST_DATA_BYTES: usize = 48 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payload {
    /// Copied from the catalogue, so that deleting the entry harms no instance.
    pub image: Location,
    pub catalogue_entry: Option<Id<Image>>,
    /// Written to the disk before the machine starts. This keeps a snapshot's image alive.
    pub disk: Option<SavedDisk>,
    /// `user_data`, and a `meta_data` object, as JSON. `None` if the request had neither.
    pub(super) guest_data: Option<Sealed>,
    #[serde(flatten)]
    unknown: Unknown,
}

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
}

impl Payload {
    pub(crate) fn new(draft: &mut Draft, request: &PayloadRequest) -> Result<Self, Refusal> {
        let entry = draft.fleet.table::<Image>().find(request.image);
        let image = match entry {
            Some(Image { location, .. }) => {
                let checksum = request.checksum.or(location.checksum.as_ref().map(Sealed::expose));
                Location::new("image", location.url.expose(), checksum)
            }
            None if request.image.contains(['/', ':']) => {
                Location::new("image", request.image, request.checksum)
            }
            None => Err(unknown_image(format!("There is no image named {}.", quoted(request.image)))),
        };
        let disk = entry.map_or(Ok(None), |entry| saved_disk(draft, entry));
        let refuse = |evidence: Evidence| Hint::new(&evidence, None, draft.now);
        Ok(Self {
            image: image.map_err(refuse)?,
            catalogue_entry: entry.map(Image::id),
            disk: disk.map_err(refuse)?,
            guest_data: guest_data(draft, request)?,
            unknown: Unknown::new(),
        })
    }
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
    if meta_data.is_empty() && user_data.is_none() {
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

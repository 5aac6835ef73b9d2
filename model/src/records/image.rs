//! An image in the catalogue.

use ironlease_types::names::check_length;
use ironlease_types::secret::mask_url;
use ironlease_types::{
    Cause, CheckedImage, Chooser, Evidence, Id, ImageNeeds, ImageSource, ImageUrl, MAX_URL_BYTES, Sealed,
    Timestamp, Unknown, is_default,
};
use serde::{Deserialize, Serialize};

use super::{Record, Snapshot, Summary, Upload};

/// Where an image is, as it is stored. Either URL can carry a secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub url: Sealed,
    pub checksum: Option<Sealed>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) url_chooser: Chooser,
    /// A checksum that is no URL leads nowhere, and counts as an admin's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) checksum_chooser: Chooser,
}

impl Location {
    /// `field` names the URL in the evidence.
    pub fn new(field: &str, url: &str, checksum: Option<&str>) -> Result<Self, Evidence> {
        check_length("The checksum", checksum, MAX_URL_BYTES)
            .map_err(|refusal| Evidence::new(Cause::ChecksumInvalid, refusal.message).in_field("checksum"))?;
        let location =
            Self { url: Sealed::new(url.trim()), checksum: checksum.map(Sealed::new), ..Self::default() };
        location.source(field)?;
        Ok(location)
    }

    /// Records who chose each URL, and refuses one that its chooser may not name.
    pub(crate) fn chosen_by(
        mut self,
        field: &str,
        url: Chooser,
        checksum: Chooser,
    ) -> Result<Self, Evidence> {
        self.url_chooser = url;
        if let Some(file) = self.checksum.as_ref().and_then(|file| file.expose().parse::<ImageUrl>().ok()) {
            file.chosen_by(checksum).map_err(|why| {
                Evidence::new(Cause::ChecksumInvalid, format!("The checksum's URL {why}."))
                    .in_field("checksum")
            })?;
            self.checksum_chooser = checksum;
        }
        self.source(field)?;
        Ok(self)
    }

    pub fn source(&self, field: &str) -> Result<ImageSource, Evidence> {
        let url = ImageUrl::of_image(self.url.expose()).and_then(|url| url.chosen_by(self.url_chooser));
        let url = url.map_err(|why| {
            Evidence::new(Cause::ImageUrlRefused, format!("{field} {why}.")).in_field(field)
        })?;
        let checksum = self.checksum.as_ref().map(|checksum| checksum.expose().to_owned());
        Ok(ImageSource { url, checksum, checksum_chooser: self.checksum_chooser })
    }

    pub fn shown_url(&self) -> String {
        mask_url(self.url.expose())
    }

    pub fn shown_checksum(&self) -> Option<String> {
        self.checksum.as_ref().map(|checksum| mask_url(checksum.expose()))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Image {
    pub id: Id<Image>,
    pub name: String,
    pub location: Location,
    #[serde(default, skip_serializing_if = "is_default")]
    pub declared: Declared,
    /// What the last check before a deploy found.
    pub checked: Option<CheckedImage>,
    /// Set for a snapshot's image, which is this disk under the image that its server booted.
    pub disk: Option<SnapshotDisk>,
    pub created_at: Timestamp,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Image {
    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn summary(&self) -> Option<Summary<'_>> {
        Some(Summary::Image { uuid: self.id.uuid(), name: &self.name })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotDisk {
    pub snapshot: Id<Snapshot>,
    pub upload: Id<Upload>,
    /// `None` while it is being saved.
    pub content: Option<DiskContent>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskContent {
    pub size_bytes: u64,
    pub sha256: String,
    /// With zstd, by an agent. Such a disk boots by itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compressed: bool,
}

/// All that it takes to write a snapshot's image back to a disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedDisk {
    pub image: Id<Image>,
    pub upload: Id<Upload>,
    pub sha256: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub compressed: bool,
}

/// What an entry of the catalogue says of its image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Declared {
    pub needs: ImageNeeds,
    pub boot_check: Option<String>,
}

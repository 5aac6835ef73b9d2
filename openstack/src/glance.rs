//! Images by their UUID.

use std::sync::Arc;

use async_trait::async_trait;
use http::{HeaderMap, Method, Response, StatusCode};
use ironlease_drivers::transport::{ResponseBody, TransportError};
use ironlease_drivers::{ImageEntry, ImageService};
use ironlease_types::ImageFormat::{Bzip2, Gzip, Iso, Qcow2, Raw, Xz, Zstd};
use ironlease_types::names::quoted;
use ironlease_types::{Cause, Chooser, Digest, Evidence, ImageFormat};
use serde_json::Value;
use uuid::Uuid;

use crate::cloud::read;
use crate::{Cloud, CloudError, Service};

pub struct Glance(pub Arc<Cloud>);

/// Whatever is wrong with the conductor's own login, or with Glance, is not the fault of whoever named the image.
fn failure(image: Uuid, error: &CloudError) -> Evidence {
    let cause = match error {
        CloudError::Answered { service: Service::Image, status: StatusCode::NOT_FOUND, .. } => {
            return not_found(image);
        }
        CloudError::Unreachable(_, TransportError::Exhausted(_)) => Cause::ConductorFailed,
        CloudError::Unreachable(..) => Cause::ImageServerUnreachable,
        _ => Cause::ImageServerError,
    };
    Evidence::new(cause, error.to_string())
}

fn not_found(image: Uuid) -> Evidence {
    Evidence::new(
        Cause::ImageNotFound,
        format!(
            "Glance has no image {image} that may be used here. A member can name only public and community images."
        ),
    )
}

/// A member's own right to an image is not known here, so they get those that every project may have.
fn require_usable(image: Uuid, record: &Value, chooser: Chooser) -> Result<(), Evidence> {
    if chooser == Chooser::Member && !matches!(record["visibility"].as_str(), Some("public" | "community")) {
        return Err(not_found(image));
    }
    match record["status"].as_str().unwrap_or_default() {
        "active" => Ok(()),
        status => {
            let cause = if status == "deactivated" { Cause::ImageForbidden } else { Cause::ImageInvalid };
            Err(Evidence::new(cause, format!("The image is {}, and not active: {image}.", quoted(status))))
        }
    }
}

fn entry(image: Uuid, record: &Value) -> Result<ImageEntry, Evidence> {
    let text = |key: &str| record[key].as_str().filter(|text| !text.is_empty());
    let invalid = |what: &str| Evidence::new(Cause::ImageInvalid, format!("{what}: {image}."));
    if text("img_type").map_or(text("kernel_id").or(text("ramdisk_id")).is_some(), |kind| kind == "partition")
    {
        return Err(invalid("Use a whole-disk image. This is a partition image"));
    }
    let stated = text("disk_format").unwrap_or_default();
    let formats: &[ImageFormat] = match stated {
        "qcow2" => &[Qcow2, Gzip, Xz, Zstd, Bzip2],
        // A hybrid ISO is a disk too.
        "raw" | "gpt" => &[Raw, Iso, Gzip, Xz, Zstd, Bzip2],
        "iso" => &[Iso],
        _ => return Err(invalid(&format!("Use a raw, qcow2 or iso image. This is {}", quoted(stated)))),
    };
    let strong =
        text("os_hash_algo").zip(text("os_hash_value")).map(|(name, value)| format!("{name}:{value}"));
    let digest = strong.as_deref().into_iter().chain(text("checksum")).find_map(Digest::parse);
    Ok(ImageEntry {
        digest: digest.ok_or_else(|| invalid("Upload the image's data again. Glance has no hash of it"))?,
        formats: (formats, stated.into()),
        architecture: text("hw_architecture").or(text("architecture")).and_then(|name| name.parse().ok()),
    })
}

impl Glance {
    async fn record(&self, image: Uuid, chooser: Chooser) -> Result<Value, Evidence> {
        let record = self.0.call(Service::Image, (Method::GET, &format!("/images/{image}")), None).await;
        let record = record.map_err(|error| failure(image, &error))?;
        require_usable(image, &record, chooser).map(|()| record)
    }
}

#[async_trait]
impl ImageService for Glance {
    async fn describe(&self, image: Uuid, chooser: Chooser) -> Result<ImageEntry, Evidence> {
        entry(image, &self.record(image, chooser).await?)
    }

    async fn download(
        &self,
        image: Uuid,
        chooser: Chooser,
        headers: HeaderMap,
    ) -> Result<Response<ResponseBody>, Evidence> {
        // An admin's token is also given the data of an image that has been deactivated.
        self.record(image, chooser).await?;
        let (path, failed) = (format!("/images/{image}/file"), |error| failure(image, &error));
        let get = |headers| self.0.send(Service::Image, (Method::GET, &path), headers, None);
        let mut response = get(headers).await.map_err(failed)?;
        // Glance refuses a range that passes the image's end, and some of its stores any range.
        if matches!(response.status(), StatusCode::RANGE_NOT_SATISFIABLE | StatusCode::BAD_REQUEST) {
            response = get(HeaderMap::new()).await.map_err(failed)?;
        }
        if response.status().is_success() || response.status().is_redirection() {
            return Ok(response);
        }
        Err(read(Service::Image, response).await.map_or_else(failed, |_| not_found(image)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_unusable_image_is_the_clients_fault_and_says_what_to_change() {
        let sound = json!({"status": "active", "visibility": "private", "disk_format": "qcow2",
            "checksum": "0".repeat(32), "os_hash_algo": "sha512", "os_hash_value": "a".repeat(128), "architecture": "arm64"});
        let judge = |record: &Value, chooser| {
            require_usable(Uuid::nil(), record, chooser).and_then(|()| entry(Uuid::nil(), record))
        };
        let found = judge(&sound, Chooser::Admin).ok().unwrap();
        assert!(found.digest.to_string().starts_with("sha512:"));
        assert_eq!(found.architecture, Some(ironlease_types::Architecture::Aarch64));

        for (change, chooser, cause, start) in [
            (json!({}), Chooser::Member, Cause::ImageNotFound, "Glance has no image"),
            (json!({"status": "queued"}), Chooser::Admin, Cause::ImageInvalid, "The image is queued"),
            (
                json!({"status": "deactivated"}),
                Chooser::Admin,
                Cause::ImageForbidden,
                "The image is deactivated",
            ),
            (json!({"kernel_id": "k"}), Chooser::Admin, Cause::ImageInvalid, "Use a whole-disk image"),
            (json!({"disk_format": "vmdk"}), Chooser::Admin, Cause::ImageInvalid, "Use a raw, qcow2 or iso"),
            (json!({"checksum": null, "os_hash_value": null}), Chooser::Admin, Cause::ImageInvalid, "Upload"),
        ] {
            let mut record = sound.clone();
            json_patch::merge(&mut record, &change);
            let refusal = judge(&record, chooser).err().unwrap();
            assert!(refusal.cause == cause && refusal.detail.starts_with(start), "{change}: {refusal:?}");
        }
    }
}

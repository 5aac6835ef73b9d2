//! Judges a deploy's request against its image, and against what failed.

use ironlease_types::hardware::BootMode;
use ironlease_types::{Cause, CheckedImage, Evidence, Id, ImageFormat, ImageSource};

use super::Effect;
use crate::cache::Hardware;
use crate::records::{BootRequest, BootSource, KERNEL, Node, ParsedSettings, RAMDISK, Trial, Work};

impl BootRequest {
    /// The check of whatever the machine is to be given.
    pub(super) fn check_of_files(&self) -> Option<Effect> {
        match &self.method {
            BootSource::Kernel { kernel, ramdisk } => {
                Some(Effect::CheckBootFiles([(KERNEL, kernel.clone()), (RAMDISK, ramdisk.clone())]))
            }
            BootSource::Iso(image) | BootSource::Direct(image) => Some(Effect::CheckImage(image.clone())),
            BootSource::Custom => None,
        }
    }

    /// Accepts only an image that suits the way of deploying, and names its trial. A rehearsal may come
    /// before the check.
    pub(super) fn accept(&self, work: &Work, node: &Node) -> Result<Id<Trial>, Evidence> {
        let digest = work.image.as_ref().map(|image| image.digest.clone()).unwrap_or_default();
        let format = work.image.as_ref().map(|image| image.format);
        let unsuited = |source: &ImageSource, why| {
            let format = format.map(|format| format.to_string()).unwrap_or_default();
            Err(Evidence::new(Cause::ImageInvalid, format!("{} is a {format} image, and {why}.", source.url)))
        };
        // A restore writes the saved disk, and not the image that it once came from.
        if let (Some(image), None) = (&work.image, &work.disk) {
            self.require_suited(image, node)?;
        }
        let source = match &self.method {
            BootSource::Iso(source) if format.is_some_and(|format| format != ImageFormat::Iso) => {
                return unsuited(source, "a ramdisk deploy boots an ISO");
            }
            BootSource::Direct(source) if format == Some(ImageFormat::Iso) => {
                return unsuited(source, "a direct deploy writes a disk image");
            }
            // The BMC may fetch the image itself, so success from one server says nothing of another.
            BootSource::Iso(source) => source.url.expose().origin().ascii_serialization(),
            BootSource::Kernel { .. } => {
                self.ramdisk_files().map(|files| format!("{files:?} {}", self.parameters)).unwrap_or_default()
            }
            BootSource::Direct(_) | BootSource::Custom => {
                work.requested.iter().map(|step| step.shown().to_string()).collect()
            }
        };
        let mode = self.requested_mode.map(|mode| mode.to_string()).unwrap_or_default();
        Ok(Id::derived(&[digest.as_bytes(), mode.as_bytes(), source.as_bytes()]))
    }

    fn require_suited(&self, image: &CheckedImage, node: &Node) -> Result<(), Evidence> {
        let name = self.image().map_or("The kernel".to_owned(), |source| source.url.to_string());
        let differs = |detail: String| Err(Evidence::new(Cause::ImageInvalid, detail));
        if let Some((needed, own)) =
            image.needs.architecture.zip(Hardware::of(node).architecture).filter(|(a, b)| a != b)
        {
            return differs(format!(
                "{name} is for {needed}, and the machine is {own}. Use an image for {own}."
            ));
        }
        let Some((needed, mode)) =
            image.needs.only_boots_by.zip(self.mode().or(node.boot_mode)).filter(|(a, b)| a != b)
        else {
            return Ok(());
        };
        let lacks = match mode {
            _ if image.format == ImageFormat::Iso => "boot image for this mode",
            BootMode::Uefi => "EFI system partition with a loader",
            BootMode::Bios => "boot code",
        };
        differs(format!(
            "{name} has no {lacks}, and the machine boots by {mode}. Use an image for {mode}, or ask for the boot_mode {needed}."
        ))
    }

    /// Neither a driver nor an agent can know whether the request or the node chose what failed.
    pub(super) fn attribute(settings: &ParsedSettings, mut evidence: Evidence) -> Evidence {
        match evidence.cause {
            Cause::BootModeUnsupported
                if settings.request().is_ok_and(|request| request.requested_mode.is_none()) =>
            {
                evidence.cause = Cause::BootModeMisconfigured;
            }
            Cause::RootDiskMissing if settings.instance_info.expose().contains_key("root_device") => {
                evidence.cause = Cause::InstanceInfoInvalid;
                evidence.field = Some("instance_info.root_device".into());
            }
            _ => {}
        }
        Self::locate(settings, evidence)
    }
}

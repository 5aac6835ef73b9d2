//! What the conductors serve to a machine: the files that it boots, and the image that its agent writes.

use super::Node;
use crate::Fleet;
use crate::image_check::CheckedImage;
use crate::image_url::ImageUrl;
use crate::secret::Sealed;

#[derive(Clone, Debug, PartialEq)]
pub enum BootFiles {
    Iso(ImageUrl),
    Kernel { kernel: ImageUrl, ramdisk: ImageUrl },
}

#[derive(Clone, Debug, PartialEq)]
pub struct BootOffer {
    pub files: BootFiles,
    /// For the kernel: printable ASCII on one line, and no secret.
    pub parameters: String,
    /// For `ipa-agent-token`, on a medium that only this machine reads.
    pub agent_token: Option<Sealed>,
    /// Opens these files, and nothing else.
    pub secret: Sealed,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ImageOrigin {
    Server {
        url: ImageUrl,
        checked: CheckedImage,
    },
    /// A snapshot's, in the image store.
    Object {
        name: String,
        sha256: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct ImageOffer {
    pub origin: ImageOrigin,
    /// Only the agent is told it.
    pub secret: Sealed,
}

impl Node {
    pub fn boot_offer(&self, _fleet: &Fleet) -> Option<BootOffer> {
        None
    }

    pub fn image_offer(&self, _fleet: &Fleet) -> Option<ImageOffer> {
        None
    }
}

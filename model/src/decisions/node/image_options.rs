//! Ironic's options for how an image gets to a machine: those that are followed, and those that are refused.

use ironlease_types::{Cause, Evidence};
use serde_json::Value;

use crate::records::{BootSource, Node, NodeSettings, ParsedSettings, as_word};

const DISK_SOURCE: &str = "image_download_source";
const ISO_SOURCE: &str = "ramdisk_image_download_source";

const NO_PROXY: &str =
    "is set, and a proxy is not a node's to choose. Remove it, and set the conductors' images.proxy";
const NO_SOURCE: &str = "is neither http nor local. Choose one of those, or remove it";
const NO_PARTITIONS: &str = "is set, and a deploy replaces the whole disk and makes no partition. Remove it";

/// Each key, the values of it that ask for nothing that is not done, and what is wrong with any other.
const LIMITED_KEYS: [(&str, &[&str], &str); 11] = [
    ("image_http_proxy", &[], NO_PROXY),
    ("image_https_proxy", &[], NO_PROXY),
    ("image_no_proxy", &[], NO_PROXY),
    (DISK_SOURCE, &["http", "local"], NO_SOURCE),
    (ISO_SOURCE, &["http", "local"], NO_SOURCE),
    (
        "external_http_url",
        &[],
        "is set, and BMCs are sent to public_url. Remove it, and set that on the conductors",
    ),
    (
        "vmedia_transport_protocol",
        &["http", "https"],
        "is neither HTTP nor HTTPS, and nothing else is served. Remove it",
    ),
    ("preserve_ephemeral", &["false"], NO_PARTITIONS),
    ("ephemeral_gb", &["0"], NO_PARTITIONS),
    ("ephemeral_mb", &["0"], NO_PARTITIONS),
    ("swap_mb", &["0"], NO_PARTITIONS),
];

impl NodeSettings {
    /// The values of a key in lower case, `instance_info`'s before `driver_info`'s, each with its field.
    fn options(&self, key: &str) -> impl Iterator<Item = (&'static str, String)> {
        let infos = [("instance_info", &self.instance_info), ("driver_info", &self.driver_info)];
        infos.into_iter().filter_map(move |(field, info)| {
            let value = info.shown().to_map().remove(key).filter(|value| *value != Value::Null)?;
            Some((field, as_word(&value))).filter(|(_, word)| !word.is_empty())
        })
    }

    fn option_is(&self, key: &str, wanted: &str) -> bool {
        self.options(key).next().is_some_and(|(_, word)| word == wanted)
    }

    /// Refuses a key that a deploy would otherwise pass over in silence. A fake machine fetches nothing.
    pub fn check_deploy_options(&self) -> Result<(), Evidence> {
        for (key, harmless, problem) in LIMITED_KEYS.into_iter().filter(|_| self.driver.has_machine) {
            if let Some((field, _)) = self.options(key).find(|(_, word)| !harmless.contains(&word.as_str())) {
                let cause = if field == "driver_info" {
                    Cause::DriverInfoInvalid
                } else {
                    Cause::InstanceInfoInvalid
                };
                return Err(Evidence::new(cause, format!("{field}.{key} {problem}."))
                    .in_field(format!("{field}.{key}")));
            }
        }
        self.check_boot_options()
    }
}

impl ParsedSettings {
    /// Whether its image is one of the image service's, which only a conductor can log in to.
    pub(super) fn has_image_of_service(&self) -> bool {
        self.request()
            .is_ok_and(|request| request.image().is_some_and(|image| image.url.id_in_service().is_some()))
    }

    /// Whether an agent fetches a disk image from its own server, and not from the conductors' cache.
    pub(super) fn agent_fetches_image(&self) -> bool {
        self.option_is(DISK_SOURCE, "http") && !self.has_image_of_service()
    }
}

impl Node {
    /// Whether its tenant's ISO has a checksum and comes from the conductors. Neither a BMC nor firmware
    /// verifies one, and the ISO's own server could change it at any time.
    pub(crate) fn boots_verified_iso(&self) -> bool {
        let Ok(request) = self.settings.request() else { return false };
        let BootSource::Iso(iso) = &request.method else { return false };
        let is_left_to_bmc = self.boots_from_media() && self.settings.option_is(ISO_SOURCE, "http");
        iso.url.id_in_service().is_some() || (iso.checksum.is_some() && !is_left_to_bmc)
    }

    /// Whether its BMC is given the URL of the tenant's ISO itself.
    pub(super) fn bmc_fetches_iso(&self) -> bool {
        !self.boots_verified_iso() && !self.settings.option_is(ISO_SOURCE, "local")
    }
}

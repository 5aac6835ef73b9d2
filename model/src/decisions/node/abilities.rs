//! Refuses what a node's driver cannot do, before any work is begun.

use std::fmt::Display;

use ironlease_types::hardware::{Feature, Interface, Management};
use ironlease_types::{Policy, Refusal};

use crate::records::Node;

impl Node {
    /// In the words that Ironic's clients look for.
    pub(super) fn unsupported(&self, what: impl Display) -> Refusal {
        let driver = self.settings.driver;
        Refusal::invalid(format!("Driver {driver} does not support {what} (disabled or not implemented)."))
    }

    /// `what` is Ironic's name for the request.
    pub fn require_feature(&self, feature: Feature, what: &str) -> Result<(), Refusal> {
        if self.settings.driver.has(feature) {
            self.require_addressable()
        } else {
            Err(self.unsupported(what))
        }
    }

    pub(super) fn require_able_to(&self, change: &Management) -> Result<(), Refusal> {
        match change {
            Management::Restart => self.require_addressable(),
            Management::InjectNmi => self.require_feature(Feature::Nmi, "inject_nmi"),
            Management::SecureBoot(_) | Management::ResetSecureBootKeys { .. } => {
                self.require_feature(Feature::SecureBoot, "set_secure_boot_state")
            }
            Management::SetIndicator { .. } => {
                self.require_feature(Feature::SetIndicators, "set_indicator_state")
            }
            Management::AttachMedia { .. } => {
                self.require_feature(Feature::VirtualMedia, "attach_virtual_media")
            }
            Management::DetachMedia(_) => self.require_feature(Feature::VirtualMedia, "detach_virtual_media"),
        }
    }

    pub fn require_interface(&self, interface: Interface) -> Result<(), Refusal> {
        if !self.settings.lacks(interface) {
            return Ok(());
        }
        let offered = interface.offered(self.settings.driver).join(", ");
        let refusal = self.unsupported(interface).message;
        Err(Refusal::invalid(format!("{refusal} Its {interface}_interface can be: {offered}.")))
    }

    /// A node whose BMC cannot even be addressed is refused at once, as in Ironic.
    pub fn require_addressable(&self) -> Result<(), Refusal> {
        self.settings
            .check_driver_info()
            .map_err(|evidence| Refusal::invalid(format!("Node {}: {evidence}", self.label())))
    }

    /// Why this part of its driver could not work with its settings.
    pub fn validate(&self, interface: Interface, policy: &Policy) -> Result<(), String> {
        let settings = &self.settings;
        if interface == Interface::Deploy {
            settings.instance_traits().map_err(|refusal| refusal.message)?;
        }
        let checked = match interface {
            _ if settings.lacks(interface) => return Err(self.unsupported(interface).message),
            _ if !settings.driver.has_machine => Ok(()),
            Interface::Boot | Interface::Deploy
                if settings.has_image_of_service() && !policy.provisioning.has_image_service =>
            {
                return Err(
                    "The image is named by a UUID, and no image service is set up. Give its URL.".into()
                );
            }
            Interface::Boot | Interface::Deploy => {
                settings.request().and_then(|_| settings.check_deploy_options())
            }
            _ if matches!(settings.implementation(interface), "agent" | "noop") => Ok(()),
            _ => settings.check_driver_info(),
        };
        checked.map_err(|evidence| evidence.detail)
    }
}

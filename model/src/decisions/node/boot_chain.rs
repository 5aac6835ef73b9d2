//! Whether a machine can start what it is to be given. Firmware that cannot says so only on its console, and
//! the machine would then be blamed for its silence.

use ironlease_types::hardware::{Bmc, CHECK_SIGNATURES};
use ironlease_types::{Architecture, Cause, Evidence, ImageNeeds, ImageUrl, Policy};

use super::netboot::agent_image;
use crate::cache::Hardware;
use crate::records::{BootFiles, BootRequest, BootSource, Goal, KERNEL, Node, Work};

/// What is left to find out before a boot. Polls do not read Secure Boot, so the node's record may be behind.
#[derive(Clone, Debug, PartialEq)]
pub struct BootChain {
    pub secure_boot: SecureBoot,
    /// Why the boot would fail under Secure Boot.
    pub unsigned: Option<Evidence>,
    /// The conductor is to make an ISO for this, with the boot loader that it has.
    pub iso_for: Option<Architecture>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SecureBoot {
    /// Or it is not to be minded.
    Off,
    On,
    AsShownBy(Bmc),
}

impl BootChain {
    /// A boot's failure, where `what` is unsigned and `remedy` would mend that.
    pub fn refusal(cause: Cause, what: &str, remedy: &str) -> Evidence {
        let detail = format!(
            "{what} is not signed, and the machine would start it under Secure Boot. {remedy}, or turn Secure Boot \
             off. If its firmware trusts the file all the same, set {CHECK_SIGNATURES}=false in driver_info."
        );
        Evidence::new(cause, detail)
    }
}

fn unsigned_ipxe(cause: Cause) -> Evidence {
    BootChain::refusal(cause, "iPXE", "Use the boot_interface redfish-virtual-media")
}

pub(super) fn wrong_architecture(files: &BootFiles, needed: Architecture, own: Architecture) -> Evidence {
    let detail = format!(
        "The agent's image {} is for {needed}, and the machine is {own}. Name one for {own} in agent.iso_by_arch, \
         or agent.kernel_by_arch and agent.ramdisk_by_arch, or in the node's driver_info.",
        files.first()
    );
    Evidence::new(Cause::AgentImageMissing, detail)
}

impl BootFiles {
    fn first(&self) -> &ImageUrl {
        let (Self::Iso(first) | Self::Kernel { kernel: first, .. }) = self;
        first
    }
}

impl Node {
    /// Refuses an image of its agent that is for another architecture. `needs` are that image's.
    pub fn agent_chain(&self, policy: &Policy, needs: ImageNeeds) -> Result<Option<BootChain>, Evidence> {
        let Ok((files, _)) = agent_image(policy, self, self.goal_of_agent()) else { return Ok(None) };
        if let Some((needed, own)) =
            needs.architecture.zip(Hardware::of(self).architecture).filter(|(a, b)| a != b)
        {
            return Err(wrong_architecture(&files, needed, own));
        }
        let cause = Cause::AgentImageMissing;
        let unsigned = if !self.boots_from_media() {
            Some(unsigned_ipxe(cause))
        } else {
            let what = format!("The agent's image {}", files.first());
            let remedy = "Use a signed one, as scripts/build-agent-image makes";
            (needs.is_signed == Some(false)).then(|| BootChain::refusal(cause, &what, remedy))
        };
        let is_wrapped = self.boots_from_media() && matches!(files, BootFiles::Kernel { .. });
        Ok(Some(BootChain {
            secure_boot: self.secure_boot_at_start(self.is_secured_for_tenant),
            unsigned,
            iso_for: needs.architecture.filter(|_| is_wrapped),
        }))
    }

    fn secure_boot_at_start(&self, is_turned_off_first: bool) -> SecureBoot {
        let may_be_on = !is_turned_off_first && self.may_start_securely();
        if may_be_on { SecureBoot::AsShownBy(self.bmc()) } else { SecureBoot::Off }
    }
}

impl Work {
    /// For a deploy whose image has been checked, unless there is nothing left to find out.
    pub(super) fn tenants_chain(&self, node: &Node) -> Option<BootChain> {
        let is_due = self.goal == Goal::Deploy && !self.has_passed_boot_chain && self.disk.is_none();
        let needs = self.image.as_ref().filter(|_| is_due && node.settings.driver.has_machine)?.needs;
        // The plan names any other mistake.
        let request = node.settings.request().ok().filter(|request| request.accept(self, node).is_ok())?;
        let secure_boot =
            if BootRequest::wants_secure_boot(&node.settings) && node.settings.checks_signatures() {
                SecureBoot::On
            } else {
                node.secure_boot_at_start(node.is_secured_for_tenant && node.boots_from_disk())
            };
        let unsigned = if !node.boots_from_disk() && !node.boots_from_media() {
            Some(unsigned_ipxe(Cause::Unsupported))
        } else {
            let what =
                request.image().map_or("The kernel".into(), |it| format!("The boot loader of {}", it.url));
            (needs.is_signed == Some(false))
                .then(|| BootChain::refusal(Cause::ImageInvalid, &what, "Use a signed image"))
        };
        let is_kernel = matches!(request.method, BootSource::Kernel { .. });
        let unsigned = unsigned
            .filter(|_| secure_boot != SecureBoot::Off)
            .map(|evidence| if is_kernel { evidence.in_field(KERNEL) } else { evidence });
        let iso_for = needs.architecture.filter(|_| is_kernel && node.boots_from_media());
        (unsigned.is_some() || iso_for.is_some()).then_some(BootChain { secure_boot, unsigned, iso_for })
    }
}

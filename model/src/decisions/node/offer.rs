//! What the conductors serve to a machine: the files that it boots, and the image that its agent writes.

use ironlease_types::agent::network;
use ironlease_types::{Cause, CheckedImage, Evidence, ImageUrl, Sealed, is_loopback};

use crate::cache::Fleet;
use crate::decisions::agent::KEYED_ROOT;
use crate::records::{AgentSession, BootFiles, BootSource, Goal, Node, Step, Subject, Work};

/// A kernel's command line is short, and a machine needs only one conductor that is still alive.
const MAX_CONDUCTOR_URLS: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct BootOffer {
    pub files: BootFiles,
    /// Of an ISO that may be served only with this content.
    pub digest: Option<String>,
    /// For the kernel: printable ASCII on one line. An agent's hold its boot's key.
    pub parameters: String,
    /// For `ipa-agent-token`, on a medium that only this machine reads.
    pub agent_token: Option<Sealed>,
    /// Opens these files, and nothing else.
    pub secret: Sealed,
    /// No message may name the files.
    pub is_hidden: bool,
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
    /// No message may name the image.
    pub is_hidden: bool,
}

impl Node {
    pub fn boot_offer(&self, fleet: &Fleet) -> Option<BootOffer> {
        let netboot = self.netboot.as_ref()?;
        let mut parameters = vec![netboot.parameters.clone()];
        parameters.extend(netboot.network.iter().map(|text| format!("{}={text}", network::KERNEL_PARAMETER)));
        if let Some(key) = netboot.agent.as_ref().map(AgentSession::boot_key) {
            let at_each = |path: &str| {
                self.conductor_urls(fleet, &format!("{KEYED_ROOT}{}{path}", key.expose())).join(",")
            };
            parameters.push(format!("ipa-api-url={} ipa-node-uuid={}", at_each(""), self.id));
            if self.work.as_ref().is_some_and(|work| work.goal == Goal::Inspect) {
                let callback = at_each(&format!("/v1/continue_inspection?node_uuid={}", self.id));
                parameters.push(format!("ipa-inspection-callback-url={callback}"));
            }
        }
        Some(BootOffer {
            files: netboot.files()?,
            digest: netboot.digest.clone(),
            parameters: parameters.join(" ").trim().to_owned(),
            agent_token: netboot
                .agent
                .as_ref()
                .filter(|_| self.boots_from_media())
                .map(|agent| agent.token.clone()),
            secret: netboot.secret.clone(),
            is_hidden: netboot.agent.is_none() && self.has_hidden_image(fleet),
        })
    }

    pub fn image_offer(&self, fleet: &Fleet) -> Option<ImageOffer> {
        let work = self.work.as_ref().filter(|work| work.steps.front() == Some(&Step::WriteImage))?;
        let origin = match &work.disk {
            Some(disk) => {
                ImageOrigin::Object { name: fleet.object_name(disk.upload), sha256: disk.sha256.clone() }
            }
            None => {
                let url = self.settings.request().ok()?.image()?.url.clone();
                ImageOrigin::Server { url, checked: work.image.clone()? }
            }
        };
        let secret = self.agent().map(AgentSession::image_secret)?;
        Some(ImageOffer { origin, secret, is_hidden: self.has_hidden_image(fleet) })
    }

    pub(super) fn has_hidden_image(&self, fleet: &Fleet) -> bool {
        self.instance(fleet).is_some_and(|instance| instance.payload.image_is_hidden)
    }

    /// The URL of `path` at its owner, and at some of the conductors that could succeed that one.
    pub(super) fn conductor_urls(&self, fleet: &Fleet, path: &str) -> Vec<String> {
        let group = fleet.members_of(&self.settings.conductor_group);
        let mut urls = Vec::new();
        for member in fleet.owner(Subject::Node(self.id)).into_iter().chain(group) {
            let url = format!("{}{path}", member.public_url);
            if urls.len() < MAX_CONDUCTOR_URLS && !urls.contains(&url) {
                urls.push(url);
            }
        }
        urls
    }

    /// A conductor's default `public_url` is on loopback, where a BMC elsewhere would find only itself.
    pub(super) fn require_bmc_reaches_owner(&self, fleet: &Fleet) -> Result<(), Evidence> {
        let is_local = self.conductor_urls(fleet, "").first().is_some_and(|url| is_loopback(url));
        let bmc = || (self.settings.driver.address)(&self.settings.driver_info.expose());
        if is_local && bmc().is_some_and(|address| !is_loopback(&format!("http://{}", address.bmc))) {
            let detail = "The BMC must read a file from the conductor, whose public_url is a loopback address. \
                          Set public_url, and listen, to an address that BMCs reach.";
            return Err(Evidence::new(Cause::ImageServerUnreachable, detail));
        }
        Ok(())
    }

    /// Fails a deploy, while its machine is untouched, if the BMC could not read what it is to mount.
    pub(super) fn require_reachable_media(&self, fleet: &Fleet, work: &Work) -> Result<(), Evidence> {
        let needs_no_conductor = || {
            self.settings.request().is_ok_and(|request| matches!(request.method, BootSource::Iso(_)))
                && self.bmc_fetches_iso()
                && self.config_drive(fleet, Some(work)).is_none()
        };
        if !self.boots_from_media() || needs_no_conductor() {
            return Ok(());
        }
        self.require_bmc_reaches_owner(fleet)
    }

    /// For its BMC.
    pub(super) fn url_at_owner(&self, fleet: &Fleet, path: &str) -> Result<ImageUrl, Evidence> {
        self.require_bmc_reaches_owner(fleet)?;
        let url = self.conductor_urls(fleet, path).into_iter().next().unwrap_or_default().parse();
        url.map_err(|why| Evidence::new(Cause::InternalError, format!("This conductor's public_url {why}.")))
    }

    pub(super) fn boot_path(&self, secret: &Sealed, file: &str) -> String {
        format!("/boot/nodes/{}/{}/{file}", self.id, secret.expose())
    }
}

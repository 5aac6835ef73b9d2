//! Starts a machine from files that the conductors serve: an agent's, or a tenant's ramdisk.

use ironlease_types::hardware::{BootDevice, Interface, Management};
use ironlease_types::{Architecture, Cause, Chooser, Evidence, ImageUrl, Object, Policy, Refusal, Sealed};
use serde_json::Value;

use super::boot_chain::wrong_architecture;
use crate::cache::Hardware;
use crate::records::{
    AgentSession, BootFiles, BootWindow, DeployMethod, Goal, Netboot, Node, Step, Work, kernel_parameters,
};
use crate::transaction::Draft;

/// A BMC acknowledges a restart before the running system is gone, and no power state shows when it is.
const RESTART_SECS: u32 = 5;

impl Netboot {
    fn new(draft: &mut Draft, files: &BootFiles, parameters: &str, agent: Option<AgentSession>) -> Box<Self> {
        let (secret, window) = (draft.new_secret(), Some(BootWindow::default()));
        let mut netboot = Self { parameters: parameters.into(), secret, agent, window, ..Self::default() };
        netboot.offer(files);
        Box::new(netboot)
    }

    fn offer(&mut self, files: &BootFiles) {
        let urls = match files {
            BootFiles::Iso(iso) => vec![iso],
            BootFiles::Kernel { kernel, ramdisk } => vec![kernel, ramdisk],
        };
        self.member_urls = (0..urls.len()).filter(|&at| urls[at].chooser() == Chooser::Member).collect();
        self.urls = urls.into_iter().map(|url| Sealed::new(url.expose().as_str())).collect();
    }
}

pub(crate) fn agent_image(
    policy: &Policy,
    node: &Node,
    goal: &Goal,
) -> Result<(BootFiles, String), Evidence> {
    agent_image_for(policy, node, goal, Hardware::of(node).architecture)
}

/// The node's own, or else the conductor's for this architecture, or else the conductor's for any. Virtual media
/// prefers an ISO, and the network a kernel.
fn agent_image_for(
    policy: &Policy,
    node: &Node,
    goal: &Goal,
    architecture: Option<Architecture>,
) -> Result<(BootFiles, String), Evidence> {
    let (info, defaults) = (node.settings.driver_info.expose(), &policy.provisioning);
    let wrong =
        |key: &str, why: String| Evidence::new(Cause::DriverInfoInvalid, format!("driver_info.{key} {why}."));
    let text = |key: &str| info.get(key).and_then(Value::as_str).filter(|text| !text.trim().is_empty());
    let url = |key: String| {
        text(&key).map(|url| ImageUrl::of_image(url).map_err(|why| wrong(&key, why.to_string()))).transpose()
    };
    let mut images = Vec::new();
    for role in ["rescue", "deploy", "redfish_deploy"].into_iter().skip(usize::from(*goal != Goal::Rescue)) {
        images.push((
            url(format!("{role}_iso"))?,
            url(format!("{role}_kernel"))?.zip(url(format!("{role}_ramdisk"))?),
        ));
    }
    let (isos, kernels) = (&defaults.agent_iso_by_arch, &defaults.agent_kernel_by_arch);
    images.extend(architecture.map(|own| (isos.get(&own).cloned(), kernels.get(&own).cloned())));
    images.push((
        defaults.agent_iso.clone(),
        defaults.agent_kernel.clone().zip(defaults.agent_ramdisk.clone()),
    ));
    // iPXE tells its architecture before it is sent a kernel, so any will do until then.
    if architecture.is_none() && !node.boots_from_media() {
        images.push((None, kernels.values().next().cloned()));
    }
    let files = images.into_iter().find_map(|(iso, kernel)| {
        let (iso, kernel) =
            (iso.map(BootFiles::Iso), kernel.map(|(kernel, ramdisk)| BootFiles::Kernel { kernel, ramdisk }));
        if node.boots_from_media() { iso.or(kernel) } else { kernel }
    });
    let note = match architecture {
        _ if !defaults.has_agents_by_arch() => String::new(),
        Some(own) => format!(" It is {own}."),
        None => " Its architecture is not known: inspect it, or set its cpu_arch property.".into(),
    };
    let missing = format!(
        "Node {} needs an agent for this, and has no image of one that its boot interface can start.{note}",
        node.label()
    );
    let parameters =
        text("kernel_append_params").unwrap_or("%default%").replace("%default%", &defaults.agent_parameters);
    Ok((
        files.ok_or_else(|| Evidence::new(Cause::AgentImageMissing, missing))?,
        kernel_parameters(&parameters).map_err(|why| wrong("kernel_append_params", why))?,
    ))
}

/// One that is named wrongly counts, so that the mistake shows.
pub(crate) fn names_agent_image(draft: &Draft, node: &Node) -> bool {
    agent_image(draft.policy, node, &Goal::Deploy)
        .map_or_else(|evidence| evidence.cause != Cause::AgentImageMissing, |_| true)
}

pub(super) fn require_agent_image(draft: &Draft, node: &Node, goal: &Goal) -> Result<(), Refusal> {
    match agent_image(draft.policy, node, goal) {
        Err(evidence) if node.settings.driver.has_machine => {
            Err(Refusal::invalid(format!("{evidence} {}", evidence.cause.verdict().remedy)))
        }
        _ => Ok(()),
    }
}

pub(super) fn offer_ramdisk(
    draft: &mut Draft,
    node: &mut Node,
    files: &BootFiles,
    parameters: &str,
    digest: Option<String>,
) {
    node.netboot.insert(Netboot::new(draft, files, parameters, None)).digest = digest;
}

/// Each boot has its own token, so an agent from an earlier one can do nothing.
pub(super) fn boot_agent(draft: &mut Draft, node: &mut Node, work: &mut Work) -> Result<(), Evidence> {
    let (files, parameters) = agent_image(draft.policy, node, &work.goal)?;
    if node.boots_from_media() {
        node.require_bmc_reaches_owner(draft.fleet)?;
    }
    node.has_undisturbed_tenant = false;
    let way_to_machine = Some(node.way_to_machine());
    let session = AgentSession { token: draft.new_secret(), way_to_machine, ..AgentSession::default() };
    let network = if work.has_own_agent { node.agents_network(draft.fleet, &parameters)? } else { None };
    let mut wanted = Netboot::new(draft, &files, &parameters, Some(session));
    wanted.network = network;
    if let Some(idle) = node.take_idle_agent(&wanted, &work.goal) {
        node.netboot = Some(idle);
        work.insert([Step::CheckBmc, Step::ListAgentSteps]);
        return Ok(());
    }
    node.netboot = Some(wanted);
    let wait = if work.goal == Goal::Inspect { Step::AwaitInventory } else { Step::AwaitAgent };
    let list = work.goal.phase().map(|_| Step::ListAgentSteps);
    work.insert(node.steps_to_agent().into_iter().chain([wait]).chain(list));
    Ok(())
}

/// Offers the agent's image for the architecture that the machine's iPXE has just named.
pub(super) fn suit_agent_to(policy: &Policy, node: &mut Node, own: Architecture) -> Result<(), Evidence> {
    if node.agent().is_none() || Hardware::of(node).architecture == Some(own) {
        return Ok(());
    }
    let (files, _) = agent_image_for(policy, node, node.goal_of_agent(), Some(own))?;
    let (Some(netboot), Some(work)) = (&mut node.netboot, &mut node.work) else { return Ok(()) };
    if netboot.files().as_ref() != Some(&files) {
        netboot.offer(&files);
        work.agent_architecture = None;
    }
    let other = work.agent_architecture.filter(|needed| *needed != own);
    other.map_or(Ok(()), |needed| Err(wrong_architecture(&files, needed, own)))
}

impl Work {
    /// Whether its next step is the last before the machine is touched on the way to an agent.
    pub(crate) fn checks_agent_image(&self, node: &Node) -> bool {
        let leads_to_agent = match self.steps.front() {
            Some(Step::CheckImage) => {
                let is_checked =
                    self.image.is_some() || node.settings.deploy_method() == DeployMethod::CustomAgent;
                self.goal == Goal::Deploy && is_checked && node.boots_from_disk()
            }
            Some(Step::TryShutDown) => self.steps.get(1) == Some(&Step::NeedAgent),
            step => step == Some(&Step::NeedAgent),
        };
        leads_to_agent && !self.has_agent_image && node.agent_address().is_none()
    }
}

impl Node {
    /// The files of its agent, each with what it is. None if it has no agent.
    pub fn agent_files(&self, policy: &Policy) -> Vec<(&'static str, ImageUrl)> {
        match agent_image(policy, self, self.goal_of_agent()) {
            Ok((BootFiles::Iso(iso), _)) => vec![("iso", iso)],
            Ok((BootFiles::Kernel { kernel, ramdisk }, _)) => vec![("kernel", kernel), ("ramdisk", ramdisk)],
            Err(_) => Vec::new(),
        }
    }

    pub(super) fn goal_of_agent(&self) -> &Goal {
        self.work.as_ref().map_or(&Goal::Deploy, |work| &work.goal)
    }

    /// Whether only its BMC can tell which of the conductor's images its agent is to have.
    pub(super) fn lacks_architecture(&self, policy: &Policy) -> bool {
        policy.provisioning.has_agents_by_arch()
            && self.boots_from_media()
            && Hardware::of(self).architecture.is_none()
    }

    /// From its BMC's inventory, unless its properties have one.
    pub(super) fn learn_architecture(&mut self, inventory: &Value) {
        let Some(found) = inventory["cpu"]["architecture"].as_str() else { return };
        let mut properties = self.settings.properties.to_map();
        properties.entry("cpu_arch").or_insert(found.into());
        // The inspection's own findings report properties that are too large.
        if let Ok(properties) = Object::new("properties", &properties) {
            self.settings.properties = properties;
        }
    }

    /// Whether its tenant's system is on its disk, as far as its way of deploying tells.
    pub(crate) fn boots_from_disk(&self) -> bool {
        matches!(self.settings.deploy_method(), DeployMethod::Direct | DeployMethod::CustomAgent)
    }

    pub(crate) fn boots_from_media(&self) -> bool {
        self.settings.implementation(Interface::Boot).ends_with("virtual-media")
    }

    /// The next tenant's image, and the agent's, may not be signed.
    pub(super) fn step_to_unsecure(&self) -> Option<Step> {
        self.is_secured_for_tenant.then_some(Step::Manage(Management::SecureBoot(false)))
    }

    /// Whether its agent was started before kernel lines had a key.
    pub(crate) fn has_keyless_agent(&self) -> bool {
        self.netboot.as_ref().is_some_and(|netboot| netboot.agent.is_some() && netboot.window.is_none())
    }

    /// Whether its machine is being powered on for an agent, which has yet to report.
    pub(crate) fn is_starting_agent(&self) -> bool {
        let step = self.work.as_ref().and_then(|work| work.steps.front());
        self.agent().is_some_and(|agent| agent.address.is_none())
            && matches!(
                step,
                Some(Step::PowerOn | Step::Pause { .. } | Step::AwaitAgent | Step::AwaitInventory)
            )
    }

    /// For one boot only, so that a machine whose operation fails starts from its disk again.
    pub(super) fn steps_to_agent(&self) -> Vec<Step> {
        let mut steps = vec![Step::PowerOff];
        steps.extend(self.step_to_unsecure());
        if self.boots_from_media() {
            steps.push(Step::InsertBootMedium);
            // An agent must not take a tenant's drive for its own.
            let stale = self.config_drive_token.as_ref().map(|_| Step::EjectConfigDrive);
            steps.extend(self.agent_needs_config_drive().then_some(Step::InsertConfigDrive).or(stale));
        }
        let device = if self.boots_from_media() { BootDevice::Cdrom } else { BootDevice::Pxe };
        steps.push(Step::SetBootDevice { device, persistent: false });
        steps.extend(self.wanted_boot_mode().map(Step::SetBootMode));
        steps.push(Step::PowerOn);
        steps.extend(self.settings.disable_power_off.then_some(Step::Pause { secs: RESTART_SECS }));
        steps
    }
}

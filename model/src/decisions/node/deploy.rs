//! The steps of a deploy: Ironic's core steps, and those that start the tenant's system.

use ironlease_types::hardware::{BootDevice, BootMode, Management, Vendor};
use ironlease_types::{Cause, DriverStep, Evidence, Guarded};

use super::netboot;
use super::schedule::{needs_agent, runs};
use crate::records::{BootRequest, BootSource, DeployMethod, Goal, Node, Step, Work};
use crate::transaction::Draft;

/// With Ironic's priorities, so that a step which an operator or an agent adds runs where it would there.
const CORE: [(&str, u32); 6] = [
    ("deploy", 100),
    ("write_image", 80),
    ("prepare_instance_boot", 60),
    ("tear_down_agent", 40),
    ("switch_to_tenant_network", 30),
    ("boot_instance", 20),
];

pub(super) fn is_core(step: &DriverStep) -> bool {
    step.interface == "deploy" && CORE.iter().any(|(name, _)| *name == step.step)
}

pub(super) fn ends_agent(step: &DriverStep) -> bool {
    is_core(step) && step.step == "tear_down_agent"
}

/// Turns a deploy whose image has passed into its steps on the machine.
pub(super) fn plan(draft: &mut Draft, node: &mut Node, work: &mut Work) -> Result<(), Evidence> {
    // Any other operation checks an image only to start the tenant's system again.
    if work.goal != Goal::Deploy {
        return Ok(());
    }
    node.settings.check_deploy_options()?;
    let request = node.settings.request()?;
    node.settings.check_for_deploy()?;
    let trial = request.accept(work, node)?;
    let is_ramdisk = matches!(request.method, BootSource::Iso(_) | BootSource::Kernel { .. });
    if is_ramdisk && work.disk.is_some() {
        let detail = "The image is a saved disk, and a ramdisk deploy has no agent to write it.";
        return Err(Evidence::new(Cause::CaptureUnsupported, detail));
    }
    if is_ramdisk {
        let (before, after) =
            std::mem::take(&mut work.requested).into_iter().partition(|step| step.priority > CORE[0].1);
        work.steps = runs(before).chain([Step::StartTenant]).chain(runs(after)).collect();
        if let Some(step) = work.steps_for_agent(&node.settings)?.first() {
            return Err(step.invalid("is not the BMC's, and a ramdisk deploy has no agent"));
        }
    } else {
        let core =
            CORE.iter().filter(|(name, _)| *name != "write_image" || request.method != BootSource::Custom);
        let mut steps: Vec<_> = core
            .map(|&(name, priority)| DriverStep {
                interface: "deploy".into(),
                step: name.into(),
                args: Guarded::default(),
                priority,
            })
            .collect();
        steps.retain(|core| !work.requested.iter().any(|own| own.is_same_as(core)));
        steps.extend_from_slice(&work.requested);
        netboot::agent_image(draft.policy, node, &work.goal)?;
        let start = steps
            .iter()
            .find(|step| is_core(step) && step.step == "boot_instance")
            .map_or(0, |step| step.priority);
        let is_late =
            |step: &&DriverStep| (1..=start).contains(&step.priority) && step.step != "boot_instance";
        if let Some(step) = steps.iter().filter(is_late).find(|step| needs_agent(step, &node.settings)) {
            return Err(step.invalid("needs the agent, and would run after the tenant's system has started"));
        }
        (work.steps, work.takes_agent_steps) = (runs(steps).collect(), true);
        work.steps_for_agent(&node.settings)?;
    }
    super::boot_check::plan(request.check(draft.policy, &node.settings), draft, node, work, trial)?;
    node.require_reachable_media(draft.fleet, work)?;
    (work.trial, node.netboot, node.is_boot_verified) = (Some(trial), None, false);
    Ok(())
}

/// `None` for any other step.
pub(super) fn core_steps(step: &DriverStep, node: &Node) -> Option<Vec<Step>> {
    if !is_core(step) || !node.settings.driver.has_machine {
        return None;
    }
    let request = node.settings.request().ok()?;
    let is_bios = request.mode().or(node.boot_mode) == Some(BootMode::Bios);
    Some(match step.step.as_str() {
        "deploy" => vec![Step::NeedAgent],
        "write_image" => vec![Step::NeedAgent, Step::WriteImage],
        "prepare_instance_boot" if request.method != BootSource::Custom && !is_bios => {
            vec![Step::NeedAgent, Step::InstallBootloader]
        }
        "tear_down_agent" => vec![Step::SyncDisks, Step::DropAgent, Step::PowerOff],
        "boot_instance" => vec![Step::DropAgent, Step::StartTenant],
        _ => Vec::new(),
    })
}

/// Whether the machine is better left to start from the entry that its agent has just written. After virtual media
/// it is told its disk all the same, as Ironic does.
fn follows_own_uefi_entry(node: &Node, work: &Work) -> bool {
    let inspected = node.settings.properties.to_map().remove("vendor");
    let vendor = node.vendor.as_deref().or(inspected.as_ref().and_then(|name| name.as_str()));
    vendor.is_some_and(|name| Vendor::named(name).reverts_uefi_entries())
        && work.goal == Goal::Deploy
        && node.settings.deploy_method() == DeployMethod::Direct
        && node.presumed_boot_mode() != Some(BootMode::Bios)
        && !node.boots_from_media()
        && !work.boot_device_stays(node, false)
}

/// The mode comes after the device because setting the device changes the mode on some BMCs.
pub(super) fn start_tenant(draft: &mut Draft, node: &mut Node, work: &mut Work) {
    let digest = match &work.image {
        _ if !node.boots_verified_iso() => None,
        Some(iso) => Some(iso.digest.clone()),
        None => return work.insert([Step::CheckImage, Step::StartTenant]),
    };
    // An adopted machine may have no request on record, and boots its disk.
    let request = node.settings.request().ok();
    let from = |device| Step::SetBootDevice { device, persistent: true };
    let mut steps = vec![Step::PowerOff];
    match request.as_ref().and_then(|request| Some((request, request.ramdisk_files()?))) {
        None if follows_own_uefi_entry(node, work) => {}
        None => steps.extend([Step::EjectMedia, from(BootDevice::Disk)]),
        Some((request, files)) if node.boots_from_media() => {
            if matches!(request.method, BootSource::Iso(_)) && node.bmc_fetches_iso() {
                steps.push(Step::InsertMedia);
            } else {
                netboot::offer_ramdisk(draft, node, &files, &request.parameters, digest);
                steps.push(Step::InsertBootMedium);
            }
            steps.extend(node.renew_config_drive(draft, work));
            steps.push(Step::BOOT_FROM_CD);
        }
        Some((request, files)) => {
            netboot::offer_ramdisk(draft, node, &files, &request.parameters, digest);
            steps.push(from(BootDevice::Pxe));
        }
    }
    steps.extend(request.as_ref().and_then(|request| request.mode()).map(Step::SetBootMode));
    if BootRequest::wants_secure_boot(&node.settings) {
        // Polls do not read it, and the undeploy must know whether it was on before.
        steps.extend([Step::CheckBmc, Step::Manage(Management::SecureBoot(true))]);
    }
    work.insert(steps.into_iter().chain([Step::PowerOn, Step::AwaitBoot]));
}

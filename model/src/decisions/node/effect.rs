//! What a node's current step needs done outside the store.

use std::time::Duration;

use ironlease_types::agent::{DiskImage, Request};
use ironlease_types::hardware::{Action, Driver, Management, Power};
use ironlease_types::{Cause, Certainty, Evidence, Phase, Sealed};

use crate::cache::Fleet;
use crate::decisions::subject::{Awaited, Effect, Patience};
use crate::records::{BootFiles, BootRequest, Goal, Node, Step, Work};

/// `Ok(None)` if the current step needs only a decision, and `Err` if it cannot be run at all.
pub(super) fn effect(node: &Node, work: &Work, fleet: &Fleet) -> Result<Option<Effect>, Evidence> {
    if work.abort && work.failure.is_none() && work.may_be_stopped(node) {
        return Err(Evidence::new(
            Cause::Aborted,
            format!("The {} operation was aborted.", work.goal.name()),
        ));
    }
    let Some(step) = work.steps.front() else { return Ok(None) };
    if step.disturbs_machine() {
        node.require_no_twin(fleet, &work.goal)?;
    }
    if let Some(action) = bmc_action(step, node, work, fleet)? {
        let is_check = matches!(work.goal, Goal::Repair { .. } | Goal::Recheck | Goal::BootSettings);
        return Ok(Some(Effect::Act {
            driver: node.settings.driver,
            driver_info: node.settings.driver_info.clone(),
            machine: node.expected_machine(),
            action,
            timeout: work.timeout_secs.map(|secs| Duration::from_secs(secs.into())),
            patience: if is_check || work.failure.is_some() { Patience::Brief } else { Patience::Full },
        }));
    }
    if let Some(request) = agent_request(step, node, work, fleet)? {
        return Ok(node.agent_call(fleet, request).map(|call| Effect::Agent(Box::new(call))));
    }
    let image = || BootRequest::parse(&node.settings).map(|request| request.image().cloned());
    let (driver, driver_info) = (node.settings.driver, node.settings.driver_info.clone());
    Ok(match (step, &work.goal, &work.disk) {
        (Step::CheckImage, ..) => {
            BootRequest::parse(&node.settings)?.check_of_files().filter(|_| work.image.is_none())
        }
        (Step::CheckFirmware(location), ..) => Some(Effect::CheckFirmware(location.source("url")?)),
        (Step::Judge, ..) => {
            work.failure.as_ref().filter(|evidence| may_be_the_images(evidence, work)).and_then(|evidence| {
                Some(Effect::Probe { evidence: evidence.clone(), image: image().ok()?? })
            })
        }
        (Step::CaptureDisk, &Goal::Capture { upload, .. }, _) => {
            let (seed, object) = (node.fake_disk.unwrap_or_default(), fleet.object_name(upload));
            Some(Effect::CaptureDisk { driver, driver_info, seed, object })
        }
        (Step::RestoreDisk, _, Some(disk)) => {
            let (object, sha256) = (fleet.object_name(disk.upload), disk.sha256.clone());
            Some(Effect::RestoreDisk { driver, driver_info, object, sha256 })
        }
        (Step::AwaitAgent, ..) if node.agent_address().is_none() => Some(Effect::Await(Awaited::Agent)),
        (Step::AwaitInventory, ..) => Some(Effect::Await(Awaited::Agent)),
        (Step::AwaitPhoneHome, ..) if work.home_token.is_some() => Some(Effect::Await(Awaited::PhoneHome)),
        (&Step::AwaitPort(address), ..) => Some(Effect::Await(Awaited::Port(address))),
        (&Step::Pause { secs }, ..) => Some(Effect::Await(Awaited::Time(Duration::from_secs(secs.into())))),
        _ => None,
    })
}

fn may_be_the_images(evidence: &Evidence, work: &Work) -> bool {
    let is_agents = matches!(evidence.cause, Cause::AgentSilent | Cause::AgentLost);
    let is_snapshot = work.disk.as_ref().is_some_and(|disk| disk.compressed);
    work.goal == Goal::Deploy
        && evidence.cause.verdict().certainty == Certainty::Suspected
        && !is_agents
        && !is_snapshot
}

impl Work {
    /// An abort waits for a job, and for a step that its agent says must not be cut short.
    fn may_be_stopped(&self, node: &Node) -> bool {
        let advertised = || node.agent()?.catalogue.find(self.running.as_ref()?);
        let is_delicate = self.steps.front() == Some(&Step::AgentStep)
            && self.goal != Goal::Deploy
            && advertised().is_some_and(|step| !step.abortable);
        !is_delicate && !self.job_may_be_running()
    }
}

/// `None` too for a step that this machine leaves out.
fn bmc_action(step: &Step, node: &Node, work: &Work, fleet: &Fleet) -> Result<Option<Action>, Evidence> {
    let stays_on = node.settings.disable_power_off;
    Ok(Some(match (step, &work.job) {
        (Step::CheckBmc, _) => Action::ReadPower,
        (Step::PowerOff, _) if !stays_on => Action::SetPower(Power::Off),
        (Step::SoftPowerOff | Step::TryShutDown, _) if !stays_on => Action::SoftPowerOff,
        (Step::PowerOn, _) if stays_on && !matches!(work.goal, Goal::Power(_)) => {
            Action::Manage(Management::Restart)
        }
        (Step::PowerOn, _) => Action::SetPower(Power::On),
        (Step::InsertMedia, _) => match BootRequest::parse(&node.settings)?.image() {
            Some(image) => Action::InsertMedia(image.url.clone()),
            None => return Ok(None),
        },
        (Step::InsertBootMedium, _) if let Some(netboot) = &node.netboot => {
            // A tenant's ISO keeps its name, by which a BMC shows what it has mounted.
            let file = match netboot.files().filter(|_| netboot.agent.is_none()) {
                Some(BootFiles::Iso(iso)) => {
                    format!(
                        "iso/{}",
                        iso.file_name().filter(|name| name.ends_with(".iso")).unwrap_or("image.iso")
                    )
                }
                _ => "boot.iso".to_owned(),
            };
            Action::InsertMedia(node.url_at_owner(fleet, &node.boot_path(&netboot.secret, &file))?)
        }
        (Step::InsertConfigDrive, _) => Action::InsertConfigDrive(node.config_drive_url(fleet)?),
        (Step::EjectConfigDrive, _) => Action::EjectConfigDrive,
        (Step::FindMediaDrive, _) => Action::FindMediaDrive,
        (Step::EjectMedia, _) if node.boots_from_media() => Action::EjectMedia,
        (&Step::SetBootDevice { device, persistent }, _) => {
            let wanted =
                if let Some(&Step::SetBootMode(mode)) = work.steps.get(1) { Some(mode) } else { None };
            // A request for a boot device says itself whether that is to stay.
            let forced = node.settings.forced_persistence().ok().flatten();
            let persistent = forced.filter(|_| work.goal != Goal::BootSettings).unwrap_or(persistent);
            Action::SetBootDevice { device, persistent, mode: wanted.or(node.boot_mode) }
        }
        (&Step::SetBootMode(mode), _) => Action::SetBootMode(mode),
        (Step::AwaitBoot, _) => Action::AwaitBoot,
        (Step::Manage(change), _) => Action::Manage(change.clone()),
        (Step::ListTasks, _) => Action::ListTasks,
        (Step::SubmitJob, Some(job)) => node.with_verified_firmware(work, fleet, job.submission())?,
        (Step::AwaitJob, Some(job)) => job.wait(),
        (Step::Inspect | Step::FindPorts, _) => Action::Inspect,
        (Step::ReadEventLog, _) if node.settings.driver != Driver::FakeHardware => Action::ReadEventLog,
        _ => return Ok(None),
    }))
}

fn agent_request(step: &Step, node: &Node, work: &Work, fleet: &Fleet) -> Result<Option<Request>, Evidence> {
    let phase = work.goal.phase().unwrap_or(Phase::Service);
    Ok(match (step, &work.goal) {
        (Step::ListAgentSteps, _) => Some(Request::ListSteps(phase)),
        (Step::AgentStep, _) => work.running.clone().map(|step| Request::RunStep(phase, step)),
        (Step::WriteImage, _) => {
            let image = work.image.clone().map(|checked| DiskImage {
                node: node.id.uuid(),
                urls: image_urls(node, work, fleet),
                checked,
                source: BootRequest::parse(&node.settings)
                    .ok()
                    .and_then(|request| request.image().cloned())
                    .filter(|_| work.disk.is_none()),
            });
            image.map(|image| Request::WriteImage(Box::new(image), node.config_drive(fleet, Some(work))))
        }
        (Step::InstallBootloader, _) => Some(Request::InstallBootloader),
        (Step::SyncDisks, _) => Some(Request::SyncDisks),
        (Step::FinishRescue(password), _) => Some(Request::FinishRescue(password.clone())),
        (Step::CollectLogs, _) => node.netboot.as_ref().zip(node.agent()).map(|(netboot, agent)| {
            let own = [agent.token.clone(), agent.image_secret(), agent.boot_key(), netboot.secret.clone()];
            Request::CollectLogs(own.into_iter().chain(image_urls(node, work, fleet)).collect())
        }),
        (Step::CaptureDisk, &Goal::Capture { upload, .. }) if node.agent().is_some() => {
            Some(Request::CaptureDisk(fleet.object_name(upload)))
        }
        _ => None,
    })
}

/// The conductors' cache, unless `image_download_source` sends the agent to the image's own server.
fn image_urls(node: &Node, work: &Work, fleet: &Fleet) -> Vec<Sealed> {
    let settings = &node.settings;
    let own = BootRequest::parse(settings).ok().and_then(|request| Some(request.image()?.url.clone()));
    if let Some(url) = own.filter(|_| work.disk.is_none() && settings.agent_fetches_image()) {
        return vec![Sealed::new(url.expose().as_str())];
    }
    let path = node.agent().map(|agent| node.boot_path(&agent.image_secret(), "image")).unwrap_or_default();
    node.conductor_urls(fleet, &path).iter().map(|url| Sealed::new(url)).collect()
}

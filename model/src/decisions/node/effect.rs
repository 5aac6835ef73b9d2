//! What a node's current step needs done.

#![warn(clippy::wildcard_enum_match_arm, reason = "a new step must not compile until it is given a meaning")]

use std::net::SocketAddr;
use std::time::Duration;

use ironlease_types::agent::{Answer, Call, DiskImage, Request};
use ironlease_types::fabric::Wish;
use ironlease_types::hardware::{Action, Bmc, Job, Management, Observation, Power};
use ironlease_types::{
    Cause, CheckedImage, DriverStep, Evidence, ImageNeeds, ImageSource, ImageUrl, Phase, Sealed,
};
use uuid::Uuid;

use super::BootChain;
use crate::cache::Fleet;
use crate::records::{BootFiles, DiskContent, FoundPort, Goal, Netboot, Node, Place, Step, Work};

/// What a node's actor does outside the store.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Act {
        bmc: Bmc,
        action: Action,
        retries: Retries,
        timeout: Option<Duration>,
    },
    /// It ends when the BMC answers again.
    ResetBmc(Bmc),
    Agent(Box<Call>),
    Connect(Box<Wish>),
    /// It fails when its time is up. A call that ends the wait changes the record, and so the task.
    Await(Awaited),
    CheckImage(ImageSource),
    /// A kernel and its ramdisk, each with the field that names it.
    CheckBootFiles([(&'static str, ImageUrl); 2]),
    CheckFirmware(ImageSource),
    CheckAgentImage,
    CheckBootChain(Box<BootChain>),
    /// `seed` stands for the disk of a fake machine.
    CaptureDisk {
        bmc: Bmc,
        seed: Uuid,
        object: String,
    },
    RestoreDisk {
        bmc: Bmc,
        object: String,
        sha256: String,
    },
    /// The operation has failed, and is for the fault supervisor to end. It first looks at what else may be to blame.
    Judge(Option<Suspect>),
}

/// What could explain a failure in place of the host.
#[derive(Clone, Debug, PartialEq)]
pub enum Suspect {
    Image(ImageSource),
    AgentImage,
    /// The way to the BMC, which its neighbours share.
    Network,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    Agent,
    /// Of an agent that has just sent its inventory, and may not be one that stays.
    Heartbeat,
    PhoneHome,
    Port(SocketAddr),
    Time(Duration),
}

/// How long a failing BMC is tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retries {
    Full,
    /// Somebody waits for the answer, or the operation or another conductor has already failed.
    Brief,
}

/// What an [`Effect`] that succeeded has found.
#[derive(Clone)]
pub enum Outcome {
    Observed(Box<Observation>),
    Answered(Answer),
    Waited,
    /// With the networks of the tenant's ports.
    Connected(Vec<String>),
    Checked(CheckedImage),
    FoundAgentImage(ImageNeeds),
    PassedBootChain,
    /// The machine is out of this conductor's reach, and so are its neighbours if it `is_blind`. Another is to try.
    Unreached {
        evidence: Evidence,
        is_blind: bool,
    },
    /// With the digest that firmware was found to have.
    Verified(String),
    Captured(DiskContent),
    /// With the seed that now stands for a fake machine's disk.
    Restored(Uuid),
}

pub(super) enum Need {
    Effect(Effect),
    Decision(Decision),
    /// The verb `unhold`.
    Unhold,
}

/// What ends a step that needs nothing outside the store. Most put other steps in its place.
pub(super) enum Decision {
    /// What was waited for has come, or this machine leaves the step out.
    Skip,
    PlanDeploy,
    Run(DriverStep),
    BeginJob(Job),
    BootAgent,
    /// A conductor that the boot reads from has gone during this wait for it.
    BootAgain(Step),
    DropAgent,
    /// The machine has to be on another network before it starts.
    Move(Place),
    StartTenant,
    AddPorts(Vec<FoundPort>),
}

const SKIP: Need = Need::Decision(Decision::Skip);

/// What `step`, the first of the node's `work`, needs. `Err` if it cannot be run at all.
pub(super) fn need(step: &Step, node: &Node, work: &Work, fleet: &Fleet) -> Result<Need, Evidence> {
    if work.is_aborted() && work.failure.is_none() && work.may_be_stopped(node) {
        return Err(Evidence::new(
            Cause::Aborted,
            format!("The {} operation was aborted.", work.goal.name()),
        ));
    }
    if step.traits().disturbs_machine {
        node.require_no_twin(fleet, &work.goal)?;
    }
    if work.checks_agent_image(node) {
        return Ok(Need::Effect(Effect::CheckAgentImage));
    }
    if work.has_lost_its_server(node, fleet) {
        return Ok(Need::Decision(Decision::BootAgain(step.clone())));
    }
    let is_check = matches!(work.goal, Goal::Repair { .. } | Goal::BootSettings)
        || (work.goal == Goal::Recheck && node.cooling.is_some());
    let is_brief = is_check || work.failure.is_some() || node.awaits_second_opinion();
    let retries = if is_brief { Retries::Brief } else { Retries::Full };
    let timeout = work.timeout_secs.map(|secs| Duration::from_secs(secs.into()));
    let act = |action| Need::Effect(Effect::Act { bmc: node.bmc(), action, retries, timeout });
    let ask = |request| {
        node.agent_call(fleet, request).map_or(SKIP, |call| Need::Effect(Effect::Agent(Box::new(call))))
    };
    let wait = |awaited| Need::Effect(Effect::Await(awaited));
    let (settings, phase) = (&node.settings, work.goal.phase().unwrap_or(Phase::Clean));

    Ok(match step {
        Step::CheckImage => match settings.request()?.check_of_files().filter(|_| work.image.is_none()) {
            Some(check) => Need::Effect(check),
            None => match work.tenants_chain(node) {
                Some(chain) => Need::Effect(Effect::CheckBootChain(Box::new(chain))),
                None => Need::Decision(Decision::PlanDeploy),
            },
        },
        Step::CheckFirmware(location) => Need::Effect(Effect::CheckFirmware(location.source("url")?)),

        Step::CheckBmc => act(Action::ReadPower),
        Step::ResetBmc => Need::Effect(Effect::ResetBmc(node.bmc())),
        Step::InsertIso(iso) if work.image.is_none() => {
            Need::Effect(Effect::CheckImage(iso.source("image")?))
        }
        Step::InsertIso(iso) => act(Action::InsertMedia(iso.source("image")?.url)),
        Step::PowerOff | Step::SoftPowerOff | Step::TryShutDown if settings.disable_power_off => SKIP,
        Step::PowerOff => act(Action::SetPower(Power::Off)),
        Step::SoftPowerOff | Step::TryShutDown => act(Action::SoftPowerOff),
        Step::PowerOn if let Some(place) = node.place_to_start_in(work) => {
            Need::Decision(Decision::Move(place))
        }
        Step::Connect => Need::Effect(Effect::Connect(Box::new(node.wish(fleet)))),
        Step::PowerOn if settings.disable_power_off && !matches!(work.goal, Goal::Power(_)) => {
            act(Action::Manage(Management::Restart))
        }
        Step::PowerOn => act(Action::SetPower(Power::On)),
        Step::FindMediaDrive if work.finds_config_drive() => act(Action::FindConfigDrive),
        Step::FindMediaDrive => act(Action::FindMediaDrive),
        Step::InsertMedia => {
            settings.request()?.image().map_or(SKIP, |image| act(Action::InsertMedia(image.url.clone())))
        }
        // A running system's drive is not emptied for an image that can no longer be had.
        Step::InsertBootMedium if work.goal == Goal::BootSettings && work.image.is_none() => {
            settings.request()?.check_of_files().map_or(SKIP, Need::Effect)
        }
        Step::InsertBootMedium => match &node.netboot {
            Some(netboot) => act(Action::InsertMedia(boot_medium_url(node, netboot, fleet)?)),
            None => SKIP,
        },
        Step::EjectMedia if node.boots_from_media() => act(Action::EjectMedia),
        Step::InsertConfigDrive => act(Action::InsertConfigDrive(node.config_drive_url(fleet)?)),
        Step::EjectConfigDrive => act(Action::EjectConfigDrive),
        &Step::SetBootDevice { device, persistent } => {
            let wanted =
                if let Some(&Step::SetBootMode(mode)) = work.steps.get(1) { Some(mode) } else { None };
            let persistent = work.boot_device_stays(node, persistent);
            act(Action::SetBootDevice { device, persistent, mode: wanted.or(node.presumed_boot_mode()) })
        }
        &Step::SetBootMode(mode) => act(Action::SetBootMode(mode)),
        Step::AwaitBoot => act(Action::AwaitBoot),
        Step::Manage(change) => act(Action::Manage(change.clone())),
        Step::ListTasks => act(Action::ListTasks),
        Step::SubmitJob => match &work.job {
            Some(job) => act(node.with_verified_firmware(work, fleet, job.submission())?),
            None => SKIP,
        },
        Step::AwaitJob => work.job.as_ref().map_or(SKIP, |job| act(job.wait())),
        Step::Inspect | Step::FindPorts => act(Action::Inspect),
        Step::ReadEventLog if settings.driver.has_machine => act(Action::ReadEventLog),

        Step::ListAgentSteps if node.is_dismissing() && node.power == Some(Power::Off) => SKIP,
        Step::ListAgentSteps if !node.is_dismissing() && node.needs_other_agent() => {
            Need::Decision(Decision::BootAgent)
        }
        Step::ListAgentSteps => ask(Request::ListSteps(phase)),
        Step::AgentStep => work.running.clone().map_or(SKIP, |step| ask(Request::RunStep(phase, step))),
        Step::WriteImage => work.image.clone().map_or(SKIP, |checked| {
            let source = settings
                .request()
                .ok()
                .and_then(|request| request.image().cloned())
                .filter(|_| work.disk.is_none());
            let image =
                DiskImage { node: node.id.uuid(), urls: image_urls(node, work, fleet), checked, source };
            ask(Request::WriteImage(Box::new(image), node.config_drive(fleet, Some(work))))
        }),
        Step::InstallBootloader => ask(Request::InstallBootloader),
        Step::SyncDisks => ask(Request::SyncDisks),
        Step::FinishRescue(password) => {
            ask(Request::FinishRescue(password.clone(), node.rescue_network(fleet, work)))
        }
        Step::CollectLogs => node.netboot.as_ref().zip(node.agent()).map_or(SKIP, |(netboot, agent)| {
            let own = [agent.token.clone(), agent.image_secret(), agent.boot_key(), netboot.secret.clone()];
            ask(Request::CollectLogs(own.into_iter().chain(image_urls(node, work, fleet)).collect()))
        }),
        Step::CaptureDisk => {
            let Goal::Capture { upload, .. } = work.goal else { return Ok(SKIP) };
            let (seed, object) = (node.fake_disk.unwrap_or_default(), fleet.object_name(upload));
            match node.agent() {
                Some(_) => ask(Request::CaptureDisk(object)),
                None => Need::Effect(Effect::CaptureDisk { bmc: node.bmc(), seed, object }),
            }
        }
        Step::RestoreDisk => work.disk.as_ref().map_or(SKIP, |disk| {
            let (object, sha256) = (fleet.object_name(disk.upload), disk.sha256.clone());
            Need::Effect(Effect::RestoreDisk { bmc: node.bmc(), object, sha256 })
        }),

        Step::AwaitAgent if node.agent_address().is_none() => {
            wait(if work.goal == Goal::Inspect { Awaited::Heartbeat } else { Awaited::Agent })
        }
        Step::AwaitInventory => wait(Awaited::Agent),
        Step::AwaitPhoneHome if work.home_token.is_some() => wait(Awaited::PhoneHome),
        &Step::AwaitPort(address) => wait(Awaited::Port(address)),
        &Step::Pause { secs } => wait(Awaited::Time(Duration::from_secs(secs.into()))),
        Step::Hold => Need::Unhold,

        Step::Run(step) => Need::Decision(Decision::Run(step.clone())),
        Step::Job(job) => Need::Decision(Decision::BeginJob(job.clone())),
        Step::NeedAgent if node.agent_address().is_none() => Need::Decision(Decision::BootAgent),
        Step::DropAgent => Need::Decision(Decision::DropAgent),
        Step::StartTenant => Need::Decision(Decision::StartTenant),
        Step::AddPorts(ports) if !ports.is_empty() => Need::Decision(Decision::AddPorts(ports.clone())),
        Step::Judge => Need::Effect(Effect::Judge(suspect(node, work))),
        // These did not meet their conditions above.
        Step::EjectMedia
        | Step::ReadEventLog
        | Step::AwaitAgent
        | Step::AwaitPhoneHome
        | Step::NeedAgent
        | Step::AddPorts(_) => SKIP,
    })
}

fn suspect(node: &Node, work: &Work) -> Option<Suspect> {
    let cause = work.failure.as_ref()?.cause;
    if cause.is_out_of_reach() {
        return Some(Suspect::Network);
    }
    if cause == Cause::AgentSilent {
        return Some(Suspect::AgentImage);
    }
    let is_snapshot = work.disk.as_ref().is_some_and(|disk| disk.compressed);
    // A system that starts from its disk no longer needs the image's server.
    let is_on_disk = cause == Cause::BootSilent && node.boots_from_disk();
    let may_be_the_images = work.goal == Goal::Deploy
        && cause.is_suspected()
        && cause != Cause::AgentLost
        && !is_snapshot
        && !is_on_disk;
    node.settings.request().ok().filter(|_| may_be_the_images)?.image().cloned().map(Suspect::Image)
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

/// A tenant's ISO keeps its name, by which a BMC shows what it has mounted.
fn boot_medium_url(node: &Node, netboot: &Netboot, fleet: &Fleet) -> Result<ImageUrl, Evidence> {
    let file = match netboot.files().filter(|_| netboot.agent.is_none()) {
        Some(BootFiles::Iso(iso)) => {
            format!("iso/{}", iso.file_name().filter(|name| name.ends_with(".iso")).unwrap_or("image.iso"))
        }
        Some(BootFiles::Kernel { .. }) | None => "boot.iso".to_owned(),
    };
    node.url_at_owner(fleet, &node.boot_path(&netboot.secret, &file))
}

/// The conductors' cache, unless `image_download_source` sends the agent to the image's own server.
fn image_urls(node: &Node, work: &Work, fleet: &Fleet) -> Vec<Sealed> {
    let settings = &node.settings;
    let own = settings.request().ok().and_then(|request| Some(request.image()?.url.clone()));
    if let Some(url) = own.filter(|_| work.disk.is_none() && settings.agent_fetches_image()) {
        return vec![Sealed::new(url.expose().as_str())];
    }
    let path = node.agent().map(|agent| node.boot_path(&agent.image_secret(), "image")).unwrap_or_default();
    node.conductor_urls(fleet, &path).iter().map(|url| Sealed::new(url)).collect()
}

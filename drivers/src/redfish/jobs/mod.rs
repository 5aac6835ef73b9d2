//! BIOS, RAID and firmware jobs, which a BMC carries out by itself.
//!
//! A job's request is sent only when it is certain that none has arrived. If an earlier one may have,
//! because its answer was lost or its sender died, the BMC's tasks and pending settings must show it.

pub mod bios;
mod firmware;
mod raid;
mod tasks;
mod volume_plan;

use http::StatusCode;
use ironlease_model::hardware::{Job, Submitted};
use ironlease_model::verdict::{Cause, Evidence};

use super::client::Client;
use super::reply::Reply;
use super::wire::Call;
use super::{Progress, Setback, system};
use tasks::{Stage, Task};

/// What a look at the machine says about a job.
enum Look {
    /// The machine is as the job would leave it.
    Needless,
    /// The BMC shows that it holds the job until the next start.
    Staged,
    Wanted(Box<Request>),
}

struct Request {
    call: Call,
    needs_reboot: bool,
    /// What a request that had arrived would have left to see.
    trace: Trace,
}

#[derive(PartialEq, Eq)]
enum Trace {
    /// The look would have seen it.
    Setting,
    /// The look would have seen it, or there would be a task.
    Task,
    /// There may be a task.
    Perhaps,
}

pub async fn list_tasks(client: &mut Client<'_>) -> Result<Progress, Setback> {
    client.observation.tasks = tasks::list(client).await?;
    Ok(Progress::Done)
}

pub struct Submission<'a> {
    job: &'a Job,
    earlier_tasks: Option<&'a [String]>,
    may_have_arrived: bool,
    /// Of the requests that delete volumes, the paths that the BMC has accepted and the last one's result.
    deleted: Vec<String>,
    last: Submitted,
}

impl<'a> Submission<'a> {
    pub fn new(job: &'a Job, earlier_tasks: Option<&'a [String]>, resumed: bool) -> Self {
        let last = Submitted { task: None, needs_reboot: false };
        Self { job, earlier_tasks, may_have_arrived: resumed, deleted: Vec::new(), last }
    }

    pub async fn pass(&mut self, client: &mut Client<'_>) -> Result<Progress, Setback> {
        // Tasks come first: one that ends between the two looks then shows in the second.
        let new_tasks = self.new_tasks(client).await?;
        let system = system::read(client).await?;
        let look = match self.job {
            Job::ApplyBios(settings) => bios::apply(client, &system, &settings.expose()).await?,
            Job::ResetBios => bios::reset(client, &system).await?,
            Job::CreateVolume(disk) => {
                raid::create(client, &system, disk, new_tasks.iter().flatten().any(Task::is_open)).await?
            }
            Job::UpdateFirmware { url, .. } => firmware::update(client, url).await?,
            Job::DeleteVolumes => return self.delete_volumes(client, &system, new_tasks).await,
            Job::ActivateFirmware => return firmware::activate(client).await,
        };
        let newest = |tasks: &Option<Vec<Task>>| Some(tasks.as_ref()?.last()?.path.clone());
        client.observation.submitted = Some(match look {
            Look::Needless => {
                let open = new_tasks.into_iter().flatten().rfind(Task::is_open);
                let needs_reboot = open.as_ref().is_some_and(|task| task.stage == Stage::AwaitsRestart);
                Submitted { task: open.map(|task| task.path), needs_reboot }
            }
            Look::Staged => Submitted { task: newest(&new_tasks), needs_reboot: true },
            Look::Wanted(request) => {
                let ours = new_tasks.map(|tasks| made_by(tasks, request.call.url.path()));
                match newest(&ours) {
                    Some(task) => Submitted { task: Some(task), needs_reboot: request.needs_reboot },
                    None => self.send(client, *request, ours.is_some()).await?,
                }
            }
        });
        Ok(Progress::Done)
    }

    /// Those made since the job began. `None` if the BMC cannot show them.
    async fn new_tasks(&self, client: &mut Client<'_>) -> Result<Option<Vec<Task>>, Setback> {
        let Some(earlier) = self.earlier_tasks else { return Ok(None) };
        let Some(all) = tasks::list(client).await? else { return Ok(None) };
        let (kept, new): (Vec<_>, Vec<_>) = all.into_iter().partition(|path| earlier.contains(path));
        // A BMC that has restarted has forgotten the job's task with the others.
        if new.is_empty() && kept.is_empty() && !earlier.is_empty() {
            return Ok(None);
        }
        let mut tasks = Vec::new();
        for path in new {
            tasks.push(tasks::read(client, &path).await?);
        }
        Ok(Some(tasks))
    }

    async fn send(
        &mut self,
        client: &mut Client<'_>,
        request: Request,
        shows_tasks: bool,
    ) -> Result<Submitted, Setback> {
        let would_show = request.trace == Trace::Setting || (request.trace == Trace::Task && shows_tasks);
        if self.may_have_arrived && !would_show {
            let detail = format!("The BMC may have received {}, and cannot show whether it has.", self.job);
            return Err(Setback::last(Cause::JobInDoubt, detail));
        }
        let reply = client.command(request.call).await;
        self.may_have_arrived = match &reply {
            Ok(reply) => reply.status.is_server_error() && reply.status != StatusCode::SERVICE_UNAVAILABLE,
            Err(setback) => matches!(setback, Setback::Passing(_)),
        };
        let reply = reply?;
        let detail = format!("The BMC answered {} to {}.", client.describe(&reply), self.job);
        match reply.status {
            status if status.is_success() => {
                Ok(Submitted { task: tasks::announced_in(&reply), needs_reboot: request.needs_reboot })
            }
            StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => {
                Err(Setback::last(Cause::StepInvalid, detail))
            }
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED => {
                Err(Setback::last(Cause::Unsupported, detail))
            }
            _ => Err(client.rejected(&self.job.to_string(), &reply)),
        }
    }

    /// One request for each volume, in the order in which they are listed. A deletion that begins at
    /// once must end before the next is sent, so the open tasks are always those of the first volumes.
    async fn delete_volumes(
        &mut self,
        client: &mut Client<'_>,
        system: &Reply,
        new_tasks: Option<Vec<Task>>,
    ) -> Result<Progress, Setback> {
        let shows_tasks = new_tasks.is_some();
        let mut tasks = new_tasks.unwrap_or_default();
        tasks.retain(|task| task.target.as_ref().is_none_or(|target| target.contains("/Volumes/")));
        tasks.iter().try_for_each(|task| require_no_failure(self.job, task))?;
        tasks.retain(Task::is_open);
        let requests = raid::delete_all(client, system).await?;
        if let (Some(open), Some(first)) = (tasks.last(), requests.first()) {
            let needs_reboot = self.last.needs_reboot || first.needs_reboot;
            self.last = Submitted { task: Some(open.path.clone()), needs_reboot };
        }
        // Those that wait for the next start cannot have ended between the two looks.
        let staged = if self.last.needs_reboot { tasks.len() } else { 0 };
        let targets = tasks.iter().filter_map(|task| task.target.as_ref());
        let sent: Vec<_> = self.deleted.iter().chain(targets).cloned().collect();
        let mut unsent = requests.into_iter().skip(staged);
        let Some(request) = unsent.find(|it| !sent.iter().any(|path| path == it.call.url.path())) else {
            client.observation.submitted = Some(self.last.clone());
            return Ok(Progress::Done);
        };
        if !tasks.is_empty() && !request.needs_reboot {
            return Ok(unfinished(self.job));
        }
        let path = request.call.url.path().to_owned();
        let Submitted { task, needs_reboot } = self.send(client, request, shows_tasks).await?;
        self.last = Submitted { task, needs_reboot: needs_reboot || self.last.needs_reboot };
        self.deleted.push(path);
        Ok(Progress::Commanded)
    }
}

/// Leaves out the tasks that name another request as their source.
fn made_by(mut tasks: Vec<Task>, request: &str) -> Vec<Task> {
    let same =
        |target: &String| target.trim_end_matches('/').eq_ignore_ascii_case(request.trim_end_matches('/'));
    tasks.retain(|task| task.target.as_ref().is_none_or(same));
    tasks
}

fn require_no_failure(job: &Job, task: &Task) -> Result<(), Setback> {
    let Stage::Failed(why) = &task.stage else { return Ok(()) };
    Err(Setback::last(Cause::JobFailed, format!("The BMC's task {} for {job} failed: {why}", task.path)))
}

fn unfinished(job: &Job) -> Progress {
    Progress::Waiting(Evidence::new(Cause::JobFailed, format!("The BMC did not finish {job} in time.")))
}

/// A BMC may be away for minutes during a job, so its failures are waited out as the job is.
pub async fn await_end(client: &mut Client<'_>, job: &Job, task: Option<&str>) -> Result<Progress, Setback> {
    match has_ended(client, job, task).await {
        Ok(true) => Ok(Progress::Done),
        Ok(false) => Ok(unfinished(job)),
        Err(Setback::Passing(evidence)) => Ok(Progress::Waiting(Evidence::new(
            Cause::JobFailed,
            format!("The end of {job} was not seen. {evidence}"),
        ))),
        Err(setback) => Err(setback),
    }
}

async fn has_ended(client: &mut Client<'_>, job: &Job, task: Option<&str>) -> Result<bool, Setback> {
    let mut has_completed = false;
    if let Some(path) = task {
        let task = tasks::read(client, path).await?;
        require_no_failure(job, &task)?;
        // The restart that an update waits for is a step of its own.
        let is_staged = task.stage == Stage::AwaitsRestart && matches!(job, Job::UpdateFirmware { .. });
        if task.is_open() && !is_staged {
            return Ok(false);
        }
        has_completed = task.stage == Stage::Completed;
    }
    let system = system::read(client).await?;
    Ok(match job {
        Job::ApplyBios(settings) => bios::shows(client, &system, &settings.expose()).await?,
        Job::ResetBios => !bios::awaits_reset(client, &system).await? && has_left_firmware(&system),
        Job::CreateVolume(disk) => raid::shows_volume(client, &system, disk).await? || has_completed,
        Job::DeleteVolumes => raid::observe(client, &system).await?.is_empty(),
        Job::UpdateFirmware { .. } => true,
        Job::ActivateFirmware => has_left_firmware(&system),
    })
}

/// What is staged is applied early in a boot. A machine that does not say how far it is gets the benefit.
fn has_left_firmware(system: &Reply) -> bool {
    system.text("/BootProgress/LastState").is_none_or(|stage| !stage.ends_with("InitializationStarted"))
}

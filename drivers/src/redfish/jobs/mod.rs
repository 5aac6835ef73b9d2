//! BIOS, RAID and firmware jobs, which a BMC carries out by itself.
//!
//! A request whose outcome is unknown is not sent again: the BMC's tasks and pending settings are watched for
//! it, and if it never shows the job is in doubt. Only a successor, which cannot know that a request was sent
//! at all, sends one after such a watch, and never for firmware.

pub mod bios;
pub mod firmware;
pub mod raid;
mod readings;
pub mod tasks;
mod volume_plan;
mod wait;
mod watch;

use std::sync::atomic::Ordering;

use http::StatusCode;
use ironlease_types::hardware::{Job, Readings, Submitted};
use ironlease_types::{Cause, Evidence};
use tokio::time::Instant;

use super::client::Client;
use super::reply::Reply;
use super::wire::Call;
use super::{Pass, PassError, Progress, system};
use tasks::{Stage, Task};
pub use wait::Wait;
use watch::{SHORTEST_WATCH, Watch};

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
    /// There may be a task, now or later.
    Perhaps,
}

/// A request for a job that the BMC may or may not have taken.
enum Unconfirmed {
    /// A former owner may have sent it.
    Inherited,
    /// It was sent to `path`, and `answer` says what came of that.
    Sent { path: String, answer: String },
    /// A 503 says that it was not taken, but may come from a proxy.
    Declined { until: Instant, evidence: Evidence },
}

pub async fn list_tasks(client: &mut Client<'_>) -> Pass {
    client.observation.tasks = tasks::list(client).await?;
    Ok(Progress::Done)
}

pub struct Submission<'a> {
    job: &'a Job,
    earlier_tasks: Option<&'a [String]>,
    unconfirmed: Option<Unconfirmed>,
    watch: Watch,
    before: Option<Readings>,
    /// Of the requests that delete volumes, the paths that the BMC has accepted and the last one's result.
    deleted: Vec<String>,
    last: Submitted,
}

impl<'a> Submission<'a> {
    pub fn new(job: &'a Job, earlier_tasks: Option<&'a [String]>, resumed: bool) -> Self {
        let (unconfirmed, (watch, before, deleted, last)) =
            (resumed.then_some(Unconfirmed::Inherited), Default::default());
        Self { job, earlier_tasks, unconfirmed, watch, before, deleted, last }
    }

    pub async fn pass(&mut self, client: &mut Client<'_>) -> Pass {
        let pass = self.look_and_send(client).await;
        if pass.is_err() {
            self.watch = Watch::default();
        }
        match (pass, &self.unconfirmed) {
            // A BMC that has taken a job may be away for minutes.
            (Err(PassError::Transient(_)), Some(Unconfirmed::Sent { .. })) => {
                Ok(Progress::Waiting(self.in_doubt()))
            }
            (pass, _) => pass,
        }
    }

    async fn look_and_send(&mut self, client: &mut Client<'_>) -> Pass {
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
            Job::ApplyStaged(_) => Look::Staged,
            Job::ActivateFirmware => return firmware::activate(client).await,
        };
        let newest = |tasks: &Option<Vec<Task>>| Some(tasks.as_ref()?.last()?.path.clone());
        let before = match &self.before {
            Some(before) => before.clone(),
            // The job does not depend on them.
            None => self.before.insert(readings::take(client, self.job).await.unwrap_or_default()).clone(),
        };
        let (task, needs_reboot) = match look {
            Look::Needless => {
                let open = new_tasks.into_iter().flatten().rfind(Task::is_open);
                let needs_reboot = open.as_ref().is_some_and(|task| task.stage == Stage::AwaitsRestart);
                (open.map(|task| task.path), needs_reboot)
            }
            Look::Staged => (newest(&new_tasks), true),
            Look::Wanted(request) => {
                let ours = new_tasks.map(|tasks| self.made_by(tasks, request.call.url.path()));
                let (needs_reboot, is_update) = (request.needs_reboot, self.is_update());
                if let Some(task) = newest(&ours) {
                    (Some(task), needs_reboot)
                } else if is_update
                    && self.unconfirmed.is_some()
                    && readings::have_changed(client, self.job, &before).await?
                {
                    (None, needs_reboot)
                } else if self.holds_back(client, &request, ours.is_some())? {
                    return Ok(Progress::Waiting(self.in_doubt()));
                } else {
                    (self.send(client, request.call).await?, needs_reboot)
                }
            }
        };
        client.observation.submitted = Some(Submitted { task, needs_reboot, before });
        Ok(Progress::Done)
    }

    fn is_update(&self) -> bool {
        matches!(self.job, Job::UpdateFirmware { .. })
    }

    /// The tasks that `request` made. One that names no source counts only if the request may have arrived.
    fn made_by(&self, mut tasks: Vec<Task>, request: &str) -> Vec<Task> {
        let same = |target: &String| {
            target.trim_end_matches('/').eq_ignore_ascii_case(request.trim_end_matches('/'))
        };
        tasks.retain(|task| task.target.as_ref().map_or(self.unconfirmed.is_some(), same));
        tasks
    }

    /// Those made since the job began. `None` if the BMC cannot show them.
    async fn new_tasks(&self, client: &mut Client<'_>) -> Pass<Option<Vec<Task>>> {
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

    /// Whether to go on watching for `request`, of which the BMC shows nothing, and not to send it.
    fn holds_back(&mut self, client: &Client<'_>, request: &Request, shows_tasks: bool) -> Pass<bool> {
        let may_send = match &self.unconfirmed {
            Some(Unconfirmed::Inherited) => {
                request.trace == Trace::Setting || (request.trace == Trace::Task && shows_tasks)
            }
            Some(Unconfirmed::Sent { path, .. }) if path == request.call.url.path() => false,
            Some(Unconfirmed::Declined { until, evidence }) if Instant::now() < *until => {
                return Err(PassError::Transient(evidence.clone()));
            }
            _ => return Ok(false),
        };
        match self.watch.is_over(client.terms) {
            true if !may_send => Err(self.in_doubt().into()),
            is_over => Ok(!is_over),
        }
    }

    fn in_doubt(&self) -> Evidence {
        let detail = format!("The BMC may have received {}, and does not show whether it has.", self.job);
        let answer = if let Some(Unconfirmed::Sent { answer, .. }) = &self.unconfirmed { answer } else { "" };
        Evidence::new(Cause::JobInDoubt, format!("{detail} {answer}").trim_end())
    }

    /// Returns the task that the BMC names.
    async fn send(&mut self, client: &mut Client<'_>, call: Call) -> Pass<Option<String>> {
        let (path, is_unanswered) = (call.url.path().to_owned(), call.is_unanswered.clone());
        self.unconfirmed = None;
        let reply = client.command(call).await.inspect_err(|error| {
            if let (PassError::Transient(evidence), true) = (error, is_unanswered.load(Ordering::Relaxed)) {
                self.unconfirmed =
                    Some(Unconfirmed::Sent { path: path.clone(), answer: evidence.to_string() });
            }
        })?;
        let (task, job) = (tasks::announced_in(&reply), self.job.to_string());
        let detail = format!("The BMC answered {} to {job}.", client.describe(&reply));
        self.unconfirmed = match reply.status {
            // Nothing else would tell when the update has ended.
            StatusCode::ACCEPTED if task.is_none() && self.is_update() => {
                Some(Unconfirmed::Sent { path, answer: detail })
            }
            status if status.is_success() => return Ok(task),
            StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY if !reply.is_busy() => {
                return Err(PassError::fatal(Cause::StepInvalid, detail));
            }
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED => {
                return Err(PassError::unsupported(detail));
            }
            StatusCode::SERVICE_UNAVAILABLE => {
                let evidence = Evidence::new(Cause::BmcError, detail);
                Some(Unconfirmed::Declined { until: Instant::now() + SHORTEST_WATCH, evidence })
            }
            status if status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT => None,
            _ => Some(Unconfirmed::Sent { path, answer: detail }),
        };
        Err(client.rejected(&job, &reply))
    }

    /// One request for each volume, in the order in which they are listed. A deletion that begins at
    /// once must end before the next is sent, so the open tasks are always those of the first volumes.
    async fn delete_volumes(
        &mut self,
        client: &mut Client<'_>,
        system: &Reply,
        new_tasks: Option<Vec<Task>>,
    ) -> Pass {
        let shows_tasks = new_tasks.is_some();
        let mut tasks = new_tasks.unwrap_or_default();
        tasks.retain(|task| task.target.as_ref().is_none_or(|target| target.contains("/Volumes/")));
        tasks.iter().try_for_each(|task| require_no_failure(self.job, task))?;
        tasks.retain(Task::is_open);
        let requests = raid::delete_all(client, system).await?;
        if let (Some(open), Some(first)) = (tasks.last(), requests.first()) {
            let needs_reboot = self.last.needs_reboot || first.needs_reboot;
            self.last = Submitted { task: Some(open.path.clone()), needs_reboot, ..Submitted::default() };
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
        if self.holds_back(client, &request, shows_tasks)? {
            return Ok(Progress::Waiting(self.in_doubt()));
        }
        self.last.task = self.send(client, request.call).await?;
        self.last.needs_reboot |= request.needs_reboot;
        self.deleted.push(path);
        Ok(Progress::Commanded)
    }
}

fn require_no_failure(job: &Job, task: &Task) -> Pass<()> {
    let Stage::Failed(why) = &task.stage else { return Ok(()) };
    Err(PassError::fatal(Cause::JobFailed, format!("The BMC's task {} for {job} failed: {why}", task.path)))
}

fn unfinished(job: &Job) -> Progress {
    Progress::Waiting(match job {
        Job::ApplyStaged(_) => Evidence::new(
            Cause::BootSettingIgnored,
            format!(
                "The BMC does not show {job}, even after a start. Another pending change may have been in its way."
            ),
        ),
        _ => Evidence::new(Cause::JobFailed, format!("The BMC did not finish {job} in time.")),
    })
}

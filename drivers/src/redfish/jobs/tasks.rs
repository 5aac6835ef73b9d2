//! The tasks by which a BMC reports on its jobs. A task is named by its path.

use http::{Method, StatusCode};
use ironlease_types::Cause;

use crate::action_loop::{Pass, PassError};
use crate::redfish::client::Client;
use crate::redfish::reply::Reply;
use crate::redfish::settings::resolve;
use crate::transport::header_text;

/// A longer list counts as none, since it is kept in the node's record.
const MAX_TASKS: usize = 300;
const MAX_PAGES: usize = 10;
const MAX_PATH_BYTES: usize = 200;

#[derive(PartialEq, Eq)]
pub enum Stage {
    Running,
    /// It goes on at the machine's next start.
    AwaitsRestart,
    Completed,
    /// With the BMC's words.
    Failed(String),
    /// The BMC has dropped it, as it does when it restarts and some time after a task's end.
    Gone,
}

pub struct Task {
    pub path: String,
    pub stage: Stage,
    /// The path of the request that made it, where the BMC says.
    pub target: Option<String>,
}

impl Task {
    pub fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Running | Stage::AwaitsRestart)
    }
}

/// `None` unless the BMC shows every task.
pub async fn list(client: &mut Client<'_>) -> Pass<Option<Vec<String>>> {
    let mut next = Some(client.in_root("TaskService/Tasks"));
    let mut paths = Vec::new();
    for _ in 0..MAX_PAGES {
        let Some(url) = next else { return Ok(Some(paths)) };
        let page = client.read(client.call(Method::GET, url)).await?;
        if page.is_passing_failure() && page.status != StatusCode::NOT_IMPLEMENTED {
            return Err(client.rejected("a read of its tasks", &page));
        }
        let Some(members) = page.body["Members"].as_array() else { break };
        paths.extend(members.iter().filter_map(|member| path_of(&page, member["@odata.id"].as_str()?)));
        if paths.len() > MAX_TASKS {
            break;
        }
        next = page.link("/Members@odata.nextLink")?;
    }
    Ok(None)
}

/// A BMC behind NAT names itself by another address, so only the path is believed.
fn path_of(reply: &Reply, link: &str) -> Option<String> {
    Some(reply.url.join(link).ok()?.path().to_owned()).filter(|path| path.len() <= MAX_PATH_BYTES)
}

/// What the answer to a job's request points to. A task outlives its monitor, so it is preferred.
pub fn announced_in(reply: &Reply) -> Option<String> {
    let task = reply.text("/TaskState").and(reply.text("/@odata.id"));
    let is_announced = matches!(reply.status, StatusCode::ACCEPTED | StatusCode::CREATED);
    path_of(reply, task.or(header_text(&reply.headers, "location").filter(|_| is_announced))?)
}

/// `path` may be that of a task, of its monitor, of a vendor's job, or of the resource that a request made.
pub async fn read(client: &mut Client<'_>, path: &str) -> Pass<Task> {
    let url = resolve(&client.account.login.root, path)
        .ok_or_else(|| PassError::fatal(Cause::BmcBadReply, "The BMC names a task on another host."))?;
    let reply = client.read(client.call(Method::GET, url)).await?;
    let state = ["/Oem/Dell/JobState", "/JobState", "/TaskState"].into_iter().find_map(|at| reply.text(at));
    let asks_for_restart = reply.message_ids().any(|id| matches!(id, "ResetRequired" | "AwaitToActivate"));
    let failed = || Stage::Failed(client.quote(reply.message().unwrap_or("It gives no reason.")));
    let is_empty = reply.bytes.as_ref().is_some_and(|bytes| bytes.trim_ascii().is_empty());
    let stage = match (state, reply.status) {
        (Some("Exception" | "Killed" | "Cancelled" | "Failed" | "CompletedWithErrors"), _) => failed(),
        (Some("Completed"), _) if reply.text("/TaskStatus") == Some("Critical") => failed(),
        (Some("Completed"), _) => Stage::Completed,
        (Some("Scheduled"), _) => Stage::AwaitsRestart,
        (Some(state), _) if asks_for_restart && state != "Running" => Stage::AwaitsRestart,
        (Some(_), _) | (None, StatusCode::ACCEPTED) => Stage::Running,
        (None, StatusCode::NOT_FOUND | StatusCode::GONE) => Stage::Gone,
        (None, status) if status.is_success() && (reply.body.is_object() || is_empty) => Stage::Completed,
        // A BMC that is starting may answer everything with a web page.
        (None, status) if status.is_success() || status.is_redirection() => {
            return Err(client.refused(Cause::BmcBadReply, "a read of a task", &reply));
        }
        _ if !reply.is_clear_refusal() && reply.status != StatusCode::CONFLICT => {
            return Err(client.rejected("a read of a task", &reply));
        }
        // A monitor ends with the answer that the request would have had.
        _ => Stage::Failed(client.describe(&reply)),
    };
    let target = reply.text("/Payload/TargetUri").and_then(|target| path_of(&reply, target));
    Ok(Task { path: path.to_owned(), stage, target })
}

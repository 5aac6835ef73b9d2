//! The conductor's side of ironic-python-agent's protocol.
//!
//! An agent lists every command that it has been given. A call looks there first, so one that a former
//! owner sent is followed to its end and never sent again.

mod commands;
mod logs;
mod results;

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Method, Response, StatusCode};
use ironlease_types::agent::{Answer, Call, DiskImage, Request, SecureErase};
use ironlease_types::{Cause, Evidence};
use serde::Deserialize;
use serde_json::{Value, json};

use self::commands::Command;
use self::results::Listed;
use crate::action_loop::{ActionLoop, Pass, PassError, Progress};
use crate::gather::gather;
use crate::objects::Chunks;
use crate::transport::{Peer, RequestBody, ResponseBody, Route, TransportError, Trust, addressed, within};
use crate::{DriverError, ImageChecker, NoPermit, Terms, Transport};

/// The list of commands holds their results, the logs among them.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// A disk of zeroes compresses so well that its stream can be silent for long.
const DISK_SILENCE: Duration = Duration::from_mins(10);

/// The client for one call to one agent.
pub struct Agent<'a> {
    pub transport: &'a dyn Transport,
    pub images: &'a ImageChecker,
    pub call: &'a Call,
    pub erase: SecureErase,
    /// `retry_for` is how long the agent may be out of reach, and `settle_for` how long its command may run.
    pub terms: &'a Terms,
}

/// Whether an ISO or a ramdisk that starts so is ironlease-agent's. scripts/build-agent-image gives the one this
/// label, and the other this first file.
pub(crate) fn is_own_image(start: &[u8]) -> bool {
    const MARKS: [(usize, &[u8]); 2] = [(32808, b"IRONLEASE "), (110, b"ironlease-agent\0")];
    MARKS.iter().any(|(at, mark)| start.get(*at..).is_some_and(|rest| rest.starts_with(mark)))
}

fn lost(why: impl Display) -> Evidence {
    Evidence::new(Cause::AgentLost, format!("The agent stopped answering: {why}."))
}

fn out_of_reach(why: impl Display) -> PassError {
    PassError::Transient(lost(why))
}

impl Agent<'_> {
    /// Dropping the future sends nothing more. The agent goes on with what it has.
    pub async fn run(&self) -> Result<Answer, DriverError> {
        let command = Command::of(self.call, self.erase)?;
        let (ended, mut commands_settled) = self.follow(&command).await?;
        let answer = ended.answer(self.call, &command)?;
        if let (Request::WriteImage(image, _), Some(disk)) = (&self.call.request, ended.written_disk()) {
            commands_settled = self.check_sectors(image, disk).await?.unwrap_or(commands_settled);
        }
        Ok(Answer { commands_settled, ..answer })
    }

    /// ironic-python-agent writes an MBR to a disk with sectors of any size, and tells that size only in its
    /// logs. Returns how many commands it lists, if it was asked for them.
    async fn check_sectors(&self, image: &DiskImage, disk: &str) -> Result<Option<usize>, DriverError> {
        let Some(source) = &image.source else { return Ok(None) };
        let Some(needed) = self.images.mbr_sector_bytes(source, &image.checked).await else {
            return Ok(None);
        };
        let (logs, commands) = match self.follow(&Command::collect_logs()).await {
            Err(DriverError::Failed(_)) => return Ok(None),
            ended => ended?,
        };
        if let Some(found) = logs.packed_logs().and_then(|packed| logs::sector_bytes(packed, disk)) {
            ironlease_disk_image::layout::check_sectors(needed, found)
                .map_err(|error| Evidence::new(Cause::ImageInvalid, error.details))?;
        }
        Ok(Some(commands))
    }

    /// Sees a command through to its end. Also returns how many commands the agent then lists.
    async fn follow(&self, command: &Command) -> Result<(Listed, usize), DriverError> {
        let mut passes = ActionLoop::begin(self.terms, None).await;
        let late = format!("The agent did not finish {} in {:?}.", command.title, self.terms.settle_for);
        loop {
            let pass = match self.pass(command).await {
                Ok(Some(ended)) => return Ok(ended),
                unfinished => {
                    unfinished.map(|_| Progress::Waiting(Evidence::new(Cause::AgentStepFailed, &late)))
                }
            };
            passes.goes_on_after(pass).await?;
        }
    }

    /// Looks, and sends the command if the agent neither has it nor is busy. `None` while it has not ended.
    async fn pass(&self, command: &Command) -> Pass<Option<(Listed, usize)>> {
        #[derive(Deserialize)]
        struct List {
            commands: Vec<Listed>,
        }
        let (status, list) = self.ask(Method::GET, RequestBody::default()).await?;
        let no_list = |_| out_of_reach(format!("it answered {status} with no list of commands"));
        let List { commands: listed } = serde_json::from_slice(&list).map_err(no_list)?;
        if listed.last().is_some_and(Listed::is_running) {
            return Ok(None);
        }
        let count = listed.len();
        if let Some(ours) =
            listed.into_iter().skip(self.call.commands_settled).rfind(|listed| listed.is(command))
        {
            return Ok(Some((ours, count)));
        }
        let body = json!({"name": command.name, "params": command.params}).to_string();
        // Held until the answer has come, so that a conductor which is stopping waits for it.
        let permit = self.terms.permit().await.map_err(|error| PassError::Fatal(error.into()))?;
        let (status, reply) = self.ask(Method::POST, RequestBody::new(body, Some(permit.clone()))).await?;
        // An agent stops its API once it has finished a rescue, so this is its last word.
        if let (Request::FinishRescue(..), Ok(ours)) =
            (&self.call.request, serde_json::from_slice::<Listed>(&reply))
            && !ours.is_running()
        {
            return Ok(Some((ours, count + 1)));
        }
        match status {
            _ if status.is_success() || status == StatusCode::CONFLICT => Ok(None),
            _ if status.is_client_error() => {
                let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
                Err(results::failure(self.call, command, &reply, Cause::Unsupported).into())
            }
            _ => Err(out_of_reach(format!("it answered {status} to {}", command.title))),
        }
    }

    async fn ask(&self, method: Method, body: RequestBody) -> Pass<(StatusCode, Bytes)> {
        let response = self.send(method, "commands/", body).await?;
        let (status, limit) = (response.status(), self.terms.request_timeout);
        let reply =
            within(limit, gather(response.into_body(), MAX_REPLY_BYTES)).await.map_err(out_of_reach)?;
        Ok((status, reply.ok_or_else(|| lost(format!("its answer is longer than {MAX_REPLY_BYTES} bytes")))?))
    }

    async fn send(&self, method: Method, path: &str, body: RequestBody) -> Pass<Response<ResponseBody>> {
        let (address, limit) = (&self.call.address, self.terms.request_timeout);
        let url = format!(
            "{}/v1/{path}?wait=false&agent_token={}",
            address.url.trim_end_matches('/'),
            self.call.token.expose()
        );
        let request = url.parse().ok().and_then(|url| {
            addressed(&url).method(method).header(CONTENT_TYPE, "application/json").body(body).ok()
        });
        let request = request.ok_or_else(|| lost("its callback URL is malformed"))?;
        let trust = address.certificate.clone().map_or(Trust::SystemRoots, Trust::Pinned);
        match within(limit, self.transport.exchange(request, &Route::new(Peer::Operator, trust, limit))).await
        {
            Ok(response) if response.status() == StatusCode::UNAUTHORIZED => {
                Err(lost("it no longer knows its token, so it has started again").into())
            }
            Ok(response) => Ok(response),
            Err(TransportError::PermitLapsed) => Err(PassError::Fatal(NoPermit.into())),
            Err(error @ TransportError::Exhausted(_)) => Err(PassError::transient(
                Cause::ConductorFailed,
                format!("The agent was not called: {error}."),
            )),
            Err(error) => Err(out_of_reach(error)),
        }
    }

    /// The root disk, in zstd.
    pub async fn read_disk(&self) -> Result<Chunks, DriverError> {
        let mut passes = ActionLoop::begin(self.terms, None).await;
        let body = loop {
            let error = match self.send(Method::GET, "disk", RequestBody::default()).await {
                Ok(response) if response.status().is_success() => break response.into_body(),
                Ok(response) if response.status() == StatusCode::NOT_FOUND => {
                    let detail =
                        "The agent found no disk, or cannot capture one: that takes ironlease-agent.";
                    return Err(Evidence::new(Cause::CaptureUnsupported, detail).into());
                }
                // It may still be serving a former owner.
                Ok(response) => {
                    out_of_reach(format!("it answered {} when asked for its disk", response.status()))
                }
                Err(error) => error,
            };
            passes.goes_on_after(Err(error)).await?;
        };
        let chunks = stream::unfold(body, async |mut body| {
            let chunk = within(DISK_SILENCE, body.try_next()).await.transpose()?;
            Some((chunk.map_err(lost), body))
        });
        Ok(chunks.boxed())
    }
}

//! One action's conversation with a BMC: reads with a login, and commands with a permit too.

use http::header::{CONNECTION, IF_MATCH};
use http::{HeaderValue, Method, StatusCode};
use ironlease_types::Cause;
use ironlease_types::hardware::{Action, Job, Management, Observation};
use serde_json::Value;
use url::Url;

use super::reply::{Reply, below, quote};
use super::sessions::{Account, Proof};
use super::wire::{Call, Wire};
use super::{Pass, PassError, Progress, Settings};
use crate::Terms;
use crate::gate::Caller;
use crate::transport::{basic_auth, split_login};

const MAX_REGISTRY_BYTES: usize = 8 << 20;

pub struct Client<'a> {
    wire: &'a Wire,
    pub account: &'a Account,
    pub settings: &'a Settings,
    pub terms: &'a Terms,
    pub observation: Observation,
    /// The BMC has accepted a command of this action. Some show the old state until the new one is reached,
    /// so that is no reason to send it again.
    pub has_commanded: bool,
    /// A poll closes its connection, so that a polled fleet leaves none idle.
    is_poll: bool,
    /// What a BMC might echo, and no message may hold.
    secrets: Vec<String>,
    caller: Caller,
    etag_form: EtagForm,
    command_was_unauthorized: bool,
}

/// The forms of `If-Match` that BMCs want, in the order in which they are tried.
#[derive(Clone, Copy)]
enum EtagForm {
    AsReceived,
    Strong,
    Omitted,
}

impl<'a> Client<'a> {
    pub fn new(
        wire: &'a Wire,
        account: &'a Account,
        settings: &'a Settings,
        action: &Action,
        terms: &'a Terms,
    ) -> Self {
        let login = &account.login;
        let username = login.username.as_deref().unwrap_or_default();
        let mut secrets = vec![login.password.clone()];
        let basic = login.username.as_ref().and_then(|name| basic_auth(name, &login.password));
        secrets.extend(basic.and_then(|basic| Some(basic.to_str().ok()?.rsplit(' ').next()?.to_owned())));
        secrets.extend(secrets_in(action));
        Self {
            wire,
            account,
            settings,
            terms,
            observation: Observation::default(),
            has_commanded: false,
            is_poll: *action == Action::ReadPower,
            secrets,
            caller: Caller::new(&[username.as_bytes(), login.password.as_bytes()], terms),
            etag_form: EtagForm::AsReceived,
            command_was_unauthorized: false,
        }
    }

    pub fn call(&self, method: Method, url: Url) -> Call {
        Call::new(method, url, self.terms.request_timeout)
    }

    /// The conventional place of a service or a collection.
    pub fn in_root(&self, path: &str) -> Url {
        below(&self.account.login.root, path)
    }

    /// Reads a resource. `None` if the BMC does not have it.
    pub async fn get(&mut self, url: &Url) -> Pass<Option<Reply>> {
        self.fetch(self.call(Method::GET, url.clone())).await
    }

    /// For a registry, which can be far larger than any other resource.
    pub async fn get_large(&mut self, url: &Url) -> Pass<Option<Reply>> {
        let mut call = self.call(Method::GET, url.clone());
        call.max_json_bytes = MAX_REGISTRY_BYTES;
        self.fetch(call).await
    }

    /// Those that the BMC has.
    pub async fn get_all(&mut self, urls: Vec<Url>) -> Pass<Vec<Reply>> {
        let mut resources = Vec::new();
        for url in urls {
            resources.extend(self.get(&url).await?);
        }
        Ok(resources)
    }

    /// The resource that a field of `owner` links to.
    pub async fn follow(&mut self, owner: &Reply, field: &str) -> Pass<Option<Reply>> {
        match owner.link(&format!("/{field}/@odata.id"))? {
            Some(url) => self.get(&url).await,
            None => Ok(None),
        }
    }

    /// The members of the collection that a field of `owner` links to.
    pub async fn members(&mut self, owner: &Reply, field: &str) -> Pass<Vec<Reply>> {
        match self.follow(owner, field).await? {
            Some(collection) => self.get_all(collection.links("/Members")?).await,
            None => Ok(Vec::new()),
        }
    }

    async fn fetch(&mut self, call: Call) -> Pass<Option<Reply>> {
        let url = call.url.clone();
        let reply = self.read(call).await?;
        let answered = || format!("The BMC answered {} for {}.", self.describe(&reply), url.path());
        match reply.status {
            StatusCode::NOT_FOUND | StatusCode::GONE | StatusCode::NOT_IMPLEMENTED => Ok(None),
            _ if reply.is_passing_failure() => Err(PassError::transient(Cause::BmcError, answered())),
            status if !status.is_success() => Err(PassError::transient(Cause::BmcBadReply, answered())),
            _ if reply.body.is_object() => Ok(Some(reply)),
            _ => {
                let detail = format!("The answer for {} is not a JSON object, or is too long.", url.path());
                Err(PassError::transient(Cause::BmcBadReply, detail))
            }
        }
    }

    /// Sends a request that changes nothing. Any answer but a refused login is returned as a reply.
    pub async fn read(&mut self, unsigned: Call) -> Pass<Reply> {
        let mut may_log_in_again = true;
        loop {
            let mut call = unsigned.clone();
            if self.is_poll {
                call.headers.insert(CONNECTION, HeaderValue::from_static("close"));
            }
            let (proof, is_new) = self.sign(&mut call).await?;
            let reply = self.wire.read(self.account, call).await?;
            match reply.status {
                StatusCode::UNAUTHORIZED => self.account.forget(&proof).await,
                StatusCode::FORBIDDEN => return Err(self.account.refusal(reply.status)),
                _ => return Ok(reply),
            }
            // Sessions vanish early. A password does not, and each refusal brings a lockout nearer.
            if !std::mem::take(&mut may_log_in_again) || (proof == Proof::Password && is_new) {
                return Err(self.account.refusal(reply.status));
            }
        }
    }

    pub fn post(&self, url: Url, body: Value) -> Call {
        self.call(Method::POST, url).with_body(body)
    }

    /// A change to a resource that this pass has read.
    pub fn patch(&self, resource: &Reply, body: Value) -> Call {
        let mut call = self.call(Method::PATCH, resource.url.clone());
        let etag = resource.etag().and_then(|etag| match self.etag_form {
            EtagForm::AsReceived => Some(etag),
            EtagForm::Strong => Some(etag.trim_start_matches("W/")),
            EtagForm::Omitted => None,
        });
        call.headers
            .extend(etag.and_then(|etag| HeaderValue::from_str(etag).ok()).map(|etag| (IF_MATCH, etag)));
        call.with_body(body)
    }

    /// Sends a command once. A refusal whose meaning depends on the command is returned as a reply.
    pub async fn command(&mut self, mut call: Call) -> Pass<Reply> {
        let (proof, _) = self.sign(&mut call).await?;
        let reply = self.wire.write(self.account, &call, Some(self.terms)).await?;
        self.has_commanded |= reply.status.is_success();

        let was_unauthorized = self.command_was_unauthorized;
        self.command_was_unauthorized = reply.status == StatusCode::UNAUTHORIZED;
        match reply.status {
            StatusCode::UNAUTHORIZED if proof != Proof::Password && !was_unauthorized => {
                self.account.forget(&proof).await;
                Err(PassError::Rephrase)
            }
            StatusCode::UNAUTHORIZED => Err(self.account.refusal(reply.status)),
            StatusCode::FORBIDDEN if lacks_privilege(&reply) => Err(self.account.refusal(reply.status)),
            // A licence or a lockdown forbids it, which says nothing about the machine or the image.
            StatusCode::FORBIDDEN => Err(self.refused(Cause::BmcCommandRefused, "a command", &reply)),
            StatusCode::PRECONDITION_FAILED if call.headers.contains_key(IF_MATCH) => {
                let is_weak = call.headers[IF_MATCH].as_bytes().starts_with(b"W/");
                self.etag_form = match self.etag_form {
                    EtagForm::AsReceived if is_weak => EtagForm::Strong,
                    _ => EtagForm::Omitted,
                };
                Err(PassError::Rephrase)
            }
            StatusCode::PRECONDITION_FAILED | StatusCode::PRECONDITION_REQUIRED => {
                // The first form may have failed only because the resource had just changed.
                self.etag_form = EtagForm::AsReceived;
                Ok(reply)
            }
            _ => Ok(reply),
        }
    }

    /// Sends a command whose refusal has no meaning of its own.
    pub async fn accepted(&mut self, call: Call, what: &str) -> Pass {
        let reply = self.command(call).await?;
        if reply.status.is_success() { Ok(Progress::Commanded) } else { Err(self.rejected(what, &reply)) }
    }

    pub fn refused(&self, cause: Cause, what: &str, reply: &Reply) -> PassError {
        PassError::transient(cause, format!("The BMC answered {} to {what}.", self.describe(reply)))
    }

    /// For a command whose failure has no cause of its own.
    pub fn rejected(&self, what: &str, reply: &Reply) -> PassError {
        let cause = if reply.is_passing_failure() { Cause::BmcError } else { Cause::BmcCommandRefused };
        self.refused(cause, what, reply)
    }

    /// The status, and the BMC's own words.
    pub fn describe(&self, reply: &Reply) -> String {
        reply.message().map_or_else(
            || reply.status.to_string(),
            |message| format!("{} ({})", reply.status, self.quote(message)),
        )
    }

    pub fn quote(&self, message: &str) -> String {
        quote(message, &self.secrets)
    }

    async fn sign(&mut self, call: &mut Call) -> Pass<(Proof, bool)> {
        let (proof, is_new) = self.account.proof(self.wire, self.caller, self.terms.request_timeout).await?;
        call.caller = Some(self.caller);
        self.account.sign(&proof, &mut call.headers);
        if let Proof::Session { token, .. } = &proof
            && let Ok(token) = token.to_str()
            && !self.secrets.iter().any(|secret| secret == token)
        {
            self.secrets.push(token.to_owned());
        }
        Ok((proof, is_new))
    }
}

fn secrets_in(action: &Action) -> Vec<String> {
    let of_url = |url: &Url| {
        let password = split_login(url).1.map(|(_, password)| password);
        url.query().map(str::to_owned).into_iter().chain(password).collect::<Vec<_>>()
    };
    match action {
        Action::InsertMedia(image) | Action::InsertConfigDrive(image) => {
            of_url(image.expose()).into_iter().chain(image.path_secret().map(Into::into)).collect()
        }
        Action::Manage(Management::AttachMedia { url, .. })
        | Action::SubmitJob { job: Job::UpdateFirmware { url, .. }, .. }
        | Action::AwaitJob { job: Job::UpdateFirmware { url, .. }, .. } => {
            url.expose().parse().as_ref().map(of_url).unwrap_or_default()
        }
        Action::SubmitJob { job: Job::ApplyBios(settings), .. }
        | Action::AwaitJob { job: Job::ApplyBios(settings), .. } => {
            let shown = settings.shown().to_map();
            let masked = settings.expose().into_iter().filter(|(name, value)| shown.get(name) != Some(value));
            masked.filter_map(|(_, value)| super::jobs::bios::as_text(&value)).collect()
        }
        _ => Vec::new(),
    }
}

/// A 403 that gives no other reason is taken to be about the account.
fn lacks_privilege(reply: &Reply) -> bool {
    let mut reasons = reply.message_ids().filter(|id| *id != "GeneralError").peekable();
    reasons.peek().is_none()
        || reasons.any(|id| matches!(id, "InsufficientPrivilege" | "PasswordChangeRequired"))
}

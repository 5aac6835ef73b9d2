//! Callers' tokens: whose they are, and which of our roles that makes.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use http::{HeaderMap, HeaderName, Method, StatusCode};
use indexmap::{IndexMap, IndexSet};
use ironlease_api::access::{Grant, Holder, Issuer};
use ironlease_types::names::quoted;
use ironlease_types::{Refusal, RefusalKind};
use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::cloud::{expiry, read, secret_header};
use crate::{Cloud, CloudError, Service};

/// A revocation takes this long to show, as in OpenStack's own services.
const KEPT_FOR: Duration = Duration::from_mins(5);
/// While Keystone is down, a token that was good is asked about again after this long.
const KEPT_IN_OUTAGE: Duration = Duration::from_secs(15);
const MAX_KEPT: usize = 10_000;
const MAX_TOKEN_BYTES: usize = 8 << 10;
const CHECKS_AT_ONCE: usize = 32;
const LONGEST_CHECK: Duration = Duration::from_secs(10);
const SUBJECT_TOKEN: HeaderName = HeaderName::from_static("x-subject-token");

/// What a token is good for.
#[derive(Debug, PartialEq)]
pub struct Scope {
    pub grant: Option<Grant>,
    /// Why it is a service's, and does not see the fleet.
    pub warning: Option<String>,
}

pub struct Keystone {
    cloud: Arc<Cloud>,
    /// The id of the project whose services see the fleet, if it is not the conductor's own.
    service_project: Option<String>,
    /// By the token's digest, oldest first, each with when to ask again.
    known: Mutex<IndexMap<[u8; 32], (Holder, Instant)>>,
    warned: Mutex<IndexSet<String>>,
    turns: Semaphore,
}

impl Scope {
    fn of(token: &Value, service_project: Option<&str>) -> Self {
        let roles = token["roles"].as_array().into_iter().flatten().filter_map(|role| role["name"].as_str());
        let has = |wanted: &[&str]| {
            roles.clone().any(|role| wanted.iter().any(|one| role.eq_ignore_ascii_case(one)))
        };
        let (is_system, project) = (token["system"]["all"] == true, token["project"]["id"].as_str());
        let grant = match project {
            _ if is_system && has(&["admin", "service"]) => Some(Grant::Admin),
            _ if is_system => has(&["member", "reader"]).then_some(Grant::Reader(None)),
            Some(_) if project == service_project && has(&["service"]) => Some(Grant::Admin),
            Some(id) if has(&["admin", "manager", "member", "service"]) => Some(Grant::Member(id.into())),
            Some(id) => has(&["reader"]).then(|| Grant::Reader(Some(id.into()))),
            None => None,
        };
        let is_confined = matches!(grant, Some(Grant::Member(_))) && has(&["admin", "service"]);
        let warning = is_confined.then(|| {
            let [user, project] = ["user", "project"].map(|it| quoted(token[it]["name"].as_str().unwrap_or_default()));
            format!(
                "The user {user} is logged in to the project {project}, and sees only the nodes that it owns or leases. \
                 If that is Nova, it finds no valid host."
            )
        });
        Self { grant, warning }
    }
}

impl Keystone {
    pub const REMEDY: &str = "Give it the role `service` in auth.keystone_service_project, which is by default the conductors' own, \
                              or log it in with the system scope.";

    pub fn new(cloud: Arc<Cloud>, service_project: Option<String>) -> Self {
        let (known, warned) = Default::default();
        Self { cloud, service_project, known, warned, turns: Semaphore::new(CHECKS_AT_ONCE) }
    }

    /// Asks Keystone. `None` if it does not know the token.
    pub async fn check(&self, token: &str) -> Result<Option<(Value, Scope)>, CloudError> {
        let Some(subject) = secret_header(token) else { return Ok(None) };
        let (request, headers) =
            ((Method::GET, "/auth/tokens?nocatalog"), HeaderMap::from_iter([(SUBJECT_TOKEN, subject)]));
        let response = self.cloud.send(Service::Identity, request, headers, None).await?;
        let body = match read(Service::Identity, response).await {
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => return Ok(None),
            body => body?["token"].clone(),
        };
        let own = self.cloud.own_token().await?.1;
        let scope = Scope::of(&body, self.service_project.as_deref().or(own["project"]["id"].as_str()));
        Ok(Some((body, scope)))
    }

    fn keep(&self, digest: [u8; 32], holder: Holder, time: Duration) -> Holder {
        let mut known = self.known.lock();
        if known.len() >= MAX_KEPT {
            known.drain(..MAX_KEPT / 10);
        }
        known.insert(digest, (holder.clone(), Instant::now() + time));
        holder
    }

    fn warn_once(&self, warning: String) {
        let mut warned = self.warned.lock();
        if warned.len() < MAX_KEPT && warned.insert(warning.clone()) {
            tracing::warn!("{warning} {}", Self::REMEDY);
        }
    }
}

#[async_trait]
impl Issuer for Keystone {
    async fn holder_of(&self, token: &str) -> Result<Option<Holder>, Refusal> {
        if !(1..=MAX_TOKEN_BYTES).contains(&token.len()) {
            return Ok(None);
        }
        let digest: [u8; 32] = Sha256::digest(token).into();
        let known = self.known.lock().get(&digest).filter(|(it, _)| SystemTime::now() < it.expires).cloned();
        if let Some((holder, _)) = known.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(Some(holder.clone()));
        }
        let checking = async {
            let _turn = self.turns.acquire().await;
            self.check(token).await
        };
        let checked = timeout(LONGEST_CHECK, checking).await;
        let is_down = match &checked {
            Err(_) | Ok(Err(CloudError::Unreachable(..))) => true,
            Ok(answer) => {
                answer.as_ref().is_err_and(|error| error.status().is_some_and(|it| it.is_server_error()))
            }
        };
        let checked = checked.map_or(Err("Keystone does not answer in time.".into()), |it| {
            it.map_err(|error| error.to_string())
        });
        let checked = match (checked, known) {
            // No token is revoked while Keystone is down, and Nova would fail the builds that it is watching.
            (Err(_), Some((holder, _))) if is_down => {
                return Ok(Some(self.keep(digest, holder, KEPT_IN_OUTAGE)));
            }
            (Err(why), _) => {
                return Err(Refusal::new(
                    RefusalKind::Unavailable,
                    format!("The token cannot be checked. {why}"),
                ));
            }
            (Ok(checked), _) => checked,
        };
        self.known.lock().swap_remove(&digest);
        let Some((body, Scope { grant, warning })) = checked else { return Ok(None) };
        warning.into_iter().for_each(|warning| self.warn_once(warning));
        let message = "The token has no role here. Log in to a project, or with the system scope, as a reader at least.";
        let grant = grant.ok_or_else(|| Refusal::new(RefusalKind::Forbidden, message))?;
        // Names repeat across domains.
        let name = |of: &Value| of["name"].as_str().unwrap_or_default().to_owned();
        let user = format!("{}@{}", name(&body["user"]), name(&body["user"]["domain"]));
        Ok(expiry(&body).map(|expires| self.keep(digest, Holder { user, grant, expires }, KEPT_FOR)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_system_scope_and_the_service_projects_services_see_the_fleet() {
        let member = |project: &str| Some(Grant::Member(project.into()));
        for (scope, roles, grant, warns) in [
            ("system", "admin member reader", Some(Grant::Admin), false),
            ("system", "service", Some(Grant::Admin), false),
            ("system", "member reader", Some(Grant::Reader(None)), false),
            ("ours", "service", Some(Grant::Admin), false),
            ("ours", "admin member", member("ours"), true),
            ("other", "service admin", member("other"), true),
            ("other", "Member reader", member("other"), false),
            ("other", "reader", Some(Grant::Reader(Some("other".into()))), false),
            ("other", "heat_stack_user", None, false),
            ("domain", "admin", None, false),
        ] {
            let mut token = match scope {
                "system" => json!({"system": {"all": true}}),
                "domain" => json!({"domain": {"id": "ours"}}),
                id => json!({"project": {"id": id, "name": "service"}}),
            };
            token["roles"] = roles.split(' ').map(|name| json!({"name": name})).collect();
            let found = Scope::of(&token, Some("ours"));
            assert_eq!((found.grant, found.warning.is_some()), (grant, warns), "{scope}: {roles}");
        }
    }
}

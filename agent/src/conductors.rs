//! The agent's calls to the conductors: inspection, lookup and heartbeats.

use std::time::Duration;

use ironlease_types::Backoff;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use url::Url;

use crate::agent::Callback;
use crate::host::Host;
use crate::http::describe;
use crate::inventory::Inventory;
use crate::parameters::Parameters;
use crate::{VERSION, hints};

const VERSION_HEADER: &str = "X-OpenStack-Ironic-API-Version";
/// The first with `agent_verify_ca`.
const API_VERSION: &str = "1.68";
const INSPECTION_API_VERSION: &str = "1.84";
const MAX_ANSWER_BYTES: usize = 4 << 20;
/// What lookup shows in place of a token that it has handed out before.
const HIDDEN_TOKEN: &str = "******";
/// A quick machine can report before its node is marked as waiting for that.
const MAX_REFUSED_INSPECTIONS: u32 = 8;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));

pub struct Conductors<'a> {
    pub client: &'a Client,
    pub parameters: &'a Parameters,
    pub host: &'a Host,
    /// The one that answered last is asked first.
    pub preferred: usize,
}

/// What a lookup told the agent.
pub struct Enrolment {
    pub node: Value,
    pub uuid: String,
    pub token: String,
    pub heartbeat_every: Duration,
}

pub struct Failure {
    is_refusal: bool,
    why: String,
}

/// Waits longer after each failure, and logs a failure only when it differs from the last.
#[derive(Default)]
pub struct Retry {
    failures: u32,
    last: String,
}

impl Retry {
    pub async fn after(&mut self, host: &Host, call: &str, failure: Failure) {
        if failure.why != self.last {
            host.log(&format!("{call} failed, and will be tried again: {}", failure.why));
            self.last = failure.why;
        }
        tokio::time::sleep(BACKOFF.pause(self.failures)).await;
        self.failures = self.failures.saturating_add(1);
    }
}

impl Conductors<'_> {
    /// Returns the node's UUID, unless the inventory was refused.
    pub async fn inspect(&mut self, inventory: &Inventory) -> Option<String> {
        let report = json!({
            "inventory": inventory,
            "root_disk": hints::root_disk(&Value::Null, inventory.disks.clone()).ok(),
            "boot_interface": inventory.boot.pxe_interface,
            "configuration": {"collectors": ["default"], "managers": [{"name": "ironlease_agent", "version": VERSION}]},
            "error": null,
        });
        let (client, parameters) = (self.client, self.parameters);
        let request = |url: &Url| {
            let mut url = url.clone();
            if let Some(uuid) = parameters.node_uuid.as_ref().filter(|_| url.query().is_none()) {
                url.query_pairs_mut().append_pair("node_uuid", uuid);
            }
            client.post(url).header(VERSION_HEADER, INSPECTION_API_VERSION).json(&report)
        };
        let (mut retry, mut refusals) = (Retry::default(), 0);
        loop {
            match self.call(&parameters.inspection_urls, request).await {
                Ok(answer) => {
                    self.host.log("sent the inventory");
                    return answer["uuid"].as_str().map(str::to_owned);
                }
                Err(failure) if failure.is_refusal && refusals == MAX_REFUSED_INSPECTIONS => {
                    self.host.log(&format!("the inventory was refused: {}", failure.why));
                    return None;
                }
                Err(failure) => {
                    refusals += u32::from(failure.is_refusal);
                    retry.after(self.host, "inspection", failure).await;
                }
            }
        }
    }

    pub async fn look_up(&mut self, inventory: &Inventory, uuid: Option<&str>) -> Result<Enrolment, Failure> {
        let macs: Vec<_> = inventory.interfaces.iter().map(|interface| &*interface.mac_address).collect();
        let (client, parameters) = (self.client, self.parameters);
        let request = |base: &Url| {
            let mut url = endpoint(base, &["lookup"]);
            url.query_pairs_mut()
                .append_pair("addresses", &macs.join(","))
                .extend_pairs(uuid.map(|uuid| ("node_uuid", uuid)));
            client.get(url).header(VERSION_HEADER, API_VERSION)
        };
        let answer = self.call(&parameters.api_urls, request).await?;
        let unusable = |why: &str| Failure { is_refusal: true, why: why.into() };
        let uuid = answer["node"]["uuid"].as_str().ok_or_else(|| unusable("the answer names no node"))?;
        let handed_out =
            answer["config"]["agent_token"].as_str().filter(|token| !["", HIDDEN_TOKEN].contains(token));
        let token = handed_out.or(parameters.token.as_deref()).ok_or_else(|| {
            unusable("the node's token has been handed out before; start the operation again")
        })?;
        let timeout_secs = answer["config"]["heartbeat_timeout"].as_f64().unwrap_or(300.0);
        Ok(Enrolment {
            node: answer["node"].clone(),
            uuid: uuid.into(),
            token: token.into(),
            heartbeat_every: Duration::from_secs_f64((timeout_secs / 3.0).clamp(0.1, 600.0)),
        })
    }

    pub async fn heartbeat(&mut self, enrolment: &Enrolment, callback: &Callback) -> Result<(), Failure> {
        let mut body =
            json!({"callback_url": callback.url, "agent_token": enrolment.token, "agent_version": VERSION});
        if let Some(certificate) = &callback.certificate {
            body["agent_verify_ca"] = certificate.as_str().into();
        }
        let (client, parameters) = (self.client, self.parameters);
        let url = |base: &Url| endpoint(base, &["heartbeat", &enrolment.uuid]);
        let request = |base: &Url| client.post(url(base)).header(VERSION_HEADER, API_VERSION).json(&body);
        self.call(&parameters.api_urls, request).await.map(drop)
    }

    /// Asks each conductor in turn until one agrees. A refusal is not final, since a conductor that
    /// is cut off may not know the node's present state.
    async fn call(
        &mut self,
        urls: &[Url],
        request: impl Fn(&Url) -> RequestBuilder,
    ) -> Result<Value, Failure> {
        let mut failure = Failure { is_refusal: false, why: String::new() };
        for index in (0..urls.len()).map(|turn| (self.preferred + turn) % urls.len()) {
            let (is_refusal, why) = match exchange(request(&urls[index])).await {
                Ok((status, body)) if status.is_success() => {
                    self.preferred = index;
                    return Ok(serde_json::from_slice(&body).unwrap_or_default());
                }
                Ok((status, body)) => {
                    let is_refusal = status.is_client_error() && !matches!(status.as_u16(), 408 | 409 | 429);
                    (is_refusal, format!("{status} {:.300}", String::from_utf8_lossy(&body)))
                }
                Err(why) => (false, why),
            };
            if is_refusal || !failure.is_refusal {
                failure = Failure {
                    is_refusal,
                    why: format!("{}: {why}", urls[index].origin().ascii_serialization()),
                };
            }
        }
        Err(failure)
    }
}

async fn exchange(request: RequestBuilder) -> Result<(StatusCode, Vec<u8>), String> {
    let (mut response, mut body) = (request.send().await.map_err(describe)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        if body.len() + chunk.len() > MAX_ANSWER_BYTES {
            return Err(format!("the answer is larger than {MAX_ANSWER_BYTES} bytes"));
        }
        body.extend_from_slice(&chunk);
    }
    Ok((response.status(), body))
}

fn endpoint(base: &Url, segments: &[&str]) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().push("v1").extend(segments);
    }
    url
}

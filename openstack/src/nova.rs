//! What Nova is told: changes of power, and that a request is not worth another host.

use std::sync::Arc;

use async_trait::async_trait;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use ironlease_actors::{Receiver, Webhook};
use ironlease_cluster::Cluster;
use ironlease_model::{Event, Fleet, Node};
use ironlease_types::hardware::Power;
use ironlease_types::{Cause, Fault, Id, Refusal, Sealed, State};
use serde_json::json;

use crate::cloud::{Body, read};
use crate::{Cloud, Service};

/// With a minute between them, about as long as Nova takes to find out by itself.
const MAX_ATTEMPTS: u32 = 16;
const VERSION: (HeaderName, HeaderValue) =
    (HeaderName::from_static("openstack-api-version"), HeaderValue::from_static("compute 2.76"));

/// The outbox through which Nova hears of changes of power.
pub fn power_events(cloud: Arc<Cloud>) -> Webhook {
    let mut url = cloud.entry.auth_url.clone();
    url.set_path("os-server-external-events");
    let (events, receiver) = (vec!["node.power_changed".into()], Arc::new(PowerEvents(cloud)));
    Webhook { url, secret: Sealed::default(), events, max_attempts: MAX_ATTEMPTS, receiver: Some(receiver) }
}

struct PowerEvents(Arc<Cloud>);

fn has_server_of_nova(node: &Node) -> bool {
    node.claim.is_none() && node.settings.instance_info.shown().to_map().contains_key("nova_host_id")
}

#[async_trait]
impl Receiver for PowerEvents {
    /// It tells how the power is now. Nova would switch a running server off for a late word that it is off.
    async fn take(&self, event: &Event, cluster: &Cluster) -> Result<(), String> {
        let look = |fleet: &Fleet| {
            let node = fleet.get(Id::<Node>::new(event.subject)).filter(|node| has_server_of_nova(node))?;
            let is_at_rest = node.work.is_none() && node.state == State::Active;
            node.settings.instance_uuid.zip(node.power).filter(|_| is_at_rest)
        };
        let Some((server, power)) = cluster.read(look).await.map_err(|error| format!("{error}."))? else {
            return Ok(());
        };
        let tag = if power == Power::On { "POWER_ON" } else { "POWER_OFF" };
        let body = json!({"events": [{"name": "power-update", "server_uuid": server, "tag": tag}]});
        let (request, headers) =
            ((Method::POST, "/os-server-external-events"), HeaderMap::from_iter([VERSION]));
        let sending = async {
            read(
                Service::Compute,
                self.0.send(Service::Compute, request, headers, Some(Body::new(&body))).await?,
            )
            .await
        };
        match sending.await {
            // The server is gone.
            Err(error) if error.status() != Some(StatusCode::NOT_FOUND) => Err(error.to_string()),
            _ => Ok(()),
        }
    }
}

/// Nova undeploys a node whose deploy has failed, and tries two more with the same request. It stops only if that
/// undeploy is answered with an error, and then shows the user the deploy's own. So for a fault that is the
/// request's, the undeploy is carried out and answered with 400.
pub fn answer_to_undeploy(node: &Node) -> Result<(), Refusal> {
    // After a rebuild, an undeploy is the user's own deletion.
    let is_first_deploy =
        node.state == State::DeployFailed && !node.is_occupied() && has_server_of_nova(node);
    // A larger or another kind of machine may do.
    let of_machine =
        [Cause::ImageExceedsDisk, Cause::BootModeUnsupported, Cause::Unsupported, Cause::UserDataUnsupported];
    match node
        .failure
        .as_ref()
        .filter(|failure| !of_machine.contains(&failure.cause))
        .map(|failure| &failure.hint)
    {
        Some(hint) if is_first_deploy && hint.fault == Fault::Client => Err(Refusal::invalid(format!(
            "The node is being undeployed. No other node would do better: {}",
            hint.one_line()
        ))),
        _ => Ok(()),
    }
}

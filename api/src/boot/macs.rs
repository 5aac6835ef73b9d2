//! Guards what is found by a MAC address. The model says who may have it.

use std::pin::Pin;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use ironlease_model::node::BootOffer;
use ironlease_model::node::ipxe::{self, Requester};
use ironlease_model::{Node, Origin, Port};
use ironlease_types::names::normalize_mac;
use ironlease_types::{Id, Refusal, Sealed};

use super::offers::{self, public_offer};
use crate::call::Call;
use crate::error::{Answer, ApiError};

fn requester(call: &Call) -> Requester {
    let own_address = call.param("ip").and_then(|address| address.parse().ok());
    let key = call.param("key").map(Into::into);
    Requester { address: call.peer, is_direct: own_address == Some(call.peer), key }
}

/// The node that has the path's MAC address, its offer and the key to its files, if those are for this caller.
pub async fn admit(call: &Call) -> Result<Option<(Id<Node>, BootOffer, Sealed)>, ApiError> {
    let (mac, requester) = (normalize_mac(call.ident())?, requester(call));
    call.transact(|draft| {
        let node = draft.fleet.table::<Port>().with("address", &mac).map(|port| port.settings.node);
        let offered = node.zip(public_offer(draft.fleet, &mac)?);
        Ok(offered.and_then(|(node, offer)| Some((node, offer, ipxe::admit(draft, node, &requester)?))))
    })
    .await
}

async fn require(call: &Call) -> Result<Id<Node>, ApiError> {
    Ok(admit(call).await?.ok_or_else(|| Refusal::not_found("Boot file for", call.ident()))?.0)
}

pub async fn kernel(call: Call) -> Answer {
    require(&call).await?;
    offers::kernel(call).await
}

pub async fn ramdisk(call: Call) -> Answer {
    last_file(call, offers::ramdisk).await
}

pub async fn iso(call: Call) -> Answer {
    last_file(call, offers::public_iso).await
}

/// Ends the offer just before the last bytes go out, so that a download which breaks can be repeated.
async fn last_file(call: Call, serve: impl AsyncFnOnce(Call) -> Answer) -> Answer {
    let (node, requester, cluster) = (require(&call).await?, requester(&call), call.api.cluster.clone());
    let (head, body) = serve(call).await?.into_parts();
    if head.status != StatusCode::OK {
        return Ok(Response::from_parts(head, body));
    }
    let chunks = stream::unfold(
        (body.into_data_stream().peekable(), cluster, requester),
        move |(mut chunks, cluster, requester)| async move {
            let chunk = chunks.next().await?;
            if chunk.is_ok() && Pin::new(&mut chunks).peek().await.is_none() {
                let origin = Origin::default();
                let finishing = cluster.transact(&origin, |draft| {
                    ipxe::finish(draft, node, &requester);
                    Ok(())
                });
                if let Err(error) = finishing.await {
                    tracing::warn!(%node, %error, "cannot end the offer of a ramdisk, which now ends with its time");
                }
            }
            Some((chunk, (chunks, cluster, requester)))
        },
    );
    Ok(Response::from_parts(head, Body::from_stream(chunks)))
}

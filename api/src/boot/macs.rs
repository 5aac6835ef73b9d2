//! Guards what is found by a MAC address. The model says who may have it.

use std::pin::Pin;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use ironlease_model::node::BootOffer;
use ironlease_model::node::ipxe::{self, Requester};
use ironlease_model::{BootFiles, Fleet, Node, Origin, Port};
use ironlease_types::hardware::Interface;
use ironlease_types::names::normalize_mac;
use ironlease_types::{Id, Sealed};

use super::offers::{iso, kernel_file, not_offered};
use crate::call::Call;
use crate::error::{Answer, ApiError};

fn requester(call: &Call) -> Requester {
    let own_address = call.param("ip").and_then(|address| address.parse().ok());
    let key = call.param("key").map(Into::into);
    // The iPXE that a BIOS loads is a 32-bit program.
    let architecture = call.param("arch").and_then(|name| name.replace("i386", "x86_64").parse().ok());
    Requester { address: call.peer, is_direct: own_address == Some(call.peer), key, architecture }
}

/// The node that has the path's MAC address, its offer and the key to its files, if those are for this caller.
pub async fn admit(call: &Call) -> Result<Option<(Id<Node>, BootOffer, Sealed)>, ApiError> {
    let (mac, requester) = (normalize_mac(call.ident())?, requester(call));
    call.transact(|draft| {
        let node = draft.fleet.table::<Port>().with("address", &mac).map(|port| port.settings.node);
        let node =
            node.filter(|&id| draft.fleet.get(id).and_then(|it| public_offer(draft.fleet, it)).is_some());
        Ok(node.and_then(|id| {
            // It may choose other files, for the machine's architecture.
            let key = ipxe::admit(draft, id, &requester)?;
            Some((id, public_offer(draft.fleet, &draft.get(id)?)?, key))
        }))
    })
    .await
}

/// What a node is to boot over the network. It has no token.
fn public_offer(fleet: &Fleet, node: &Node) -> Option<BootOffer> {
    let is_by_ipxe = node.settings.implementation(Interface::Boot).ends_with("ipxe");
    Some(BootOffer { agent_token: None, ..node.boot_offer(fleet).filter(|_| is_by_ipxe)? })
}

/// Serves the file that the path ends with.
pub async fn file(call: Call) -> Answer {
    let (node, offer, _) = admit(&call).await?.ok_or_else(|| not_offered(&call))?;
    let last_file = match (call.uri.path().rsplit('/').next(), &offer.files) {
        (Some("kernel"), BootFiles::Kernel { kernel, .. }) => {
            return kernel_file(&call, &offer, kernel).await;
        }
        (Some("ramdisk"), BootFiles::Kernel { ramdisk, .. }) => kernel_file(&call, &offer, ramdisk).await?,
        // Nobody without a secret can make a conductor build an ISO.
        (Some("boot.iso"), BootFiles::Iso(_)) => iso(&call, offer).await?,
        _ => return Err(not_offered(&call).into()),
    };
    // The offer ends just before the last bytes go out, so that a download which breaks can be repeated.
    let (head, body) = last_file.into_parts();
    if head.status != StatusCode::OK {
        return Ok(Response::from_parts(head, body));
    }
    let chunks = stream::unfold(
        (body.into_data_stream().peekable(), call.api.cluster.clone(), requester(&call)),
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

//! The cluster's members.

use ironlease_model::{Fleet, Member, Reservation};
use serde_json::{Value, json};

use super::{Shown, list_all};
use crate::call::Call;
use crate::error::{Answer, ApiError};
use crate::route::{Route, Rule, delete, get};

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/conductors", Rule::WholeFleet, list_all::<Member>, "List the cluster's members")
            .pages::<Member>(),
        delete("/fleet/v1/conductors/{name}", Rule::Admin, evict, "Evict a conductor"),
    ]
}

impl Shown for Member {
    const PLURAL: &str = "conductors";

    fn view(&self, fleet: &Fleet) -> Value {
        let held = fleet
            .table::<Reservation>()
            .iter()
            .filter(|reservation| reservation.incarnation == self.incarnation);
        json!({
            "name": self.name,
            "conductor_group": self.conductor_group,
            "version": self.version,
            "joined_at": self.joined_at,
            "lease_ttl_secs": self.lease_ttl_secs,
            "reservations": held.count(),
            "evicted": self.evicted,
        })
    }
}

async fn evict(call: Call) -> Answer<()> {
    // A task of its own, so that a client that hangs up does not leave the eviction half done.
    let evicting = tokio::spawn(async move { call.api.cluster.evict(&call.origin, call.ident()).await });
    evicting.await.map_err(|_| ApiError::unavailable("The eviction was interrupted. Repeat it."))??;
    Ok(())
}

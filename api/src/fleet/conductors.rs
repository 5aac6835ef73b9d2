//! The cluster's members.

use ironlease_model::{Fleet, Member, Reservation};
use ironlease_types::fleet::{ConductorView, Time};

use super::{HasView, list_all};
use crate::call::Call;
use crate::error::{Answer, ApiError};
use crate::route::{Route, Rule, delete};

pub fn routes() -> Vec<Route> {
    vec![
        list_all::<Member>("/fleet/v1/conductors", Rule::WholeFleet, "List the cluster's members"),
        delete("/fleet/v1/conductors/{name}", Rule::Admin, evict, "Evict a conductor"),
    ]
}

impl HasView for Member {
    const PLURAL: &str = "conductors";
    type View = ConductorView;

    fn view(&self, fleet: &Fleet) -> ConductorView {
        let reservations = fleet.table::<Reservation>().iter();
        ConductorView {
            name: self.name.clone(),
            conductor_group: self.conductor_group.clone(),
            version: self.version.clone(),
            joined_at: Time(self.joined_at),
            lease_ttl_secs: self.lease_ttl_secs,
            reservations: reservations.filter(|held| held.incarnation == self.incarnation).count(),
            evicted: self.evicted,
        }
    }
}

async fn evict(call: Call) -> Answer<()> {
    // A task of its own, so that a client that hangs up does not leave the eviction half done.
    let evicting = tokio::spawn(async move { call.api.cluster.evict(&call.origin, call.ident()).await });
    evicting.await.map_err(|_| ApiError::unavailable("The eviction was interrupted. Repeat it."))??;
    Ok(())
}

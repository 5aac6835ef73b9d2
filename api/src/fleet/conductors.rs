//! The cluster's members.

use std::time::Duration;

use ironlease_model::{Fleet, Member, Reservation, drain};
use ironlease_types::fleet::{ConductorView, Drained, Time};

use super::{HasView, list_all};
use crate::call::{Call, ok};
use crate::error::{Answer, ApiError};
use crate::route::{Route, Rule, delete, post};

const LEAVE_TIMEOUT: Duration = Duration::from_secs(30);

pub fn routes() -> Vec<Route> {
    vec![
        list_all::<Member>("/fleet/v1/conductors", Rule::WholeFleet, "List the cluster's members"),
        delete("/fleet/v1/conductors/{name}", Rule::Admin, evict, "Evict a conductor"),
        post(
            "/fleet/v1/drain",
            Rule::Admin,
            drain,
            "Have this conductor hand its work over until it restarts",
        )
        .query("force:flag")
        .answers::<Drained>(),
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

/// Takes this conductor out of its cluster. It goes on answering requests, machines' included.
async fn drain(call: Call) -> Answer {
    let name = &call.api.name;
    if !call.flag("force")? {
        call.read(|fleet| drain::require_successor(fleet, name)).await?;
    }
    tracing::info!(by = call.origin.user.as_deref(), "draining: handing the work over until a restart");
    call.api.leaving.cancel();
    if !call.api.wait_while(Member::id_for(name), LEAVE_TIMEOUT, |_| true).await {
        return Err(ApiError::unavailable("Its work has stopped, but the store has yet to end its lease."));
    }
    Ok(ok(&Drained { name: name.clone(), state: "drained" }))
}
